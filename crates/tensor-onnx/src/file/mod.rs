//! Decodes a file into its messages. The weights stay where they are until they are asked for.

mod data;
mod extract;
mod messages;
mod wire;

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

pub use data::{Source, dtype_of};
pub use messages::{AttributeValue, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto};
use tensor_core::Result;
use wire::Wire;

use crate::error::ensure;

pub fn open(path: &Path) -> Result<(ModelProto, Source<'static>)> {
    // Opening a pipe would wait for its writer.
    ensure!(path.metadata()?.is_file(), Io, "this is no regular file");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    decode(Wire::new(File::open(path)?)?, Some(folder))
}

pub fn from_bytes(bytes: &[u8]) -> Result<(ModelProto, Source<'_>)> {
    decode(Wire::new(Cursor::new(bytes))?, None)
}

fn decode<'a>(mut wire: Wire<'a>, folder: Option<&Path>) -> Result<(ModelProto, Source<'a>)> {
    let model = ModelProto::decode(&mut wire).map_err(|error| error.context("not a readable ONNX model"))?;
    Ok((model, Source::new(wire, folder)))
}
