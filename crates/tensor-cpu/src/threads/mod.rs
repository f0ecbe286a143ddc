//! Parallel loops: how kernels reach the device's threads.
//!
//! A kernel splits its work into tasks by size alone, so that its result does not depend on the thread count. A task
//! should take a few microseconds at least, and a loop of one task costs nothing.

mod disjoint;
mod seats;
mod team;

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

pub(crate) use disjoint::Disjoint;
use smallvec::SmallVec;
use team::Team;
use tensor_core::backend::lock;
use tensor_core::{Error, Result};

/// `range`, cut into pieces of `step` and a last one that may be shorter.
#[inline]
pub(crate) fn pieces(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + step);
        start = piece.end;
        (piece.start < piece.end).then_some(piece)
    })
}

/// A trait object, so that the code that cuts the chunks is not compiled again for each kernel.
type ChunksTask<'a, T, const N: usize> = dyn Fn(usize, [&mut [T]; N]) + Sync + 'a;

/// The calling thread and its workers, which start at the first loop that can use them.
pub(crate) struct Threads {
    count: usize,
    may_move: bool,
    team: OnceLock<Team>,
}

impl Threads {
    pub fn new(count: usize) -> Threads {
        Threads { count, may_move: true, team: OnceLock::new() }
    }

    /// Whether a worker may leave a core that another of these threads is on.
    pub fn with_moves(self, may_move: bool) -> Threads {
        Threads { may_move, ..self }
    }

    /// For choices that change no bit of a result.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Runs `task(0..tasks)`. Each thread starts on its own consecutive share, so loops over the same data meet it in
    /// the same cache. A loop inside a task, or beside another thread's loop, runs on the caller alone.
    #[inline]
    pub fn for_each(&self, tasks: usize, task: impl Fn(usize) + Sync) {
        self.run(tasks, &task);
    }

    /// As [`Threads::for_each`]. All tasks run, and the error is that of the first one that failed.
    pub fn try_for_each(&self, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        self.try_run(tasks, &task)
    }

    fn try_run(&self, tasks: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        let first = Mutex::new(None::<(usize, Error)>);
        self.for_each(tasks, |index| {
            if let Err(error) = task(index) {
                let mut first = lock(&first);
                if first.as_ref().is_none_or(|&(earlier, _)| index < earlier) {
                    *first = Some((index, error));
                }
            }
        });
        first.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// As [`Threads::for_each`], lending each task a workspace. All are made before any task runs.
    pub fn for_each_with<W: Send>(
        &self,
        tasks: usize,
        workspace: &dyn Fn() -> Result<W>,
        task: &(dyn Fn(usize, &mut W) + Sync),
    ) -> Result<()> {
        if tasks == 1 {
            return workspace().map(|mut workspace| task(0, &mut workspace));
        }
        let idle = Mutex::new((0..tasks.min(self.count)).map(|_| workspace()).collect::<Result<SmallVec<[W; 4]>>>()?);
        self.for_each(tasks, |index| {
            let mut workspace = lock(&idle).pop().expect("no more tasks run at once than there are threads");
            task(index, &mut workspace);
            lock(&idle).push(workspace);
        });
        Ok(())
    }

    /// Runs `task` on `0..length`, cut into ranges of `step`.
    #[inline]
    pub fn for_each_range(&self, length: usize, step: usize, task: impl Fn(Range<usize>) + Sync) {
        self.for_each(length.div_ceil(step), |index| task(index * step..length.min((index + 1) * step)));
    }

    /// Runs `task(index, chunk)` on each of `data.chunks_mut(step)`.
    #[inline]
    pub fn for_each_chunk<T: Send>(&self, data: &mut [T], step: usize, task: impl Fn(usize, &mut [T]) + Sync) {
        self.run_chunks(data.len().div_ceil(step), [(data, step)], &|index, [chunk]| task(index, chunk));
    }

    /// Runs `task(index, chunks)` for `0..tasks`, with chunk `index` of each `(slice, step)`. A slice may end early,
    /// or be empty, and then so do its chunks.
    #[inline]
    pub fn for_each_chunks<T: Send, const N: usize>(
        &self,
        tasks: usize,
        outputs: [(&mut [T], usize); N],
        task: impl Fn(usize, [&mut [T]; N]) + Sync,
    ) {
        self.run_chunks(tasks, outputs, &task);
    }

    #[allow(unsafe_code)]
    fn run_chunks<T: Send, const N: usize>(
        &self,
        tasks: usize,
        outputs: [(&mut [T], usize); N],
        task: &ChunksTask<'_, T, N>,
    ) {
        let outputs = outputs.map(|(data, step)| (data.len(), step, Disjoint::new(data)));
        self.for_each(tasks, |index| {
            // SAFETY: each index is run once, and the ranges of two indices do not meet.
            let chunks = outputs.each_ref().map(|&(length, step, ref data)| unsafe {
                data.slice(length.min(index * step)..length.min((index + 1) * step))
            });
            task(index, chunks);
        });
    }

    /// As [`Threads::for_each_chunk`], with errors as in [`Threads::try_for_each`].
    #[allow(unsafe_code)]
    pub fn try_for_each_chunk<T: Send>(
        &self,
        data: &mut [T],
        step: usize,
        task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (length, data) = (data.len(), Disjoint::new(data));
        self.try_for_each(length.div_ceil(step), |index| {
            // SAFETY: each index is run once, and the ranges of two indices do not meet.
            task(index, unsafe { data.slice(index * step..length.min((index + 1) * step)) })
        })
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let shared = tasks > 1
            && self.count > 1
            && self.team.get_or_init(|| Team::new(self.count, self.may_move)).run(tasks, task);
        if !shared {
            (0..tasks).for_each(task);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::sync::{Barrier, mpsc};
    use std::time::Duration;

    use tensor_core::backend::ensure;

    use super::Threads;

    fn assert_runs_each_task_once(threads: &Threads, tasks: usize) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        threads.for_each(tasks, |index| _ = runs[index].fetch_add(1, Relaxed));
        assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
    }

    #[test]
    #[cfg_attr(target_family = "wasm", ignore = "it has no threads, and a panic there is the end")]
    fn every_task_runs_once_whoever_else_is_calling() {
        let threads = Threads::new(3);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..3000).for_each(|round| assert_runs_each_task_once(&threads, round % 40)));
            }
        });
    }

    #[test]
    fn loops_nest() {
        let threads = Threads::new(2);
        threads.for_each(8, |_| assert_runs_each_task_once(&threads, 8));
    }

    #[test]
    #[cfg_attr(target_family = "wasm", ignore = "it has no threads, and a panic there is the end")]
    fn parked_workers_wake_up() {
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || {
            let (threads, all_present) = (Threads::new(3), Barrier::new(3));
            for _ in 0..3 {
                threads.for_each(3, |_| _ = all_present.wait());
                std::thread::sleep(Duration::from_millis(20));
            }
            done.send(())
        });
        finished.recv_timeout(Duration::from_secs(120)).expect("three threads meet in one loop");
    }

    #[test]
    #[cfg_attr(target_family = "wasm", ignore = "it has no threads, and a panic there is the end")]
    fn a_panic_reaches_the_caller_and_the_threads_live_on() {
        let threads = Threads::new(2);
        assert!(catch_unwind(AssertUnwindSafe(|| threads.for_each(64, |index| assert_ne!(index, 63)))).is_err());
        assert_runs_each_task_once(&threads, 64);
    }

    #[test]
    fn the_error_is_that_of_the_first_task_that_failed() {
        let outcome = Threads::new(4).try_for_each(100, |index| {
            ensure!(index < 17, Other, "task {index}");
            Ok(())
        });
        assert_eq!(outcome.unwrap_err().to_string(), "task 17");
    }
}
