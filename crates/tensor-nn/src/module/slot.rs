//! The shared cell behind parameters and buffers.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use tensor_core::internal::{bail, ensure, is_replayed, leaf_with_id, new_id, observed, on_failure, substitute};
use tensor_core::{DType, Device, Result, Shape, Tensor, TensorId, no_grad};

use crate::parametrize::Parametrized;

/// A tensor, or room for one, with an id that outlasts every value. The second run of a checkpointed function reads what
/// the first did, and writes nothing. Inside `functional_call` it may read as a substitute.
pub(crate) struct Slot {
    pub id: TensorId,
    /// Whether a state dict may lack it.
    pub is_optional: bool,
    /// How often it has been parametrized, or its layer adapted.
    pub revision: AtomicUsize,
    state: RwLock<State>,
}

struct State {
    /// If `tracked`, a leaf under the slot's id. It is kept as one, so that a read is only a reference count.
    value: Option<Tensor>,
    /// In place of a value.
    parametrized: Option<Arc<Parametrized>>,
    form: Form,
    tracked: bool,
    /// How often it has been written.
    version: u64,
}

/// What is known of a slot even before it is filled.
#[derive(Clone, PartialEq)]
pub(crate) struct Form {
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
}

impl Form {
    pub fn of(tensor: &Tensor) -> Form {
        Form { shape: tensor.shape().clone(), dtype: tensor.dtype(), device: tensor.device().clone() }
    }

    /// With the two parts of complex numbers as a last dimension.
    pub fn of_floats(self) -> Form {
        let parts = if self.dtype.is_complex() { &[2][..] } else { &[] };
        Form { shape: [&self.shape[..], parts].concat().into(), dtype: self.dtype.real(), device: self.device }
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
        Arc::new(Slot {
            id: new_id(),
            is_optional: false,
            revision: AtomicUsize::new(0),
            state: RwLock::new(State { value: None, parametrized: None, form, tracked, version: 0 }),
        })
    }

    pub fn filled(value: &Tensor, tracked: bool) -> Result<Arc<Slot>> {
        ensure!(!tracked || value.dtype().real().is_float(), DType, "only floats and complex numbers have gradients");
        value.evaluate()?;
        let slot = Slot::empty(Form::of(value), tracked);
        slot.replace(value);
        Ok(slot)
    }

    /// A buffer that keeps its value when a state dict has none for it.
    pub fn optional(value: Tensor) -> Arc<Slot> {
        let form = Form::of(&value);
        let state = RwLock::new(State { form, value: Some(value), parametrized: None, tracked: false, version: 0 });
        Arc::new(Slot { id: new_id(), is_optional: true, revision: AtomicUsize::new(0), state })
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn form(&self) -> Form {
        substitute(self.id).map_or_else(|| observed(self.id, || self.read().form.clone()), |value| Form::of(&value))
    }

    /// `None` if it is unfilled or parametrized.
    pub fn value(&self) -> Option<Tensor> {
        substitute(self.id).or_else(|| observed(self.id, || self.read().value.clone()))
    }

    pub fn require(&self) -> Result<Tensor> {
        let computed = || match self.parametrized() {
            Some(parametrized) => parametrized.compute(self.id, &self.form()),
            None => unfilled(&self.form()),
        };
        self.value().map_or_else(computed, Ok)
    }

    pub fn parametrized(&self) -> Option<Arc<Parametrized>> {
        observed(self.id, || self.read().parametrized.clone())
    }

    /// Lets go of the value. The next one that is stored ends this.
    pub fn parametrize(&self, parametrized: Parametrized) {
        if !is_replayed(self.id) {
            let mut state = self.write();
            (state.value, state.parametrized) = (None, Some(Arc::new(parametrized)));
            state.version += 1;
            self.revise();
        }
    }

    pub fn version(&self) -> u64 {
        self.read().version
    }

    pub fn revise(&self) {
        self.revision.fetch_add(1, Ordering::Relaxed);
    }

    /// A write to a substitute would be lost, and one behind it would not show.
    pub fn check_writable(&self) -> Result<()> {
        let is_own = substitute(self.id).is_none();
        ensure!(is_own, InvalidArgument, "what `functional_call` has replaced cannot be changed inside it");
        Ok(())
    }

    pub fn is_tracked(&self) -> bool {
        match self.parametrized() {
            Some(parametrized) => parametrized.originals().iter().any(|original| !original.is_frozen()),
            None => observed(self.id, || self.read().tracked),
        }
    }

    pub fn set_tracked(&self, tracked: bool) {
        if !is_replayed(self.id) {
            let mut state = self.write();
            state.tracked = tracked && state.form.dtype.real().is_float();
            state.relink(self.id);
        }
    }

    /// Stores a value of the slot's shape, converted to its dtype and device.
    pub fn set(self: &Arc<Self>, value: &Tensor) -> Result<()> {
        let form = self.check_writable().map(|()| self.form())?;
        ensure!(*value.shape() == form.shape, Shape, "the value must have shape {}", form.shape);
        if let Some(parametrized) = self.parametrized() {
            return parametrized.set(form.adopt(value)?);
        }
        if let Some(old) = self.replace(&form.adopt(value)?) {
            let slot = Arc::clone(self);
            on_failure(move || {
                slot.replace(&old);
                // A quantized value has frozen it.
                if old.is_tracked() {
                    slot.set_tracked(true);
                }
            });
        }
        Ok(())
    }

    /// Stores a computed value, takes on its form, and returns the old one.
    pub fn replace(&self, value: &Tensor) -> Option<Tensor> {
        if is_replayed(self.id) {
            return None;
        }
        let mut state = self.write();
        let old = state.value.replace(value.clone());
        state.parametrized = None;
        state.version += 1;
        state.relink(self.id);
        old
    }

    /// Changes what an unfilled slot will be loaded as, or what a parametrized one is computed as.
    pub fn reform(&self, form: Form) {
        self.write().form = form;
    }

    /// Lends out the value, which is then uniquely owned unless a graph or a state dict still holds it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Tensor) -> Result<T>) -> Result<T> {
        self.check_writable()?;
        ensure!(self.parametrized().is_none(), InvalidArgument, "it is parametrized, so update its originals");
        let mut seen = self.require()?;
        if is_replayed(self.id) {
            return no_grad(|| change(&mut seen));
        }
        drop(seen);
        let mut loan = Loan { state: self.write(), slot: self.id, lent: self.id };
        let State { value, form: before, .. } = &mut *loan.state;
        let Some(current) = value else { return unfilled(before) };
        loan.lent = current.id();
        let result = no_grad(|| change(current));
        let after = Form::of(current);
        ensure!(*before == after, Shape, "an update turned {before} into {after}");
        // Without the memory for it, the value stays pending: the update has happened either way.
        let _ = current.evaluate();
        result
    }

    /// The same loan for a caller that holds several, once an [`update`](Slot::update) has shown that it is allowed. It
    /// is `None` if that would wait for another thread, which may be waiting for this one, or if writes are dropped.
    pub fn try_lend(&self) -> Option<Loan<'_>> {
        let state = self.state.try_write().ok().filter(|_| !is_replayed(self.id))?;
        // A checkpoint's replay goes through `update`, which reads the value.
        let lent = observed(self.id, || state.value.clone())?.id();
        Some(Loan { state, slot: self.id, lent })
    }
}

/// A slot's value, lent out. Whatever the borrower leaves, even by a panic, is a leaf again.
pub(crate) struct Loan<'a> {
    state: RwLockWriteGuard<'a, State>,
    slot: TensorId,
    lent: TensorId,
}

impl Loan<'_> {
    pub fn value(&mut self) -> &mut Tensor {
        self.state.value.as_mut().expect("only a filled slot is lent")
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.state.version += 1;
        let State { value, form, .. } = &*self.state;
        if value.as_ref().is_some_and(|value| value.id() != self.lent || Form::of(value) != *form) {
            self.state.relink(self.slot);
        }
    }
}

impl State {
    /// Takes on the form of the value, and makes that a leaf under `id` if it is to be tracked.
    fn relink(&mut self, id: TensorId) {
        let Some(value) = &mut self.value else { return };
        self.form = Form::of(value);
        self.tracked &= value.dtype().real().is_float() && value.quantization().is_none();
        *value = if self.tracked { leaf_with_id(value, id) } else { value.detach() };
    }
}

pub(super) const UNFILLED: &str = "`Init::empty` made it, and nothing has filled it";

fn unfilled<T>(form: &Form) -> Result<T> {
    bail!(InvalidArgument, "this {form} has no value: {UNFILLED}")
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} on {}", self.dtype, self.shape, self.device)
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.form())
    }
}
