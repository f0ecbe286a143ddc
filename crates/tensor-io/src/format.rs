//! The formats that can be written, and their extensions.

use std::io::{BufWriter, Write};
use std::path::Path;

use tensor_core::internal::{bail, ensure};
use tensor_core::{Result, StateDict, Tensor};
use zip::CompressionMethod;

use crate::text::{listing, matrix};
use crate::{binary, gguf, npy, npz, safetensors};

/// A format to write. What one cannot hold, such as metadata in NPZ, is an error and is never dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `.safetensors`: any dict.
    Safetensors,
    /// `.tensors`: any dict, with checksums. Several can follow each other on a stream.
    Binary,
    /// `.tensors.txt`: any dict, for people to read, compare and edit.
    Text,
    /// `.npy`: one tensor, without its name. NumPy has no `bf16`.
    Npy,
    /// `.npz`: named tensors, as from `numpy.savez`.
    Npz,
    /// As [`Npz`](Format::Npz), but compressed, as from `numpy.savez_compressed`.
    NpzDeflated,
    /// `.csv`: one matrix, or a vector as a column, with commas. Tables load as `f64` matrices.
    Csv,
    /// `.tsv`: as [`Csv`](Format::Csv), with tabs.
    Tsv,
    /// `.txt` or `.dat`: as [`Csv`](Format::Csv), with spaces.
    Spaces,
    /// `.gguf`: floats and signed integers of up to four dimensions. Only here does a quantized tensor stay so.
    Gguf,
}

const EXTENSIONS: [(&str, Format); 10] = [
    (".safetensors", Format::Safetensors),
    (".gguf", Format::Gguf),
    (".tensors", Format::Binary),
    (".tensors.txt", Format::Text),
    (".npy", Format::Npy),
    (".npz", Format::Npz),
    (".csv", Format::Csv),
    (".tsv", Format::Tsv),
    (".txt", Format::Spaces),
    (".dat", Format::Spaces),
];

impl Format {
    /// The format that a path's extension names, in either case.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Format> {
        let path = path.as_ref();
        let name = path.to_string_lossy().to_lowercase();
        let Some(&(_, format)) = EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension)) else {
            let known = EXTENSIONS.map(|(extension, _)| extension).join(", ");
            bail!(InvalidArgument, "{}: the extension names no format that can be written: use {known}", path.display())
        };
        Ok(format)
    }

    /// Whether the format can hold a dict's metadata.
    pub fn holds_metadata(self) -> bool {
        matches!(self, Format::Safetensors | Format::Binary | Format::Text | Format::Gguf)
    }
}

/// Writes the bytes of a file to `sink`, which needs no buffering, and flushes it.
pub fn write(mut sink: impl Write, dict: &StateDict, format: Format) -> Result<()> {
    write_buffered(&mut sink, dict, format)
}

fn write_buffered(sink: &mut dyn Write, dict: &StateDict, format: Format) -> Result<()> {
    tensor_core::internal::check_no_gaps(dict)?;
    if !format.holds_metadata() && !dict.metadata().is_empty() {
        bail!(Unsupported, "{format:?} cannot hold metadata: clear it, or save as .safetensors or .tensors");
    }
    let sink = &mut BufWriter::with_capacity(1 << 16, sink);
    match format {
        Format::Safetensors => safetensors::write(sink, dict),
        Format::Binary => binary::write(sink, dict),
        Format::Text => listing::write(sink, dict),
        Format::Npy => npy::write(sink, only_tensor(dict, format)?),
        Format::Npz => npz::write(sink, dict, CompressionMethod::Stored),
        Format::NpzDeflated => npz::write(sink, dict, CompressionMethod::Deflated),
        Format::Csv => matrix::write(sink, only_tensor(dict, format)?, ","),
        Format::Tsv => matrix::write(sink, only_tensor(dict, format)?, "\t"),
        Format::Spaces => matrix::write(sink, only_tensor(dict, format)?, " "),
        Format::Gguf => gguf::write::write(sink, dict, &gguf::Metadata::new()),
    }?;
    Ok(sink.flush()?)
}

fn only_tensor(dict: &StateDict, format: Format) -> Result<&Tensor> {
    ensure!(dict.len() == 1, Unsupported, "{format:?} holds one tensor, not {}", dict.len());
    Ok(dict.iter().next().expect("it holds one").1)
}
