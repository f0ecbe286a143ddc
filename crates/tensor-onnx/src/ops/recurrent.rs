//! `RNN`, `GRU` and `LSTM`: one walk through time, and a cell for each.

use tensor_core::{DType, Result, Tensor};

use super::activation::softplus;
use super::gather::reversed;
use super::quantize::integer_product;
use super::{Kernel, kernel, stock_recurrence, widened};
use crate::error::{bail, brief, ensure};
use crate::graph::Spec;
use crate::limits::table_size;
use crate::run::Args;

/// A shorter sequence does not repay the copy of the weights into the order of PyTorch's gates.
const FEWEST_STOCK_STEPS: usize = 4;

pub type Activation = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

/// The activation of this name. It takes the settings that it has from the front of the two lists.
pub fn named_activation(
    name: &str,
    alphas: &mut dyn Iterator<Item = f64>,
    betas: &mut dyn Iterator<Item = f64>,
) -> Result<Activation> {
    let name = name.to_ascii_lowercase();
    let defaults = match &*name {
        "affine" | "scaledtanh" => [Some(1.0), Some(if name == "affine" { 0.0 } else { 1.0 })],
        "hardsigmoid" => [Some(0.2), Some(0.5)],
        "leakyrelu" => [Some(0.01), None],
        "thresholdedrelu" | "elu" => [Some(1.0), None],
        _ => [None; 2],
    };
    let alpha = defaults[0].map_or(0.0, |default| alphas.next().unwrap_or(default));
    let beta = defaults[1].map_or(0.0, |default| betas.next().unwrap_or(default));
    Ok(match &*name {
        "relu" => Box::new(Tensor::relu),
        "tanh" => Box::new(Tensor::tanh),
        "sigmoid" => Box::new(Tensor::sigmoid),
        "softsign" => Box::new(Tensor::softsign),
        "softplus" => Box::new(softplus),
        "affine" => Box::new(move |x| x.affine(alpha, beta)),
        "scaledtanh" => Box::new(move |x| x.mul(beta)?.tanh()?.mul(alpha)),
        "hardsigmoid" => Box::new(move |x| x.affine(alpha, beta)?.clamp(0.0..=1.0)),
        "leakyrelu" => Box::new(move |x| x.leaky_relu(alpha)),
        "thresholdedrelu" => Box::new(move |x| x.gt(alpha)?.where_cond(x, 0)),
        "elu" => Box::new(move |x| x.elu(alpha)),
        _ => bail!(Unsupported, "the activation {}", brief(name)),
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Plain,
    Gru,
    Lstm,
    /// With 8-bit weights, against which each input and each state is quantized as it comes.
    QuantizedLstm,
}

/// The weights of one direction that multiply the input, or those that multiply the state.
enum Projection {
    /// `[outputs, inputs]`
    Float(Tensor),
    Quantized {
        weight: Tensor,
        scale: Tensor,
        zero: Tensor,
    },
}

impl Projection {
    /// For one that is applied at every step.
    fn packed(self) -> Result<Projection> {
        Ok(match self {
            Projection::Float(weight) if weight.is_tracked() => Projection::Float(weight),
            Projection::Float(weight) => Projection::Float(weight.prepack_linear()?),
            Projection::Quantized { weight, scale, zero } => {
                Projection::Quantized { weight: weight.t()?.prepack_linear()?.t()?, scale, zero }
            }
        })
    }

    fn apply(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        match self {
            Projection::Float(weight) => x.linear(weight, bias),
            Projection::Quantized { weight, scale, zero } => {
                let (bytes, step, x_zero) = x.dynamic_quantize()?;
                let sums = integer_product(&bytes, Some(x_zero), weight, Some(zero.clone()))?;
                let product = sums.cast(x.dtype())?.mul(step.mul(scale)?)?;
                bias.map_or(Ok(product.clone()), |bias| product.add(bias))
            }
        }
    }
}

struct Recurrence {
    kind: CellKind,
    /// For each direction, whether it runs backwards.
    directions: &'static [bool],
    activations: Vec<Activation>,
    has_default_activations: bool,
    clip: Option<f64>,
    is_batch_first: bool,
    /// Of a GRU: the reset gate scales the product of the state, and not the state.
    resets_product: bool,
    /// Of an LSTM: the forget gate is one less the input gate.
    couples_gates: bool,
}

/// One direction's cell.
struct Cell<'a> {
    recurrence: &'a Recurrence,
    activations: &'a [Activation],
    projection: Projection,
    bias: Option<Tensor>,
    peepholes: Option<Vec<Tensor>>,
    width: usize,
}

impl Cell<'_> {
    fn gate(&self, activation: usize, sum: &Tensor) -> Result<Tensor> {
        match self.recurrence.clip {
            Some(bound) => self.activations[activation](&sum.clamp(-bound..=bound)?),
            None => self.activations[activation](sum),
        }
    }

    /// The next state, from the input's share of the gates.
    fn step(&self, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let (hidden, width) = (&state[0], self.width);
        let sums = || input.add(self.projection.apply(hidden, self.bias.as_ref())?);
        match (self.recurrence.kind, &self.projection) {
            (CellKind::Plain, _) => Ok(vec![self.gate(0, &sums()?)?]),
            (CellKind::Gru, Projection::Float(weight)) => {
                let product = |x: &Tensor, start, length| {
                    let bias = self.bias.as_ref().map(|bias| bias.narrow(0, start, length)).transpose()?;
                    x.linear(&weight.narrow(0, start, length)?, bias.as_ref())
                };
                let gates = self.gate(0, &input.narrow(1, 0, 2 * width)?.add(product(hidden, 0, 2 * width)?)?)?;
                let (update, reset) = (gates.narrow(1, 0, width)?, gates.narrow(1, width, width)?);
                let remembered = match self.recurrence.resets_product {
                    true => reset.mul(product(hidden, 2 * width, width)?)?,
                    false => product(&reset.mul(hidden)?, 2 * width, width)?,
                };
                let candidate = self.gate(1, &input.narrow(1, 2 * width, width)?.add(remembered)?)?;
                Ok(vec![candidate.lerp(hidden, update)?])
            }
            _ => {
                let sums = sums()?;
                let gate = |index: usize, cell: &Tensor| {
                    let sum = sums.narrow(1, index * width, width)?;
                    let peeped = self.peepholes.as_ref().map(|peepholes| sum.add(peepholes[index].mul(cell)?));
                    self.gate(0, &peeped.unwrap_or(Ok(sum))?)
                };
                let admitted = gate(0, &state[1])?;
                let kept = if self.recurrence.couples_gates { admitted.rsub(1)? } else { gate(2, &state[1])? };
                let cell =
                    kept.mul(&state[1])?.add(admitted.mul(self.gate(1, &sums.narrow(1, 3 * width, width)?)?)?)?;
                Ok(vec![gate(1, &cell)?.mul(self.activations[2](&cell)?)?, cell])
            }
        }
    }
}

impl Recurrence {
    fn is_lstm(&self) -> bool {
        matches!(self.kind, CellKind::Lstm | CellKind::QuantizedLstm)
    }

    /// Whether PyTorch has this cell, peepholes aside.
    fn is_stock(&self) -> bool {
        let is_usual = self.has_default_activations && self.clip.is_none() && !self.couples_gates;
        is_usual && (self.kind != CellKind::Gru || self.resets_product)
    }

    /// Between the layout of the node and `[time or direction, batch, ..]`.
    fn swapped(&self, x: Tensor) -> Result<Tensor> {
        if self.is_batch_first { x.transpose(0, 1) } else { Ok(x) }
    }

    /// Every step's output `[time, batch, width]`, and the parts of the last state.
    fn direction(&self, args: &Args<'_>, x: &Tensor, direction: usize) -> Result<(Tensor, Vec<Tensor>)> {
        let own = |index: usize| args.optional(index)?.map(|all| widened(&all.get(direction)?)).transpose();
        let projection = |index: usize, scales: usize| {
            let weight = args.tensor(index)?.get(direction)?;
            weight.dims2()?;
            Result::<_>::Ok(match self.kind {
                CellKind::QuantizedLstm => {
                    let (scale, zero) =
                        (args.tensor(scales)?.get(direction)?, args.tensor(scales + 1)?.get(direction)?);
                    (weight.dims()[0], Projection::Quantized { weight, scale, zero })
                }
                _ => (weight.dims()[1], Projection::Float(widened(&weight)?)),
            })
        };
        let ((_, of_input), (width, of_state)) = (projection(1, 8)?, projection(2, 10)?);
        let biases = own(3)?.map(|both| both.reshape([2, -1])).transpose()?;
        let bias = |index: usize| biases.as_ref().map(|both| both.get(index)).transpose();

        let ((steps, batch, _), lengths) = (x.dims3()?, args.optional(4)?);
        let sizes = lengths.as_ref().map(|_| args.sizes(4)).transpose()?;
        let fits = sizes.as_ref().is_none_or(|sizes| sizes.len() == batch && sizes.iter().all(|&size| size <= steps));
        ensure!(fits, Shape, "expected a length of at most {steps} for each of {batch} rows");
        table_size(&[steps])?;
        let in_order = |x: &Tensor| match (self.directions[direction], &lengths) {
            (false, _) => Ok(x.clone()),
            (true, None) => x.flip(0),
            (true, Some(lengths)) => reversed(x, lengths, 0, 1),
        };
        let initial = |index| match args.optional(index)? {
            Some(given) => widened(&self.swapped(given)?.get(direction)?)?.reshape([batch, width]),
            None => Tensor::zeros([batch, width], x.dtype(), x.device()),
        };
        let mut state = (5..if self.is_lstm() { 7 } else { 6 }).map(initial).collect::<Result<Vec<_>>>()?;
        if let Some(lengths) = lengths.as_ref().filter(|_| sizes.iter().flatten().any(|&size| size == 0)) {
            // As in ONNX Runtime, the last state of an empty row is 0.
            let has_steps = lengths.gt(0)?.unsqueeze(1)?;
            state = state.iter().map(|part| has_steps.where_cond(part, 0)).collect::<Result<_>>()?;
        }
        if let (Projection::Float(of_input), Projection::Float(of_state)) = (&of_input, &of_state)
            && self.is_stock()
            && !args.has(7)
            && steps >= FEWEST_STOCK_STEPS
            && x.dtype() == DType::F32
            && x.numel().min(width) > 0
            && table_size(&[steps, batch]).is_ok()
        {
            let sizes = sizes.unwrap_or_else(|| vec![steps; batch]);
            let (outputs, last) =
                stock_recurrence::run(self.kind, &in_order(x)?, &sizes, [of_input, of_state], biases.as_ref(), &state)?;
            return Ok((in_order(&outputs)?, last));
        }

        let count = self.activations.len() / self.directions.len();
        let cell = Cell {
            recurrence: self,
            activations: &self.activations[direction * count..][..count],
            // A GRU multiplies by parts of its weight.
            projection: if self.is_lstm() { of_state.packed()? } else { of_state },
            bias: bias(1)?,
            peepholes: own(7)?.map(|all| all.reshape([3, width])?.unbind(0)).transpose()?,
            width,
        };
        let inputs = of_input.apply(&in_order(x)?, bias(0)?.as_ref())?;
        let gates = match self.kind {
            CellKind::Plain => 1,
            CellKind::Gru => 3,
            CellKind::Lstm | CellKind::QuantizedLstm => 4,
        };
        ensure!(inputs.dims()[2] == gates * width, Shape, "the weights are not for {gates} gates of width {width}");
        let mut outputs = vec![Tensor::zeros([0, batch, width], x.dtype(), x.device())?];
        // An empty input can declare any number of steps at no cost.
        if batch * width == 0 {
            return Ok((Tensor::zeros([steps, batch, width], x.dtype(), x.device())?, state));
        }
        ensure!(x.numel() > 0 || steps == 0, Shape, "the input has no features");
        for step in 0..steps {
            let mut next = cell.step(&inputs.get(step)?, &state)?;
            let mut output = next[0].clone();
            if let Some(lengths) = &lengths {
                let is_running = lengths.gt(step)?.unsqueeze(1)?;
                output = is_running.where_cond(output, 0)?;
                next =
                    next.iter().zip(state).map(|(new, old)| is_running.where_cond(new, old)).collect::<Result<_>>()?;
            }
            outputs.push(output.unsqueeze(0)?);
            state = next;
        }
        Ok((in_order(&Tensor::cat(&outputs, 0)?)?, state))
    }
}

pub fn recurrent(spec: &Spec, kind: CellKind) -> Result<Kernel> {
    // The weights tell it.
    spec.ignore(&["hidden_size"]);
    let choices: [(_, &[bool]); 3] = [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = spec.choice("direction", &choices)?;
    let defaults: &[&str] = match kind {
        CellKind::Plain => &["Tanh"],
        CellKind::Gru => &["Sigmoid", "Tanh"],
        CellKind::Lstm | CellKind::QuantizedLstm => &["Sigmoid", "Tanh", "Tanh"],
    };
    let mut names = defaults.repeat(directions.len());
    if let Some(given) = spec.texts("activations")? {
        ensure!(given.len() >= names.len(), Format, "it needs {} activations", names.len());
        names = given[..names.len()].iter().map(|name| &**name).collect();
    }
    let settings = |name| spec.floats(name).map(|list| list.unwrap_or_default().into_iter());
    let (mut alphas, mut betas) = (settings("activation_alpha")?, settings("activation_beta")?);
    let recurrence = Recurrence {
        kind,
        directions,
        activations: names.iter().map(|name| named_activation(name, &mut alphas, &mut betas)).collect::<Result<_>>()?,
        has_default_activations: names == defaults.repeat(directions.len()),
        clip: spec.float("clip")?,
        is_batch_first: spec.flag("layout")?,
        resets_product: kind == CellKind::Gru && spec.flag("linear_before_reset")?,
        couples_gates: defaults.len() == 3 && spec.flag("input_forget")?,
    };
    kernel(move |args| {
        let x = widened(&recurrence.swapped(args.tensor(0)?)?)?;
        let count = directions.len();
        ensure!(args.dims(1)?.first() == Some(&count), Shape, "the weights are not for {count} directions");
        let all = (0..count).map(|direction| recurrence.direction(args, &x, direction)).collect::<Result<Vec<_>>>()?;
        let outputs = Tensor::stack(&all.iter().map(|(outputs, _)| outputs).collect::<Vec<_>>(), 1)?;
        let mut results = vec![if recurrence.is_batch_first { outputs.movedim(2, 0)? } else { outputs }];
        for part in 0..all[0].1.len() {
            results.push(
                recurrence.swapped(Tensor::stack(&all.iter().map(|(_, last)| &last[part]).collect::<Vec<_>>(), 0)?)?,
            );
        }
        results.iter().map(|result| result.cast(args.dtype(0)?)).collect::<Result<Vec<_>>>()
    })
}
