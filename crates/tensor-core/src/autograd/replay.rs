//! What a checkpointed function read from shared state, kept so that its second run reads the same.
//!
//! A cell is state that can change behind a shared reference: a parameter, a buffer, a mode, a random stream. It reads
//! itself through [`observed`], and leaves out a write while it [`is_replayed`].

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use crate::TensorId;

/// A cell, and which of its properties was read.
type Key = (TensorId, TypeId);

/// The answers that each cell gave, in order.
#[derive(Default)]
pub(super) struct Log(HashMap<Key, Vec<Box<dyn Any + Send + Sync>>>);

/// One run of a checkpointed function.
struct Run {
    /// A cell with a later id is the run's own, and the next run makes another.
    start: TensorId,
    tape: Tape,
}

enum Tape {
    Recording(Log),
    /// With the number of answers that each cell has given again.
    Replaying(Arc<Log>, HashMap<Key, usize>),
}

thread_local! {
    /// The innermost last.
    static RUNS: RefCell<Vec<Run>> = const { RefCell::new(Vec::new()) };
}

impl Run {
    fn replays(&self, cell: TensorId) -> bool {
        cell < self.start && matches!(self.tape, Tape::Replaying(..))
    }

    fn next_answer<T: Any + Clone>(&mut self, key: Key) -> Option<T> {
        let Tape::Replaying(log, given) = &mut self.tape else { return None };
        let given = given.entry(key).or_default();
        *given += 1;
        log.0.get(&key)?.get(*given - 1)?.downcast_ref().cloned()
    }
}

/// Whether this is the second run of a checkpointed function, which must not repeat its side effects.
pub fn is_recomputing() -> bool {
    is_replayed(TensorId::OLDEST)
}

/// Whether a write to `cell` has already been made, by the first run of the function that is running again.
pub fn is_replayed(cell: TensorId) -> bool {
    RUNS.try_with(|runs| runs.borrow().iter().any(|run| run.replays(cell))).unwrap_or(false)
}

/// `read()`, or on the second run of a checkpointed function, what that gave on the first.
#[inline]
pub fn observed<T: Any + Clone + Send + Sync>(cell: TensorId, read: impl FnOnce() -> T) -> T {
    if RUNS.try_with(|runs| runs.borrow().is_empty()).unwrap_or(true) {
        return read();
    }
    RUNS.with_borrow_mut(|runs| {
        let key = (cell, TypeId::of::<T>());
        let replaying = runs.iter().rposition(|run| run.replays(cell));
        let answer = replaying.and_then(|position| runs[position].next_answer(key)).unwrap_or_else(read);
        for Run { start, tape } in &mut runs[replaying.map_or(0, |position| position + 1)..] {
            if let Tape::Recording(log) = tape
                && cell < *start
            {
                log.0.entry(key).or_default().push(Box::new(answer.clone()));
            }
        }
        answer
    })
}

/// Returns what `body` does, and what it read from the cells that are older than `start`.
pub(super) fn record<T>(start: TensorId, body: impl FnOnce() -> T) -> (T, Log) {
    within(Run { start, tape: Tape::Recording(Log::default()) }, || {
        let result = body();
        RUNS.with_borrow_mut(|runs| match runs.last_mut() {
            Some(Run { tape: Tape::Recording(log), .. }) => (result, std::mem::take(log)),
            _ => unreachable!("runs nest"),
        })
    })
}

/// Runs `body` with the cells that are older than `start` giving the answers in `log`.
pub(super) fn replay<T>(start: TensorId, log: &Arc<Log>, body: impl FnOnce() -> T) -> T {
    within(Run { start, tape: Tape::Replaying(log.clone(), HashMap::new()) }, body)
}

fn within<T>(run: Run, body: impl FnOnce() -> T) -> T {
    struct Pop;

    impl Drop for Pop {
        fn drop(&mut self) {
            RUNS.with_borrow_mut(Vec::pop);
        }
    }

    RUNS.with_borrow_mut(|runs| runs.push(run));
    let _pop = Pop;
    body()
}
