//! Writes down what is said in a WAV file, with Whisper.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use hound::{SampleFormat, WavReader, WavSpec};
use tensor_models::Transcriber;

/// Prints what is said in a recording.
#[derive(Parser)]
struct Arguments {
    /// A WAV file of integers or 32-bit floats, of any rate and length, with any number of channels
    file: PathBuf,
    /// A Whisper model: a Hugging Face id, or a folder
    #[arg(long, value_name = "ID_OR_DIR", default_value = "openai/whisper-tiny")]
    model: String,
    /// The language that is spoken, such as de; without this it is detected
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Write English, whatever is spoken
    #[arg(long)]
    translate: bool,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

/// The samples, from -1 to 1.
fn read(path: &Path) -> hound::Result<(Vec<f32>, WavSpec)> {
    let reader = WavReader::open(path)?;
    let spec = reader.spec();
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: hound::Result<_> = match spec.sample_format {
        SampleFormat::Float => reader.into_samples().collect(),
        SampleFormat::Int => reader.into_samples::<i32>().map(|sample| Ok(sample? as f32 / full_scale)).collect(),
    };
    Ok((samples?, spec))
}

fn run(Arguments { file, model, language, translate, device }: Arguments) -> Result<(), Box<dyn Error>> {
    let (samples, spec) = read(&file).map_err(|error| {
        format!("{}: {error} (expected a whole WAV file of integers or 32-bit floats)", file.display())
    })?;
    let mut transcriber = Transcriber::load(model, &devices::open(&device)?)?;
    if let Some(language) = &language {
        transcriber = transcriber.with_language(language)?;
    }
    if translate {
        transcriber = transcriber.with_translation()?;
    }
    let transcript = transcriber.transcribe(&samples, spec.channels.into(), spec.sample_rate)?;
    if let (None, Some(detected)) = (language, transcript.language()) {
        eprintln!("language: {detected}");
    }
    if !transcript.is_complete() {
        eprintln!("note: the model ran out of room for its text, so words may be missing or repeated");
    }
    Ok(writeln!(io::stdout(), "{transcript}")?)
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
