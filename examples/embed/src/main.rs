//! Compares sentences by their embeddings.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tensor_models::Embedder;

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

fn run(Arguments { sentences, vectors, model, device }: Arguments) -> Result<(), Box<dyn Error>> {
    let embedder = Embedder::load(model, &devices::open(&device)?)?;
    let embeddings = embedder.embed(&sentences)?.normalize(2.0, -1, 1e-12)?;
    for (number, sentence) in (1..).zip(&sentences) {
        let (count, most) = (embedder.count_tokens(sentence)?, embedder.max_length());
        if count > most {
            eprintln!("note: sentence {number} has {count} tokens, of which the model reads {most}");
        }
    }

    let mut stdout = io::stdout().lock();
    if vectors || sentences.len() == 1 {
        for embedding in embeddings.iter(0)? {
            let numbers: Vec<_> = embedding.to_vec::<f32>()?.iter().map(f32::to_string).collect();
            writeln!(stdout, "{}", numbers.join(" "))?;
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
