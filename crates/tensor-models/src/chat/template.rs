//! A model's way of writing a conversation as one text.

use std::collections::BTreeMap;

use minijinja::Value;
use minijinja::value::ValueKind;
use serde::Deserialize;
use tensor_core::{Error, ErrorKind, Result};

use super::escape::{self, Author, Mark};
use super::{Message, jinja};
use crate::checkpoint::{Checkpoint, Config, Gguf, Metadata};
use crate::error::{bail, brief, ensure};
use crate::tokenizer::{SpecialTokens, TokenizerSettings};
use crate::{Pretrained, Tokenizer};

/// The longest in use take about 20 KiB.
const MAX_BYTES: u64 = 1 << 20;
/// Of the template, and of the one for tools.
const GGUF_KEYS: [&str; 2] = ["tokenizer.chat_template", "tokenizer.chat_template.tool_use"];

/// A chat template in Jinja, rendered as Transformers renders it.
///
/// ```
/// # use tensor_models::{ChatTemplate, Message};
/// let template = ChatTemplate::new("{% for m in messages %}{{ m.role }}: {{ m.content }}{{ end }}{% endfor %}");
/// let template = template.with_variable("end", r#"";""#)?;
/// assert_eq!(template.render(&[Message::user("Hello")], false)?, "user: Hello;");
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ChatTemplate {
    source: String,
    /// The one for when `tools` are given, if the model has two.
    tool_source: Option<String>,
    variables: BTreeMap<String, Value>,
    /// The added tokens that steer a conversation without being special, if the model lists them.
    control_tokens: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a template or a list of named ones")]
enum StoredTemplates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

impl StoredTemplates {
    fn into_template(self) -> Option<ChatTemplate> {
        match self {
            StoredTemplates::One(source) => Some(ChatTemplate::new(source)),
            StoredTemplates::Named(all) => {
                let named = |name| all.iter().find(|one| one.name == name).map(|one| one.template.clone());
                Some(ChatTemplate { tool_source: named("tool_use"), ..ChatTemplate::new(named("default")?) })
            }
        }
    }
}

impl ChatTemplate {
    /// A template of your own. A fault in it shows when it is rendered.
    pub fn new(source: impl Into<String>) -> ChatTemplate {
        let variables = ["tools", "documents"].map(|name| (name.to_owned(), Value::from(()))).into();
        ChatTemplate { source: source.into(), tool_source: None, variables, control_tokens: None }
    }

    /// A model's template, from `chat_template.jinja`, `tokenizer_config.json` or a GGUF file, with its special tokens
    /// as variables.
    pub fn load(source: impl Into<Pretrained>) -> Result<ChatTemplate> {
        let template = match source.into() {
            source if source.is_gguf() => {
                let file = Gguf::open(&source)?;
                let (tokenizer, special) = Tokenizer::from_gguf(file.metadata(), &file.config)?;
                ChatTemplate::from_gguf(&file.config, &tokenizer, &special)?
            }
            source => ChatTemplate::from_checkpoint(&Checkpoint::open(source)?)?,
        };
        template.ok_or_else(|| Error::new(ErrorKind::Unsupported, "the model has no chat template"))
    }

    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Option<ChatTemplate>> {
        let settings = TokenizerSettings::read(checkpoint)?;
        let text = |name| checkpoint.optional_file(name)?.map(|file| file.read_text(MAX_BYTES)).transpose();
        let template = match (text("chat_template.jinja")?, settings.config.get("chat_template")) {
            (Some(source), _) => {
                let tool_source = text("additional_chat_templates/tool_use.jinja")?;
                Some(ChatTemplate { tool_source, ..ChatTemplate::new(source) })
            }
            (None, stored) => stored?.and_then(StoredTemplates::into_template),
        };
        let Some(mut template) = template else { return Ok(None) };
        template.variables.extend(settings.named_tokens().map(|(name, token)| (name.to_owned(), token.into())));
        Ok(Some(ChatTemplate { control_tokens: settings.config.get("chat_control_tokens")?, ..template }))
    }

    pub(crate) fn from_gguf(config: &Config, tokenizer: &Tokenizer, special: &SpecialTokens) -> Result<Option<Self>> {
        let Some(source) = config.get::<String>(GGUF_KEYS[0])? else { return Ok(None) };
        let mut template = ChatTemplate { tool_source: config.get(GGUF_KEYS[1])?, ..ChatTemplate::new(source) };
        let variable =
            |(name, id): (&str, Option<u32>)| Some((name.to_owned(), tokenizer.inner().id_to_token(id?)?.into()));
        let tokens = [("bos_token", special.start), ("eos_token", special.ends.first().copied())];
        template.variables.extend(tokens.into_iter().filter_map(variable));
        Ok(Some(template))
    }

    /// Its text, and the two tokens that are all the variables that a GGUF file has. The text sets the others.
    pub(crate) fn to_gguf(&self, tokenizer: &Tokenizer) -> Result<(Metadata, SpecialTokens)> {
        let id = |name: &str| tokenizer.token_id(self.variables.get(name)?.as_str()?);
        let special = SpecialTokens { start: id("bos_token"), ends: id("eos_token").into_iter().collect() };
        let is_stored = |name: &str| ["bos_token", "eos_token"].contains(&name) && id(name).is_some();
        let mut metadata = Metadata::new();
        for (key, source) in GGUF_KEYS.into_iter().zip([self.source()].into_iter().chain(self.tool_source.as_deref())) {
            let is_needed = |name: &str, value: &Value| !value.is_none() && !is_stored(name) && source.contains(name);
            let defaults = self.variables.iter().filter(|(name, value)| is_needed(name, value));
            let defaults: String = defaults.map(|(name, value)| default_of(name, value)).collect::<Result<_>>()?;
            metadata.insert(key.into(), (defaults + source).into());
        }
        Ok((metadata, special))
    }

    /// Sets a variable that the template reads, such as `enable_thinking` or `tools`, to a value written in JSON.
    pub fn with_variable(mut self, name: impl Into<String>, json: &str) -> Result<ChatTemplate> {
        let name = name.into();
        let is_reserved = ["messages", "add_generation_prompt"].contains(&name.as_str());
        ensure!(!is_reserved, InvalidArgument, "the variable {name} is set by each call");
        match serde_json::from_str(json) {
            Ok(value) => self.variables.insert(name, value),
            Err(error) => bail!(InvalidArgument, "the value of {name} is not JSON: {error}"),
        };
        Ok(self)
    }

    /// The conversation as one text. With `add_generation_prompt`, the start of the model's answer follows.
    pub fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        self.render_marked(messages, add_generation_prompt, &|text, _| text.into())
    }

    /// The ids of that text. Only the template makes special tokens, and the other added tokens that it names. One that
    /// a message or a variable spells out stays plain text, so that a user or a document cannot forge a turn.
    ///
    /// The exceptions are variables whose names end in `_token`, and in the assistant's messages the tokens that are not
    /// special, such as `<think>`.
    pub fn encode(&self, messages: &[Message], add_generation_prompt: bool, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let is_control = |token: &str| match &self.control_tokens {
            Some(listed) => listed.iter().any(|listed| listed == token),
            // A template is full of words and spaces that it does not mean as tokens.
            None => {
                token.contains(|c: char| !c.is_alphanumeric() && !c.is_whitespace()) && self.source().contains(token)
            }
        };
        escape::encode(tokenizer, is_control, |mark| self.render_marked(messages, add_generation_prompt, mark))
    }

    fn source(&self) -> &str {
        let has_tools = self.variables.get("tools").is_some_and(|tools| !tools.is_none());
        self.tool_source.as_ref().filter(|_| has_tools).unwrap_or(&self.source)
    }

    fn render_marked(&self, messages: &[Message], add_generation_prompt: bool, mark: Mark<'_>) -> Result<String> {
        ensure!(!messages.is_empty(), InvalidArgument, "the conversation has no message");
        let bytes = self.source().len() as u64;
        ensure!(bytes <= MAX_BYTES, Format, "the chat template's {bytes} bytes are over the limit of {MAX_BYTES}");

        let turn = |message: &Message| {
            let author = if message.role() == "assistant" { Author::Model } else { Author::Other };
            Value::from_pairs([
                ("role", mark(message.role(), Author::Other)),
                ("content", mark(message.content(), author)),
            ])
        };
        let mut variables = self.variables.clone();
        for (_, value) in variables.iter_mut().filter(|(name, _)| !name.ends_with("_token")) {
            *value = marked(value, mark);
        }
        variables.insert("messages".into(), messages.iter().map(turn).collect());
        variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
        jinja::render(self.source(), Value::from_pairs(variables)).map_err(template_error)
    }
}

/// A value that came from JSON, with each of its texts marked.
fn marked(value: &Value, mark: Mark<'_>) -> Value {
    let items = || value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::String => mark(value.as_str().unwrap_or_default(), Author::Other).into(),
        ValueKind::Seq => items().map(|item| marked(&item, mark)).collect(),
        ValueKind::Map => Value::from_pairs(
            items().map(|key| (marked(&key, mark), marked(&value.get_item(&key).unwrap_or_default(), mark))),
        ),
        _ => value.clone(),
    }
}

/// A line of Jinja that sets a variable, unless the caller does. JSON is Jinja too, once `null` has a meaning.
fn default_of(name: &str, value: &Value) -> Result<String> {
    let is_word = name.chars().all(|character| character.is_alphanumeric() || character == '_');
    ensure!(is_word && !name.is_empty(), InvalidArgument, "{:?} is not the name of a variable", brief(name));
    let json = jinja::render("{{ value | tojson }}", Value::from_pairs([("value", value.clone())]));
    let json = json.map_err(template_error)?;
    let null = if json.contains("null") { "{% set null = none %}" } else { "" };
    Ok(format!("{{% if {name} is not defined or {name} is none %}}{null}{{% set {name} = {json} %}}{{% endif %}}\n"))
}

fn template_error(error: minijinja::Error) -> Error {
    let reason = brief(error.detail().map_or(error.kind().to_string(), String::from));
    let place = error.line().map(|line| format!(" in line {line}")).unwrap_or_default();
    Error::new(ErrorKind::InvalidArgument, format!("the chat template failed{place}: {reason}"))
}
