//! Where bytes come from, and the fastest way from each source into a tensor.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tensor_core::internal::uninitialized;
use tensor_core::{DType, Result, Slice, Tensor};

use crate::catalog::Request;
use crate::checked::{io_error, read_error};
#[cfg(unix)]
use crate::disk::descriptors::{ClosedFile, Permit};
use crate::element::Element;
use crate::mapping::Mapping;

trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

enum Source<'a> {
    /// A shard has a permit to stay open.
    #[cfg(unix)]
    File(File, #[expect(dead_code, reason = "it is only held")] Option<Permit>),
    #[cfg(unix)]
    Closed(ClosedFile),
    Mapped(Mapping),
    Other(Mutex<Box<dyn Seekable + 'a>>),
}

/// A position in a source of known length. Clones share the source, and move independently.
#[derive(Clone)]
pub struct Input<'a> {
    source: Arc<Source<'a>>,
    len: u64,
    position: u64,
}

impl<'a> Input<'a> {
    pub fn open(path: &Path) -> Result<Input<'a>> {
        let file = File::open(path)?;
        match file.metadata()? {
            // A pipe has no length and cannot seek.
            metadata if !metadata.is_file() => Input::buffered(file),
            #[cfg(unix)]
            metadata => Ok(Input::new(metadata.len(), Source::File(file, None))),
            #[cfg(not(unix))]
            _ => Input::seekable(file),
        }
    }

    /// Closes a newly opened file between reads, if readers already keep their share of files open, and says so.
    #[cfg(unix)]
    pub fn within_budget(self, path: &Path) -> Result<(Input<'a>, bool)> {
        let source = match Arc::into_inner(self.source).expect("it has no clone yet") {
            Source::File(file, _) => match Permit::take() {
                None => Source::Closed(ClosedFile::new(path, &file)?),
                permit => Source::File(file, permit),
            },
            other => other,
        };
        let is_closed = matches!(source, Source::Closed(_));
        Ok((Input::new(self.len, source), is_closed))
    }

    /// Only Unix has a low limit on open files.
    #[cfg(not(unix))]
    pub fn within_budget(self, _: &Path) -> Result<(Input<'a>, bool)> {
        Ok((self, false))
    }

    pub fn mapped(mapping: Mapping) -> Input<'a> {
        Input::new(mapping.as_ref().len() as u64, Source::Mapped(mapping))
    }

    pub fn seekable(mut source: impl Read + Seek + Send + 'a) -> Result<Input<'a>> {
        Ok(Input::new(source.seek(SeekFrom::End(0))?, Source::Other(Mutex::new(Box::new(source)))))
    }

    pub fn buffered(mut source: impl Read) -> Result<Input<'a>> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes).map_err(io_error)?;
        Input::seekable(Cursor::new(bytes))
    }

    fn new(len: u64, source: Source<'a>) -> Input<'a> {
        Input { source: Arc::new(source), len, position: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.source.read_at(offset, bytes).map_err(read_error)
    }

    /// The row-major tensor at `offset`, which the caller has checked to lie within the input.
    pub fn tensor_at(&self, offset: u64, element: Element, request: Request<'_>) -> Result<Tensor> {
        let Request { info, device, dtype } = request;
        if dtype != info.dtype() {
            return self.converted_at(offset, element, request);
        }
        match (&*self.source, element) {
            // Bools are copied, since a file may spell true with any byte but 0.
            (Source::Mapped(mapping), Element::LittleEndian(dtype)) if dtype != DType::Bool => {
                mapping.tensor_at(offset, info, device)
            }
            _ => element.read(info.shape(), device, |bytes| self.read_at(offset, bytes)),
        }
    }

    /// Converts piece by piece, so that the stored tensor is never in memory whole.
    fn converted_at(&self, offset: u64, element: Element, request: Request<'_>) -> Result<Tensor> {
        /// Small beside a large tensor, and large beside the cost of a kernel's launch.
        const PIECE_BYTES: usize = 1 << 20;

        let (count, step) = (request.info.shape().numel(), PIECE_BYTES / element.size());
        let mut converted = uninitialized([count], request.dtype, request.device)?;
        for start in (0..count).step_by(step) {
            let (end, at) = (count.min(start + step), offset + (start * element.size()) as u64);
            let piece = element.read(&[end - start], request.device, |bytes| self.read_at(at, bytes))?;
            converted.slice_mut([Slice::from(start..end)])?.assign(&piece)?;
        }
        converted.reshape(request.info.shape())
    }
}

impl Source<'_> {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        fn seek_and_read(source: &mut dyn Seekable, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
            source.seek(SeekFrom::Start(offset))?;
            source.read_exact(bytes)
        }
        match self {
            #[cfg(unix)]
            Source::File(file, _) => read_in_pieces(file, offset, bytes),
            #[cfg(unix)]
            Source::Closed(file) => read_in_pieces(&file.open()?, offset, bytes),
            Source::Mapped(mapping) => seek_and_read(&mut Cursor::new(mapping), offset, bytes),
            Source::Other(source) => {
                let mut source = source.lock().map_err(|_| io::Error::other("the source has panicked"))?;
                seek_and_read(&mut **source, offset, bytes)
            }
        }
    }
}

#[cfg(unix)]
fn read_in_pieces(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    use std::os::unix::fs::FileExt;

    /// A huge page, so that no two threads fault in the same one.
    const PIECE: usize = 2 << 20;
    /// Smaller tensors are better spread over the threads whole.
    const BYTES_PER_THREAD: usize = 8 << 20;

    let threads = bytes.len() / BYTES_PER_THREAD;
    let read = |(index, piece): (usize, &mut [u8])| file.read_exact_at(piece, offset + (index * PIECE) as u64);
    crate::parallel::try_map(bytes.chunks_mut(PIECE).enumerate(), threads, read).map(drop)
}

impl Read for Input<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.len.saturating_sub(self.position).min(bytes.len() as u64);
        self.source.read_at(self.position, &mut bytes[..count as usize])?;
        self.position += count;
        Ok(count as usize)
    }
}

impl Seek for Input<'_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
