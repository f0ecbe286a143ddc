//! Device and pinned memory: the allocators, tensors' buffers, and transfers.

mod allocator;
mod buffer;
mod caching;
mod pinned;
mod staging;
mod system;

pub use allocator::{Allocation, Allocator, Statistics};
pub(crate) use buffer::DeviceBuffer;
pub use caching::CachingAllocator;
pub use pinned::{PinnedBuffer, Upload};
pub(crate) use staging::Staging;
pub(crate) use system::SystemAllocator;
pub use system::{DeviceAllocator, PinnedAllocator};

/// What tensors are aligned to, and the least that `cuMemAlloc` gives.
pub(crate) const ALIGNMENT: usize = 256;
