//! New tensors: from host data, filled, and counting.

use std::sync::atomic::Ordering::Relaxed;

use crate::args::resolve_shape;
use crate::backend::{Class, HostMemory, Layout};
use crate::call::op;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::pointwise::{Signature, pointwise};
use crate::shape::{PerDim, check_sizes};
use crate::storage::Storage;
use crate::value::{Fresh, Value, check_supported};
use crate::{DType, Device, Element, Ints, Nested, Scalar, Tensor};

/// An empty `Vec` with room for `count` items, or an error where `with_capacity` would abort.
pub(crate) fn host_vec<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let refused = |_| Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {count} elements on the host"));
    items.try_reserve_exact(count).map_err(refused)?;
    Ok(items)
}

/// A tensor over row-major host memory, which the CPU keeps without a copy. Bools must be 0 or 1.
pub fn from_host_memory(
    memory: Box<dyn HostMemory>,
    shape: impl Ints,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    let (shape, bytes) = (resolve_shape(&shape)?, memory.bytes());
    if dtype.is_complex() {
        return from_host_memory(memory, [&shape[..], &[2]].concat(), dtype.real(), device)?.view_as_complex();
    }
    let count = bytes.len() / dtype.size();
    ensure!(bytes.len() == shape.numel() * dtype.size(), Shape, "{count} elements do not make shape {shape}");
    check_supported(dtype, device)?;
    if bytes.is_empty() || bytes.as_ptr().addr() % dtype.size() != 0 {
        return Tensor::from_bytes(bytes, shape, dtype, device);
    }
    device.tally().uploads.fetch_add(1, Relaxed);
    let storage = Storage::new(device.backend().adopt(memory)?, device);
    Ok(Value { storage, layout: Layout::contiguous(&shape), dtype }.into())
}

/// A tensor whose row-major bytes `read` fills in; on the CPU, in the tensor's own memory. A bool is any byte but 0.
pub fn from_reader(
    shape: impl Ints,
    dtype: DType,
    device: &Device,
    read: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Tensor> {
    let mut dims = resolve_shape(&shape)?.0;
    dims.extend(dtype.is_complex().then_some(2));
    let mut tensor = Fresh::new(&dims, dtype.real(), device)?;
    let fill = |bytes: &mut [u8]| {
        read(bytes)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Result::<()>::Ok(())
    };
    match tensor.buffer.host_bytes_mut() {
        Some(bytes) => fill(bytes)?,
        None => {
            let mut staged = host_vec(tensor.buffer.byte_len())?;
            staged.resize(tensor.buffer.byte_len(), 0);
            fill(&mut staged)?;
            if !staged.is_empty() {
                device.backend().upload(&staged, &mut *tensor.buffer)?;
            }
        }
    }
    device.tally().uploads.fetch_add(1, Relaxed);
    Ok(if dtype.is_complex() { tensor.into_value().paired().into() } else { tensor.finish() })
}

impl Device {
    /// The most precise class that the device has.
    pub(crate) fn finest_class(&self) -> Class {
        if self.supports(DType::F64) { Class::F64 } else { Class::F32 }
    }
}

impl Tensor {
    /// A tensor from an element, or from nested arrays, slices or `Vec`s. Its dtype is that of the elements, so mind
    /// that a bare `1.0` is Rust's `f64`.
    #[doc = example!(
        "assert_eq!(Tensor::new([[1.0f32, 2.0], [3.0, 4.0]], &cpu)?.dims(), [2, 2]);",
        "assert_eq!(Tensor::new(7u8, &cpu)?.rank(), 0);",
        "assert!(Tensor::new(vec![vec![1], vec![2, 3]], &cpu).is_err());",
    )]
    #[doc(alias = "tensor")]
    #[track_caller]
    pub fn new<D: Nested>(data: D, device: &Device) -> Result<Tensor> {
        op("new", (), || {
            let mut sizes = PerDim::new();
            D::measure(Some(&data), &mut sizes);
            check_sizes(&sizes)?;
            let mut elements = host_vec(sizes.iter().product())?;
            ensure!(data.flatten(&sizes, &mut elements), Shape, "the rows differ in length; the first make {sizes:?}");
            Tensor::from_vec(elements, &sizes[..], device)
        })
    }

    /// A tensor from elements in row-major order. On the CPU it keeps the `Vec`'s memory, and copies nothing.
    #[doc = example!(
        "let elements = vec![1, 2, 3, 4, 5, 6];",
        "let address = elements.as_ptr();",
        "assert_eq!(Tensor::from_vec(elements, [2, 3], &cpu)?.as_slice::<i32>()?.as_ptr(), address);",
    )]
    #[track_caller]
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: impl Ints, device: &Device) -> Result<Tensor> {
        op("from_vec", (), || from_host_memory(T::into_memory(elements), shape, T::DTYPE, device))
    }

    /// A tensor from a copy of elements in row-major order.
    #[doc = example!("assert_eq!(Tensor::from_slice(&[1, 2, 3, 4], [2, 2], &cpu)?.get([1, 0])?.item::<i32>()?, 3);")]
    #[track_caller]
    pub fn from_slice<T: Element>(elements: &[T], shape: impl Ints, device: &Device) -> Result<Tensor> {
        op("from_slice", (), || Tensor::from_bytes(bytemuck::cast_slice(elements), shape, T::DTYPE, device))
    }

    /// A tensor from a copy of its elements' bytes, in row-major order and the machine's byte order. They need not be
    /// aligned.
    #[doc = example!("assert_eq!(Tensor::from_bytes(&2.5f32.to_ne_bytes(), (), DType::F32, &cpu)?.item::<f32>()?, 2.5);")]
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
        op("from_bytes", (), || {
            let (shape, count) = (resolve_shape(&shape)?, bytes.len() as f64 / dtype.size() as f64);
            ensure!(
                Some(bytes.len()) == shape.numel().checked_mul(dtype.size()),
                Shape,
                "{count} elements do not make shape {shape}"
            );
            from_reader(shape, dtype, device, |target| {
                target.copy_from_slice(bytes);
                Ok(())
            })
        })
    }

    /// A tensor with `value` everywhere. A value that an integer dtype cannot hold is an error.
    #[doc = example!("assert_eq!(Tensor::full([2], 7, DType::U8, &cpu)?.to_vec::<u8>()?, [7, 7]);")]
    #[track_caller]
    pub fn full(shape: impl Ints, value: impl Into<Scalar>, dtype: DType, device: &Device) -> Result<Tensor> {
        op("full", (), || {
            Fresh::new(&resolve_shape(&shape)?, dtype.real(), device)?
                .filled(value.into().stored_as(dtype)?)?
                .cast(dtype)
        })
    }

    /// A tensor of zeros.
    #[doc = example!("assert_eq!(Tensor::zeros([2], DType::F32, &cpu)?.to_vec::<f32>()?, [0.0, 0.0]);")]
    #[track_caller]
    pub fn zeros(shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
        op("zeros", (), || Tensor::full(shape, 0, dtype, device))
    }

    /// A tensor of ones.
    #[doc = example!("assert_eq!(Tensor::ones([2], DType::Bool, &cpu)?.to_vec::<bool>()?, [true, true]);")]
    #[track_caller]
    pub fn ones(shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
        op("ones", (), || Tensor::full(shape, 1, dtype, device))
    }

    /// [`full`](Tensor::full) with this tensor's shape, dtype and device.
    #[doc = example!("assert_eq!(Tensor::new([1, 2], &cpu)?.full_like(9)?.to_vec::<i32>()?, [9, 9]);")]
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        op("full_like", self, || Tensor::full(self.shape(), value, self.dtype(), self.device()))
    }

    /// Zeros with this tensor's shape, dtype and device.
    #[doc = example!("assert_eq!(Tensor::new([1, 2], &cpu)?.zeros_like()?.to_vec::<i32>()?, [0, 0]);")]
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Tensor> {
        op("zeros_like", self, || self.full_like(0))
    }

    /// Ones with this tensor's shape, dtype and device.
    #[doc = example!("assert_eq!(Tensor::new([5, 6], &cpu)?.ones_like()?.to_vec::<i32>()?, [1, 1]);")]
    #[track_caller]
    pub fn ones_like(&self) -> Result<Tensor> {
        op("ones_like", self, || self.full_like(1))
    }

    /// `start`, `start + step`, ... up to but not including `end`.
    #[doc = example!("assert_eq!(Tensor::arange(5, 0, -2, DType::I64, &cpu)?.to_vec::<i64>()?, [5, 3, 1]);")]
    #[track_caller]
    pub fn arange(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let bounds = [start.into(), end.into(), step.into()];
        op("arange", (), || {
            let [start, end, step] = bounds;
            let (span, stride) = (end.to_f64() - start.to_f64(), step.to_f64());
            ensure!(dtype != DType::Bool, DType, "bool cannot count");
            ensure!(
                span.is_finite() && stride.abs() > 0.0 && span / stride >= 0.0,
                InvalidArgument,
                "steps of {step} do not lead from {start} to {end}"
            );
            let (count, class) = if bounds.iter().all(|bound| !bound.dtype().is_float()) {
                let count = end.to_i128().abs_diff(start.to_i128()).div_ceil(step.to_i128().unsigned_abs());
                (count.try_into().unwrap_or(usize::MAX), if dtype == DType::U64 { Class::U64 } else { Class::I64 })
            } else {
                ((span / stride).ceil() as usize, device.finest_class())
            };
            pointwise([&Tensor::positions(count, device)?], Signature { class, result: dtype }, |[i]| i * step + start)
        })
    }

    /// `steps` evenly spaced values from `start` to `end`, both included.
    #[doc = example!("assert_eq!(Tensor::linspace(0.0, 1.0, 3, DType::F32, &cpu)?.to_vec::<f32>()?, [0.0, 0.5, 1.0]);")]
    #[track_caller]
    pub fn linspace(start: f64, end: f64, steps: usize, dtype: DType, device: &Device) -> Result<Tensor> {
        op("linspace", (), || {
            let last = steps.saturating_sub(1).max(1) as f64;
            let (step, signature) = ((end - start) / last, Signature { class: device.finest_class(), result: dtype });
            // Each half counts from its own end, so that both ends are exact.
            pointwise([&Tensor::positions(steps, device)?], signature, |[i]| {
                i.lt(last / 2.0).select(i * step + start, end - (last - i) * step)
            })
        })
    }

    /// A matrix with ones on the diagonal and zeros elsewhere.
    #[doc = example!("assert_eq!(Tensor::eye(2, 3, DType::U8, &cpu)?.to_vec::<u8>()?, [1, 0, 0, 0, 1, 0]);")]
    #[track_caller]
    pub fn eye(rows: usize, columns: usize, dtype: DType, device: &Device) -> Result<Tensor> {
        op("eye", (), || {
            check_sizes(&[rows, columns])?;
            let (row, column) = (Tensor::positions(rows, device)?.unsqueeze(1)?, Tensor::positions(columns, device)?);
            pointwise([&row, &column], Signature::new(DType::I64, dtype.real()), |[row, column]| row.eq(column))?
                .cast(dtype)
        })
    }

    /// 0, 1, ... as `i64`, made on the device.
    pub(crate) fn positions(count: usize, device: &Device) -> Result<Tensor> {
        let mut positions = Fresh::new(&[count], DType::I64, device)?;
        if count > 0 {
            device.launch("iota", |backend| backend.iota(positions.view_mut()))?;
        }
        Ok(positions.finish())
    }
}
