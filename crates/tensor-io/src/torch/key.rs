//! Spells a dict's key as a part of a tensor's name, much as Python's `str` does.

use super::value::{Id, Pickle, Value};

/// Values in one key. It bounds the work on a key that is shared, deep or cyclic.
const MOST_PARTS: usize = 64;
/// Bytes in a string within a tuple.
const LONGEST_PART: usize = 1024;

/// `None` for a key that its value does not tell from others, such as an instance or a tensor.
pub fn spell(pickle: &Pickle, key: Id) -> Option<String> {
    let scalar = pickle.scalar(key);
    match scalar.as_ref().unwrap_or(&pickle.values[pickle.byte_source(key)]) {
        Value::Text(text) | Value::Bytes(text) => Some(readable(text)),
        _ => represent(pickle, key, &mut { MOST_PARTS }),
    }
}

/// Bytes that are not text are escaped, so that different keys stay different.
fn readable(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), String::from)
}

fn represent(pickle: &Pickle, id: Id, parts_left: &mut usize) -> Option<String> {
    *parts_left = parts_left.checked_sub(1)?;
    let mut listed = |ids: &[Id]| -> Option<String> {
        Some(ids.iter().map(|&id| represent(pickle, id, parts_left)).collect::<Option<Vec<_>>>()?.join(", "))
    };
    let scalar = pickle.scalar(id);
    Some(match scalar.as_ref().unwrap_or(&pickle.values[pickle.byte_source(id)]) {
        Value::None => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Text(text) | Value::Bytes(text) if text.len() <= LONGEST_PART => {
            format!("'{}'", readable(text))
        }
        Value::Global(name) => name.clone(),
        Value::Sequence(items) if items.len() == 1 => format!("({},)", listed(items)?),
        Value::Sequence(items) => format!("({})", listed(items)?),
        // A member of an enum, a path, a device or a named tuple.
        Value::Object(object) if object.state.is_none() => {
            let (callee, arguments) = pickle.call(id).filter(|(_, arguments)| !arguments.is_empty())?;
            format!("{}({})", callee.rsplit('.').next()?, listed(arguments)?)
        }
        _ => return None,
    })
}
