//! Keeps freed blocks for reuse, because touching fresh pages is ten times slower than writing warm ones.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use tensor_core::Result;
use tensor_core::backend::{Usage, bail, ensure, lock};

use super::block::Block;
use super::shortage::Shortage;

/// Sixteen classes to each doubling of size waste a sixteenth at most.
const CLASS_BITS: u32 = 4;
/// A request also takes a block this many classes larger, which lets varying shapes share blocks.
const LARGER_CLASSES: usize = 7;
const SMALLEST_BLOCK: usize = 512;
/// What the pool may hold on top of one and a half times the most that was ever in use.
const SLACK: usize = 64 << 20;

pub(crate) struct Pool {
    capacity: usize,
    memory_limit: usize,
    state: Mutex<State>,
    pub(super) shortage: Shortage,
}

#[derive(Default)]
struct State {
    /// By size class, the blocks with the time of their return, oldest first.
    idle: Vec<VecDeque<(u64, Block)>>,
    clock: u64,
    idle_bytes: usize,
    used_bytes: usize,
    peak_used_bytes: usize,
    system_allocations: usize,
}

/// The class and the size of the smallest block that holds `bytes`.
fn size_class(bytes: usize) -> Option<(usize, usize)> {
    let last = bytes.max(SMALLEST_BLOCK) - 1;
    let shift = last.ilog2() - CLASS_BITS;
    let steps = (last >> shift) + 1;
    Some((((shift as usize) << CLASS_BITS) + steps, steps.checked_mul(1 << shift)?))
}

impl Pool {
    /// Idle blocks take at most `capacity` bytes, and all blocks together at most `memory_limit`.
    pub fn new(capacity: usize, memory_limit: usize) -> Pool {
        Pool { capacity, memory_limit, state: Mutex::default(), shortage: Shortage::default() }
    }

    #[inline]
    pub(super) fn take(&self, bytes: usize) -> Result<Block> {
        self.take_from(bytes, Block::new)
    }

    /// An idle block, or else one that `new` makes.
    pub(super) fn take_from(&self, bytes: usize, new: fn(usize) -> Option<Block>) -> Result<Block> {
        self.shortage.check()?;
        let Some((class, size)) = size_class(bytes) else { bail!(OutOfMemory, "cannot allocate {bytes} bytes") };
        let mut state = self.lock();
        let reused = state.idle.iter_mut().skip(class).take(1 + LARGER_CLASSES).find_map(VecDeque::pop_back);
        let block = if let Some((_, block)) = reused {
            state.idle_bytes -= block.size();
            block
        } else {
            self.grow(&mut state, bytes, size, new)?
        };
        state.used_bytes += block.size();
        state.peak_used_bytes = state.peak_used_bytes.max(state.used_bytes);
        Ok(block)
    }

    #[cold]
    fn grow(&self, state: &mut State, bytes: usize, size: usize, new: fn(usize) -> Option<Block>) -> Result<Block> {
        let (used, limit) = (state.used_bytes.saturating_add(size), self.memory_limit);
        ensure!(
            used <= limit,
            OutOfMemory,
            "cannot allocate {bytes} bytes with {} in use and a memory limit of {limit}",
            state.used_bytes
        );
        let peak = state.peak_used_bytes.max(used);
        state.shrink_to(peak.saturating_add(peak / 2 + SLACK).min(limit) - used);
        let retry = || {
            state.shrink_to(0);
            Block::new(size)
        };
        let Some(block) = new(size).or_else(retry) else { bail!(OutOfMemory, "cannot allocate {bytes} bytes") };
        state.system_allocations += 1;
        Ok(block)
    }

    pub(super) fn give_back(&self, block: Block) {
        let mut state = self.lock();
        state.used_bytes -= block.size();
        let Some((class, size)) = size_class(block.size()).filter(|&(_, size)| size <= self.capacity) else { return };
        state.shrink_to(self.capacity - size);
        if state.idle.len() <= class {
            state.idle.resize_with(class + 1, VecDeque::new);
        }
        state.idle_bytes += size;
        state.clock += 1;
        let now = state.clock;
        state.idle[class].push_back((now, block));
    }

    pub fn release(&self) {
        let mut state = self.lock();
        state.shrink_to(0);
        state.peak_used_bytes = state.used_bytes;
    }

    pub fn usage(&self) -> Usage {
        let state = self.lock();
        Usage { system_allocations: state.system_allocations, pooled_bytes: state.idle_bytes, waits: 0 }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl State {
    /// Frees the blocks that have been idle longest.
    fn shrink_to(&mut self, idle_bytes: usize) {
        while self.idle_bytes > idle_bytes {
            let oldest = self.idle.iter_mut().min_by_key(|blocks| blocks.front().map_or(u64::MAX, |&(time, _)| time));
            let Some((_, block)) = oldest.and_then(VecDeque::pop_front) else { return };
            self.idle_bytes -= block.size();
        }
    }
}

#[cfg(test)]
mod tests {
    use tensor_core::ErrorKind;

    use super::{Pool, SLACK};

    const MIB: usize = 1 << 20;

    #[test]
    fn blocks_are_aligned_and_barely_larger_than_asked() {
        let pool = Pool::new(0, usize::MAX);
        for bytes in [512, 513, 1000, 4096, 4097, 300_000, 2 * MIB, 5 * MIB + 1] {
            let block = pool.take(bytes).unwrap();
            assert_eq!(block.bytes().as_ptr().addr() % 64, 0);
            assert!((bytes..=bytes + bytes / 16).contains(&block.size()) && block.bytes().len() >= block.size());
        }
    }

    #[test]
    fn a_repeated_step_takes_nothing_new_from_the_system() {
        let pool = Pool::new(usize::MAX, usize::MAX);
        let step = || [3 * MIB, 700, MIB, 3 * MIB].map(|bytes| pool.take(bytes).unwrap()).map(|b| pool.give_back(b));
        for _ in 0..5 {
            step();
        }
        assert_eq!(pool.usage().system_allocations, 4);
        pool.release();
        assert_eq!(pool.usage().pooled_bytes, 0);
    }

    #[test]
    fn growing_shapes_do_not_pile_up() {
        let (free, capped) = (Pool::new(usize::MAX, usize::MAX), Pool::new(10 * MIB, usize::MAX));
        for pool in [&free, &capped] {
            (1..=128).for_each(|size| pool.give_back(pool.take(size * MIB).unwrap()));
        }
        assert!(free.usage().pooled_bytes <= 192 * MIB + SLACK);
        assert!(capped.usage().pooled_bytes <= 10 * MIB);
    }

    #[test]
    fn too_much_is_an_error_and_idle_blocks_make_room() {
        let pool = Pool::new(usize::MAX, 8 * MIB);
        let held = pool.take(6 * MIB).unwrap();
        assert_eq!(pool.take(3 * MIB).err().unwrap().kind(), ErrorKind::OutOfMemory);
        pool.give_back(held);
        assert!(pool.take(3 * MIB).is_ok());
        assert_eq!(pool.usage().pooled_bytes, 0);
        for bytes in [usize::MAX, usize::MAX / 2, 1 << 60] {
            assert_eq!(Pool::new(0, usize::MAX).take(bytes).err().unwrap().kind(), ErrorKind::OutOfMemory);
        }
    }
}
