//! A graph in the form that runs: a list of steps over a frame of slots, each emptied after its last use.

use std::ops::Range;

use tensor_core::{DType, ErrorKind, Result, Tensor, autocast};

use super::prelude::Prelude;
use super::{Args, Item, Run};
use crate::error::{brief, ensure};
use crate::graph::{Graph, Node, Origin, Slot};
use crate::ops::Kernel;

pub struct Program {
    /// The frame as a run finds it, with the constants in place.
    initial: Vec<Item>,
    weights: Vec<(Slot, usize)>,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    preludes: Vec<Prelude>,
    steps: Vec<Step>,
}

pub struct Step {
    operator: &'static str,
    name: String,
    inputs: Vec<Option<Slot>>,
    outputs: Vec<Option<Slot>>,
    kernel: Kernel,
    bodies: Vec<(Program, Range<usize>)>,
    plain: Vec<Step>,
    /// The slots that no later step reads.
    dead: Vec<Slot>,
}

impl Program {
    pub fn new(graph: Graph, has_prelude: bool) -> Program {
        let is_fixed = graph.fixed_slots();
        let Graph { origins, inputs, outputs, nodes } = graph;
        let is_early = |node: &Node| has_prelude && node.writes().any(|slot| is_fixed[slot]);
        let (early, late): (Vec<_>, Vec<_>) = nodes.into_iter().partition(is_early);

        let mut is_needed = vec![false; origins.len()];
        outputs.iter().for_each(|&slot| is_needed[slot] = true);
        let steps = Step::list(late, &mut is_needed, has_prelude);
        let preludes = Prelude::list(early, &origins, &mut is_needed);

        let (mut initial, mut weights) = (vec![Item::Absent; origins.len()], Vec::new());
        for (slot, origin) in origins.into_iter().enumerate().filter(|&(slot, _)| is_needed[slot]) {
            match origin {
                Origin::Constant(host) => initial[slot] = Item::Host(host),
                Origin::Weight(index) => weights.push((slot, index)),
                Origin::Computed => {}
            }
        }
        Program { initial, weights, inputs, outputs, preludes, steps }
    }

    pub fn run(&self, inputs: impl Iterator<Item = Item>, run: &Run<'_>) -> Result<Vec<Item>> {
        let mut frame = self.initial.clone();
        for &(slot, index) in &self.weights {
            frame[slot] = Item::Tensor(run.weights[index].tensor()?);
        }
        self.inputs.iter().zip(inputs).for_each(|(&slot, input)| frame[slot] = input);
        if !self.preludes.is_empty() {
            // What is kept must not depend on the precision of the run that happened to come first.
            autocast(DType::F32, || self.preludes.iter().try_for_each(|prelude| prelude.run(&mut frame, run)))?;
        }
        self.steps.iter().try_for_each(|step| step.run(&mut frame, run))?;
        Ok(self.outputs.iter().map(|&slot| frame[slot].clone()).collect())
    }
}

impl Step {
    /// `is_needed` marks the slots that are read after these nodes, and then also those that they read.
    pub fn list(nodes: Vec<Node>, is_needed: &mut [bool], has_prelude: bool) -> Vec<Step> {
        let mut steps = Vec::with_capacity(nodes.len());
        for node in nodes.into_iter().rev() {
            let touched = node.writes().chain(node.reads()).chain(node.plain.iter().flat_map(Node::writes));
            let dead = touched.filter(|&slot| !std::mem::replace(&mut is_needed[slot], true)).collect();
            let Node { operator, name, inputs, outputs, kernel, bodies, plain, .. } = node;
            let bodies =
                bodies.into_iter().map(|body| (Program::new(body.graph, has_prelude), body.captures)).collect();
            let plain = Step::list(plain, is_needed, has_prelude);
            steps.push(Step { operator, name, inputs, outputs, kernel, bodies, plain, dead });
        }
        steps.reverse();
        steps
    }

    pub fn run(&self, frame: &mut [Item], run: &Run<'_>) -> Result<()> {
        let Some(profile) = run.profile else { return self.compute(frame, run) };
        profile.time(self.operator, || {
            self.compute(frame, run)?;
            let mut results = self.outputs.iter().flatten().flat_map(|&slot| frame[slot].tensors());
            results.try_for_each(Tensor::evaluate)?;
            run.device.synchronize()
        })
    }

    fn compute(&self, frame: &mut [Item], run: &Run<'_>) -> Result<()> {
        let args = Args { frame, slots: &self.inputs, bodies: &self.bodies, run: Some(run) };
        let results = (self.kernel)(&args).and_then(|results| {
            let (count, wanted) =
                (results.0.len(), self.outputs.iter().rposition(Option::is_some).map_or(0, |i| i + 1));
            ensure!(count >= wanted || !self.plain.is_empty(), Shape, "it gives {count} outputs, not {wanted}");
            Ok(results.0)
        });
        match results {
            Ok(results) if results.is_empty() => self.plain.iter().try_for_each(|step| step.run(frame, run))?,
            Ok(results) => {
                for (slot, result) in self.outputs.iter().zip(results) {
                    slot.iter().for_each(|&slot| frame[slot] = result.clone());
                }
            }
            // The nodes of the file tell better which of them is at fault.
            Err(error) if !self.plain.is_empty() && matches!(error.kind(), ErrorKind::Shape | ErrorKind::DType) => {
                self.plain.iter().try_for_each(|step| step.run(frame, run))?;
            }
            Err(error) => {
                return Err(error.context(format_args!("node `{}` ({})", brief(&self.name), self.operator)));
            }
        }
        self.dead.iter().for_each(|&slot| frame[slot] = Item::Absent);
        Ok(())
    }
}
