//! The interface between core and the backends. It is internal to the workspace, and may change in any release.
//!
//! Core validates shapes, dtypes and devices, allocates the outputs, and then calls a kernel. A kernel may rely on
//! this:
//!
//! - Every view lies within its buffer, and every buffer comes from this backend.
//! - An output overlaps neither itself nor anything else, and has at least one element. Inputs have at least one
//!   too, unless a method says otherwise.
//! - A view may have any layout, unless a method says that it is contiguous. Even then its offset may not be 0.
//! - An output holds stale values. A kernel writes every element of it, and nothing outside its layout.
//!
//! In return a kernel computes halves in `f32`, propagates NaN, wraps integers, and gives the same bits on every run
//! and for every thread count.
//!
//! Values that have no answer (an index out of range, an integer divisor of 0) are the backend's to find. The CPU
//! returns the error before it writes anything. A GPU skips the access, remembers [`Site::current`], and reports the
//! fault from the next read or `synchronize`, through [`Site::blame`].

#![allow(missing_docs, reason = "names suffice for most of this internal interface; contracts are documented")]

mod attention;
mod axis;
mod factorize;
mod fused;
mod idle_blocks;
pub mod inference;
mod memory;
mod philox;
mod primitives;
mod program;
pub mod quantized;
mod recurrence;
mod view;

use std::any::Any;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use attention::{Attention, AttentionDropout, AttentionGradients, Band, CacheStep, Rotation};
pub use axis::Axis;
pub use factorize::{Factorization, Factorize, Factorizer};
pub use fused::{
    Bags, Blend, CUBIC_SLOPE, Convolution, Fourier, FourierKind, FusedKernels, NormGradients, NormStatistics, Outcome,
    RowNorm, Sampling, Window,
};
pub use idle_blocks::{IdleBlocks, SizeClass, SizeClasses};
pub use memory::{Buffer, Download, HostMemory, Memory, Usage};
pub use philox::{Distribution, Draw, philox};
pub use primitives::{
    Combine, Elementwise, Generate, Indexing, Map, OutOfRange, Product, Products, ReduceOp, Reductions,
};
pub use program::{BinaryOp, Class, Instruction, Program, Register, UnaryOp};
pub use quantized::QuantizedKernels;
pub use recurrence::{Recurrence, RecurrenceGradients, RecurrenceInputs, RecurrentCell};
pub use view::{View, ViewMut, check_one_shape};

pub use crate::call::Site;
pub use crate::error::{bail, ensure};
pub use crate::layout::Layout;
pub use crate::shape::{MAX_RANK, PerDim};
use crate::{DType, Result};

/// A device's implementation. [`crate::Device::new`] wraps one.
pub trait Backend:
    Memory + Elementwise + Reductions + Indexing + Products + Generate + FusedKernels + QuantizedKernels + Any + Send + Sync
{
    /// Such as `cpu` or `cuda:1`.
    fn name(&self) -> &str;

    /// Core refuses to make a tensor of a dtype that the device lacks.
    fn supports(&self, dtype: DType) -> bool {
        has_kernels(dtype)
    }

    fn factorizer(&self) -> Factorizer<'_>;

    fn inference(&self) -> Option<&dyn inference::InferenceKernels> {
        None
    }
}

/// Ignores poisoning: none of our locks guards an invariant that a panic could break, and several are taken in `Drop`.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An environment variable that is 0 or 1, or `None` if it is unset or empty.
pub fn switch(variable: &str) -> Result<Option<bool>> {
    match std::env::var_os(variable).filter(|value| !value.is_empty()) {
        None => Ok(None),
        Some(value) if value == "0" || value == "1" => Ok(Some(value == "1")),
        Some(value) => bail!(InvalidArgument, "{variable} must be 0 or 1, not {value:?}"),
    }
}

/// Evaluates `$body` with `$T` standing for the Rust type of `$dtype`, or for `$bool` if that is bool.
#[doc(hidden)]
#[macro_export]
macro_rules! __with_element {
    ($dtype:expr, bool as $bool:ty, $T:ident => $body:expr) => {
        $crate::__with_element!(@arms $dtype, $T, $body,
            Bool $bool, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64,
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            _ => unreachable!("the crates pin each other's version, so every dtype is listed"),
        }
    };
}

pub use __with_element as with_element;

/// Whether every backend's kernels know the dtype. They tell these apart by kind and size, so a new one must be refused
/// here until they do.
pub const fn has_kernels(dtype: DType) -> bool {
    use DType::*;
    match dtype {
        Bool | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 | F16 | BF16 | F32 | F64 => true,
        // Backends see their parts.
        C64 | C128 => false,
    }
}
