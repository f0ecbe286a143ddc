//! The default device, and the settings of a separate one.

use std::env;
use std::sync::Mutex;

use tensor_core::backend::{bail, ensure, lock, switch};
use tensor_core::{Device, Result};

use crate::adapter::find_adapters;
use crate::runtime::IN_BROWSER;
use crate::{Adapter, Wgpu};

const CHOICE: &str = "TENSOR_WGPU_ADAPTER";

static OPENED: Mutex<Option<Device>> = Mutex::new(None);

/// The device on the best adapter, the same one on every call. The environment can change its settings, as
/// [`Builder`] describes.
///
/// If there is no such adapter, or its driver refuses to open it, the error says so.
///
/// ```
/// let device = tensor_wgpu::device().unwrap_or_else(|why| {
///     eprintln!("using the CPU: {why}");
///     tensor_cpu::device()
/// });
/// ```
pub fn device() -> Result<Device> {
    let mut opened = lock(&OPENED);
    match &*opened {
        Some(device) => Ok(device.clone()),
        None => Ok(opened.insert(Builder::new().build()?).clone()),
    }
}

/// The same device as [`device`], opened without blocking. In a browser it must be opened this way first.
///
/// ```
/// # use tensor_core::{DType, Result, Tensor};
/// async fn ones() -> Result<Vec<f32>> {
///     let gpu = tensor_wgpu::device_async().await?;
///     Tensor::ones(3, DType::F32, &gpu)?.to_vec_async().await
/// }
/// ```
pub async fn device_async() -> Result<Device> {
    if let Some(device) = &*lock(&OPENED) {
        return Ok(device.clone());
    }
    let device = Builder::new().build_async().await?;
    Ok(lock(&OPENED).get_or_insert(device).clone())
}

/// Makes a separate device, with its own queue, buffer pool and counters.
///
/// ```
/// for adapter in tensor_wgpu::adapters() {
///     let device = tensor_wgpu::Builder::new().with_adapter(&adapter).with_baseline(true).build()?;
///     assert!(!device.supports(tensor_core::DType::F64));
///     assert!(!tensor_wgpu::Wgpu::of(&device)?.adapter().supports(tensor_core::DType::C128));
/// }
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    adapter: Option<Adapter>,
    baseline: Option<bool>,
}

impl Builder {
    /// The default settings.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// The adapter to run on. By default it is the first of [`adapters`](crate::adapters), or the one that
    /// `TENSOR_WGPU_ADAPTER` names by its position there or by a part of its description, such as `intel`.
    pub fn with_adapter(self, adapter: &Adapter) -> Builder {
        Builder { adapter: Some(adapter.clone()), ..self }
    }

    /// Whether to keep to what WebGPU promises, to see that a program needs no more: no `f64`, no subgroups, and 8
    /// bindings of 128 MiB. It is off, unless `TENSOR_WGPU_BASELINE` is 1.
    pub fn with_baseline(self, enabled: bool) -> Builder {
        Builder { baseline: Some(enabled), ..self }
    }

    /// Opens the device. It is named `wgpu:N`, after its adapter's position in [`adapters`](crate::adapters).
    pub fn build(&self) -> Result<Device> {
        ensure!(!IN_BROWSER, Unsupported, "a browser cannot block to open a GPU; use `device_async` or `build_async`");
        pollster::block_on(self.build_async())
    }

    /// As [`build`](Builder::build), without blocking.
    pub async fn build_async(&self) -> Result<Device> {
        let baseline = match self.baseline {
            Some(enabled) => enabled,
            None => switch("TENSOR_WGPU_BASELINE")?.unwrap_or(false),
        };
        let adapter = match &self.adapter {
            Some(adapter) => adapter.clone(),
            None => choose(find_adapters().await, env::var_os(CHOICE).unwrap_or_default().to_string_lossy().trim())?,
        };
        Ok(Device::new(Wgpu::open(if baseline { adapter.baseline() } else { adapter }).await?))
    }
}

pub(crate) fn choose(mut adapters: Vec<Adapter>, choice: &str) -> Result<Adapter> {
    ensure!(!IN_BROWSER || !adapters.is_empty(), Device, "this browser offers the page no WebGPU adapter");
    ensure!(
        !adapters.is_empty(),
        Device,
        "no GPU adapter: no Vulkan, Metal or DirectX 12 driver offers one that can compute; install the GPU's driver \
         (on Linux also the Vulkan loader, libvulkan.so.1), and see that WGPU_BACKEND and VK_DRIVER_FILES exclude none"
    );
    let descriptions: Vec<_> = adapters.iter().map(|adapter| format!("{}: {adapter}", adapter.position)).collect();
    let described = |adapter: &Adapter| adapter.to_string().to_lowercase().contains(&choice.to_lowercase());
    let position = match choice.parse::<usize>() {
        Ok(position) if position < adapters.len() => Some(position),
        // A single digit is a position. A longer number may be a model's, such as 4090.
        Ok(0..10) => None,
        _ => adapters.iter().position(described),
    };
    let Some(position) = position else {
        bail!(Device, "{CHOICE}={choice} matches no adapter; the adapters are {}", descriptions.join("; "))
    };
    Ok(adapters.swap_remove(position))
}
