//! As much complex arithmetic as eigenvectors need.

use std::ops::{Div, Mul, Sub};

#[derive(Clone, Copy)]
pub(super) struct Complex {
    pub re: f64,
    pub im: f64,
}

impl Complex {
    pub fn real(re: f64) -> Complex {
        Complex { re, im: 0.0 }
    }

    pub fn abs(self) -> f64 {
        self.re.hypot(self.im)
    }
}

impl Sub for Complex {
    type Output = Complex;

    fn sub(self, other: Complex) -> Complex {
        Complex { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Complex {
    type Output = Complex;

    fn mul(self, other: Complex) -> Complex {
        Complex { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}

impl Div for Complex {
    type Output = Complex;

    /// Divides by the length twice, since its square may be out of range.
    fn div(self, other: Complex) -> Complex {
        let length = other.abs();
        let turned = self * Complex { re: other.re / length, im: -other.im / length };
        Complex { re: turned.re / length, im: turned.im / length }
    }
}
