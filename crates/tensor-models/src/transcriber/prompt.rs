//! The special tokens that tell Whisper what to write: the language, the task, and whether with timestamps.

use std::collections::BTreeMap;

use serde_json::Value;
use tensor_core::Result;

use super::timestamps::Timestamps;
use crate::Tokenizer;
use crate::checkpoint::{Checkpoint, Config};
use crate::error::{bail, brief, first_few};

#[derive(Debug)]
pub(super) struct Prompt {
    pub start: u32,
    /// By their codes, such as `en`. A model for English alone has none.
    pub languages: BTreeMap<String, u32>,
    /// `None` is to be detected, if the model has languages.
    pub language: Option<u32>,
    pub task: Option<u32>,
    pub translation: Option<u32>,
    pub timestamps: Timestamps,
    /// Whether a recording of one window gets timestamps too.
    pub always_timed: bool,
}

impl Prompt {
    /// What older configs lack is looked up in the tokenizer.
    pub fn read(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Prompt> {
        let config: Config = checkpoint.optional_config("generation_config.json")?.unwrap_or(checkpoint.config.clone());
        config.expect("condition_on_prev_tokens", false)?;
        for key in ["no_speech_threshold", "logprob_threshold", "compression_ratio_threshold"] {
            config.expect(key, Value::Null)?;
        }
        let token = |key: &str, spelling: &str| -> Result<u32> {
            let named = config.get(key)?.or(checkpoint.config.get(key)?).or_else(|| tokenizer.token_id(spelling));
            let id = named.ok_or_else(|| config.invalid(format_args!("{key} is missing")))?;
            config.bounded(key, (id as usize).max(1)).map(|_| id)
        };
        let start = token("decoder_start_token_id", "<|startoftranscript|>")?;
        let no_timestamps = token("no_timestamps_token_id", "<|notimestamps|>")?;
        let end_token = token("eos_token_id", "<|endoftext|>")?;
        let timestamps = Timestamps {
            first: no_timestamps + 1,
            end_token,
            latest_start: config.get("max_initial_timestamp_index")?,
        };

        // The tokens at positions 1 and 2 are a language and a task, unless the model has neither.
        let key = "forced_decoder_ids";
        let forced: Vec<(usize, Option<u32>)> = config.get(key)?.or(checkpoint.config.get(key)?).unwrap_or_default();
        let forced = |position| forced.iter().find(|entry| entry.0 == position).and_then(|entry| entry.1);
        let is_multilingual = config.or("is_multilingual", forced(1) != Some(no_timestamps))?;
        let always_timed = config.or("return_timestamps", false)?;
        let (languages, language, task, translation) = (BTreeMap::new(), None, None, None);
        let mut prompt = Prompt { start, languages, language, task, translation, timestamps, always_timed };
        if !is_multilingual {
            return Ok(prompt);
        }

        let tasks: BTreeMap<String, u32> = config.or("task_to_id", BTreeMap::new())?;
        let task = |name: &str| tasks.get(name).copied().or_else(|| tokenizer.token_id(&format!("<|{name}|>")));
        prompt.translation = task("translate");
        prompt.task = match config.is_set("task") {
            true => {
                config.choice("task", "", &[("transcribe", task("transcribe")), ("translate", prompt.translation)])?
            }
            false => forced(2).filter(|&id| id != no_timestamps).or(task("transcribe")),
        };
        // In the vocabulary, the languages lie between the start and the tasks.
        let listed =
            (start + 1..prompt.translation.unwrap_or(0)).map_while(|id| Some((tokenizer.inner().id_to_token(id)?, id)));
        let languages: BTreeMap<String, u32> = config.get("lang_to_id")?.unwrap_or_else(|| listed.collect());
        prompt.languages = languages.into_iter().map(|(name, id)| (code(&name).to_owned(), id)).collect();
        prompt.language = match config.get::<String>("language")? {
            Some(name) => Some(prompt.language_token(&name).map_err(|error| config.refuse(error))?),
            None => forced(1).filter(|&id| id != no_timestamps && Some(id) != prompt.task),
        };
        Ok(prompt)
    }

    /// The token of a language's code or English name.
    pub fn language_token(&self, language: &str) -> Result<u32> {
        let lowered = language.to_lowercase();
        let named =
            LANGUAGES.split(',').find_map(|entry| entry.trim().split_once(' ').filter(|entry| entry.1 == lowered));
        match self.languages.get(named.map_or(code(&lowered), |(code, _)| code)) {
            Some(&token) => Ok(token),
            None if self.languages.is_empty() => {
                bail!(InvalidArgument, "the model takes no language: it knows only English")
            }
            None => {
                let known = first_few(&self.languages.keys().collect::<Vec<_>>());
                bail!(InvalidArgument, "unknown language {:?}: the model has {known}", brief(language))
            }
        }
    }

    pub fn tokens(&self, language: Option<u32>, is_timed: bool) -> Vec<u32> {
        [Some(self.start), language, self.task, (!is_timed).then_some(self.timestamps.first - 1)]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// `en` of `<|en|>`.
fn code(token: &str) -> &str {
    token.trim_matches(['<', '|', '>'])
}

/// Each code with its name. Fine-tuned models often give the name in their config.
const LANGUAGES: &str = "\
    af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian, \
    bn bengali, bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german, el greek, \
    en english, es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician, \
    gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, hu hungarian, \
    hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese, ka georgian, kk kazakh, \
    km khmer, kn kannada, ko korean, la latin, lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, \
    mg malagasy, mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese, my myanmar, \
    ne nepali, nl dutch, nn nynorsk, no norwegian, oc occitan, pa punjabi, pl polish, ps pashto, pt portuguese, \
    ro romanian, ru russian, sa sanskrit, sd sindhi, si sinhala, sk slovak, sl slovenian, sn shona, so somali, \
    sq albanian, sr serbian, su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik, th thai, \
    tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish, \
    yo yoruba, yue cantonese, zh chinese";
