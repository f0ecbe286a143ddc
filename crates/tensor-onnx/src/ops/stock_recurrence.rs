//! Runs one direction of an `RNN`, a `GRU` or an `LSTM` as the layer of `tensor-nn`, which has a kernel for a whole
//! sequence.

use tensor_core::{Result, Tensor};
use tensor_nn::{Gru, Init, Lstm, RecurrentConfig, Rnn, functional_call};

use super::recurrent::CellKind;

/// Every step's output and the parts of the last state, for `x` of `[time, batch, features]`.
///
/// `weights` are those of the input and of the state, and `biases` is `[2, gates * width]`.
pub fn run(
    kind: CellKind,
    x: &Tensor,
    lengths: &[usize],
    weights: [&Tensor; 2],
    biases: Option<&Tensor>,
    state: &[Tensor],
) -> Result<(Tensor, Vec<Tensor>)> {
    // Where ONNX has each of PyTorch's gates.
    let order: &[usize] = match kind {
        CellKind::Plain => &[0],
        CellKind::Gru => &[1, 0, 2],
        CellKind::Lstm | CellKind::QuantizedLstm => &[0, 2, 3, 1],
    };
    let (width, mut tensors) = (weights[1].dims2()?.1, Vec::new());
    let parts = weights.into_iter().cloned().chain(biases.map(|both| both.unbind(0)).transpose()?.unwrap_or_default());
    for (name, part) in ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"].into_iter().zip(parts) {
        let gates = part.unflatten(0, [order.len(), width])?.unbind(0)?;
        tensors.push((name, Tensor::cat(&order.iter().map(|&gate| &gates[gate]).collect::<Vec<_>>(), 0)?));
    }

    let (config, init) =
        (RecurrentConfig::new(x.dims3()?.2, width).with_bias(biases.is_some()), &mut Init::empty(x.device()));
    let first = state.iter().map(|part| part.unsqueeze(0)).collect::<Result<Vec<_>>>()?;
    let (outputs, last) = match kind {
        CellKind::Plain => {
            let rnn = Rnn::new(config, init)?;
            functional_call(&rnn, tensors, || rnn.forward_padded(x, lengths, Some(&first[0])))
                .map(|(y, h)| (y, vec![h]))?
        }
        CellKind::Gru => {
            let gru = Gru::new(config, init)?;
            functional_call(&gru, tensors, || gru.forward_padded(x, lengths, Some(&first[0])))
                .map(|(y, h)| (y, vec![h]))?
        }
        CellKind::Lstm | CellKind::QuantizedLstm => {
            let (lstm, first) = (Lstm::new(config, init)?, Some([&first[0], &first[1]]));
            functional_call(&lstm, tensors, || lstm.forward_padded(x, lengths, first))
                .map(|(y, both)| (y, both.into()))?
        }
    };
    Ok((outputs, last.iter().map(|part| part.squeeze(0)).collect::<Result<_>>()?))
}
