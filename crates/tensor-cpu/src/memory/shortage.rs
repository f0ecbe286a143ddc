//! Making an allocation fail on purpose, to test that a failed call changes nothing.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tensor_core::backend::ensure;
use tensor_core::{Device, Result};

use crate::Cpu;

/// How many allocations are left up to and including the one that fails. With 0, none fails.
#[derive(Default)]
pub(crate) struct Shortage(AtomicUsize);

impl Shortage {
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        let left = self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        ensure!(left != Ok(1), OutOfMemory, "a test made this allocation fail");
        Ok(())
    }
}

/// Runs `body`, in which the CPU `device` refuses the allocation after `allowed` others, a kernel's scratch memory
/// included. Also returns whether `body` got that far.
pub fn with_failing_allocation<T>(device: &Device, allowed: usize, body: impl FnOnce() -> T) -> (T, bool) {
    let Shortage(left) = &device.downcast_ref::<Cpu>().expect("the device is a CPU").pool.shortage;
    left.store(allowed + 1, Relaxed);
    (body(), left.swap(0, Relaxed) == 0)
}
