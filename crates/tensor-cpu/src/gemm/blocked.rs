//! General float products, cut into blocks that fit the caches.

use half::bf16;
use tensor_core::Result;

use super::batch::{Batch, Part};
use super::tile::multiply_pairs;
use super::{
    Bias, Matrix, MatrixMut, Panels, Tile, Update, add_up, convert, copied, even_step, multiply, pairs, piece, pieces,
};
use crate::Cpu;
use crate::simd::{Float, Isa, MAX_LANES, Real};

/// The most terms that are summed in one pass.
pub(crate) const DEPTH: usize = 384;
/// A packed block of the right operand stays well within a second-level cache of 512 KiB.
pub(crate) const RIGHT_BYTES: usize = 192 << 10;
/// The most that a task keeps of an output which the tile kernel cannot write in place.
const STAGE_BYTES: usize = 256 << 10;
/// The rows of the left operand that are copied at a time, if it must be.
const COPIED_ROWS: usize = 16 * Tile::ROWS;
/// The most tasks that share the depth of one product.
const DEEP_SHARES: usize = 32;
/// The fewest rows for which a thread packs the right operand for itself. Fewer would not pay for that.
const ROWS_A_THREAD: usize = 64;
/// Three times as many where that operand is the larger one, and so comes from further away.
const ROWS_A_THREAD_IF_WIDE: usize = 192;
/// The fewest multiplications that pay for a task.
pub(crate) const TASK_WORK: usize = 1 << 17;

pub(super) fn run<T: Float>(cpu: &Cpu, batch: Batch<'_, T>) -> Result<()> {
    let tile = Tile::of::<T::Real>(cpu.isa);
    let [across, down] = [1, 0].map(|dim| batch.output_strides[dim] == 1);
    let swap = cost(tile, batch.right.transposed(), batch.left.transposed(), down)
        < cost(tile, batch.left, batch.right, across);
    run_unswapped(cpu, if swap { batch.transposed() } else { batch })
}

pub(super) fn run_unswapped<T: Float, W: Float<Real = T::Real>>(cpu: &Cpu, mut batch: Batch<'_, T, W>) -> Result<()> {
    if let Some(plan) = Blocking::for_deep(cpu.isa, &batch) {
        return plan.compute_deep(cpu, batch);
    }
    let plan = Blocking::new(cpu.isa, cpu.threads.count(), &batch);
    let scratch = || cpu.scratch(plan.scratch.iter().sum());
    batch.for_each_part(cpu, [plan.rows, plan.columns], plan.per_task, &scratch, &|parts, scratch| {
        parts.for_each(|(part, ..)| plan.compute(part, scratch));
    })
}

/// An estimate of the time, in vector operations. It favours streaming the larger operand as the left one.
fn cost<T: Float>(tile: Tile, left: Matrix<'_, T>, right: Matrix<'_, T>, dense_output: bool) -> usize {
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    let copying = |matrix: Matrix<'_, T>| match matrix.strides {
        _ if matrix.has_dense_rows() => 4,
        [1, _] => 8,
        _ => 4 * tile.lanes,
    };
    let multiplying = rows.max(4) * depth * columns.next_multiple_of(tile.lanes).max(tile.lanes * 3 / 2);
    let packing = depth * columns * copying(right);
    let gathering = if left.has_dense_rows() { 0 } else { rows * depth * copying(left) * columns.div_ceil(256) };
    let storing = if dense_output || columns == 1 { 0 } else { rows * columns * 10 };
    multiplying + packing + gathering + storing
}

/// Makes the blocks smaller until the threads can have about equal shares, and counts them. No bit of the result
/// depends on this.
fn share(
    tile: Tile,
    threads: usize,
    [count, m, n]: [usize; 3],
    [mut rows, mut columns]: [usize; 2],
) -> ([usize; 2], usize) {
    let one_more = |length: usize, step: usize, unit: usize| {
        length.div_ceil(length.div_ceil(step) + 1).next_multiple_of(unit).min(step - unit)
    };
    loop {
        let blocks = count * m.div_ceil(rows) * n.div_ceil(columns);
        if 12 * blocks >= 11 * blocks.next_multiple_of(threads) {
            return ([rows, columns], blocks);
        }
        // More rows of blocks repeat the packing; more columns of blocks only read the left operand again.
        if columns > tile.columns && (2 * columns > rows || (columns < n && columns > 96)) {
            columns = one_more(n, columns, tile.columns);
        } else if rows > 2 * Tile::ROWS {
            rows = one_more(m, rows, 2);
        } else {
            return ([rows, columns], blocks);
        }
    }
}

struct Blocking<R> {
    isa: Isa,
    alpha: R,
    beta: R,
    /// The size of a block.
    rows: usize,
    depth: usize,
    columns: usize,
    per_task: usize,
    staged: bool,
    packs_right: bool,
    copies_left: bool,
    /// Whether `bf16` terms are multiplied two at a time.
    in_pairs: bool,
    /// The room for the right and left operands, the staged output and the bias.
    scratch: [usize; 4],
}

impl<R: Real> Blocking<R> {
    fn new<T: Float<Real = R>, W: Float<Real = R>>(isa: Isa, threads: usize, batch: &Batch<'_, T, W>) -> Self {
        let ([m, k, n], count, tile) = (batch.sizes(), batch.count(), Tile::of::<R>(isa));
        let wide = size_of::<T>() == size_of::<R>();
        let staged = !wide || (batch.output_strides[1] != 1 && n > 1);
        // A left operand that is copied is copied for each block of columns, so those are made wide instead of deep.
        let is_bf16 = batch.left.cast::<bf16>().is_some() && batch.right.cast::<bf16>().is_some();
        let in_pairs = is_bf16 && m.min(k).min(n) >= pairs::SHORTEST_SIDE && isa.multiplies_pairs();
        let (terms, is_read_in_place) = (1 + usize::from(in_pairs), (wide || in_pairs) && batch.left.has_dense_rows());
        let depth = even_step(k, terms * if is_read_in_place { DEPTH } else { DEPTH / 2 }, 8).min(k);
        let columns = even_step(n, (terms * RIGHT_BYTES / size_of::<R>() / depth).min(1024), tile.columns);
        let rows = even_step(m, if staged { STAGE_BYTES / size_of::<R>() / columns } else { m }, 2);
        let threads = threads.min(count.saturating_mul(m * n).saturating_mul(k.max(8)) / TASK_WORK).max(1);
        // Where there are rows enough to pay for packing again, each thread gets its own, as in the ops around it.
        let by_rows = count == 1 && m >= threads * if n <= m { ROWS_A_THREAD } else { ROWS_A_THREAD_IF_WIDE };
        let rows = if by_rows { even_step(m, m.div_ceil(m.div_ceil(rows).next_multiple_of(threads)), 2) } else { rows };
        let ([rows, columns], blocks) = share(tile, threads, [count, m, n], [rows, columns]);
        let per_task = if threads == 1 { blocks } else { (blocks / (16 * threads)).max(1) };

        // Packing pays when the copy is read often, or lies much closer together than the original.
        let compact = depth * batch.right.strides[0] * size_of::<R>() <= 16 << 10;
        let packs_right =
            size_of::<W>() != size_of::<R>() || !(batch.right.has_dense_rows() && n % tile.lanes == 0 && compact);
        let copies_left = !wide || (!batch.left.has_dense_rows() && columns > 2 * tile.columns && m * k > 4096);
        let scratch = [
            if packs_right { Panels::<R>::packed_length(isa, [depth, columns]) } else { 0 },
            match (in_pairs, copies_left) {
                (true, _) => padded::<R>(COPIED_ROWS) * depth.div_ceil(2),
                (false, true) => COPIED_ROWS.min(rows) * padded::<R>(depth),
                (false, false) => 0,
            },
            if staged { rows * padded::<R>(columns) } else { 0 },
            if batch.bias.is_some() { rows.max(columns) } else { 0 },
        ]
        .map(|length| length.next_multiple_of(16));
        let (alpha, beta) = (R::from_f64(batch.alpha), R::from_f64(batch.beta));
        Blocking {
            isa,
            alpha,
            beta,
            rows,
            depth,
            columns,
            per_task,
            staged,
            packs_right,
            copies_left,
            in_pairs,
            scratch,
        }
    }

    /// A plan for one product that is deep, and whose output is too small to share among threads.
    fn for_deep<T: Float<Real = R>, W: Float<Real = R>>(isa: Isa, batch: &Batch<'_, T, W>) -> Option<Self> {
        let [m, k, n] = batch.sizes();
        let plan =
            (batch.count() == 1 && m <= 128 && k >= DEEP_SHARES / 2 * DEPTH).then(|| Blocking::new(isa, 1, batch));
        plan.filter(|plan| plan.rows >= m && plan.columns >= n)
    }

    /// Tasks sum shares of the depth, which are then added in order.
    fn compute_deep<T: Float<Real = R>, W: Float<Real = R>>(
        &self,
        cpu: &Cpu,
        mut batch: Batch<'_, T, W>,
    ) -> Result<()> {
        let ([m, k, n], (left, right)) = (batch.sizes(), batch.operands(0));
        let share = k.div_ceil(DEEP_SHARES).next_multiple_of(self.depth);
        let stride = n.next_multiple_of(MAX_LANES);
        let mut partials = cpu.scratch::<R>(k.div_ceil(share) * m * stride)?;
        cpu.threads.try_for_each_chunk(&mut partials, m * stride, |index, sums| {
            let (depth, sums) = (piece(k, share, index), MatrixMut::row_major(sums, [m, n], stride));
            let mut scratch = cpu.scratch(self.scratch[0] + self.scratch[1])?;
            self.accumulate(left.columns(depth.clone()), right.rows(depth), sums, Update::ASSIGN, &mut scratch);
            Ok(())
        })?;
        let (totals, others) = partials.split_at_mut(m * stride);
        add_up(totals, others.chunks(m * stride));
        batch.for_each_part(cpu, [m, n], 1, &|| Ok(()), &|parts, ()| {
            parts.for_each(|(mut part, ..)| {
                part.finish(self.isa, 0, Matrix::row_major(totals, [m, n], stride), self.alpha, self.beta)
            });
        })
    }

    fn compute<T: Float<Real = R>, W: Float<Real = R>>(&self, part: Part<'_, T, W>, scratch: &mut [R]) {
        let Part { left, right, bias, mut output } = part;
        let (operands, scratch) = scratch.split_at_mut(self.scratch[0] + self.scratch[1]);
        let (stage, widened_bias) = scratch.split_at_mut(self.scratch[2]);
        let (shape, stride) = (output.shape(), padded::<R>(output.shape()[1]));
        if !self.staged
            && let Some(mut output) = output.cast()
        {
            let update = self.update(bias, widened_bias, &mut output);
            return self.accumulate(left, right, output, update, operands);
        }
        let mut staged = MatrixMut::row_major(stage, shape, stride);
        if self.beta != R::ZERO {
            for row in 0..shape[0] {
                for (column, value) in staged.row(row).iter_mut().enumerate() {
                    *value = output.at(row, column).widen();
                }
            }
        }
        let update = self.update(bias, widened_bias, &mut staged);
        self.accumulate(left, right, staged, update, operands);
        convert(self.isa, Matrix::row_major(stage, shape, stride), output);
    }

    /// The tile kernel adds a bias that varies along one dimension. Any other goes into `output` here.
    fn update<'a, T: Float<Real = R>>(
        &self,
        bias: Option<Matrix<'_, T>>,
        buffer: &'a mut [R],
        output: &mut MatrixMut<'_, R>,
    ) -> Update<'a, R> {
        let update = Update { alpha: self.alpha, beta: self.beta, bias: Bias::None };
        let Some(bias) = bias else { return update };
        if bias.strides[0] == 0 || bias.shape[0] == 1 {
            return Update { bias: Bias::PerColumn(copied(self.isa, bias.rows(0..1), buffer, 0).data), ..update };
        }
        if bias.strides[1] == 0 || bias.shape[1] == 1 {
            return Update { bias: Bias::PerRow(copied(self.isa, bias.columns(0..1), buffer, 1).data), ..update };
        }
        if self.beta == R::ZERO {
            convert(self.isa, bias, output.reborrow());
        } else {
            for row in 0..bias.shape[0] {
                for (column, value) in output.row(row).iter_mut().enumerate() {
                    *value = self.beta * *value + bias.at(row, column).widen();
                }
            }
        }
        Update { beta: R::ONE, ..update }
    }

    fn accumulate<T: Float<Real = R>, W: Float<Real = R>>(
        &self,
        left: Matrix<'_, T>,
        right: Matrix<'_, W>,
        mut output: MatrixMut<'_, R>,
        update: Update<'_, R>,
        scratch: &mut [R],
    ) {
        let (right_buffer, left_buffer) = scratch.split_at_mut(self.scratch[0]);
        for depth in pieces(0..left.shape[1], self.depth) {
            let update = update.for_part(depth.start == 0);
            let (left, right) = (left.columns(depth.clone()), right.rows(depth));
            if const { size_of::<T>() == 2 }
                && self.in_pairs
                && let (Some(left), Some(right)) = (left.cast(), right.cast())
            {
                let panels = pairs::right(self.isa, right, right_buffer);
                for rows in pieces(0..left.shape[0], COPIED_ROWS) {
                    let left = pairs::left(self.isa, left.rows(rows.clone()), left_buffer);
                    multiply_pairs(self.isa, left, panels, output.rows(rows.clone()), update.for_rows(rows));
                }
                continue;
            }
            let panels = match right.cast() {
                Some(right) if !self.packs_right => Panels::in_place(self.isa, right),
                _ => Panels::pack(self.isa, right, right_buffer),
            };
            if let Some(left) = left.cast().filter(|_| !self.copies_left) {
                multiply(self.isa, left, panels, output.reborrow(), update);
                continue;
            }
            for rows in pieces(0..left.shape[0], COPIED_ROWS) {
                let left = copied(self.isa, left.rows(rows.clone()), left_buffer, padded::<R>(self.depth));
                multiply(self.isa, left, panels, output.rows(rows.clone()), update.for_rows(rows));
            }
        }
    }
}

/// A row stride of an odd number of cache lines, which spreads a column over all sets of a cache.
#[inline]
pub(crate) fn padded<R>(length: usize) -> usize {
    let line = 64 / size_of::<R>();
    (length.div_ceil(line) | 1) * line
}
