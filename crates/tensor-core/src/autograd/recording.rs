//! How an op adds itself to the graph.

use std::sync::Arc;

use smallvec::smallvec;

use super::node::Rule;
use super::{InputGradients, Node, Retention, Step, is_recording, with_grad};
use crate::slicing::Region;
use crate::{Result, Tensor};

pub(super) fn record_rule(
    output: Tensor,
    inputs: &[Option<&Tensor>],
    retention: Retention,
    rule: impl FnOnce() -> Rule,
) -> Tensor {
    if !output.dtype().has_gradients() || !is_recording(inputs.iter().flatten().copied()) {
        return output;
    }
    let node = Node::new(&output, inputs, Some((rule(), retention)));
    output.with_node(Arc::new(node))
}

/// Records `output` as a function of `inputs`, if any is tracked.
pub(crate) fn record_joint(
    output: Tensor,
    inputs: &[Option<&Tensor>],
    retention: Retention,
    rule: impl Fn(&Step<'_>) -> Result<InputGradients> + Send + Sync + 'static,
) -> Tensor {
    record_rule(output, inputs, retention, || Rule::Function(Arc::new(rule)))
}

/// Records `output` as a function of one input.
pub(crate) fn record(
    output: Tensor,
    input: &Tensor,
    retention: Retention,
    rule: impl Fn(&Step<'_>) -> Result<Tensor> + Send + Sync + 'static,
) -> Tensor {
    record_joint(output, &[Some(input)], retention, move |step| Ok(smallvec![Some(rule(step)?)]))
}

/// Records `output` as elements of `input`. The rule adds its second argument, their gradient, into the input's.
pub(crate) fn record_read(
    output: Tensor,
    input: &Tensor,
    retention: Retention,
    rule: impl Fn(&mut Tensor, &Tensor) -> Result<()> + Send + Sync + 'static,
) -> Tensor {
    record_rule(output, &[Some(input)], retention, || Rule::Read(Arc::new(rule)))
}

/// Records `output` as this region of `input`.
pub(crate) fn record_region(output: Tensor, input: &Tensor, region: &Region) -> Tensor {
    if !is_recording([input]) {
        return output;
    }
    let region = region.clone();
    record_read(output, input, Retention::Keep, move |sum, grad| sum.region_mut(region.clone()).add_(grad))
}

/// Records that `source` has just been written into `target`, with a [`Rule::Write`].
pub(crate) fn record_write(
    target: &mut Tensor,
    source: &Tensor,
    retention: Retention,
    rule: impl Fn(&mut Tensor, [bool; 2]) -> Result<Option<Tensor>> + Send + Sync + 'static,
) {
    if target.dtype().is_float() && is_recording([&*target, source]) {
        *target =
            record_rule(target.detach(), &[Some(target), Some(source)], retention, || Rule::Write(Arc::new(rule)));
    }
}

/// Records the `output` of a fused kernel. `kernel` runs its backward kernel. If that declines, or the gradients will
/// be differentiated again, the op's `composition` from other ops is run and differentiated instead.
pub(crate) fn record_fused<const N: usize>(
    output: Tensor,
    inputs: [Option<&Tensor>; N],
    kernel: impl Fn(&Step<'_>, &[Option<Tensor>; N]) -> Result<Option<InputGradients>> + Send + Sync + 'static,
    composition: impl Fn(&[Option<Tensor>; N]) -> Result<Tensor> + Send + Sync + 'static,
) -> Tensor {
    let saved = inputs.map(Option::<&Tensor>::cloned);
    record_joint(output, &inputs, Retention::Free, move |step| {
        if !step.higher_order
            && let Some(gradients) = kernel(step, &saved)?
        {
            return Ok(gradients);
        }
        through_composition(step, &saved, &composition)
    })
}

type Composition<'a, const N: usize> = &'a dyn Fn(&[Option<Tensor>; N]) -> Result<Tensor>;

fn through_composition<const N: usize>(
    step: &Step<'_>,
    inputs: &[Option<Tensor>; N],
    composition: Composition<'_, N>,
) -> Result<InputGradients> {
    let (output, boundary) = with_grad(true, || {
        let aliases = inputs.each_ref().map(|input| input.as_ref().map(alias));
        composition(&aliases).map(|output| (output, aliases.map(|alias| alias.map(|alias| alias.id()))))
    })?;
    step.through(&output, &boundary)
}

/// One tensor may be several of an op's inputs, and each has a gradient of its own.
fn alias(input: &Tensor) -> Tensor {
    record(input.detach(), input, Retention::Keep, |step| Ok(step.grad.clone()))
}
