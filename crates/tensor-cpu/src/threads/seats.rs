//! Keeps a team's threads on different cores.
//!
//! Beside one other busy program, Linux finds two of ours on one core as balanced as one of ours with that program. The
//! first leaves us a third less, and can last for seconds.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The processor on which each member last began a job.
#[derive(Default)]
pub(super) struct Seats(Box<[AtomicUsize]>);

const UNKNOWN: usize = usize::MAX;

impl Seats {
    pub fn new(members: usize, may_move: bool) -> Seats {
        // With more threads than processors some must share.
        let has_room = std::thread::available_parallelism().is_ok_and(|count| count.get() >= members);
        Seats((0..if may_move && has_room { members } else { 0 }).map(|_| AtomicUsize::new(UNKNOWN)).collect())
    }

    /// Notes where this thread is. A worker that meets an earlier member there moves on; member 0, the caller's own
    /// thread, never does.
    #[inline]
    pub fn take(&self, member: usize) {
        let (Some(seat), Some(mut here)) = (self.0.get(member), system::processor()) else { return };
        if self.0[..member].iter().any(|other| other.load(Relaxed) == here) {
            system::leave(self.0.iter().map(|seat| seat.load(Relaxed)));
            here = system::processor().unwrap_or(UNKNOWN);
        }
        // Writing only a change lets every core keep the seats in its cache.
        if seat.load(Relaxed) != here {
            seat.store(here, Relaxed);
        }
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod system {
    use libc::{CPU_CLR, CPU_COUNT, CPU_SETSIZE, cpu_set_t, sched_getaffinity, sched_getcpu, sched_setaffinity};

    #[inline]
    pub fn processor() -> Option<usize> {
        // SAFETY: it takes no arguments.
        unsafe { sched_getcpu() }.try_into().ok()
    }

    /// Moves this thread to a processor that it may use and that is not taken, if there is one. It stays free to move.
    #[cold]
    pub fn leave(taken: impl Iterator<Item = usize>) {
        // SAFETY: a set is plain bits, each call gets its size, and the numbers are within it.
        unsafe {
            let (mut allowed, size) = (std::mem::zeroed::<cpu_set_t>(), size_of::<cpu_set_t>());
            if sched_getaffinity(0, size, &mut allowed) != 0 {
                return;
            }
            let mut free = allowed;
            taken.filter(|&number| number < CPU_SETSIZE as usize).for_each(|number| CPU_CLR(number, &mut free));
            if CPU_COUNT(&free) > 0 && sched_setaffinity(0, size, &free) == 0 {
                sched_setaffinity(0, size, &allowed);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn processor() -> Option<usize> {
        None
    }

    pub fn leave(_taken: impl Iterator<Item = usize>) {}
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn allowed() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap().into()
    }

    #[test]
    fn a_thread_that_leaves_may_still_use_every_processor_that_it_could() {
        let before = allowed();
        system::leave([system::processor().unwrap(), UNKNOWN].into_iter());
        assert_eq!(allowed(), before);
        system::leave(0..4096);
        assert_eq!(allowed(), before);
    }
}
