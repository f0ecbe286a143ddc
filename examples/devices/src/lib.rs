//! Opens the device that a `--device` flag names.

use tensor_core::{Device, Error, ErrorKind, Result};

/// The device called `cpu`, `cuda` or `wgpu`. The last takes long to compile, so it needs the feature `wgpu`.
///
/// # Errors
///
/// If the name is unknown, or this machine has no such device.
pub fn open(name: &str) -> Result<Device> {
    match name {
        "cpu" => Ok(tensor_cpu::device()),
        "cuda" => tensor_cuda::device(0),
        #[cfg(feature = "wgpu")]
        "wgpu" => tensor_wgpu::device(),
        #[cfg(not(feature = "wgpu"))]
        "wgpu" => Err(Error::new(ErrorKind::Device, "the device wgpu needs a build with `--features wgpu`")),
        _ => Err(Error::new(ErrorKind::Device, format!("unknown device `{name}`: use cpu, cuda or wgpu"))),
    }
}
