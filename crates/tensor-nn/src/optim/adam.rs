//! Adam and AdamW.

use tensor_core::Result;
use tensor_core::internal::Expr;

use super::Group;
use super::engine::{Element, Engine, Rule, check_betas, check_non_negative};
use super::steps::{Number, Steps};
use crate::Param;

#[derive(Debug)]
struct Settings {
    betas: [f64; 2],
    eps: f64,
    amsgrad: bool,
    decoupled: bool,
}

macro_rules! adam {
    ($(#[$doc:meta])+ $Adam:ident, decoupled: $decoupled:literal, weight_decay: $weight_decay:literal) => {
        $(#[$doc])+
        #[derive(Debug)]
        #[must_use]
        pub struct $Adam {
            engine: Engine,
            rule: Settings,
        }

        optimizer!($Adam);

        impl $Adam {
            #[doc = concat!("A learning rate of 1e-3, betas 0.9 and 0.999, `eps` 1e-8 and a weight decay of ", $weight_decay, ".")]
            pub fn new(params: impl IntoIterator<Item = Param>) -> $Adam {
                let rule = Settings { betas: [0.9, 0.999], eps: 1e-8, amsgrad: false, decoupled: $decoupled };
                $Adam { engine: Engine::new(Group::new(params), 1e-3, $weight_decay), rule }
            }

            /// The shares that each step keeps of the averages of the gradient and of its square.
            pub fn with_betas(mut self, beta1: f64, beta2: f64) -> $Adam {
                self.rule.betas = [beta1, beta2];
                self
            }

            /// What is added to the divisor.
            pub fn with_eps(mut self, eps: f64) -> $Adam {
                self.rule.eps = eps;
                self
            }

            /// Whether to divide by the largest average of squares so far.
            pub fn with_amsgrad(mut self, amsgrad: bool) -> $Adam {
                self.rule.amsgrad = amsgrad;
                self
            }
        }
    };
}

adam! {
    /// Steps along a running average of the gradient, divided by the root of one of its square. Weight decay is added to
    /// the gradient.
    #[doc = example!(
        "use tensor_nn::optim::{Adam, Optimizer};",
        "",
        "let w = Param::new(&Tensor::new(3.0, &cpu)?)?;",
        "let mut optimizer = Adam::new(w.parameters()).with_lr(0.1).with_betas(0.9, 0.95);",
        "optimizer.step(&w.tensor()?.square()?.backward()?)?;",
        "assert!((w.tensor()?.item::<f64>()? - 2.9).abs() < 1e-6);",
    )]
    Adam, decoupled: false, weight_decay: 0.0
}

adam! {
    /// [`Adam`] with a weight decay that shrinks the parameters directly.
    #[doc = example!(
        "use tensor_nn::optim::{AdamW, Optimizer};",
        "",
        "let w = Param::new(&Tensor::new(3.0, &cpu)?)?;",
        "let mut optimizer = AdamW::new(w.parameters()).with_lr(0.1).with_weight_decay(0.5);",
        "optimizer.step(&w.tensor()?.square()?.backward()?)?;",
        "assert!((w.tensor()?.item::<f64>()? - 2.75).abs() < 1e-6);",
    )]
    AdamW, decoupled: true, weight_decay: 0.01
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        check_betas(self.betas)?;
        check_non_negative(&[("eps", self.eps)])
    }

    fn moments(&self) -> &[&'static str] {
        &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][..2 + usize::from(self.amsgrad)]
    }

    fn factors(&self, steps: &Steps) -> Result<[Number; 3]> {
        Ok([steps.debias(self.betas[0])?, steps.debias(self.betas[1])?, Number::Host(0.0)])
    }

    // Each line goes on from the value before it, which a backend can then keep in a register.
    fn apply<'f>(&self, element: Element<'f>, moments: &mut [Expr<'f>]) -> Expr<'f> {
        let Element { factors: [debias_mean, debias_square, _], lr, .. } = element;
        let [beta1, beta2] = self.betas;
        let (value, gradient) = element.decayed(self.decoupled);
        moments[0] = (gradient - moments[0]) * (1.0 - beta1) + moments[0];
        let step = moments[0] * debias_mean * lr;
        moments[1] = moments[1] * beta2 + gradient.square() * (1.0 - beta2);
        let mut mean_square = moments[1];
        if let [_, _, largest] = moments {
            *largest = mean_square.max(*largest);
            mean_square = *largest;
        }
        value - step / ((mean_square * debias_square).sqrt() + self.eps)
    }
}
