//! The handle that says where a tensor lives, and its counters.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::{Backend, Factorizer};
use crate::{DType, Result};

/// A place where tensors live and compute. A backend crate makes one, such as `tensor_cpu::device()`.
///
/// Clones are the same device. The tensors of one op must all be on the same device.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    backend: Box<dyn Backend>,
    tally: Tally,
}

#[derive(Default)]
pub(crate) struct Tally {
    allocations: AtomicUsize,
    live_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    pub copies: AtomicUsize,
    pub launches: AtomicUsize,
    pub uploads: AtomicUsize,
    pub downloads: AtomicUsize,
}

impl Tally {
    #[inline]
    pub fn allocated(&self, bytes: usize) {
        self.allocations.fetch_add(1, Relaxed);
        let live = self.live_bytes.fetch_add(bytes, Relaxed) + bytes;
        if live > self.peak_bytes.load(Relaxed) {
            self.peak_bytes.fetch_max(live, Relaxed);
        }
    }

    #[inline]
    pub fn freed(&self, bytes: usize) {
        self.live_bytes.fetch_sub(bytes, Relaxed);
    }
}

/// What a device has done since it was made, and the memory that it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Buffers handed to tensors, from the pool or not.
    pub allocations: usize,
    /// Requests that the pool had to pass on to the system or the driver.
    pub system_allocations: usize,
    /// Bytes that tensors hold.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been.
    pub peak_bytes: usize,
    /// Bytes that the pool keeps for reuse.
    pub pooled_bytes: usize,
    /// Copies within the device.
    pub copies: usize,
    /// Kernels run, copies aside. A fused chain of ops is one, and so is an optimizer's pass over all its parameters.
    pub launches: usize,
    /// Transfers from the host.
    pub uploads: usize,
    /// Transfers to the host.
    pub downloads: usize,
    /// Times that the host waited for the device.
    pub waits: usize,
}

impl Device {
    #[doc(hidden)]
    pub fn new(backend: impl Backend) -> Device {
        Device(Arc::new(Shared { backend: Box::new(backend), tally: Tally::default() }))
    }

    /// The backend and which of its devices this is, such as `cpu` or `cuda:1`.
    pub fn name(&self) -> &str {
        self.backend().name()
    }

    /// Whether tensors of this dtype can compute here.
    pub fn supports(&self, dtype: DType) -> bool {
        self.backend().supports(dtype.real())
    }

    /// A device in the host's memory: the CPU for a GPU, and else itself. Code that names no backend puts there the
    /// values that are only to be read, since reading them waits for no GPU.
    ///
    /// ```
    /// let cpu = tensor_cpu::device();
    /// assert_eq!(cpu.host(), cpu);
    /// ```
    pub fn host(&self) -> Device {
        match self.backend().factorizer() {
            Factorizer::Own(_) => self.clone(),
            Factorizer::Delegate(host) => host,
        }
    }

    /// Waits for all launched work, and reports a fault that a kernel has flagged.
    pub fn synchronize(&self) -> Result<()> {
        self.backend().synchronize()
    }

    /// Returns the memory that the pool keeps to the system.
    pub fn release_pool(&self) {
        self.backend().release_pool();
    }

    /// The counts so far.
    pub fn counters(&self) -> Counters {
        let (tally, usage) = (self.tally(), self.backend().usage());
        Counters {
            allocations: tally.allocations.load(Relaxed),
            system_allocations: usage.system_allocations,
            live_bytes: tally.live_bytes.load(Relaxed),
            peak_bytes: tally.peak_bytes.load(Relaxed),
            pooled_bytes: usage.pooled_bytes,
            copies: tally.copies.load(Relaxed),
            launches: tally.launches.load(Relaxed),
            uploads: tally.uploads.load(Relaxed),
            downloads: tally.downloads.load(Relaxed),
            waits: usage.waits,
        }
    }

    /// The backend, if it is a `B`: the way to its own settings, streams and pointers.
    pub fn downcast_ref<B: Any>(&self) -> Option<&B> {
        (self.backend() as &dyn Any).downcast_ref()
    }

    #[doc(hidden)]
    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    #[inline]
    pub(crate) fn tally(&self) -> &Tally {
        &self.0.tally
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
