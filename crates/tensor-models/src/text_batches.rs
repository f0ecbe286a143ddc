//! From texts to the batches that an encoder runs: tokenized, cut to length, and grouped so that little is padding.

use std::cmp::Reverse;

use tensor_core::{DType, Result, Tensor, no_grad};
use tokenizers::utils::truncation::truncate_encodings;
use tokenizers::{Encoding, PostProcessor, TruncationDirection, TruncationParams};

use crate::checkpoint::Checkpoint;
use crate::embedder::modules::transformer_config;
use crate::error::{ensure, refuse_training};
use crate::long_text::{refuse_far_over, start_of};
use crate::tokenizer::tokenizer_error;
use crate::{TextEncoder, TextInputs, Tokenizer};

/// The most positions in a batch, unless one text has more. Products gain nothing from more rows, and the activations
/// would leave the cache.
const BATCH_POSITIONS: usize = 2048;
/// The most positions of padding in a batch. Starting another batch costs about as much as this many.
const BATCH_PADDING: usize = 48;

/// The `row` of each of `texts`. An error tells which text it is about.
pub(crate) fn each<T>(texts: &[T], row: impl Fn(&T) -> Result<Row>) -> Result<Vec<Row>> {
    let named = |(index, text)| row(text).map_err(|error| error.context(format_args!("text {index}")));
    texts.iter().enumerate().map(named).collect()
}

/// A text or a pair of texts, tokenized.
pub(crate) struct Row {
    pub ids: Vec<u32>,
    types: Vec<u32>,
}

#[derive(Debug)]
pub(crate) struct TextBatches {
    pub tokenizer: Tokenizer,
    /// The most tokens of a row, with the special ones.
    pub max_length: usize,
    /// Whether a longer row is cut, or else refused.
    pub truncates: bool,
    pub lowercases: bool,
    side: TruncationDirection,
    /// Whether Transformers' tokenizer would hand the token types on.
    gives_types: bool,
}

impl TextBatches {
    /// It cuts rows to the tokenizer's `model_max_length`.
    pub fn read(checkpoint: &Checkpoint) -> Result<TextBatches> {
        let tokenizer = Tokenizer::from_checkpoint(checkpoint)?;
        let config = checkpoint.config_or_empty("tokenizer_config.json")?;
        let class = config.get("tokenizer_class")?.or(checkpoint.config.get("tokenizer_class")?);
        let class: String = class.map_or_else(|| checkpoint.config.require("model_type"), Ok)?;
        let is_berts = ["bert", "BertTokenizer", "BertTokenizerFast"].contains(&class.as_str());
        let inputs: Option<Vec<String>> = config.get("model_input_names")?;
        let sides = [("right", TruncationDirection::Right), ("left", TruncationDirection::Left)];
        Ok(TextBatches {
            tokenizer,
            // No limit is written as 1e30.
            max_length: config.positive(config.either("model_max_length", "max_len"), f64::INFINITY)? as usize,
            truncates: true,
            lowercases: false,
            side: config.choice("truncation_side", "right", &sides)?,
            gives_types: inputs.map_or(is_berts, |inputs| inputs.iter().any(|name| name == "token_type_ids")),
        })
    }

    /// Takes the settings of sentence-transformers' `Transformer` module, which must do `task`.
    pub fn with_sentence_settings(mut self, checkpoint: &Checkpoint, task: &str) -> Result<TextBatches> {
        let config = transformer_config(checkpoint)?;
        config.expect("transformer_task", task)?;
        let (output, name) =
            if task == "feature-extraction" { ("last_hidden_state", "token_embeddings") } else { ("logits", "scores") };
        let modalities = serde_json::json!({"text": {"method": "forward", "method_output_name": output}});
        config.expect("modality_config", modalities)?;
        config.expect("module_output_name", name)?;
        for key in ["processing_kwargs", "model_args", "model_kwargs", "config_args", "config_kwargs"] {
            config.expect(key, serde_json::json!({}))?;
        }
        for key in ["query_length", "document_length", "query_expansion"] {
            config.expect(key, serde_json::Value::Null)?;
        }
        self.max_length = config.optional_size("max_seq_length")?.unwrap_or(self.max_length);
        for key in ["tokenizer_args", "processor_kwargs"] {
            let arguments = config.section_or_empty(key)?;
            arguments.expect_only(&["model_max_length"])?;
            self.max_length = arguments.optional_size("model_max_length")?.unwrap_or(self.max_length);
        }
        self.lowercases = config.or("do_lower_case", false)?;
        Ok(self)
    }

    /// Cuts rows to `tokens`, which `network` must have room for.
    pub fn cut_to(&mut self, tokens: usize, network: &TextEncoder) -> Result<()> {
        let context = network.context_length();
        ensure!(tokens <= context, InvalidArgument, "{tokens} tokens are more than the model's context of {context}");
        (self.max_length, self.truncates) = (tokens, true);
        Ok(())
    }

    fn encode(&self, text: &str) -> Result<Encoding> {
        let lowered: Option<String> = self.lowercases.then(|| text.chars().flat_map(char::to_lowercase).collect());
        self.tokenizer.inner().encode_fast(lowered.as_deref().unwrap_or(text), false).map_err(tokenizer_error)
    }

    fn special_count(&self, is_pair: bool) -> usize {
        self.tokenizer.inner().get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    /// The tokens of `text` before it is cut.
    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(self.encode(text)?.len() + self.special_count(false))
    }

    /// The tokens of `text`. Of one that will be cut, those past the first `needed` may be missing.
    fn encode_enough(&self, text: &str, needed: usize) -> Result<Encoding> {
        let start = match (self.truncates, self.side) {
            (true, TruncationDirection::Right) => start_of(text, needed, |start| self.encode(start), Encoding::len)?,
            (true, TruncationDirection::Left) => None,
            (false, _) => refuse_far_over(text, self.max_length, &self.tokenizer).map(|()| None)?,
        };
        start.map_or_else(|| self.encode(text), Ok)
    }

    pub fn row(&self, text: &str) -> Result<Row> {
        self.fit(self.encode_enough(text, self.max_length)?, None)
    }

    /// Makes the row of `first` with any second text. Of a pair that is too long, the longer text is cut first.
    pub fn paired_with(&self, first: &str) -> Result<impl Fn(&str) -> Result<Row> + use<'_>> {
        // Which text is the longer decides the cut, so the first is read whole, and the second at least as far.
        let first = self.encode_enough(first, usize::MAX)?;
        let needed = self.max_length.max(first.len());
        Ok(move |second: &str| self.fit(first.clone(), Some(self.encode_enough(second, needed)?)))
    }

    fn fit(&self, first: Encoding, second: Option<Encoding>) -> Result<Row> {
        let (specials, most) = (self.special_count(second.is_some()), self.max_length);
        let length = specials + first.len() + second.as_ref().map_or(0, Encoding::len);
        ensure!(length > 0, InvalidArgument, "a text has no tokens");
        ensure!(
            most > specials,
            InvalidArgument,
            "a maximum length of {most} leaves no room beside {specials} special tokens"
        );
        ensure!(
            self.truncates || length <= most,
            InvalidArgument,
            "a text has {length} tokens, but the model's context holds only {most}"
        );
        let limit = TruncationParams { max_length: most - specials, direction: self.side, ..Default::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &limit).map_err(tokenizer_error)?;
        // Else each cut-off part of one text would be paired with each of the other.
        second.iter_mut().chain([&mut first]).for_each(|encoding| drop(encoding.take_overflowing()));
        let whole = self.tokenizer.inner().post_process(first, second, true).map_err(tokenizer_error)?;
        Ok(Row { ids: whole.get_ids().to_vec(), types: whole.get_type_ids().to_vec() })
    }

    /// The rows as one batch for `network`.
    pub fn inputs<'r>(&self, rows: impl Iterator<Item = &'r Row>, network: &TextEncoder) -> Result<TextInputs> {
        let (ids, types): (Vec<_>, Vec<_>) = rows.map(|row| (&row.ids, &row.types)).unzip();
        let device = network.body().words().device();
        let inputs = TextInputs::padded(&ids, &device)?;
        if self.gives_types && network.body().has_token_types() {
            return Ok(inputs.with_token_types(TextInputs::padded(&types, &device)?.ids()));
        }
        Ok(inputs)
    }

    /// Runs `rows` in batches of like length, without history. `run` gives `[batch, width]`, and the result is
    /// `[rows, width]` in `f32` and in the order of `rows`.
    pub fn run(
        &self,
        rows: &[Row],
        network: &TextEncoder,
        width: usize,
        run: impl Fn(&TextInputs, &[usize]) -> Result<Tensor>,
    ) -> Result<Unchecked> {
        refuse_training(network.body().is_training())?;
        let device = network.body().words().device();
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by_key(|&row| Reverse(rows[row].ids.len()));
        let lengths: Vec<usize> = order.iter().map(|&row| rows[row].ids.len()).collect();

        let (mut results, mut start) = (vec![Tensor::zeros([0, width], DType::F32, &device)?], 0);
        while start < rows.len() {
            let batch = start..start + batch_size(&lengths[start..]);
            let inputs = self.inputs(order[batch.clone()].iter().map(|&row| &rows[row]), network)?;
            let result = no_grad(|| run(&inputs, &lengths[batch.clone()])?.cast(DType::F32)?.contiguous())?;
            // A result that is deferred, or is a view, would keep the batch's hidden states alive.
            results.push(result.copy()?);
            results[results.len() - 1].evaluate()?;
            start = batch.end;
        }
        let mut places = vec![0; rows.len()];
        (0i64..).zip(order).for_each(|(place, row)| places[row] = place);
        Tensor::cat(&results, 0)?.index_select(0, &Tensor::from_vec(places, rows.len(), &device)?).map(Unchecked)
    }
}

/// Results that may still hold a NaN, which only a read from the device can tell.
pub(crate) struct Unchecked(Tensor);

impl Unchecked {
    pub fn checked(self) -> Result<Tensor> {
        let has_nan = self.0.isnan()?.any(..)?.item()?;
        self.unless(has_nan)
    }

    pub async fn checked_async(self) -> Result<Tensor> {
        let has_nan = self.0.isnan()?.any(..)?.to_vec_async().await?[0];
        self.unless(has_nan)
    }

    fn unless(self, has_nan: bool) -> Result<Tensor> {
        ensure!(!has_nan, Arithmetic, "a result is NaN; in f16 a model may overflow");
        Ok(self.0)
    }
}

/// How many of the rows with these falling `lengths` go into the next batch.
fn batch_size(lengths: &[usize]) -> usize {
    let (longest, mut padding) = (lengths[0], 0);
    let fits = |&&length: &&usize| {
        padding += longest - length;
        padding <= BATCH_PADDING
    };
    lengths.iter().take((BATCH_POSITIONS / longest).max(1)).take_while(fits).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_ends_at_its_size_or_before_much_padding() {
        assert_eq!(batch_size(&[8; 1000]), BATCH_POSITIONS / 8);
        assert_eq!(batch_size(&[3 * BATCH_POSITIONS; 2]), 1);
        assert_eq!(batch_size(&[200, 199, 198, 10, 10]), 3);
    }
}
