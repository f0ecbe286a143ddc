//! `+ - * /`, their assigning forms and negation. Each panics at the caller's line where its method would fail.

use std::ops;

use crate::{Operand, Result, SliceMut, Tensor};

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $reversed:ident, $Assign:ident $assign:ident $in_place:ident;)+) => {$(
        operators!(@binary Tensor, $Trait $method $reversed);
        operators!(@binary &Tensor, $Trait $method $reversed);
        operators!(@assign Tensor, $Assign $assign $in_place);
        operators!(@assign SliceMut<'_>, $Assign $assign $in_place);
    )+};
    (@binary $Tensor:ty, $Trait:ident $method:ident $reversed:ident) => {
        impl<T: Operand> ops::$Trait<T> for $Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                or_panic(Tensor::$method(&self, other))
            }
        }

        // Only f64: with a second float type, `(1.0 - a).relu()` would be ambiguous.
        impl ops::$Trait<$Tensor> for f64 {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, tensor: $Tensor) -> Tensor {
                or_panic(Tensor::$reversed(&tensor, self))
            }
        }
    };
    (@assign $Target:ty, $Assign:ident $assign:ident $in_place:ident) => {
        impl<T: Operand> ops::$Assign<T> for $Target {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                or_panic(self.$in_place(other));
            }
        }
    };
}

operators! {
    Add add add, AddAssign add_assign add_;
    Sub sub rsub, SubAssign sub_assign sub_;
    Mul mul mul, MulAssign mul_assign mul_;
    Div div rdiv, DivAssign div_assign div_;
}

impl ops::Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        or_panic(Tensor::neg(self))
    }
}

impl ops::Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}
