//! Where bytes come from, and the fastest way from each source into a tensor.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use tensor_core::internal::{ensure, from_reader};
use tensor_core::{DType, Device, Error, ErrorKind, Result, Tensor};

use crate::TensorInfo;
use crate::mapping::Mapping;

pub trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

pub enum Input<'a> {
    File(File),
    Mapped(Cursor<Mapping>),
    Other(Box<dyn Seekable + 'a>),
}

impl<'a> Input<'a> {
    pub fn open(path: &Path) -> Result<Input<'a>> {
        let file = File::open(path)?;
        // A pipe has no length and cannot seek.
        if file.metadata()?.is_file() { Ok(Input::File(file)) } else { Input::buffered(file) }
    }

    pub fn buffered(mut source: impl Read) -> Result<Input<'a>> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        Ok(Input::Other(Box::new(Cursor::new(bytes))))
    }

    /// Finds the length, and goes back to the start.
    pub fn measure(&mut self) -> Result<u64> {
        let len = self.seek(SeekFrom::End(0))?;
        self.rewind()?;
        Ok(len)
    }

    pub fn read_at(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        #[cfg(unix)]
        if let Input::File(file) = self {
            return read_in_parallel(file, offset, bytes).map_err(read_error);
        }
        self.seek(SeekFrom::Start(offset))?;
        self.read_exact(bytes).map_err(read_error)
    }

    /// The row-major, little-endian tensor at `offset`, which the caller has checked to lie within the input.
    pub fn tensor_at(&mut self, offset: u64, info: &TensorInfo, device: &Device) -> Result<Tensor> {
        match self {
            // Bools are copied, since a file may spell true with any byte but 0.
            Input::Mapped(cursor) if info.dtype() != DType::Bool => cursor.get_ref().tensor_at(offset, info, device),
            _ => from_reader(info.shape(), info.dtype(), device, |bytes| self.read_at(offset, bytes)),
        }
    }

    fn source(&mut self) -> &mut dyn Seekable {
        match self {
            Input::File(file) => file,
            Input::Mapped(cursor) => cursor,
            Input::Other(source) => source,
        }
    }
}

impl Read for Input<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.source().read(bytes)
    }
}

impl Seek for Input<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.source().seek(position)
    }
}

/// Faulting in fresh pages and copying from the page cache are both bound by the core that does them.
#[cfg(unix)]
fn read_in_parallel(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    use std::os::unix::fs::FileExt;
    use std::sync::{LazyLock, Mutex};
    use std::thread;

    const PIECE: usize = 2 << 20;
    static THREADS: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, |n| n.get().min(8)));

    let threads = THREADS.min(bytes.len() / PIECE);
    if threads < 2 {
        return file.read_exact_at(bytes, offset);
    }
    let pieces = Mutex::new(bytes.chunks_mut(PIECE).zip((offset..).step_by(PIECE)));
    let next = || pieces.lock().expect("taking a piece cannot panic").next();
    let work = || std::iter::from_fn(next).try_for_each(|(piece, offset)| file.read_exact_at(piece, offset));
    thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let others: Vec<_> = (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        others.into_iter().fold(work(), |result, other| result.and(other.join().expect("reading cannot panic")))
    })
}

/// Tells a damaged file from a failing disk.
pub fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Format, "truncated: the input ends too early"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
            Error::new(ErrorKind::Format, format!("damaged data: {error}"))
        }
        _ => error.into(),
    }
}

pub fn read_array<const N: usize>(source: &mut dyn Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).map_err(read_error)?;
    Ok(bytes)
}

/// Memory grows with the bytes that arrive, so a false `len` costs nothing.
pub fn read_vec(source: &mut dyn Read, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(len).read_to_end(&mut bytes).map_err(read_error)?;
    check_present(len, bytes.len() as u64)?;
    Ok(bytes)
}

pub fn check_present(needed: u64, present: u64) -> Result<()> {
    ensure!(needed <= present, Format, "truncated: {needed} bytes are declared, but only {present} are there");
    Ok(())
}

pub fn check_exact(needed: u64, present: u64) -> Result<()> {
    check_present(needed, present)?;
    ensure!(needed == present, Format, "{} trailing bytes follow the last tensor", present - needed);
    Ok(())
}

pub fn swap_bytes(bytes: &mut [u8], dtype: DType) {
    fn swap<const N: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|element| element.reverse());
    }
    match dtype.size() {
        2 => swap::<2>(bytes),
        4 => swap::<4>(bytes),
        8 => swap::<8>(bytes),
        _ => {}
    }
}
