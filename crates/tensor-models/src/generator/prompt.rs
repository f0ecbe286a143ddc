//! What a generation starts from.

use crate::Message;

/// A text to continue, its token ids, or the [`Message`]s of a conversation to answer. Each converts into one.
#[derive(Clone, Debug)]
pub struct Prompt(pub(super) PromptKind);

#[derive(Clone, Debug)]
pub(super) enum PromptKind {
    Text(String),
    Tokens(Vec<u32>),
    Messages(Vec<Message>),
}

macro_rules! conversions {
    ($Kind:ident, $method:ident: $($(const $N:ident)? [$Source:ty]),+) => {$(
        impl $(<const $N: usize>)? From<$Source> for Prompt {
            fn from(source: $Source) -> Prompt {
                Prompt(PromptKind::$Kind(source.$method()))
            }
        }
    )+};
}

conversions!(Text, to_string: [&str], [&&str], [String], [&String]);
conversions!(Tokens, to_vec: [&[u32]], [Vec<u32>], [&Vec<u32>], const N [[u32; N]], const N [&[u32; N]]);
conversions!(Messages, to_vec: [&[Message]], [Vec<Message>], [&Vec<Message>], const N [[Message; N]], const N [&[Message; N]]);
