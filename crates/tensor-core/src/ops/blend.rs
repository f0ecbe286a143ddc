//! Weighted sums of a tensor's rows, of which resampling is made.

use smallvec::smallvec;

use crate::Tensor;
use crate::autograd::record_fused;
use crate::backend::Blend;
use crate::error::Result;
use crate::value::Fresh;

/// See [`Blend`]. The input and the weights have one dtype, which is no half.
pub(super) fn blend(input: &Tensor, rows: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let ((outer, _, inner), (_, count, _)) = (input.dims3()?, rows.dims3()?);
    let operands = [input.contiguous()?, rows.contiguous()?, weights.contiguous()?];
    let (mut output, [input, rows, weights]) =
        (Fresh::new(&[outer, count, inner], input.dtype(), input.device())?, &operands);
    if output.is_empty()
        || !input
            .device()
            .try_launch("blend", |backend| backend.blend(views(input, rows, weights)?, output.view_mut()))?
    {
        return composed(input, rows, weights);
    }
    Ok(record_fused(
        output.finish(),
        operands.each_ref().map(Some),
        |step, operands| {
            let ([Some(input), Some(rows), Some(weights)], grad) = (operands, step.grad.contiguous()?) else {
                return Ok(None);
            };
            let (mut of_input, mut of_weights) =
                (Fresh::like(input)?, step.needs(2).then(|| Fresh::like(weights)).transpose()?);
            let is_done = input.device().try_launch("blend_backward", |backend| {
                backend.blend_backward(
                    views(input, rows, weights)?,
                    grad.input()?,
                    of_input.view_mut(),
                    of_weights.as_mut().map(Fresh::view_mut),
                )
            })?;
            Ok(is_done.then(|| smallvec![Some(of_input.finish()), None, of_weights.map(Fresh::finish)]))
        },
        |operands| {
            let [input, rows, weights] =
                operands.each_ref().map(|operand| operand.as_ref().expect("all three were given"));
            composed(input, rows, weights)
        },
    ))
}

fn views<'a>(input: &'a Tensor, rows: &'a Tensor, weights: &'a Tensor) -> Result<Blend<'a>> {
    Ok(Blend { input: input.input()?, rows: rows.input()?, weights: weights.input()? })
}

fn composed(input: &Tensor, rows: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let ((outer, size, inner), (_, count, taps)) = (input.dims3()?, rows.dims3()?);
    // A group of taps gathers about as many elements as the input has, however much it shrinks.
    let group = size.div_ceil(count.max(1));
    let term = |first: usize| -> Result<Tensor> {
        let width = group.min(taps - first);
        let (rows, weights) =
            (rows.narrow(2, first, width)?.flatten(1, 2)?, weights.narrow(2, first, width)?.flatten(1, 2)?);
        let (rows, weights) = (rows.unsqueeze(2)?, weights.unsqueeze(2)?);
        let gathered = input.gather(1, &rows.clamp_min(0)?.expanded(&[outer, count * width, inner])?)?;
        // A tap that is left out must not spread an infinity or a NaN.
        let is_kept = rows.ge(0)?;
        let terms = is_kept.where_cond(gathered, 0.0)?.mul(is_kept.where_cond(weights, 0.0)?)?;
        if width == 1 { Ok(terms) } else { terms.unflatten(1, [count, width])?.sum(2) }
    };
    (group..taps).step_by(group).try_fold(term(0)?, |sum, first| sum.add(term(first)?))
}
