//! The `idx![]` macro, which adds new axes, index tensors and masks to what `s![]` has.

use crate::{Slice, Tensor};

/// One entry of [`idx!`](crate::idx).
#[derive(Clone, Debug)]
pub struct Subscript(pub(crate) Entry);

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Slice(Slice),
    NewAxis,
    Tensor(Tensor),
}

impl Subscript {
    /// A new dimension of size 1: `None` in the macro.
    pub const NEW_AXIS: Subscript = Subscript(Entry::NewAxis);
}

impl<T: Into<Slice>> From<T> for Subscript {
    fn from(slice: T) -> Subscript {
        Subscript(Entry::Slice(slice.into()))
    }
}

impl From<Tensor> for Subscript {
    fn from(tensor: Tensor) -> Subscript {
        Subscript(Entry::Tensor(tensor))
    }
}

impl From<&Tensor> for Subscript {
    fn from(tensor: &Tensor) -> Subscript {
        tensor.clone().into()
    }
}

/// What stands between Python's brackets, for [`Tensor::index`] and [`Tensor::index_put_`]: all that [`s!`](crate::s)
/// takes, `None` for a new axis, tensors of integers, and masks.
///
/// As in PyTorch, the tensors broadcast together, and a negative index counts from the end. Their dimensions replace
/// the indexed ones if those are neighbours, and else come first. A mask covers as many dimensions as it has, and makes
/// a GPU wait, since it decides a size.
#[doc = example!(
    "let x = Tensor::arange(0, 12, 1, DType::I64, &cpu)?.reshape([3, 4])?;",
    "let (rows, columns) = (Tensor::new([0, -1], &cpu)?, Tensor::new([1, 2], &cpu)?);",
    "assert_eq!(x.index(idx![&rows, &columns])?.to_vec::<i64>()?, [1, 10]);",
    "assert_eq!(x.index(idx![None, &rows, 1..;2])?.dims(), [1, 2, 2]);",
    "assert_eq!(x.index(idx![x.gt(9)?])?.to_vec::<i64>()?, [10, 11]);",
)]
#[macro_export]
macro_rules! idx {
    ($($entries:tt)+) => { $crate::__subscripts!(@list [] [] $($entries)+) };
}

// An entry with a range's tokens in it is left to the parser of `s![]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __subscripts {
    (@list [$($done:expr,)*] []) => { [$($done),*] };
    (@list [$($done:expr,)*] [$($entry:tt)+] $(, $($rest:tt)*)?) => {
        $crate::__subscripts!(@list [$($done,)* $crate::__subscripts!(@entry [$($entry)+] $($entry)+),] [] $($($rest)*)?)
    };
    (@list $done:tt [$($entry:tt)*] $next:tt $($rest:tt)*) => {
        $crate::__subscripts!(@list $done [$($entry)* $next] $($rest)*)
    };
    (@entry [None] None) => { $crate::Subscript::NEW_AXIS };
    (@entry [$($whole:tt)+]) => { $crate::Subscript::from($($whole)+) };
    (@entry $whole:tt .. $($rest:tt)*) => { $crate::__subscripts!(@slice $whole) };
    (@entry $whole:tt ..= $($rest:tt)*) => { $crate::__subscripts!(@slice $whole) };
    (@entry $whole:tt ... $($rest:tt)*) => { $crate::__subscripts!(@slice $whole) };
    (@entry $whole:tt ; $($rest:tt)*) => { $crate::__subscripts!(@slice $whole) };
    (@entry $whole:tt $next:tt $($rest:tt)*) => { $crate::__subscripts!(@entry $whole $($rest)*) };
    (@slice [$($whole:tt)+]) => { $crate::Subscript::from($crate::__slices!(@step [] $($whole)+)) };
}
