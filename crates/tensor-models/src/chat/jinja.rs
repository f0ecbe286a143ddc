//! Jinja as Transformers sets it up for chat templates.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// A template comes with a stranger's model. One unit is an instruction or 64 bytes, and a turn takes a few hundred.
const FUEL: u64 = 4_000_000;
/// Of values within values in `tojson`, and of spaces for each.
const MAX_NESTING: usize = 64;

pub(super) fn render(source: &str, variables: Value) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // Templates ask these of `tools` and of a message's content, where minijinja's answers are not Python's.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(failure(message)));
    environment.add_function("strftime_now", |format: &str| {
        let mut now = String::new();
        write!(now, "{}", chrono::Local::now().format(format))
            .map_err(|_| failure(format!("bad date format {format:?}")))?;
        Ok::<_, Error>(now)
    });
    // Jinja reads every line break of a template as a line feed.
    environment.render_str(&without_generation_tags(&source.replace("\r\n", "\n")), variables)
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// `{% generation %}` only marks what the model says. A `with` block has the same scope and white space.
fn without_generation_tags(source: &str) -> String {
    let renamed = |part: &str| {
        let tag =
            part.split_once("%}").map(|(tag, _)| tag.trim_matches(|c: char| c.is_whitespace() || "+-".contains(c)));
        if matches!(tag, Some("generation" | "endgeneration")) {
            part.replacen("generation", "with", 1)
        } else {
            part.into()
        }
    };
    source.split("{%").map(renamed).collect::<Vec<_>>().join("{%")
}

/// The options of Python's `json.dumps`. Jinja's own filter escapes HTML and sorts keys.
struct JsonStyle {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<usize>,
    /// Between items, and after a key.
    separators: [String; 2],
}

fn to_json(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?;
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let separators = options.get::<Option<Vec<String>>>("separators")?.map_or(Ok(usual), TryInto::try_into);
    let style = JsonStyle {
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent: indent.map(|indent| indent.min(MAX_NESTING)),
        separators: separators.map_err(|_| failure("tojson takes two separators"))?,
    };
    options.assert_all_used()?;
    style.json(value, 0, state)
}

impl JsonStyle {
    fn json(&self, value: &Value, depth: usize, state: &State) -> Result<String, Error> {
        if depth > MAX_NESTING {
            return Err(failure("tojson got values that are nested too deeply"));
        }
        let (brackets, items): (_, Result<Vec<_>, Error>) = match value.kind() {
            ValueKind::None => return Ok("null".into()),
            ValueKind::Bool => return Ok(value.is_true().to_string()),
            ValueKind::Number => return Ok(value.to_string()),
            ValueKind::String => return Ok(self.quoted(&value.to_string())),
            ValueKind::Seq | ValueKind::Iterable => {
                (['[', ']'], value.try_iter()?.map(|item| self.item(String::new(), &item, depth, state)).collect())
            }
            ValueKind::Map => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    self.item(self.quoted(&key.to_string()) + &self.separators[1], &value.get_item(key)?, depth, state)
                };
                (['{', '}'], keys.iter().map(entry).collect())
            }
            kind => return Err(failure(format!("tojson cannot write a value that is {kind}"))),
        };
        let items = items?;
        let end = if items.is_empty() { String::new() } else { self.line_start(depth) };
        Ok(format!("{}{}{end}{}", brackets[0], items.join(&self.separators[0]), brackets[1]))
    }

    fn item(&self, label: String, value: &Value, depth: usize, state: &State) -> Result<String, Error> {
        let item = self.line_start(depth + 1) + &label + &self.json(value, depth + 1, state)?;
        state.consume_fuel(1 + (item.len() + self.separators[0].len()) as u64 / 64)?;
        Ok(item)
    }

    fn line_start(&self, depth: usize) -> String {
        self.indent.map(|indent| format!("\n{}", " ".repeat(indent * depth))).unwrap_or_default()
    }

    fn quoted(&self, text: &str) -> String {
        let json = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return json;
        }
        let escaped = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json.encode_utf16().map(escaped).collect()
    }
}
