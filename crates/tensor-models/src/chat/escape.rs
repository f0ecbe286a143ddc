//! Tokenizes a conversation so that control tokens come from the template alone.
//!
//! The template gets the caller's texts with marks in them. A control token that it writes has none, and is renamed
//! before the marks are taken out. The tokenizer then knows control tokens by those names only.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tensor_core::Result;
use tokenizers::AddedToken;

use crate::Tokenizer;
use crate::error::{bail, brief, ensure};

/// Characters that Unicode sets aside for uses like this one.
pub(super) const MARKS: std::ops::RangeInclusive<char> = '\u{F0000}'..='\u{FFFFD}';

/// Who wrote a text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    /// It writes tokens such as `<think>` itself, so only the special ones are kept from it.
    Model,
    Other,
}

/// What a text goes through before the template sees it.
pub(super) type Mark<'a> = &'a dyn Fn(&str, Author) -> String;

/// The control tokens are the special ones, and the other added ones for which `is_control` holds.
pub(super) fn encode(
    tokenizer: &Tokenizer,
    is_control: impl Fn(&str) -> bool,
    render: impl Fn(Mark<'_>) -> Result<String>,
) -> Result<Vec<u32>> {
    let used: HashSet<char> = render(&|text, _| text.into())?.chars().collect();
    let unused: Vec<_> = MARKS.filter(|character| !used.contains(character)).take(4).collect();
    let [open, close, wedge, fence] = unused[..] else {
        bail!(InvalidArgument, "the messages hold nearly all private-use characters")
    };
    let added = tokenizer.inner().get_added_vocabulary().get_added_tokens_decoder();
    let (mut tokens, others): (Vec<_>, Vec<_>) = added
        .iter()
        .map(|(&id, token)| (id, token))
        .partition(|(_, token)| token.special || is_control(&token.content));
    tokens.sort_by_key(|&(id, token)| (Reverse(token.content.len()), id));
    let starts = tokens.iter().filter_map(|(_, token)| token.content.chars().next()).collect();
    let controls = Controls { tokens, starts, open, close };

    // A template that cuts or joins texts could make a token of their pieces, which wedges prevent. One that looks for
    // a text such as `</think>` would miss it, and so does without them, unless that gives it a special token more.
    let marked = render(&|text, author| controls.marked(text, author, None))?;
    let wedged = render(&|text, author| controls.marked(text, author, Some(wedge)));
    let text = match wedged {
        Ok(wedged) if wedged.replace(wedge, "") == marked => wedged,
        Ok(wedged) => controls.refuse_more_specials(&marked, &wedged).map(|()| marked)?,
        Err(_) => marked,
    };

    let alias = |id: u32| format!("{fence}{id}{fence}");
    let (text, mut known) = controls.renamed(&text, alias);
    let text = text.replace([open, close, wedge], "");
    let occurring = others.into_iter().filter(|(_, token)| token.normalized || text.contains(&token.content));
    known.extend(occurring.map(|(id, token)| (id, token.clone())));
    tokenizer.encode_with(&text, &known, |word, id| match added.get(&id) {
        Some(token) if token.special && word.contains(&token.content) => {
            bail!(
                InvalidArgument,
                "a message holds {:?}, which this model can only read as a token",
                brief(&token.content)
            )
        }
        _ => Ok(()),
    })
}

struct Controls<'a> {
    /// The longest first.
    tokens: Vec<(u32, &'a AddedToken)>,
    /// Their first characters.
    starts: HashSet<char>,
    /// These two stand around a token that is meant as text, so that a template can still find it.
    open: char,
    close: char,
}

impl Controls<'_> {
    /// Cuts a text into control tokens and single characters, each with the text that follows it.
    fn pieces<'t>(&self, mut text: &'t str) -> impl Iterator<Item = (&'t str, Option<(u32, &AddedToken)>, &'t str)> {
        std::iter::from_fn(move || {
            let first = text.chars().next()?;
            let candidates = if self.starts.contains(&first) { &self.tokens[..] } else { &[] };
            let token = candidates.iter().find(|(_, token)| text.starts_with(&token.content)).copied();
            let (piece, rest) = text.split_at(token.map_or(first.len_utf8(), |(_, token)| token.content.len()));
            text = rest;
            Some((piece, token, rest))
        })
    }

    /// The wedge follows each character that could start a control token, and does not.
    fn marked(&self, text: &str, author: Author, wedge: Option<char>) -> String {
        let mut marked = String::with_capacity(text.len());
        for (piece, token, _) in self.pieces(text) {
            let [before, after] = match token {
                Some((_, token)) if token.special || author == Author::Other => [Some(self.open), Some(self.close)],
                Some(_) => [None, None],
                None => [None, wedge.filter(|_| piece.starts_with(|first| self.starts.contains(&first)))],
            };
            marked.extend(before.into_iter().chain(piece.chars()).chain(after));
        }
        marked
    }

    /// As `pieces`, but a token that is marked counts as text.
    fn unmarked<'t>(&self, text: &'t str) -> impl Iterator<Item = (&'t str, Option<(u32, &AddedToken)>)> {
        self.pieces(text).scan(false, |follows_open, (piece, token, rest)| {
            let is_marked = std::mem::replace(follows_open, piece.ends_with(self.open)) && rest.starts_with(self.close);
            Some((piece, token.filter(|_| !is_marked)))
        })
    }

    fn refuse_more_specials(&self, text: &str, wedged: &str) -> Result<()> {
        let specials = |text| self.unmarked(text).filter_map(|(piece, token)| token?.1.special.then_some(piece));
        let mut allowed = HashMap::<&str, usize>::new();
        specials(wedged).for_each(|token| *allowed.entry(token).or_default() += 1);
        for token in specials(text) {
            let left = allowed.entry(token).or_default();
            ensure!(*left > 0, InvalidArgument, "the template makes the token {:?} of a message's text", brief(token));
            *left -= 1;
        }
        Ok(())
    }

    /// The text with another name for each token that is not marked, and those tokens under their new names.
    fn renamed(&self, text: &str, alias: impl Fn(u32) -> String) -> (String, HashMap<u32, AddedToken>) {
        let (mut renamed, mut tokens) = (String::with_capacity(text.len()), HashMap::new());
        for (piece, token) in self.unmarked(text) {
            renamed += match token {
                Some((id, token)) => {
                    &tokens.entry(id).or_insert_with(|| AddedToken { content: alias(id), ..token.clone() }).content
                }
                None => piece,
            };
        }
        (renamed, tokens)
    }
}
