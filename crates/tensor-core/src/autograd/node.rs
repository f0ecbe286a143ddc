//! The graph: its nodes, their rules, and searching and dropping it without recursion.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use smallvec::SmallVec;

use super::engine::Interrupted;
use crate::backend::{Layout, Site, lock};
use crate::error::{Result, bail};
use crate::{DType, Device, Tensor, TensorId};

/// One for each input. A gradient may still have the shape that its input was broadcast to, and any float dtype.
/// `None` is right only where the step does not need one, or the output does not depend on that input.
pub(crate) type InputGradients = SmallVec<[Option<Tensor>; 3]>;

/// A tracked tensor's place in the graph. It holds none of the tensor's elements.
pub(crate) struct Node {
    pub id: TensorId,
    /// Greater than that of every input, so sorting by it is a topological order.
    pub sequence: u64,
    pub site: Site,
    pub layout: Layout,
    pub dtype: DType,
    pub device: Device,
    pub inputs: SmallVec<[Option<Arc<Node>>; 3]>,
    /// `None` for a leaf.
    retention: Option<Retention>,
    held: Mutex<Held>,
}

/// What a node holds that may itself hold tensors, and through them other nodes.
#[derive(Default)]
struct Held {
    rule: Option<Rule>,
    /// A backward pass from this node that failed after it had freed a part of the graph.
    interrupted: Option<Box<Interrupted>>,
}

/// How the gradient of a node's output reaches its inputs. A rule that fails has changed nothing.
#[derive(Clone)]
pub(super) enum Rule {
    Function(Arc<Function>),
    /// The output was read from a part of the one input. The rule adds the gradient into that part of the input's, so
    /// that taking many parts of one tensor costs no more than their sizes.
    Read(Arc<AddInto>),
    /// The output is input 0 after input 1 was written into a part of it. Given whether each needs a gradient, the rule
    /// turns the output's into that of input 0 in place, and returns that of input 1.
    Write(Arc<SplitOff>),
    /// It is the output at this position of an op that has several. Their node is the one input, and its rule finds the
    /// gradient among [`Step::output_grads`].
    Output(usize),
}

type Function = dyn Fn(&Step<'_>) -> Result<InputGradients> + Send + Sync;
pub(super) type AddInto = dyn Fn(&mut Tensor, &Tensor) -> Result<()> + Send + Sync;
type SplitOff = dyn Fn(&mut Tensor, [bool; 2]) -> Result<Option<Tensor>> + Send + Sync;

/// What a backward pass does with a rule that it has run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retention {
    /// Drops it, with the tensors that it saved.
    Free,
    /// Keeps it for later passes, as it saved none.
    Keep,
}

/// What a rule is given.
pub(crate) struct Step<'a> {
    /// Has the output's shape and dtype.
    pub grad: &'a Tensor,
    /// For an op with several outputs, the gradients of those that were used; `grad` is then just one of them.
    pub(super) output_grads: &'a [Option<Tensor>],
    pub(super) needed: &'a [bool],
    pub(super) node: &'a Arc<Node>,
    /// Whether the gradients will be differentiated in turn.
    pub higher_order: bool,
    pub(super) retain_graph: bool,
}

impl Step<'_> {
    pub fn needs(&self, input: usize) -> bool {
        self.needed[input]
    }

    /// `gradient()` if that input needs one.
    pub fn if_needed(&self, input: usize, gradient: impl FnOnce() -> Result<Tensor>) -> Result<Option<Tensor>> {
        self.needs(input).then(gradient).transpose()
    }

    /// A rule must save the op's output detached, or the node would own itself. This gives it its history back.
    pub fn reattach(&self, output: &Tensor) -> Tensor {
        if self.higher_order { output.clone().with_node(self.node.clone()) } else { output.clone() }
    }
}

impl Node {
    pub(super) fn new(output: &Tensor, inputs: &[Option<&Tensor>], rule: Option<(Rule, Retention)>) -> Node {
        let (id, (rule, retention)) = (TensorId::next(), rule.unzip());
        Node {
            id,
            sequence: id.0,
            site: Site::current(),
            layout: output.layout().clone(),
            dtype: output.dtype(),
            device: output.device().clone(),
            inputs: inputs.iter().map(|input| input.and_then(Tensor::node).cloned()).collect(),
            retention,
            held: Mutex::new(Held { rule, interrupted: None }),
        }
    }

    pub fn leaf(tensor: &Tensor, id: TensorId) -> Arc<Node> {
        let mut node = Node::new(tensor, &[], None);
        node.id = id;
        Arc::new(node)
    }

    /// Records `output` as a function of nodes whose tensors are not at hand.
    pub(super) fn attach(
        output: Tensor,
        inputs: impl Iterator<Item = Arc<Node>>,
        rule: impl Fn(&Step<'_>) -> Result<InputGradients> + Send + Sync + 'static,
    ) -> Tensor {
        let mut node = Node::new(&output, &[], Some((Rule::Function(Arc::new(rule)), Retention::Free)));
        node.inputs = inputs.map(Some).collect();
        output.with_node(Arc::new(node))
    }

    pub fn is_leaf(&self) -> bool {
        self.retention.is_none()
    }

    pub(super) fn rule(&self) -> Result<Rule> {
        let Some(rule) = lock(&self.held).rule.clone() else {
            bail!(Autograd, "an earlier backward pass freed this part of the graph; give it `with_retain_graph`")
        };
        Ok(rule)
    }

    /// Lets go of what the rule saved.
    pub(super) fn free_rule(&self) {
        if self.retention == Some(Retention::Free) {
            let _dropped_after_unlocking = lock(&self.held).rule.take();
        }
    }

    pub(super) fn replace_interrupted(&self, pass: Option<Box<Interrupted>>) -> Option<Box<Interrupted>> {
        std::mem::replace(&mut lock(&self.held).interrupted, pass)
    }
}

/// Every node that `root` depends on, inputs first. The search does not look behind a node that `stops`.
///
/// A parameter gets a new leaf whenever it is set or unfrozen. Those have one id, and only the newest is listed.
pub(super) fn ancestors(root: &Arc<Node>, stops: impl Fn(&Node) -> bool) -> Vec<&Arc<Node>> {
    let (mut found, mut seen, mut next) = (vec![root], HashSet::from([root.sequence]), 0);
    while let Some(&node) = found.get(next) {
        if !stops(node) {
            found.extend(node.inputs.iter().flatten().filter(|input| seen.insert(input.sequence)));
        }
        next += 1;
    }
    inputs_first(found)
}

fn inputs_first(mut nodes: Vec<&Arc<Node>>) -> Vec<&Arc<Node>> {
    // A leaf's id is no greater than its sequence, and any other node's equals it, so this order is topological too.
    nodes.sort_unstable_by_key(|node| (node.id, Reverse(node.sequence)));
    nodes.dedup_by_key(|node| node.id);
    nodes
}

/// All through which a dropped node can own others.
type Remains = (SmallVec<[Option<Arc<Node>>; 3]>, Held);

thread_local! {
    /// While a node is being dropped, what is left of the nodes that have gone with it.
    static UNDROPPED: RefCell<Option<Vec<Remains>>> = const { RefCell::new(None) };
}

// A long chain would overflow the stack if each node dropped the next. A user's closure can capture any tensor, so the
// inputs do not tell which nodes go with this one: those find the list themselves.
impl Drop for Node {
    fn drop(&mut self) {
        struct Close;

        impl Drop for Close {
            fn drop(&mut self) {
                UNDROPPED.take();
            }
        }

        if self.is_leaf() {
            return;
        }
        let held = std::mem::take(self.held.get_mut().unwrap_or_else(PoisonError::into_inner));
        let mut remains = Some((std::mem::take(&mut self.inputs), held));
        let opened = UNDROPPED.try_with(|list| match &mut *list.borrow_mut() {
            Some(list) => list.extend(remains.take()),
            closed => *closed = Some(Vec::new()),
        });
        match (opened, remains) {
            (Ok(()), Some(remains)) => {
                let _close = Close;
                drop(remains);
                while UNDROPPED.with_borrow_mut(|list| list.as_mut()?.pop()).is_some() {}
            }
            // The thread is ending and its list is gone, so only the inputs can be followed in a loop.
            (Err(_), Some((mut orphans, held))) => {
                drop(held);
                while let Some(orphan) = orphans.pop() {
                    if let Some(mut node) = orphan.and_then(Arc::into_inner) {
                        orphans.append(&mut node.inputs);
                    }
                }
            }
            (_, None) => {}
        }
    }
}
