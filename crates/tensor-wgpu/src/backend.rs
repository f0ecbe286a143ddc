//! The backend itself, and its memory.

use std::fmt;
use std::sync::Arc;

use tensor_core::backend::{Backend, Buffer, Factorizer, Layout, Memory, Usage, View, ViewMut, bail, ensure};
use tensor_core::{DType, Device, Error, ErrorKind, Result};

use crate::Adapter;
use crate::runtime::{Driver, GpuBuffer, PIECE_BYTES, Pipelines, Pool, Stream};

/// The backend behind a [`Device`] of this crate: the way to its adapter.
///
/// ```no_run
/// let device = tensor_wgpu::device()?;
/// println!("{device} is {}", tensor_wgpu::Wgpu::of(&device)?.adapter());
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct Wgpu {
    name: String,
    pub(crate) adapter: Adapter,
    pub(crate) driver: Driver,
    pub(crate) pipelines: Pipelines,
    pub(crate) stream: Stream,
    pool: Arc<Pool>,
}

impl Wgpu {
    pub(crate) fn open(adapter: Adapter) -> Result<Wgpu> {
        let driver = Driver::open(&adapter)?;
        Ok(Wgpu {
            name: format!("wgpu:{}", adapter.position),
            stream: Stream::new(&driver)?,
            pipelines: Pipelines::default(),
            pool: Arc::default(),
            adapter,
            driver,
        })
    }

    /// The backend of `device`, or an error if that is not a device of this crate.
    pub fn of(device: &Device) -> Result<&Wgpu> {
        let Some(wgpu) = device.downcast_ref() else { bail!(Device, "{device} is not a wgpu device") };
        Ok(wgpu)
    }

    /// The adapter that it runs on.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// How many shaders it has compiled. The count stands still once a loop has reached its steady state.
    pub fn compiled_shaders(&self) -> usize {
        self.pipelines.count()
    }

    fn buffer(&self, bytes: usize) -> Result<GpuBuffer> {
        let most = self.adapter.max_tensor_bytes();
        ensure!(bytes <= most, OutOfMemory, "{bytes} bytes are more than the {most} that {} allows", self.name);
        let size = Pool::size_class(bytes as u64).min(most as u64);
        if let Some(buffer) = self.pool.reuse(size, bytes) {
            return Ok(buffer);
        }
        if self.pool.is_wasteful() {
            self.release_pool();
        }
        self.retrying_without_pool(|| self.pool.create(&self.driver, size, bytes))
    }

    fn retrying_without_pool<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                // The driver frees a buffer only once the work that uses it has run.
                self.release_pool();
                self.stream.finish(&self.driver)?;
                attempt()
            }
            outcome => outcome,
        }
    }

    /// A contiguous temporary. It can be dropped as soon as its last use is queued, since work runs in order.
    pub(crate) fn scratch(&self, dims: &[usize], dtype: DType) -> Result<Scratch> {
        let bytes = dims.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
        let bytes = bytes.ok_or_else(|| Error::new(ErrorKind::OutOfMemory, "a temporary's size overflows"))?;
        Ok(Scratch { buffer: self.buffer(bytes)?, dtype, layout: Layout::contiguous(dims) })
    }
}

pub(crate) struct Scratch {
    buffer: GpuBuffer,
    dtype: DType,
    layout: Layout,
}

impl Scratch {
    pub fn view(&self) -> View<'_> {
        View { buffer: &self.buffer, dtype: self.dtype, layout: &self.layout }
    }
}

impl tensor_core::backend::QuantizedKernels for Wgpu {}

impl Backend for Wgpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn supports(&self, dtype: DType) -> bool {
        self.adapter.supports(dtype)
    }

    fn factorizer(&self) -> Factorizer<'_> {
        Factorizer::Delegate(tensor_cpu::device())
    }
}

impl Memory for Wgpu {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(self.buffer(bytes)?))
    }

    fn upload(&self, bytes: &[u8], target: &mut dyn Buffer) -> Result<()> {
        let target = GpuBuffer::block_of(target);
        (0..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES)).try_for_each(|(offset, piece)| {
            self.retrying_without_pool(|| self.stream.upload(&self.driver, piece, target, offset))
        })
    }

    fn download(&self, source: &dyn Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return self.synchronize();
        }
        let source = &GpuBuffer::block_of(source).raw;
        (offset..).step_by(PIECE_BYTES).zip(bytes.chunks_mut(PIECE_BYTES)).try_for_each(|(offset, piece)| {
            self.retrying_without_pool(|| self.stream.download(&self.driver, source, offset, piece))
        })
    }

    fn copy(&self, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
        self.copy_bits(source, target.as_view())
    }

    fn synchronize(&self) -> Result<()> {
        self.retrying_without_pool(|| self.stream.synchronize(&self.driver))
    }

    fn release_pool(&self) {
        self.pool.release();
        self.stream.forget_bind_groups();
    }

    fn usage(&self) -> Usage {
        Usage { waits: self.driver.waits(), ..self.pool.usage() }
    }
}

impl fmt::Debug for Wgpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.adapter)
    }
}
