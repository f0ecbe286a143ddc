//! The scalar programs that all elementwise work is expressed in.

use smallvec::SmallVec;

use crate::DType;

/// The type of every register of a program.
///
/// Loads convert to it and stores convert from it, as Rust's `as` does: integers wrap, floats round to nearest, and
/// a float goes to an integer by way of `i64` (`u64` for that dtype). A bool loads as 0 or 1, and stores as
/// `value != 0`. An integer class stores to a float dtype, but never loads from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    F32,
    F64,
    I64,
    U64,
}

impl Class {
    /// The class that values of `dtype` are computed in.
    #[inline]
    pub const fn of(dtype: DType) -> Class {
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 | DType::C64 => Class::F32,
            DType::F64 | DType::C128 => Class::F64,
            DType::U64 => Class::U64,
            DType::Bool | DType::U8 | DType::I8 | DType::U16 | DType::I16 | DType::U32 | DType::I32 | DType::I64 => {
                Class::I64
            }
        }
    }

    #[inline]
    pub const fn dtype(self) -> DType {
        match self {
            Class::F32 => DType::F32,
            Class::F64 => DType::F64,
            Class::I64 => DType::I64,
            Class::U64 => DType::U64,
        }
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Class::F32 | Class::F64)
    }
}

/// `Neg`, `Abs` and `Sign` exist in every class, `BitNot` in the integer ones, and the rest in the float ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Neg,
    Abs,
    /// -1, 0 or 1; 0 for NaN.
    Sign,
    BitNot,
    Floor,
    Ceil,
    Trunc,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Erf,
    Erfc,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

/// `Div` and `Atan2` exist in the float classes, bit operations in the integer ones, and the rest in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    /// Python's `//`, also for floats, where a divisor of 0 gives `a / b`.
    FloorDiv,
    /// Python's `%`: it takes the sign of the divisor.
    Rem,
    /// C's `fmod` and `%`: it takes the sign of the dividend.
    Fmod,
    /// C's `pow`. A negative integer exponent gives 0, unless the base is 1 or -1.
    Pow,
    Atan2,
    /// NaN if either is.
    Max,
    /// NaN if either is.
    Min,
    /// Comparisons give 0 or 1 in the program's class.
    Eq,
    Ne,
    Lt,
    Le,
    BitAnd,
    BitOr,
    BitXor,
    /// A count outside `0..64` gives 0.
    Shl,
    /// Arithmetic in `I64`. A count outside `0..64` shifts everything out.
    Shr,
}

impl BinaryOp {
    /// Whether a right operand of 0 is an error of kind `Arithmetic` in the integer classes.
    #[inline]
    pub const fn divides(self) -> bool {
        matches!(self, BinaryOp::FloorDiv | BinaryOp::Rem | BinaryOp::Fmod)
    }
}

/// The position of the instruction that computes a value.
pub type Register = u16;

/// One step. It defines the register at its own position, and reads only earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// The element of this input.
    Input(u16),
    /// The element that this output holds before the launch: how a program works in place.
    Previous(u16),
    /// This entry of [`Program::constants`].
    Constant(u16),
    Unary(UnaryOp, Register),
    Binary(BinaryOp, Register, Register),
    /// The second if the first is not 0 (NaN is not), else the third.
    Select(Register, Register, Register),
    /// What storing as this dtype and loading again would give. In a float class it is bool or a float dtype; in
    /// an integer class, bool or an integer dtype.
    RoundTo(DType, Register),
}

impl Instruction {
    /// The registers that it reads.
    #[inline]
    pub fn operands(self) -> impl Iterator<Item = Register> {
        let (registers, count) = match self {
            Instruction::Input(_) | Instruction::Previous(_) | Instruction::Constant(_) => ([0; 3], 0),
            Instruction::Unary(_, a) | Instruction::RoundTo(_, a) => ([a, 0, 0], 1),
            Instruction::Binary(_, a, b) => ([a, b, 0], 2),
            Instruction::Select(a, b, c) => ([a, b, c], 3),
        };
        registers.into_iter().take(count)
    }

    /// The same step, reading other registers.
    #[inline]
    pub fn with_operands(self, rename: impl Fn(Register) -> Register) -> Instruction {
        match self {
            Instruction::Input(_) | Instruction::Previous(_) | Instruction::Constant(_) => self,
            Instruction::Unary(op, a) => Instruction::Unary(op, rename(a)),
            Instruction::RoundTo(dtype, a) => Instruction::RoundTo(dtype, rename(a)),
            Instruction::Binary(op, a, b) => Instruction::Binary(op, rename(a), rename(b)),
            Instruction::Select(a, b, c) => Instruction::Select(rename(a), rename(b), rename(c)),
        }
    }
}

/// A function from one element of each input to one element of each output.
///
/// Each instruction rounds on its own: nothing is contracted into a fused multiply-add. On the CPU an element's
/// result depends on nothing but its operands, whatever its position and the layouts, so fusing changes no bit.
///
/// A fused region has at most 64 instructions and 8 operands. A single op or a derivative can exceed that, up to
/// [`Program::MAX_INSTRUCTIONS`] and [`Program::MAX_OPERANDS`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub class: Class,
    pub instructions: SmallVec<[Instruction; 8]>,
    /// The bits of an `f64` in the float classes (`F32` rounds it), else of the integer. These are run-time
    /// arguments: a backend that compiles programs leaves them out of its cache key.
    pub constants: SmallVec<[u64; 2]>,
    /// The register that each output stores. Every instruction contributes to one.
    pub results: SmallVec<[Register; 4]>,
}

impl Program {
    pub const MAX_INSTRUCTIONS: usize = 512;
    /// Inputs and outputs together.
    pub const MAX_OPERANDS: usize = 16;

    /// Passes input 0 through: a cast, or a plain reduction.
    pub fn identity(class: Class) -> Program {
        Program {
            class,
            instructions: SmallVec::from_slice(&[Instruction::Input(0)]),
            constants: SmallVec::new(),
            results: SmallVec::from_slice(&[0]),
        }
    }

    /// Whether an integer divisor of 0 can make it fail.
    pub fn can_fail(&self) -> bool {
        !self.class.is_float()
            && self.instructions.iter().any(|step| matches!(step, Instruction::Binary(op, ..) if op.divides()))
    }
}
