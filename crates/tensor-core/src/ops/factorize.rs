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
        let (batch, dtype) = (self.matrices()?.0, self.dtype().widened());
        let factorizer = match self.device().backend().factorizer() {
            Factorizer::Own(factorizer) => factorizer,
            Factorizer::Delegate(host) => {
                let right = right.map(|right| right.detach().to_device(&host)).transpose()?;
                let factors = self.detach().to_device(&host)?.factors(kind, right.as_ref(), sizes)?;
                return try_map(factors, |_, factor| factor.to_device(self.device()));
            }
        };
        let count = batch.iter().product();
        let flatten = |input: &Tensor| {
            input.detach().widened()?.contiguous()?.reshaped(&[&[count], &input.dims()[batch.len()..]].concat())
        };
        let inputs = [self].into_iter().chain(right).map(flatten).collect::<Result<Vec<_>>>()?;
        let mut outputs = try_map(sizes, |_, sizes| Fresh::new(&[&[count], sizes].concat(), dtype, self.device()))?;
        let is_empty = inputs.iter().any(|input| input.numel() == 0);
        if !is_empty {
            let views = inputs.iter().map(Tensor::input).collect::<Result<Vec<_>>>()?;
            let mut outputs = outputs.each_mut().map(Fresh::view_mut);
            self.device().launch("factorize", |_| factorizer.factorize(kind, &views, &mut outputs))?;
        }
        try_map(outputs, |position, output| {
            if is_empty { output.filled(0)? } else { output.finish() }.reshaped(&[batch, sizes[position]].concat())
        })
    }

    /// The factors of `compute` in this tensor's dtype, each with its own node: the gradient is linear in theirs.
    pub(super) fn differentiable_factors<const N: usize>(
        &self,
        compute: fn(&Tensor) -> Result<[Tensor; N]>,
        rule: Rule<N>,
    ) -> Result<[Tensor; N]> {
        let input = self.widened()?;
        let factors = compute(&input)?;
        try_map(factors.clone(), |position, factor| {
            let (matrices, saved) = (input.clone(), factors.clone());
            let recorded = record(factor, &input, Retention::Free, move |step| match step.higher_order {
                // The saved factors have no history, so the same ones are computed again with it.
                true => rule(&matrices.differentiable_factors(compute, rule)?, position, step.grad),
                false => rule(&saved, position, step.grad),
            });
            recorded.cast(self.dtype())
        })
    }
}

pub(super) fn try_map<T, U, const N: usize>(
    items: [T; N],
    mut convert: impl FnMut(usize, T) -> Result<U>,
) -> Result<[U; N]> {
    let converted = items.into_iter().enumerate().map(|(position, item)| convert(position, item));
    let mut converted = converted.collect::<Result<Vec<_>>>()?.into_iter();
    Ok(std::array::from_fn(|_| converted.next().expect("there is one result for each item")))
}
