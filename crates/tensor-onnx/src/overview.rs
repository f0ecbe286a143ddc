//! A summary of a file, for which no weight is read.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;

use tensor_core::Result;

use crate::error::{brief, listed};
use crate::file::{GraphProto, TensorProto};
use crate::{ValueInfo, file, graph};

/// What a file holds, for printing: its inputs, outputs, weights, operators and metadata, and what keeps it from
/// loading, if anything does. `{:#}` prints the nodes of its graph instead, with the names of their values and weights.
#[doc = example!(
    "let overview = Overview::read(path)?;",
    "assert!(overview.to_string().contains(\"input x: f32[batch, 2]\"));",
    "assert!(format!(\"{overview:#}\").starts_with(\"product = MatMul(x, weight: f32[2, 2])\"));",
)]
#[derive(Clone, Debug)]
pub struct Overview {
    lines: Vec<String>,
    nodes: Vec<String>,
}

impl Overview {
    /// Reads the graph of the file at `path`.
    pub fn read(path: impl AsRef<Path>) -> Result<Overview> {
        let path = path.as_ref();
        let (model, mut source) = file::open(path).map_err(|error| error.context(path.display()))?;
        let mut lines = Vec::new();
        let producer = model.producer.join(" ");
        if !producer.trim().is_empty() {
            lines.push(format!("producer {}", brief(producer.trim())));
        }
        for (domain, version) in &model.opsets {
            lines.push(format!("opset {} {version}", brief(if domain.is_empty() { "ai.onnx" } else { domain })));
        }
        lines.extend(ValueInfo::of_inputs(&model.graph).iter().map(|input| format!("input {}", brief(input))));
        lines.extend(model.graph.outputs.iter().map(|output| format!("output {}", brief(ValueInfo::new(output)))));

        let mut weights = BTreeMap::<_, (usize, usize)>::new();
        let graphs = model.all_nodes().flat_map(|node| node.graphs()).chain([&model.graph]);
        for weight in graphs.flat_map(|graph| &graph.initializers) {
            let (tensors, elements) = weights.entry(dtype_name(weight)).or_default();
            *tensors += 1;
            *elements = elements.saturating_add(weight.shape().map_or(0, |dims| dims.iter().product()));
        }
        for (dtype, (tensors, elements)) in weights {
            lines.push(format!("weights {dtype}: {elements} elements in {tensors} tensors"));
        }

        let mut operators = BTreeMap::<_, usize>::new();
        model.all_nodes().for_each(|node| *operators.entry(node.qualified_name()).or_default() += 1);
        lines.extend(operators.iter().map(|(name, count)| format!("operator {}: {count}", brief(name))));
        lines.extend(model.metadata.iter().map(|(key, value)| format!("metadata {key:?} = {:?}", brief(value))));
        lines.extend(graph::lower(&model, &mut source).err().map(|error| format!("cannot be loaded: {error}")));
        Ok(Overview { lines, nodes: node_lines(&model.graph) })
    }
}

fn dtype_name(weight: &TensorProto) -> &'static str {
    if weight.has_four_bits() { "4-bit" } else { weight.dtype().map_or("other", |dtype| dtype.name()) }
}

fn node_lines(graph: &GraphProto) -> Vec<String> {
    /// As many inputs as an operator with weights has.
    const SHOWN: usize = 12;
    let described =
        |weight: &TensorProto| brief(format_args!("{}: {}{:?}", weight.name, dtype_name(weight), weight.dims));
    let weights: HashMap<_, _> = graph.initializers.iter().map(|weight| (&weight.name, described(weight))).collect();
    let lines = graph.nodes.iter().map(|node| {
        let inputs = listed(node.inputs.iter().map(|name| weights.get(name).unwrap_or(name)), SHOWN);
        format!("{} = {}({inputs})", listed(&node.outputs, SHOWN), brief(node.qualified_name()))
    });
    lines.collect()
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = if f.alternate() { &self.nodes } else { &self.lines };
        f.write_str(&lines.join("\n"))
    }
}
