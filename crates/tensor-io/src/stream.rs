//! Dicts that follow each other on a pipe, a socket or a file that is appended to.

use std::io::BufRead;

use tensor_core::internal::ensure;
use tensor_core::{Device, Result, StateDict};

use crate::binary;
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
#[derive(Debug)]
pub struct StreamReader<R> {
    source: R,
    lines_read: usize,
}

impl<R: BufRead> StreamReader<R> {
    /// Starts at the source's current position. Pass `&mut source` to go on using it afterwards.
    pub fn new(source: R) -> StreamReader<R> {
        StreamReader { source, lines_read: 0 }
    }

    /// The next dict, or `None` if the input ends before one starts.
    pub fn read(&mut self, device: &Device) -> Result<Option<StateDict>> {
        if self.source.fill_buf()?.first() == binary::MAGIC.first() {
            return binary::read_next(&mut self.source, device).map(Some);
        }
        let parsed = Parser::new(&mut self.source, &mut self.lines_read).next_dict()?;
        parsed.map(|parsed| parsed.into_dict(device)).transpose()
    }

    /// Checks that the input ends here. Comments and blank lines may follow a dict in text.
    pub fn finish(mut self) -> Result<()> {
        if self.lines_read > 0 {
            return Parser::new(&mut self.source, &mut self.lines_read).finish();
        }
        ensure!(self.source.fill_buf()?.is_empty(), Format, "trailing bytes follow the last tensor");
        Ok(())
    }
}
