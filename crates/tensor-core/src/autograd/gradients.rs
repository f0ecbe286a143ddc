//! The store that a backward pass returns.

use std::collections::HashSet;
use std::ops::Index;

use super::is_recording;
use crate::call::{Call, op};
use crate::error::{Result, ensure};
use crate::ordered_map::OrderedMap;
use crate::{Tensor, TensorId};

/// Gradients by the tensor that they belong to, in the order in which they were completed.
///
/// A key is a `&Tensor` or its [`TensorId`]. Indexing with `[]` panics where [`get`](Gradients::get) gives `None`.
#[doc = example!(
    "let x = Tensor::new([3.0f32], &cpu)?.requires_grad()?;",
    "let mut total = x.square()?.backward()?;",
    "total.accumulate(&x.mul(10.0)?.backward()?)?;",
    "assert_eq!(total[&x].item::<f32>()?, 16.0);",
    "",
    "let clipped = total.remove(&x).expect(\"x is tracked\").clamp(-1.0..=1.0)?;",
    "total.insert(x.id(), clipped);",
    "for (id, gradient) in total.iter() {",
    "    assert_eq!((id, gradient.item::<f32>()?), (x.id(), 1.0));",
    "}",
)]
#[derive(Clone, Debug, Default)]
pub struct Gradients(OrderedMap<TensorId, Tensor>);

impl From<&Tensor> for TensorId {
    fn from(tensor: &Tensor) -> TensorId {
        tensor.id()
    }
}

impl Gradients {
    /// An empty store.
    pub fn new() -> Gradients {
        Gradients::default()
    }

    /// `None` if the tensor is no leaf, or the output did not depend on it.
    pub fn get(&self, key: impl Into<TensorId>) -> Option<&Tensor> {
        self.0.get(&key.into())
    }

    /// For changing a gradient in place.
    pub fn get_mut(&mut self, key: impl Into<TensorId>) -> Option<&mut Tensor> {
        self.0.get_mut(&key.into())
    }

    /// Sets a gradient, and returns the one that it replaces.
    pub fn insert(&mut self, key: impl Into<TensorId>, gradient: Tensor) -> Option<Tensor> {
        self.0.insert(key.into(), gradient)
    }

    /// Takes a gradient out.
    pub fn remove(&mut self, key: impl Into<TensorId>) -> Option<Tensor> {
        self.0.remove(&key.into())
    }

    /// The gradients of these keys alone, such as one network's parameters, for clipping them apart from the rest.
    #[doc = example!(
        "let x = Tensor::new(3.0f32, &cpu)?.requires_grad()?;",
        "let w = Tensor::new(2.0f32, &cpu)?.requires_grad()?;",
        "let gradients = x.mul(&w)?.backward()?.only([&w]);",
        "assert!(gradients.get(&w).is_some() && gradients.get(&x).is_none());",
    )]
    #[must_use]
    pub fn only(self, keys: impl IntoIterator<Item: Into<TensorId>>) -> Gradients {
        let kept: HashSet<TensorId> = keys.into_iter().map(Into::into).collect();
        self.0.into_entries().filter(|(id, _)| kept.contains(id)).collect()
    }

    /// The number of gradients.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every gradient with its key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (TensorId, &Tensor)> {
        self.0.iter().map(|(&id, gradient)| (id, gradient))
    }

    /// Every gradient with its key, for changing in place.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = (TensorId, &mut Tensor)> {
        self.0.iter_mut().map(|(&id, gradient)| (id, gradient))
    }

    /// Adds `other`'s gradients to these, in place: how several small batches make one step. On an error none is added.
    #[track_caller]
    pub fn accumulate(&mut self, other: &Gradients) -> Result<()> {
        let mut replacements = Vec::new();
        let mut in_place = Vec::new();
        for (id, gradient) in other.iter() {
            let Some(sum) = self.get_mut(id) else {
                replacements.push((id, gradient.clone()));
                continue;
            };
            let call = Call::enter("accumulate");
            let prepared = prepare_sum(sum, gradient);
            match call.finish(prepared, &(&*sum, gradient))? {
                Some(new) => replacements.push((id, new)),
                None => in_place.push((id, gradient)),
            }
        }
        op("accumulate", (), || {
            in_place
                .into_iter()
                .try_for_each(|(id, gradient)| self.get_mut(id).map_or(Ok(()), |sum| sum.add_(gradient)))
        })?;
        replacements.into_iter().for_each(|(id, gradient)| drop(self.insert(id, gradient)));
        Ok(())
    }
}

/// Does all that can fail in adding `gradient` to `sum`. That is the whole sum, if autograd must record it.
fn prepare_sum(sum: &mut Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
    ensure!(sum.dims() == gradient.dims(), Shape, "two gradients of one tensor differ in shape");
    sum.check_same_kind(gradient)?;
    if is_recording([&*sum, gradient]) {
        return sum.add(gradient).map(Some);
    }
    gradient.evaluate()?;
    sum.output().map(|_| None)
}

impl<K: Into<TensorId>> Index<K> for Gradients {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, key: K) -> &Tensor {
        self.get(key).expect(
            "the tensor has no gradient: the output does not depend on it, or it is no leaf (a leaf stays one only if \
             it is changed inside `no_grad`)",
        )
    }
}

impl FromIterator<(TensorId, Tensor)> for Gradients {
    fn from_iter<I: IntoIterator<Item = (TensorId, Tensor)>>(gradients: I) -> Gradients {
        Gradients(gradients.into_iter().collect())
    }
}
