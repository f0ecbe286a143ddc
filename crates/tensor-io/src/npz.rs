//! NumPy's NPZ: a zip archive of NPY files.

use std::io::{self, Write};

use tensor_core::internal::ensure;
use tensor_core::{Result, StateDict};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::archive::{Archive, zip_error};
use crate::catalog::{Entries, Opened, in_tensor};
use crate::npy::{self, Header};
use crate::{TensorInfo, limits};

pub fn open(archive: Archive<'_>) -> Result<Opened<'_>> {
    let mut entries = Entries::default();
    for (index, member) in archive.members.iter().enumerate() {
        // macOS adds a folder of file attributes under the members' own names.
        let name = member.name.strip_suffix(".npy").filter(|name| !name.starts_with("__MACOSX/"));
        let Some(name) = name.map(String::from) else { continue };
        let header = archive.with_member(index, |source| Header::read(source, member.len));
        entries.add(name, header.map(|header| (header.info.clone(), (index, header))))?;
    }
    let is_npz = !entries.is_empty() || archive.members.is_empty();
    ensure!(is_npz, Format, "this zip archive has no .npy member and no data.pkl");
    entries.open(move |(member, header), request| {
        header.tensor(request.device, |bytes| archive.read(*member, header.data_start, bytes))
    })
}

pub fn write(sink: &mut dyn Write, dict: &StateDict, method: CompressionMethod) -> Result<()> {
    let mut sink = Counted::new(sink);
    let mut zip = ZipWriter::new_stream(&mut sink);
    let mut inflated = 0;
    for (name, tensor) in dict.iter() {
        // Python cuts a member's name at a NUL.
        ensure!(name.len() < 65_000 && !name.contains('\0'), Unsupported, "NPZ cannot hold the name {name:?}");
        let large = TensorInfo::new(tensor.dtype(), tensor.dims())?.byte_len() >= 1 << 31;
        let options = SimpleFileOptions::default().compression_method(method).large_file(large);
        zip.start_file(format!("{name}.npy"), options).map_err(zip_error)?;
        let mut member = Counted::new(&mut zip);
        npy::write(&mut member, tensor).map_err(in_tensor(name))?;
        inflated += member.bytes;
    }
    zip.finish().map_err(zip_error)?;
    // What could not be loaded again must not count as saved.
    limits::check_inflation(inflated, sink.bytes)
}

struct Counted<'a> {
    sink: &'a mut dyn Write,
    bytes: u64,
}

impl<'a> Counted<'a> {
    fn new(sink: &'a mut dyn Write) -> Counted<'a> {
        Counted { sink, bytes: 0 }
    }
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes).inspect(|&written| self.bytes += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
