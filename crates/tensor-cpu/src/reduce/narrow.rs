//! A first pass for the maxima or minima of integers of up to 32 bits, in lanes of their own width.

use std::ops::BitXor;

use bytemuck::{Pod, cast_slice};
use tensor_core::DType;
use tensor_core::backend::{Class, ReduceOp};

use super::pass::Extent;
use crate::Cpu;
use crate::gemm::piece;
use crate::map::MapPlan;
use crate::simd::dispatch;

/// Shorter lines would fill few vectors.
const SHORTEST_LINE: usize = 32;
/// The elements of a task, which may be bytes.
const TASK: usize = 1 << 16;
/// The columns that are combined at once.
const BAND: usize = 1024;
/// The rows that they take. Each band leaves a row of `i64`, so fewer would write nearly as much as they read.
const BAND_ROWS: usize = 256;

pub(super) struct NarrowExtremes<'a> {
    dtype: DType,
    bytes: &'a [u8],
    is_max: bool,
    extent: Extent,
    /// How many values along the middle become one.
    segment: usize,
}

impl<'a> NarrowExtremes<'a> {
    /// `None` if the reduction is not of that kind.
    pub fn new(op: ReduceOp, plan: &MapPlan<'a>, extent: Extent) -> Option<Self> {
        let (dtype, bytes) = plan.stored_values()?;
        let (line, segment) = if extent.inner == 1 { (extent.length, TASK) } else { (extent.inner, BAND_ROWS) };
        let suits = matches!(op, ReduceOp::Max | ReduceOp::Min) && plan.class() == Class::I64 && dtype.size() <= 4;
        (suits && line >= SHORTEST_LINE).then_some(NarrowExtremes {
            dtype,
            bytes,
            is_max: op == ReduceOp::Max,
            extent,
            segment,
        })
    }

    /// The length that the pass leaves.
    pub fn segments(&self) -> usize {
        self.extent.length.div_ceil(self.segment)
    }

    /// Fills `totals`, which is `[outer, segments, inner]`.
    pub fn pass(&self, cpu: &Cpu, totals: &mut [i64]) {
        // With these bits flipped, the extreme is the greatest unsigned number.
        let sign = u32::from(self.dtype.is_signed()) << (8 * self.dtype.size() - 1);
        let flip = if self.is_max { sign } else { !sign };
        match self.dtype.size() {
            1 => self.greatest(cpu, flip as u8, sign, totals),
            2 => self.greatest(cpu, flip as u16, sign, totals),
            _ => self.greatest(cpu, flip, sign, totals),
        }
    }

    fn greatest<T>(&self, cpu: &Cpu, flip: T, sign: u32, totals: &mut [i64])
    where
        T: Pod + Ord + BitXor<Output = T> + Into<i64> + Sync,
    {
        let (Extent { length, inner, .. }, segments, values) =
            (self.extent, self.segments(), cast_slice::<_, T>(self.bytes));
        let restore = |key: T| ((key ^ flip).into() ^ i64::from(sign)) - i64::from(sign);
        let step = (TASK / self.segment.min(length)).next_multiple_of(inner.min(BAND));
        cpu.threads.for_each_chunk(totals, step, |task, mut totals| {
            let (mut index, mut keys) = (task * step, [T::zeroed(); BAND]);
            dispatch!(cpu.isa, S => while !totals.is_empty() {
                let (line, column) = (index / inner, index % inner);
                let rows = piece(length, self.segment, line % segments);
                let values = &values[(line / segments * length + rows.start) * inner + column..];
                let count = (inner - column).min(totals.len()).min(BAND);
                let (here, rest) = std::mem::take(&mut totals).split_at_mut(count);
                let keys = &mut keys[..here.len()];
                if inner == 1 {
                    keys[0] = values[..rows.len()].iter().fold(T::zeroed(), |most, &value| most.max(value ^ flip));
                } else {
                    keys.fill(T::zeroed());
                    for row in values.chunks(inner).take(rows.len()) {
                        keys.iter_mut().zip(row).for_each(|(most, &value)| *most = (*most).max(value ^ flip));
                    }
                }
                here.iter_mut().zip(keys).for_each(|(total, key)| *total = restore(*key));
                (index, totals) = (index + here.len(), rest);
            });
        });
    }
}
