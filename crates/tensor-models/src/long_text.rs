//! Tokenizes no more of a very long text than a model could read. All of it would take a second for each megabyte, and a
//! hundred times its memory.

use tensor_core::Result;

use crate::Tokenizer;
use crate::error::ensure;

/// A cut changes only the tokens of the word that it falls in, and WordPiece gives a word at most 100.
const MARGIN: usize = 128;
/// English has about four, so one try is mostly enough.
const BYTES_PER_TOKEN: usize = 8;
/// Up to this many tokens an error tells the exact count, which takes a tenth of a second.
const COUNTED: usize = 16_384;

/// The tokens of a start of `text`, of which the first `needed` and some more are those of the whole. `None` if it takes
/// all of the text.
pub(crate) fn start_of<T>(
    text: &str,
    needed: usize,
    encode: impl Fn(&str) -> Result<T>,
    count: impl Fn(&T) -> usize,
) -> Result<Option<T>> {
    let enough = needed.saturating_add(MARGIN);
    let mut bytes = enough.saturating_mul(BYTES_PER_TOKEN);
    while bytes < text.len() {
        let start = encode(&text[..text.floor_char_boundary(bytes)])?;
        if count(&start) > enough {
            return Ok(Some(start));
        }
        bytes = bytes.saturating_mul(4);
    }
    Ok(None)
}

/// Refuses a text whose start alone is far over `limit` tokens. Any other must still be counted.
pub(crate) fn refuse_far_over(text: &str, limit: usize, tokenizer: &Tokenizer) -> Result<()> {
    let counted = limit.max(COUNTED);
    ensure!(
        start_of(text, counted, |start| tokenizer.encode_bare(start), Vec::len)?.is_none(),
        InvalidArgument,
        "a text has over {counted} tokens, but the model's context holds only {limit}"
    );
    Ok(())
}
