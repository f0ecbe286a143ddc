//! Cuts a graph down to what some of its values need.

use std::collections::{HashMap, HashSet};

use tensor_core::Result;

use super::{GraphProto, NodeProto, ValueInfoProto};
use crate::error::{brief, ensure};

impl GraphProto {
    /// Makes these values the outputs, and drops the nodes, initializers and inputs that they do not depend on.
    pub fn extract(&mut self, outputs: &[String]) -> Result<()> {
        ensure!(!outputs.is_empty(), InvalidArgument, "no output is asked for");
        let written = self.nodes.iter().enumerate().flat_map(|(at, node)| node.outputs.iter().map(move |y| (&**y, at)));
        let writers: HashMap<&str, usize> = written.collect();
        for name in outputs {
            let mut given =
                self.inputs.iter().map(|input| &input.name).chain(self.initializers.iter().map(|w| &w.name));
            let exists = !name.is_empty() && (writers.contains_key(&**name) || given.any(|own| own == name));
            ensure!(exists, InvalidArgument, "the graph has no value `{}`", brief(name));
        }

        let (mut needed, mut is_kept) = (HashSet::new(), vec![false; self.nodes.len()]);
        let mut pending: Vec<&str> = outputs.iter().map(|name| &**name).collect();
        while let Some(name) = pending.pop() {
            if !name.is_empty()
                && needed.insert(name.to_owned())
                && let Some(&writer) = writers.get(name)
                && !std::mem::replace(&mut is_kept[writer], true)
            {
                pending.extend(self.nodes[writer].reads());
            }
        }

        let mut is_kept = is_kept.into_iter();
        self.nodes.retain(|_| is_kept.next() == Some(true));
        self.initializers.retain(|initializer| needed.contains(&initializer.name));
        self.inputs.retain(|input| needed.contains(&input.name));
        let output = |name: &String| {
            let declared = self.outputs.iter().chain(&self.inputs).find(|info| info.name == *name);
            declared.cloned().unwrap_or_else(|| ValueInfoProto { name: name.clone(), ..ValueInfoProto::default() })
        };
        self.outputs = outputs.iter().map(output).collect();
        Ok(())
    }
}

impl NodeProto {
    /// Its inputs, and the names that its graphs take from around it.
    fn reads(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.inputs.iter().map(|name| &**name).collect();
        for graph in self.graphs() {
            let given = graph.inputs.iter().map(|input| &input.name).chain(graph.initializers.iter().map(|w| &w.name));
            let own: HashSet<&str> = given.chain(graph.nodes.iter().flat_map(|n| &n.outputs)).map(|y| &**y).collect();
            let read = graph.nodes.iter().flat_map(NodeProto::reads).chain(graph.outputs.iter().map(|y| &*y.name));
            names.extend(read.filter(|name| !own.contains(name)));
        }
        names
    }
}
