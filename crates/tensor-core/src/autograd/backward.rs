//! Starting a backward pass, and the choices that it has.

use std::collections::HashSet;
use std::fmt;

use super::Gradients;
use super::engine::{Hook, Pass, Wanted};
use crate::call::op;
use crate::error::{Result, bail, ensure};
use crate::{Tensor, TensorId};

impl Tensor {
    /// The gradient of this one-element tensor by every leaf that it depends on.
    ///
    /// It frees what the graph saved as it goes, so it can succeed once. If it fails, as for lack of memory, the same call
    /// goes on from where it stopped. [`Backward`] has the other choices.
    #[doc = example!(
        "let x = Tensor::new([1.0f32, 2.0], &cpu)?.requires_grad()?;",
        "let gradients = x.square()?.sum(..)?.backward()?;",
        "assert_eq!(gradients[&x].to_vec::<f32>()?, [2.0, 4.0]);",
    )]
    #[track_caller]
    pub fn backward(&self) -> Result<Gradients> {
        Backward::new(self).run()
    }
}

/// The gradient of the one-element `output` by each of `inputs`, in order. [`Backward::grad`] has the details.
#[doc = example!(
    "let x = Tensor::new(3.0f32, &cpu)?.requires_grad()?;",
    "let hidden = x.mul(2.0)?;",
    "assert_eq!(autograd::grad(&hidden.square()?, &[&hidden])?[0].item::<f32>()?, 12.0);",
)]
#[track_caller]
pub fn grad(output: &Tensor, inputs: &[impl AsRef<Tensor>]) -> Result<Vec<Tensor>> {
    Backward::new(output).grad(inputs)
}

/// A backward pass with choices: a seed, keeping the graph, higher derivatives, a hook.
#[doc = example!(
    "use tensor_core::autograd::Backward;",
    "let x = Tensor::new([1.0f32, 2.0], &cpu)?.requires_grad()?;",
    "let ones = x.ones_like()?;",
    "let slope = Backward::new(&x.pow(3)?).with_seed(&ones).with_create_graph(true).grad(&[&x])?.remove(0);",
    "let curvature = Backward::new(&slope).with_seed(&ones).grad(&[&x])?.remove(0);",
    "assert_eq!(curvature.to_vec::<f32>()?, [6.0, 12.0]);",
)]
#[must_use]
pub struct Backward<'a> {
    output: Tensor,
    seed: Option<Tensor>,
    retain_graph: bool,
    create_graph: bool,
    allow_unused: bool,
    hook: Option<Box<Hook<'a>>>,
}

impl<'a> Backward<'a> {
    /// A pass from `output`, which must have one element unless a seed is given.
    pub fn new(output: &Tensor) -> Backward<'a> {
        Backward {
            output: output.clone(),
            seed: None,
            retain_graph: false,
            create_graph: false,
            allow_unused: false,
            hook: None,
        }
    }

    /// The gradient that flows into the output, in its shape: the vector of a vector-Jacobian product.
    pub fn with_seed(self, seed: &Tensor) -> Self {
        Backward { seed: Some(seed.clone()), ..self }
    }

    /// Keeps what the graph saved, for another pass.
    #[doc = example!(
        "let x = Tensor::new(3.0f32, &cpu)?.requires_grad()?;",
        "let y = x.square()?;",
        "autograd::Backward::new(&y).with_retain_graph(true).run()?;",
        "assert!(y.backward().is_ok());",
        "assert!(y.backward().is_err());",
    )]
    pub fn with_retain_graph(self, retain_graph: bool) -> Self {
        Backward { retain_graph, ..self }
    }

    /// Tracks the gradients, so that they can be differentiated again. It also keeps the graph.
    pub fn with_create_graph(self, create_graph: bool) -> Self {
        Backward { create_graph, ..self }
    }

    /// Lets [`grad`](Backward::grad) give zeros for an input that the output does not depend on.
    #[doc(alias = "materialize_grads")]
    pub fn with_allow_unused(self, allow_unused: bool) -> Self {
        Backward { allow_unused, ..self }
    }

    /// Shows each gradient of the result to `hook` as soon as it is complete, while the pass goes on.
    #[doc = example!(
        "let x = Tensor::new(3.0f32, &cpu)?.requires_grad()?;",
        "let mut seen = Vec::new();",
        "autograd::Backward::new(&x.square()?).with_hook(|id, grad| Ok(seen.push((id, grad.item::<f32>()?)))).run()?;",
        "assert_eq!(seen, [(x.id(), 6.0)]);",
    )]
    pub fn with_hook(self, hook: impl FnMut(TensorId, &Tensor) -> Result<()> + 'a) -> Self {
        Backward { hook: Some(Box::new(hook)), ..self }
    }

    /// The gradient of every leaf that the output depends on.
    #[track_caller]
    pub fn run(self) -> Result<Gradients> {
        op("backward", self.output.clone(), || self.run_then(|_| Ok(())))
    }

    pub(crate) fn run_then(self, finish: impl FnOnce(&mut Gradients) -> Result<()>) -> Result<Gradients> {
        self.start(Wanted::Leaves, finish)
    }

    /// The gradients of `inputs`, in order. They need not be leaves, but the output must have been computed from
    /// them while they were tracked. Only the part of the graph that leads to them runs.
    #[track_caller]
    pub fn grad(self, inputs: &[impl AsRef<Tensor>]) -> Result<Vec<Tensor>> {
        let inputs: Vec<&Tensor> = inputs.iter().map(AsRef::as_ref).collect();
        op("grad", (self.output.clone(), &inputs[..]), || {
            if let Some(position) = inputs.iter().position(|input| !input.is_tracked()) {
                bail!(Autograd, "input {position} is not tracked; use the tensor that `requires_grad` returns");
            }
            let wanted = Wanted::These(inputs.iter().map(|input| input.id()).collect());
            if !self.allow_unused {
                self.check_used(&wanted, &inputs)?;
            }
            let mut results = Vec::new();
            self.start(wanted, |gradients| {
                let of = |&input: &&Tensor| gradients.get(input).cloned().map_or_else(|| input.zeros_like(), Ok);
                inputs.iter().map(of).collect::<Result<_>>().map(|all| results = all)
            })?;
            Ok(results)
        })
    }

    /// Zeros would hide the usual cause: a slice or a `requires_grad` that was made after the output.
    fn check_used(&self, wanted: &Wanted, inputs: &[&Tensor]) -> Result<()> {
        let Some(root) = self.output.node() else { return Ok(()) };
        let used: HashSet<TensorId> = wanted.search(root).iter().map(|node| node.id).collect();
        let Some(position) = inputs.iter().position(|input| !used.contains(&input.id())) else { return Ok(()) };
        bail!(Autograd, "the output was not computed from input {position}; `with_allow_unused` gives zeros for it")
    }

    fn start(mut self, wanted: Wanted, finish: impl FnOnce(&mut Gradients) -> Result<()>) -> Result<Gradients> {
        let output = &self.output;
        let Some(root) = output.node() else {
            bail!(
                Autograd,
                "the output is not tracked: it was made inside `no_grad`, from no tensor that `requires_grad` and no \
                 unfrozen parameter, or by a backward pass without `with_create_graph`"
            )
        };
        let seed = match &self.seed {
            Some(seed) => {
                output.check_same_device(seed)?;
                ensure!(seed.dims() == output.dims(), Shape, "the seed has shape {}, not the output's", seed.shape());
                if self.create_graph { seed.clone() } else { seed.detach() }.cast(output.dtype())?
            }
            None => {
                ensure!(output.numel() == 1, Autograd, "an output with several elements needs a seed, or a sum first");
                output.ones_like()?
            }
        };
        let (retain_graph, higher_order) = (self.retain_graph || self.create_graph, self.create_graph);
        Pass { wanted, retain_graph, higher_order, hook: self.hook.as_deref_mut() }.run(root, &seed, finish)
    }
}

impl fmt::Debug for Backward<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Backward { retain_graph, create_graph, .. } = self;
        f.debug_struct("Backward")
            .field("retain_graph", retain_graph)
            .field("create_graph", create_graph)
            .finish_non_exhaustive()
    }
}
