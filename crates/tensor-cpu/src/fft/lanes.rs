//! Fourier transforms of short signals, one in each lane of a vector.

#![allow(unsafe_code)]

use std::f64::consts::TAU;

use tensor_core::Result;
use tensor_core::backend::{Fourier, FourierKind};

use super::long::Twiddles;
use super::stockham::{self, Point, Signals};
use crate::Cpu;
use crate::simd::{MAX_LANES, Real, Vector, dispatch};
use crate::threads::Disjoint;

/// The two buffers of a task then fit a core's second cache.
pub(super) const LONGEST: usize = 4096;
/// Enough samples to pay for a task.
const TASK_SAMPLES: usize = 1 << 14;

pub(super) struct Batch<'a, T> {
    pub fourier: Fourier,
    pub signals: usize,
    /// How many signals are interleaved, in the source and in the target. If both are several, they are equal.
    pub inner: [usize; 2],
    /// What multiplies the results.
    pub twiddles: Option<&'a Twiddles<T>>,
}

struct Job<'a, T> {
    fourier: Fourier,
    points: usize,
    inner: [usize; 2],
    twiddles: Option<&'a Twiddles<T>>,
    /// `exp(-2 pi i k / length)`.
    roots: Vec<[T; 2]>,
    source: &'a [T],
    target: Disjoint<'a, T>,
    /// The floats of signals that are interleaved, in the source and in the target.
    sizes: [usize; 2],
}

impl<T: Real> Batch<'_, T> {
    pub fn transform(self, cpu: &Cpu, source: &[T], target: &mut [T]) -> Result<()> {
        let Batch { fourier, signals, inner, twiddles } = self;
        let (length, points, widest) = (fourier.length, super::points(fourier), inner[0].max(inner[1]));
        let root = |k: usize| <[f64; 2]>::from((-TAU * k as f64 / length as f64).sin_cos()).map(T::from_f64);
        let roots = (0..length).map(root).map(|[sine, cosine]| [cosine, sine]).collect();
        let sizes = [source.len() / signals * inner[0], target.len() / signals * inner[1]];
        let job = Job { fourier, points, inner, twiddles, roots, sizes, source, target: Disjoint::new(target) };
        let per_task = (TASK_SAMPLES / length)
            .next_multiple_of(MAX_LANES)
            .max(MAX_LANES)
            .next_multiple_of(if widest < 4 * MAX_LANES { widest } else { 1 });
        cpu.threads.try_for_each(signals.div_ceil(per_task), |task| {
            let mut scratch = cpu.scratch::<T>(4 * (points + 1 + MAX_LANES) * MAX_LANES)?;
            let own = task * per_task..signals.min((task + 1) * per_task);
            dispatch!(cpu.isa, S => job.run::<T::Vector<S>>(own, &mut scratch));
            Ok(())
        })
    }
}

impl<T: Real> Job<'_, T> {
    #[inline(always)]
    fn run<V: Vector<Scalar = T>>(&self, mut signals: std::ops::Range<usize>, scratch: &mut [T]) {
        let (front, back) = scratch.split_at_mut(scratch.len() / 2);
        let (mut front, mut back) = (Signals::<V>::new(front), Signals::<V>::new(back));
        while !signals.is_empty() {
            // The signals of a group are neighbours in memory.
            let inner = self.inner[0].max(self.inner[1]);
            let neighbours = if inner == 1 { V::LANES } else { inner - signals.start % inner };
            let count = signals.len().min(neighbours).min(V::LANES);
            self.load(signals.start, count, &mut front);
            let kind = self.fourier.kind;
            if let FourierKind::ToReal { interior } = kind {
                self.merge_halves(&front, &mut back, interior);
                std::mem::swap(&mut front, &mut back);
            }
            let is_inverse = matches!(kind, FourierKind::Inverse | FourierKind::ToReal { .. });
            stockham::transform(&mut front, &mut back, self.points, &self.roots, is_inverse);
            if let FourierKind::FromReal { interior } = kind {
                self.split_halves(&front, &mut back, interior);
                std::mem::swap(&mut front, &mut back);
            }
            if let Some(twiddles) = self.twiddles {
                twiddles.apply(signals.start % inner, &mut front);
            }
            self.store(signals.start, count, &front);
            signals.start += count;
        }
    }

    /// Where a signal starts, in the source or the target.
    #[inline(always)]
    fn start(&self, signal: usize, side: usize) -> usize {
        signal / self.inner[side] * self.sizes[side] + 2 * (signal % self.inner[side])
    }

    #[inline(always)]
    fn load<V: Vector<Scalar = T>>(&self, first: usize, count: usize, signals: &mut Signals<'_, V>) {
        let (source, size) = (&self.source[self.start(first, 0)..], self.sizes[0]);
        if self.inner[0] > 1 {
            for point in 0..self.points {
                let pairs = &source[2 * point * self.inner[0]..][..2 * count];
                let (re, im) = V::load_partial(pairs).unzip(V::load_partial(&pairs[V::LANES.min(2 * count)..]));
                signals.set(point, Point { re, im });
            }
            return;
        }
        for column in (0..size).step_by(V::LANES) {
            let mut block = [V::zero(); MAX_LANES];
            for (row, vector) in block.iter_mut().enumerate().take(V::LANES) {
                // A lane without a signal repeats the last, and is never stored.
                *vector = V::load_partial(&source[row.min(count - 1) * size + column..]);
            }
            V::transpose(&mut block);
            for (offset, vector) in block.iter().enumerate().take(V::LANES) {
                signals.set_float(column + offset, *vector);
            }
        }
    }

    #[inline(always)]
    fn store<V: Vector<Scalar = T>>(&self, first: usize, count: usize, signals: &Signals<'_, V>) {
        let (start, size, scale) = (self.start(first, 1), self.sizes[1], V::constant(self.fourier.scale));
        if self.inner[1] > 1 {
            for point in 0..self.points {
                let (at, Point { re, im }) = (start + 2 * point * self.inner[1], signals.get(point));
                // SAFETY: these are elements of the task's own signals.
                let pairs = unsafe { self.target.slice(at..at + 2 * count) };
                let (low, high) = (re * scale).zip(im * scale);
                low.store_partial(pairs);
                high.store_partial(&mut pairs[V::LANES.min(2 * count)..]);
            }
            return;
        }
        // SAFETY: these rows are the task's own signals.
        let rows = unsafe { self.target.slice(start..start + count * size) };
        for column in (0..size).step_by(V::LANES) {
            let mut block = [V::zero(); MAX_LANES];
            for (offset, vector) in block.iter_mut().enumerate().take(V::LANES) {
                *vector = signals.float(column + offset) * scale;
            }
            V::transpose(&mut block);
            for (row, vector) in block.iter().enumerate().take(V::LANES) {
                if row < count {
                    vector.store_partial(&mut rows[row * size + column..(row + 1) * size]);
                }
            }
        }
    }

    /// From the transform of the even samples plus `i` times the odd ones, to the bins of the real signal.
    #[inline(always)]
    fn split_halves<V: Vector<Scalar = T>>(&self, from: &Signals<'_, V>, to: &mut Signals<'_, V>, interior: f64) {
        let (half, first, weight) = (self.points, from.get(0), V::constant(interior / 2.0));
        to.set(0, Point { re: first.re + first.im, im: V::zero() });
        to.set(half, Point { re: first.re - first.im, im: V::zero() });
        for bin in 1..=half / 2 {
            let (own, mirrored) = (from.get(bin).scaled(weight), from.get(half - bin).conjugate().scaled(weight));
            let (even, odd) = (own + mirrored, (own - mirrored).over_i().times(self.roots[bin]));
            to.set(bin, even + odd);
            to.set(half - bin, (even - odd).conjugate());
        }
    }

    /// The reverse. The first and the last bin count as real.
    #[inline(always)]
    fn merge_halves<V: Vector<Scalar = T>>(&self, from: &Signals<'_, V>, to: &mut Signals<'_, V>, interior: f64) {
        let (half, weight) = (self.points, V::constant(interior / 2.0));
        let (first, last) = (from.get(0).re, from.get(half).re);
        to.set(0, Point { re: first + last, im: first - last });
        for bin in 1..=half / 2 {
            let (own, mirrored) = (from.get(bin).scaled(weight), from.get(half - bin).conjugate().scaled(weight));
            let [cosine, sine] = self.roots[bin];
            let (even, odd) = (own + mirrored, (own - mirrored).times([cosine, -sine]).over_i());
            to.set(bin, even - odd);
            to.set(half - bin, (even + odd).conjugate());
        }
    }
}
