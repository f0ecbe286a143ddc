//! The backend's state, and which module runs each of its kernels.

use std::sync::Arc;

use crate::memory::Pool;
use crate::threads::Threads;

pub(crate) struct Cpu {
    pub threads: Threads,
    pub pool: Arc<Pool>,
    pub isa: crate::simd::Isa,
    /// If false, every fused hook declines.
    pub fused: bool,
}
