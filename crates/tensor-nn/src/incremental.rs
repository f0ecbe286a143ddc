//! A first layer that is updated rather than recomputed, as in the NNUE evaluators of game engines.
//!
//! [`partial_forward`](IncrementalLinear::partial_forward) computes the layer's output once,
//! [`forward_diff`](IncrementalLinear::forward_diff) follows changes to a few inputs, and the remaining layers continue
//! from [`Accumulator::output`].
#![doc = example!(
    "use std::sync::Arc;",
    "use tensor_nn::incremental::IncrementalLinear;",
    "",
    "let first = Arc::new(Linear::new(1000, 16, init)?);",
    "let network = Sequential::new().with(first.clone()).with(Activation::ClippedRelu(1.0)).with(Linear::new(16, 1, init)?);",
    "",
    "let incremental = IncrementalLinear::new(&first)?;",
    "let mut board = Tensor::zeros(1000, DType::F32, &cpu)?;",
    "let mut accumulator = incremental.partial_forward(&board)?;",
    "",
    "board.set(42, 1.0)?;",
    "incremental.forward_diff(&mut accumulator, &[(42, 1.0)])?;",
    "let score = network.forward_range(1.., accumulator.output())?;",
    "assert!((score - network.forward(&board)?).item::<f32>()?.abs() < 1e-6);",
)]

use tensor_core::internal::{Arg, Class, ensure, op, update, widened};
use tensor_core::{Result, Tensor, TensorId};

use crate::Linear;
use crate::module::optional;

/// A [`Linear`]'s weights as they were, laid out so that each input's share of the output is one run of memory.
///
/// It is for inference. Make a new one after training the layer.
#[derive(Clone, Debug)]
pub struct IncrementalLinear {
    /// `[inputs, outputs]`. Halves are widened, since an accumulator gathers the rounding of every update.
    rows: Tensor,
    bias: Option<Tensor>,
    is_host_f32: bool,
}

/// The first layer's output for one input. A clone is cheap, and copies at its first update: keep one to take a move
/// back.
#[derive(Clone, Debug)]
pub struct Accumulator {
    output: Tensor,
    /// The rows that it is a sum of.
    source: TensorId,
}

impl Accumulator {
    /// `[outputs]`, in `f32` at least: the input of the remaining layers.
    pub fn output(&self) -> &Tensor {
        &self.output
    }
}

impl IncrementalLinear {
    /// Copies the layer's weights.
    #[track_caller]
    pub fn new(layer: &Linear) -> Result<IncrementalLinear> {
        let (weight, bias) = (layer.weight().tensor()?.detach(), optional(layer.bias())?);
        let dtype = widened(weight.dtype());
        let rows = weight.t()?.cast(dtype)?.contiguous()?;
        let bias = bias.map(|bias| bias.detach().cast(dtype)).transpose()?;
        Ok(IncrementalLinear { is_host_f32: rows.as_slice::<f32>().is_ok(), rows, bias })
    }

    /// The layer's output for a whole input, `[inputs]`. Rounding errors grow with the number of updates, so call this
    /// again now and then.
    #[track_caller]
    pub fn partial_forward(&self, x: &Tensor) -> Result<Accumulator> {
        op("partial_forward", x, || {
            ensure!(x.dims() == &self.rows.dims()[..1], Shape, "the input must be [{}]", self.rows.dims()[0]);
            let output = x.detach().cast(self.rows.dtype())?.linear(&self.rows.t()?, self.bias.as_ref())?;
            Ok(Accumulator { output, source: self.rows.id() })
        })
    }

    /// Follows `changes`, each an input's index and what was added to it, in time proportional to their number.
    ///
    /// It works in place, and for `f32` on the CPU does not touch the heap. A bad index changes nothing.
    #[track_caller]
    pub fn forward_diff(&self, accumulator: &mut Accumulator, changes: &[(usize, f32)]) -> Result<()> {
        op("forward_diff", (), || {
            let (inputs, outputs) = self.rows.dims2()?;
            ensure!(accumulator.source == self.rows.id(), InvalidArgument, "the accumulator is from other weights");
            for &(index, _) in changes {
                ensure!(index < inputs, Index, "index {index} is out of range for {inputs} inputs");
            }
            if !self.is_host_f32 {
                return changes.iter().try_for_each(|&(index, change)| {
                    let args = [Arg::Tensor(&self.rows.select(0, index)?), Arg::Scalar(change.into())];
                    let class = Class::of(self.rows.dtype());
                    update([&mut accumulator.output], args, class, |[sum], [row, change]| [row * change + sum])
                });
            }
            // A row is added in less time than it takes to set up a kernel.
            let (rows, sums) = (self.rows.as_slice::<f32>()?, accumulator.output.as_mut_slice::<f32>()?);
            for &(index, change) in changes {
                sums.iter_mut().zip(&rows[index * outputs..]).for_each(|(sum, weight)| *sum += weight * change);
            }
            Ok(())
        })
    }
}
