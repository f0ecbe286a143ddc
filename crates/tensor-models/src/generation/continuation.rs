//! One text as it is being written.

use tensor_core::{DType, Result, Rng, Tensor};

use super::stop::StopFinder;
use super::{Finish, GenerationOptions, Piece, TextStream, sampler};
use crate::error::ensure;

/// Takes the logits after each token, and says what comes next and when to stop.
#[derive(Debug)]
pub(crate) struct Continuation {
    options: GenerationOptions,
    rng: Rng,
    /// The prompt's, and then those generated.
    tokens: Vec<u32>,
    prompt_length: usize,
    max_tokens: usize,
    context: usize,
    text: Option<TextStream>,
    stops: StopFinder,
}

impl Continuation {
    /// `options` have the model's defaults in them. Without `text`, the pieces have only their tokens. `context` is the
    /// most tokens that the network can take.
    pub fn new(options: &GenerationOptions, text: Option<TextStream>, prompt: &[u32], context: usize) -> Result<Self> {
        options.validate().and(options.check_method())?;
        let length = prompt.len();
        ensure!(length > 0, InvalidArgument, "the prompt is empty");
        ensure!(
            length <= context,
            InvalidArgument,
            "the prompt has {length} tokens, but the model's context holds only {context}"
        );
        ensure!(text.is_some() || options.stop_strings.is_empty(), InvalidArgument, "a stop string needs a tokenizer");
        let by_model = options.model.max_length.filter(|&most| most < context).map(|most| most.saturating_sub(length));
        let max_tokens = options.max_tokens.or(by_model).unwrap_or(usize::MAX);
        ensure!(
            max_tokens > 0,
            InvalidArgument,
            "the prompt's {length} tokens reach the model's max_length; set the most tokens to add"
        );
        Ok(Continuation {
            rng: Rng::new(options.seed),
            options: options.clone(),
            tokens: prompt.to_vec(),
            prompt_length: length,
            max_tokens,
            context,
            text,
            stops: StopFinder::default(),
        })
    }

    /// The prompt's, and then those generated.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Chooses the next token from its logits, `[vocabulary]`.
    pub fn advance(&mut self, logits: &Tensor) -> Result<Piece> {
        self.choose(logits.cast(DType::F32)?.to_vec()?)
    }

    /// The same without blocking. Until it is ready, it has changed nothing.
    pub async fn advance_async(&mut self, logits: &Tensor) -> Result<Piece> {
        let logits = logits.cast(DType::F32)?.to_vec_async().await?;
        self.choose(logits)
    }

    fn choose(&mut self, mut logits: Vec<f32>) -> Result<Piece> {
        let unadjusted = self.options.alternatives.map(|count| (logits.clone(), count));
        sampler::adjust(&mut logits, &self.tokens, self.prompt_length, &self.options);
        let token = sampler::choose(&logits, &self.options, &mut self.rng)?;
        self.tokens.push(token);

        let (text, finish) = self.write(token)?;
        let mut piece = Piece { token, text, log_probability: None, alternatives: Vec::new(), finish };
        if let Some((logits, count)) = unadjusted {
            let offset = sampler::log_sum_exp(&logits);
            piece.log_probability = Some(logits[token as usize] - offset);
            let likeliest = sampler::top(&logits, Some(count));
            piece.alternatives = likeliest.iter().map(|&(token, logit)| (token, logit - offset)).collect();
        }
        Ok(piece)
    }

    /// The text that can be shown after `token`, and why it is the last.
    fn write(&mut self, token: u32) -> Result<(String, Option<Finish>)> {
        let finish = if self.options.end_tokens.iter().flatten().any(|&end| end == token) {
            Some(Finish::EndToken)
        } else if self.tokens.len() - self.prompt_length == self.max_tokens {
            Some(Finish::MaxTokens)
        } else {
            // The last token is never fed back, so it needs no room.
            (self.tokens.len() > self.context).then_some(Finish::ContextFull)
        };
        let Some(stream) = &mut self.text else { return Ok((String::new(), finish)) };
        let stops = &self.options.stop_strings;
        match stream.special_token(token).filter(|spelling| stops.iter().any(|stop| stop.contains(spelling))) {
            _ if finish == Some(Finish::EndToken) => {}
            Some(spelling) => {
                self.stops.push(&stream.flush());
                self.stops.push_special(&spelling);
            }
            None => self.stops.push(&stream.push(token)?),
        }
        if finish.is_some() {
            self.stops.push(&stream.flush());
        }
        let (shown, has_stopped) = self.stops.release(stops, finish.is_some());
        Ok((shown, if has_stopped { Some(Finish::StopString) } else { finish }))
    }
}
