//! Finding the machine's adapters, and choosing one.

use std::sync::{Mutex, PoisonError};
use std::{env, fmt};

use tensor_core::backend::{bail, ensure};
use tensor_core::{DType, Device, Result};
use wgpu::{DeviceType, Features};

use crate::Wgpu;

const CHOICE: &str = "TENSOR_WGPU_ADAPTER";
const BASELINE: &str = "TENSOR_WGPU_BASELINE";

/// Shaders take an `f64` apart through a `u64`.
const DOUBLES: Features = Features::SHADER_F64.union(Features::SHADER_INT64);

/// The device on the best adapter. Every call returns the same one.
///
/// `TENSOR_WGPU_ADAPTER` chooses another, by its position in [`adapters`] or by a part of its description, such as
/// `intel`. `TENSOR_WGPU_BASELINE=1` applies [`Adapter::baseline`].
///
/// # Errors
///
/// If there is no such adapter, or its driver refuses to open it. The message says which.
pub fn device() -> Result<Device> {
    static OPENED: Mutex<Option<Device>> = Mutex::new(None);
    let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = &*opened {
        return Ok(device.clone());
    }
    let mut adapter = choose(adapters(), &env::var(CHOICE).unwrap_or_default())?;
    if env::var_os(BASELINE).is_some_and(|value| value == "1") {
        adapter = adapter.baseline();
    }
    Ok(opened.insert(adapter.open()?).clone())
}

pub(crate) fn choose(mut adapters: Vec<Adapter>, choice: &str) -> Result<Adapter> {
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

/// Every adapter that can compute, best first. A GPU is listed once for each graphics API that reaches it.
///
/// ```
/// for adapter in tensor_wgpu::adapters() {
///     println!("{adapter}; f64: {}", adapter.supports(tensor_core::DType::F64));
/// }
/// ```
pub fn adapters() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // By default a debug build would load the graphics API's validation layers, which are slow.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut found: Vec<_> = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()))
        .into_iter()
        .filter(|raw| wgpu::Limits::downlevel_defaults().check_limits(&raw.limits()))
        .map(|raw| Adapter {
            position: 0,
            info: raw.get_info(),
            features: raw.features() & (DOUBLES | Features::SUBGROUP),
            limits: raw.limits(),
            raw,
        })
        .collect();
    // Of one GPU's APIs DirectX comes last: it has no f64, and compiles shaders slowest.
    found.sort_by_key(|adapter| (adapter.kind(), adapter.info.backend == wgpu::Backend::Dx12));
    for (position, adapter) in found.iter_mut().enumerate() {
        adapter.position = position;
    }
    found
}

/// What an adapter is, in the order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the processor's memory.
    Integrated,
    /// A virtual machine's GPU, or one that does not say what it is.
    Other,
    /// A driver that runs on the processor. It is for tests: `tensor-cpu` is far faster.
    Software,
}

/// A GPU as one graphics API sees it. It displays as its name and that API.
#[derive(Clone)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
    pub(crate) position: usize,
    pub(crate) features: Features,
    pub(crate) limits: wgpu::Limits,
    info: wgpu::AdapterInfo,
}

impl Adapter {
    /// The name that its driver gives it.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// `vulkan`, `metal` or `dx12`.
    pub fn api(&self) -> &'static str {
        self.info.backend.to_str()
    }

    /// Whether it is a GPU, and which sort.
    pub fn kind(&self) -> AdapterKind {
        match self.info.device_type {
            DeviceType::DiscreteGpu => AdapterKind::Discrete,
            DeviceType::IntegratedGpu => AdapterKind::Integrated,
            DeviceType::VirtualGpu | DeviceType::Other => AdapterKind::Other,
            DeviceType::Cpu => AdapterKind::Software,
        }
    }

    /// Whether tensors of this dtype can compute on it. Only `f64` depends on the adapter.
    pub fn supports(&self, dtype: DType) -> bool {
        // Panels of `f64` in the matrix product need more workgroup memory than the 16 KiB that every adapter has.
        let has_doubles = self.features.contains(DOUBLES) && self.limits.max_compute_workgroup_storage_size >= 32 << 10;
        dtype != DType::F64 || has_doubles
    }

    /// Whether sums and maxima use subgroup operations.
    pub fn has_subgroups(&self) -> bool {
        self.features.contains(Features::SUBGROUP)
    }

    /// The size of the largest tensor that its driver allows, however much memory is free.
    pub fn max_tensor_bytes(&self) -> u64 {
        self.limits.max_buffer_size & !15
    }

    /// The same adapter without `f64` and subgroups, and with bindings of at most 128 MiB: a way to see that a program
    /// will run on any GPU.
    #[must_use]
    pub fn baseline(mut self) -> Adapter {
        let least = wgpu::Limits::downlevel_defaults();
        self.features = Features::empty();
        self.limits.max_storage_buffer_binding_size = least.max_storage_buffer_binding_size;
        self.limits.max_compute_workgroup_storage_size = least.max_compute_workgroup_storage_size;
        self
    }

    /// Opens a new device, with its own queue, pool and counters. It is named `wgpu:N`, after the adapter's position
    /// in [`adapters`].
    pub fn open(&self) -> Result<Device> {
        Ok(Device::new(Wgpu::open(self.clone())?))
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.name(), self.api())
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
