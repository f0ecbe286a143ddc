//! Attention through a backend's kernels, and what it saves for the backward pass.

use std::sync::Arc;

use smallvec::smallvec;

use super::scoring::{Operands, Scoring};
use super::store::{Reference, stand_in};
use crate::autograd::{InputGradients, Step, is_recording, no_grad, record_fused};
use crate::backend::{Attention, AttentionGradients, Layout};
use crate::error::Result;
use crate::value::Fresh;
use crate::{DType, Device, Tensor};

fn with_packed_rows(tensor: &Tensor) -> Result<Tensor> {
    if tensor.strides()[3] == 1 { Ok(tensor.clone()) } else { tensor.copy() }
}

/// `[batch, heads, rows, width]` with the heads of a row side by side in memory, so that merging them is a view.
fn heads_side_by_side<'a>(dims: &[usize], dtype: DType, device: &'a Device) -> Result<Fresh<'a>> {
    let mut fresh = Fresh::new(&[dims[0], dims[2], dims[1], dims[3]], dtype, device)?;
    fresh.layout = fresh.layout.permuted(&[0, 2, 1, 3]);
    Ok(fresh)
}

impl Operands {
    /// In the query's dtype, with dense rows.
    fn for_kernel(&self) -> Result<Operands> {
        let ready = |operand: &Tensor| with_packed_rows(&operand.cast(self.query.dtype())?);
        Ok(Operands { query: ready(&self.query)?, key: ready(&self.key)?, value: ready(&self.value)? })
    }
}

/// What the backward pass needs beside the recorded inputs: the query, the key, the value and the mask.
struct Saved {
    /// Without its mask.
    scoring: Scoring,
    /// For keys and values in a cache. Their recorded inputs are stand-ins, so that the cache can go on writing.
    references: [Option<Reference>; 2],
}

impl Saved {
    fn restored(&self, [query, key, value, mask]: &[Option<Tensor>; 4]) -> Result<(Scoring, Operands)> {
        let [query, mut key, mut value] = [query, key, value].map(|input| input.clone().expect("it was recorded"));
        for (operand, reference) in [&mut key, &mut value].into_iter().zip(&self.references) {
            reference.iter().for_each(|reference| reference.restore(operand));
        }
        Ok((Scoring { mask: mask.clone(), ..self.scoring.clone() }, Operands { query, key, value }.for_kernel()?))
    }
}

impl Scoring {
    pub fn attend(&self, given: Operands) -> Result<Tensor> {
        if given.query.numel() == 0 || given.value.numel() == 0 {
            return self.composed(&given);
        }
        let operands = given.for_kernel()?;
        let Operands { query, key, value } = &operands;
        if !is_recording([query, key, value].into_iter().chain(&self.mask)) {
            return self.launch(&operands, None)?.map_or_else(|| self.composed(&operands), Ok);
        }

        let (batch, heads, queries, _) = query.dims4()?;
        let mut statistics = Fresh::new(&[batch, heads, queries, 2], query.dtype().widened(), query.device())?;
        let references = [&given.key, &given.value].map(Reference::to);
        let (output, for_kernel) = match self.launch(&operands, Some(&mut statistics))? {
            Some(output) => (output.clone(), Some((output, statistics.finish()))),
            None if references.iter().all(Option::is_none) => return self.composed(&operands),
            // The composition's own history would hold the cache.
            None => (no_grad(|| self.composed(&operands))?.evaluated()?, None),
        };
        let recorded = |given: &Tensor, operand: &Tensor, reference: &Option<Reference>| match reference {
            Some(_) => stand_in(given),
            None => Ok(operand.clone()),
        };
        let (key, value) = (recorded(&given.key, key, &references[0])?, recorded(&given.value, value, &references[1])?);
        let saved = Arc::new(Saved { scoring: Scoring { mask: None, ..self.clone() }, references });
        let saved_too = saved.clone();
        Ok(record_fused(
            output,
            [Some(query), Some(&key), Some(&value), self.mask.as_ref()],
            move |step, inputs| {
                let Some((output, statistics)) = &for_kernel else { return Ok(None) };
                let (scoring, operands) = saved.restored(inputs)?;
                scoring.gradients(step, &operands, output, statistics)
            },
            move |inputs| {
                let (scoring, operands) = saved_too.restored(inputs)?;
                scoring.composed(&operands)
            },
        ))
    }

    /// The layout of the mask, broadcast to the scores.
    fn mask_layout(&self, Operands { query, key, .. }: &Operands) -> Result<Option<Layout>> {
        let (batch, heads, queries, _) = query.dims4()?;
        self.mask.as_ref().map(|mask| mask.layout().broadcast_to(&[batch, heads, queries, key.dims()[2]])).transpose()
    }

    fn describe<'a>(&'a self, operands: &'a Operands, mask_layout: Option<&'a Layout>) -> Result<Attention<'a>> {
        Ok(Attention {
            query: operands.query.input()?,
            key: operands.key.input()?,
            value: operands.value.input()?,
            mask: self.mask.as_ref().zip(mask_layout).map(|(mask, layout)| mask.value().view_as(layout)).transpose()?,
            band: self.band,
            shifts: self.shifts.as_ref().map(Tensor::input).transpose()?,
            key_lengths: self.key_lengths.as_ref().map(Tensor::input).transpose()?,
            scale: self.scale,
            soft_cap: self.soft_cap,
            dropout: self.dropout,
        })
    }

    /// The output, unless the backend declines.
    fn launch(&self, operands: &Operands, statistics: Option<&mut Fresh<'_>>) -> Result<Option<Tensor>> {
        let (Operands { query, value, .. }, mask_layout) = (operands, self.mask_layout(operands)?);
        let (device, (batch, heads, queries, _)) = (query.device(), query.dims4()?);
        let attention = self.describe(operands, mask_layout.as_ref())?;
        let mut output = heads_side_by_side(&[batch, heads, queries, value.dims()[3]], query.dtype(), device)?;
        let ran = device.try_launch("attention", |backend| {
            backend.attention(attention, output.view_mut(), statistics.map(Fresh::view_mut))
        })?;
        Ok(ran.then(|| output.finish()))
    }

    fn gradients(
        &self,
        step: &Step<'_>,
        operands: &Operands,
        output: &Tensor,
        statistics: &Tensor,
    ) -> Result<Option<InputGradients>> {
        let (device, grad, mask_layout) = (output.device(), with_packed_rows(step.grad)?, self.mask_layout(operands)?);
        let of_mask = || step.if_needed(3, || self.bias_gradient(operands, &grad));
        if !(0..3).any(|input| step.needs(input)) {
            return Ok(Some(smallvec![None, None, None, of_mask()?]));
        }
        let like = |operand: &Tensor| heads_side_by_side(operand.dims(), operand.dtype(), device);
        let (mut query, mut key, mut value) = (like(&operands.query)?, like(&operands.key)?, like(&operands.value)?);
        let gradients = AttentionGradients { query: query.view_mut(), key: key.view_mut(), value: value.view_mut() };
        let (attention, output, statistics, grad) =
            (self.describe(operands, mask_layout.as_ref())?, output.input()?, statistics.input()?, grad.input()?);
        if !device.try_launch("attention_backward", |backend| {
            backend.attention_backward(attention, output, statistics, grad, gradients)
        })? {
            return Ok(None);
        }
        Ok(Some(smallvec![Some(query.finish()), Some(key.finish()), Some(value.finish()), of_mask()?]))
    }
}
