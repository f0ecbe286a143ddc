//! Prints the perplexity of each GGUF file on `perplexity.txt`, as `rivals.py perplexity` does for llama.cpp.

use tensor_core::{DType, Result, Tensor, no_grad, s};
use tensor_models::{Decoder, Tokenizer};
use tensor_nn::{Layer, loss};

fn main() -> Result<()> {
    let device = tensor_cpu::device();
    for file in std::env::args().skip(1) {
        let ids = Tokenizer::load(&file)?.encode_bare(include_str!("../../perplexity.txt"))?;
        let (model, text) = (Decoder::load(&file, &device)?, Tensor::from_slice(&ids, [1, ids.len()], &device)?);
        let logits = no_grad(|| model.forward(&text.slice(s![.., ..-1])?))?.squeeze(0)?;
        let loss = loss::cross_entropy(&logits, &text.slice(s![0, 1..])?.cast(DType::I64)?)?.item::<f32>()?;
        println!("{}", serde_json::json!({"name": file, "tokens": ids.len(), "perplexity": loss.exp()}));
    }
    Ok(())
}
