//! Gather and scatter. Indices are converted and checked before anything is written.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use tensor_core::backend::{Combine, Indexing, Layout, OutOfRange, Outcome, PerDim, View, ViewMut, bail};
use tensor_core::{DType, Result};

use crate::Cpu;
use crate::copy::{copy_run, with_bits};
use crate::map::{convert_view, without_repeats};
use crate::memory::{Pooled, elements, elements_mut};
use crate::reduce::Number;
use crate::simd::inlined;
use crate::threads::Disjoint;
use crate::walk::Walk;

const TASK: usize = 1 << 14;

/// Relates each element of a plain operand to one of a table, through an index along one dimension of the table.
struct Lookup<'a> {
    /// Each is less than the table's size along that dimension.
    indices: Indices<'a>,
    dims: PerDim,
    /// Of the plain operand, the indices, and the table with 0 along the indexed dimension.
    strides: [PerDim; 3],
    dim: usize,
    step: usize,
}

enum Indices<'a> {
    Given(&'a [u64]),
    Converted(Pooled<u64>),
}

impl<'a> Indices<'a> {
    /// The `distinct` part of `index`, in row-major order.
    fn checked(cpu: &Cpu, index: View<'a>, distinct: &Layout, size: u64, policy: OutOfRange) -> Result<Indices<'a>> {
        if index.dtype.size() == 8 && distinct.is_contiguous() {
            let given = &elements(&index)[..distinct.numel()];
            if all_below(cpu, given, size) {
                return Ok(Indices::Given(given));
            }
        }
        let packed = Layout::contiguous(distinct.dims());
        let mut indices = cpu.scratch::<u64>(packed.numel())?;
        convert_view(cpu, View { layout: distinct, ..index }, indices.view_mut(DType::U64, &packed))?;
        for value in indices.iter_mut().filter(|value| **value >= size) {
            let meant = if index.dtype.is_signed() { i128::from(*value as i64) } else { i128::from(*value) };
            if policy == OutOfRange::Fail {
                bail!(Index, "index {meant} is out of range for size {size}");
            }
            *value = if meant < 0 { 0 } else { size - 1 };
        }
        Ok(Indices::Converted(indices))
    }

    fn values(&self) -> &[u64] {
        match self {
            Indices::Given(values) => values,
            Indices::Converted(values) => values,
        }
    }
}

pub(crate) fn all_below(cpu: &Cpu, values: &[u64], size: u64) -> bool {
    let verdict = AtomicBool::new(true);
    cpu.threads.for_each_range(values.len(), TASK, |part| {
        // A size is under 2^63, so the top bit tells, in arithmetic that every instruction set has.
        if values[part].iter().fold(0, |bits, &value| bits | value | (size - 1).wrapping_sub(value)) >> 63 != 0 {
            verdict.store(false, Relaxed);
        }
    });
    verdict.into_inner()
}

impl<'a> Lookup<'a> {
    fn new(cpu: &Cpu, plain: &Layout, index: View<'a>, table: &Layout, dim: usize, policy: OutOfRange) -> Result<Self> {
        let (distinct, size) = (without_repeats(index.layout), table.dims()[dim] as u64);
        let indices = Indices::checked(cpu, index, &distinct, size, policy)?;
        let repeated = Layout::contiguous(distinct.dims()).broadcast_to(plain.dims())?;
        let mut strides = [plain, &repeated, table].map(|layout| PerDim::from_slice(layout.strides()));
        let step = std::mem::take(&mut strides[2][dim]);
        Ok(Lookup { indices, dims: plain.dims().into(), strides, dim, step })
    }

    fn walk(&self, dims: &[usize]) -> Walk<3> {
        Walk::new(dims, self.strides.each_ref().map(|strides| &strides[..]), &(0..dims.len()).collect::<PerDim>())
    }

    /// Calls `run(plain offset, table offset, their strides, length)`. Where the index does not change along the
    /// innermost dimension that is a whole row, and otherwise one element.
    #[inline(always)]
    fn for_each_run(
        &self,
        walk: &Walk<3>,
        positions: std::ops::Range<usize>,
        first_index: usize,
        run: impl Fn(usize, usize, [usize; 2], usize) + Copy,
    ) {
        let (inner, step, indices) = (walk.inner(), self.step, &self.indices.values()[first_index..]);
        walk.for_each_run(positions, |[plain, index, table], length| {
            // Copies, which the compiler knows that the stores cannot change.
            let ([plain_stride, index_stride, table_stride], step, run) = (inner.strides, step, run);
            if index_stride == 0 {
                return run(plain, table + indices[index] as usize * step, [plain_stride, table_stride], length);
            }
            let indices = &indices[index..];
            for at in 0..length {
                let entry = indices[at * index_stride] as usize * step;
                run(plain + at * plain_stride, table + at * table_stride + entry, [0; 2], 1);
            }
        });
    }

    /// Tasks divide a dimension other than the indexed one, so all values for one place come in order from one task.
    fn scatter<T: Pod + Send + Sync>(
        &self,
        cpu: &Cpu,
        source: View<'_>,
        target: &mut ViewMut<'_>,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        let (from, to) = (span(source.layout), span(target.layout));
        let (source, target) = (&elements::<T>(&source)[..from], Disjoint::new(&mut elements_mut::<T>(target)[..to]));
        let divided = (0..self.dims.len()).find(|&dim| dim != self.dim && self.dims[dim] > 1);
        let (dim, numel) = (divided.unwrap_or(self.dim), self.dims.iter().product::<usize>());
        let least = if self.strides[2][dim] == 1 { 128 } else { 1 };
        let step = if divided.is_some() { (TASK / (numel / self.dims[dim])).max(least) } else { numel };
        cpu.threads.for_each_range(self.dims[dim], step, |part| {
            let mut dims = self.dims.clone();
            dims[dim] = part.len();
            let (walk, [from, index, to]) = (self.walk(&dims), [0, 1, 2].map(|k| part.start * self.strides[k][dim]));
            let (source, target, combine) = (source.as_ptr(), target.as_ptr(), &combine);
            // SAFETY: the indices are in range, so the run is within both views. No other task reaches its targets.
            let update_run = inlined!(move |plain: usize, table: usize, strides: [usize; 2], length: usize| unsafe {
                let (source, target) = (source.add(from + plain), target.add(to + table));
                let update = |from: usize, to: usize| *target.add(to) = combine(*target.add(to), *source.add(from));
                match strides {
                    [1, 1] => (0..length).for_each(|at| update(at, at)),
                    [from, to] => (0..length).for_each(|at| update(at * from, at * to)),
                }
            });
            self.for_each_run(&walk, 0..walk.numel(), index, update_run);
        });
    }
}

/// A part of an index that counts up by one, as most of those of padding and rolling do; or a single entry.
#[derive(Clone, Copy)]
struct Stretch {
    column: usize,
    entry: usize,
    length: usize,
}

/// A shorter one is gathered faster element by element.
const SHORTEST_MEAN_STRETCH: usize = 4;
/// Fewer would neither pay for finding the stretches, nor give the threads equal shares.
const FEWEST_ROWS: usize = 16;

impl Lookup<'_> {
    /// With the dimensions after the indexed one as a row's columns: the stretches that all rows of a contiguous table
    /// share, if they are long enough to pay.
    fn stretches(&self, table: &Layout) -> Option<Vec<Stretch>> {
        let (indices, inner) = (self.indices.values(), self.dims[self.dim + 1..].iter().product::<usize>());
        let is_shared = self.strides[1][self.dim] == 1 && indices.len() == self.dims[self.dim];
        let is_whole = (0..self.dims.len()).all(|dim| dim == self.dim || self.dims[dim] == table.dims()[dim]);
        let has_rows = self.dims[..self.dim].iter().product::<usize>() >= FEWEST_ROWS;
        if !(is_shared && is_whole && has_rows && table.is_contiguous() && indices.len() > 1) {
            return None;
        }
        let stretches = indices.chunk_by(|before, entry| *entry == before + 1).scan(0, |next, part| {
            let column = std::mem::replace(next, *next + part.len() * inner);
            Some(Stretch { column, entry: part[0] as usize * inner, length: part.len() * inner })
        });
        let most = indices.len() * inner / SHORTEST_MEAN_STRETCH;
        Some(stretches.take(most + 1).collect()).filter(|found: &Vec<_>| found.len() <= most)
    }
}

fn copy_stretches<T: Pod + Send + Sync>(
    cpu: &Cpu,
    stretches: &[Stretch],
    [from, to]: [usize; 2],
    source: &[T],
    output: &mut [T],
) {
    let per_task = TASK.div_ceil(to);
    cpu.threads.for_each_chunk(output, per_task * to, |task, rows| {
        for (row, source) in rows.chunks_mut(to).zip(source[task * per_task * from..].chunks(from)) {
            for &Stretch { column, entry, length } in stretches {
                match length {
                    1 => row[column] = source[entry],
                    _ => row[column..][..length].copy_from_slice(&source[entry..][..length]),
                }
            }
        }
    });
}

/// How many elements from its offset on a layout reaches over.
fn span(layout: &Layout) -> usize {
    layout.end() - layout.offset()
}

pub(crate) fn scatter_extreme(
    cpu: &Cpu,
    mut target: ViewMut<'_>,
    dim: usize,
    index: View<'_>,
    source: View<'_>,
    greatest: bool,
) -> Result<Outcome> {
    if target.dtype != DType::F32 {
        return Ok(Outcome::Declined);
    }
    let (lookup, sign) = (
        Lookup::new(cpu, source.layout, index, target.layout, dim, OutOfRange::Fail)?,
        if greatest { 1.0 } else { -1.0 },
    );
    lookup.scatter(
        cpu,
        source,
        &mut target,
        move |old: f32, new| if (new * sign > old * sign) | new.is_nan() { new } else { old },
    );
    Ok(Outcome::Done)
}

impl Indexing for Cpu {
    fn gather(&self, source: View<'_>, dim: usize, index: View<'_>, mut output: ViewMut<'_>) -> Result<()> {
        let lookup = Lookup::new(self, output.layout, index, source.layout, dim, OutOfRange::Fail)?;
        let (walk, stretches) = (lookup.walk(&lookup.dims), lookup.stretches(source.layout));
        let widths = [source.dims(), output.dims()].map(|dims| dims[dim..].iter().product());
        with_bits!(source.dtype.size(), T => {
            let source = &elements::<T>(&source)[..span(source.layout)];
            let output = &mut elements_mut::<T>(&mut output)[..walk.numel()];
            if let Some(stretches) = &stretches {
                copy_stretches(self, stretches, widths, source, output);
                return Ok(());
            }
            let output = Disjoint::new(output);
            self.threads.for_each_range(walk.numel(), TASK, |positions| {
                let (source, output) = (source.as_ptr(), output.as_ptr());
                // SAFETY: the indices are in range, so the run is within both views. Each position is one task's.
                let copy = inlined!(move |plain: usize, table: usize, [to, from]: [usize; 2], length: usize| unsafe {
                    copy_run(source.add(table), output.add(plain), [from, to], length);
                });
                lookup.for_each_run(&walk, positions, 0, copy);
            });
        });
        Ok(())
    }

    fn scatter(
        &self,
        mut target: ViewMut<'_>,
        dim: usize,
        index: View<'_>,
        source: View<'_>,
        combine: Combine,
        out_of_range: OutOfRange,
    ) -> Result<()> {
        if combine == Combine::Add && matches!(target.dtype, DType::F16 | DType::BF16) {
            let (to, from) = (Layout::contiguous(target.dims()), Layout::contiguous(source.dims()));
            let (mut sums, mut terms) = (self.scratch::<f32>(to.numel())?, self.scratch::<f32>(from.numel())?);
            convert_view(self, target.as_view(), sums.view_mut(DType::F32, &to))?;
            convert_view(self, source, terms.view_mut(DType::F32, &from))?;
            self.scatter(
                sums.view_mut(DType::F32, &to),
                dim,
                index,
                terms.view(DType::F32, &from),
                combine,
                out_of_range,
            )?;
            return convert_view(self, sums.view(DType::F32, &to), target);
        }
        let lookup = Lookup::new(self, source.layout, index, target.layout, dim, out_of_range)?;
        match (combine, target.dtype) {
            (Combine::Assign, dtype) => {
                with_bits!(dtype.size(), T => lookup.scatter::<T>(self, source, &mut target, |_, new| new))
            }
            (Combine::Add, DType::Bool) => lookup.scatter::<u8>(self, source, &mut target, |old, new| old | new),
            (Combine::Add, DType::F32) => lookup.scatter(self, source, &mut target, f32::plus),
            (Combine::Add, DType::F64) => lookup.scatter(self, source, &mut target, f64::plus),
            (Combine::Add, dtype) => {
                with_bits!(dtype.size(), T => lookup.scatter(self, source, &mut target, T::wrapping_add))
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tensor_core::DType;
    use tensor_core::backend::{Combine, Indexing, Layout, OutOfRange};

    use crate::fixture::{Dice, Operand, backends};

    #[test]
    fn gather_and_scatter_follow_whole_and_broadcast_indices() {
        let mut dice = Dice(0);
        for cpu in &backends().pop().unwrap() {
            for _ in 0..200 {
                let (dims, dim) = (dice.pick(&[[1, 1, 1], [3, 4, 5], [1, 70, 300], [40, 30, 20]]), dice.below(3));
                let dtype = dice.pick(&[DType::F32, DType::F64, DType::BF16, DType::I32]);
                let (mut table_dims, size) = (dims, 1 + dice.below(9));
                table_dims[dim] = size;
                let distinct = dims.map(|size| dice.pick(&[1, size]));
                let choices: Vec<_> = (0..distinct.iter().product()).map(|_| dice.below(size) as f64).collect();
                let mut index =
                    Operand::new(cpu, dice.pick(&[DType::I64, DType::U8]), dice.layout(&distinct, false), &choices);
                index.layout = index.layout.broadcast_to(&dims).unwrap();
                let entry = |(at, index): (usize, f64)| {
                    let mut place = [at / dims[2] / dims[1], at / dims[2] % dims[1], at % dims[2]];
                    place[dim] = index as usize;
                    (place[0] * table_dims[1] + place[1]) * table_dims[2] + place[2]
                };
                let entries: Vec<_> = index.values().into_iter().enumerate().map(entry).collect();

                let mut table = Operand::random(cpu, dtype, dice.layout(&table_dims, false), &mut dice);
                let (mut expected, mut output) =
                    (table.values(), Operand::new(cpu, dtype, Layout::contiguous(&dims), &[]));
                cpu.gather(table.view(), dim, index.view(), output.view_mut()).unwrap();
                output.assert_close(&entries.iter().map(|&entry| expected[entry]).collect::<Vec<_>>(), "gather");

                let source = Operand::random(cpu, dtype, dice.layout(&dims, false), &mut dice);
                let combine = dice.pick(&[Combine::Add, Combine::Assign]);
                cpu.scatter(table.view_mut(), dim, index.view(), source.view(), combine, OutOfRange::Fail).unwrap();
                for (entry, value) in entries.into_iter().zip(source.values()) {
                    expected[entry] = value + if combine == Combine::Add { expected[entry] } else { 0.0 };
                }
                table.assert_close(&expected, "scatter");
            }
        }
    }

    #[test]
    fn an_index_out_of_range_is_named_before_any_write_or_else_clipped() {
        let [cpu, _] = backends().pop().unwrap();
        let row = |dtype, values: [f64; 3]| Operand::new(&cpu, dtype, Layout::contiguous(&[3]), &values);
        let (index, source) = (row(DType::I32, [1.0, -2.0, 3.0]), row(DType::F32, [5.0, 6.0, 7.0]));
        let mut target = row(DType::F32, [0.0; 3]);
        let mut scatter = |policy| cpu.scatter(target.view_mut(), 0, index.view(), source.view(), Combine::Add, policy);
        assert_eq!(scatter(OutOfRange::Fail).unwrap_err().to_string(), "index -2 is out of range for size 3");
        scatter(OutOfRange::Clip).unwrap();
        assert_eq!(target.values(), [6.0, 5.0, 7.0]);
    }
}
