//! Rectified Adam.

use tensor_core::internal::Expr;
use tensor_core::{Result, Tensor};

use super::Group;
use super::engine::{Element, Engine, Rule, Whole, check_betas, check_non_negative};
use super::steps::Number;
use crate::Param;

/// Adam that scales its steps by how reliable the second moment is, and takes plain momentum steps until it is.
#[derive(Debug)]
pub struct RAdam {
    engine: Engine,
    rule: Settings,
}

#[derive(Debug)]
struct Settings {
    betas: [f64; 2],
    eps: f64,
    decoupled: bool,
}

optimizer!(RAdam);

impl RAdam {
    /// A learning rate of 1e-3, betas 0.9 and 0.999, `eps` 1e-8 and no weight decay.
    pub fn new(params: impl IntoIterator<Item = Param>) -> RAdam {
        let rule = Settings { betas: [0.9, 0.999], eps: 1e-8, decoupled: false };
        RAdam { engine: Engine::new(Group::new(params), 1e-3, 0.0), rule }
    }

    /// The decays of the means of the gradient and of its square.
    pub fn with_betas(mut self, beta1: f64, beta2: f64) -> RAdam {
        self.rule.betas = [beta1, beta2];
        self
    }

    /// What keeps the divisor from 0.
    pub fn with_eps(mut self, eps: f64) -> RAdam {
        self.rule.eps = eps;
        self
    }

    /// Whether the weight decay is apart from the gradient, as in `AdamW`.
    pub fn with_decoupled_weight_decay(mut self, decoupled: bool) -> RAdam {
        self.rule.decoupled = decoupled;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        check_betas(self.betas).and(check_non_negative(&[("eps", self.eps)]))
    }

    fn moments(&self) -> &[&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn precondition(&self, whole: &Whole<'_>, _: &mut [Tensor]) -> Result<Option<(Tensor, [Number; 3])>> {
        /// The effective number of squares from which their variance is finite enough, as PyTorch has it.
        const RELIABLE: f64 = 5.0;
        let ([beta1, beta2], limit) = (self.betas, 2.0 / (1.0 - self.betas[1]) - 1.0);
        let debias = whole.of_step(|step| -1.0 / (step * beta1.ln()).expm1())?;
        let rectifier = whole.of_step(|step| {
            let correction = -(step * beta2.ln()).expm1();
            let count = limit - step * (1.0 - correction) * 2.0 / correction;
            let square = (count - 4.0) * (count - 2.0) / count * (limit / ((limit - 4.0) * (limit - 2.0)));
            count.gt(RELIABLE).select((square * correction).sqrt(), 0.0)
        })?;
        Ok(Some((whole.gradient.clone(), [Number::computed(debias)?, Number::computed(rectifier)?, Number::Host(0.0)])))
    }

    fn apply<'f>(&self, element: Element<'f>, moments: &mut [Expr<'f>]) -> Expr<'f> {
        let (value, gradient) = element.decayed(self.decoupled);
        moments[0] = (gradient - moments[0]) * (1.0 - self.betas[0]) + moments[0];
        moments[1] = moments[1] * self.betas[1] + gradient.square() * (1.0 - self.betas[1]);
        let [debias, rectifier, _] = element.factors;
        value - moments[0] * debias * element.lr * rectifier.select(rectifier / (moments[1].sqrt() + self.eps), 1.0)
    }
}
