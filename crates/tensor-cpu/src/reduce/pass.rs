//! One pass of a reduction, which shortens the middle of `[outer, length, inner]` by a bounded factor.
//!
//! No total takes more than a few dozen values in sequence, so the error grows with the logarithm of the length.

use std::ops::Range;

use super::fold::{Fold, Number, RowTotal};
use crate::map::{Machine, MapPlan, TILE};
use crate::threads::{Disjoint, Threads, pieces};

/// The elements in a task.
pub(super) const TASK: usize = 1 << 15;
/// The most values that a total takes in sequence.
const SEQUENCE: usize = TASK / TILE;
/// The most columns in a task.
const BAND: usize = 8 * TILE;

#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
    /// A divisor of `length`, whose multiples are where the inputs are likely to jump in memory.
    pub run: usize,
}

impl Extent {
    /// How many rows are combined side by side, so that narrow ones fill a tile.
    fn abreast(&self) -> usize {
        (TILE / self.inner).clamp(1, self.length)
    }

    /// How many consecutive values along the middle become one.
    fn segment(&self) -> usize {
        match self.inner {
            1 if self.by_runs() => self.run * (SEQUENCE / self.run.div_ceil(TILE)),
            _ => self.abreast() * SEQUENCE,
        }
    }

    /// Whether tiles end where runs do, which spares packing them.
    fn by_runs(&self) -> bool {
        (TILE / 4..=TASK).contains(&self.run)
    }

    /// The length that the pass leaves.
    pub fn segments(&self) -> usize {
        self.length.div_ceil(self.segment())
    }
}

/// Fills `totals`, which is `[outer, segments, inner]`.
pub(super) fn pass<T: Number>(threads: &Threads, fold: Fold<T>, plan: &MapPlan<'_>, extent: Extent, totals: &mut [T]) {
    let (Extent { length, inner, .. }, segment, segments) = (extent, extent.segment(), extent.segments());
    // The stretch of all `outer * length` rows that a segment covers.
    let rows_of = |index: usize| {
        let (first, start) = (index / segments * length, index % segments * segment);
        first + start..first + length.min(start + segment)
    };
    if inner > BAND {
        let (bands, totals) = (inner.div_ceil(BAND), Disjoint::new(totals));
        return threads.for_each(extent.outer * segments * bands, |task| {
            let (index, first) = (task / bands, task % bands * BAND);
            #[allow(unsafe_code)]
            // SAFETY: each task has its own band of its own row.
            let totals = unsafe { totals.slice(index * inner + first..index * inner + inner.min(first + BAND)) };
            columns(fold, &mut Machine::new(plan), rows_of(index).map(|row| row * inner + first), totals);
        });
    }
    let (per_task, plain) = ((TASK / (segment.min(length) * inner)).max(1), plan.plain_values::<T>());
    threads.for_each_chunk(totals, per_task * inner, |task, totals| {
        let first = task * per_task;
        if let Some(values) = plain.filter(|_| inner == 1 && extent.run == length && segments == 1) {
            return fold.along(totals, &values[first * length..][..totals.len() * length]);
        }
        let mut machine = Machine::new(plan);
        if inner == 1 && (length <= TILE / 2 || (length <= plan.tile / 2 && extent.run == length)) {
            let mut start = first * length;
            for totals in totals.chunks_mut(plan.tile / length) {
                fold.along(totals, machine.evaluate(start..start + totals.len() * length));
                start += totals.len() * length;
            }
            return;
        }
        let mut work = [T::zeroed(); TILE];
        for (rows, totals) in (first..).map(rows_of).zip(totals.chunks_mut(inner)) {
            if inner == 1 {
                let run = if extent.by_runs() { extent.run } else { rows.len() };
                totals[0] = match plain.filter(|_| run == rows.len()) {
                    Some(values) => fold.all(&values[rows]),
                    None => row(fold, &mut machine, rows, run),
                };
            } else if extent.abreast() > 1 {
                narrow_columns(fold, &mut machine, extent, rows, &mut work, totals);
            } else {
                columns(fold, &mut machine, rows.map(|row| row * inner), totals);
            }
        }
    });
}

/// Combines each tile of each run.
fn row<T: Number>(fold: Fold<T>, machine: &mut Machine<'_>, positions: Range<usize>, run: usize) -> T {
    let mut total = RowTotal::new();
    let tile = machine.tile();
    for tiles in pieces(positions, run).flat_map(|run| pieces(run, tile)) {
        fold.add_tiles(&mut total, machine.evaluate(tiles));
    }
    fold.finish(&total)
}

/// Combines the rows that begin at `starts`.
fn columns<T: Number>(fold: Fold<T>, machine: &mut Machine<'_>, starts: impl Iterator<Item = usize>, totals: &mut [T]) {
    for (row, start) in starts.enumerate() {
        for (tile, totals) in pieces(start..start + totals.len(), machine.tile()).zip(totals.chunks_mut(machine.tile()))
        {
            let values = machine.evaluate(tile);
            if row == 0 { totals.copy_from_slice(values) } else { fold.across(totals, values) }
        }
    }
}

fn narrow_columns<T: Number>(
    fold: Fold<T>,
    machine: &mut Machine<'_>,
    extent: Extent,
    rows: Range<usize>,
    work: &mut [T],
    totals: &mut [T],
) {
    let (inner, mut abreast) = (extent.inner, extent.abreast().min(rows.len()));
    let work = &mut work[..abreast * inner];
    work.copy_from_slice(machine.evaluate(rows.start * inner..(rows.start + abreast) * inner));
    for row in rows.clone().step_by(abreast).skip(1) {
        fold.across(work, machine.evaluate(row * inner..rows.end.min(row + abreast) * inner));
    }
    while abreast > 1 {
        let (low, high) = work[..abreast * inner].split_at_mut(abreast.div_ceil(2) * inner);
        fold.across(low, high);
        abreast = abreast.div_ceil(2);
    }
    totals.copy_from_slice(&work[..inner]);
}
