//! Stable sorting and selection in rows, done unstably on integers that hold each value's rank above its position.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::Pod;
use tensor_core::Result;
use tensor_core::backend::{Class, Program, View, ViewMut};

use super::radix;
use crate::Cpu;
use crate::map::{Machine, MapPlan, Operand, TILE, tiles};
use crate::memory::contiguous_mut;

const TASK: usize = 2048;
/// How many keys are taken in between two looks at whether some can be dropped.
const RUN: usize = 64;
/// From this length on, a whole sort is faster by digits than by comparisons.
const RADIX_FROM: usize = 1024;
/// Up to so many comparisons, looking through a row again for each rank beats the mispredicted branches of selecting.
const MOST_RESCANNED: usize = 256;

/// For each row, the positions that a sort would put from `first` on, as many as a row of `positions` holds.
pub(crate) fn select(
    cpu: &Cpu,
    input: View<'_>,
    descending: bool,
    first: usize,
    mut positions: ViewMut<'_>,
) -> Result<()> {
    let (length, count) = (input.dims()[1], positions.dims()[1]);
    let (program, operands) = (Program::identity(Class::of(input.dtype)), [Operand::input(&input, &[0, 1])]);
    let plan = MapPlan::new(cpu.isa, &program, input.layout.numel(), &operands, &[]);
    let rows_per_task = (TASK / length).max(1);
    cpu.threads.try_for_each_chunk(contiguous_mut::<u64>(&mut positions), rows_per_task * count, |task, results| {
        let mut rows = Rows { machine: Machine::new(&plan), input, descending, next: task * rows_per_task * length };
        let wanted = first..first + count;
        // Ranks of narrow dtypes leave their low half 0, which is then room for the position.
        if input.dtype.size() <= 4 && u32::try_from(length).is_ok() {
            rows.select(cpu, wanted, results, |rank, at| rank & !0 << 32 | at, |key| u64::from(key as u32))
        } else {
            rows.select(cpu, wanted, results, |rank, at| u128::from(rank) << 64 | u128::from(at), |key| key as u64)
        }
    })
}

/// Reads consecutive rows.
struct Rows<'a> {
    machine: Machine<'a>,
    input: View<'a>,
    descending: bool,
    next: usize,
}

impl Rows<'_> {
    fn select<K: Pod + Ord>(
        &mut self,
        cpu: &Cpu,
        wanted: Range<usize>,
        results: &mut [u64],
        pack: impl Fn(u64, u64) -> K,
        position: impl Fn(K) -> u64,
    ) -> Result<()> {
        let (length, end, mut ranks) = (self.input.dims()[1], wanted.end, [0; TILE]);
        let keys = &mut *cpu.scratch::<K>(length.min(2 * (end + RUN)))?;
        for results in results.chunks_mut(wanted.len()) {
            if wanted.len() == length && length >= RADIX_FROM {
                results.chunks_mut(TILE).for_each(|ranks| _ = self.ranks(ranks));
                if radix::argsort(cpu, results)? {
                    continue;
                }
                self.next -= length;
            }
            // No key above `bound` can be among the first `end`.
            let (mut held, mut bound) = (0, pack(u64::MAX, length as u64));
            for tile in tiles(0..length) {
                let ranks = self.ranks(&mut ranks[..tile.len()]);
                for (run, start) in ranks.chunks(RUN).zip(tile.step_by(RUN)) {
                    if held >= 2 * end + RUN {
                        (bound, held) = (*keys[..held].select_nth_unstable(end - 1).1, end);
                    }
                    for (&rank, at) in run.iter().zip(start as u64..) {
                        keys[held] = pack(rank, at);
                        held += usize::from(pack(rank, at) <= bound);
                    }
                }
            }
            if held * end <= MOST_RESCANNED {
                let (keys, none) = (&keys[..held], pack(u64::MAX, length as u64));
                let mut least = keys.iter().copied().fold(none, K::min);
                for rank in 0..end {
                    if rank > 0 {
                        least = keys.iter().map(|&key| select_unpredictable(key > least, key, none)).fold(none, K::min);
                    }
                    if let Some(place) = rank.checked_sub(wanted.start) {
                        results[place] = position(least);
                    }
                }
                continue;
            }
            if held > end {
                keys[..held].select_nth_unstable(end - 1);
            }
            if wanted.start > 0 {
                keys[..end].select_nth_unstable(wanted.start);
            }
            keys[wanted.clone()].sort_unstable();
            results.iter_mut().zip(&keys[wanted.clone()]).for_each(|(at, &key)| *at = position(key));
        }
        Ok(())
    }

    /// For the next elements, integers in their order: one for both zeros, and the greatest for NaN.
    fn ranks<'r>(&mut self, ranks: &'r mut [u64]) -> &'r [u64] {
        fn fill<T: Copy>(ranks: &mut [u64], values: &[T], rank: impl Fn(T) -> u64) {
            ranks.iter_mut().zip(values).for_each(|(to, &value)| *to = rank(value));
        }
        let (tile, dtype) = (self.next..self.next + ranks.len(), self.input.dtype);
        let flip = if self.descending { u64::MAX } else { 0 };
        self.next = tile.end;
        match Class::of(dtype) {
            Class::F32 => fill(ranks, self.machine.evaluate(tile), |x: f32| {
                let bits = (x + 0.0).to_bits() as i32;
                let ordered = if x.is_nan() { -1 } else { bits ^ (bits >> 31 | i32::MIN) };
                flip ^ u64::from(ordered as u32) << 32
            }),
            Class::F64 => fill(ranks, self.machine.evaluate(tile), |x: f64| {
                let bits = (x + 0.0).to_bits() as i64;
                flip ^ if x.is_nan() { u64::MAX } else { (bits ^ (bits >> 63 | i64::MIN)) as u64 }
            }),
            _ => {
                let bias = u64::from(dtype.is_signed()) << if dtype.size() <= 4 { 31 } else { 63 };
                let shift = if dtype.size() <= 4 { 32 } else { 0 };
                fill(ranks, self.machine.evaluate(tile), |bits: u64| flip ^ bits.wrapping_add(bias) << shift);
            }
        }
        ranks
    }
}
