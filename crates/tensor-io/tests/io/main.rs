//! The tests of the public API, and the small dicts that they share.

mod access;
#[cfg(unix)]
mod crashes;
mod damaged;
mod foreign;
mod round_trip;
mod text;

use tensor_core::{DType, StateDict, Tensor};
use tensor_cpu::device;

/// 0, 1, 2, ... as f32.
fn counting(dims: &[usize]) -> Tensor {
    Tensor::from_vec((0..dims.iter().product()).map(|i: usize| i as f32).collect(), dims, &device()).unwrap()
}

fn one(name: &str, tensor: Tensor) -> StateDict {
    StateDict::from_iter([(name, tensor)])
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

/// Everything about the tensors that a round trip must keep, in order.
fn contents(dict: &StateDict) -> Vec<(String, DType, Vec<usize>, Vec<u8>)> {
    dict.iter().map(|(name, t)| (name.into(), t.dtype(), t.dims().into(), t.to_bytes().unwrap().into())).collect()
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, cause: &str) {
    let message = tensor_io::from_bytes(file.as_ref(), &device()).unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
