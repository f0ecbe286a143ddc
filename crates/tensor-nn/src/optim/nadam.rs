//! Adam with Nesterov's momentum.

use tensor_core::internal::Expr;
use tensor_core::{Result, Tensor};

use super::Group;
use super::engine::{Element, Engine, Rule, Summary, Whole, check_betas, check_non_negative};
use super::steps::Number;
use crate::Param;

/// Adam with Nesterov's momentum, which rises over the steps.
#[derive(Debug)]
pub struct NAdam {
    engine: Engine,
    rule: Settings,
}

#[derive(Debug)]
struct Settings {
    betas: [f64; 2],
    eps: f64,
    momentum_decay: f64,
    decoupled: bool,
}

optimizer!(NAdam);

impl NAdam {
    /// A learning rate of 2e-3, betas 0.9 and 0.999, `eps` 1e-8, a momentum decay of 4e-3 and no weight decay.
    pub fn new(params: impl IntoIterator<Item = Param>) -> NAdam {
        let rule = Settings { betas: [0.9, 0.999], eps: 1e-8, momentum_decay: 4e-3, decoupled: false };
        NAdam { engine: Engine::new(Group::new(params), 2e-3, 0.0), rule }
    }

    /// The decays of the means of the gradient and of its square.
    pub fn with_betas(mut self, beta1: f64, beta2: f64) -> NAdam {
        self.rule.betas = [beta1, beta2];
        self
    }

    /// What keeps the divisor from 0.
    pub fn with_eps(mut self, eps: f64) -> NAdam {
        self.rule.eps = eps;
        self
    }

    /// Whether the weight decay is apart from the gradient, as in `AdamW`.
    pub fn with_decoupled_weight_decay(mut self, decoupled: bool) -> NAdam {
        self.rule.decoupled = decoupled;
        self
    }

    /// How fast the momentum rises from half of `beta1` to all of it.
    pub fn with_momentum_decay(mut self, decay: f64) -> NAdam {
        self.rule.momentum_decay = decay;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        check_betas(self.betas)
            .and(check_non_negative(&[("eps", self.eps), ("the momentum decay", self.momentum_decay)]))
    }

    fn moments(&self) -> &[&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn summaries(&self, _: &[usize]) -> Result<Vec<Summary>> {
        Ok(vec![Summary { name: "mu_product", shape: Vec::new(), initial: 1.0 }])
    }

    fn precondition(&self, whole: &Whole<'_>, summaries: &mut [Tensor]) -> Result<Option<(Tensor, [Number; 3])>> {
        let rate = self.momentum_decay * 0.96f64.ln();
        let momentum = |ahead: f64| whole.of_step(|step| (1.0 - ((step + ahead) * rate).exp() * 0.5) * self.betas[0]);
        let (now, next) = (momentum(0.0)?, momentum(1.0)?);
        let product = now.mul(&summaries[0])?;
        let (of_gradient, of_mean) = (now.rsub(1)?.div(product.rsub(1)?)?, next.div(product.mul(&next)?.rsub(1)?)?);
        let debias = whole.of_step(|step| -1.0 / (step * self.betas[1].ln()).expm1())?;
        summaries[0] = product;
        Ok(Some((
            whole.gradient.clone(),
            [Number::computed(of_gradient)?, Number::computed(of_mean)?, Number::computed(debias)?],
        )))
    }

    fn apply<'f>(&self, element: Element<'f>, moments: &mut [Expr<'f>]) -> Expr<'f> {
        let (value, gradient) = element.decayed(self.decoupled);
        moments[0] = (gradient - moments[0]) * (1.0 - self.betas[0]) + moments[0];
        moments[1] = moments[1] * self.betas[1] + gradient.square() * (1.0 - self.betas[1]);
        let [of_gradient, of_mean, debias] = element.factors;
        value - (gradient * of_gradient + moments[0] * of_mean) * element.lr / ((moments[1] * debias).sqrt() + self.eps)
    }
}
