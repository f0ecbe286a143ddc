//! Host memory that a stream copies to and from while the GPU computes.

#![allow(unsafe_code, reason = "it lends out memory that the GPU reads and writes at other times")]

use std::marker::PhantomData;
use std::{fmt, slice};

use tensor_core::backend::ensure;
use tensor_core::{Device, Element, Ints, Result, Tensor, internal};

use super::{ALIGNMENT, Allocation, Allocator, PinnedAllocator};
use crate::kernels::Array;
use crate::{Cuda, Event, Stream};

/// Page-locked host memory, for copies that return at once and overlap with kernels.
///
/// It knows of its copy in flight: [`PinnedBuffer::values`] waits for that, so the host never races the GPU. Making and
/// dropping one is slow and waits for the GPU, so keep it for many copies.
///
/// ```no_run
/// use tensor_cuda::{Cuda, PinnedBuffer};
///
/// let device = tensor_cuda::device(0)?;
/// let copies = Cuda::of(&device)?.new_stream()?;
/// let mut buffer = PinnedBuffer::<f32>::zeros(6, &device)?;
/// buffer.values()?.fill(2.0);
///
/// let upload = buffer.upload([2, 3], &copies)?;
/// // Ops queued here run beside the copy.
/// let squares = upload.finish()?.square()?;
/// buffer.download(&squares, &copies)?;
/// assert_eq!(buffer.values()?, [4.0; 6]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct PinnedBuffer<T> {
    /// Declared first: freeing it waits for the GPU, after which the source of a download may go too.
    memory: Allocation,
    /// The end of the last copy, and the tensor that it reads, if it is a download.
    in_flight: Option<(Event, Option<Tensor>)>,
    device: Device,
    element: PhantomData<T>,
}

/// A tensor whose values are on their way from a [`PinnedBuffer`].
#[must_use]
pub struct Upload {
    /// Declared first, so that the wait is queued before the tensor's memory can be reused.
    arrival: Arrival,
    tensor: Tensor,
}

/// Makes the device's stream wait for a copy, at the latest when it is dropped.
struct Arrival {
    event: Option<Event>,
    device: Device,
}

impl<T: Element> PinnedBuffer<T> {
    /// `length` zeros, for copies to and from `device`.
    pub fn zeros(length: usize, device: &Device) -> Result<PinnedBuffer<T>> {
        let memory =
            PinnedAllocator::new(Cuda::of(device)?).allocate(length.saturating_mul(size_of::<T>()), ALIGNMENT)?;
        if length > 0 {
            // SAFETY: it is new host memory of this size.
            unsafe { (memory.address() as *mut T).write_bytes(0, length) };
        }
        Ok(PinnedBuffer { memory, in_flight: None, device: device.clone(), element: PhantomData })
    }

    fn length(&self) -> usize {
        self.memory.byte_len() / size_of::<T>()
    }

    /// The elements, to read or write, once the last copy is done. After a download this reports a flagged fault.
    pub fn values(&mut self) -> Result<&mut [T]> {
        if let Some((event, _)) = &self.in_flight {
            let cuda = Cuda::of(&self.device)?;
            if !event.is_done()? {
                cuda.count_wait();
                event.synchronize()?;
            }
            if let Some((_, Some(_))) = self.in_flight.take() {
                cuda.faults.check(&cuda.stream)?;
            }
        }
        if self.length() == 0 {
            return Ok(&mut []);
        }
        // SAFETY: the memory is aligned, and holds zeros or the elements of a tensor of `T`. No copy is in flight, and
        // starting one needs the borrow to end.
        Ok(unsafe { slice::from_raw_parts_mut(self.memory.address() as *mut T, self.length()) })
    }

    /// Starts a copy of all elements into a new tensor, on `stream`, after the device's work so far.
    pub fn upload(&mut self, shape: impl Ints, stream: &Stream) -> Result<Upload> {
        let (shape, bytes) = (internal::resolve_shape(&shape)?, self.memory.byte_len());
        ensure!(shape.numel() == self.length(), Shape, "{} elements do not fill shape {shape}", self.length());
        let tensor = internal::uninitialized(shape, T::DTYPE, &self.device)?;
        let (target, source) = (Array::from(internal::view(&tensor)?).address(), self.memory.address() as *const u8);
        // SAFETY: the memory has this size, and `in_flight` keeps the host away from it until the copy is done.
        self.start(stream, None, || unsafe { stream.upload(target, source, bytes) })?;
        Ok(Upload { arrival: Arrival { event: Some(stream.mark()?), device: self.device.clone() }, tensor })
    }

    /// Starts a copy of `tensor` in row-major order, on `stream`, after the device's work so far. It must have this
    /// buffer's dtype and number of elements.
    pub fn download(&mut self, tensor: &Tensor, stream: &Stream) -> Result<()> {
        ensure!(
            *tensor.device() == self.device,
            Device,
            "the buffer is for {}, but the tensor is on another device: {}",
            self.device,
            tensor.device()
        );
        ensure!(tensor.dtype() == T::DTYPE, DType, "the buffer holds {}, not {}", T::DTYPE, tensor.dtype());
        ensure!(
            tensor.numel() == self.length(),
            Shape,
            "shape {} does not have {} elements",
            tensor.shape(),
            self.length()
        );
        let tensor = tensor.detach().contiguous()?;
        let source = Array::from(internal::view(&tensor)?).address();
        let (target, bytes) = (self.memory.address() as *mut u8, self.memory.byte_len());
        // SAFETY: the memory has this size, and `in_flight` keeps the host away from it until the copy is done.
        self.start(stream, Some(tensor), || unsafe { stream.download(target, source, bytes) })
    }

    fn start(&mut self, stream: &Stream, source: Option<Tensor>, copy: impl FnOnce() -> Result<()>) -> Result<()> {
        let cuda = Cuda::of(&self.device)?;
        cuda.check_stream(stream)?;
        match &self.in_flight {
            // Its source is about to be released to the device's stream.
            Some((download, Some(_))) => cuda.stream.wait(download)?,
            Some((upload, None)) => stream.wait(upload)?,
            None => {}
        }
        // Queued ops may still compute the source, or use the recycled memory of the target.
        stream.wait(&cuda.stream.mark()?)?;
        if self.length() > 0 {
            copy()?;
        }
        let done = stream.mark().inspect_err(|_| drop(stream.synchronize()))?;
        self.in_flight = Some((done, source));
        Ok(())
    }
}

impl Upload {
    /// The tensor. Ops queued on its device from now on wait for the copy; the host does not.
    pub fn finish(mut self) -> Result<Tensor> {
        self.arrival.join()?;
        Ok(self.tensor)
    }
}

impl Arrival {
    fn join(&mut self) -> Result<()> {
        self.event.take().map_or(Ok(()), |event| Cuda::of(&self.device)?.stream.wait(&event))
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        // This fails only if the context has, and then nothing runs any more.
        let _ = self.join();
    }
}

impl<T: Element> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedBuffer({}[{}] for {})", T::DTYPE, self.length(), self.device)
    }
}

// Printing the tensor would read it before it has arrived.
impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Upload({}{})", self.tensor.dtype(), self.tensor.shape())
    }
}
