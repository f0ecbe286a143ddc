//! The ways in which byte-level vocabularies cut a text into words, by the names that GGUF gives them.

use tensor_core::Result;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{PreTokenizerWrapper, SplitDelimiterBehavior};

use crate::tokenizer::tokenizer_error;

pub(crate) struct Splitter {
    pub names: &'static [&'static str],
    /// Each cuts the pieces of the one before.
    patterns: &'static [&'static str],
    /// Whether a word that is a token is taken whole, and a text has a start token unless the file says otherwise.
    pub is_like_llama3: bool,
}

macro_rules! endings {
    () => {
        "'(?:[sS]|[tT]|[rR][eE]|[vV][eE]|[mM]|[lL][lL]|[dD])"
    };
}

/// Line breaks, then all of a run of spaces but the one that starts the next word.
macro_rules! spaces {
    () => {
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    };
}

/// GPT-4's words, with other numbers.
macro_rules! words_with {
    ($number:literal) => {
        concat!(endings!(), r"|[^\r\n\p{L}\p{N}]?\p{L}+|", $number, r"| ?[^\s\p{L}\p{N}]+[\r\n]*", spaces!())
    };
}

/// Words that also end where a capital starts.
macro_rules! cased_words_with {
    ($ending:expr, $number:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $ending,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $ending,
            "|",
            $number,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*",
            spaces!()
        )
    };
}

const GPT2: &str = r"'(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const GPT4: &str = words_with!(r"\p{N}{1,3}");
const DIGIT: &str = r"\p{N}";
const THREE_DIGITS: &str = "[0-9]{3}";
const LINE_BREAK: &str = r"[\r\n]";
const EASTERN: &str = r"[\u{800}-\u{9FA5}\u{AC00}-\u{D7FF}]+";
/// The letters that have a case, less those that DeepSeek left out.
const DEEPSEEK_WORD: &str = concat!(
    r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\u{560}-\u{588}\u{10C7}-\u{10FF}\u{1C80}-\u{1C8A}\u{2D00}-\u{2D2D}\u{A790}-\u{AB68}",
    r"\u{10570}-\u{105BC}\u{10D50}-\u{10D85}\u{16E40}-\u{1DFFF}]]+"
);
const DEEPSEEK_MARKS: &str = r"\s?[!-/:-~\u{FF01}-\u{FF0F}\u{FF1A}-\u{FF5E}\u{2018}-\u{201F}\u{3000}-\u{3002}]+";
const DEEPSEEK3_WORDS: &str =
    concat!(r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*", spaces!());
const QWEN35: &str =
    concat!(endings!(), r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", spaces!());

const fn splitter(names: &'static [&'static str], patterns: &'static [&'static str]) -> Splitter {
    Splitter { names, patterns, is_like_llama3: false }
}

/// Mistral's.
pub(crate) const TEKKEN: Splitter =
    Splitter { is_like_llama3: true, ..splitter(&["tekken"], &[cased_words_with!("", r"\p{N}")]) };

/// A file is written with the first name.
pub(super) static SPLITTERS: [Splitter; 13] = [
    splitter(&["gpt-2", "mpt", "olmo", "phi-2"], &[GPT2]),
    splitter(&["smollm", "starcoder", "refact", "command-r", "exaone"], &[DIGIT, GPT2]),
    Splitter { is_like_llama3: true, ..splitter(&["llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral"], &[GPT4]) },
    splitter(&["dbrx", "smaug-bpe"], &[GPT4]),
    splitter(&["qwen2", "deepseek-r1-qwen", "stablelm2"], &[words_with!(r"\p{N}")]),
    splitter(&["qwen35"], &[QWEN35]),
    TEKKEN,
    splitter(&["gpt-4o", "llama4"], &[cased_words_with!(concat!("(?:", endings!(), ")?"), r"\p{N}{1,3}")]),
    splitter(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2, THREE_DIGITS]),
    splitter(&["deepseek-coder"], &[LINE_BREAK, r"\s?\p{L}+", r"\s?\p{P}+", EASTERN, DIGIT]),
    splitter(&["deepseek-llm"], &[LINE_BREAK, DEEPSEEK_WORD, DEEPSEEK_MARKS, r"\s+$", EASTERN, r"\p{N}+"]),
    splitter(&["deepseek-v3"], &[r"\p{N}{1,3}", r"[\u{4E00}-\u{9FA5}\u{3040}-\u{30FF}]+", DEEPSEEK3_WORDS]),
    splitter(&["default"], &[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", THREE_DIGITS]),
];

impl Splitter {
    /// It also spells each word's bytes as characters.
    pub fn pre_tokenizer(&self) -> Result<PreTokenizerWrapper> {
        let split = |&pattern: &&str| {
            let split = Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false);
            split.map(PreTokenizerWrapper::from).map_err(tokenizer_error)
        };
        let steps = self.patterns.iter().map(split).chain([Ok(ByteLevel::new(false, false, false).into())]);
        Ok(Sequence::new(steps.collect::<Result<_>>()?).into())
    }
}
