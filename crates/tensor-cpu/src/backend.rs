//! The backend's state, and which module runs each of its fused kernels.

use std::sync::Arc;

use tensor_core::Result;
use tensor_core::backend::{Backend, Factorizer, FusedKernels, Outcome};

use crate::memory::Pool;
use crate::simd::Isa;
use crate::threads::Threads;

pub(crate) struct Cpu {
    pub threads: Threads,
    pub pool: Arc<Pool>,
    pub isa: Isa,
    /// If false, every fused hook declines.
    pub fused: bool,
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn factorizer(&self) -> Factorizer<'_> {
        Factorizer::Own(self)
    }
}

impl Cpu {
    #[inline]
    fn offer(&self, kernel: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
        if self.fused { kernel() } else { Ok(Outcome::Declined) }
    }
}

impl FusedKernels for Cpu {}
