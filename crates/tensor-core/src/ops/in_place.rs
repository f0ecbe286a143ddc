//! Writing into a tensor, or into a part of one.
//!
//! A write is in place, and allocates nothing, if the tensor alone owns its memory. A call that fails changes nothing.

use std::fmt;

use super::binary::{check_exponent, lerp};
use super::unary::Domain;
use crate::args::{Arg, resolve_shape, result_type};
use crate::backend::{Buffer, Layout, ViewMut};
use crate::call::{Call, op};
use crate::error::{Result, ensure};
use crate::formula::Expr;
use crate::pointwise::fill_view;
use crate::slicing::Region;
use crate::value::Fresh;
use crate::{DType, Ints, Operand, Scalar, Slice, Tensor};

/// A part of a tensor, borrowed for writing by [`Tensor::slice_mut`]. It also has `+=`, `-=`, `*=` and `/=`.
pub struct SliceMut<'a> {
    tensor: &'a mut Tensor,
    region: Region,
}

impl SliceMut<'_> {
    /// Sets the elements to `value`, which is broadcast and cast: Python's `x[...] = value`.
    #[doc = example!(
        "let mut x = Tensor::zeros([2, 2], DType::I32, &cpu)?;",
        "x.slice_mut(s![.., 1])?.assign(Tensor::new([5, 6], &cpu)?)?;",
        "assert_eq!(x.to_vec::<i32>()?, [0, 5, 0, 6]);",
    )]
    #[track_caller]
    pub fn assign(&mut self, value: impl Operand) -> Result<()> {
        self.tensor.assign_region("assign", |_| Ok(self.region.clone()), value.to_arg())
    }
}

impl fmt::Debug for SliceMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SliceMut").field(&self.tensor.region(&self.region)).finish()
    }
}

macro_rules! arithmetic {
    ($($name:ident $plain:ident: $domain:ident, |$a:ident, $b:ident| $formula:expr, $output:literal;)+) => {
        impl Tensor {$(
            #[doc = concat!("[`", stringify!($plain), "`](Tensor::", stringify!($plain), ") in place. The shape and the kind of dtype must stay.")]
            #[doc = example!(
                "let mut x = Tensor::new([6.0], &cpu)?;",
                concat!("x.", stringify!($name), "(4)?;"),
                concat!("assert_eq!(x.item::<f64>()?, ", $output, ");"),
            )]
            #[track_caller]
            pub fn $name(&mut self, other: impl Operand) -> Result<()> {
                self.region_mut(Region::default()).$name(other)
            }
        )+}

        impl SliceMut<'_> {$(
            #[doc = concat!("[`Tensor::", stringify!($name), "`] on this part.")]
            #[track_caller]
            pub fn $name(&mut self, other: impl Operand) -> Result<()> {
                self.combine(stringify!($name), other.to_arg(), Domain::$domain, |$a, $b| $formula)
            }
        )+}
    };
}

arithmetic! {
    add_ add: Any, |a, b| a + b, "10.0";
    sub_ sub: Number, |a, b| a - b, "2.0";
    mul_ mul: Any, |a, b| a * b, "24.0";
    div_ div: Real, |a, b| a / b, "1.5";
    floor_divide_ floor_divide: Number, |a, b| a.floor_divide(b), "1.0";
    remainder_ remainder: Number, |a, b| a.remainder(b), "2.0";
    fmod_ fmod: Number, |a, b| a.fmod(b), "2.0";
}

impl SliceMut<'_> {
    #[track_caller]
    fn combine(
        &mut self,
        name: &'static str,
        other: Arg<'_>,
        domain: Domain,
        function: for<'f> fn(Expr<'f>, Expr<'f>) -> Expr<'f>,
    ) -> Result<()> {
        let call = Call::enter(name);
        let signature = result_type(&[Arg::Tensor(self.tensor), other]).and_then(|dtype| domain.signature(dtype));
        let result = signature.and_then(|signature| {
            self.tensor.check_can_hold(signature.result)?;
            if self.tensor.dtype().is_complex() {
                return self.combine_complex(name, other);
            }
            self.tensor.update_region(&self.region, other, signature.class, &function)
        });
        call.finish(result, &(&*self.tensor, other))
    }

    fn combine_complex(&mut self, name: &str, other: Arg<'_>) -> Result<()> {
        let (old, dtype) = (self.tensor.copied_region(&self.region)?, self.tensor.dtype());
        let new = super::complex::arithmetic(name.trim_end_matches('_'), [Arg::Tensor(&old), other], dtype)?;
        self.tensor.write_region(&self.region, &new)
    }
}

impl Tensor {
    /// Borrows a part for writing. An in-place call on `x.slice(..)?` would change only that view.
    #[doc = example!(
        "let mut x = Tensor::new([1, 2, 3], &cpu)?;",
        "let mut tail = x.slice_mut(s![1..])?;",
        "tail *= 10;",
        "assert_eq!(x.to_vec::<i32>()?, [1, 20, 30]);",
    )]
    #[track_caller]
    pub fn slice_mut(&mut self, slices: impl AsRef<[Slice]>) -> Result<SliceMut<'_>> {
        let region = op("slice_mut", &*self, || Region::resolve(slices.as_ref(), self.dims()))?;
        Ok(self.region_mut(region))
    }

    pub(crate) fn region_mut(&mut self, region: Region) -> SliceMut<'_> {
        SliceMut { tensor: self, region }
    }

    /// Sets a part to `value`, which is broadcast and cast: Python's `x[...] = value`.
    #[doc = example!(
        "let mut x = Tensor::new([1, 2, 3], &cpu)?;",
        "x.slice_assign(s![..;2], 0)?;",
        "assert_eq!(x.to_vec::<i32>()?, [0, 2, 0]);",
    )]
    #[track_caller]
    pub fn slice_assign(&mut self, slices: impl AsRef<[Slice]>, value: impl Operand) -> Result<()> {
        self.assign_region("slice_assign", |dims| Region::resolve(slices.as_ref(), dims), value.to_arg())
    }

    /// Sets the row or the element that [`get`](Tensor::get) reads.
    #[doc = example!(
        "let mut x = Tensor::zeros([2, 2], DType::I32, &cpu)?;",
        "x.set(0, Tensor::new([1, 2], &cpu)?)?;",
        "x.set([1, -1], 9)?;",
        "assert_eq!(x.to_vec::<i32>()?, [1, 2, 0, 9]);",
    )]
    #[track_caller]
    pub fn set(&mut self, indices: impl Ints, value: impl Operand) -> Result<()> {
        self.assign_region("set", |dims| Region::at(&indices.to_list(), dims), value.to_arg())
    }

    /// Sets every element to `value`.
    #[doc = example!("let mut x = Tensor::new([1, 2], &cpu)?;", "x.fill(7)?;", "assert_eq!(x.to_vec::<i32>()?, [7, 7]);")]
    #[doc(alias("fill_", "zero_"))]
    #[track_caller]
    pub fn fill(&mut self, value: impl Into<Scalar>) -> Result<()> {
        self.assign_region("fill", |_| Ok(Region::default()), Arg::Scalar(value.into()))
    }

    /// Sets the elements to those of `source`, which is broadcast, cast and moved to this device.
    #[doc = example!(
        "let mut x = Tensor::zeros([2, 2], DType::F32, &cpu)?;",
        "x.copy_from(&Tensor::new([1u8, 2], &cpu)?)?;",
        "assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0, 1.0, 2.0]);",
    )]
    #[doc(alias = "copy_")]
    #[track_caller]
    pub fn copy_from(&mut self, source: &Tensor) -> Result<()> {
        let source = op("copy_from", (&*self, source), || {
            source.layout().broadcast_to(self.dims())?;
            source.to_device(self.device())
        })?;
        self.assign_region("copy_from", |_| Ok(Region::default()), Arg::Tensor(&source))
    }

    /// [`pow`](Tensor::pow) in place.
    #[doc = example!("let mut x = Tensor::new([3], &cpu)?;", "x.pow_(2)?;", "assert_eq!(x.item::<i32>()?, 9);")]
    #[track_caller]
    pub fn pow_(&mut self, exponent: impl Operand) -> Result<()> {
        let exponent = exponent.to_arg();
        op("pow_", (&*self, exponent), || check_exponent([Arg::Tensor(self), exponent]))?;
        self.region_mut(Region::default())
            .combine("pow_", exponent, Domain::Number, |base, exponent| base.pow(exponent))
    }

    /// Changes the shape and the number of elements. Those that remain keep their row-major order, and new ones are 0.
    /// A contiguous tensor keeps its allocation if that is large enough, so shrinking and growing back is free.
    #[doc = example!(
        "let mut x = Tensor::new([1, 2, 3, 4], &cpu)?;",
        "x.resize([2])?;",
        "x.resize([1, 3])?;",
        "assert_eq!(x.to_vec::<i32>()?, [1, 2, 0]);",
    )]
    #[doc(alias = "resize_")]
    #[track_caller]
    pub fn resize(&mut self, shape: impl Ints) -> Result<()> {
        let call = Call::enter("resize");
        let result = resolve_shape(&shape).and_then(|shape| self.resize_to(&shape));
        call.finish(result, self)
    }

    /// [`lerp`](Tensor::lerp) in place.
    #[doc = example!(
        "let mut x = Tensor::new([0.0], &cpu)?;",
        "x.lerp_(8.0, 0.25)?;",
        "assert_eq!(x.item::<f64>()?, 2.0);",
    )]
    #[track_caller]
    pub fn lerp_(&mut self, end: impl Operand, weight: impl Operand) -> Result<()> {
        let (call, args) = (Call::enter("lerp_"), [end.to_arg(), weight.to_arg()]);
        let result = self.lerp_in_place(args);
        call.finish(result, &(&*self, &args[..]))
    }

    fn lerp_in_place(&mut self, args @ [end, weight]: [Arg<'_>; 2]) -> Result<()> {
        let signature = Domain::Float.signature(result_type(&[Arg::Tensor(self), end, weight])?)?;
        self.check_can_hold(signature.result)?;
        if crate::autograd::is_recording(args.iter().filter_map(|arg| arg.tensor()).chain([&*self])) {
            return self.copy_from(&self.lerp(end, weight)?);
        }
        crate::pointwise::update([self], args, signature.class, |[start], [end, weight]| [lerp(start, end, weight)])
    }

    fn resize_to(&mut self, dims: &[usize]) -> Result<()> {
        ensure!(!self.is_tracked(), Autograd, "a tracked tensor cannot change its shape; `detach` it");
        if self.value().is_encoded() {
            let mut plain = self.copy()?;
            return plain.resize_to(dims).map(|()| self.replace_value(plain.value().clone()));
        }
        let (dense, offset, device) = (Layout::contiguous(dims), self.storage_offset(), self.device().clone());
        let (numel, kept) = (dense.numel(), dense.numel().min(self.numel()));
        let capacity = Buffer::byte_len(self.input()?.buffer) / self.dtype().size();
        if self.is_contiguous() && offset + numel <= capacity && (numel == kept || self.is_exclusive()) {
            if numel > kept {
                let added = Layout::new(&[numel - kept], &[1], offset + kept);
                fill_view(ViewMut { layout: &added, ..self.output()? }, 0.into(), &device)?;
            }
            self.replace_value(self.value().with_layout(Layout::new(dims, dense.strides(), offset)));
            return Ok(());
        }
        let mut resized = Fresh::new(&[numel], self.dtype(), &device)?.filled(0)?;
        resized.write_region(&Region::range(0, 0, kept, 1), &self.reshape(-1)?.narrow(0, 0, kept)?)?;
        self.replace_value(resized.value().with_layout(dense));
        Ok(())
    }

    #[track_caller]
    fn assign_region(
        &mut self,
        name: &'static str,
        region: impl FnOnce(&[usize]) -> Result<Region>,
        value: Arg<'_>,
    ) -> Result<()> {
        let call = Call::enter(name);
        let result = region(self.dims()).and_then(|region| self.write(&region, value));
        call.finish(result, &(&*self, value))
    }

    fn write(&mut self, region: &Region, value: Arg<'_>) -> Result<()> {
        let rank = region.apply(self.layout()).rank();
        match value {
            // As in PyTorch, `x[0] = y[0:1]` works.
            Arg::Tensor(value) if value.rank() > rank && value.dims()[0] == 1 => {
                self.write(region, Arg::Tensor(&value.reshaped(&value.dims()[1..])?))
            }
            Arg::Tensor(value) => self.write_region(region, value),
            Arg::Scalar(value) if self.dtype().is_complex() => {
                self.write_region(region, &Tensor::full((), value, self.dtype(), self.device())?)
            }
            Arg::Scalar(_) => {
                let (value, class) = (self.storable(value)?, crate::backend::Class::of(self.dtype()));
                self.update_region(region, value, class, &|_, value| value)
            }
        }
    }

    /// As in PyTorch, a write may narrow a result, but not turn a float into an integer or an integer into a bool.
    pub(super) fn check_can_hold(&self, result: DType) -> Result<()> {
        ensure!(result.category() <= self.dtype().category(), DType, "{} cannot hold a {result} result", self.dtype());
        Ok(())
    }
}
