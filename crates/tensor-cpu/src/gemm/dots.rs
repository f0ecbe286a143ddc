//! Dot products of a few rows with many lines, such as a `Linear` weight's, which are read once and widened in registers.
//!
//! Each product is summed in a vector of its own, in one order, whatever tile it is in. So its bits depend on its row and
//! its line alone.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use super::{Matrix, copied, even_step, padded, pieces};
use crate::simd::{Float, Isa, MAX_LANES, Real, Simd, Vector, VectorOf, dispatch, prefetch, select_isa};

/// The sums of the largest tile. With a row and three lines, they fill AVX2's registers.
const TILE_SUMS: usize = 12;
const TILE_ROWS: usize = 4;
/// A multiple of the lines of every tile.
pub(super) const LINE_UNIT: usize = 12;
/// A multiple of the terms that one step takes, on every instruction set.
const TERM_UNIT: usize = 2 * MAX_LANES;
/// The most terms that are summed in one pass, which bounds the rounding error.
const DEPTH: usize = 4096;
/// A stream fetches whole lines ahead, and this much at least, which covers the latency of memory.
const AHEAD_BYTES: usize = 1024;

/// Rows that are widened, padded with zeros to whole steps, and in the order in which a line's terms are loaded.
#[derive(Clone, Copy)]
pub(crate) struct Arranged<'a, R>(Matrix<'a, R>);

impl<'a, R: Real> Arranged<'a, R> {
    /// The elements that rows of this shape take.
    pub fn length([rows, depth]: [usize; 2]) -> usize {
        rows * Self::stride(depth)
    }

    fn stride(depth: usize) -> usize {
        padded::<R>(depth.next_multiple_of(TERM_UNIT))
    }

    /// For lines of `W`.
    pub fn write<T: Float<Real = R>, W: Float>(isa: Isa, rows: Matrix<'_, T>, buffer: &mut [R]) {
        let ([count, depth], stride) = (rows.shape, Self::stride(rows.shape[1]));
        copied(isa, rows, buffer, stride);
        dispatch!(isa, S => for row in buffer.chunks_exact_mut(stride).take(count) {
            row[depth..].fill(R::ZERO);
            let lanes = R::Vector::<S>::LANES;
            for pair in row.chunks_exact_mut(2 * lanes).filter(|_| W::SPACING == 2) {
                let (even, odd) = R::Vector::<S>::load(pair).unzip(Vector::load(&pair[lanes..]));
                even.store(pair);
                odd.store(&mut pair[lanes..]);
            }
        });
    }

    /// Some of the rows that [`Arranged::write`] has left in `buffer`.
    pub fn read(buffer: &'a [R], rows: Range<usize>, depth: usize) -> Self {
        let shape = [rows.end, depth.next_multiple_of(TERM_UNIT)];
        Arranged(Matrix::row_major(buffer, shape, Self::stride(depth)).rows(rows))
    }
}

/// Sets the contiguous `sums` to `rows @ lines^T`. Each line is dense.
pub(crate) fn dots<T: Float>(isa: Isa, rows: Arranged<'_, T::Real>, lines: Matrix<'_, T>, sums: &mut [T::Real]) {
    let ([count, depth], rows) = (lines.shape, rows.0);
    assert!(lines.has_dense_rows() && rows.shape[1] >= depth.next_multiple_of(TERM_UNIT));
    sums.fill(Real::ZERO);
    let product = Dots { rows, lines, ahead: AHEAD_BYTES.div_ceil(depth * size_of::<T>()) * lines.strides[0] };
    let sums = &mut sums[..rows.shape[0] * count];
    // Several streams are faster than one, and one or two rows leave registers for a fourth.
    select_isa!(isa, S => match rows.shape[0] {
        1 => product.sweep(4, sums, |tile, sums| tile.add_to::<S, 1, 4>(sums)),
        2 => product.sweep(4, sums, |tile, sums| tile.add_to::<S, 2, 4>(sums)),
        _ => product.sweep(3, sums, |tile, sums| match tile.rows.shape[0] {
            2 => tile.add_to::<S, 2, 3>(sums),
            3 => tile.add_to::<S, 3, 3>(sums),
            _ => tile.add_to::<S, TILE_ROWS, 3>(sums),
        }),
    });
}

struct Dots<'a, T: Float> {
    rows: Matrix<'a, T::Real>,
    lines: Matrix<'a, T>,
    /// How many elements ahead of its place a stream fetches.
    ahead: usize,
}

/// Some rows, and a line from each stream.
struct DotTile<'a, T: Float> {
    rows: Matrix<'a, T::Real>,
    /// All of them. The tile has `first`, `first + per_stream`, and so on; one past the end repeats the last.
    lines: Matrix<'a, T>,
    first: usize,
    per_stream: usize,
    /// The bytes past the start of a line that are fetched meanwhile.
    fetched: usize,
    /// The tiles that take turns on these lines. Each fetches its share, so that memory is never idle.
    turns: usize,
}

impl<'a, T: Float> Dots<'a, T> {
    #[inline(always)]
    fn sweep(&self, streams: usize, sums: &mut [T::Real], add: impl Fn(&DotTile<'a, T>, &mut [T::Real])) {
        let (row_count, [count, depth]) = (self.rows.shape[0], self.lines.shape);
        let (per_stream, turns) = (count.div_ceil(streams), row_count.div_ceil(TILE_ROWS));
        let (fewest, longer, step) = (row_count / turns, row_count % turns, even_step(depth, DEPTH, TERM_UNIT));
        for first in 0..per_stream {
            for terms in pieces(0..depth, step) {
                let (lines, mut row) = (self.lines.columns(terms.clone()), 0);
                for turn in 0..turns {
                    let own = row..row + fewest + usize::from(turn < longer);
                    let rows = self.rows.block(own.clone(), terms.start..terms.end.next_multiple_of(TERM_UNIT));
                    let fetched = (self.ahead + turn * terms.len() / turns) * size_of::<T>();
                    add(&DotTile { rows, lines, first, per_stream, fetched, turns }, &mut sums[row * count..]);
                    row = own.end;
                }
            }
        }
    }
}

impl<T: Float> DotTile<'_, T> {
    #[inline(never)]
    fn add_to<S: Simd, const ROWS: usize, const LINES: usize>(&self, sums: &mut [T::Real]) {
        S::vectorize(
            #[inline(always)]
            move || {
                let (dots, count) = (lane_sums(self.totals::<S, ROWS, LINES>().as_flattened()), self.lines.shape[0]);
                for line in 0..LINES {
                    let number = self.first + line * self.per_stream;
                    for row in 0..if number < count { ROWS } else { 0 } {
                        sums[row * count + number] += dots[row * LINES + line];
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn totals<S: Simd, const ROWS: usize, const LINES: usize>(&self) -> [[VectorOf<T, S>; LINES]; ROWS] {
        let (step, [count, depth]) = (T::SPACING * VectorOf::<T, S>::LANES, self.lines.shape);
        let (mut rows, mut lines) = ([&self.rows.data[..0]; ROWS], [&self.lines.data[..0]; LINES]);
        for (number, row) in rows.iter_mut().enumerate() {
            *row = &self.rows.row(number)[..depth.next_multiple_of(step)];
        }
        for (stream, line) in lines.iter_mut().enumerate() {
            *line = &self.lines.data[(self.first + stream * self.per_stream).min(count - 1) * self.lines.strides[0]..];
        }
        // A step may read an element past its own, which the last line of a buffer lacks.
        let readable = depth.min(lines[LINES - 1].len() + 1 - T::SPACING);
        let (whole, advance) = (readable - readable % step, (step * size_of::<T>()).div_ceil(self.turns));
        let (mut totals, mut fetched, mut at) = ([[Vector::zero(); LINES]; ROWS], self.fetched, 0);
        while at < whole {
            for line in lines {
                prefetch(line.as_ptr().wrapping_byte_add(fetched));
            }
            // SAFETY: the rows reach `depth`, and no line is shorter than the last, which has `SPACING - 1` elements
            // after `whole`.
            unsafe { add_step::<T, S, ROWS, LINES>(rows, at, lines, at, &mut totals) };
            (at, fetched) = (at + step, fetched + advance);
        }
        if whole < depth {
            let mut ends = [[T::zeroed(); TERM_UNIT + 1]; LINES];
            for (end, line) in ends.iter_mut().zip(&mut lines) {
                end[..depth - whole].copy_from_slice(&line[whole..depth]);
                *line = end;
            }
            // SAFETY: the rows were padded to whole steps, and the ends are longer than a step.
            unsafe { add_step::<T, S, ROWS, LINES>(rows, whole, lines, 0, &mut totals) };
        }
        totals
    }
}

/// Adds the products of `SPACING * LANES` terms.
///
/// # Safety
///
/// The rows must have so many from `row_at` on, and the lines `SPACING - 1` more from `line_at` on.
#[inline(always)]
unsafe fn add_step<T: Float, S: Simd, const ROWS: usize, const LINES: usize>(
    rows: [&[T::Real]; ROWS],
    row_at: usize,
    lines: [&[T]; LINES],
    line_at: usize,
    totals: &mut [[VectorOf<T, S>; LINES]; ROWS],
) {
    let lanes = VectorOf::<T, S>::LANES;
    // Loading again one element later, rather than masking, saves the register that the mask would take.
    for shift in 0..T::SPACING {
        let mut factors = [VectorOf::<T, S>::zero(); LINES];
        for line in 0..LINES {
            // SAFETY: the caller's promise.
            let terms = unsafe { slice::from_raw_parts(lines[line].as_ptr().add(line_at + shift), T::SPACING * lanes) };
            factors[line] = T::load_spaced::<S>(terms);
        }
        for row in 0..ROWS {
            // SAFETY: the caller's promise.
            let terms = unsafe { VectorOf::<T, S>::read(rows[row].as_ptr().add(row_at + shift * lanes)) };
            for line in 0..LINES {
                totals[row][line] = terms.mul_add(factors[line], totals[row][line]);
            }
        }
    }
}

/// The sum of each vector's lanes, in a balanced tree. Adding neighbours in two vectors at once halves their number.
#[inline(always)]
fn lane_sums<V: Vector>(vectors: &[V]) -> [V::Scalar; MAX_LANES] {
    let (mut left, mut count) = ([V::zero(); TILE_SUMS + 1], vectors.len());
    left[..count].copy_from_slice(vectors);
    for _ in 0..V::LANES.ilog2() {
        left[count] = V::zero();
        count = count.div_ceil(2);
        for index in 0..count {
            let (even, odd) = left[2 * index].unzip(left[2 * index + 1]);
            left[index] = even + odd;
        }
    }
    let mut sums = [Real::ZERO; MAX_LANES];
    for (index, vector) in left[..count].iter().enumerate() {
        vector.store(&mut sums[index * V::LANES..]);
    }
    sums
}
