//! Tokenizes a conversation so that special tokens come from the template alone.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tensor_core::Result;
use tokenizers::AddedToken;

use super::Message;
use crate::Tokenizer;
use crate::error::bail;
use crate::tokenizer::tokenizer_error;

/// Characters that Unicode sets aside for uses like this one.
const PRIVATE_USE: std::ops::RangeInclusive<char> = '\u{F0000}'..='\u{FFFFD}';

pub(super) fn encode(
    messages: &[Message],
    tokenizer: &Tokenizer,
    render: impl Fn(&[Message]) -> Result<String>,
) -> Result<Vec<u32>> {
    let text = render(messages)?;
    let added = tokenizer.inner().get_added_vocabulary().get_added_tokens_decoder();
    let mut specials: Vec<_> =
        added.iter().filter(|(_, token)| token.special && text.contains(&token.content)).collect();
    let is_spelt =
        |special: &str| messages.iter().any(|turn| turn.content.contains(special) || turn.role.contains(special));
    if !specials.iter().any(|(_, token)| is_spelt(&token.content)) {
        return tokenizer.encode_bare(&text);
    }

    let used: HashSet<char> = text.chars().collect();
    let mut unused = PRIVATE_USE.filter(|character| !used.contains(character));
    let (Some(wedge), Some(fence)) = (unused.next(), unused.next()) else {
        bail!(InvalidArgument, "the messages hold special tokens, and nearly all private-use characters")
    };
    // With a wedge in each that a message spells, those left in the text are the template's.
    specials.sort_by_key(|&(&id, token)| (Reverse(token.content.len()), id));
    let wedged = |text: &str| {
        specials.iter().fold(text.to_owned(), |text, (_, token)| {
            let (first, rest) = token.content.split_at(token.content.ceil_char_boundary(1));
            text.replace(&token.content, &format!("{first}{wedge}{rest}"))
        })
    };
    let messages: Vec<_> =
        messages.iter().map(|turn| Message::new(wedged(&turn.role), wedged(&turn.content))).collect();
    let mut text = render(&messages)?;

    // A tokenizer that knows no special tokens gets those under other names.
    let mut plain = tokenizer.inner().clone();
    plain.set_encode_special_tokens(true);
    let alias = |id: u32| format!("{fence}{id}{fence}");
    let aliases = specials.iter().map(|&(&id, token)| {
        text = text.replace(&token.content, &alias(id));
        AddedToken { content: alias(id), special: false, ..token.clone() }
    });
    plain.add_tokens(aliases).map_err(tokenizer_error)?;
    let originals: HashMap<_, _> = specials.iter().map(|&(&id, _)| (plain.token_to_id(&alias(id)), id)).collect();
    let ids = tokenizer.with_inner(plain).encode_bare(&text.replace(wedge, ""))?;
    Ok(ids.into_iter().map(|id| originals.get(&Some(id)).copied().unwrap_or(id)).collect())
}
