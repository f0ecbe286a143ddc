//! Moves between planes of an image and a block of its patch matrix, which has a row for each channel and tap.

use super::geometry::{Geometry, Run};
use crate::simd::{Isa, Real, Simd, Vector, dispatch};

/// Fills the columns of `patches` that `runs` cover. Up to a vector of zeros may be written after them.
pub(super) fn unfold<R: Real>(
    isa: Isa,
    geometry: &Geometry,
    runs: &[Run],
    planes: &[R],
    patches: &mut [R],
    stride: usize,
) {
    let (step, channel_stride) = (geometry.window.stride[2], geometry.taps() * stride);
    dispatch!(isa, S => for (plane, rows) in planes.chunks(geometry.input_plane()).zip(patches.chunks_mut(channel_stride)) {
        for run in runs {
            unfold_run::<R, S>(run, step, plane, &mut rows[run.tap * stride + run.start..]);
        }
    });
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

/// Adds each element of `patches` to the element of `planes` that [`unfold`] would take it from.
pub(super) fn fold<R: Real>(
    isa: Isa,
    geometry: &Geometry,
    runs: &[Run],
    patches: &[R],
    stride: usize,
    planes: &mut [R],
) {
    let (step, channel_stride) = (geometry.window.stride[2], geometry.taps() * stride);
    dispatch!(isa, S => for (plane, rows) in planes.chunks_mut(geometry.input_plane()).zip(patches.chunks(channel_stride)) {
        for run in runs {
            let source = &rows[run.tap * stride + run.start + run.padding..][..run.count];
            fold_run::<R, S>(source, step, &mut plane[run.input..]);
        }
    });
}

#[inline(always)]
fn fold_run<R: Real, S: Simd>(source: &[R], step: usize, target: &mut [R]) {
    let lanes = R::Vector::<S>::LANES;
    let mut done = 0;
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
