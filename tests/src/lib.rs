//! What the device-generic tests and `cargo xtask conformance` share.

#[cfg(not(target_family = "wasm"))]
mod device;
pub mod ops;
mod report;

#[cfg(not(target_family = "wasm"))]
pub use device::{open_device, test_device};
pub use report::{Report, Verdict};

/// Runs the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/distributed.md")]
#[doc = include_str!("../../docs/encoders.md")]
#[doc = include_str!("../../docs/models.md")]
#[doc = include_str!("../../docs/pytorch.md")]
#[doc = include_str!("../../docs/quantization.md")]
#[doc = include_str!("../../docs/tensors.md")]
#[doc = include_str!("../../docs/training.md")]
struct Manual;

/// Compiles the code in the pages on devices, and runs what needs no GPU.
#[cfg(doctest)]
#[doc = include_str!("../../docs/devices.md")]
#[doc = include_str!("../../docs/cuda.md")]
#[doc = include_str!("../../docs/wgpu.md")]
struct DevicePages;
