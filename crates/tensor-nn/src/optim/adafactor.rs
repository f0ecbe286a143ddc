//! Adafactor.

use tensor_core::internal::{Expr, ensure, widened};
use tensor_core::{Keep, Result, Tensor};

use super::Group;
use super::engine::{Element, Engine, Rule, Summary, Whole, check_non_negative};
use super::steps::Number;
use crate::Param;

/// Keeps only the mean squares of a matrix's rows and columns, and takes steps relative to the parameter's size.
#[derive(Debug)]
pub struct Adafactor {
    engine: Engine,
    rule: Settings,
}

#[derive(Debug)]
struct Settings {
    beta2_decay: f64,
    eps1: Option<f64>,
    eps2: f64,
    clipping: f64,
}

optimizer!(Adafactor);

impl Adafactor {
    /// A learning rate of 1e-2, a `beta2_decay` of -0.8, a clipping threshold of 1 and no weight decay.
    pub fn new(params: impl IntoIterator<Item = Param>) -> Adafactor {
        let rule = Settings { beta2_decay: -0.8, eps1: None, eps2: 1e-3, clipping: 1.0 };
        Adafactor { engine: Engine::new(Group::new(params), 1e-2, 0.0), rule }
    }

    /// The power of the step number that gives the weight of a new square.
    pub fn with_beta2_decay(mut self, decay: f64) -> Adafactor {
        self.rule.beta2_decay = decay;
        self
    }

    /// The least root of a mean square, which is the dtype's epsilon unless it is given, and the least size that a
    /// parameter counts as having, 1e-3.
    pub fn with_eps(mut self, eps1: Option<f64>, eps2: f64) -> Adafactor {
        self.rule.eps1 = eps1;
        self.rule.eps2 = eps2;
        self
    }

    /// The root mean square above which an update is scaled down: PyTorch's `d`.
    pub fn with_clipping(mut self, threshold: f64) -> Adafactor {
        self.rule.clipping = threshold;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        ensure!(self.beta2_decay <= 0.0, InvalidArgument, "beta2_decay must be at most 0, not {}", self.beta2_decay);
        ensure!(
            self.clipping >= 1.0,
            InvalidArgument,
            "the clipping threshold must be at least 1, not {}",
            self.clipping
        );
        check_non_negative(&[("eps1", self.eps1.unwrap_or(0.0)), ("eps2", self.eps2)])
    }

    fn moments(&self) -> &[&'static str] {
        &[]
    }

    fn summaries(&self, shape: &[usize]) -> Result<Vec<Summary>> {
        let summary = |name, shape| Summary { name, shape, initial: 0.0 };
        Ok(match *shape {
            [ref batch @ .., rows, columns] => vec![
                summary("row_var", [batch, &[rows, 1]].concat()),
                summary("col_var", [batch, &[1, columns]].concat()),
            ],
            _ => vec![summary("variance", shape.into())],
        })
    }

    fn precondition(&self, whole: &Whole<'_>, summaries: &mut [Tensor]) -> Result<Option<(Tensor, [Number; 3])>> {
        let (value, dtype) = (whole.param.tensor()?, widened(whole.param.dtype()));
        let (gradient, eps1) = (whole.gradient.cast(dtype)?, self.eps1.unwrap_or(value.dtype().finfo()?.eps));
        let (squares, weight) = (gradient.square()?, whole.of_step(|step| step.pow(self.beta2_decay))?.cast(dtype)?);
        let variance = if let [rows, columns] = summaries {
            *rows = rows.lerp(squares.mean(Keep(-1))?, &weight)?;
            *columns = columns.lerp(squares.mean(Keep(-2))?, &weight)?;
            rows.mul(&*columns)?.div(rows.mean(Keep(-2))?.clamp_min(eps1)?)?
        } else {
            summaries[0] = summaries[0].lerp(&squares, &weight)?;
            summaries[0].clone()
        };
        let update = variance.clamp_min(eps1 * eps1)?.rsqrt()?.mul(&gradient)?;
        update.evaluate()?;
        let size = |tensor: &Tensor| tensor.cast(dtype)?.square()?.mean(..)?.sqrt();
        let rate = size(&value)?.clamp_min(self.eps2)?.mul(whole.of_step(|step| step.rsqrt().min(whole.lr))?)?;
        let rate = Number::computed(rate.div(size(&update)?.div(self.clipping)?.clamp_min(1)?)?)?;
        Ok(Some((update, [rate, Number::Host(0.0), Number::Host(0.0)])))
    }

    fn apply<'f>(&self, element: Element<'f>, _: &mut [Expr<'f>]) -> Expr<'f> {
        element.decayed_value() - element.gradient * element.factors[0]
    }
}
