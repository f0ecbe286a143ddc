//! Names the class of each text, with the model's own labels.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tensor_models::TextClassifier;

/// Prints each text after the score and the name of its likeliest class.
#[derive(Parser)]
struct Arguments {
    /// The texts, each in quotes
    #[arg(required = true, value_name = "TEXT")]
    texts: Vec<String>,
    /// A text classifier: a Hugging Face id, or a folder
    #[arg(
        long,
        value_name = "ID_OR_DIR",
        default_value = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )]
    model: String,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

fn run(Arguments { texts, model, device }: Arguments) -> Result<(), Box<dyn Error>> {
    let classifier = TextClassifier::load(model, &devices::open(&device)?)?;
    for (predictions, text) in classifier.classify(&texts)?.iter().zip(&texts) {
        writeln!(io::stdout(), "{:.4}  {}  {text}", predictions[0].score(), predictions[0].label())?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
