//! Orders documents by how well they answer a query, with a cross-encoder.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tensor_models::Reranker;

/// Prints each document after its score, the best first.
#[derive(Parser)]
struct Arguments {
    /// What is asked
    query: String,
    /// The documents, each in quotes; the end of a long one is not read
    #[arg(required = true, value_name = "DOCUMENT")]
    documents: Vec<String>,
    /// A text classifier with one label: a Hugging Face id, or a folder
    #[arg(long, value_name = "ID_OR_DIR", default_value = "cross-encoder/ms-marco-MiniLM-L6-v2")]
    model: String,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

fn run(Arguments { query, documents, model, device }: Arguments) -> Result<(), Box<dyn Error>> {
    let reranker = Reranker::load(model, &devices::open(&device)?)?;
    for (index, score) in reranker.rank(&query, &documents)? {
        writeln!(io::stdout(), "{score:8.4}  {}", documents[index])?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
