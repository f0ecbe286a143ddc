//! Notices random numbers that reach a checkpointed function from another thread, where nothing replays them.
//!
//! Its output need not show them: noise behind a gate of zero changes only the gradient. So a storage bears the last
//! draw of the thread that made it, and a run notes the draws on the storages that it reads.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::TensorId;
use crate::backend::Draw;

/// A draw that was made while some thread was watching.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    /// Counted in tensor ids. 0 stands for no draw.
    time: u64,
    thread: u32,
    hash: u32,
}

/// The hashes of other threads' draws.
pub(super) type Draws = BTreeSet<u32>;

static WATCHERS: AtomicUsize = AtomicUsize::new(0);
static THREADS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static THREAD: u32 = THREADS.fetch_add(1, Relaxed);
    static LAST_DRAW: Cell<Stamp> = const { Cell::new(Stamp::NONE) };
    /// When each began, and what it has seen.
    static WATCHES: RefCell<Vec<(TensorId, Draws)>> = const { RefCell::new(Vec::new()) };
}

impl Stamp {
    const NONE: Stamp = Stamp { time: 0, thread: 0, hash: 0 };

    /// For a storage that is being made.
    #[inline]
    pub fn current() -> Stamp {
        LAST_DRAW.get()
    }

    /// Its storage is being read.
    #[inline]
    pub fn note(self) {
        if self.time != 0 {
            self.tell_watches();
        }
    }

    #[cold]
    fn tell_watches(self) {
        if THREAD.with(|&thread| thread != self.thread) {
            // The list is gone if another thread-local's destructor reads a tensor.
            let _ = WATCHES.try_with(|watches| {
                for (_, seen) in watches.borrow_mut().iter_mut().filter(|(start, _)| start.0 < self.time) {
                    seen.insert(self.hash);
                }
            });
        }
    }
}

pub(crate) fn drew(draw: Draw) {
    if WATCHERS.load(Relaxed) == 0 {
        return LAST_DRAW.set(Stamp::NONE);
    }
    let mut hasher = DefaultHasher::new();
    draw.hash(&mut hasher);
    LAST_DRAW.set(Stamp { time: TensorId::next().0, thread: THREAD.with(|&own| own), hash: hasher.finish() as u32 });
}

/// Returns what `body` does, and the draws that other threads made for it meanwhile.
pub(super) fn watch<T>(body: impl FnOnce() -> T) -> (T, Draws) {
    struct End;

    impl Drop for End {
        fn drop(&mut self) {
            WATCHERS.fetch_sub(1, Relaxed);
            WATCHES.with_borrow_mut(Vec::pop);
        }
    }

    WATCHERS.fetch_add(1, Relaxed);
    WATCHES.with_borrow_mut(|watches| watches.push((TensorId::next(), Draws::new())));
    let (_end, result) = (End, body());
    let seen = WATCHES.with_borrow_mut(|watches| watches.last_mut().map(|(_, seen)| std::mem::take(seen)));
    (result, seen.unwrap_or_default())
}
