//! The time of each kind of operator in one run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tensor_core::Result;

/// What one kind of operator took in a run. [`Model::profile`](crate::Model::profile) has an example.
#[derive(Clone, Debug)]
pub struct OperatorTime {
    operator: &'static str,
    calls: usize,
    time: Duration,
}

impl OperatorTime {
    /// ONNX's name for it, or that of the pattern which took the place of several nodes. Patterns may change.
    pub fn operator(&self) -> &str {
        self.operator
    }

    /// How often one ran.
    pub fn calls(&self) -> usize {
        self.calls
    }

    /// All of those together, without the nodes in their bodies.
    pub fn time(&self) -> Duration {
        self.time
    }
}

#[derive(Default)]
pub struct Profile {
    times: RefCell<BTreeMap<&'static str, OperatorTime>>,
    total: Cell<Duration>,
}

impl Profile {
    pub fn time(&self, operator: &'static str, node: impl FnOnce() -> Result<()>) -> Result<()> {
        let (started, before) = (Instant::now(), self.total.get());
        node()?;
        let own = started.elapsed().saturating_sub(self.total.get() - before);
        self.total.set(self.total.get() + own);
        let mut times = self.times.borrow_mut();
        let entry = times.entry(operator).or_insert(OperatorTime { operator, calls: 0, time: Duration::ZERO });
        entry.calls += 1;
        entry.time += own;
        Ok(())
    }

    pub fn into_times(self) -> Vec<OperatorTime> {
        let mut times: Vec<_> = self.times.into_inner().into_values().collect();
        times.sort_by_key(|entry| std::cmp::Reverse(entry.time));
        times
    }
}
