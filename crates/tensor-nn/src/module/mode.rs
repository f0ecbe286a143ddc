//! The state of a module that is no tensor: whether it is training, and its random numbers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use tensor_core::Rng;

/// A field for a module that acts differently in training. [`Module::train`](crate::Module::train) and
/// [`Module::eval`](crate::Module::eval) switch it, and it starts in training.
#[derive(Debug, Default)]
pub struct Mode {
    evaluating: AtomicBool,
}

impl Mode {
    /// Whether the module is in training mode.
    pub fn is_training(&self) -> bool {
        !self.evaluating.load(Ordering::Relaxed)
    }

    pub(super) fn set_training(&self, training: bool) {
        self.evaluating.store(!training, Ordering::Relaxed);
    }
}

/// A field for a module that draws random numbers. [`Init::stream`](crate::Init::stream) makes one, and
/// [`Module::training_state`](crate::Module::training_state) saves its position.
#[derive(Debug)]
pub struct RandomStream(Mutex<Rng>);

impl RandomStream {
    pub(crate) fn new(rng: Rng) -> RandomStream {
        RandomStream(Mutex::new(rng))
    }

    /// Lends the generator to `draw`.
    pub fn with<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.lock())
    }

    pub(crate) fn lock(&self) -> std::sync::MutexGuard<'_, Rng> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
