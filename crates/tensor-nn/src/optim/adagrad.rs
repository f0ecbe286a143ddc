//! Adagrad.

use tensor_core::Result;
use tensor_core::internal::Expr;

use super::Group;
use super::engine::{Element, Engine, Rule, check_non_negative};
use crate::Param;

/// Divides each gradient by the root of the sum of its squares so far.
#[doc = example!(
    "use tensor_nn::optim::{Adagrad, Optimizer};",
    "",
    "let w = Param::new(&Tensor::new(3.0, &cpu)?)?;",
    "let mut optimizer = Adagrad::new(w.parameters()).with_lr(0.1);",
    "optimizer.step(&w.tensor()?.square()?.backward()?)?;",
    "assert!((w.tensor()?.item::<f64>()? - 2.9).abs() < 1e-6);",
)]
#[derive(Debug)]
#[must_use]
pub struct Adagrad {
    engine: Engine,
    rule: Settings,
}

#[derive(Debug)]
struct Settings {
    lr_decay: f64,
    initial_sum: f64,
    eps: f64,
}

optimizer!(Adagrad);

impl Adagrad {
    /// A learning rate of 1e-2, `eps` 1e-10, and no decay of any kind.
    pub fn new(params: impl IntoIterator<Item = Param>) -> Adagrad {
        let rule = Settings { lr_decay: 0.0, initial_sum: 0.0, eps: 1e-10 };
        Adagrad { engine: Engine::new(Group::new(params), 1e-2, 0.0), rule }
    }

    /// After `n` steps the learning rate is divided by `1 + n * lr_decay`.
    pub fn with_lr_decay(mut self, lr_decay: f64) -> Adagrad {
        self.rule.lr_decay = lr_decay;
        self
    }

    /// What the sums of squares start at.
    pub fn with_initial_accumulator_value(mut self, value: f64) -> Adagrad {
        self.rule.initial_sum = value;
        self
    }

    /// What is added to the divisor.
    pub fn with_eps(mut self, eps: f64) -> Adagrad {
        self.rule.eps = eps;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        check_non_negative(&[
            ("lr_decay", self.lr_decay),
            ("the initial accumulator value", self.initial_sum),
            ("eps", self.eps),
        ])
    }

    fn moments(&self) -> &[&'static str] {
        &["sum"]
    }

    fn initial_moment(&self) -> f64 {
        self.initial_sum
    }

    fn apply<'f>(&self, element: Element<'f>, moments: &mut [Expr<'f>]) -> Expr<'f> {
        let (gradient, [steps, ..]) = (element.penalized_gradient(), element.factors);
        moments[0] = gradient.square() + moments[0];
        let mut divisor = moments[0].sqrt() + self.eps;
        if self.lr_decay != 0.0 {
            divisor = divisor * ((steps - 1.0) * self.lr_decay + 1.0);
        }
        element.value - gradient / divisor * element.lr
    }
}
