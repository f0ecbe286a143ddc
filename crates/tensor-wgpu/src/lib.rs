//! The backend of [`tensor_core`] for any GPU with a Vulkan, Metal or DirectX 12 driver. It trains as well as it
//! infers, and needs no toolkit: kernels are written in WGSL, and the driver compiles each when it is first used.
//!
//! **This backend has run only on software drivers, never on a GPU.**
//!
//! ```no_run
//! use tensor_core::{DType, Tensor};
//!
//! let gpu = tensor_wgpu::device()?;
//! let x = Tensor::ones([2, 3], DType::F32, &gpu)?;
//! assert_eq!(x.sum(..)?.item::<f32>()?, 6.0);
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! [`device`] is all that most programs need. [`Builder`] makes a separate device, on any of the [`adapters`].
//!
//! Ops return once they are queued. Only a read or [`Device::synchronize`](tensor_core::Device::synchronize) waits, so
//! that is also where an index out of range or an integer division by zero is reported, with the line that caused it.
//!
//! In a browser it runs on WebGPU, where nothing may block: open the device with [`device_async`], and read with
//! [`Tensor::to_vec_async`](tensor_core::Tensor::to_vec_async).

mod adapter;
#[cfg(test)]
mod adapter_tests;
mod backend;
mod builder;
mod kernels;
mod launch;
mod runtime;
mod shader;
mod walk;

pub use adapter::{Adapter, AdapterKind, adapters};
pub use backend::Wgpu;
pub use builder::{Builder, device, device_async};
