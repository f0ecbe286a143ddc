//! The operators. Each is a function that reads its node's attributes at load, and returns what runs.
//!
//! To add one, write that function in its family's file and give it a row in `table.rs`.

mod activation;
mod arithmetic;
mod attention;
mod axes;
mod control;
mod conv;
mod create;
mod detection;
mod gather;
mod join;
mod linear_attention;
mod loss;
mod microsoft;
mod norm;
mod pad;
mod pool;
mod product;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod scatter;
mod search;
mod sequence;
mod shape;
mod signal;
mod stock_recurrence;
mod table;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use activation::softmax_axis;
pub use conv::Convolution;
pub use microsoft::quantized::BlockWeight;
pub use norm::normalized;
pub use quantize::is_integer_linear;
pub use random::{is_pure, own_seed};
use table::{MICROSOFT, OPERATORS, Operator};
use tensor_core::{DType, ErrorKind, Result, Tensor};

use crate::error::{bail, brief, ensure, error};
use crate::graph::Spec;
use crate::limits::NEWEST_OPSET;
use crate::run::{Args, Items};

pub type Kernel = Box<dyn Fn(&Args<'_>) -> Result<Items> + Send + Sync>;

pub fn boxed<R: Into<Items>>(function: impl Fn(&Args<'_>) -> Result<R> + Send + Sync + 'static) -> Kernel {
    Box::new(move |args| function(args).map(Into::into))
}

/// How an operator's function ends.
fn kernel<R: Into<Items>>(function: impl Fn(&Args<'_>) -> Result<R> + Send + Sync + 'static) -> Result<Kernel> {
    Ok(boxed(function))
}

/// The operator's name and its kernel for this node. An `Unsupported` error is a short phrase, for a list of such.
pub fn build(name: &str, spec: &Spec) -> Result<(&'static str, Kernel)> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> =
        LazyLock::new(|| OPERATORS.iter().chain(MICROSOFT).map(|operator| (operator.name, operator)).collect());
    let Some(operator) = BY_NAME.get(name) else { bail!(Unsupported, "{}", brief(name)) };
    let (opset, newest) = (spec.opset, if name.contains('.') { 1 } else { NEWEST_OPSET });
    ensure!(opset <= newest, Unsupported, "opset {opset} (the newest known is {newest})");
    ensure!(opset >= operator.since, Unsupported, "{name} before opset {}", operator.since);

    let (required, most) = (*operator.inputs.start(), *operator.inputs.end());
    if let Some(missing) = (0..required).find(|&index| !spec.has_input(index)) {
        bail!(Format, "its input {missing} is missing");
    }
    if let Some(extra) = (most..spec.inputs.len()).find(|&index| spec.has_input(index)) {
        bail!(Unsupported, "{name} with input {extra}");
    }
    if let Some(extra) = (operator.outputs..spec.outputs.len()).find(|&index| spec.wants_output(index)) {
        bail!(Unsupported, "{name} with output {extra}");
    }
    let kernel = (operator.build)(spec).map_err(|error| match error.kind() {
        ErrorKind::Unsupported => error!(Unsupported, "{name} with {error}"),
        _ => error,
    })?;
    if let Some(attribute) = spec.unread().next() {
        bail!(Unsupported, "{name} with the attribute `{}`", brief(attribute));
    }
    Ok((operator.name, kernel))
}

/// Each operator's name and oldest opset. A `Constant` is read with the graph, and so has no row.
pub fn operators() -> impl Iterator<Item = (&'static str, i64)> {
    OPERATORS.iter().chain(MICROSOFT).map(|operator| (operator.name, operator.since)).chain([("Constant", 1)])
}

/// In `f32` if it is a half, so that an operator of several steps rounds once.
fn widened(tensor: &Tensor) -> Result<Tensor> {
    if matches!(tensor.dtype(), DType::F16 | DType::BF16) { tensor.cast(DType::F32) } else { Ok(tensor.clone()) }
}

/// An operator of one input and one output, which computes in `f32` at least and answers in the input's dtype.
fn rounded_once(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Result<Kernel> {
    kernel(move |args| function(&widened(&args.tensor(0)?)?)?.cast(args.dtype(0)?))
}
