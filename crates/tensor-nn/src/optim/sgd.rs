//! Stochastic gradient descent.

use tensor_core::Result;
use tensor_core::internal::{Expr, ensure};

use super::Group;
use super::engine::{Element, Engine, Rule, check_non_negative};
use crate::Param;

/// Stochastic gradient descent, with or without momentum.
#[doc = example!(
    "use tensor_nn::optim::{Optimizer, Sgd};",
    "",
    "let w = Param::new(&Tensor::new(3.0, &cpu)?)?;",
    "let mut optimizer = Sgd::new(w.parameters()).with_lr(0.1).with_momentum(0.9);",
    "optimizer.step(&w.tensor()?.square()?.backward()?)?;",
    "assert!((w.tensor()?.item::<f64>()? - 2.4).abs() < 1e-6);",
)]
#[derive(Debug)]
#[must_use]
pub struct Sgd {
    engine: Engine,
    rule: Settings,
}

#[derive(Debug, Default)]
struct Settings {
    momentum: f64,
    dampening: f64,
    nesterov: bool,
}

optimizer!(Sgd);

impl Sgd {
    /// A learning rate of 1e-3, and no momentum or weight decay.
    pub fn new(params: impl IntoIterator<Item = Param>) -> Sgd {
        Sgd { engine: Engine::new(Group::new(params), 1e-3, 0.0), rule: Settings::default() }
    }

    /// The share of the velocity that each step keeps.
    pub fn with_momentum(mut self, momentum: f64) -> Sgd {
        self.rule.momentum = momentum;
        self
    }

    /// The share of each gradient after the first that the velocity leaves out.
    pub fn with_dampening(mut self, dampening: f64) -> Sgd {
        self.rule.dampening = dampening;
        self
    }

    /// Nesterov's look-ahead. It needs momentum, and no dampening.
    pub fn with_nesterov(mut self, nesterov: bool) -> Sgd {
        self.rule.nesterov = nesterov;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        let suits_nesterov = self.momentum > 0.0 && self.dampening == 0.0;
        ensure!(!self.nesterov || suits_nesterov, InvalidArgument, "Nesterov needs momentum and no dampening");
        check_non_negative(&[("the momentum", self.momentum), ("the dampening", self.dampening)])
    }

    fn moments(&self) -> &[&'static str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn apply<'f>(&self, element: Element<'f>, moments: &mut [Expr<'f>]) -> Expr<'f> {
        let (mut direction, [steps, ..]) = (element.penalized_gradient(), element.factors);
        if let [velocity] = moments {
            let push = match self.dampening {
                0.0 => direction,
                dampening => direction * steps.eq(1.0).select(1.0, 1.0 - dampening),
            };
            *velocity = *velocity * self.momentum + push;
            direction = if self.nesterov { *velocity * self.momentum + direction } else { *velocity };
        }
        element.value - direction * element.lr
    }
}
