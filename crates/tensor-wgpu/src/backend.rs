//! The backend itself, and its memory.

use std::fmt;
use std::sync::Arc;

use tensor_core::backend::{Backend, Buffer, Factorizer, Layout, Memory, Usage, View, ViewMut, ensure};
use tensor_core::{DType, Error, ErrorKind, Result};

use crate::Adapter;
use crate::runtime::{Driver, GpuBuffer, Pipelines, Pool, Stream};

/// The backend behind a device of this crate, which [`Device::downcast_ref`](tensor_core::Device::downcast_ref) gives.
///
/// ```no_run
/// let device = tensor_wgpu::device()?;
/// let backend = device.downcast_ref::<tensor_wgpu::Wgpu>().unwrap();
/// println!("{device} is {}", backend.adapter());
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

    /// The adapter that it runs on.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// How many shaders it has compiled. The count stands still once a loop has reached its steady state.
    pub fn compiled_shaders(&self) -> usize {
        self.pipelines.count()
    }

    /// How many batches of work it has handed to the driver.
    pub fn submissions(&self) -> usize {
        self.stream.submissions()
    }

    fn buffer(&self, bytes: usize) -> Result<GpuBuffer> {
        let most = self.adapter.max_tensor_bytes();
        ensure!(bytes as u64 <= most, OutOfMemory, "{bytes} bytes are more than the {most} that {} allows", self.name);
        let size = Pool::size_class(bytes as u64).min(most);
        if let Some(buffer) = self.pool.reuse(size, bytes) {
            return Ok(buffer);
        }
        if self.pool.is_wasteful() {
            self.release_pool();
        }
        self.pool.create(&self.driver, size, bytes).or_else(|_| {
            // The driver frees a buffer only once the work that uses it has run.
            self.release_pool();
            self.stream.finish(&self.driver)?;
            self.pool.create(&self.driver, size, bytes)
        })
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
        self.stream.upload(&self.driver, bytes, GpuBuffer::block_of(target))
    }

    fn download(&self, source: &dyn Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.stream.download(&self.driver, GpuBuffer::block_of(source), offset, bytes)
    }

    fn copy(&self, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
        self.copy_bits(source, target.as_view())
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize(&self.driver)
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
