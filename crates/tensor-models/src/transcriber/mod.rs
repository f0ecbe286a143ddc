//! Speech to text, with Whisper.

mod prompt;
mod sound;
mod spectrogram;
mod timestamps;

use std::fmt;

use tensor_core::{DType, Device, Result, Tensor, no_grad};

use self::prompt::Prompt;
use self::spectrogram::Spectrogram;
use crate::checkpoint::Checkpoint;
use crate::error::bail;
use crate::generation::Continuation;
use crate::transformer::Decoding;
use crate::whisper::{self, FRAMES_PER_POSITION};
use crate::{Completion, Finish, GenerationOptions, Pretrained, Tokenizer, Whisper};

/// Writes down what is said in a recording of any length.
///
/// A recording is `samples` from -1 to 1, in which the `channels` take turns, as a WAV file holds them. Its
/// `sample_rate` may be from 1,000 to 768,000 hertz.
///
/// ```no_run
/// # use tensor_models::Transcriber;
/// # let samples = [0.0; 2];
/// let transcriber = Transcriber::load("openai/whisper-tiny", &tensor_cpu::device())?;
/// let transcript = transcriber.transcribe(&samples, 2, 44_100)?;
/// println!("{:?}: {transcript}", transcript.language());
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Transcriber {
    network: Whisper,
    tokenizer: Tokenizer,
    spectrogram: Spectrogram,
    prompt: Prompt,
    options: GenerationOptions,
    context: usize,
}

/// What a recording says. It displays as its text.
#[derive(Clone, Debug, PartialEq)]
pub struct Transcript {
    text: String,
    language: Option<String>,
    is_complete: bool,
}

impl Transcript {
    /// The text, without space around it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The code of the language that was given or detected, such as `en`. A model for English alone names none, and
    /// silence has none.
    pub fn language(&self) -> Option<&str> {
        self.language.as_deref()
    }

    /// False if the model ran out of room for a window's text, as it does when it repeats itself. Words may be missing.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Transcriber {
    /// Loads the network, its tokenizer, and its settings for spectrograms and for generation.
    pub fn load(source: impl Into<Pretrained>, device: &Device) -> Result<Transcriber> {
        let checkpoint = Checkpoint::open(source)?;
        let description = whisper::describe(&checkpoint.config)?;
        let spectrogram = Spectrogram::read(&checkpoint.processor_config("feature_extractor")?, &description)?;
        let tokenizer = Tokenizer::from_checkpoint(&checkpoint)?;
        let prompt = Prompt::read(&checkpoint, &tokenizer)?;
        let options = GenerationOptions::new().with_end_tokens(&[prompt.timestamps.end_token]);
        let options = options.or(&GenerationOptions::from_checkpoint(&checkpoint)?);
        options
            .check_method()
            .map_err(|_| checkpoint.config.refuse("num_beams is above 1, but only 1 is supported"))?;
        // Transformers counts the last token too, though it is never read.
        let context = description.context - 1;
        let network = Whisper::from_checkpoint(description, &checkpoint, device)?;
        Ok(Transcriber { network, tokenizer, spectrogram, prompt, options, context })
    }

    /// The language that is spoken, as a code such as `de` or by its English name. Unless the model's settings name
    /// one, it is otherwise detected in the first window that has sound.
    pub fn with_language(mut self, language: &str) -> Result<Transcriber> {
        self.prompt.language = Some(self.prompt.language_token(language)?);
        Ok(self)
    }

    /// Writes English, whatever is spoken.
    pub fn with_translation(mut self) -> Result<Transcriber> {
        let Some(task) = self.prompt.translation else { bail!(Unsupported, "the model cannot translate") };
        self.prompt.task = Some(task);
        Ok(self)
    }

    /// The network, which can be trained in place.
    pub fn network(&self) -> &Whisper {
        &self.network
    }

    /// The recording's log-mel spectrogram, `[bands, frames]`: for up to one window of 30 seconds, a row of what
    /// [`Whisper::logits`] takes.
    #[doc(alias = "input_features")]
    pub fn features(&self, samples: &[f32], channels: usize, sample_rate: u32) -> Result<Tensor> {
        self.spectrogram
            .of(&sound::mono(samples, channels, sample_rate, self.spectrogram.rate)?, &self.network.device())
    }

    /// What the recording says. One that is longer than a window is read window by window, each from where the last
    /// whole phrase ended.
    pub fn transcribe(&self, samples: &[f32], channels: usize, sample_rate: u32) -> Result<Transcript> {
        let samples = sound::mono(samples, channels, sample_rate, self.spectrogram.rate)?;
        let features = self.spectrogram.of(&samples, &self.network.device())?;
        let (Spectrogram { window, hop, .. }, timestamps) = (&self.spectrogram, self.prompt.timestamps);
        let frames = features.size(1)?;
        let is_timed = frames > *window || self.prompt.always_timed;

        let (mut language, mut words, mut is_complete, mut first) = (self.prompt.language, Vec::new(), true, 0);
        while first < frames {
            let count = (frames - first).min(*window);
            // In digital silence the model would make words up.
            if samples.iter().skip(first * hop).take(count * hop).all(|&sample| sample == 0.0) {
                first += count;
                continue;
            }
            let part = features.narrow(1, first, count)?.pad([0, window - count], 0.0)?;
            let written = no_grad(|| self.write(&part, &mut language, is_timed))?;
            let mut tokens = written.tokens();
            let has_ended = written.finish() == Finish::EndToken;
            tokens.truncate(tokens.len() - usize::from(has_ended));

            let (phrases, end) = if is_timed { timestamps.whole_phrases(&tokens) } else { (&tokens[..], None) };
            words.extend(phrases.iter().filter(|&&token| token < timestamps.end_token));
            is_complete &= has_ended || end.is_some();
            first += end.map_or(count, |position| (position * FRAMES_PER_POSITION).clamp(1, count));
        }
        let code =
            self.prompt.languages.iter().find(|(_, token)| Some(**token) == language).map(|(code, _)| code.clone());
        Ok(Transcript { text: self.tokenizer.decode(&words)?.trim().into(), language: code, is_complete })
    }

    /// The tokens of one window. It detects the language if that is not known yet.
    fn write(&self, features: &Tensor, language: &mut Option<u32>, is_timed: bool) -> Result<Completion> {
        let mut decoding = self.network.start(features)?;
        if language.is_none() && !self.prompt.languages.is_empty() {
            *language = self.detect_language(&mut decoding)?;
        }
        let (mut options, timestamps) = (self.options.clone(), self.prompt.timestamps);
        if is_timed {
            options = options.with_filter(move |generated, logits| timestamps.constrain(generated, logits));
        }
        let text = Continuation::new(&options, None, &self.prompt.tokens(*language, is_timed), self.context)?;
        Completion::collect(decoding.write(text, |hidden| self.network.scores(hidden)))
    }

    /// The likeliest language after the start token.
    fn detect_language(&self, decoding: &mut Decoding<'_>) -> Result<Option<u32>> {
        let logits = self.network.scores(&decoding.read(&[self.prompt.start])?)?.cast(DType::F32)?.to_vec::<f32>()?;
        let logit = |token: u32| logits.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
        Ok(self.prompt.languages.values().copied().max_by(|&a, &b| logit(a).total_cmp(&logit(b))))
    }
}
