//! The innermost kernel of products, convolutions and attention: a tile of the output, summed in registers.
//!
//! It broadcasts single elements of the left operand, which therefore may have any strides and needs no packing. A
//! strip of left rows stays in the first-level cache while the right operand's panels stream past from the second.

#![allow(unsafe_code)]

use std::ops::Range;
use std::{ptr, slice};

use super::{Matrix, MatrixMut, Panels};
use crate::simd::{CACHE_LINE, Isa, Real, Simd, Vector, prefetch, select_isa};

/// The shape of the largest tile.
#[derive(Clone, Copy)]
pub(crate) struct Tile {
    pub lanes: usize,
    pub columns: usize,
}

impl Tile {
    /// A WebAssembly engine loads all of a step's operands before it multiplies, so it needs registers for them too: V8
    /// gives 34 GFLOP/s with four rows, and 25 with six.
    pub const ROWS: usize = if cfg!(target_arch = "wasm32") { 4 } else { 6 };
    /// For the last rows. Four are the fewest that keep two multipliers with a latency of four cycles busy.
    pub const SHORT_ROWS: usize = Tile::ROWS - 2;
    /// The most vectors in a row, on any instruction set.
    pub const MAX_VECTORS: usize = 4;

    /// Three quarters of the registers hold sums.
    #[inline(always)]
    pub const fn new<R: Real, S: Simd>() -> Tile {
        let lanes = R::Vector::<S>::LANES;
        Tile { lanes, columns: S::REGISTERS / 8 * lanes }
    }

    #[inline]
    pub fn of<R: Real>(isa: Isa) -> Tile {
        select_isa!(isa, S => Tile::new::<R, S>())
    }
}

/// `output = alpha * product + bias + beta * output`. If `beta` is 0, the output is not read.
#[derive(Clone, Copy)]
pub(crate) struct Update<'a, R> {
    pub alpha: R,
    pub beta: R,
    pub bias: Bias<'a, R>,
}

#[derive(Clone, Copy)]
pub(crate) enum Bias<'a, R> {
    None,
    PerRow(&'a [R]),
    PerColumn(&'a [R]),
}

impl<R: Real> Update<'_, R> {
    pub const ASSIGN: Self = Update { alpha: R::ONE, beta: R::ZERO, bias: Bias::None };
    pub const ADD: Self = Update { alpha: R::ONE, beta: R::ONE, bias: Bias::None };

    /// This update for the first part of a long sum, and one that adds to it for the other parts.
    #[inline]
    pub fn for_part(self, first: bool) -> Self {
        if first { self } else { Update { alpha: self.alpha, ..Self::ADD } }
    }

    #[inline]
    pub fn for_rows(self, rows: Range<usize>) -> Self {
        if let Bias::PerRow(bias) = self.bias { Update { bias: Bias::PerRow(&bias[rows]), ..self } } else { self }
    }
}

/// Updates `output`, which has dense rows, with `left @ right`. Each element is summed in order, on its own, so its
/// value does not depend on how a larger product was cut into rows and columns.
pub(crate) fn multiply<R: Real>(
    isa: Isa,
    left: Matrix<'_, R>,
    right: Panels<'_, R>,
    mut output: MatrixMut<'_, R>,
    update: Update<'_, R>,
) {
    let block = checked(isa, left, right, &mut output, update);
    // SAFETY: the operands are checked, and still borrowed.
    select_isa!(isa, S => unsafe { block.multiply::<S>() });
}

/// As [`multiply`], where each element of the operands holds the bits of two `bf16` terms.
pub(super) fn multiply_pairs<R: Real>(
    isa: Isa,
    left: Matrix<'_, R>,
    right: Panels<'_, R>,
    mut output: MatrixMut<'_, R>,
    update: Update<'_, R>,
) {
    assert!(isa.multiplies_pairs());
    let _block = checked(isa, left, right, &mut output, update);
    #[cfg(all(target_arch = "x86_64", not(doubled_avx2)))]
    // SAFETY: as in `multiply`, and the processor has the instruction.
    unsafe {
        _block.multiply::<crate::simd::avx512::Avx512Pairs>();
    }
}

/// Panics unless the operands are as [`TileOperands`] requires.
#[inline(always)]
fn checked<R: Real>(
    isa: Isa,
    left: Matrix<'_, R>,
    right: Panels<'_, R>,
    output: &mut MatrixMut<'_, R>,
    update: Update<'_, R>,
) -> TileOperands<R> {
    let ([rows, depth], columns, tile) = (left.shape, right.shape[1], Tile::of::<R>(isa));
    assert!(depth > 0 && columns > 0 && right.shape[0] == depth);
    assert!(output.shape() == [rows, columns] && output.has_dense_rows());
    let last_panel = (columns - 1) >> tile.columns.ilog2();
    let last_width = (columns - last_panel * tile.columns + tile.lanes - 1) & !(tile.lanes - 1);
    assert!(last_panel == 0 || right.panel_stride >= tile.columns);
    assert!(last_panel * right.panel_stride + (depth - 1) * right.row_stride + last_width <= right.data.len());
    let (row_bias, column_bias) = match update.bias {
        Bias::None => (ptr::null(), ptr::null()),
        Bias::PerRow(bias) => (bias[..rows].as_ptr(), ptr::null()),
        Bias::PerColumn(bias) => (ptr::null(), bias[..columns].as_ptr()),
    };
    TileOperands {
        left: left.checked_start(),
        left_strides: left.strides,
        right: right.data.as_ptr(),
        right_stride: right.row_stride,
        panel_stride: right.panel_stride,
        output: output.start(),
        output_stride: output.strides()[0],
        rows,
        depth,
        columns,
        alpha: update.alpha,
        beta: update.beta,
        row_bias,
        column_bias,
    }
}

/// The operands of [`multiply`]. All that the sizes and strides describe is readable, the right operand up to the end
/// of each row's last vector, and the output is writable. A bias may be null.
#[derive(Clone, Copy)]
struct TileOperands<R> {
    left: *const R,
    left_strides: [usize; 2],
    right: *const R,
    right_stride: usize,
    panel_stride: usize,
    output: *mut R,
    output_stride: usize,
    rows: usize,
    depth: usize,
    columns: usize,
    alpha: R,
    beta: R,
    row_bias: *const R,
    column_bias: *const R,
}

/// Where a tile lies in the output.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    rows: usize,
    column: usize,
}

impl<R: Real> TileOperands<R> {
    /// # Safety
    ///
    /// The block must be as its type says, here and below.
    unsafe fn multiply<S: Simd>(&self) {
        let mut row = 0;
        while row < self.rows {
            // Two short strips are faster than a full one and a nearly empty one.
            let remaining = self.rows - row;
            let short = remaining.div_ceil(Tile::SHORT_ROWS) == remaining.div_ceil(Tile::ROWS);
            let rows = remaining.min(if short { Tile::SHORT_ROWS } else { Tile::ROWS });
            // SAFETY: these rows exist.
            unsafe {
                if short {
                    self.strip::<S, { Tile::SHORT_ROWS }>(row, rows);
                } else {
                    self.strip::<S, { Tile::ROWS }>(row, rows);
                }
            }
            row += rows;
        }
    }

    #[inline(always)]
    unsafe fn strip<S: Simd, const ROWS: usize>(&self, row: usize, rows: usize) {
        let Tile { lanes, columns: width } = Tile::new::<R, S>();
        // A last panel with fewer vectors gets a narrower kernel.
        let vectors = self.columns.div_ceil(lanes);
        let (panels, rest) = (vectors / (width / lanes), vectors % (width / lanes));
        let (first, last) = (&Place { row, rows, column: 0 }, &Place { row, rows, column: panels * width });
        // SAFETY: each call covers vectors that hold at least one column.
        unsafe {
            if const { S::REGISTERS < 32 } {
                self.tiles::<S, ROWS, 2>(first, panels);
            } else {
                self.tiles::<S, ROWS, 4>(first, panels);
                match rest {
                    2 => self.tiles::<S, ROWS, 2>(last, 1),
                    3 => self.tiles::<S, ROWS, 3>(last, 1),
                    _ => {}
                }
            }
            if rest == 1 {
                self.tiles::<S, ROWS, 1>(last, 1);
            }
        }
    }

    /// Computes `count` tiles side by side. Rows beyond `place.rows` repeat the last one, and are not stored.
    #[inline(never)]
    unsafe fn tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, place: &Place, count: usize) {
        let Tile { lanes, columns: width } = Tile::new::<R, S>();
        S::vectorize(
            #[inline(always)]
            move || {
                // Copies, which the compiler knows that the stores cannot change.
                let (block, mut place) = (*self, *place);
                let mut offsets = [0; ROWS];
                for (row, offset) in offsets.iter_mut().enumerate() {
                    *offset = row.min(place.rows - 1) * block.left_strides[0];
                }
                for _ in 0..count {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let sums = block.sum::<S, ROWS, VECTORS>(place, offsets);
                        if place.column + VECTORS * lanes <= block.columns {
                            block.store::<S, ROWS, VECTORS>(place, sums);
                        } else {
                            let spilled = sums;
                            self.store_edge::<S>(place, spilled.as_flattened(), VECTORS);
                        }
                    }
                    place.column += width;
                }
            },
        );
    }

    /// `offsets` are those of the strip's rows in the left operand.
    #[inline(always)]
    unsafe fn sum<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        place: Place,
        offsets: [usize; ROWS],
    ) -> [[R::Vector<S>; VECTORS]; ROWS] {
        let Tile { lanes, columns: width } = Tile::new::<R, S>();
        let ([row_stride, left_step], right_step) = (self.left_strides, self.right_stride);
        let panel = place.column / width;
        for row in place.row..place.row + ROWS {
            prefetch(self.output.wrapping_add(row * self.output_stride + place.column + width - 1));
        }
        let mut left = self.left.wrapping_add(place.row * row_stride);
        let mut right = self.right.wrapping_add(panel * self.panel_stride);
        // The last two tiles each fetch half of the next strip, which may be a weight far out in memory. Any sooner, and
        // it would crowd this strip out of the cache.
        let ahead = (ROWS + panel % 2 * (ROWS / 2)) * row_stride;
        let stretch = if place.column + 2 * width < self.columns { self.depth } else { CACHE_LINE / size_of::<R>() };
        let mut sums = [[R::Vector::<S>::zero(); VECTORS]; ROWS];
        let mut remaining = self.depth;
        while remaining > 0 {
            let steps = remaining.min(stretch);
            remaining -= steps;
            for &offset in &offsets[..ROWS / 2] {
                prefetch(left.wrapping_add(ahead + offset));
            }
            // Not unrolled: the compiler would then keep sums in memory.
            for _ in 0..steps {
                let mut factors = [R::Vector::<S>::zero(); VECTORS];
                for (index, factor) in factors.iter_mut().enumerate() {
                    // SAFETY: `right` is at one of the panel's `depth` rows, which has these vectors.
                    *factor = unsafe { Vector::read(right.add(index * lanes)) };
                }
                for row in 0..ROWS {
                    // SAFETY: `left` is at one of the `depth` columns, and the offset is that of a row that exists.
                    let element = R::Vector::<S>::splat(unsafe { *left.add(offsets[row]) });
                    for index in 0..VECTORS {
                        let (factor, sum) = (factors[index], sums[row][index]);
                        sums[row][index] = if S::PAIRS {
                            element.add_pair_products(factor, sum)
                        } else {
                            element.mul_add(factor, sum)
                        };
                    }
                }
                (left, right) = (left.wrapping_add(left_step), right.wrapping_add(right_step));
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        place: Place,
        mut sums: [[R::Vector<S>; VECTORS]; ROWS],
    ) {
        let lanes = R::Vector::<S>::LANES;
        let TileOperands { output, output_stride, alpha, beta, row_bias, column_bias, .. } = *self;
        // SAFETY: the tile's vectors are whole, and only its rows that exist are touched.
        unsafe {
            if !row_bias.is_null() {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let bias = Vector::splat(*row_bias.add(place.row + row.min(place.rows - 1)));
                    for sum in sums {
                        *sum = sum.mul_add(Vector::splat(alpha), bias);
                    }
                }
            } else if !column_bias.is_null() || alpha != R::ONE {
                for index in 0..VECTORS {
                    let at = place.column + index * lanes;
                    let bias = if column_bias.is_null() { Vector::zero() } else { Vector::read(column_bias.add(at)) };
                    for sums in &mut sums {
                        sums[index] = sums[index].mul_add(Vector::splat(alpha), bias);
                    }
                }
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                if row < place.rows {
                    let target = output.add((place.row + row) * output_stride + place.column);
                    if beta != R::ZERO {
                        for (index, sum) in sums.iter_mut().enumerate() {
                            *sum = R::Vector::<S>::read(target.add(index * lanes)).mul_add(Vector::splat(beta), *sum);
                        }
                    }
                    for (index, sum) in sums.iter().enumerate() {
                        sum.write(target.add(index * lanes));
                    }
                }
            }
        }
    }

    /// As `store`, with the same rounding, for a tile whose last vector is not whole.
    #[inline(never)]
    unsafe fn store_edge<S: Simd>(&self, place: Place, sums: &[R::Vector<S>], vectors: usize) {
        let (lanes, width) = (R::Vector::<S>::LANES, self.columns - place.column);
        S::vectorize(
            #[inline(always)]
            || {
                for (row, sums) in (place.row..place.row + place.rows).zip(sums.chunks(vectors)) {
                    let start = self.output.wrapping_add(row * self.output_stride + place.column);
                    // SAFETY: this is the rest of a row of the output.
                    let targets = unsafe { slice::from_raw_parts_mut(start, width) }.chunks_mut(lanes);
                    for (index, (target, &(mut sum))) in targets.zip(sums).enumerate() {
                        if !self.row_bias.is_null() {
                            // SAFETY: there is a bias for each row.
                            let bias = Vector::splat(unsafe { *self.row_bias.add(row) });
                            sum = sum.mul_add(Vector::splat(self.alpha), bias);
                        } else if !self.column_bias.is_null() {
                            let start = self.column_bias.wrapping_add(place.column + index * lanes);
                            // SAFETY: there is a bias for each column.
                            let bias = Vector::load_partial(unsafe { slice::from_raw_parts(start, target.len()) });
                            sum = sum.mul_add(Vector::splat(self.alpha), bias);
                        } else if self.alpha != R::ONE {
                            sum = sum.mul_add(Vector::splat(self.alpha), Vector::zero());
                        }
                        if self.beta != R::ZERO {
                            sum = R::Vector::<S>::load_partial(target).mul_add(Vector::splat(self.beta), sum);
                        }
                        sum.store_partial(target);
                    }
                }
            },
        );
    }
}
