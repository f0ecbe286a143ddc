//! The memory of a cache of keys or values, which attention and products can save without holding it.
//!
//! A tensor that autograd holds is copied before a write, so a cache would be copied at every step. But a cache only
//! adds to what attention has seen. So attention saves a reference to the store, and reads it again going backwards.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::autograd::{Retention, record_joint};
use crate::backend::{Layout, lock};
use crate::error::Result;
use crate::shape::PerDim;
use crate::value::Fresh;
use crate::{Tensor, no_grad};

/// A contiguous tensor without history, of which a write changes only elements that attention has not yet seen.
pub struct AppendOnly(Arc<Mutex<Tensor>>);

impl AppendOnly {
    /// A store with these elements. They need be contiguous only if it will be written.
    pub fn new(elements: &Tensor) -> AppendOnly {
        AppendOnly(Arc::new(Mutex::new(elements.detach())))
    }

    /// The elements. A write copies them while the result lives.
    pub fn tensor(&self) -> Tensor {
        lock(&self.0).clone()
    }

    /// Another handle, which sees later writes. A clone does not.
    pub fn share(&self) -> AppendOnly {
        AppendOnly(self.0.clone())
    }

    /// Runs `write` without history. To overwrite elements that were in use, replace the store by its clone first.
    pub fn write(&mut self, write: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        let mut elements = lock(&self.0);
        no_grad(|| write(&mut elements))?;
        *lock(&elements.value().storage.owner) = Arc::downgrade(&self.0);
        Ok(())
    }
}

impl Clone for AppendOnly {
    fn clone(&self) -> AppendOnly {
        AppendOnly::new(&self.tensor())
    }
}

impl fmt::Debug for AppendOnly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elements = self.tensor();
        write!(f, "{}{}", elements.dtype(), elements.shape())
    }
}

/// Where a view lies in a store.
pub(super) struct Reference {
    store: AppendOnly,
    layout: Layout,
}

impl Reference {
    pub fn to(view: &Tensor) -> Option<Reference> {
        let storage = &view.value().storage;
        let store = AppendOnly(lock(&storage.owner).upgrade()?);
        let is_current = Arc::ptr_eq(&store.tensor().value().storage, storage);
        is_current.then(|| Reference { store, layout: view.layout().clone() })
    }

    /// Gives the view's stand-in its elements back.
    pub fn restore(&self, stand_in: &mut Tensor) {
        stand_in.replace_value(self.store.tensor().value().with_layout(self.layout.clone()));
    }
}

/// What a rule keeps of an operand, which may be a view of a store.
pub(in crate::ops) struct SavedOperand(Tensor, Option<Reference>);

impl SavedOperand {
    pub fn new(operand: &Tensor) -> Result<SavedOperand> {
        let reference = Reference::to(operand);
        Ok(SavedOperand(if reference.is_some() { stand_in(operand)? } else { operand.clone() }, reference))
    }

    pub fn restored(&self) -> Tensor {
        let mut operand = self.0.clone();
        self.1.iter().for_each(|reference| reference.restore(&mut operand));
        operand
    }
}

/// A tensor with the shape and the history of `tensor`, and one stale element for all of its own.
pub fn stand_in(tensor: &Tensor) -> Result<Tensor> {
    let element = Fresh::new(&[], tensor.dtype(), tensor.device())?.into_value();
    let mut stand_in = tensor.clone();
    stand_in.replace_value(element.with_layout(Layout::new(tensor.dims(), &PerDim::from_elem(0, tensor.rank()), 0)));
    Ok(stand_in)
}

/// Records `output` as a linear function of `inputs`, which are not saved. `gradient` takes the position of an input
/// and the output's gradient to that input's.
pub fn record_linear(
    output: Tensor,
    inputs: [Option<&Tensor>; 2],
    gradient: impl Fn(usize, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Tensor {
    record_joint(output, &inputs, Retention::Keep, move |step| {
        (0..2).map(|input| step.if_needed(input, || gradient(input, step.grad))).collect()
    })
}
