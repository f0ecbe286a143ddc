//! Stable sorting of rows, as an unstable sort of integers that hold each value's rank above its position.

use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;
use tensor_core::Result;
use tensor_core::backend::{Class, Program, View, ViewMut};

use crate::Cpu;
use crate::map::{Machine, Operand, Plan, tiles};
use crate::memory::contiguous_mut;

const TASK: usize = 2048;

pub(super) fn argsort(cpu: &Cpu, input: View<'_>, descending: bool, mut positions: ViewMut<'_>) -> Result<()> {
    let (length, class) = (input.dims()[1], Class::of(input.dtype));
    let (program, operands) = (Program::identity(class), [Operand::input(&input, &[0, 1])]);
    let plan = Plan::new(cpu.isa, &program, input.layout.numel(), &operands, &[]);
    // Ranks of narrow dtypes leave their low half 0, which is then room for the position.
    let (narrow, flip) = (input.dtype.size() <= 4, if descending { u64::MAX } else { 0 });
    let rank = |bits: u64| {
        flip ^ match class {
            Class::F32 | Class::F64 => float_rank(f64::from_bits(bits), class),
            Class::I64 if narrow => bits.wrapping_add(u64::from(input.dtype.is_signed()) << 31) << 32,
            Class::I64 => bits ^ 1 << 63,
            Class::U64 => bits,
        }
    };
    let step = (TASK / length).max(1) * length;
    let chunks: Vec<_> = contiguous_mut::<u64>(&mut positions).chunks_mut(step).map(Mutex::new).collect();
    cpu.threads.try_for_each(chunks.len(), |task| {
        let (mut machine, start) = (Machine::new(&plan), task * step);
        let mut keys = chunks[task].lock().unwrap_or_else(PoisonError::into_inner);
        for tile in tiles(start..start + keys.len()) {
            let keys = keys[tile.start - start..].iter_mut();
            match class {
                Class::F32 => {
                    keys.zip(machine.evaluate::<f32>(tile)).for_each(|(key, &x)| *key = rank(f64::from(x).to_bits()))
                }
                _ => keys.zip(machine.evaluate::<u64>(tile)).for_each(|(key, &bits)| *key = rank(bits)),
            }
        }
        if narrow && u32::try_from(length).is_ok() {
            sort_rows(cpu, &mut keys, length, |rank, at| rank & !0 << 32 | at, |key| u64::from(key as u32))
        } else {
            sort_rows(cpu, &mut keys, length, |rank, at| u128::from(rank) << 64 | u128::from(at), |key| key as u64)
        }
    })
}

/// An integer that is ordered as the floats are, with one value for both zeros and the greatest for NaN.
fn float_rank(value: f64, class: Class) -> u64 {
    let value = value + 0.0;
    let bits = if class == Class::F32 { u64::from((value as f32).to_bits()) << 32 } else { value.to_bits() };
    if value.is_nan() {
        u64::MAX
    } else if value < 0.0 {
        !bits
    } else {
        bits | 1 << 63
    }
}

/// Replaces each row of ranks by the positions that sort it.
fn sort_rows<K: Pod + Ord>(
    cpu: &Cpu,
    rows: &mut [u64],
    length: usize,
    pack: impl Fn(u64, u64) -> K,
    position: impl Fn(K) -> u64,
) -> Result<()> {
    let keys = &mut *cpu.scratch::<K>(length)?;
    for row in rows.chunks_mut(length) {
        keys.iter_mut().zip(&*row).zip(0..).for_each(|((key, &rank), at)| *key = pack(rank, at));
        keys.sort_unstable();
        row.iter_mut().zip(&*keys).for_each(|(at, &key)| *at = position(key));
    }
    Ok(())
}
