//! Adadelta.

use tensor_core::Result;
use tensor_core::internal::{Expr, ensure};

use super::Group;
use super::engine::{Element, Engine, Rule, check_non_negative};
use crate::Param;

/// Scales each gradient by the size of the recent steps over that of the recent gradients.
#[derive(Debug)]
pub struct Adadelta {
    engine: Engine,
    rule: Settings,
}

#[derive(Debug)]
struct Settings {
    rho: f64,
    eps: f64,
}

optimizer!(Adadelta);

impl Adadelta {
    /// A learning rate of 1, `rho` 0.9, `eps` 1e-6 and no weight decay.
    pub fn new(params: impl IntoIterator<Item = Param>) -> Adadelta {
        let rule = Settings { rho: 0.9, eps: 1e-6 };
        Adadelta { engine: Engine::new(Group::new(params), 1.0, 0.0), rule }
    }

    /// The decay of the two means of squares.
    pub fn with_rho(mut self, rho: f64) -> Adadelta {
        self.rule.rho = rho;
        self
    }

    /// What keeps the divisor from 0.
    pub fn with_eps(mut self, eps: f64) -> Adadelta {
        self.rule.eps = eps;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        ensure!((0.0..=1.0).contains(&self.rho), InvalidArgument, "rho must be from 0 to 1, not {}", self.rho);
        check_non_negative(&[("eps", self.eps)])
    }

    fn moments(&self) -> &[&'static str] {
        &["square_avg", "acc_delta"]
    }

    fn apply<'f>(&self, element: Element<'f>, moments: &mut [Expr<'f>]) -> Expr<'f> {
        let gradient = element.penalized_gradient();
        moments[0] = moments[0] * self.rho + gradient.square() * (1.0 - self.rho);
        let delta = (moments[1] + self.eps).sqrt() / (moments[0] + self.eps).sqrt() * gradient;
        moments[1] = moments[1] * self.rho + delta.square() * (1.0 - self.rho);
        element.value - delta * element.lr
    }
}
