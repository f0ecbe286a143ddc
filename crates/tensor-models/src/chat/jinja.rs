//! Jinja as Transformers sets it up for chat templates.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

use super::escape::MARKS;

/// A template comes with a stranger's model. One unit is an instruction or 64 bytes, and a turn takes a few hundred.
const FUEL: u64 = 4_000_000;
/// Of values within values in `tojson`, and of spaces for each.
const MAX_NESTING: usize = 64;
/// What Python strips: Unicode's white space, and ASCII's four separators.
const SPACES: &str = "\t\n\x0b\x0c\r\x1c\x1d\x1e\x1f \u{85}\u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\
                      \u{2006}\u{2007}\u{2008}\u{2009}\u{200a}\u{2028}\u{2029}\u{202f}\u{205f}\u{3000}";

pub(super) fn render(source: &str, variables: Value) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(|state, value, method, arguments| match (method, arguments) {
        ("strip" | "lstrip" | "rstrip", []) => {
            pycompat::unknown_method_callback(state, value, method, &[SPACES.into()])
        }
        _ => pycompat::unknown_method_callback(state, value, method, arguments),
    });
    environment.add_filter("trim", |state: &mut State, value: &Value, characters: Option<&str>| {
        let text = minijinja::filters::string(state, value)?;
        pycompat::unknown_method_callback(state, &text, "strip", &[characters.unwrap_or(SPACES).into()])
    });
    environment.add_filter("string", |state: &State, value: &Value| minijinja::filters::string(state, &shown(value)));
    environment.set_formatter(|output, state, value| minijinja::escape_formatter(output, state, &shown(value)));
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
    environment.render_str(&without_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n")), variables)
}

/// A very small or large float becomes the text that Python has for it, such as `1e-05`.
fn shown(value: &Value) -> Value {
    let is_float = value.is_number() && !value.is_integer();
    let text = is_float.then(|| f64::try_from(value.clone()).ok()).flatten().map(|number| format!("{number:?}"));
    let parts = text.as_deref().and_then(|text| text.split_once('e'));
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}").into(),
        None => value.clone(),
    }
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
            ValueKind::Number => return Ok(shown(value).to_string()),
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
        let escaped = |character: char| match character <= '~' || MARKS.contains(&character) {
            true => character.to_string(),
            false => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        json.chars().map(escaped).collect()
    }
}
