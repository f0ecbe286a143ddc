//! Trains a byte-level GPT on any text, and then writes some of its own.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use models::{Gpt, GptConfig};
use tensor_core::{DType, Device, Error, ErrorKind, Result, Rng, Tensor, no_grad, s};
use tensor_nn::optim::{AdamW, Optimizer, Schedule, clip_grad_norm};
use tensor_nn::{Init, Layer, Module, loss};

const VOCAB: usize = 256;
const CONTEXT: usize = 64;
const BATCH_SIZE: usize = 16;
/// One byte in this many, at the end of the text, is held out.
const HELD_OUT: usize = 10;
const VALIDATION_BATCHES: usize = 8;
const TEMPERATURE: f64 = 0.8;

/// Trains a byte-level GPT on any text, and then writes some of its own.
#[derive(Parser)]
struct Arguments {
    /// The text, in any encoding
    file: PathBuf,
    /// The number of batches to learn from
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// The number of bytes to write at the end
    #[arg(long, value_name = "N", default_value_t = 400)]
    sample: usize,
    /// Decides the first weights, the batches and the sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

/// The mean loss of predicting each next byte in some random stretches of `text`.
fn batch_loss(model: &Gpt, text: &Tensor, rng: &mut Rng) -> Result<Tensor> {
    let stretches = rng.sample_rows(&text.unfold(0, CONTEXT + 1, 1)?, BATCH_SIZE, true)?.cast(DType::I32)?;
    let logits = model.forward(&stretches.slice(s![.., ..-1])?)?;
    loss::cross_entropy(&logits.flatten(0, 1)?, &stretches.slice(s![.., 1..])?.flatten(0, 1)?)
}

fn train(model: &Gpt, text: &Tensor, steps: usize, rng: &mut Rng) -> Result<()> {
    let mut optimizer = AdamW::new(model.parameters()).with_betas(0.9, 0.99).with_weight_decay(0.1);
    let warmup = steps / 20;
    let mut schedule = Schedule::cosine(2e-3, steps - warmup, 1e-4)?.with_warmup(warmup);
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {msg}").map_err(io::Error::other)?;
    let bar = ProgressBar::new(steps as u64).with_style(style);
    for step in 1..=steps {
        schedule.advance(&mut optimizer);
        let loss = batch_loss(model, text, rng)?;
        let mut gradients = loss.backward()?;
        clip_grad_norm(&mut gradients, 1.0, 2.0)?;
        optimizer.step(&gradients)?;
        let speed = (step * BATCH_SIZE * CONTEXT) as f64 / bar.elapsed().as_secs_f64();
        bar.set_message(format!("loss {:.4}, {speed:.0} bytes/s", loss.item::<f32>()?));
        bar.inc(1);
    }
    bar.finish_and_clear();
    eprintln!("step {steps}: {}", bar.message());
    Ok(())
}

/// `count` bytes that follow `start`. Whenever the context is full, writing starts again from its second half.
fn write(model: &Gpt, start: &[u8], count: usize, rng: &mut Rng, device: &Device) -> Result<Vec<u8>> {
    let (mut text, mut caches) = (start.to_vec(), model.caches(CONTEXT));
    for _ in 0..count {
        if caches[0].len() == CONTEXT {
            caches = model.caches(CONTEXT);
        }
        let unseen = &text[text.len() - if caches[0].is_empty() { CONTEXT / 2 } else { 1 }..];
        let logits = model
            .next_logits(&Tensor::from_slice(unseen, [1, unseen.len()], device)?.cast(DType::I32)?, &mut caches)?;
        text.push(rng.multinomial(&logits.div(TEMPERATURE)?.softmax(-1)?, 1, true)?.cast(DType::U8)?.item()?);
    }
    Ok(text.split_off(start.len()))
}

fn run(Arguments { file, steps, sample, seed, device }: Arguments) -> Result<()> {
    let bytes = std::fs::read(&file).map_err(|error| Error::from(error).context(file.display()))?;
    let (length, least) = (bytes.len(), HELD_OUT * (CONTEXT + 1));
    if length < least {
        let message = format!("{} has {length} bytes, but training needs at least {least}", file.display());
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let device = devices::open(&device)?;
    let (text, cut) = (Tensor::from_slice(&bytes, length, &device)?, length - length / HELD_OUT);
    let model = Gpt::new(GptConfig::new(VOCAB, CONTEXT, 128, 4, 4), &mut Init::random(seed, &device))?;
    let mut rng = Rng::new(seed).with_stream(1);
    train(&model, &text.slice(s![..cut])?, steps as usize, &mut rng)?;

    let written = no_grad(|| write(&model, &bytes[cut - CONTEXT / 2..cut], sample, &mut Rng::new(seed), &device))?;
    writeln!(io::stdout(), "{}\n", String::from_utf8_lossy(&written))?;

    let held_out = text.slice(s![cut..])?;
    let losses = (0..VALIDATION_BATCHES).map(|_| no_grad(|| batch_loss(&model, &held_out, &mut rng))?.item::<f32>());
    Ok(writeln!(io::stdout(), "validation loss {:.4}", losses.sum::<Result<f32>>()? / VALIDATION_BATCHES as f32)?)
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
