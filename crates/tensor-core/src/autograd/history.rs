//! A read-only look at the graph.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::Node;
use crate::{Tensor, TensorId};

/// The step that made a tracked tensor. An op that is composed of others has several steps, all under its name.
#[doc = example!(
    "let x = Tensor::new([1.0f32], &cpu)?.requires_grad()?;",
    "let history = x.exp()?.history().expect(\"the result is tracked\");",
    "assert_eq!(history.op(), \"exp\");",
    "assert_eq!(history.inputs()[0].id(), x.id());",
    "assert!(history.inputs()[0].is_leaf());",
)]
#[derive(Clone)]
pub struct History(Arc<Node>);

impl Tensor {
    /// The op and the inputs behind this tensor, if it is tracked.
    #[doc(alias = "grad_fn")]
    pub fn history(&self) -> Option<History> {
        self.node().cloned().map(History)
    }
}

impl History {
    /// The method that was called.
    pub fn op(&self) -> &'static str {
        self.0.site.op
    }

    /// The line that called it.
    pub fn location(&self) -> &'static Location<'static> {
        self.0.site.location
    }

    /// The id of the tensor that it made.
    pub fn id(&self) -> TensorId {
        self.0.id
    }

    /// The shape of the tensor that it made.
    pub fn dims(&self) -> &[usize] {
        self.0.layout.dims()
    }

    /// Whether tracking began here.
    pub fn is_leaf(&self) -> bool {
        self.0.is_leaf()
    }

    /// The steps behind those inputs that are tracked.
    pub fn inputs(&self) -> Vec<History> {
        self.0.inputs.iter().flatten().cloned().map(History).collect()
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}{:?} at {}", self.op(), self.0.dtype, self.dims(), self.location())
    }
}
