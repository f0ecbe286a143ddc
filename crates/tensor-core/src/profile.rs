//! Counts every kernel launch and, with `TENSOR_PROFILE=1`, times it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::backend::{Backend, Outcome, Site, View, ViewMut};
use crate::{Device, Result, call};

static ENABLED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TENSOR_PROFILE").is_some_and(|value| value != "0"));

thread_local! {
    static PROFILE: RefCell<Profile> = RefCell::default();
}

#[derive(PartialEq, Eq, Hash)]
struct Row {
    op: &'static str,
    backward: bool,
    kernel: &'static str,
}

/// One thread's calls and times. It prints itself when the thread ends, so a program needs no change to be profiled.
#[derive(Default)]
struct Profile(HashMap<Row, (u64, Duration)>);

impl Drop for Profile {
    fn drop(&mut self) {
        let mut rows: Vec<_> = self.0.drain().collect();
        rows.sort_by_key(|(_, (_, time))| std::cmp::Reverse(*time));
        let total: f64 = rows.iter().map(|(_, (_, time))| time.as_secs_f64()).sum();
        let mut table = format!(
            "{:<38} {:<26} {:>9} {:>11} {:>10} {:>6}\n",
            "op", "kernel", "calls", "total ms", "mean us", "share"
        );
        for (Row { op, backward, kernel }, (calls, time)) in rows {
            let (op, seconds) = (format!("{op}{}", if backward { " backward" } else { "" }), time.as_secs_f64());
            let (sum, mean, share) = (seconds * 1e3, seconds * 1e6 / calls as f64, seconds * 100.0 / total);
            table += &format!("{op:<38} {kernel:<26} {calls:>9} {sum:>11.2} {mean:>10.1} {share:>5.1}%\n");
        }
        // A closed stderr is no reason to panic in a destructor.
        let _ = std::io::stderr().write_all(table.as_bytes());
    }
}

impl Device {
    #[inline]
    pub(crate) fn launch(&self, kernel: &'static str, run: impl FnOnce(&dyn Backend) -> Result<()>) -> Result<()> {
        self.tally().launches.fetch_add(1, Relaxed);
        let started = ENABLED.then(Instant::now);
        run(self.backend())?;
        started.map_or(Ok(()), |started| self.charge(kernel, started))
    }

    /// Whether the backend ran the fused kernel.
    pub(crate) fn try_launch(
        &self,
        kernel: &'static str,
        run: impl FnOnce(&dyn Backend) -> Result<Outcome>,
    ) -> Result<bool> {
        let started = ENABLED.then(Instant::now);
        if run(self.backend())? == Outcome::Declined {
            return Ok(false);
        }
        self.tally().launches.fetch_add(1, Relaxed);
        started.map_or(Ok(()), |started| self.charge(kernel, started))?;
        Ok(true)
    }

    /// Copies between views of one shape and dtype, which may be empty.
    pub(crate) fn copy(&self, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
        if target.layout.numel() == 0 {
            return Ok(());
        }
        self.tally().copies.fetch_add(1, Relaxed);
        let started = ENABLED.then(Instant::now);
        self.backend().copy(source, target)?;
        started.map_or(Ok(()), |started| self.charge("copy", started))
    }

    #[cold]
    fn charge(&self, kernel: &'static str, started: Instant) -> Result<()> {
        // A GPU has only queued the kernel so far.
        self.synchronize()?;
        let (elapsed, row) = (started.elapsed(), Row { op: Site::current().op, backward: call::is_backward(), kernel });
        // The table is gone if another thread-local's destructor runs ops.
        let _ = PROFILE.try_with(|profile| {
            let mut profile = profile.borrow_mut();
            let (calls, time) = profile.0.entry(row).or_default();
            *calls += 1;
            *time += elapsed;
        });
        Ok(())
    }
}
