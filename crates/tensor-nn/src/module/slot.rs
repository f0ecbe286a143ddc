//! The shared cell behind parameters and buffers.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use tensor_core::internal::{bail, ensure, leaf_with_id, new_id};
use tensor_core::{DType, Device, Result, Shape, Tensor, TensorId, no_grad};

/// A tensor, or room for one, with an id that outlasts every value.
pub(crate) struct Slot {
    pub id: TensorId,
    state: RwLock<State>,
}

struct State {
    /// If `tracked`, a leaf under the slot's id. It is kept as one, so that a read is only a reference count.
    value: Option<Tensor>,
    form: Form,
    tracked: bool,
}

/// What is known of a slot even before it is filled.
#[derive(Clone)]
pub(crate) struct Form {
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
}

impl Form {
    fn of(tensor: &Tensor) -> Form {
        Form { shape: tensor.shape().clone(), dtype: tensor.dtype(), device: tensor.device().clone() }
    }

    /// `tensor` in this dtype, on this device, and computed, so that storing it cannot fail.
    pub fn adopt(&self, tensor: &Tensor) -> Result<Tensor> {
        let (tensor, Form { dtype, device, .. }) = (tensor.detach(), self);
        let adopted = if tensor.device().supports(*dtype) {
            tensor.cast(*dtype)?.to_device(device)?
        } else {
            tensor.to_device(device)?.cast(*dtype)?
        };
        adopted.evaluate()?;
        Ok(adopted)
    }
}

impl Slot {
    pub fn empty(form: Form, tracked: bool) -> Arc<Slot> {
        Arc::new(Slot { id: new_id(), state: RwLock::new(State { value: None, form, tracked }) })
    }

    pub fn filled(value: &Tensor, tracked: bool) -> Result<Arc<Slot>> {
        let slot = Slot::empty(Form::of(value), tracked);
        slot.replace(value)?;
        Ok(slot)
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn form(&self) -> Form {
        self.read().form.clone()
    }

    pub fn value(&self) -> Option<Tensor> {
        self.read().value.clone()
    }

    pub fn require(&self) -> Result<Tensor> {
        let state = self.read();
        state.value.clone().map_or_else(|| unfilled(&state.form), Ok)
    }

    pub fn is_tracked(&self) -> bool {
        self.read().tracked
    }

    pub fn set_tracked(&self, tracked: bool) {
        let mut state = self.write();
        state.tracked = tracked;
        if let Some(value) = &mut state.value {
            *value = self.held(value, tracked).expect("a parameter's value is a float and already computed");
        }
    }

    fn held(&self, value: &Tensor, tracked: bool) -> Result<Tensor> {
        value.evaluate()?;
        if tracked { leaf_with_id(value, self.id) } else { Ok(value.detach()) }
    }

    /// Stores a value of the slot's shape, converted to its dtype and device.
    pub fn set(&self, value: &Tensor) -> Result<()> {
        let form = self.form();
        ensure!(*value.shape() == form.shape, Shape, "the value must have shape {}", form.shape);
        self.replace(&form.adopt(value)?)
    }

    /// Stores a value, and takes on its form.
    pub fn replace(&self, value: &Tensor) -> Result<()> {
        let mut state = self.write();
        state.value = Some(self.held(value, state.tracked)?);
        state.form = Form::of(value);
        Ok(())
    }

    /// Changes what an unfilled slot will be loaded as.
    pub fn reform(&self, form: Form) {
        self.write().form = form;
    }

    /// Lends out the value, which is then uniquely owned unless a graph or a state dict still holds it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Tensor) -> Result<T>) -> Result<T> {
        let State { value, form, tracked } = &mut *self.write();
        let Some(current) = value else { return unfilled(form) };
        let (id, result) = (current.id(), no_grad(|| change(current)));
        if current.id() != id {
            let fits =
                *current.shape() == form.shape && current.dtype() == form.dtype && *current.device() == form.device;
            if !fits {
                let (dtype, shape) = (current.dtype(), current.shape().clone());
                *value = None;
                bail!(Shape, "an update of {}{} on {} left {dtype}{shape}", form.dtype, form.shape, form.device);
            }
            *current = self.held(current, *tracked)?;
        }
        result
    }
}

fn unfilled<T>(form: &Form) -> Result<T> {
    bail!(
        InvalidArgument,
        "this {}{} has no value: `Init::empty` made it, and nothing has filled it",
        form.dtype,
        form.shape
    )
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Form { shape, dtype, device } = self.form();
        write!(f, "{dtype}{shape} on {device}")
    }
}
