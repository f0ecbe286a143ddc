//! Reduces bags of a table's rows without first gathering them, in `f32`.

use std::ops::Range;

use tensor_core::DType;
use tensor_core::backend::{Bags, Outcome, ViewMut};

use crate::Cpu;
use crate::gemm::pieces;
use crate::indexing::all_below;
use crate::memory::{contiguous, contiguous_mut};
use crate::reduce::beats;
use crate::simd::{Pair, Simd, Vector, dispatch};

/// The elements that a task reads.
const TASK: usize = 1 << 15;

struct Table<'a> {
    values: &'a [f32],
    width: usize,
    indices: &'a [u64],
    weights: Option<&'a [f32]>,
    skipped: u64,
}

pub(crate) fn reduce(cpu: &Cpu, bags: Bags<'_>, mut output: ViewMut<'_>) -> Outcome {
    let (indices, bounds) = (contiguous::<u64>(&bags.indices), contiguous::<u64>(&bags.bounds));
    let &[rows, width] = bags.table.dims() else { unreachable!("core passes a matrix") };
    let has_bounds = bounds.is_sorted() && bounds[0] == 0 && bounds[bounds.len() - 1] == indices.len() as u64;
    if bags.table.dtype != DType::F32 || !has_bounds || !all_below(cpu, indices, rows as u64) {
        return Outcome::Declined;
    }
    let (weights, skipped) = (bags.weights.as_ref().map(contiguous), bags.skipped.map_or(u64::MAX, |row| row as u64));
    let table = Table { values: contiguous(&bags.table), width, indices, weights, skipped };
    let per_task = TASK.div_ceil(width * (indices.len() / bounds.len() + 1));
    let bag = |number: usize| bounds[number] as usize..bounds[number + 1] as usize;
    if output.dtype == DType::I64 {
        cpu.threads.for_each_chunk(contiguous_mut::<i64>(&mut output), per_task * width, |task, winners| {
            dispatch!(cpu.isa, S => for (number, winners) in (task * per_task..).zip(winners.chunks_mut(width)) {
                table.find_greatest(bag(number), winners);
            });
        });
        return Outcome::Done;
    }
    cpu.threads.for_each_chunk(contiguous_mut::<f32>(&mut output), per_task * width, |task, sums| {
        dispatch!(cpu.isa, S => for (number, sums) in (task * per_task..).zip(sums.chunks_mut(width)) {
            type Four = Pair<Pair<<S as Simd>::F32>>;
            let whole = width - width % Four::LANES;
            for column in (0..whole).step_by(Four::LANES) {
                table.sum::<Four>(bag(number), column, bags.averages, &mut sums[column..][..Four::LANES]);
            }
            for columns in pieces(whole..width, <S as Simd>::F32::LANES) {
                table.sum::<<S as Simd>::F32>(bag(number), columns.start, bags.averages, &mut sums[columns]);
            }
        });
    });
    Outcome::Done
}

impl Table<'_> {
    /// Up to a vector of columns.
    #[inline(always)]
    fn sum<V: Vector<Scalar = f32>>(&self, bag: Range<usize>, column: usize, averages: bool, sums: &mut [f32]) {
        let (mut sum, mut count) = (V::zero(), 0usize);
        for (at, &row) in bag.clone().zip(&self.indices[bag]) {
            if row != self.skipped {
                let terms = V::load_partial(&self.values[row as usize * self.width + column..][..sums.len()]);
                (sum, count) = (sum + terms * V::splat(self.weights.map_or(1.0, |weights| weights[at])), count + 1);
            }
        }
        if averages { sum / V::splat(count.max(1) as f32) } else { sum }.store_partial(sums);
    }

    #[inline(always)]
    fn find_greatest(&self, bag: Range<usize>, winners: &mut [i64]) {
        /// The columns whose best values are kept at once.
        const BAND: usize = 64;
        winners.fill(-1);
        for (band, winners) in winners.chunks_mut(BAND).enumerate() {
            let mut best = [0.0f32; BAND];
            for &row in self.indices[bag.clone()].iter().filter(|&&row| row != self.skipped) {
                let values = &self.values[row as usize * self.width + band * BAND..];
                for ((winner, best), &value) in winners.iter_mut().zip(&mut best).zip(values) {
                    let wins = (*winner < 0) | beats(true, value, *best);
                    (*winner, *best) = if wins { (row as i64, value) } else { (*winner, *best) };
                }
            }
        }
    }
}
