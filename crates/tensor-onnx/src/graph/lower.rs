//! From a file's messages to a [`Graph`]: resolves names, inlines functions, and finds each node's operator.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tensor_core::{DType, Error, ErrorKind, Result};

use super::weights::may_be_parameter;
use super::{Attribute, Body, BodySignature, Graph, Node, Origin, Slot, Spec, StoredWeight, order, settings};
use crate::error::{bail, brief, ensure, error, listed};
use crate::file::{
    AttributeValue, FunctionProto, GraphProto, ModelProto, NodeProto, Source, TensorProto, ValueInfoProto, dtype_of,
};
use crate::run::{Host, Number};
use crate::{Dim, limits, ops};

pub struct Lowered<'m> {
    pub graph: Graph,
    /// None of them has been read.
    pub weights: Vec<StoredWeight<'m>>,
    /// Of the nodes that have a random stream of their own.
    pub seeds: Vec<u64>,
}

pub fn lower<'m>(model: &'m ModelProto, source: &mut Source<'_>) -> Result<Lowered<'m>> {
    /// More operators than any real model lacks.
    const SHOWN: usize = 64;
    let mut lowering = Lowering {
        source,
        functions: model.functions.iter().map(|f| ([&*f.domain, &f.name, &f.overload], f)).collect(),
        undecoded: undecoded_names(model),
        scopes: Vec::new(),
        weights: Vec::new(),
        weight_names: HashSet::new(),
        placed: HashMap::new(),
        widened: HashSet::new(),
        seeds: Vec::new(),
        unsupported: BTreeSet::new(),
        size: 0,
    };
    let (mut graph, _) = lowering.graph(&model.graph, &Context { opsets: &model.opsets, arguments: None, depth: 0 })?;
    let unsupported = &lowering.unsupported;
    ensure!(
        unsupported.is_empty(),
        Unsupported,
        "the model needs what is not supported: {}",
        listed(unsupported, SHOWN)
    );
    let weights = settings::separate(&mut graph, lowering.weights, lowering.source)?;
    Ok(Lowered { graph, weights, seeds: lowering.seeds })
}

/// The names that are read by anything but an operator that dequantizes them.
fn undecoded_names(model: &ModelProto) -> HashSet<&str> {
    let readers =
        model.all_nodes().filter(|node| !matches!(&*node.operator, "DequantizeLinear" | "GatherBlockQuantized"));
    let outputs = model.all_nodes().flat_map(NodeProto::graphs).chain([&model.graph]).flat_map(|graph| &graph.outputs);
    readers.flat_map(|node| &node.inputs).chain(outputs.map(|output| &output.name)).map(|name| &**name).collect()
}

/// A name is looked up again at each call of its function, so a longer one counts as several.
const NAME_BYTES: usize = 256;

struct Lowering<'m, 's, 'f> {
    source: &'s mut Source<'f>,
    functions: HashMap<[&'m str; 3], &'m FunctionProto>,
    undecoded: HashSet<&'m str>,
    /// The graph that is being built, after those around it.
    scopes: Vec<Scope<'m>>,
    weights: Vec<StoredWeight<'m>>,
    weight_names: HashSet<String>,
    /// By its address, since a function's tensors are met again at each call.
    placed: HashMap<*const TensorProto, usize>,
    /// The names of tensors of 4-bit integers.
    widened: HashSet<String>,
    seeds: Vec<u64>,
    unsupported: BTreeSet<String>,
    size: usize,
}

#[derive(Default)]
struct Scope<'m> {
    graph: Graph,
    names: Names<'m>,
    /// The slots of the graph around it that it reads.
    captured: Vec<Slot>,
}

#[derive(Default)]
struct Names<'m> {
    /// An input that the call of a function leaves out is `None`.
    slots: HashMap<&'m str, Option<Slot>>,
    /// A function sees nothing from around its call.
    is_closed: bool,
}

type Attributes<'m> = BTreeMap<&'m str, &'m AttributeValue>;

/// Where a node stands.
#[derive(Clone, Copy)]
struct Context<'m, 'c> {
    opsets: &'m BTreeMap<String, i64>,
    /// In a function, the attributes of its call.
    arguments: Option<&'c Attributes<'m>>,
    depth: usize,
}

impl<'m> Context<'m, '_> {
    fn deeper(&self) -> Result<Self> {
        let limit = limits::NESTING;
        ensure!(self.depth < limit, Format, "graphs and calls are nested deeper than the limit of {limit}");
        Ok(Context { depth: self.depth + 1, ..*self })
    }

    fn attributes(&self, node: &'m NodeProto) -> Attributes<'m> {
        let resolved = node.attributes.iter().filter_map(|(name, value)| match value {
            AttributeValue::Reference(argument) => Some((&**name, *self.arguments?.get(&**argument)?)),
            value => Some((&**name, value)),
        });
        resolved.collect()
    }
}

impl<'m> Lowering<'m, '_, '_> {
    fn scope(&mut self) -> &mut Scope<'m> {
        self.scopes.last_mut().expect("nodes are lowered inside a graph")
    }

    /// The graph, and the slots that it captures.
    fn graph(&mut self, stored: &'m GraphProto, context: &Context<'m, '_>) -> Result<(Graph, Vec<Slot>)> {
        self.grow(stored.initializers.len() + stored.inputs.len() + stored.outputs.len())?;
        self.scopes.push(Scope::default());
        if stored.has_sparse_initializers {
            bail!(Unsupported, "the model needs what is not supported: sparse tensors");
        }
        let initializers: HashSet<_> = stored.initializers.iter().map(|initializer| &initializer.name).collect();
        for info in stored.inputs.iter().chain(&stored.outputs).filter(|info| !initializers.contains(&info.name)) {
            self.unsupported.extend(info.unsupported.map(String::from));
            if info.data_type != 0 {
                self.supported(dtype_of(info.data_type))?;
            }
        }
        for initializer in &stored.initializers {
            let origin = self.place(initializer, &initializer.name, may_be_parameter(initializer))?;
            self.define(&initializer.name, origin)?;
        }
        for input in stored.inputs.iter().filter(|input| !initializers.contains(&input.name)) {
            let slot = self.define(&input.name, Origin::Computed)?;
            self.scope().graph.inputs.push(slot);
        }
        self.nodes(&stored.nodes, context)?;
        for output in &stored.outputs {
            let slot = self.resolve(&output.name)?.ok_or_else(|| error!(Format, "an output has no name"))?;
            self.scope().graph.outputs.push(slot);
        }
        let Scope { mut graph, captured, .. } = std::mem::take(self.scope());
        self.scopes.pop();
        order::sort(&mut graph)?;
        Ok((graph, captured))
    }

    /// Defines all outputs first, so that the order of the nodes does not matter.
    fn nodes(&mut self, nodes: &'m [NodeProto], context: &Context<'m, '_>) -> Result<()> {
        let is_constant = |node: &NodeProto| node.domain.is_empty() && node.operator == "Constant";
        for node in nodes {
            let names = node.inputs.iter().chain(&node.outputs).chain([&node.name]);
            self.grow(node.attributes.len() + names.map(|name| 1 + name.len() / NAME_BYTES).sum::<usize>())?;
            for name in node.outputs.iter().filter(|name| !name.is_empty()) {
                let constant = is_constant(node).then(|| self.constant(node, name, context));
                let origin = constant.transpose().map_err(|error| in_node(error, node))?;
                self.define(name, origin.unwrap_or(Origin::Computed))?;
            }
        }
        for node in nodes.iter().filter(|node| !is_constant(node)) {
            let inputs = node.inputs.iter().map(|name| self.resolve(name)).collect::<Result<_>>();
            let inputs = inputs.map_err(|error| in_node(error, node))?;
            let outputs = node.outputs.iter().map(|name| self.resolve(name)).collect::<Result<_>>()?;
            match self.functions.get(&[&*node.domain, &node.operator, &node.overload]) {
                Some(function) => self.inline(function, node, inputs, outputs, context)?,
                None => self.node(node, inputs, outputs, context)?,
            }
        }
        Ok(())
    }

    fn node(
        &mut self,
        node: &'m NodeProto,
        mut inputs: Vec<Option<Slot>>,
        outputs: Vec<Option<Slot>>,
        context: &Context<'m, '_>,
    ) -> Result<()> {
        let Some(&opset) = context.opsets.get(&node.domain) else {
            return Err(in_node(error!(Format, "the model names no opset for its domain"), node));
        };
        let given = |slots: &[Option<Slot>]| slots.iter().map(Option::is_some).collect();
        let (mut spec, mut bodies) = (Spec::new(opset, given(&inputs), given(&outputs)), Vec::new());
        spec.has_widened_input = node.inputs.first().is_some_and(|name| self.widened.contains(&**name));
        for (name, value) in context.attributes(node) {
            let attribute = if let AttributeValue::Graph(stored) = value {
                let (graph, captured) = self.graph(stored, &context.deeper()?)?;
                let declared = graph.inputs.len() - captured.len();
                bodies.push(Body { graph, captures: inputs.len()..inputs.len() + captured.len() });
                inputs.extend(captured.into_iter().map(Some));
                let outputs = stored.outputs.iter().map(declared_form).collect();
                Attribute::Body(BodySignature { index: bodies.len() - 1, inputs: declared, outputs })
            } else {
                self.attribute(value).map_err(|error| in_node(error, node))?
            };
            spec.insert(name, attribute);
        }
        if let Some(seed) = ops::own_seed(&node.operator, &spec).map_err(|error| in_node(error, node))? {
            spec.own_stream = Some(self.seeds.len());
            self.seeds.push(seed);
        }
        let built = self.supported(ops::build(&node.qualified_name(), &spec)).map_err(|error| in_node(error, node))?;
        if let Some((operator, kernel)) = built {
            let (name, is_pure) = (name_of(node).to_owned(), bodies.is_empty() && ops::is_pure(operator, &spec));
            let node = Node { operator, name, spec, inputs, outputs, kernel, bodies, plain: Vec::new(), is_pure };
            self.scope().graph.nodes.push(node);
        }
        Ok(())
    }

    fn attribute(&mut self, value: &'m AttributeValue) -> Result<Attribute> {
        /// A list takes less room than as many nodes, but a function's is copied at each call.
        const BYTES_A_NODE: usize = 64;
        let (attribute, bytes) = match value {
            &AttributeValue::Int(value) => (Attribute::Int(value), 0),
            &AttributeValue::Float(value) => (Attribute::Float(value), 0),
            AttributeValue::Text(text) => (Attribute::Text(text.clone()), text.len()),
            AttributeValue::Ints(values) => (Attribute::Ints(values.clone()), size_of_val(&values[..])),
            AttributeValue::Floats(values) => (Attribute::Floats(values.clone()), size_of_val(&values[..])),
            AttributeValue::Texts(texts) => {
                (Attribute::Texts(texts.clone()), texts.iter().map(|text| size_of_val(text) + text.len()).sum())
            }
            AttributeValue::Tensor(stored) => {
                let host = dtype_of(stored.data_type).and_then(|_| self.source.small(stored));
                (self.supported(host)?.flatten().map_or(Attribute::Other, Attribute::Tensor), 0)
            }
            _ => (Attribute::Other, 0),
        };
        self.grow(bytes / BYTES_A_NODE)?;
        Ok(attribute)
    }

    fn inline(
        &mut self,
        function: &'m FunctionProto,
        call: &'m NodeProto,
        inputs: Vec<Option<Slot>>,
        outputs: Vec<Option<Slot>>,
        context: &Context<'m, '_>,
    ) -> Result<()> {
        if inputs.len() > function.inputs.len() || outputs.len() > function.outputs.len() {
            return Err(in_node(error!(Format, "it has more inputs or outputs than its function"), call));
        }
        self.grow(function.inputs.len() + function.defaults.len())?;
        let mut arguments: Attributes = function.defaults.iter().map(|(name, value)| (&**name, value)).collect();
        arguments.extend(context.attributes(call));
        let inner = Context { opsets: &function.opsets, arguments: Some(&arguments), depth: context.deeper()?.depth };
        let slots = function.inputs.iter().map(|name| &**name).zip(inputs.into_iter().chain(std::iter::repeat(None)));
        let outer = std::mem::replace(&mut self.scope().names, Names { slots: slots.collect(), is_closed: true });
        self.nodes(&function.nodes, &inner)?;
        for (name, output) in function.outputs.iter().zip(outputs).filter(|(_, output)| output.is_some()) {
            let (operator, kernel) = ops::build("Identity", &Spec::new(1, vec![true], vec![true]))?;
            let copy = Node::new(operator, name_of(call), vec![self.resolve(name)?], vec![output], kernel);
            self.scope().graph.nodes.push(copy);
        }
        self.scope().names = outer;
        Ok(())
    }

    fn constant(&mut self, node: &'m NodeProto, output: &str, context: &Context<'m, '_>) -> Result<Origin> {
        let attributes = context.attributes(node);
        let (Some((name, value)), 1) = (attributes.first_key_value(), attributes.len()) else {
            bail!(Format, "it must have exactly one attribute")
        };
        let float = |&value: &f32| Number::Float(value.into());
        let host = match value {
            AttributeValue::Tensor(stored) => return self.place(stored, output, false),
            &&AttributeValue::Int(value) => Host::new(DType::I64, &[], [Number::Int(value)]),
            AttributeValue::Float(value) => Host::new(DType::F32, &[], [float(value)]),
            AttributeValue::Ints(values) => Host::vector(values.iter().copied()),
            AttributeValue::Floats(values) => Host::new(DType::F32, &[values.len()], values.iter().map(float)),
            _ => {
                self.unsupported.insert(format!("Constant with {}", brief(name)));
                return Ok(Origin::Computed);
            }
        };
        self.grow(host.numbers().len() / Host::CAPACITY)?;
        Ok(Origin::Constant(host))
    }

    /// Notes a tensor as a weight. `settings::separate` makes constants of the small ones that are not trained.
    fn place(&mut self, stored: &'m TensorProto, name: &str, is_parameter: bool) -> Result<Origin> {
        if let Some(&index) = self.placed.get(&std::ptr::from_ref(stored)) {
            return Ok(Origin::Weight(index));
        }
        let is_widened = stored.has_four_bits() && !self.undecoded.contains(name);
        if is_widened {
            self.widened.insert(name.to_owned());
        } else if self.supported(dtype_of(stored.data_type))?.is_none() {
            return Ok(Origin::Computed);
        }
        let mut name = name.to_owned();
        while !self.weight_names.insert(name.clone()) {
            name = format!("{name}#{}", self.weights.len());
        }
        self.placed.insert(stored, self.weights.len());
        self.weights.push(StoredWeight { name, stored, is_parameter, packing: None });
        Ok(Origin::Weight(self.weights.len() - 1))
    }

    fn define(&mut self, name: &'m str, origin: Origin) -> Result<Slot> {
        let scope = self.scope();
        let slot = scope.graph.new_slot(origin);
        ensure!(scope.names.slots.insert(name, Some(slot)).is_none(), Format, "`{}` is defined twice", brief(name));
        Ok(slot)
    }

    /// The slot of a name in the innermost graph. One from further out is passed down through each graph between.
    fn resolve(&mut self, name: &'m str) -> Result<Option<Slot>> {
        if name.is_empty() {
            return Ok(None);
        }
        let level = self.scopes.iter().rposition(|scope| scope.names.is_closed || scope.names.slots.contains_key(name));
        let Some((level, &found)) = level.and_then(|level| Some((level, self.scopes[level].names.slots.get(name)?)))
        else {
            bail!(Format, "nothing defines `{}`", brief(name))
        };
        let Some(mut slot) = found else { return Ok(None) };
        let origin = self.scopes[level].graph.origins[slot].clone();
        for scope in &mut self.scopes[level + 1..] {
            let inner = scope.graph.new_slot(origin.clone());
            if let Origin::Computed = origin {
                scope.captured.push(slot);
                scope.graph.inputs.push(inner);
            }
            scope.names.slots.insert(name, Some(inner));
            slot = inner;
        }
        Ok(Some(slot))
    }

    /// Notes what is unsupported and goes on, so that one message can name it all.
    fn supported<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.unsupported.insert(error.to_string());
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn grow(&mut self, by: usize) -> Result<()> {
        self.size += by;
        let limit = limits::GRAPH_SIZE;
        ensure!(self.size <= limit, Format, "the graph has more than the limit of {limit} nodes, edges and attributes");
        Ok(())
    }
}

fn declared_form(info: &ValueInfoProto) -> (Option<DType>, Vec<usize>) {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
    (dtype_of(info.data_type).ok(), info.dims.iter().flatten().take(Host::CAPACITY).map(size).collect())
}

/// Cut short, since a function's nodes are copied at each call.
fn name_of(node: &NodeProto) -> &str {
    const KEPT: usize = 200;
    let name = node.outputs.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
    &name[..name.floor_char_boundary(KEPT)]
}

fn in_node(error: Error, node: &NodeProto) -> Error {
    error.context(format_args!("node `{}` ({})", brief(name_of(node)), brief(&node.operator)))
}
