//! LSTM and GRU.

use tensor_core::internal::{ensure, op, pointwise};
use tensor_core::{Result, Tensor};

use crate::module::{Undo, optional};
use crate::{Dropout, Fill, Init, Layer, Module, Param, Visitor};

/// The shape of an [`Lstm`] or a [`Gru`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RecurrentConfig {
    inputs: usize,
    hidden: usize,
    layers: usize,
    directions: usize,
    bias: bool,
    batch_first: bool,
    dropout: f64,
}

impl RecurrentConfig {
    /// One layer in one direction, with biases, over `[steps, batch, inputs]`.
    pub fn new(inputs: usize, hidden: usize) -> Self {
        RecurrentConfig { inputs, hidden, layers: 1, directions: 1, bias: true, batch_first: false, dropout: 0.0 }
    }

    /// This many layers, each reading the outputs of the one before.
    pub fn with_layers(self, layers: usize) -> Self {
        RecurrentConfig { layers, ..self }
    }

    /// Whether each layer also reads backwards, which doubles the output's width.
    pub fn with_bidirectional(self, bidirectional: bool) -> Self {
        RecurrentConfig { directions: 1 + usize::from(bidirectional), ..self }
    }

    /// Whether there are biases.
    pub fn with_bias(self, bias: bool) -> Self {
        RecurrentConfig { bias, ..self }
    }

    /// Whether input and output are `[batch, steps, ..]`. The state keeps its shape.
    pub fn with_batch_first(self, batch_first: bool) -> Self {
        RecurrentConfig { batch_first, ..self }
    }

    /// Dropout between the layers.
    pub fn with_dropout(self, dropout: f64) -> Self {
        RecurrentConfig { dropout, ..self }
    }
}

/// A long short-term memory. As a [`Layer`], it starts from zeros and gives the last layer's output at every step.
#[doc = example!(
    "let lstm = Lstm::new(RecurrentConfig::new(3, 8).with_layers(2), init)?;",
    "let x = Tensor::ones([10, 4, 3], DType::F32, &cpu)?;",
    "let (output, [hidden, cell]) = lstm.forward_with(&x, None)?;",
    "assert_eq!((output.dims(), hidden.dims()), (&[10, 4, 8][..], &[2, 4, 8][..]));",
    "let (continued, _) = lstm.forward_with(&x, Some([&hidden, &cell]))?;",
)]
#[derive(Debug, Module)]
pub struct Lstm(Stack);

/// A gated recurrent unit. As a [`Layer`], it starts from zeros and gives the last layer's output at every step.
#[doc = example!(
    "let gru = Gru::new(RecurrentConfig::new(3, 8).with_batch_first(true).with_bidirectional(true), init)?;",
    "let (output, hidden) = gru.forward_with(&Tensor::ones([4, 10, 3], DType::F32, &cpu)?, None)?;",
    "assert_eq!((output.dims(), hidden.dims()), (&[4, 10, 16][..], &[2, 4, 8][..]));",
)]
#[derive(Debug, Module)]
pub struct Gru(Stack);

impl Lstm {
    /// A network of this shape.
    #[track_caller]
    pub fn new(config: RecurrentConfig, init: &mut Init) -> Result<Lstm> {
        op("Lstm::new", (), || Stack::new(config, 4, init).map(Lstm))
    }

    /// The outputs, and the last hidden and cell states. States are `[layers * directions, batch, hidden]`.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, state: Option<[&Tensor; 2]>) -> Result<(Tensor, [Tensor; 2])> {
        self.0.run("lstm", x, state, |from_input, from_hidden, [_, cell]| {
            let gates = from_input.add(from_hidden)?.chunk(4, -1)?;
            let cell =
                pointwise([&gates[0], &gates[1], &gates[2], cell], cell.dtype(), |[input, forget, new, cell]| {
                    forget.sigmoid() * cell + input.sigmoid() * new.tanh()
                })?;
            Ok([pointwise([&gates[3], &cell], cell.dtype(), |[output, cell]| output.sigmoid() * cell.tanh())?, cell])
        })
    }
}

impl Gru {
    /// A network of this shape.
    #[track_caller]
    pub fn new(config: RecurrentConfig, init: &mut Init) -> Result<Gru> {
        op("Gru::new", (), || Stack::new(config, 3, init).map(Gru))
    }

    /// The outputs, and the last hidden state. A state is `[layers * directions, batch, hidden]`.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let (output, [state]) =
            self.0.run("gru", x, state.map(|state| [state]), |from_input, from_hidden, [hidden]| {
                let (x, h, dtype) = (from_input.chunk(3, -1)?, from_hidden.chunk(3, -1)?, hidden.dtype());
                let new = pointwise([&x[0], &h[0], &x[2], &h[2]], dtype, |[reset_x, reset_h, x, h]| {
                    ((reset_x + reset_h).sigmoid() * h + x).tanh()
                })?;
                Ok([pointwise([&x[1], &h[1], &new, hidden], dtype, |[keep_x, keep_h, new, old]| {
                    (keep_x + keep_h).sigmoid() * (old - new) + new
                })?])
            })?;
        Ok((output, state))
    }
}

impl Layer for Lstm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.forward_with(x, None)?.0)
    }
}

impl Layer for Gru {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.forward_with(x, None)?.0)
    }
}

/// From the projections of the input and of the hidden state, and the `N` states, to the next states. The first is the
/// hidden state, and also the output.
type Step<const N: usize> = fn(&Tensor, &Tensor, &[Tensor; N]) -> Result<[Tensor; N]>;

#[derive(Debug)]
struct Stack {
    /// By layer, then by direction.
    cells: Vec<Cell>,
    dropout: Option<Dropout>,
    config: RecurrentConfig,
}

#[derive(Debug)]
struct Cell {
    weight_ih: Param,
    weight_hh: Param,
    bias_ih: Option<Param>,
    bias_hh: Option<Param>,
}

impl Module for Stack {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        for (position, cell) in self.cells.iter().enumerate() {
            let (layer, direction) =
                (position / self.config.directions, ["", "_reverse"][position % self.config.directions]);
            visitor.child(format_args!("weight_ih_l{layer}{direction}"), &cell.weight_ih);
            visitor.child(format_args!("weight_hh_l{layer}{direction}"), &cell.weight_hh);
            visitor.child(format_args!("bias_ih_l{layer}{direction}"), &cell.bias_ih);
            visitor.child(format_args!("bias_hh_l{layer}{direction}"), &cell.bias_hh);
        }
        visitor.child("dropout", &self.dropout);
    }
}

impl Stack {
    fn new(config: RecurrentConfig, gates: usize, init: &mut Init) -> Result<Stack> {
        let RecurrentConfig { inputs, hidden, layers, directions, .. } = config;
        ensure!(
            hidden > 0 && layers > 0,
            InvalidArgument,
            "it needs a layer and a hidden feature, not {layers} and {hidden}"
        );
        let (rows, fill, mut cells) = (hidden.saturating_mul(gates), Fill::for_fan_in(hidden), Vec::new());
        for layer in (0..layers).flat_map(|layer| std::iter::repeat_n(layer, directions)) {
            let inputs = if layer == 0 { inputs } else { hidden * directions };
            let (weight_ih, weight_hh) = (init.param([rows, inputs], fill)?, init.param([rows, hidden], fill)?);
            let mut bias = || config.bias.then(|| init.param(rows, fill)).transpose();
            cells.push(Cell { weight_ih, weight_hh, bias_ih: bias()?, bias_hh: bias()? });
        }
        Ok(Stack { cells, dropout: Dropout::unless_zero(config.dropout, init)?, config })
    }

    #[track_caller]
    fn run<const N: usize>(
        &self,
        name: &'static str,
        x: &Tensor,
        state: Option<[&Tensor; N]>,
        step: Step<N>,
    ) -> Result<(Tensor, [Tensor; N])> {
        let (config, undo) = (&self.config, Undo::begin());
        let (mut x, first) = op(name, x, || self.begin(x, state))?;
        let mut last: [Vec<Tensor>; N] = std::array::from_fn(|_| Vec::new());
        for (layer, cells) in self.cells.chunks(config.directions).enumerate() {
            let input = if layer == 0 { x } else { self.dropout.forward(&x)? };
            let mut outputs = Vec::new();
            for (direction, cell) in cells.iter().enumerate() {
                let mut state = std::array::from_fn(|kind| first[kind][layer * config.directions + direction].clone());
                outputs.push(cell.scan(&input, &mut state, direction == 1, step)?);
                last.iter_mut().zip(state).for_each(|(last, state)| last.push(state));
            }
            x = if let [only] = &outputs[..] { only.clone() } else { Tensor::cat(&outputs, -1)? };
        }
        let last = last.iter().map(|states| Tensor::stack(states, 0)).collect::<Result<Vec<_>>>()?;
        undo.keep((
            if config.batch_first { x.transpose(0, 1)? } else { x },
            std::array::from_fn(|kind| last[kind].clone()),
        ))
    }

    /// The input with its steps first, and each kind of state for each cell.
    fn begin<const N: usize>(&self, x: &Tensor, state: Option<[&Tensor; N]>) -> Result<(Tensor, Vec<Vec<Tensor>>)> {
        let RecurrentConfig { inputs, hidden, batch_first, .. } = self.config;
        let order = if batch_first { "batch, steps" } else { "steps, batch" };
        ensure!(x.rank() == 3 && x.dims()[2] == inputs, Shape, "the input must be [{order}, {inputs}]");
        let x = if batch_first { x.transpose(0, 1)? } else { x.clone() };
        ensure!(x.dims()[0] > 0, Shape, "the input has no steps");
        let shape = [self.cells.len(), x.dims()[1], hidden];
        let Some(state) = state else {
            let zeros = Tensor::zeros(shape, self.cells[0].weight_hh.dtype(), x.device())?.unbind(0)?;
            return Ok((x, vec![zeros; N]));
        };
        for state in state {
            ensure!(state.dims() == shape, Shape, "the state must be {shape:?}, not {}", state.shape());
        }
        Ok((x, state.iter().map(|state| state.unbind(0)).collect::<Result<_>>()?))
    }
}

impl Cell {
    /// Runs over all steps of `x`, and returns the outputs.
    #[track_caller]
    fn scan<const N: usize>(
        &self,
        x: &Tensor,
        state: &mut [Tensor; N],
        reversed: bool,
        step: Step<N>,
    ) -> Result<Tensor> {
        // The input's share of every step is one product. Each is then replaced by that step's output.
        let mut steps = x.linear(&self.weight_ih.tensor()?, optional(self.bias_ih.as_ref())?.as_ref())?.unbind(0)?;
        let (weight, bias, count) = (self.weight_hh.tensor()?, optional(self.bias_hh.as_ref())?, steps.len());
        for time in (0..count).map(|time| if reversed { count - 1 - time } else { time }) {
            *state = step(&steps[time], &state[0].linear(&weight, bias.as_ref())?, state)?;
            steps[time] = state[0].clone();
        }
        Tensor::stack(&steps, 0)
    }
}
