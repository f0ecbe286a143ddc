//! The tensors that a module owns: parameters, which are trained, and buffers, which are not.

use std::ops::Deref;
use std::sync::Arc;

use tensor_core::internal::op;
use tensor_core::{DType, Device, Result, Shape, Tensor, TensorId};

use super::slot::Slot;

/// A trained tensor: a shared cell, whose id stays the same whatever is stored in it.
///
/// It is not `Clone`, so that weights are never tied by accident; [`share`](Param::share) ties them.
#[doc = example!(
    "let gain = Param::new(&Tensor::new([3.0f32], &cpu)?)?;",
    "let gradients = gain.tensor()?.square()?.backward()?;",
    "gain.update(|value| value.sub_(gradients[&gain].mul(0.25)?))?;",
    "assert_eq!(gain.tensor()?.item::<f32>()?, 1.5);",
)]
#[derive(Debug)]
pub struct Param(pub(crate) NamedSlot);

#[derive(Clone, Debug)]
pub(crate) struct NamedSlot {
    slot: Arc<Slot>,
    /// Its name in the module that gave out this handle, by which an optimizer's state finds it again.
    pub name: Option<Arc<str>>,
}

impl From<Arc<Slot>> for NamedSlot {
    fn from(slot: Arc<Slot>) -> NamedSlot {
        NamedSlot { slot, name: None }
    }
}

impl Deref for NamedSlot {
    type Target = Arc<Slot>;

    fn deref(&self) -> &Arc<Slot> {
        &self.slot
    }
}

/// A tensor that is saved, loaded and moved with its module but has no gradient, such as a running mean.
#[doc = example!(
    "let seen = Buffer::new(&Tensor::new(0i64, &cpu)?)?;",
    "seen.update(|count| count.add_(32))?;",
    "assert_eq!(seen.tensor()?.item::<i64>()?, 32);",
)]
#[doc(alias("register_buffer"))]
#[derive(Debug)]
pub struct Buffer(pub(crate) Arc<Slot>);

macro_rules! cell_methods {
    ($Cell:ident, $name:literal) => {
        impl $Cell {
            /// The current value. Later changes to the cell leave it as it is, and writing to it leaves the cell:
            /// [`set`](Self::set) and [`update`](Self::update) change that. It is an error if
            /// [`Init::empty`](crate::Init::empty) made the cell and nothing has filled it.
            #[track_caller]
            pub fn tensor(&self) -> Result<Tensor> {
                op(concat!($name, "::tensor"), (), || self.0.require())
            }

            /// Replaces the value with one of the same shape, converted to the cell's dtype and device, and without
            /// its history.
            #[track_caller]
            pub fn set(&self, value: &Tensor) -> Result<()> {
                op(concat!($name, "::set"), value, || self.0.set(value))
            }

            /// Changes the value in place, without recording history.
            ///
            /// The cell is locked meanwhile, so `change` must use its argument and not the cell. To leave a
            /// tensor of another shape, dtype or device in it is an error, and is not undone.
            pub fn update<T>(&self, change: impl FnOnce(&mut Tensor) -> Result<T>) -> Result<T> {
                self.0.update(change)
            }

            /// The value's shape.
            pub fn shape(&self) -> Shape {
                self.0.form().shape
            }

            /// The value's dtype.
            pub fn dtype(&self) -> DType {
                self.0.form().dtype
            }

            /// Where the value is.
            pub fn device(&self) -> Device {
                self.0.form().device
            }
        }
    };
}

cell_methods!(Param, "Param");
cell_methods!(Buffer, "Buffer");

impl Buffer {
    /// A new cell that holds `value`, without its history.
    #[track_caller]
    pub fn new(value: &Tensor) -> Result<Buffer> {
        op("Buffer::new", value, || Slot::filled(value, false).map(Buffer))
    }

    /// Another handle on the same cell.
    #[must_use]
    pub fn share(&self) -> Buffer {
        Buffer(Arc::clone(&self.0))
    }
}

impl Param {
    /// A new cell that holds `value`, without its history.
    ///
    /// **No gradient reaches what `value` was computed from**, as with PyTorch's `nn.Parameter`. To train through a
    /// computed weight, such as `w + a`, make no parameter of it: use [`functional_call`](crate::functional_call) or
    /// [`parametrize`](Param::parametrize), or call the layer's op, here [`Tensor::linear`].
    #[doc = example!(
        "let (x, w) = (Tensor::new([[3.0f32]], &cpu)?, Tensor::new([[1.0f32]], &cpu)?);",
        "let a = Param::new(&w)?;",
        "let y = x.linear(&w.add(a.tensor()?)?, None)?;",
        "assert_eq!(y.backward()?[&a].item::<f32>()?, 3.0);",
    )]
    #[track_caller]
    pub fn new(value: &Tensor) -> Result<Param> {
        op("Param::new", value, || Ok(Param(Slot::filled(value, true)?.into())))
    }

    /// Another handle on the same cell.
    #[must_use]
    pub fn share(&self) -> Param {
        Param(self.0.clone())
    }

    /// What its gradient is stored under. Tied parameters have the same.
    pub fn id(&self) -> TensorId {
        self.0.id
    }

    /// A number that grows whenever the cell is written: set, updated, loaded, moved or cast. With the [`id`](Self::id),
    /// it tells whether what was computed from the parameter is out of date. It does not see a substitute of
    /// [`functional_call`](crate::functional_call), and under a parametrization the originals have their own.
    #[doc = example!(
        "let gain = Param::new(&Tensor::new([3.0f32], &cpu)?)?;",
        "let before = gain.version();",
        "gain.update(|value| value.mul_(2.0))?;",
        "assert!(gain.version() > before);",
    )]
    #[doc(alias = "_version")]
    pub fn version(&self) -> u64 {
        self.0.version()
    }

    /// Unlike the `version`, it changes only when other parameters appear beside this one or in its place.
    #[doc(hidden)]
    pub fn revision(&self) -> usize {
        self.0.revision.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Whether [`Module::freeze`](crate::Module::freeze) has stopped its gradient, or it is quantized.
    pub fn is_frozen(&self) -> bool {
        !self.0.is_tracked()
    }
}

impl From<&Param> for TensorId {
    fn from(param: &Param) -> TensorId {
        param.id()
    }
}

/// The value of a parameter that a layer may lack.
#[track_caller]
pub(crate) fn optional(param: Option<&Param>) -> Result<Option<Tensor>> {
    let Some(param) = param else { return Ok(None) };
    Ok(Some(param.tensor()?))
}
