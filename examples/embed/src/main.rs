//! Compares sentences by their BERT embeddings.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use models::{Bert, Pretrained};
use tensor_core::{DType, Tensor, no_grad};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

/// Prints the cosine similarity of each sentence with every other.
#[derive(Parser)]
struct Arguments {
    /// The sentences, each in quotes
    #[arg(required = true, value_name = "SENTENCE")]
    sentences: Vec<String>,
    /// Print each sentence's embedding instead, as one line of numbers; a single sentence implies this
    #[arg(long)]
    vectors: bool,
    /// A Hugging Face id, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, value_name = "ID_OR_DIR", default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

fn run(Arguments { sentences, vectors, model, device }: Arguments) -> Result<(), Box<dyn Error + Send + Sync>> {
    let device = devices::open(&device)?;
    let files = Pretrained::open(|name| hub::file(&model, name))?;
    let model = Bert::load(&files, DType::F32, &device)?;
    let path = files.file("tokenizer.json")?;
    let mut tokenizer = Tokenizer::from_file(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    // A long sentence is to be refused, not silently cut.
    tokenizer.with_truncation(None)?.with_padding(Some(PaddingParams::default()));

    let encodings = tokenizer.encode_batch(sentences.clone(), true)?;
    let (length, context) = (encodings[0].len(), model.context());
    if length > context {
        return Err(
            format!("the longest sentence has {length} tokens, but the model's context holds only {context}").into()
        );
    }
    let matrix = |row: fn(&Encoding) -> &[u32]| {
        Tensor::from_vec(encodings.iter().flat_map(row).copied().collect(), [encodings.len(), length], &device)
    };
    let embeddings = no_grad(|| model.embed(&matrix(Encoding::get_ids)?, &matrix(Encoding::get_attention_mask)?))?;

    let mut stdout = io::stdout().lock();
    if vectors || sentences.len() == 1 {
        for embedding in embeddings.iter(0)? {
            writeln!(
                stdout,
                "{}",
                embedding.to_vec::<f32>()?.iter().map(f32::to_string).collect::<Vec<_>>().join(" ")
            )?;
        }
        return Ok(());
    }
    for (similarities, sentence) in embeddings.matmul(&embeddings.t()?)?.iter(0)?.zip(&sentences) {
        similarities.to_vec::<f32>()?.iter().try_for_each(|similarity| write!(stdout, "{similarity:6.3} "))?;
        writeln!(stdout, " {sentence}")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
