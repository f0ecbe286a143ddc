//! Activation checkpointing: forgetting a part of the graph, and computing it again in the backward pass.

use std::collections::HashSet;
use std::sync::Arc;

use super::node::ancestors;
use super::{Node, enable_grad, foreign, is_grad_enabled, replay, substitution};
use crate::call::{op, user_code};
use crate::error::{Result, ensure};
use crate::slicing::Region;
use crate::undo::Undo;
use crate::{DType, Tensor, TensorId, autocast};

/// How many elements of the first output are kept to check the second. They take next to no memory, and still lie in
/// most rows of a batch.
const SAMPLE_LENGTH: usize = 256;

/// `function(inputs)`, keeping only the inputs for the backward pass, which runs the function again. It trades time
/// for the memory of the activations inside.
///
/// Gradients also reach whatever the function captures, such as a module in an `Arc`. The second run sees what the
/// first saw on the calling thread: the same parameters and buffers, frozen, substituted or not, the same modes, random numbers and
/// [`autocast`](crate::autocast). It changes none of them, so running statistics are updated once.
///
/// Other state, and whatever another thread reads or draws, cannot be replayed. The backward pass fails if the function
/// reads other random tensors from another thread, or if samples of the two outputs differ by more than rounding. For
/// those it waits for a GPU.
#[doc = example!(
    "let w = Tensor::new([2.0f32], &cpu)?.requires_grad()?;",
    "let x = Tensor::new([3.0f32], &cpu)?;",
    "let captured = w.clone();",
    "let y = autograd::checkpoint(move |inputs| inputs[0].mul(&captured)?.square(), &[&x])?;",
    "assert_eq!(y.backward()?[&w].item::<f32>()?, 36.0);",
)]
#[track_caller]
pub fn checkpoint(
    function: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    inputs: &[impl AsRef<Tensor>],
) -> Result<Tensor> {
    let inputs: Vec<Tensor> = inputs.iter().map(|input| input.as_ref().clone()).collect();
    if !is_grad_enabled() {
        return function(&inputs);
    }
    op("checkpoint", &inputs[..], || {
        let (start, precision, undo) = (TensorId::next(), autocast::target(), Undo::begin());
        let substitutes = substitution::current();
        let (first, first_draws) = foreign::watch(|| -> Result<_> {
            let (output, log) = replay::record(start, || user_code(|| function(&inputs)));
            let output = output?;
            let graph = Graph::of(&output, start);
            let sample = (!graph.boundary.is_empty()).then(|| sample(&output)).transpose()?;
            Ok((output, Arc::new(log), graph, sample))
        });
        let (output, log, Graph { boundary, tolerance }, first_sample) = first?;
        let Some(first_sample) = first_sample else { return undo.keep(output) };
        let (ids, inputs): (Vec<_>, _) = (boundary.iter().map(|node| Some(node.id)).collect(), inputs.clone());
        undo.keep(Node::attach(output.detach(), boundary.into_iter(), move |step| {
            let restart = TensorId::next();
            let run = || substitution::with_only(substitutes.clone(), || user_code(|| function(&inputs)));
            let rerun = || enable_grad(|| autocast::with_target(precision, run));
            let (second, draws) = foreign::watch(|| {
                replay::replay(restart, &log, rerun).and_then(|output| Ok((sample(&output)?, output)))
            });
            let (second_sample, output) = second?;
            let (nodes, known) = (Graph::of(&output, restart).boundary, HashSet::<_>::from_iter(ids.iter().flatten()));
            let is_familiar = |node: &Arc<Node>| node.sequence > restart.0 || known.contains(&node.id);
            let has_same_form = output.dims() == step.grad.dims() && output.dtype() == step.grad.dtype();
            ensure!(
                has_same_form && nodes.len() == ids.len() && nodes.iter().all(is_familiar),
                Autograd,
                "the function used other tensors when it ran again"
            );
            ensure!(
                draws == first_draws && agree(&first_sample.to_f64_vec()?, &second_sample.to_f64_vec()?, tolerance),
                Autograd,
                "the function gave another result when it ran again; it must not depend on state of its own that \
                 changes, nor draw random numbers or read a module on another thread"
            );
            step.through(&output, &ids)
        }))
    })
}

/// What a run of the function recorded.
struct Graph {
    /// The nodes from before the run that it reads directly, and the leaves made since.
    boundary: Vec<Arc<Node>>,
    /// How far rounding alone may move its output, as a share of that.
    tolerance: f64,
}

impl Graph {
    fn of(output: &Tensor, start: TensorId) -> Graph {
        let is_boundary = |node: &Node| node.sequence < start.0 || node.is_leaf();
        let found = output.node().map(|root| ancestors(root, is_boundary)).unwrap_or_default();
        Graph {
            tolerance: found.iter().map(|node| rounding_tolerance(node.dtype.real())).fold(0.0, f64::max),
            boundary: found.into_iter().filter(|node| is_boundary(node)).cloned().collect(),
        }
    }
}

/// A GPU may fuse the second run differently, and a function may add in the order of a hash map. Halves are summed in
/// `f32`, so only their last rounding can flip.
fn rounding_tolerance(dtype: DType) -> f64 {
    let roundings = if dtype == dtype.widened() { 1024.0 } else { 2.0 };
    dtype.finfo().map_or(0.0, |limits| roundings * limits.eps)
}

/// Evenly spread elements. Their distance shares no factor with any size, or they could all lie in one column.
fn sample(output: &Tensor) -> Result<Tensor> {
    fn greatest_common_divisor(a: usize, b: usize) -> usize {
        if b == 0 { a } else { greatest_common_divisor(b, a % b) }
    }
    // A pending result would keep the activations alive.
    output.evaluate()?;
    let output = if output.dtype().is_complex() { output.detach().view_as_real()? } else { output.detach() };
    let numel = output.numel();
    let step = (numel.div_ceil(SAMPLE_LENGTH)..).find(|&step| greatest_common_divisor(step, numel) == 1).unwrap_or(1);
    output.reshaped(&[numel])?.copied_region(&Region::range(0, 0, numel.div_ceil(step), step))
}

fn agree(first: &[f64], second: &[f64], tolerance: f64) -> bool {
    let size = first.iter().filter(|a| a.is_finite()).fold(0.0, |size: f64, &a| size.hypot(a));
    let differing = first.iter().zip(second).filter(|(a, b)| a != b && !(a.is_nan() && b.is_nan()));
    differing.fold(0.0, |distance: f64, (a, b)| distance.hypot(a - b)) <= tolerance * size
}
