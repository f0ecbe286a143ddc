//! What linear algebra shares: running a factorisation on a batch, and recording its several outputs.

use crate::Tensor;
use crate::autograd::{Retention, record};
use crate::backend::{Factorization, Factorizer};
use crate::error::{Result, bail, ensure};
use crate::value::Fresh;

/// The gradient of the matrices from that of one factor: (all factors, which one, its gradient).
type Rule<const N: usize> = fn(&[Tensor; N], usize, &Tensor) -> Result<Tensor>;

impl Tensor {
    /// The batch dimensions, rows and columns of a batch of float matrices.
    pub(super) fn matrices(&self) -> Result<(&[usize], usize, usize)> {
        self.check_float()?;
        let Some((batch, &[rows, columns])) = self.dims().split_last_chunk() else { bail!(Shape, "expected matrices") };
        Ok((batch, rows, columns))
    }

    /// The batch dimensions and the side.
    pub(super) fn square_matrices(&self) -> Result<(&[usize], usize)> {
        let (batch, rows, columns) = self.matrices()?;
        ensure!(rows == columns, Shape, "expected square matrices");
        Ok((batch, rows))
    }

    /// Untracked factors with these sizes after the batch dimensions, in the widened dtype. `right` is a second input
    /// with the same batch. Of empty matrices they are zeros.
    pub(super) fn factors<const N: usize>(
        &self,
        kind: Factorization,
        right: Option<&Tensor>,
        sizes: [&[usize]; N],
    ) -> Result<[Tensor; N]> {
        self.list_factors(kind, right, &sizes).map(into_array)
    }

    fn list_factors(&self, kind: Factorization, right: Option<&Tensor>, sizes: &[&[usize]]) -> Result<Vec<Tensor>> {
        let (batch, dtype) = (self.matrices()?.0, self.dtype().widened());
        let factorizer = match self.device().backend().factorizer() {
            Factorizer::Own(factorizer) => factorizer,
            Factorizer::Delegate(host) => {
                let right = right.map(|right| right.detach().to_device(&host)).transpose()?;
                let factors = self.detach().to_device(&host)?.list_factors(kind, right.as_ref(), sizes)?;
                return factors.iter().map(|factor| factor.to_device(self.device())).collect();
            }
        };
        let count = batch.iter().product();
        let flatten = |input: &Tensor| {
            input.detach().widened()?.contiguous()?.reshaped(&[&[count], &input.dims()[batch.len()..]].concat())
        };
        let inputs = [self].into_iter().chain(right).map(flatten).collect::<Result<Vec<_>>>()?;
        let outputs = sizes.iter().map(|&sizes| Fresh::new(&[&[count], sizes].concat(), dtype, self.device()));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let is_empty = inputs.iter().any(|input| input.numel() == 0);
        if !is_empty {
            let views = inputs.iter().map(Tensor::input).collect::<Result<Vec<_>>>()?;
            let mut outputs = Vec::from_iter(outputs.iter_mut().map(Fresh::view_mut));
            self.device().launch("factorize", |_| factorizer.factorize(kind, &views, &mut outputs))?;
        }
        let finish = |(output, &sizes): (Fresh<'_>, &&[usize])| {
            if is_empty { output.filled(0)? } else { output.finish() }.reshaped(&[batch, sizes].concat())
        };
        outputs.into_iter().zip(sizes).map(finish).collect()
    }

    /// The factors of `compute` in this tensor's dtype, each with its own node: the gradient is linear in theirs.
    pub(super) fn differentiable_factors<const N: usize>(
        &self,
        compute: fn(&Tensor) -> Result<[Tensor; N]>,
        rule: Rule<N>,
    ) -> Result<[Tensor; N]> {
        let input = self.widened()?;
        let factors = compute(&input)?;
        try_map(&factors, &|position, factor| {
            let (matrices, saved) = (input.clone(), factors.clone());
            let recorded = record(factor.clone(), &input, Retention::Free, move |step| match step.higher_order {
                // The saved factors have no history, so the same ones are computed again with it.
                true => rule(&matrices.differentiable_factors(compute, rule)?, position, step.grad),
                false => rule(&saved, position, step.grad),
            });
            recorded.cast(self.dtype())
        })
    }
}

pub(super) fn try_map<const N: usize>(
    factors: &[Tensor; N],
    convert: &dyn Fn(usize, &Tensor) -> Result<Tensor>,
) -> Result<[Tensor; N]> {
    let mut converted = factors.clone();
    for (position, factor) in converted.iter_mut().enumerate() {
        *factor = convert(position, factor)?;
    }
    Ok(converted)
}

fn into_array<const N: usize>(factors: Vec<Tensor>) -> [Tensor; N] {
    factors.try_into().unwrap_or_else(|_| unreachable!("there is a factor for each size"))
}
