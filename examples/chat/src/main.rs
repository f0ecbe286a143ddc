//! A conversation with a pretrained language model. Only its answers go to stdout.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use generate::{Flags, report, show};
use tensor_core::Result;
use tensor_models::Message;

/// A conversation with a pretrained language model. Each line is a message; /clear starts again, and /exit ends.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Arguments {
    /// A Hugging Face id, a folder or a .gguf file, of a model with a chat template
    #[arg(long, value_name = "ID_OR_DIR", default_value = "HuggingFaceTB/SmolLM2-360M-Instruct")]
    model: String,
    /// Instructions for the whole conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens in an answer
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    /// How adventurous the choice of tokens is; 0 is greedy [default: the model's]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    #[command(flatten)]
    flags: Flags,
}

fn run(Arguments { model, system, tokens, temperature, flags }: Arguments) -> Result<()> {
    let options = flags.options(tokens, temperature)?;
    let generator = flags.load(&model)?;
    let mut chat = generator.chat()?;
    chat.messages_mut().extend(system.map(Message::system));
    let (opening, is_interactive) = (chat.messages().len(), io::stdin().is_terminal());
    let mut lines = io::stdin().lines();
    loop {
        if is_interactive {
            eprint!("> ");
        }
        let Some(line) = lines.next().transpose()? else { return Ok(()) };
        match line.trim() {
            "" => {}
            "/exit" => return Ok(()),
            "/clear" => chat.messages_mut().truncate(opening),
            _ => match chat.stream(line, &options).and_then(show) {
                Ok((pieces, speed)) => {
                    writeln!(io::stdout())?;
                    report(&generator, &pieces, speed);
                }
                Err(error) if is_interactive => eprintln!("error: {error}; /clear starts again"),
                Err(error) => return Err(error),
            },
        }
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
