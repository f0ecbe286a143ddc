//! Turns tokens into text as they come.

use tensor_core::Result;
use tokenizers::DecoderWrapper;

use super::{Tokenizer, guarded};

/// The most bytes of a character, and so the most tokens.
const CHARACTER_BYTES: usize = 4;

/// What loses its spaces where a model asks for that, in this order.
const SPACED: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

/// A token may be part of a character, and how it reads may depend on the one before it. The stream gives whole
/// characters, and one U+FFFD for each stray byte or cut character. Special tokens have no text.
#[derive(Debug)]
pub(crate) struct TextStream {
    tokenizer: Tokenizer,
    spelling: ByteSpelling,
    /// The last token that had text.
    previous: Option<u32>,
    /// The start of a character.
    pending: Vec<u8>,
    /// Text that may turn out to be one of [`SPACED`].
    undecided: String,
}

/// How a vocabulary writes bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ByteSpelling {
    /// Every token is bytes, with a printable character for each, as in GPT-2.
    ByteLevel,
    /// Tokens such as `<0xE2>` stand beside those of text, as in SentencePiece.
    Fallback,
    Never,
}

impl ByteSpelling {
    fn of(decoder: &DecoderWrapper) -> ByteSpelling {
        match decoder {
            DecoderWrapper::ByteLevel(_) => ByteSpelling::ByteLevel,
            DecoderWrapper::ByteFallback(_) => ByteSpelling::Fallback,
            DecoderWrapper::Sequence(steps) => {
                let mut spellings = steps.get_decoders().iter().map(ByteSpelling::of);
                spellings.find(|&spelling| spelling != ByteSpelling::Never).unwrap_or(ByteSpelling::Never)
            }
            _ => ByteSpelling::Never,
        }
    }

    fn bytes(self, token: &str) -> Option<Vec<u8>> {
        match self {
            // An added token may be plain text.
            ByteSpelling::ByteLevel => Some(token.chars().map(byte_of).collect::<Option<_>>().unwrap_or(token.into())),
            ByteSpelling::Fallback => {
                let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
                Some(vec![u8::from_str_radix(digits, 16).ok()?])
            }
            ByteSpelling::Never => None,
        }
    }
}

/// Printable bytes stand for themselves, and the others follow in order from U+0100.
fn byte_of(character: char) -> Option<u8> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
    match u8::try_from(character) {
        Ok(byte) => Some(byte).filter(is_printable),
        Err(_) => (0..=u8::MAX).filter(|byte| !is_printable(byte)).nth(character as usize - 0x100),
    }
}

impl TextStream {
    /// For a text of its own, whose first word loses the space that SentencePiece puts before it.
    pub fn new(tokenizer: &Tokenizer) -> TextStream {
        let spelling = tokenizer.inner().get_decoder().map_or(ByteSpelling::Never, ByteSpelling::of);
        TextStream {
            tokenizer: tokenizer.clone(),
            spelling,
            previous: None,
            pending: Vec::new(),
            undecided: String::new(),
        }
    }

    /// For the text that follows `prompt`.
    pub fn after(tokenizer: &Tokenizer, prompt: &[u32]) -> Result<TextStream> {
        let mut stream = TextStream::new(tokenizer);
        let last: Vec<_> =
            prompt.iter().rev().filter(|&&id| stream.token(id).is_some()).take(CHARACTER_BYTES).collect();
        last.into_iter().rev().try_for_each(|&id| stream.push(id).map(drop))?;
        stream.undecided.clear();
        Ok(stream)
    }

    /// The characters that the token `id` completes.
    pub fn push(&mut self, id: u32) -> Result<String> {
        let Some(token) = self.token(id) else { return Ok(String::new()) };
        let bytes = match self.spelling.bytes(&token) {
            Some(bytes) if str::from_utf8(&bytes).is_err() && self.is_added_word(id) => token.into_bytes(),
            Some(bytes) => bytes,
            None => self.text_in_context(id)?.into_bytes(),
        };
        self.pending.extend(bytes);
        self.previous = Some(id);

        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let unfinished = self.pending.split_off(self.pending.len() - if is_unfinished { tail.len() } else { 0 });
        let mut text = self.take_text();
        self.pending = unfinished;
        if self.tokenizer.cleans_spaces {
            let settled = text.trim_end_matches([' ', '\'', 'n', 'v', 'r']).len();
            self.undecided = text.split_off(text[settled..].find(' ').map_or(text.len(), |space| settled + space));
        }
        Ok(self.cleaned(text))
    }

    /// What was held back, as for a character that never ended.
    pub fn flush(&mut self) -> String {
        let text = self.take_text();
        self.cleaned(text)
    }

    /// How `id` is spelt, if it is a special token.
    pub fn special_token(&self, id: u32) -> Option<String> {
        self.tokenizer.inner().id_to_token(id).filter(|_| self.token(id).is_none())
    }

    fn take_text(&mut self) -> String {
        std::mem::take(&mut self.undecided) + &String::from_utf8_lossy(&std::mem::take(&mut self.pending))
    }

    fn cleaned(&self, text: String) -> String {
        let patterns = SPACED.iter().filter(|_| self.tokenizer.cleans_spaces);
        patterns.fold(text, |text, spaced| text.replace(spaced, spaced.trim()))
    }

    /// `None` for a special token, and for an id past the vocabulary: many networks have spare rows.
    fn token(&self, id: u32) -> Option<String> {
        let inner = self.tokenizer.inner();
        inner.id_to_token(id).filter(|token| !inner.get_added_vocabulary().is_special_token(token))
    }

    /// Whether it is found in a text as it is written, so that its `é` is a letter and stands for no byte.
    fn is_added_word(&self, id: u32) -> bool {
        let added = self.tokenizer.inner().get_added_vocabulary().get_added_tokens_decoder().get(&id);
        self.spelling == ByteSpelling::ByteLevel && added.is_some_and(|token| token.content.chars().count() > 1)
    }

    fn text_in_context(&self, id: u32) -> Result<String> {
        let decode = |ids: &[u32]| guarded(|| self.tokenizer.inner().decode(ids, true));
        let Some(previous) = self.previous else { return decode(&[id]) };
        Ok(decode(&[previous, id])?.get(decode(&[previous])?.len()..).unwrap_or_default().into())
    }
}
