//! Lists a file's tensors, prints one, or converts between formats.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tensor_core::{DType, Result, StateDict, Tensor};
use tensor_io::{Format, Reader};

/// Reads safetensors, GGUF, NPY, NPZ, PyTorch checkpoints, shard indexes, text tables, .tensors and .tensors.txt
#[derive(Parser)]
enum Command {
    /// Lists the names, dtypes, shapes and metadata; of an .onnx file, its inputs, outputs and operators
    List { file: PathBuf },
    /// Prints one tensor; a lone array needs no name. Of an .onnx file, prints the nodes
    Print { file: PathBuf, name: Option<String> },
    /// Saves a file in the format that the output's extension names
    Convert {
        input: PathBuf,
        output: PathBuf,
        /// Keep only this tensor; may be repeated
        #[arg(long, value_name = "NAME")]
        only: Vec<String>,
        /// Compress an NPZ output
        #[arg(long)]
        deflate: bool,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::List { file } => list(&file),
        Command::Print { file, name } => print(&file, name.as_deref()),
        Command::Convert { input, output, only, deflate } => convert(&input, &output, &only, deflate),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn is_onnx(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

fn list(file: &Path) -> Result<()> {
    if is_onnx(file) {
        return Ok(writeln!(io::stdout(), "{}", tensor_onnx::Overview::read(file)?)?);
    }
    let (reader, mut out) = (Reader::open(file)?, io::stdout().lock());
    for (name, info) in reader.tensors() {
        let stored_as = info.quantization().map_or(info.dtype().to_string(), |quantization| quantization.to_string());
        writeln!(out, "{name:?} {stored_as}{}", info.shape())?;
    }
    for (name, reason) in reader.unreadable() {
        writeln!(out, "{name:?} cannot be read: {reason}")?;
    }
    match reader.gguf_metadata() {
        Some(typed) => typed.iter().try_for_each(|(key, value)| writeln!(out, "metadata {key:?} = {value}"))?,
        None => reader.metadata().iter().try_for_each(|(key, value)| writeln!(out, "metadata {key:?} = {value:?}"))?,
    }
    // An NPY file may be huge, and is listed from its header alone.
    let is_npy = matches!(Format::from_path(file), Ok(Format::Npy));
    if !is_npy && reader.tensors().any(|(name, info)| may_be_table(name, info.dtype(), info.shape())) {
        warn_of_empty_rows("", &reader.read("", &tensor_cpu::device())?)?;
    }
    Ok(())
}

fn may_be_table(name: &str, dtype: DType, dims: &[usize]) -> bool {
    name.is_empty() && dtype == DType::F64 && dims.len() == 2 && dims[1] > 0
}

/// A spreadsheet's empty rows load as NaN, which then spreads through every sum.
fn warn_of_empty_rows(name: &str, tensor: &Tensor) -> Result<()> {
    if !may_be_table(name, tensor.dtype(), tensor.dims()) {
        return Ok(());
    }
    let values = tensor.to_vec::<f64>()?;
    let is_empty = |row: &&[f64]| row.iter().all(|value| value.is_nan());
    let mut empty = values.chunks(tensor.dims()[1]).enumerate().filter(|(_, row)| is_empty(row));
    if let Some((first, _)) = empty.next() {
        let (count, rows) = (1 + empty.count(), tensor.dims()[0]);
        eprintln!(
            "warning: {count} of {rows} rows hold only NaN, the first at index {first}; \
             `tensor_io::Table` leaves empty rows out"
        );
    }
    Ok(())
}

fn print(file: &Path, name: Option<&str>) -> Result<()> {
    if is_onnx(file) && name.is_none() {
        return Ok(writeln!(io::stdout(), "{:#}", tensor_onnx::Overview::read(file)?)?);
    }
    let cpu = tensor_cpu::device();
    let tensor = match name {
        Some(name) => Reader::open(file)?.read(name, &cpu)?,
        None => tensor_io::load_tensor(file, &cpu)?,
    };
    warn_of_empty_rows(name.unwrap_or_default(), &tensor)?;
    Ok(writeln!(io::stdout(), "{tensor}")?)
}

fn convert(input: &Path, output: &Path, only: &[String], deflate: bool) -> Result<()> {
    let format = match Format::from_path(output)? {
        Format::Npz if deflate => Format::NpzDeflated,
        format => format,
    };
    let (reader, cpu) = (Reader::open(input)?, tensor_cpu::device());
    let mut dict: StateDict = match only {
        [] => reader.read_all(&cpu)?,
        names => names.iter().map(|name| Ok((name, reader.read(name, &cpu)?))).collect::<Result<_>>()?,
    };
    dict.iter().try_for_each(|(name, tensor)| warn_of_empty_rows(name, tensor))?;
    dict.metadata_mut().clone_from(reader.metadata());
    match reader.gguf_metadata() {
        Some(typed) if format == Format::Gguf => return tensor_io::save_gguf(output, &dict, typed),
        Some(typed) if format.holds_metadata() && typed.len() > dict.metadata().len() => {
            eprintln!("note: {} holds only strings as metadata, so the rest is left out", output.display());
        }
        _ => {}
    }
    if !format.holds_metadata() && !dict.metadata().is_empty() {
        eprintln!("note: {} cannot hold the metadata, which is left out", output.display());
        dict.metadata_mut().clear();
    }
    tensor_io::save_as(output, &dict, format)
}
