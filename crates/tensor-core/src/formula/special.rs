//! Special functions, composed of the opcodes that every backend has.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI, TAU};
use std::sync::LazyLock;

use super::Expr;

/// From here on, 1 is lost beside the square.
const HUGE: f64 = 1e9;
/// From here on, Stirling's series reach the precision of `f64`.
const STIRLING_FROM: usize = 10;
/// `B(2)`, `B(4)` and so on.
const BERNOULLI: [f64; 7] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];
const EULER_GAMMA: f64 = 0.577_215_664_901_532_9;

/// The Taylor series of `lgamma(2 + t) / t`. For `|t| <= 1/2` a term is a quarter of the one before.
static LGAMMA_AT_TWO: LazyLock<[f64; 26]> = LazyLock::new(|| {
    // The terms of Riemann's zeta after the first, with the rest by the formula of Euler and Maclaurin.
    let zeta_less_one = |k: f64| {
        let n = 1000f64;
        let rest =
            n.powf(-k) * (n / (k - 1.0) + 0.5 + k / (12.0 * n) - k * (k + 1.0) * (k + 2.0) / (720.0 * n.powi(3)));
        (2..1000).rev().fold(rest, |sum, term| sum + f64::from(term).powf(-k))
    };
    std::array::from_fn(|power| match power as f64 + 1.0 {
        1.0 => 1.0 - EULER_GAMMA,
        k => (-1f64).powf(k) * zeta_less_one(k) / k,
    })
});

impl<'f> Expr<'f> {
    /// The lowest power first.
    fn polynomial(self, coefficients: impl DoubleEndedIterator<Item = f64>) -> Expr<'f> {
        let terms = coefficients.rev().map(|coefficient| self.constant(coefficient));
        terms.reduce(|sum, term| sum * self + term).unwrap_or(self)
    }

    /// The same value, with no derivative.
    pub fn held(self) -> Expr<'f> {
        (self * 1.0).with_gradient_of(0.0)
    }

    /// Whether the sign bit is set, but for NaN.
    pub(crate) fn is_negative(self) -> Expr<'f> {
        self.lt(0.0).or((1.0 / self).lt(0.0))
    }

    /// `sqrt(self^2 + other^2)` without overflow. The slope at the origin is 0.
    pub(crate) fn hypot(self, other: Expr<'f>) -> Expr<'f> {
        let (a, b) = (self.abs(), other.abs());
        let (large, small) = (a.max(b), a.min(b));
        let length = large * (large.eq(0.0).select(0.0, small / large).square() + 1.0).sqrt();
        let length = a.eq(f64::INFINITY).or(b.eq(f64::INFINITY)).select(f64::INFINITY, length);
        let along = |side: Expr<'f>| side * length.eq(0.0).select(0.0, side / length).held();
        (length * 1.0).with_gradient_of(along(self) + along(other))
    }

    /// `log(exp(self) + exp(other))`. Equal infinities share the gradient.
    pub fn logaddexp(self, other: Expr<'f>) -> Expr<'f> {
        let gap = self.eq(other).and(self.abs().eq(f64::INFINITY)).select(0.0, self - other);
        let sum = self.max(other) + (-gap.abs()).exp().log1p();
        sum.with_gradient_of(self * gap.sigmoid().held() + other * (-gap).sigmoid().held())
    }

    /// `self * log(other)`, which is 0 where `self` is.
    pub fn xlogy(self, other: Expr<'f>) -> Expr<'f> {
        let value = self.eq(0.0).and(other.eq(other)).select(0.0, self * other.log());
        let by_self = self.eq(0.0).and(other.le(0.0)).select(0.0, other.log());
        value.with_gradient_of(self * by_self.held() + other * (self / other).held())
    }

    pub(crate) fn asinh(self) -> Expr<'f> {
        let a = self.abs();
        let size = a.gt(HUGE).select(a.log() + LN_2, (a.square() / ((a.square() + 1.0).sqrt() + 1.0) + a).log1p());
        self.is_negative().select(-size, size).with_slope(self, (self.square() + 1.0).rsqrt())
    }

    pub(crate) fn acosh(self) -> Expr<'f> {
        let root = ((self - 1.0) * (self + 1.0)).sqrt();
        let value = self.gt(HUGE).select(self.log() + LN_2, (self - 1.0 + root).log1p());
        self.lt(1.0).select(f64::NAN, value).with_slope(self, 1.0 / root)
    }

    /// Winitzki's approximation, which is within 0.2%, and then Halley's method.
    pub(crate) fn erfinv(self) -> Expr<'f> {
        const WINITZKI: f64 = 0.147;
        let sign = self.lt(0.0).select(-1.0, 1.0);
        let a = self * sign;
        let log = (-a).log1p() + a.log1p();
        let middle = log * 0.5 + 2.0 / (PI * WINITZKI);
        let mut y = a.lt(0.1).select(a / FRAC_2_SQRT_PI, ((middle.square() - log / WINITZKI).sqrt() - middle).sqrt());
        // The guess has three digits, and each of Halley's steps triples them.
        for _ in 0..1 + usize::from(self.is_double()) {
            let step = a.lt(0.5).select(y.erf() - a, 1.0 - a - y.erfc()) * y.square().exp() / FRAC_2_SQRT_PI;
            y = y - step / (y * step + 1.0);
        }
        let y = a.eq(1.0).select(f64::INFINITY, y) * sign;
        y.with_slope(self, y.square().exp() / FRAC_2_SQRT_PI)
    }

    /// The logarithm of the absolute value of the gamma function.
    pub fn lgamma(self) -> Expr<'f> {
        let x = self.abs();
        let (mut reduced, mut product) = (x, x.constant(1.0));
        for _ in 2..STIRLING_FROM {
            let is_above = reduced.gt(2.5);
            reduced = reduced - is_above;
            product = is_above.select(product * reduced, product);
        }
        let t = x.lt(0.5).select(x, x.lt(1.5).select(x - 1.0, reduced - 2.0));
        let terms = &LGAMMA_AT_TWO[..if self.is_double() { 26 } else { 12 }];
        // One logarithm serves every range.
        let is_small = x.lt(STIRLING_FROM as f64);
        let log = x.lt(1.5).select(x.lt(0.5).select(x.square() + x, x), is_small.select(product, x)).log();
        let small = t.polynomial(terms.iter().copied()) * t + x.lt(1.5).select(-log, log);

        let series = (1..=BERNOULLI.len()).map(|k| BERNOULLI[k - 1] / (2 * k * (2 * k - 1)) as f64);
        let large = (x - 0.5) * (log - 1.0) + ((1.0 / x.square()).polynomial(series) / x + 0.5 * (TAU.ln() - 1.0));
        let positive = is_small.select(small, large);
        let reflected = PI.ln() - x.log() - ((x - x.round()) * PI).sin().abs().log() - positive;
        x.eq(f64::INFINITY).select(x, self.lt(0.0).select(reflected, positive)).with_slope(self, self.digamma())
    }

    /// The derivative of [`lgamma`](Self::lgamma).
    pub fn digamma(self) -> Expr<'f> {
        let (is_reflected, fraction) = (self.lt(0.0), self - self.round());
        let x = is_reflected.select(1.0 - self, self);
        let far = x + STIRLING_FROM as f64;
        let (inverse, series) = (1.0 / far, (1..=BERNOULLI.len()).map(|k| BERNOULLI[k - 1] / (2 * k) as f64));
        let at_far = far.log() - inverse * 0.5 - inverse.square().polynomial(series) * inverse.square();
        // Adding 0 would lose the sign of a zero.
        let value = (1..STIRLING_FROM).rev().fold(at_far, |value, step| value - 1.0 / (x + step as f64)) - 1.0 / x;
        let reflected = value - (fraction * PI).cos() * PI / (fraction * PI).sin();
        is_reflected.select(fraction.eq(0.0).select(f64::NAN, 0.0) + reflected, value)
    }

    /// `sin(pi x) / (pi x)`. Near 0 the series keeps the derivatives accurate.
    pub(crate) fn sinc(self) -> Expr<'f> {
        let (angle, within_a_turn) = (self * PI, self - (self * 0.5).round() * 2.0);
        let series = (0..7).map(|k| (-1f64).powi(k) / (1..=2 * k + 1).map(f64::from).product::<f64>());
        angle.abs().lt(0.4).select(angle.square().polynomial(series), (within_a_turn * PI).sin() / angle)
    }
}
