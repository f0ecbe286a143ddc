//! Tensors whose sizes are part of their type, so that a mismatch does not compile.
//!
//! They are thin wrappers: converting to and from [`Tensor`] copies nothing, and gradients flow through. A size of
//! [`BATCH`] is known only at run time, and is checked then.
#![doc = example!(
    "use tensor_nn::typed::{BATCH, Linear, Tensor2};",
    "",
    "let (hidden, head) = (Linear::<784, 32>::new(init)?, Linear::<32, 10>::new(init)?);",
    "let images = Tensor2::<BATCH, 784>::new(Tensor::ones([5, 784], DType::F32, &cpu)?)?;",
    "let logits: Tensor2<BATCH, 10> = head.forward(&hidden.forward(&images)?.map(Tensor::relu)?)?;",
    "assert_eq!(logits.tensor().dims(), [5, 10]);",
)]
//! Leaving out the hidden layer is a type error:
//! ```compile_fail,E0277
//! # use tensor_nn::typed::{BATCH, Linear, Tensor2};
//! fn logits(head: &Linear<32, 10>, images: &Tensor2<BATCH, 784>) {
//!     head.forward(images);
//! }
//! ```
//! So is a product whose inner sizes differ:
//! ```compile_fail,E0308
//! # use tensor_nn::typed::Tensor2;
//! fn square(a: &Tensor2<2, 3>) {
//!     a.matmul(a);
//! }
//! ```

use tensor_core::internal::{ensure, op};
use tensor_core::{Error, Result, Tensor};

use crate::{Init, Layer, Module};

/// A size that is known only at run time.
pub const BATCH: usize = usize::MAX;

#[track_caller]
fn check(tensor: &Tensor, sizes: &[usize]) -> Result<()> {
    op("typed", tensor, || {
        let fits = |(&size, &actual): (&usize, &usize)| size == BATCH || size == actual;
        let name = |&size: &usize| if size == BATCH { "BATCH".into() } else { size.to_string() };
        ensure!(
            tensor.rank() == sizes.len() && sizes.iter().zip(tensor.dims()).all(fits),
            Shape,
            "expected shape [{}]",
            sizes.iter().map(name).collect::<Vec<String>>().join(", ")
        );
        Ok(())
    })
}

/// Two [`BATCH`]es may differ, and a batch of one must not broadcast unnoticed.
#[track_caller]
fn check_equal(name: &'static str, a: &Tensor, b: &Tensor, leading: usize) -> Result<()> {
    op(name, (a, b), || {
        ensure!(a.dims()[..leading] == b.dims()[..leading], Shape, "the batch sizes differ");
        Ok(())
    })
}

mod sealed {
    use tensor_core::Tensor;

    pub trait Wrapper {
        fn unchecked(tensor: Tensor) -> Self;
    }
}

/// A typed tensor whose last size is `WIDTH`: what a [`Linear`] takes.
#[diagnostic::on_unimplemented(message = "the last size of `{Self}` is not {WIDTH}")]
pub trait Features<const WIDTH: usize>: AsRef<Tensor> + sealed::Wrapper {
    /// The same type with another last size.
    type With<const OTHER: usize>: Features<OTHER>;
}

macro_rules! elementwise {
    ($rank:literal: $($name:ident $meaning:literal),+) => {$(
        #[doc = concat!("The elementwise ", $meaning, ".")]
        #[track_caller]
        pub fn $name(&self, other: &Self) -> Result<Self> {
            check_equal(stringify!($name), &self.0, &other.0, $rank)?;
            Ok(Self(self.0.$name(&other.0)?))
        }
    )+};
}

macro_rules! wrappers {
    ($($Tensor:ident $rank:literal [$($Lead:ident),*] $Last:ident;)+) => {$(
        #[doc = concat!("A tensor of shape `[", $(stringify!($Lead), ", ",)* stringify!($Last), "]`.")]
        #[derive(Clone, Debug)]
        pub struct $Tensor<$(const $Lead: usize,)* const $Last: usize>(Tensor);

        impl<$(const $Lead: usize,)* const $Last: usize> $Tensor<$($Lead,)* $Last> {
            /// The tensor, if it has this shape.
            #[track_caller]
            pub fn new(tensor: Tensor) -> Result<Self> {
                check(&tensor, &[$($Lead,)* $Last])?;
                Ok(Self(tensor))
            }

            /// The tensor inside, for every other op.
            pub fn tensor(&self) -> &Tensor {
                &self.0
            }

            /// Any op that keeps the shape, such as `Tensor::relu`. That it does is checked at run time.
            #[track_caller]
            pub fn map(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
                let mapped = function(&self.0)?;
                check(&mapped, self.0.dims())?;
                Ok(Self(mapped))
            }

            elementwise!($rank: add "sum", sub "difference", mul "product", div "quotient");
        }

        impl<$(const $Lead: usize,)* const $Last: usize> AsRef<Tensor> for $Tensor<$($Lead,)* $Last> {
            fn as_ref(&self) -> &Tensor {
                &self.0
            }
        }

        impl<$(const $Lead: usize,)* const $Last: usize> From<$Tensor<$($Lead,)* $Last>> for Tensor {
            fn from(typed: $Tensor<$($Lead,)* $Last>) -> Tensor {
                typed.0
            }
        }

        impl<$(const $Lead: usize,)* const $Last: usize> TryFrom<Tensor> for $Tensor<$($Lead,)* $Last> {
            type Error = Error;

            #[track_caller]
            fn try_from(tensor: Tensor) -> Result<Self> {
                Self::new(tensor)
            }
        }

        impl<$(const $Lead: usize,)* const $Last: usize> sealed::Wrapper for $Tensor<$($Lead,)* $Last> {
            fn unchecked(tensor: Tensor) -> Self {
                Self(tensor)
            }
        }

        impl<$(const $Lead: usize,)* const $Last: usize> Features<$Last> for $Tensor<$($Lead,)* $Last> {
            type With<const OTHER: usize> = $Tensor<$($Lead,)* OTHER>;
        }
    )+};
}

wrappers! {
    Tensor1 1 [] A;
    Tensor2 2 [A] B;
    Tensor3 3 [A, B] C;
    Tensor4 4 [A, B, C] D;
}

macro_rules! matrices {
    ($($Tensor:ident $batched:literal [$($Lead:ident),*];)+) => {$(
        impl<$(const $Lead: usize,)* const M: usize, const K: usize> $Tensor<$($Lead,)* M, K> {
            /// The matrix product over the last two dimensions.
            #[track_caller]
            pub fn matmul<const N: usize>(&self, other: &$Tensor<$($Lead,)* K, N>) -> Result<$Tensor<$($Lead,)* M, N>> {
                check_equal("matmul", &self.0, &other.0, $batched)?;
                Ok($Tensor(self.0.matmul(&other.0)?))
            }

            /// A view with the last two dimensions swapped.
            #[track_caller]
            pub fn mt(&self) -> Result<$Tensor<$($Lead,)* K, M>> {
                Ok($Tensor(self.0.mt()?))
            }
        }
    )+};
}

matrices! {
    Tensor2 0 [];
    Tensor3 1 [A];
    Tensor4 2 [A, B];
}

/// A [`Linear`](crate::Linear) whose sizes are part of its type. Its parameters have the same names.
#[derive(Debug, Module)]
pub struct Linear<const INPUTS: usize, const OUTPUTS: usize>(crate::Linear);

impl<const INPUTS: usize, const OUTPUTS: usize> Linear<INPUTS, OUTPUTS> {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(init: &mut Init) -> Result<Self> {
        Ok(Linear(crate::Linear::new(INPUTS, OUTPUTS, init)?))
    }

    /// Drops the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Linear(self.0.without_bias())
    }

    /// The layer inside.
    pub fn untyped(&self) -> &crate::Linear {
        &self.0
    }

    /// Takes the last size of a typed tensor of any rank from `INPUTS` to `OUTPUTS`.
    #[track_caller]
    pub fn forward<X: Features<INPUTS>>(&self, x: &X) -> Result<X::With<OUTPUTS>> {
        Ok(sealed::Wrapper::unchecked(self.0.forward(x.as_ref())?))
    }
}
