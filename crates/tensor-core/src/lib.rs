//! Tensors with PyTorch's semantics, automatic differentiation and automatic fusion.
//!
//! This crate names no device. Take one from a backend, such as `tensor_cpu::device()`, and start at [`Tensor`], whose
//! methods have PyTorch's names.
//!
//! ```
//! use tensor_core::{Tensor, s};
//!
//! let x = Tensor::new([[1.0f32, 2.0], [3.0, 4.0]], &tensor_cpu::device())?.requires_grad()?;
//! let loss = (x.matmul(&x)? * 0.5).slice(s![.., -1])?.sum(..)?;
//! println!("{}", loss.backward()?[&x]);
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! Every method that can fail returns an [`Error`] that names the op, its operands and your line. The operators
//! `+ - * /` panic with the same message.
//!
//! | Feature | Adds |
//! |---|---|
//! | `ndarray` | `Tensor::from_ndarray` and `Tensor::to_ndarray` |
//! | `rayon` | `Tensor::par_iter` |
//! | `serde` | `Serialize` and `Deserialize` for [`Shape`] and [`DType`] |
//!
//! | Environment variable | Effect |
//! |---|---|
//! | `TENSOR_FUSION=0` | Runs every elementwise op on its own. |
//! | `TENSOR_FUSION_FROM=N` | Defers results of `N` elements or more, in place of 4,096. It is for tests. |
//! | `TENSOR_PROFILE=1` | Prints each op's calls and time to stderr, when a thread that ran ops ends. |

#![forbid(unsafe_code)]

#[macro_use]
mod example;

mod args;
mod autocast;
pub mod autograd;
#[doc(hidden)]
pub mod backend;
mod call;
mod device;
mod display;
mod dtype;
mod element;
mod error;
mod formula;
mod fusion;
mod inference;
#[doc(hidden)]
pub mod internal;
mod layout;
mod limits;
mod ops;
mod ordered_map;
mod pointwise;
mod profile;
mod quantized;
mod rng;
mod scalar;
mod scope;
mod shape;
mod slicing;
mod sort_indices;
mod state_dict;
mod storage;
mod subscript;
mod tensor;
mod undo;
mod updates;
mod value;

pub use args::{Dims, Int, Ints, Keep, Operand};
pub use autocast::autocast;
pub use autograd::gradients::Gradients;
pub use autograd::mode::no_grad;
pub use device::{Counters, Device};
pub use dtype::DType;
pub use element::{Element, Nested};
pub use error::{Error, ErrorKind, Result};
pub use fusion::fused;
pub use half::{bf16, f16};
pub use inference::{Epilogue, FusedActivation};
pub use limits::FloatInfo;
pub use ops::{
    AttentionOptions, BagMode, BagOptions, Bounds, Clip, ConvOptions, DataLayout, Eig, FftNorm, FftOptions, GridMode,
    GridOptions, GridPadding, Indices, InterpolateMode, MatrixNorm, MelOptions, PadMode, PatchOptions, PoolOptions,
    QuantileMethod, RotaryOptions, RotaryTable, ScatterReduce, SliceMut, StftOptions, Tolerance, Triangle, Unique,
};
pub use quantized::Quantization;
pub use rng::Rng;
pub use scalar::Scalar;
pub use shape::Shape;
pub use slicing::Slice;
pub use state_dict::StateDict;
pub use subscript::Subscript;
pub use tensor::{Tensor, TensorId};
