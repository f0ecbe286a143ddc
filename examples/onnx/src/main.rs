//! Runs an ONNX model on NPY files, and times its operators.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use tensor_core::{Device, StateDict, Tensor};
use tensor_onnx::{LoadOptions, Model, Outputs, Value};

/// Prints a model's outputs, and the time that each kind of operator took.
#[derive(Parser)]
struct Arguments {
    /// The .onnx file; `inspect list` shows what it takes
    model: PathBuf,
    /// NAME=FILE.npy, or the files alone in the order of the model's inputs
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,
    /// Save the outputs by name, in the format of this file's extension, such as .npz
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many runs to time, after the first; the fastest is shown
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Run each node as it is written, without optimising the graph
    #[arg(long)]
    plain: bool,
    /// Fail after this many iterations of the model's loops
    #[arg(long, value_name = "N")]
    loop_limit: Option<u64>,
    /// cpu, cuda or wgpu
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: String,
}

fn read_inputs(arguments: &[String], model: &Model, device: &Device) -> Result<Vec<(String, Tensor)>, Box<dyn Error>> {
    let mut inputs = Vec::new();
    for (position, argument) in arguments.iter().enumerate() {
        let by_position = model.inputs().get(position).map(|input| (input.name(), &**argument));
        let too_many = || format!("{argument} is one input too many: the model takes {}", model.inputs().len());
        let (name, file) = argument.split_once('=').or(by_position).ok_or_else(too_many)?;
        inputs.push((name.to_owned(), tensor_io::load_tensor(file, device)?));
    }
    Ok(inputs)
}

/// The tensors of a sequence are numbered.
fn by_name(outputs: &Outputs) -> StateDict {
    let mut tensors = StateDict::new();
    for (name, value) in outputs.iter() {
        match value {
            Value::Tensor(tensor) => tensors.extend([(name, tensor.clone())]),
            Value::Sequence(all) => tensors.extend((0..).map(|index| format!("{name}.{index}")).zip(all.clone())),
            _ => eprintln!("note: the output {name} is empty"),
        }
    }
    tensors
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let device = devices::open(&arguments.device)?;
    let options = LoadOptions::new().with_optimization(!arguments.plain);
    let options = arguments.loop_limit.into_iter().fold(options, LoadOptions::with_loop_limit);
    let started = Instant::now();
    let model = options.load(&arguments.model, &device)?;
    let loading = milliseconds(started.elapsed());

    let inputs = read_inputs(&arguments.inputs, &model, &device)?;
    let timed_run = || {
        let (started, outputs) = (Instant::now(), model.run(inputs.clone())?);
        device.synchronize().map(|()| (outputs, started.elapsed()))
    };
    let (outputs, first) = timed_run()?;
    let (outputs, mut stdout) = (by_name(&outputs), io::stdout().lock());
    outputs.iter().try_for_each(|(name, tensor)| writeln!(stdout, "{name} = {tensor}"))?;
    if let Some(file) = arguments.output {
        tensor_io::save(file, &outputs)?;
    }

    let (mut fastest, mut profiles) = (Duration::MAX, Vec::new());
    for _ in 0..arguments.runs {
        fastest = fastest.min(timed_run()?.1);
        let (_, times) = model.profile(inputs.clone())?;
        profiles.push((times.iter().map(|entry| entry.time()).sum::<Duration>(), times));
    }
    let (total, times) = profiles.into_iter().min_by_key(|&(total, _)| total).unwrap_or_default();
    writeln!(stdout, "\n{:<40} {:>7} {:>10} {:>6}", "operator", "calls", "ms", "share")?;
    for entry in times {
        let share = 100.0 * entry.time().div_duration_f64(total);
        writeln!(
            stdout,
            "{:<40} {:>7} {:>10.3} {share:>5.1}%",
            entry.operator(),
            entry.calls(),
            milliseconds(entry.time())
        )?;
    }
    let (first, fastest) = (milliseconds(first), milliseconds(fastest));
    Ok(writeln!(stdout, "\nloading {loading:.1} ms, first run {first:.3} ms, later run {fastest:.3} ms")?)
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
