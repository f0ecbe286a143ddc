//! The same values in another dtype, on another device, or in memory of their own.

use crate::autograd::{Retention, record};
use crate::backend::{Class, Program, ViewMut};
use crate::call::op;
use crate::pointwise::{Signature, pointwise};
use crate::value::{Value, check_supported};
use crate::{DType, Device, Result, Tensor, fusion};

/// A class that loads `from` and stores `to` with one rounding.
pub(crate) fn cast_class(from: DType, to: DType) -> Class {
    match [from, to].map(Class::of) {
        [Class::F64, _] | [_, Class::F64] => Class::F64,
        [Class::F32, _] | [_, Class::F32] => Class::F32,
        [integer @ (Class::I64 | Class::U64), Class::I64 | Class::U64] => integer,
    }
}

impl Tensor {
    /// The values in another dtype. Floats round to nearest, or towards zero into an integer; integers wrap.
    #[doc = example!("assert_eq!(Tensor::new([-1.7f32, 2.9], &cpu)?.cast(DType::I32)?.to_vec::<i32>()?, [-1, 2]);")]
    #[doc(alias("to", "type", "to_dtype"))]
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        if dtype == self.dtype() {
            return Ok(self.unchanged());
        }
        op("cast", self, || {
            if dtype.is_complex() || self.dtype().is_complex() {
                return super::complex::cast(self, dtype);
            }
            if dtype.is_float() && self.quantization().is_some() {
                check_supported(dtype, self.device())?;
                return Ok(self.stored_as(Value { dtype, ..self.value().clone() }));
            }
            pointwise([self], Signature { class: cast_class(self.dtype(), dtype), result: dtype }, |[x]| x)
        })
    }

    /// The values on another device, of any backend. Gradients flow back across.
    #[doc = example!(
        "let other = tensor_cpu::device();",
        "assert_eq!(Tensor::new([1, 2], &cpu)?.to_device(&other)?.device(), &other);",
    )]
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Tensor> {
        if device == self.device() {
            return Ok(self.unchanged());
        }
        op("to_device", self, || {
            let (source, origin) = (self.detach(), self.device().clone());
            let moved = match self.value().moved_encoded(device)? {
                Some(encoded) => encoded.into(),
                None => Tensor::from_bytes(&source.contiguous()?.to_bytes()?, self.shape(), self.dtype(), device)?,
            };
            Ok(record(moved, self, Retention::Keep, move |step| step.grad.to_device(&origin)))
        })
    }

    /// The values in row-major order, copied only if they are not, or are quantized or pre-packed. No op needs this.
    #[doc = example!("assert!(Tensor::zeros([2, 3], DType::F32, &cpu)?.t()?.contiguous()?.is_contiguous());")]
    #[track_caller]
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.is_plain() { Ok(self.unchanged()) } else { op("contiguous", self, || self.copy()) }
    }

    /// A contiguous deep copy. Tensors are values, so `clone` is enough for independence; this also lets go of the
    /// larger tensor that a view keeps alive.
    #[doc = example!(
        "let x = Tensor::new([1, 2], &cpu)?;",
        "assert_ne!(x.copy()?.as_slice::<i32>()?.as_ptr(), x.as_slice::<i32>()?.as_ptr());",
    )]
    #[track_caller]
    pub fn copy(&self) -> Result<Tensor> {
        op("copy", self, || {
            Ok(record(self.value().copied()?.into(), self, Retention::Keep, |step| Ok(step.grad.clone())))
        })
    }

    /// Whether its buffer has its elements one after the other.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.is_contiguous() && !self.value().is_encoded()
    }

    /// In `f32` if it is a half: the form in which a composed op works, so that it rounds only once.
    pub(crate) fn widened(&self) -> Result<Tensor> {
        self.cast(self.dtype().widened())
    }

    /// Writes the values, broadcast and cast, into a view on the same device.
    pub(crate) fn write_into(&self, target: ViewMut<'_>) -> Result<()> {
        let layout = self.layout().broadcast_to(target.dims())?;
        if self.dtype() == target.dtype && self.value().storage.ready().is_some() {
            return self.device().copy(self.value().view_as(&layout)?, target);
        }
        let program = Program::identity(cast_class(self.dtype(), target.dtype));
        fusion::map_into(&program, &[self.value()], &mut [target], self.device())
    }
}
