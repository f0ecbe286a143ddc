//! Elementwise programs: a direct kernel for a single op on dense floats, and the interpreter for all else.

use bytemuck::{Pod, Zeroable};
use tensor_core::backend::{Class, Elementwise, Instruction, Program, Register, View, ViewMut, check_one_shape};
use tensor_core::{DType, Result};

use super::encoding::Encoding;
use super::library::Ptx;
use super::walk::{Operand, PerOperand, Space, Walk};
use super::{Array, THREADS};
use crate::driver::Function;
use crate::fault::FaultFlag;
use crate::{Cuda, LaunchConfig};

/// What a thread computes on at a time.
pub(super) const PACK_BYTES: usize = 32;
const INLINE_WORDS: usize = 96;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Interpreter {
    walk: Walk,
    row_length: usize,
    spread_bits: u32,
    steps: u32,
    operands: [Operand; Program::MAX_OPERANDS],
    words: [u64; INLINE_WORDS],
    spilled_words: u64,
    fault: FaultFlag,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DirectArguments {
    output: u64,
    inputs: [u64; 2],
    count: usize,
    constant: f64,
    op: u32,
    is_binary: u32,
}

impl Interpreter {
    pub fn aim(&mut self, walk: Walk, operands: &[Operand]) {
        self.walk = walk;
        self.operands[..operands.len()].copy_from_slice(operands);
    }
}

pub(super) fn module_of(class: Class) -> Ptx {
    match class {
        Class::F32 => Ptx::ProgramF32,
        Class::F64 => Ptx::ProgramF64,
        Class::I64 => Ptx::ProgramI64,
        Class::U64 => Ptx::ProgramU64,
    }
}

/// The largest block, a power of two, whose threads can each have this much shared memory.
pub(super) fn threads_with(bytes_per_thread: usize) -> usize {
    1 << (Function::FREE_SHARED_BYTES / bytes_per_thread.max(1)).min(THREADS).ilog2()
}

impl Elementwise for Cuda {
    fn map(&self, program: &Program, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        check_one_shape(inputs, outputs)?;
        let views = inputs.iter().copied().chain(outputs.iter().map(ViewMut::as_view));
        let arrays: PerOperand<Array> = views.map(Array::from).collect();
        self.map_arrays(program, &arrays.iter().collect::<PerOperand<_>>())
    }
}

impl Cuda {
    /// `arrays` are the inputs, then the outputs.
    pub(super) fn map_arrays(&self, program: &Program, arrays: &[&Array]) -> Result<()> {
        let inputs = arrays.len() - program.results.len();
        let mut space = Space::new(arrays[inputs].dims(), arrays.iter().copied()).simplified(inputs);
        let dtype = arrays[inputs].dtype;
        if arrays.iter().all(|array| array.dtype == dtype)
            && let Some(arguments) = direct_arguments(program, dtype, &space)
        {
            let packs = arguments.count.div_ceil(PACK_BYTES / program.class.dtype().size());
            return self.launch(Ptx::Direct.typed("direct", dtype), super::one_thread_each(packs), &arguments);
        }

        let encoding = Encoding::storing(program, inputs);
        let (mut interpreter, _spilled) = self.interpreter(program, &encoding, &mut space, arrays.len())?;
        let kernel = module_of(program.class).typed("map", program.class.dtype());
        space.for_each_part(|walk, operands| {
            interpreter.aim(walk, operands);
            let threads = threads_with(encoding.bytes_per_thread()).min(walk.count);
            let shared_bytes = threads * encoding.bytes_per_thread();
            self.launch(
                kernel,
                LaunchConfig::for_threads(walk.count, threads).with_shared_bytes(shared_bytes),
                &interpreter,
            )
        })
    }

    /// Converts `source` to the dtype of `target`.
    pub(super) fn cast(&self, source: &Array, target: &Array) -> Result<()> {
        self.map_arrays(&Program::identity(Class::of(source.dtype)), &[source, target])
    }

    /// An interpreter that is yet to be aimed, and the memory of a long program, which must outlive the launches.
    ///
    /// Afterwards the innermost axis of `space` counts packs. Its first `streamed` operands are accessed for each pack.
    pub(super) fn interpreter(
        &self,
        program: &Program,
        encoding: &Encoding,
        space: &mut Space,
        streamed: usize,
    ) -> Result<(Interpreter, Option<Array>)> {
        let (pack, row_length) = (PACK_BYTES / program.class.dtype().size(), space.axes[0].size);
        let vectorises = (0..streamed).all(|operand| {
            let vector_bytes = (pack * space.operands[operand].width as usize).min(16);
            space.axes[0].strides[operand] == 0
                || space.is_dense(operand) && space.row_alignment(operand) >= vector_bytes
        });
        let spread = if vectorises { 1 } else { row_length.div_ceil(pack).next_power_of_two().min(32) };
        space.axes[0].size = row_length / (pack * spread) * spread + (row_length % (pack * spread)).min(spread);

        let mut interpreter =
            Interpreter { row_length, spread_bits: spread.ilog2(), steps: encoding.steps as u32, ..Zeroable::zeroed() };
        if program.can_fail() {
            interpreter.fault = self.faults.flag();
        }
        let inline = encoding.words.len().min(INLINE_WORDS);
        interpreter.words[..inline].copy_from_slice(&encoding.words[..inline]);
        if inline == encoding.words.len() {
            return Ok((interpreter, None));
        }
        let spilled = self.scratch(DType::U64, &[encoding.words.len()])?;
        self.upload_to(spilled.address(), bytemuck::cast_slice(&encoding.words))?;
        interpreter.spilled_words = spilled.address();
        Ok((interpreter, Some(spilled)))
    }
}

/// If the program is one float op, and all operands, which have this dtype, are dense and aligned.
fn direct_arguments(program: &Program, dtype: DType, space: &Space) -> Option<DirectArguments> {
    let streams = |operand| space.is_dense(operand) && space.row_alignment(operand) == 16;
    let fits = dtype.is_float() && Class::of(dtype) == program.class && space.axes.len() == 1;
    let (&[result], true) = (&program.results[..], fits && (0..space.operands.len()).all(streams)) else { return None };

    let instruction = |register: Register| program.instructions[register as usize];
    // The store rounds anyway.
    let last = match instruction(result) {
        Instruction::RoundTo(rounded, register) if rounded == dtype => instruction(register),
        other => other,
    };
    let (op, is_binary) = match last {
        Instruction::Unary(op, _) => (op as u32, 0),
        Instruction::Binary(op, ..) => (op as u32, 1),
        _ => return None,
    };
    let output = space.operands.last()?.data;
    let (mut inputs, mut constant) = ([0; 2], None);
    for (input, register) in inputs.iter_mut().zip(last.operands()) {
        match instruction(register) {
            Instruction::Input(number) => *input = space.operands[number as usize].data,
            Instruction::Previous(_) => *input = output,
            Instruction::Constant(number) if constant.is_none() => constant = Some(program.constants[number as usize]),
            _ => return None,
        }
    }
    let constant = constant.map_or(0.0, f64::from_bits);
    Some(DirectArguments { output, inputs, count: space.axes[0].size, constant, op, is_binary })
}
