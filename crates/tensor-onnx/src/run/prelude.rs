//! Steps that depend on no input. Their results are kept until a weight that they read changes.

use std::sync::{Arc, Mutex, PoisonError};

use tensor_core::autograd::is_grad_enabled;
use tensor_core::{Device, ErrorKind, Result, Tensor};

use super::program::Step;
use super::{Host, Item, Run};
use crate::graph::{Node, Origin, Slot};

pub struct Prelude {
    steps: Vec<Step>,
    weights: Vec<Slot>,
    results: Vec<Slot>,
    kept: Mutex<Option<Arc<Prepared>>>,
}

struct Prepared {
    device: Device,
    weights: Vec<Tensor>,
    results: Vec<Item>,
}

impl Prelude {
    /// One for each set of nodes that pass values to each other, so that training one layer leaves the work of the
    /// others done. `is_needed` is as for [`Step::list`].
    pub fn list(nodes: Vec<Node>, origins: &[Origin], is_needed: &mut [bool]) -> Vec<Prelude> {
        let prelude = |nodes: Vec<Node>| {
            let results = nodes.iter().flat_map(Node::writes).filter(|&slot| is_needed[slot]).collect();
            let is_weight = |&slot: &Slot| matches!(origins[slot], Origin::Weight(_));
            let weights = nodes.iter().flat_map(Node::reads).filter(is_weight).collect();
            // Another prelude may read the same weight or constant.
            let given = nodes.iter().flat_map(Node::reads).filter(|&slot| !matches!(origins[slot], Origin::Computed));
            given.for_each(|slot| is_needed[slot] = true);
            Prelude { steps: Step::list(nodes, is_needed, true), weights, results, kept: Mutex::default() }
        };
        connected_sets(nodes, origins.len()).into_iter().map(prelude).collect()
    }

    pub fn run(&self, frame: &mut [Item], run: &Run<'_>) -> Result<()> {
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let weights = || self.weights.iter().flat_map(|&slot| frame[slot].tensors());
        let is_recorded = is_grad_enabled() && weights().any(Tensor::is_tracked);
        let is_current = |prepared: &Arc<Prepared>| {
            prepared.device == *run.device && prepared.weights.iter().zip(weights()).all(|(a, b)| a.is_clone_of(b))
        };
        let current = kept().clone().filter(|prepared| !is_recorded && is_current(prepared));
        if let Some(prepared) = current {
            self.results.iter().zip(&prepared.results).for_each(|(&slot, result)| frame[slot] = result.clone());
            return Ok(());
        }

        // An optimizer would have to copy the weights that are held here.
        *kept() = None;
        let weights = weights().cloned().collect();
        self.steps.iter().try_for_each(|step| step.run(frame, run))?;
        if is_recorded {
            return Ok(());
        }
        for &slot in &self.results {
            frame[slot].tensors().iter().try_for_each(Tensor::evaluate)?;
            if let Item::Tensor(tensor) = &frame[slot]
                && !tensor.dtype().is_float()
                && Host::can_hold(tensor.dims(), tensor.dtype())
            {
                match Host::read(tensor) {
                    // A browser cannot wait for its GPU, and few such tensors are needed on the host.
                    Err(error) if error.kind() == ErrorKind::Unsupported => {}
                    host => frame[slot] = Item::Host(host?),
                }
            }
        }
        let results = self.results.iter().map(|&slot| frame[slot].clone()).collect();
        *kept() = Some(Arc::new(Prepared { device: run.device.clone(), weights, results }));
        Ok(())
    }
}

/// Each set keeps the order of its nodes.
fn connected_sets(nodes: Vec<Node>, slots: usize) -> Vec<Vec<Node>> {
    // A union-find, in which each node leads to a later one of its set, or to itself if it is the last.
    let (mut later, mut writers): (Vec<_>, _) = ((0..nodes.len()).collect(), vec![None; slots]);
    for (index, node) in nodes.iter().enumerate() {
        for mut member in node.reads().filter_map(|slot| writers[slot]) {
            while member != index {
                member = std::mem::replace(&mut later[member], index);
            }
        }
        node.writes().for_each(|slot| writers[slot] = Some(index));
    }
    (0..later.len()).rev().for_each(|index| later[index] = later[later[index]]);
    let mut sets: Vec<_> = later.iter().map(|_| Vec::new()).collect();
    nodes.into_iter().zip(later).for_each(|(node, last)| sets[last].push(node));
    sets.retain(|set| !set.is_empty());
    sets
}
