//! Continues a text with a pretrained language model, or answers it. Only the continuation goes to stdout.

use std::process::ExitCode;

use clap::Parser;
use generate::{Flags, report, show};
use tensor_core::Result;
use tensor_models::{Finish, Message, Piece, Prompt};

/// Continues a text with a pretrained language model, or answers it.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Arguments {
    /// A Hugging Face id, a folder with config.json, tokenizer.json and weights, or a .gguf file
    #[arg(long, value_name = "ID_OR_DIR", default_value = "distilbert/distilgpt2")]
    model: String,
    /// The text to continue
    #[arg(long, value_name = "TEXT", default_value = "Once upon a time", allow_hyphen_values = true)]
    prompt: String,
    /// Answer the prompt as a user's message, through the model's chat template
    #[arg(long)]
    chat: bool,
    /// With --chat, instructions that come before the prompt
    #[arg(long, value_name = "TEXT", requires = "chat", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 64)]
    tokens: usize,
    /// How adventurous the choice of tokens is; 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f64,
    #[command(flatten)]
    flags: Flags,
}

fn run(Arguments { model, prompt, chat, system, tokens, temperature, flags }: Arguments) -> Result<()> {
    let options = flags.options(Some(tokens.max(1)), Some(temperature))?;
    let generator = flags.load(&model)?;
    let prompt: Prompt = match chat {
        true => system.map(Message::system).into_iter().chain([Message::user(prompt)]).collect::<Vec<_>>().into(),
        false => prompt.into(),
    };
    let (pieces, speed) = show(generator.stream(prompt, &options)?.take(tokens))?;
    // On stderr, since the line break is no part of the continuation.
    eprintln!();
    let has_ended = pieces.last().and_then(Piece::finish) == Some(Finish::EndToken);
    let is_blank = pieces.iter().all(|piece| piece.text().trim().is_empty());
    if has_ended && is_blank && !chat && generator.chat_template().is_some() {
        eprintln!("note: the model ended the text at once. It is tuned for conversations, so try --chat");
    }
    report(&generator, &pieces, speed);
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
