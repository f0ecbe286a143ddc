//! A long signal as a matrix, whose columns and then rows are transformed: Cooley and Tukey's split.

use std::f64::consts::TAU;

use tensor_core::Result;
use tensor_core::backend::{Fourier, FourierKind};

use super::lanes::{Batch, LONGEST};
use super::stockham::{Point, Signals};
use crate::Cpu;
use crate::complex_product::times;
use crate::simd::{MAX_LANES, Real, Vector, dispatch};

/// The bins of a real signal that a task finds.
const TASK_BINS: usize = 1 << 12;

/// The rows and the columns, if both are short enough.
pub(super) fn factors(points: usize) -> Option<[usize; 2]> {
    let rows = (2..=points.isqrt().min(LONGEST)).rfind(|&rows| points.is_multiple_of(rows))?;
    (points / rows <= LONGEST).then_some([rows, points / rows])
}

/// Roots of unity as products from two short tables, since a sine for each would take longer than the transform.
struct Roots {
    fine: Vec<[f64; 2]>,
    coarse: Vec<[f64; 2]>,
}

impl Roots {
    /// `exp(sign 2 pi i k / period)`
    fn new(period: usize, sign: f64) -> Roots {
        let root = |k: usize| (sign * TAU * k as f64 / period as f64).sin_cos();
        let root = |k: usize| [root(k).1, root(k).0];
        let step = period.isqrt().next_power_of_two();
        Roots { fine: (0..step).map(root).collect(), coarse: (0..period).step_by(step).map(root).collect() }
    }

    /// `k` is under the period.
    #[inline(always)]
    fn at<T: Real>(&self, k: usize) -> [T; 2] {
        let [re, im] = times(self.fine[k & (self.fine.len() - 1)], self.coarse[k >> self.fine.len().trailing_zeros()]);
        [T::from_f64(re), T::from_f64(im)]
    }
}

/// The root for the product of its row and its column, which each element gets between the two steps.
pub(super) struct Twiddles<T> {
    roots: Roots,
    /// For each row, the real and the imaginary parts of the first columns' roots.
    lanes: Vec<[[T; MAX_LANES]; 2]>,
}

impl<T: Real> Twiddles<T> {
    fn new([rows, columns]: [usize; 2], sign: f64) -> Self {
        let (roots, mut lanes) = (Roots::new(rows * columns, sign), vec![[[T::ZERO; MAX_LANES]; 2]; rows]);
        for (row, [re, im]) in lanes.iter_mut().enumerate() {
            for column in 0..columns.min(MAX_LANES) {
                [re[column], im[column]] = roots.at(row * column);
            }
        }
        Twiddles { roots, lanes }
    }

    /// Multiplies the columns from `first` on.
    #[inline(always)]
    pub fn apply<V: Vector<Scalar = T>>(&self, first: usize, columns: &mut Signals<'_, V>) {
        for (row, [re, im]) in self.lanes.iter().enumerate() {
            let (root, value) =
                (Point { re: V::load(re), im: V::load(im) }.times(self.roots.at(row * first)), columns.get(row));
            let re = value.im.neg_mul_add(root.im, value.re * root.re);
            columns.set(row, Point { re, im: value.re.mul_add(root.im, value.im * root.re) });
        }
    }
}

pub(super) fn transform<T: Real>(
    cpu: &Cpu,
    fourier: Fourier,
    factors @ [rows, columns]: [usize; 2],
    signals: usize,
    source: &[T],
    target: &mut [T],
) -> Result<()> {
    let (points, mut between) = (rows * columns, cpu.scratch::<T>(2 * signals * rows * columns)?);
    let is_inverse = matches!(fourier.kind, FourierKind::Inverse | FourierKind::ToReal { .. });
    let (kind, sign) = if is_inverse { (FourierKind::Inverse, 1.0) } else { (FourierKind::Forward, -1.0) };
    let twiddles = Twiddles::new(factors, sign);
    let first = Fourier { kind, length: rows, scale: 1.0 };
    let first = Batch { fourier: first, signals: signals * columns, inner: [columns; 2], twiddles: Some(&twiddles) };
    let second = Fourier { kind, length: columns, scale: fourier.scale };
    let second = Batch { fourier: second, signals: signals * rows, inner: [1, rows], twiddles: None };
    // The target has room for the packed signals, so one buffer beside it is enough.
    match fourier.kind {
        FourierKind::FromReal { interior } => {
            let halfway = &mut target[..between.len()];
            first.transform(cpu, source, halfway)?;
            second.transform(cpu, halfway, &mut between)?;
            repack(cpu, points, sign, interior, &between, target);
        }
        FourierKind::ToReal { interior } => {
            repack(cpu, points, sign, interior, source, target);
            first.transform(cpu, target, &mut between)?;
            second.transform(cpu, &between, target)?;
        }
        _ => {
            first.transform(cpu, source, &mut between)?;
            second.transform(cpu, &between, target)?;
        }
    }
    Ok(())
}

/// From the transforms of the even samples plus `i` times the odd ones to the bins of the real signals, or with a
/// positive `sign` the reverse.
fn repack<T: Real>(cpu: &Cpu, half: usize, sign: f64, interior: f64, source: &[T], target: &mut [T]) {
    /// Neighbouring bins share a factor of their roots.
    const RUN: usize = 64;
    let (from, to) = if sign < 0.0 { (half, half + 1) } else { (half + 1, half) };
    let (source, roots, weight) = (source.as_chunks::<2>().0, Roots::new(2 * half, sign), T::from_f64(interior / 2.0));
    let turns: [[T; 2]; RUN] = std::array::from_fn(|k| times(roots.at(k), [T::ZERO, T::from_f64(sign)]));
    cpu.threads.for_each_chunk(target.as_chunks_mut::<2>().0, TASK_BINS, |task, mut results| {
        let mut index = task * TASK_BINS;
        dispatch!(cpu.isa, S => while !results.is_empty() {
            let (signal, bin) = (&source[index / to * from..][..from], index % to);
            let count = if bin % half == 0 { 1 } else { (half - bin).min(RUN).min(results.len()) };
            let (own, rest) = std::mem::take(&mut results).split_at_mut(count);
            let [re, im] = signal[0];
            match bin {
                0 if sign > 0.0 => own[0] = [re + signal[half][0], re - signal[half][0]],
                0 => own[0] = [re + im, T::ZERO],
                _ if bin == half => own[0] = [re - im, T::ZERO],
                _ => {
                    let (root, mirrored) = (roots.at(bin), signal[half - bin + 1 - count..=half - bin].iter().rev());
                    for (((result, &[a, b]), &[c, d]), &turn) in own.iter_mut().zip(&signal[bin..]).zip(mirrored).zip(&turns) {
                        let [re, im] = times([a - c, b + d], times(root, turn));
                        *result = [(a + c + re) * weight, (b - d + im) * weight];
                    }
                }
            }
            (index, results) = (index + count, rest);
        });
    });
}
