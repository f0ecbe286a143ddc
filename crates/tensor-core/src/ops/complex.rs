//! Complex tensors: making them, and taking them apart.
//!
//! A complex tensor is a view of pairs of floats, and every op on it is composed of ops on those. So no backend knows
//! of complex numbers, and the gradient of one is that of its real part plus `i` times that of its imaginary part.

mod formulas;
mod pairs;

pub(super) use formulas::{arithmetic, function};

use crate::args::{Arg, result_type};
use crate::autocast::without_autocast;
use crate::autograd::{Retention, record};
use crate::call::op;
use crate::dtype::Category;
use crate::error::{Result, ensure};
use crate::pointwise::pointwise;
use crate::shape::MAX_RANK;
use crate::{DType, Device, Tensor};

impl Tensor {
    /// `real + i * imaginary`. The two broadcast. It is `c128` if they promote to `f64`, and else `c64`.
    #[doc = example!(
        "let z = Tensor::complex(&Tensor::new(3.0, &cpu)?, &Tensor::new(4.0, &cpu)?)?;",
        "assert_eq!(z.abs()?.item::<f64>()?, 5.0);",
        "assert_eq!(z.to_string(), \"tensor(3.+4.j, dtype=c128)\");",
    )]
    #[track_caller]
    pub fn complex(real: &Tensor, imaginary: &Tensor) -> Result<Tensor> {
        op("complex", (real, imaginary), || {
            let (shape, dtype) = (real.shape().broadcast(imaginary.dims())?, parts_dtype(real, imaginary)?);
            let part = |part: &Tensor| part.cast(dtype)?.expanded(&shape);
            Tensor::stack(&[part(real)?, part(imaginary)?], -1)?.view_as_complex()
        })
    }

    /// The complex numbers with these absolute values and angles.
    #[doc = example!(
        "assert_eq!(Tensor::polar(&Tensor::new(2.0, &cpu)?, &Tensor::new(0.0, &cpu)?)?.real()?.item::<f64>()?, 2.0);",
    )]
    #[track_caller]
    pub fn polar(abs: &Tensor, angle: &Tensor) -> Result<Tensor> {
        op("polar", (abs, angle), || {
            let dtype = parts_dtype(abs, angle)?;
            let real = pointwise([abs, angle], dtype, |[abs, angle]| angle.cos() * abs)?;
            Tensor::complex(&real, &pointwise([abs, angle], dtype, |[abs, angle]| angle.sin() * abs)?)
        })
    }

    /// A view of a complex tensor as floats, with a last dimension for the two parts. It is how to read one on the
    /// host.
    #[doc = example!(
        "let z = Tensor::new([2.0f32], &cpu)?.cast(DType::C64)?;",
        "assert_eq!(z.view_as_real()?.to_vec::<f32>()?, [2.0, 0.0]);",
    )]
    #[track_caller]
    pub fn view_as_real(&self) -> Result<Tensor> {
        op("view_as_real", self, || {
            ensure!(self.dtype().is_complex(), DType, "expected a complex dtype, not {}", self.dtype());
            ensure!(self.rank() < MAX_RANK, Shape, "the result would have more than {MAX_RANK} dimensions");
            let parts = self.value().parts();
            crate::shape::check_sizes(parts.layout.dims())?;
            Ok(record(parts.into(), self, Retention::Keep, |step| step.grad.view_as_complex()))
        })
    }

    /// The reverse, of `f32` or `f64` `[.., 2]`. It copies them only if a number's two parts are not side by side.
    #[doc = example!(
        "assert_eq!(Tensor::new([[1.0, 2.0]], &cpu)?.view_as_complex()?.imag()?.to_vec::<f64>()?, [2.0]);",
    )]
    #[track_caller]
    pub fn view_as_complex(&self) -> Result<Tensor> {
        op("view_as_complex", self, || {
            ensure!(matches!(self.dtype(), DType::F32 | DType::F64), DType, "expected f32 or f64");
            ensure!(self.dims().last() == Some(&2), Shape, "the last dimension must have size 2");
            let is_view = self.layout().has_pairs() && !self.value().is_encoded();
            let parts = if is_view { self.value().clone() } else { self.value().copied()? };
            Ok(record(parts.paired().into(), self, Retention::Keep, |step| step.grad.view_as_real()))
        })
    }

    /// A view of the real parts. A real tensor is its own.
    #[doc = example!("assert_eq!(Tensor::new([1.0, 2.0], &cpu)?.view_as_complex()?.real()?.item::<f64>()?, 1.0);")]
    #[track_caller]
    pub fn real(&self) -> Result<Tensor> {
        op("real", self, || {
            if self.dtype().is_complex() { self.view_as_real()?.select(-1, 0) } else { Ok(self.unchanged()) }
        })
    }

    /// A view of the imaginary parts of a complex tensor.
    #[doc = example!("assert_eq!(Tensor::new([1.0, 2.0], &cpu)?.view_as_complex()?.imag()?.item::<f64>()?, 2.0);")]
    #[track_caller]
    pub fn imag(&self) -> Result<Tensor> {
        op("imag", self, || self.view_as_real()?.select(-1, 1))
    }

    /// The complex conjugates. A real tensor is its own.
    #[doc = example!(
        "assert_eq!(Tensor::new([1.0, 2.0], &cpu)?.view_as_complex()?.conj()?.imag()?.item::<f64>()?, -2.0);",
    )]
    #[track_caller]
    pub fn conj(&self) -> Result<Tensor> {
        op("conj", self, || match self.dtype().is_complex() {
            true => Tensor::complex(&self.real()?, &self.imag()?.neg()?),
            false => Ok(self.unchanged()),
        })
    }

    /// The angle from the positive real axis, from `-pi` to `pi`. The gradient at 0 is 0.
    #[doc = example!("assert_eq!(Tensor::new(-1.0, &cpu)?.angle()?.item::<f64>()?, std::f64::consts::PI);")]
    #[track_caller]
    pub fn angle(&self) -> Result<Tensor> {
        op("angle", self, || match self.dtype().is_complex() {
            true => self.imag()?.atan2(self.real()?),
            false => pointwise([self], self.dtype().floating(), |[x]| {
                x.is_nan().select(x.held(), x.lt(0.0) * std::f64::consts::PI)
            }),
        })
    }

    /// Writes into a complex tensor's [`view_as_real`](Tensor::view_as_real).
    pub(crate) fn edit_parts(&mut self, edit: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        self.edit_through(Tensor::view_as_real, edit, Tensor::view_as_complex)
    }

    /// An index or a mask for the parts of the complex numbers that it was meant for.
    pub(super) fn for_both_parts(&self) -> Tensor {
        self.with_layout(self.layout().inserted(self.rank(), 2, 0))
    }
}

fn parts_dtype(first: &Tensor, second: &Tensor) -> Result<DType> {
    let dtype = result_type(&[first.into(), second.into()])?;
    dtype.check_real().map(|()| dtype.complex().real())
}

/// A tensor or a number in this complex dtype.
pub(super) fn operand(arg: Arg<'_>, dtype: DType, device: &Device) -> Result<Tensor> {
    match arg {
        Arg::Tensor(tensor) => tensor.cast(dtype),
        Arg::Scalar(value) => Tensor::full((), value, dtype, device),
    }
}

/// To or from a complex dtype. The imaginary part is never dropped, so an op that casts its input cannot lose it.
pub(super) fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if !tensor.dtype().is_complex() {
        return Tensor::complex(&tensor.cast(dtype.real())?, &Tensor::zeros((), dtype.real(), tensor.device())?);
    }
    match dtype.category() {
        Category::Complex => tensor.view_as_real()?.cast(dtype.real())?.view_as_complex(),
        Category::Bool => tensor.view_as_real()?.any(-1),
        Category::Integer | Category::Float => Err(tensor.dtype().refusal()),
    }
}

/// Of matrices, as one real product: `a + ib` times a row is `a` times the row, plus `b` times `i` times the row.
pub(super) fn product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    left.check_same_kind(right)?;
    let (depth, other_depth, columns) = (left.size(-1)?, right.size(-2)?, right.size(-1)?);
    ensure!(depth == other_depth, Shape, "inner dimensions differ");
    let side_by_side = |matrices: &Tensor| matrices.view_as_real()?.flatten(-2, -1);
    let turned = Tensor::complex(&right.imag()?.neg()?, &right.real()?)?;
    let rows = Tensor::stack(&[side_by_side(right)?, side_by_side(&turned)?], -2)?.flatten(-3, -2)?;
    without_autocast(|| side_by_side(left)?.matmul(&rows))?.unflatten(-1, [columns, 2])?.view_as_complex()
}
