//! Writing elements by a tensor of indices.

use crate::args::{Arg, resolve_dim};
use crate::autograd::{Retention, is_recording, record_write};
use crate::backend::{Combine, Layout, OutOfRange, View, ViewMut};
use crate::call::{Call, op};
use crate::error::{Result, ensure};
use crate::pointwise::fill_view;
use crate::value::Fresh;
use crate::{DType, Int, Operand, Scalar, Tensor, autocast};

/// A `&Tensor` of indices, of which one out of range is an error; or the same in [`Clip`].
pub trait Indices: sealed::Indices {}

/// Counts an index that is out of range as the nearest one in range.
#[doc = example!(
    "let mut x = Tensor::new([1, 2, 3], &cpu)?;",
    "x.index_fill_(0, Clip(&Tensor::new([-5, 9], &cpu)?), 0)?;",
    "assert_eq!(x.to_vec::<i32>()?, [0, 2, 0]);",
)]
#[derive(Clone, Copy, Debug)]
pub struct Clip<'a>(pub &'a Tensor);

mod sealed {
    pub trait Indices {
        fn parts(&self) -> (&super::Tensor, super::OutOfRange);
    }
}

impl Indices for &Tensor {}
impl Indices for Clip<'_> {}

impl sealed::Indices for &Tensor {
    fn parts(&self) -> (&Tensor, OutOfRange) {
        (self, OutOfRange::Fail)
    }
}

impl sealed::Indices for Clip<'_> {
    fn parts(&self) -> (&Tensor, OutOfRange) {
        (self.0, OutOfRange::Clip)
    }
}

/// One call of any op in this file.
struct Write<'a> {
    dim: i64,
    index: (&'a Tensor, OutOfRange),
    /// Whether the index is a vector that names whole slices.
    slices: bool,
    source: Arg<'a>,
    combine: Combine,
}

impl<'a> Write<'a> {
    #[track_caller]
    fn in_place(self, name: &'static str, target: &mut Tensor) -> Result<()> {
        let call = Call::enter(name);
        let result = self.apply(target);
        call.finish(result, &(&*target, self.index.0, self.source))
    }

    #[track_caller]
    fn on_copy(self, name: &'static str, target: &Tensor) -> Result<Tensor> {
        op(name, (target, self.index.0, self.source), || {
            let Arg::Tensor(source) = self.source else {
                let mut copy = target.unchanged();
                return self.apply(&mut copy).map(|()| copy);
            };
            let [mut copy, mut source] = autocast::promoted([target, source])?;
            let dtype = copy.dtype();
            // Halves add up in f32, and round once.
            if self.combine == Combine::Add && source.dtype() == dtype {
                (copy, source) = (copy.widened()?, source.widened()?);
            }
            Write { source: Arg::Tensor(&source), ..self }.apply(&mut copy)?;
            copy.cast(dtype)
        })
    }

    fn apply(&self, target: &mut Tensor) -> Result<()> {
        let (dim, (index, out_of_range)) = (resolve_dim(self.dim, target.rank())?, self.index);
        if target.rank() == 0 {
            let mut vector = target.reshaped(&[1])?;
            self.apply(&mut vector)?;
            return target.copy_from(&vector.reshaped(&[])?);
        }
        let index = if self.slices { target.spread_index(dim, index)? } else { index.at_least_1d()? };
        let mut source = match self.source {
            Arg::Scalar(value) if !is_recording([&*target]) && !target.dtype().is_complex() => {
                return target.scatter_constant(dim, &index, value, out_of_range);
            }
            Arg::Scalar(value) => Tensor::full((), value, target.dtype(), target.device())?.expanded(index.dims())?,
            Arg::Tensor(source) => autocast::matched(source, target)?.at_least_1d()?,
        };
        target.check_same_kind(&source)?;
        if self.slices {
            ensure!(source.dims() == index.dims(), Shape, "the source must have shape {}", index.shape());
        } else if index.numel() > 0 {
            source = scattered_part(source, &index)?;
        } else {
            source = source.reshape(-1)?.narrow(0, 0, 0)?.reshaped(index.dims())?;
        }
        target.scatter_in_place(dim, &index, &source, self.combine, out_of_range)
    }
}

macro_rules! writes {
    ($(
        $(#[$docs:meta])+
        $name:ident, $in_place:ident($source:ident: $Source:ty => $arg:expr), slices: $slices:literal, $combine:ident,
        $example_source:literal => $output:literal;
    )+) => {$(
        $(#[$docs])+
        #[doc = example!(
            "let (x, index) = (Tensor::new([1, 2, 3], &cpu)?, Tensor::new([2, 0], &cpu)?);",
            concat!("assert_eq!(x.", stringify!($name), "(0, &index, ", $example_source, ")?.to_vec::<i32>()?, ", $output, ");"),
        )]
        #[track_caller]
        pub fn $name(&self, dim: impl Int, index: impl Indices, $source: $Source) -> Result<Tensor> {
            let write = Write { dim: dim.to_i64(), index: index.parts(), slices: $slices, source: $arg, combine: Combine::$combine };
            write.on_copy(stringify!($name), self)
        }

        #[doc = concat!("[`", stringify!($name), "`](Tensor::", stringify!($name), ") in place.")]
        #[doc = example!(
            "let (mut x, index) = (Tensor::new([1, 2, 3], &cpu)?, Tensor::new([2, 0], &cpu)?);",
            concat!("x.", stringify!($in_place), "(0, &index, ", $example_source, ")?;"),
            concat!("assert_eq!(x.to_vec::<i32>()?, ", $output, ");"),
        )]
        #[track_caller]
        pub fn $in_place(&mut self, dim: impl Int, index: impl Indices, $source: $Source) -> Result<()> {
            let write = Write { dim: dim.to_i64(), index: index.parts(), slices: $slices, source: $arg, combine: Combine::$combine };
            write.in_place(stringify!($in_place), self)
        }
    )+};
}

impl Tensor {
    writes! {
        /// The reverse of [`gather`](Tensor::gather): for `dim` 0, `result[index[i][j]][j] = source[i][j]`. If an index
        /// repeats, any of its values may win.
        scatter, scatter_(source: impl Operand => source.to_arg()), slices: false, Assign, "0" => "[0, 2, 0]";
        /// As [`scatter`](Tensor::scatter), but adding.
        scatter_add, scatter_add_(source: &Tensor => source.into()), slices: false, Add,
        "&Tensor::new([10, 20], &cpu)?" => "[21, 2, 13]";
        /// Adds the slices of `source` along `dim` to those that the vector `index` names.
        index_add, index_add_(source: &Tensor => source.into()), slices: true, Add,
        "&Tensor::new([10, 20], &cpu)?" => "[21, 2, 13]";
        /// Puts the slices of `source` along `dim` in place of those that the vector `index` names.
        index_copy, index_copy_(source: &Tensor => source.into()), slices: true, Assign,
        "&Tensor::new([10, 20], &cpu)?" => "[20, 2, 10]";
        /// Sets the slices along `dim` that the vector `index` names to `value`.
        index_fill, index_fill_(value: impl Into<Scalar> => Arg::Scalar(value.into())), slices: true, Assign,
        "9" => "[9, 2, 9]";
    }

    /// `source` has the shape of `index`.
    pub(super) fn scatter_in_place(
        &mut self,
        dim: usize,
        index: &Tensor,
        source: &Tensor,
        combine: Combine,
        out_of_range: OutOfRange,
    ) -> Result<()> {
        if self.dtype().is_complex() {
            let (index, source) = (index.for_both_parts(), source.view_as_real()?);
            return self.edit_parts(|parts| parts.scatter_in_place(dim, &index, &source, combine, out_of_range));
        }
        let values = source.value().decoded()?;
        if !is_recording([&*self, source]) {
            return self.scatter_view(dim, index, values.view()?, combine, out_of_range);
        }
        let index = match out_of_range {
            OutOfRange::Fail => index.clone(),
            OutOfRange::Clip => index.clamp_max(self.dims()[dim].saturating_sub(1))?.clamp_min(0)?.cast(DType::I64)?,
        };
        self.scatter_view(dim, &index, values.view()?, combine, out_of_range)?;
        record_write(self, source, Retention::Free, move |grad, [of_target, of_source]| {
            let of_source = of_source.then(|| grad.gather(dim, &index)).transpose()?;
            if of_target && combine == Combine::Assign {
                grad.scatter_(dim, &index, 0)?;
            }
            Ok(of_source)
        });
        Ok(())
    }

    /// Kernels read their source from the device, so the value takes one element of scratch memory there.
    fn scatter_constant(&mut self, dim: usize, index: &Tensor, value: Scalar, out_of_range: OutOfRange) -> Result<()> {
        let (dtype, device) = (self.dtype(), self.device().clone());
        let mut scratch = Fresh::new(&[], dtype, &device)?;
        fill_view(scratch.view_mut(), value.stored_as(dtype)?, &device)?;
        let layout = scratch.layout.broadcast_to(index.dims())?;
        self.scatter_view(
            dim,
            index,
            View { buffer: &*scratch.buffer, dtype, layout: &layout },
            Combine::Assign,
            out_of_range,
        )
    }

    fn scatter_view(
        &mut self,
        dim: usize,
        index: &Tensor,
        source: View<'_>,
        combine: Combine,
        out_of_range: OutOfRange,
    ) -> Result<()> {
        let Some(part) = self.indexed_part(dim, index)? else { return Ok(()) };
        let (device, index, output) = (self.device().clone(), index.input()?, self.output_for_part()?);
        // Writing may have copied the tensor into another layout.
        let layout = Layout::new(part.dims(), output.layout.strides(), output.layout.offset());
        let target = ViewMut { layout: &layout, ..output };
        device.launch("scatter", |backend| backend.scatter(target, dim, index, source, combine, out_of_range))
    }
}

/// The corner of `source` that a scatter by `index` reads.
pub(super) fn scattered_part(source: Tensor, index: &Tensor) -> Result<Tensor> {
    let covers = source.rank() == index.rank() && source.dims().iter().zip(index.dims()).all(|(s, i)| s >= i);
    ensure!(covers, Shape, "the source must have the index's dimensions, and be no smaller in any");
    index.dims().iter().enumerate().try_fold(source, |source, (dim, &size)| source.narrow(dim, 0, size))
}
