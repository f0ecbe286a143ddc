//! Workers that spin briefly and then park, and the protocol by which they share a loop with its caller.
//!
//! The caller waits for tasks, never for workers: one that is asleep or descheduled claims nothing, and the others
//! take over its share.

#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tensor_core::backend::lock;

use super::seats::Seats;

/// How long a waiting thread keeps its core. It covers the gap between two ops of a model.
const SPIN: Duration = Duration::from_micros(30);
/// Until then it offers the core to other threads, and after that it sleeps. Waking costs tens of microseconds.
const YIELD: Duration = Duration::from_micros(400);

type Task<'a> = &'a (dyn Fn(usize) + Sync);

pub(super) struct Team {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    in_use: Padded<AtomicBool>,
}

/// Keeps a value out of its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Shared {
    /// For each thread, the unclaimed tasks `low half..high half`.
    shares: Box<[Padded<AtomicU64>]>,
    job: Padded<Job>,
    seats: Seats,
    unfinished: Padded<AtomicUsize>,
    job_posted: Signal,
    job_finished: Signal,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    panicked: AtomicBool,
    dismissed: AtomicBool,
}

#[derive(Default)]
struct Job {
    number: AtomicUsize,
    /// Points to a `Task` on the caller's stack, which lives while any task is unfinished.
    task: AtomicPtr<()>,
}

impl Team {
    /// If the system refuses a thread, the others do its share.
    pub fn new(threads: usize, may_move: bool) -> Team {
        let shares = (0..threads).map(|_| Padded::default()).collect();
        let shared = Arc::new(Shared { shares, seats: Seats::new(threads, may_move), ..Shared::default() });
        let spawn = |member| {
            let shared = Arc::clone(&shared);
            thread::Builder::new().name(format!("tensor-cpu-{member}")).spawn(move || shared.serve(member)).ok()
        };
        let workers = (1..threads).map_while(spawn).collect();
        Team { shared, workers, in_use: Padded::default() }
    }

    /// False, with nothing run, if the team cannot take the job.
    pub fn run(&self, tasks: usize, task: Task<'_>) -> bool {
        if u32::try_from(tasks).is_err() || self.in_use.0.swap(true, Acquire) {
            return false;
        }
        let shared = &*self.shared;
        shared.seats.take(0);
        shared.unfinished.0.store(tasks, Relaxed);
        shared.job.0.task.store((&raw const task).cast_mut().cast(), Relaxed);
        let boundary = |member: usize| (tasks as u64 * member as u64).div_ceil(shared.shares.len() as u64);
        for (member, share) in shared.shares.iter().enumerate() {
            share.0.store(boundary(member) | boundary(member + 1) << 32, Release);
        }
        shared.job.0.number.fetch_add(1, SeqCst);
        shared.job_posted.notify();

        shared.take_part(0);
        shared.job_finished.wait_until(|| shared.unfinished.0.load(SeqCst) == 0);

        let panic = shared.take_panic();
        self.in_use.0.store(false, Release);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
        true
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.shared.dismissed.store(true, SeqCst);
        self.shared.job.0.number.fetch_add(1, SeqCst);
        self.shared.job_posted.notify();
        for worker in self.workers.drain(..) {
            // Workers catch the panics of tasks, so there is nothing to report.
            _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, member: usize) {
        let mut seen = 0;
        loop {
            self.job_posted.wait_until(|| self.job.0.number.load(SeqCst) != seen);
            seen = self.job.0.number.load(SeqCst);
            if self.dismissed.load(SeqCst) {
                return;
            }
            self.seats.take(member);
            self.take_part(member);
        }
    }

    /// Works through the member's own share from the front, and then through the others' from the back.
    fn take_part(&self, member: usize) {
        let mut finished = 0;
        for owner in (member..self.shares.len()).chain(0..member) {
            while let Some(index) = claim(&self.shares[owner].0, owner == member) {
                // SAFETY: a claimed task counts as unfinished until the subtraction below, so its caller is still
                // inside `run`. The claim acquired the store of the share, which followed that of this pointer.
                let task = unsafe { *self.job.0.task.load(Relaxed).cast::<Task<'_>>() };
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(index))) {
                    *lock(&self.panic) = Some(payload);
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished > 0 && self.unfinished.0.fetch_sub(finished, SeqCst) == finished {
            self.job_finished.notify();
        }
    }

    fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        if !self.panicked.load(Relaxed) {
            return None;
        }
        self.panicked.store(false, Relaxed);
        lock(&self.panic).take()
    }
}

fn claim(share: &AtomicU64, from_front: bool) -> Option<usize> {
    let ends = |share: u64| (share as u32 as usize, (share >> 32) as usize);
    let shrink =
        |share| (ends(share).0 < ends(share).1).then(|| if from_front { share + 1 } else { share - (1 << 32) });
    let (start, end) = ends(share.fetch_update(AcqRel, Relaxed, shrink).ok()?);
    Some(if from_front { start } else { end - 1 })
}

/// Wakes the threads that wait for a condition, at the cost of one load if none of them sleeps.
#[derive(Default)]
#[repr(align(128))]
struct Signal {
    anyone_asleep: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    /// `condition` must load, and whoever fulfils it must store, with `SeqCst`.
    fn wait_until(&self, condition: impl Fn() -> bool) {
        let mut started = None;
        loop {
            for _ in 0..64 {
                if condition() {
                    return;
                }
                std::hint::spin_loop();
            }
            match started.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < SPIN => {}
                waited if waited < YIELD => thread::yield_now(),
                _ => break,
            }
        }
        let mut guard = lock(&self.lock);
        loop {
            self.anyone_asleep.store(true, SeqCst);
            if condition() {
                return;
            }
            guard = self.changed.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn notify(&self) {
        if self.anyone_asleep.load(SeqCst) {
            let guard = lock(&self.lock);
            self.anyone_asleep.store(false, SeqCst);
            drop(guard);
            self.changed.notify_all();
        }
    }
}
