//! Dicts that follow each other on a pipe, a socket or a file that is appended to.

use std::fmt;
use std::io::BufRead;

use tensor_core::internal::ensure;
use tensor_core::{Device, Result, StateDict};

use crate::binary;
use crate::parsed::Parsed;
use crate::text::listing::Parser;

/// Reads dicts in [`Binary`](crate::Format::Binary) or [`Text`](crate::Format::Text) format one by one, never
/// consuming a byte past the end of one.
///
/// ```
/// # use tensor_core::{StateDict, Tensor};
/// # use tensor_io::{Format, StreamReader};
/// # let cpu = tensor_cpu::device();
/// let mut pipe = Vec::new();
/// for loss in [0.5f32, 0.25] {
///     tensor_io::write(&mut pipe, &StateDict::from_iter([("loss", Tensor::new(loss, &cpu)?)]), Format::Binary)?;
/// }
/// let mut stream = StreamReader::new(&pipe[..]);
/// assert!(stream.read(&cpu)?.is_some());
/// assert!(stream.finish().is_err(), "the second dict is still there");
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct StreamReader<R> {
    source: R,
    lines_read: usize,
    /// A dict that has left the source, and has not yet reached a device.
    pending: Option<Parsed>,
}

impl<R: BufRead> StreamReader<R> {
    /// Starts at the source's current position. Pass `&mut source` to go on using it afterwards.
    pub fn new(source: R) -> StreamReader<R> {
        StreamReader { source, lines_read: 0, pending: None }
    }

    /// The next dict, or `None` if the input ends before one starts.
    ///
    /// If the device fails or has no room, the dict is kept for the next call.
    pub fn read(&mut self, device: &Device) -> Result<Option<StateDict>> {
        if self.pending.is_none() {
            self.pending = match self.source.fill_buf()?.first() == binary::MAGIC.first() {
                true => Some(binary::read_next(&mut self.source)?),
                false => Parser::new(&mut self.source, &mut self.lines_read).next_dict()?,
            };
        }
        let dict = self.pending.as_mut().map(|parsed| parsed.upload(device)).transpose()?;
        self.pending = None;
        Ok(dict)
    }

    /// Checks that the input ends here. Comments and blank lines may follow a dict in text.
    pub fn finish(mut self) -> Result<()> {
        ensure!(self.pending.is_none(), Format, "a dict has not been read");
        if self.lines_read > 0 {
            return Parser::new(&mut self.source, &mut self.lines_read).finish();
        }
        ensure!(self.source.fill_buf()?.is_empty(), Format, "trailing bytes follow the last tensor");
        Ok(())
    }
}

impl<R: fmt::Debug> fmt::Debug for StreamReader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamReader").field("source", &self.source).field("lines_read", &self.lines_read).finish()
    }
}
