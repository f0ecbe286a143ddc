//! A graph whose names are resolved and whose nodes have their functions: what is optimised, and then run.

mod attributes;
mod lower;
mod order;
mod settings;
mod weights;

pub use attributes::{Attribute, BodySignature, Spec};
pub use lower::{Lowered, lower};
pub use weights::{StoredWeight, Weight};

use crate::ops::Kernel;
use crate::run::Host;

/// A value of one graph: an index into its `origins`, and at run time into its frame.
pub type Slot = usize;

#[derive(Clone)]
pub enum Origin {
    /// An input, or the output of a node.
    Computed,
    Constant(Host),
    /// An index into the model's weights.
    Weight(usize),
}

#[derive(Default)]
pub struct Graph {
    pub origins: Vec<Origin>,
    /// The declared inputs, and then the values that it reads from the graph around it.
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    /// Each comes after those that it reads.
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub operator: &'static str,
    /// The file's name for it, or for its first output.
    pub name: String,
    pub spec: Spec,
    /// An optional one that is left out is `None`. What the `bodies` capture comes last.
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub kernel: Kernel,
    /// The graphs that it runs, in the order of their attributes' names.
    pub bodies: Vec<Body>,
    /// For a fused node, the nodes that it stands for. They run if its kernel declines the inputs.
    pub plain: Vec<Node>,
    /// Whether equal inputs give equal outputs, in a time that the inputs' sizes bound.
    pub is_pure: bool,
}

pub struct Body {
    pub graph: Graph,
    /// Which of the node's inputs it captures.
    pub captures: std::ops::Range<usize>,
}

impl Graph {
    pub fn new_slot(&mut self, origin: Origin) -> Slot {
        self.origins.push(origin);
        self.origins.len() - 1
    }

    /// For each slot, whether it depends on no input, and so is the same at every run until a weight changes.
    pub fn fixed_slots(&self) -> Vec<bool> {
        let mut is_fixed: Vec<bool> = self.origins.iter().map(|origin| !matches!(origin, Origin::Computed)).collect();
        for node in &self.nodes {
            let has_fixed_results = node.is_pure && node.reads().all(|slot| is_fixed[slot]);
            node.writes().for_each(|slot| is_fixed[slot] = has_fixed_results);
        }
        is_fixed
    }

    pub fn constant(&self, slot: Slot) -> Option<&Host> {
        if let Origin::Constant(host) = &self.origins[slot] { Some(host) } else { None }
    }
}

impl Node {
    /// A pure one without attributes, which the file does not have.
    pub fn new(
        operator: &'static str,
        name: &str,
        inputs: Vec<Option<Slot>>,
        outputs: Vec<Option<Slot>>,
        kernel: Kernel,
    ) -> Node {
        let (name, spec, bodies, plain) = (name.to_owned(), Spec::default(), Vec::new(), Vec::new());
        Node { operator, name, spec, inputs, outputs, kernel, bodies, plain, is_pure: true }
    }

    pub fn input(&self, index: usize) -> Option<Slot> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn output(&self, index: usize) -> Option<Slot> {
        self.outputs.get(index).copied().flatten()
    }

    pub fn reads(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().flatten().copied()
    }

    pub fn writes(&self) -> impl Iterator<Item = Slot> {
        self.outputs.iter().flatten().copied()
    }
}
