//! Running the user's own PTX on tensors.

#![allow(unsafe_code, reason = "nothing can check what a foreign kernel does with its arguments")]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use tensor_core::backend::ensure;
use tensor_core::{Device, Element, Result, Tensor, internal};

use crate::driver::{Function, LoadedModule};
use crate::kernels::Array;
use crate::{Cuda, LaunchConfig, Stream};

/// PTX that the driver has compiled for a device.
///
/// ```no_run
/// use tensor_core::{DType, Tensor};
/// use tensor_cuda::{Argument, Cuda, LaunchConfig, Module};
///
/// let device = tensor_cuda::device(0)?;
/// // extern "C" __global__ void scale_and_add(float* y, const float* x, float factor, size_t count)
/// let kernel = Module::load(&std::fs::read_to_string("mine.ptx")?, &device)?.kernel("scale_and_add")?;
///
/// let x = Tensor::ones([1000], DType::F32, &device)?;
/// let mut y = x.clone();
/// let arguments = [Argument::output(&mut y)?, Argument::input(&x)?, Argument::value(2f32), Argument::value(1000u64)];
/// // SAFETY: these are the kernel's parameters, and it touches `count` elements of each tensor.
/// unsafe { kernel.launch(Cuda::of(&device)?.stream(), LaunchConfig::for_threads(1000, 256), &arguments) }?;
/// assert_eq!(y.to_vec::<f32>()?, [3.0; 1000]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Module {
    loaded: Arc<LoadedModule>,
    device: Device,
}

/// An entry point of a [`Module`], which it keeps loaded.
#[derive(Clone, Debug)]
pub struct Kernel {
    module: Module,
    function: Function,
}

/// The value of one parameter of a [`Kernel`].
#[derive(Debug)]
pub struct Argument<'a> {
    bytes: Vec<u8>,
    device: Option<Device>,
    /// An input's contiguous copy, if it needed one.
    _input: Option<Tensor>,
    _output: PhantomData<&'a mut Tensor>,
}

impl Module {
    /// Compiles `ptx`. If the driver refuses it, the error holds the compiler's messages.
    pub fn load(ptx: &str, device: &Device) -> Result<Module> {
        Ok(Module { loaded: Arc::new(LoadedModule::new(Cuda::of(device)?.gpu, ptx)?), device: device.clone() })
    }

    /// The `.entry` with this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { function: self.loaded.function(name)?, module: self.clone() })
    }
}

impl Kernel {
    /// How many blocks of this shape the GPU can run at once: the largest cooperative grid.
    pub fn resident_blocks(&self, config: LaunchConfig) -> Result<usize> {
        self.function.resident_blocks(Cuda::of(&self.module.device)?.gpu, &config)
    }

    /// Queues the kernel on `stream`, and returns at once.
    ///
    /// Autograd does not see the launch; wrap it in a custom op to give it a gradient.
    ///
    /// # Safety
    ///
    /// - The arguments match the kernel's parameters in number, order and size.
    /// - It stays within their memory, writes to no input, and stores only 0 or 1 in a bool tensor.
    /// - On any stream but [`Cuda::stream`], events order it after the making of the arguments and before the tensors'
    ///   next use, and the arguments and their tensors live until it is done.
    pub unsafe fn launch(&self, stream: &Stream, config: LaunchConfig, arguments: &[Argument<'_>]) -> Result<()> {
        let device = &self.module.device;
        Cuda::of(device)?.check_stream(stream)?;
        for other in arguments.iter().filter_map(|argument| argument.device.as_ref()) {
            ensure!(other == device, Device, "the kernel was loaded on {device}, but a tensor is on another: {other}");
        }
        let mut parameters: Vec<_> =
            arguments.iter().map(|argument| argument.bytes.as_ptr().cast_mut().cast()).collect();
        // SAFETY: the caller vouches for the arguments.
        unsafe { self.function.launch(stream, &config, &mut parameters) }
    }
}

impl<'a> Argument<'a> {
    /// A pointer to the elements of `tensor` in row-major order, to read. Any other layout is copied first.
    pub fn input(tensor: &'a Tensor) -> Result<Argument<'a>> {
        Cuda::of(tensor.device())?;
        let tensor = tensor.detach().contiguous()?;
        let address = Array::from(internal::view(&tensor)?).address();
        Ok(Argument { device: Some(tensor.device().clone()), _input: Some(tensor), ..Argument::value(address) })
    }

    /// A pointer to the elements of `tensor` in row-major order, to read and write. If it has another layout or shares
    /// its memory, it gets a copy of its own first, so no other tensor changes. It must not track gradients.
    pub fn output(tensor: &'a mut Tensor) -> Result<Argument<'a>> {
        Cuda::of(tensor.device())?;
        ensure!(!tensor.is_tracked(), Autograd, "a kernel cannot write to a tensor that tracks gradients");
        if !tensor.is_contiguous() {
            *tensor = tensor.contiguous()?;
        }
        let address = Array::from(internal::view_mut(tensor)?).address();
        Ok(Argument { device: Some(tensor.device().clone()), ..Argument::value(address) })
    }

    /// A number, or as a `u64` the address of an [`Allocation`](crate::Allocation).
    pub fn value(value: impl Element) -> Argument<'a> {
        Argument::bytes(bytemuck::bytes_of(&value))
    }

    /// The bytes of any other parameter, such as a struct.
    pub fn bytes(bytes: &[u8]) -> Argument<'a> {
        Argument { bytes: bytes.to_vec(), device: None, _input: None, _output: PhantomData }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.device).finish()
    }
}
