//! The recursion of connectionist temporal classification, which is one step after another.

use crate::Tensor;
use crate::error::Result;
use crate::pointwise::pointwise;

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

/// `[frames + 1, states]`, from `start` on, without history. `FusedKernels::alignment_paths` has the rule.
pub fn alignment_paths(start: &Tensor, emissions: &Tensor, skip_cost: &Tensor) -> Result<Tensor> {
    let (emissions, skip_cost) = (emissions.detach().contiguous()?, skip_cost.contiguous()?);
    let ((frames, states), device) = (emissions.dims2()?, start.device());
    let mut paths = start.unsqueeze(0)?.pad([0, 0, 0, frames], IMPOSSIBLE)?;
    let (views, output) = ([emissions.input()?, skip_cost.input()?], paths.output()?);
    if device.try_launch("alignment_paths", |backend| backend.alignment_paths(views[0], views[1], output))? {
        return Ok(paths);
    }
    let mut own = start.clone();
    for (frame, emission) in emissions.iter(0)?.enumerate() {
        let shifted = own.pad([2, 0], IMPOSSIBLE)?;
        let args = [&own, &shifted.narrow(0, 1, states)?, &shifted.narrow(0, 0, states)?, &skip_cost, &emission];
        own = pointwise(args, start.dtype(), |[stay, advance, skip, skip_cost, emission]| {
            let skip = skip + skip_cost;
            let greatest = stay.max(advance).max(skip);
            let sum = ((stay - greatest).exp() + (advance - greatest).exp() + (skip - greatest).exp()).log() + greatest;
            emission.eq(IMPOSSIBLE).or(greatest.eq(IMPOSSIBLE)).select(IMPOSSIBLE, sum + emission)
        })?
        .evaluated()?;
        paths.set(frame + 1, &own)?;
    }
    Ok(paths)
}
