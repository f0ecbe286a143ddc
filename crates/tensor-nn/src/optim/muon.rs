//! Muon.

use tensor_core::internal::{Expr, ensure};
use tensor_core::{Result, Tensor};

use super::Group;
use super::engine::{Element, Engine, Rule, Summary, Whole, check_non_negative};
use super::steps::Number;
use crate::Param;

/// Steps along the nearest orthogonal matrix to the momentum. It takes only matrices: give a network's embeddings,
/// head and vectors to an [`AdamW`](super::AdamW). It iterates in `f32` or wider, where PyTorch uses `bf16`.
#[derive(Debug)]
pub struct Muon {
    engine: Engine,
    rule: Settings,
}

#[derive(Debug)]
struct Settings {
    momentum: f64,
    nesterov: bool,
    iterations: usize,
    matches_adamw: bool,
}

optimizer!(Muon);

impl Muon {
    /// A learning rate of 1e-3, Nesterov's momentum of 0.95, 5 iterations and a weight decay of 0.1.
    pub fn new(params: impl IntoIterator<Item = Param>) -> Muon {
        let rule = Settings { momentum: 0.95, nesterov: true, iterations: 5, matches_adamw: false };
        Muon { engine: Engine::new(Group::new(params), 1e-3, 0.1), rule }
    }

    /// The decay of the mean of the gradients.
    pub fn with_momentum(mut self, momentum: f64) -> Muon {
        self.rule.momentum = momentum;
        self
    }

    /// Whether the step looks ahead along the momentum.
    pub fn with_nesterov(mut self, nesterov: bool) -> Muon {
        self.rule.nesterov = nesterov;
        self
    }

    /// How many of Newton and Schulz's iterations make a matrix orthogonal: PyTorch's `ns_steps`, under 100.
    pub fn with_iterations(mut self, count: usize) -> Muon {
        self.rule.iterations = count;
        self
    }

    /// Whether steps are as large as AdamW's at the same rate, as with PyTorch's `match_rms_adamw`. Otherwise only
    /// those of tall matrices are scaled.
    pub fn with_adamw_scale(mut self, matches: bool) -> Muon {
        self.rule.matches_adamw = matches;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        ensure!(self.iterations < 100, InvalidArgument, "{} iterations are not under 100", self.iterations);
        check_non_negative(&[("the momentum", self.momentum)])
    }

    fn moments(&self) -> &[&'static str] {
        &[]
    }

    fn summaries(&self, shape: &[usize]) -> Result<Vec<Summary>> {
        ensure!(shape.len() == 2, Shape, "Muon takes only matrices, not a parameter of shape {shape:?}");
        Ok(vec![Summary { name: "momentum_buffer", shape: shape.into(), initial: 0.0 }])
    }

    fn precondition(&self, whole: &Whole<'_>, summaries: &mut [Tensor]) -> Result<Option<(Tensor, [Number; 3])>> {
        /// Of the odd polynomial that moves singular values towards 1 the fastest.
        const COEFFICIENTS: [f64; 3] = [3.4445, -4.775, 2.0315];
        const LEAST_NORM: f64 = 1e-7;
        /// The root mean square of AdamW's updates.
        const ADAMW_SIZE: f64 = 0.2;
        let (gradient, (rows, columns)) = (whole.gradient.cast(summaries[0].dtype())?, whole.gradient.dims2()?);
        summaries[0] = summaries[0].lerp(&gradient, 1.0 - self.momentum)?;
        let direction = if self.nesterov { gradient.lerp(&summaries[0], self.momentum)? } else { summaries[0].clone() };
        // On the wide side the products are small.
        let wide = |matrix: Tensor| if rows > columns { matrix.t() } else { Ok(matrix) };
        let (mut x, [a, b, c]) = (wide(direction.div(direction.norm()?.clamp_min(LEAST_NORM)?)?)?, COEFFICIENTS);
        for _ in 0..self.iterations {
            let gram = x.matmul(&x.t()?)?;
            x = x.addmm(&gram.addmm(&gram, &gram, b, c)?, &x, a, 1.0)?;
        }
        let scale = match self.matches_adamw {
            true => ADAMW_SIZE * (rows.max(columns) as f64).sqrt(),
            false => (rows as f64 / columns as f64).max(1.0).sqrt(),
        };
        Ok(Some((wide(x)?, [whole.lr * scale, 0.0, 0.0].map(Number::Host))))
    }

    fn apply<'f>(&self, element: Element<'f>, _: &mut [Expr<'f>]) -> Expr<'f> {
        element.decayed_value() - element.gradient * element.factors[0]
    }
}
