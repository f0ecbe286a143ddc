//! Special functions of one element.

use super::unary::{Domain, unary_functions};
use crate::call::op;
use crate::error::ensure;
use crate::{Result, Tensor};

unary_functions! {
    /// The inverse hyperbolic sine.
    asinh: Real, |x| x.asinh(), "[1.0]" => "[0.8814]";
    /// The inverse hyperbolic cosine.
    acosh: Real, |x| x.acosh(), "[2.0]" => "[1.317]";
    /// The inverse of the error function.
    erfinv: Real, |x| x.erfinv(), "[0.5]" => "[0.4769]";
    /// The logarithm of the absolute value of the gamma function.
    lgamma: Real, |x| x.lgamma(), "[5.0]" => "[3.1781]";
    /// The derivative of [`lgamma`](Tensor::lgamma).
    digamma: Real, |x| x.digamma(), "[1.0]" => "[-0.5772]";
    /// `sin(pi x) / (pi x)`.
    sinc: Real, |x| x.sinc(), "[0.0, 0.5]" => "[1.0, 0.6366]";
}

impl Tensor {
    /// The inverse of the sigmoid. With `eps`, the input is first clamped to `eps..=1 - eps`.
    #[doc = example!("assert_eq!(Tensor::new(0.5, &cpu)?.logit(None)?.item::<f64>()?, 0.0);")]
    #[track_caller]
    pub fn logit(&self, eps: Option<f64>) -> Result<Tensor> {
        op("logit", self, || {
            ensure!(eps.is_none_or(|eps| eps >= 0.0), InvalidArgument, "`eps` must be at least 0");
            self.unary("logit", Domain::Real, &|x| {
                let (low, outside) = eps.map_or((0.0, f64::NAN), |eps| (eps, 0.0));
                let (is_below, is_above) = (x.lt(low), x.gt(1.0 - x.constant(low)));
                let p = if eps.is_some() { is_below.select(low, is_above.select(1.0 - x.constant(low), x)) } else { x };
                (p / (1.0 - p)).log().with_slope(x, is_below.or(is_above).select(outside, 1.0 / (x * (1.0 - x))))
            })
        })
    }
}
