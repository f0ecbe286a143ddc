//! The operators and functions that formulas are written in.

#![allow(missing_docs, reason = "each method is the opcode or the mathematical function of its name")]
#![allow(clippy::should_implement_trait, reason = "comparisons give values, not bools")]

use std::ops;

use super::{Expr, Term};
use crate::backend::{BinaryOp, UnaryOp};

macro_rules! operators {
    ($($Trait:ident $method:ident),+) => {$(
        impl<'f, T: Term<'f>> ops::$Trait<T> for Expr<'f> {
            type Output = Expr<'f>;

            #[inline]
            fn $method(self, other: T) -> Expr<'f> {
                self.binary(BinaryOp::$Trait, other)
            }
        }

        impl<'f> ops::$Trait<Expr<'f>> for f64 {
            type Output = Expr<'f>;

            fn $method(self, other: Expr<'f>) -> Expr<'f> {
                other.constant(self).binary(BinaryOp::$Trait, other)
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<'f> ops::Neg for Expr<'f> {
    type Output = Expr<'f>;

    fn neg(self) -> Expr<'f> {
        self.unary(UnaryOp::Neg)
    }
}

macro_rules! opcodes {
    (unary: $($unary:ident $Unary:ident),+; binary: $($binary:ident $Binary:ident),+;) => {
        $(pub fn $unary(self) -> Expr<'f> {
            self.unary(UnaryOp::$Unary)
        })+
        $(pub fn $binary(self, other: impl Term<'f>) -> Expr<'f> {
            self.binary(BinaryOp::$Binary, other)
        })+
    };
}

impl<'f> Expr<'f> {
    opcodes! {
        unary: abs Abs, sign Sign, floor Floor, ceil Ceil, trunc Trunc, round Round, sqrt Sqrt, exp Exp, exp2 Exp2,
            expm1 Expm1, log Log, log2 Log2, log10 Log10, log1p Log1p, sin Sin, cos Cos, tan Tan, asin Asin, acos Acos,
            atan Atan, sinh Sinh, cosh Cosh, tanh Tanh, erf Erf, erfc Erfc, sigmoid Sigmoid;
        binary: floor_divide FloorDiv, remainder Rem, fmod Fmod, pow Pow, atan2 Atan2, max Max, min Min, eq Eq, ne Ne,
            lt Lt, le Le;
    }

    pub fn gt(self, other: impl Term<'f>) -> Expr<'f> {
        other.in_formula(self.formula).lt(self)
    }

    pub fn ge(self, other: impl Term<'f>) -> Expr<'f> {
        other.in_formula(self.formula).le(self)
    }

    /// Of two values that are each 0 or 1, like `or`.
    pub fn and(self, other: Expr<'f>) -> Expr<'f> {
        self * other
    }

    pub fn or(self, other: Expr<'f>) -> Expr<'f> {
        self.select(self, other)
    }

    pub fn is_nan(self) -> Expr<'f> {
        self.ne(self)
    }

    pub fn is_finite(self) -> Expr<'f> {
        self.abs().lt(f64::INFINITY)
    }

    pub fn square(self) -> Expr<'f> {
        self * self
    }

    pub fn rsqrt(self) -> Expr<'f> {
        let result = 1.0 / self.sqrt();
        result.with_slope(self, result.square() * result * -0.5)
    }

    /// `log(sigmoid(x))`, which neither overflows nor cancels.
    pub fn log_sigmoid(self) -> Expr<'f> {
        (self.min(0.0) - (-self.abs()).exp().log1p()).with_slope(self, (-self).sigmoid())
    }

    /// `log(1 + exp(x))`, likewise.
    pub fn softplus(self) -> Expr<'f> {
        (self.max(0.0) + (-self.abs()).exp().log1p()).with_slope(self, self.sigmoid())
    }
}
