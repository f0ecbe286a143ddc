//! Reads a JSON Lines file of conversations.

use std::fmt::Display;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tensor_core::{Error, ErrorKind, Result};
use tensor_models::Message;

const ASSISTANT: &str = "assistant";
const ROLES: [&str; 5] = ["system", "developer", "user", ASSISTANT, "tool"];

pub struct Conversation {
    /// The file and the line, for errors.
    pub origin: String,
    pub messages: Vec<Message>,
}

/// Other fields, such as an id, say nothing about the text.
#[derive(Deserialize)]
#[serde(expecting = "an object with \"messages\"")]
struct Line {
    messages: Vec<Turn>,
    tools: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"role\" and \"content\"")]
struct Turn {
    role: String,
    content: String,
}

pub fn invalid(reason: impl Display) -> Error {
    Error::new(ErrorKind::Format, reason.to_string())
}

pub fn read(path: &Path) -> Result<Vec<Conversation>> {
    let bytes = std::fs::read(path).map_err(|error| Error::from(error).context(path.display()))?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let conversation = |(number, line): (usize, &str)| {
        let origin = format!("{}, line {number}", path.display());
        let messages = match is_damaged && line.contains(char::REPLACEMENT_CHARACTER) {
            true => Err(invalid("it is not UTF-8")),
            false => parse(line),
        };
        Ok(Conversation { messages: messages.map_err(|error| error.context(&origin))?, origin })
    };
    let conversations = lines.map(conversation).collect::<Result<Vec<_>>>()?;
    if conversations.is_empty() {
        return Err(invalid("it has no conversation").context(path.display()));
    }
    Ok(conversations)
}

fn parse(line: &str) -> Result<Vec<Message>> {
    // The parser sees one line, so the number that it gives would mislead.
    let line: Line = serde_json::from_str(line)
        .map_err(|error| invalid(error.to_string().replace("at line 1 column", "at column")))?;
    if line.tools.is_some() {
        return Err(invalid("\"tools\" are not supported"));
    }
    if let Some(turn) = line.messages.iter().find(|turn| !ROLES.contains(&&*turn.role)) {
        return Err(invalid(format_args!("unknown role {:?}: the known ones are {}", turn.role, ROLES.join(", "))));
    }
    if !line.messages.iter().skip(1).any(|turn| turn.role == ASSISTANT) {
        return Err(invalid("there is no answer to learn: no message of the assistant follows another message"));
    }
    Ok(line.messages.into_iter().map(|turn| Message::new(turn.role, turn.content)).collect())
}
