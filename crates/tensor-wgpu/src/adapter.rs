//! The machine's adapters, and what each can do.

use std::fmt;

use tensor_core::DType;
use wgpu::{DeviceType, Features};

use crate::runtime::IN_BROWSER;

/// The multiply-adds in a submission. A weak GPU does this many in 0.2 s, and the watchdogs of macOS and Windows stop work
/// that holds it for a second or two. A discrete one gets more, since a part of a product must still fill it.
const MAX_COST: u64 = 1 << 33;

/// Shaders take an `f64` apart through a `u64`.
const DOUBLES: Features = Features::SHADER_F64.union(Features::SHADER_INT64);

/// Every adapter that can compute, best first. A GPU is listed once for each graphics API that reaches it. In a
/// browser, which shows its adapter only to [`device_async`](crate::device_async), the list is empty.
///
/// ```
/// for adapter in tensor_wgpu::adapters() {
///     println!("{adapter}; f64: {}", adapter.supports(tensor_core::DType::F64));
/// }
/// ```
pub fn adapters() -> Vec<Adapter> {
    if IN_BROWSER { Vec::new() } else { pollster::block_on(find_adapters()) }
}

pub(crate) async fn find_adapters() -> Vec<Adapter> {
    // Outside a page or a worker, as in Node, making an instance would panic.
    if IN_BROWSER && !wgpu::util::is_browser_webgpu_supported().await {
        return Vec::new();
    }
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // By default a debug build would load the graphics API's validation layers, which are slow.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let (offered, optional) = if IN_BROWSER {
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let best = instance.request_adapter(&wgpu::RequestAdapterOptions { power_preference, ..Default::default() });
        (best.await.into_iter().collect(), Features::empty())
    } else {
        (instance.enumerate_adapters(wgpu::Backends::all()).await, DOUBLES | Features::SUBGROUP)
    };
    let mut found: Vec<_> = offered
        .into_iter()
        .filter(|raw| wgpu::Limits::downlevel_defaults().check_limits(&raw.limits()))
        .map(|raw| Adapter {
            position: 0,
            info: raw.get_info(),
            features: raw.features() & optional,
            limits: raw.limits(),
            max_cost: if raw.get_info().device_type == DeviceType::DiscreteGpu { 4 * MAX_COST } else { MAX_COST },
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
    /// The multiply-adds that a submission may take.
    pub(crate) max_cost: u64,
    info: wgpu::AdapterInfo,
}

impl Adapter {
    /// The name that its driver gives it.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// `vulkan`, `metal`, `dx12` or `webgpu`.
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

    /// Whether tensors of this dtype can compute on it. Only `f64` and `c128` depend on the adapter.
    pub fn supports(&self, dtype: DType) -> bool {
        // Panels of `f64` in the matrix product need more workgroup memory than the 16 KiB that every adapter has.
        let has_doubles = self.features.contains(DOUBLES) && self.limits.max_compute_workgroup_storage_size >= 32 << 10;
        tensor_core::backend::has_kernels(dtype.real()) && (dtype.real() != DType::F64 || has_doubles)
    }

    /// Whether sums and maxima use subgroup operations.
    pub(crate) fn has_subgroups(&self) -> bool {
        self.features.contains(Features::SUBGROUP)
    }

    /// The size of the largest tensor that its driver allows, however much memory is free.
    pub fn max_tensor_bytes(&self) -> usize {
        self.limits.max_buffer_size.min(isize::MAX as u64) as usize & !15
    }

    /// The same adapter without its optional features, and with only what WebGPU promises a shader.
    pub(crate) fn baseline(mut self) -> Adapter {
        let least = wgpu::Limits::defaults();
        self.features = Features::empty();
        self.limits = wgpu::Limits { max_buffer_size: u64::MAX, ..least }.or_worse_values_from(&self.limits);
        self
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
