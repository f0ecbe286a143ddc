//! Backends and operands for the tests of the kernels.

use std::sync::Arc;

use half::{bf16, f16};
use tensor_core::DType;
use tensor_core::backend::{Buffer, Layout, Memory, View, ViewMut, philox};

use crate::Cpu;
use crate::memory::{Pool, bytes, bytes_mut};
use crate::simd::Isa;
use crate::threads::Threads;

/// For each instruction set here, a backend with one thread and one with three.
pub(crate) fn backends() -> Vec<[Cpu; 2]> {
    let backend = |isa, threads| Cpu {
        rounds_activations: true,
        threads: Threads::new(threads),
        pool: Arc::new(Pool::new(usize::MAX, usize::MAX)),
        isa,
        fused: true,
        winograd: true,
    };
    Isa::available().into_iter().map(|isa| [backend(isa, 1), backend(isa, 3)]).collect()
}

/// Repeatable choices.
pub(crate) struct Dice(pub u32);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 += 1;
        philox([self.0, 0, 0, 0], [0, 0])[0] as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A value in `-1..1` with all the precision of `f32`.
    pub fn value(&mut self) -> f64 {
        self.below(1 << 24) as f64 / f64::from(1 << 23) - 1.0
    }

    /// The dimensions in any order, with gaps, at an offset. With `dense_rows` the last one has unit stride.
    pub fn layout(&mut self, dims: &[usize], dense_rows: bool) -> Layout {
        let mut order: Vec<_> = (0..dims.len()).rev().collect();
        if self.below(2) == 0 {
            let fixed = usize::from(dense_rows);
            order.swap(fixed, fixed + if self.below(3) > 0 { 1 } else { self.below(dims.len() - fixed) });
        }
        let (mut strides, mut step) = (vec![0; dims.len()], if dense_rows { 1 } else { self.pick(&[1, 1, 1, 1, 2]) });
        for dim in order {
            // Along a size of 1 any stride is valid.
            strides[dim] = if dims[dim] == 1 && dim % 2 == 0 { usize::MAX / 2 } else { step };
            step *= dims[dim] + self.pick(&[0, 0, 3]);
        }
        Layout::new(dims, &strides, self.below(3))
    }
}

/// A tensor whose buffer has all bits set outside the layout, which is NaN for floats.
pub(crate) struct Operand {
    buffer: Box<dyn Buffer>,
    pub dtype: DType,
    pub layout: Layout,
}

impl Operand {
    /// Holds `values` in row-major order, as far as there are any.
    pub fn new(cpu: &Cpu, dtype: DType, layout: Layout, values: &[f64]) -> Operand {
        let mut buffer = cpu.allocate(layout.end() * dtype.size()).unwrap();
        let memory = bytes_mut(&mut *buffer);
        memory.fill(0xFF);
        for (position, &value) in positions(&layout).into_iter().zip(values) {
            let bits = match dtype {
                DType::F16 => f16::from_f64(value).to_bits().into(),
                DType::BF16 => bf16::from_f64(value).to_bits().into(),
                DType::F32 => (value as f32).to_bits().into(),
                DType::F64 => value.to_bits(),
                _ => value as i64 as u64,
            };
            memory[position * dtype.size()..][..dtype.size()].copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        Operand { buffer, dtype, layout }
    }

    pub fn random(cpu: &Cpu, dtype: DType, layout: Layout, dice: &mut Dice) -> Operand {
        let scale = if dtype.is_float() { 1.0 } else { 1e3 };
        let values: Vec<_> = (0..layout.numel()).map(|_| dice.value() * scale).collect();
        Operand::new(cpu, dtype, layout, &values)
    }

    pub fn view(&self) -> View<'_> {
        View { buffer: &*self.buffer, dtype: self.dtype, layout: &self.layout }
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut { buffer: &mut *self.buffer, dtype: self.dtype, layout: &self.layout }
    }

    pub fn bytes(&self) -> &[u8] {
        bytes(&*self.buffer)
    }

    /// In row-major order. Integers are read as signed.
    pub fn values(&self) -> Vec<f64> {
        let (memory, size) = (self.bytes(), self.dtype.size());
        let value = |position: usize| {
            let bits = memory[position * size..][..size].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            match self.dtype {
                DType::F16 => f16::from_bits(bits as u16).into(),
                DType::BF16 => bf16::from_bits(bits as u16).into(),
                DType::F32 => f32::from_bits(bits as u32).into(),
                DType::F64 => f64::from_bits(bits),
                _ => ((bits << (64 - 8 * size)) as i64 >> (64 - 8 * size)) as f64,
            }
        };
        positions(&self.layout).into_iter().map(value).collect()
    }

    /// Checks the values to within the dtype's rounding and a share of the largest, and that no gap was written.
    #[track_caller]
    pub fn assert_close(&self, expected: &[f64], case: &str) {
        let (rounding, summing) = match self.dtype {
            DType::F16 => (5e-4, 1e-5),
            DType::BF16 => (4e-3, 1e-5),
            DType::F32 => (0.0, 5e-6),
            DType::F64 => (0.0, 1e-13),
            _ => (0.0, 0.0),
        };
        let largest = expected.iter().filter(|value| value.is_finite()).fold(1.0, |most, value| value.abs().max(most));
        let actual = self.values();
        assert_eq!(actual.len(), expected.len(), "{case}");
        for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            let close =
                expected.is_finite() && (actual - expected).abs() <= rounding * expected.abs() + summing * largest;
            let same = actual == expected || (actual.is_nan() && expected.is_nan());
            assert!(close || same, "{case}: element {index} is {actual}, not {expected}");
        }
        let (mut gaps, size) = (self.bytes().to_vec(), self.dtype.size());
        positions(&self.layout).into_iter().for_each(|position| gaps[position * size..][..size].fill(0xFF));
        assert!(gaps.iter().all(|&byte| byte == 0xFF), "{case}: wrote outside the layout");
    }
}

fn positions(layout: &Layout) -> Vec<usize> {
    layout.axes().fold(vec![layout.offset()], |starts, (size, stride)| {
        starts.iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect()
    })
}
