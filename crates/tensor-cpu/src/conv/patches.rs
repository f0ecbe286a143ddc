//! Moves between planes of an image and a block of its patch matrix, which has a row for each channel and tap.

use std::ops::Range;

use super::geometry::{Geometry, Run};
use crate::simd::{Isa, Real, Simd, Vector, dispatch};

/// Which inputs some columns of the patch matrix hold, for any channel and image.
#[derive(Clone)]
pub(super) struct Pattern {
    taps: usize,
    plane: usize,
    step: usize,
    /// The row stride of the block.
    stride: usize,
    runs: Vec<Run>,
    /// The padding that runs pass over as if it were input, counted from the channel's first row.
    holes: Vec<usize>,
}

impl Pattern {
    /// Where the input is as wide as the output, the runs of neighbouring rows join into one, which is much faster.
    pub fn new(geometry: &Geometry, positions: Range<usize>, stride: usize) -> Pattern {
        const WIDEST_HOLE: usize = 8;
        let (step, mut runs, mut holes) = (geometry.window.stride[2], geometry.runs(positions), Vec::new());
        runs.dedup_by(|next, run| {
            if step > 1 || next.tap != run.tap || next.count == 0 || run.count == 0 {
                return false;
            }
            let (first, next_first) = (run.start + run.padding, next.start + next.padding);
            let hole = first + run.count..next_first;
            let joins = next.input + first == run.input + next_first && hole.len() <= WIDEST_HOLE;
            if joins {
                holes.extend(hole.map(|column| run.tap * stride + column));
                (run.count, run.length) = (next_first + next.count - first, run.length + next.length);
            }
            joins
        });
        Pattern { taps: geometry.taps(), plane: geometry.input_plane(), step, stride, runs, holes }
    }

    /// Fills its columns of `patches`. Up to a vector of zeros may be written after them.
    pub fn unfold<R: Real>(&self, isa: Isa, planes: &[R], patches: &mut [R]) {
        let channels = planes.chunks(self.plane).zip(patches.chunks_mut(self.taps * self.stride));
        dispatch!(isa, S => for (plane, rows) in channels {
            for run in &self.runs {
                unfold_run::<R, S>(run, self.step, plane, &mut rows[run.tap * self.stride + run.start..]);
            }
            self.holes.iter().for_each(|&hole| rows[hole] = R::ZERO);
        });
    }

    /// Adds each element of `patches` to the element of `planes` that `unfold` would take it from.
    pub fn fold<R: Real>(&self, isa: Isa, patches: &mut [R], planes: &mut [R]) {
        let channels = planes.chunks_mut(self.plane).zip(patches.chunks_mut(self.taps * self.stride));
        dispatch!(isa, S => for (plane, rows) in channels {
            self.holes.iter().for_each(|&hole| rows[hole] = R::ZERO);
            for run in &self.runs {
                let source = &rows[run.tap * self.stride + run.start + run.padding..][..run.count];
                fold_run::<R, S>(source, self.step, &mut plane[run.input..]);
            }
        });
    }
}

#[inline(always)]
fn unfold_run<R: Real, S: Simd>(run: &Run, step: usize, plane: &[R], target: &mut [R]) {
    let (lanes, zero) = (R::Vector::<S>::LANES, R::Vector::<S>::zero());
    let mut at = 0;
    while at < run.padding {
        zero.store(&mut target[at..]);
        at += lanes;
    }
    at = run.padding;
    if run.count > 0 {
        let source = &plane[run.input..=run.input + (run.count - 1) * step];
        if step == 1 {
            let whole = source.len() - source.len() % lanes;
            for (from, to) in source.chunks_exact(lanes).zip(target[at..][..whole].chunks_exact_mut(lanes)) {
                R::Vector::<S>::load(from).store(to);
            }
            at += whole;
            if whole < source.len() {
                R::Vector::<S>::load_partial(&source[whole..]).store(&mut target[at..]);
                at += lanes;
            }
        } else if step == 2 {
            let mut pairs = source.chunks_exact(2 * lanes);
            for pair in &mut pairs {
                R::Vector::<S>::load(pair).unzip(Vector::load(&pair[lanes..])).0.store(&mut target[at..]);
                at += lanes;
            }
            let (low, high) = pairs.remainder().split_at(pairs.remainder().len().min(lanes));
            R::Vector::<S>::load_partial(low).unzip(Vector::load_partial(high)).0.store(&mut target[at..]);
            at += lanes;
        } else {
            for (index, to) in target[at..][..run.count].iter_mut().enumerate() {
                *to = source[index * step];
            }
            at += run.count;
        }
    }
    while at < run.length {
        zero.store(&mut target[at..]);
        at += lanes;
    }
}

#[inline(always)]
fn fold_run<R: Real, S: Simd>(source: &[R], step: usize, target: &mut [R]) {
    let lanes = R::Vector::<S>::LANES;
    let mut done = 0;
    if step == 1 {
        done = source.len() - source.len() % lanes;
        for (terms, sums) in source.chunks_exact(lanes).zip(target[..done].chunks_exact_mut(lanes)) {
            (R::Vector::<S>::load(sums) + Vector::load(terms)).store(sums);
        }
    }
    // Lanes beyond the run add zeros, so whole vectors serve wherever the plane has room for them.
    while step <= 2 && done < source.len() && (done + lanes) * step <= target.len() {
        let (terms, target) = (R::Vector::<S>::load_partial(&source[done..]), &mut target[done * step..]);
        if step == 1 {
            (R::Vector::<S>::load(target) + terms).store(target);
        } else {
            let (low, high) = terms.zip(Vector::zero());
            (R::Vector::<S>::load(target) + low).store(target);
            (R::Vector::<S>::load(&target[lanes..]) + high).store(&mut target[lanes..]);
        }
        done += lanes;
    }
    while done < source.len() {
        target[done * step] += source[done];
        done += 1;
    }
}
