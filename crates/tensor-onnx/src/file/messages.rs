//! The messages of `onnx.proto`, with the fields that bear on a model's answers. The numbers are that file's.

use std::collections::BTreeMap;
use std::ops::Range;

use tensor_core::Result;

use super::wire::{Field, Wire};
use crate::Dim;
use crate::error::{bail, ensure};
use crate::limits::saturated_size;

/// The version of each domain. The default domain is "".
pub type Opsets = BTreeMap<String, i64>;

#[derive(Default)]
pub struct ModelProto {
    /// Its name and its version.
    pub producer: [String; 2],
    pub opsets: Opsets,
    pub graph: GraphProto,
    pub metadata: BTreeMap<String, String>,
    pub functions: Vec<FunctionProto>,
}

#[derive(Default)]
pub struct GraphProto {
    pub nodes: Vec<NodeProto>,
    pub initializers: Vec<TensorProto>,
    pub has_sparse_initializers: bool,
    pub inputs: Vec<ValueInfoProto>,
    pub outputs: Vec<ValueInfoProto>,
}

#[derive(Default)]
pub struct NodeProto {
    pub name: String,
    pub domain: String,
    pub operator: String,
    pub overload: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, AttributeValue)>,
}

pub enum AttributeValue {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Box<TensorProto>),
    Graph(Box<GraphProto>),
    /// In a function: the attribute of that name at the call.
    Reference(String),
    /// A type, a sparse tensor, or a list of tensors or graphs.
    Other,
}

#[derive(Default)]
pub struct FunctionProto {
    pub name: String,
    pub domain: String,
    pub overload: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub defaults: Vec<(String, AttributeValue)>,
    pub nodes: Vec<NodeProto>,
    pub opsets: Opsets,
}

#[derive(Default)]
pub struct TensorProto {
    pub name: String,
    pub dims: Vec<i64>,
    pub data_type: i64,
    /// Where the elements are in the file, if they are stored as bytes.
    pub raw: Option<Range<u64>>,
    pub floats: Vec<u8>,
    pub ints: Vec<i64>,
    pub is_external: bool,
    pub external: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub struct ValueInfoProto {
    pub name: String,
    /// 0 if it is not declared.
    pub data_type: i64,
    pub dims: Option<Vec<Dim>>,
    pub is_tensor: bool,
    pub is_sequence: bool,
    pub is_optional: bool,
    /// What it is, if it is no tensor, sequence of tensors, or optional one of those.
    pub unsupported: Option<&'static str>,
}

/// Defines `decode` from a table of field numbers. Other fields are skipped, as protobuf has it.
macro_rules! decoder {
    ($Message:ident, |$message:ident, $wire:ident, $field:ident| { $($number:pat => $action:expr),+ $(,)? }) => {
        impl $Message {
            fn read(wire: &mut Wire<'_>, field: Field) -> Result<$Message> {
                let mut $message = $Message::default();
                wire.message(field, |$wire, number, $field| {
                    match number {
                        $($number => $action,)+
                        _ => {}
                    }
                    Ok(())
                })?;
                Ok($message)
            }
        }
    };
}

decoder!(ModelProto, |model, wire, field| {
    2 => model.producer[0] = wire.text(field)?,
    3 => model.producer[1] = wire.text(field)?,
    7 => model.graph = GraphProto::read(wire, field)?,
    8 => read_opset(wire, field, &mut model.opsets)?,
    14 => read_entry(wire, field, &mut model.metadata)?,
    25 => model.functions.push(FunctionProto::read(wire, field)?),
});

decoder!(GraphProto, |graph, wire, field| {
    1 => graph.nodes.push(NodeProto::read(wire, field)?),
    5 => graph.initializers.push(TensorProto::read(wire, field)?),
    11 => graph.inputs.push(ValueInfoProto::read(wire, field)?),
    12 => graph.outputs.push(ValueInfoProto::read(wire, field)?),
    15 => graph.has_sparse_initializers = true,
});

decoder!(NodeProto, |node, wire, field| {
    1 => node.inputs.push(wire.text(field)?),
    2 => node.outputs.push(wire.text(field)?),
    3 => node.name = wire.text(field)?,
    4 => node.operator = wire.text(field)?,
    5 => node.attributes.push(read_attribute(wire, field)?),
    7 => node.domain = read_domain(wire, field)?,
    8 => node.overload = wire.text(field)?,
});

decoder!(FunctionProto, |function, wire, field| {
    1 => function.name = wire.text(field)?,
    4 => function.inputs.push(wire.text(field)?),
    5 => function.outputs.push(wire.text(field)?),
    7 => function.nodes.push(NodeProto::read(wire, field)?),
    9 => read_opset(wire, field, &mut function.opsets)?,
    10 => function.domain = read_domain(wire, field)?,
    11 => function.defaults.push(read_attribute(wire, field)?),
    13 => function.overload = wire.text(field)?,
});

decoder!(TensorProto, |tensor, wire, field| {
    1 => wire.ints(field, &mut tensor.dims)?,
    2 => tensor.data_type = field.int()?,
    4 | 10 => wire.floats(field, &mut tensor.floats)?,
    5 | 7 | 11 => wire.ints(field, &mut tensor.ints)?,
    8 => tensor.name = wire.text(field)?,
    9 => tensor.raw = Some(field.span()?),
    13 => read_entry(wire, field, &mut tensor.external)?,
    14 => tensor.is_external = field.int()? == 1,
});

decoder!(ValueInfoProto, |info, wire, field| {
    1 => info.name = wire.text(field)?,
    2 => info.read_type(wire, field)?,
});

impl ModelProto {
    pub(super) fn decode(wire: &mut Wire<'_>) -> Result<ModelProto> {
        let model = ModelProto::read(wire, wire.whole())?;
        ensure!(!model.graph.outputs.is_empty(), Format, "it has no graph with an output");
        ensure!(!model.opsets.is_empty(), Format, "it names no opset, so it may be cut short");
        Ok(model)
    }

    /// The nodes of the graph, of the functions, and of every graph inside those.
    pub fn all_nodes(&self) -> impl Iterator<Item = &NodeProto> {
        let mut pending: Vec<_> = self.functions.iter().flat_map(|function| &function.nodes).collect();
        pending.extend(&self.graph.nodes);
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.graphs().flat_map(|graph| &graph.nodes));
            Some(node)
        })
    }
}

impl NodeProto {
    /// The operator, after its domain unless that is the default.
    pub fn qualified_name(&self) -> String {
        if self.domain.is_empty() { self.operator.clone() } else { format!("{}.{}", self.domain, self.operator) }
    }

    pub fn graphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attributes.iter().filter_map(|(_, value)| match value {
            AttributeValue::Graph(graph) => Some(&**graph),
            _ => None,
        })
    }
}

impl ValueInfoProto {
    fn read_type(&mut self, wire: &mut Wire<'_>, field: Field) -> Result<()> {
        wire.message(field, |wire, number, field| {
            match number {
                1 => return self.read_tensor_type(wire, field),
                4 | 9 if self.is_sequence => self.unsupported = Some("nested sequences"),
                4 | 9 => {
                    *if number == 4 { &mut self.is_sequence } else { &mut self.is_optional } = true;
                    return wire.message(field, |wire, number, field| match number {
                        1 => self.read_type(wire, field),
                        _ => Ok(()),
                    });
                }
                5 => self.unsupported = Some("maps"),
                7 => self.unsupported = Some("opaque types"),
                8 => self.unsupported = Some("sparse tensors"),
                _ => {}
            }
            Ok(())
        })
    }

    fn read_tensor_type(&mut self, wire: &mut Wire<'_>, field: Field) -> Result<()> {
        self.is_tensor = true;
        wire.message(field, |wire, number, field| match number {
            1 => field.int().map(|data_type| self.data_type = data_type),
            2 => {
                let dims = self.dims.insert(Vec::new());
                wire.message(field, |wire, _, field| read_dim(wire, field).map(|dim| dims.push(dim)))
            }
            _ => Ok(()),
        })
    }
}

fn read_dim(wire: &mut Wire<'_>, field: Field) -> Result<Dim> {
    let mut dim = Dim::Unknown;
    wire.message(field, |wire, number, field| {
        match number {
            // Some exporters write -1 for a size that varies.
            1 => {
                dim = Some(field.int()?).filter(|&size| size >= 0).map(saturated_size).map_or(Dim::Unknown, Dim::Fixed)
            }
            2 => dim = Some(wire.text(field)?).filter(|name| !name.is_empty()).map_or(Dim::Unknown, Dim::Named),
            _ => {}
        }
        Ok(())
    })?;
    Ok(dim)
}

fn read_domain(wire: &mut Wire<'_>, field: Field) -> Result<String> {
    Ok(Some(wire.text(field)?).filter(|domain| domain != "ai.onnx").unwrap_or_default())
}

fn read_opset(wire: &mut Wire<'_>, field: Field, opsets: &mut Opsets) -> Result<()> {
    let (mut domain, mut version) = (String::new(), 0);
    wire.message(field, |wire, number, field| match number {
        1 => read_domain(wire, field).map(|text| domain = text),
        2 => field.int().map(|value| version = value),
        _ => Ok(()),
    })?;
    // Nodes bind to the highest version that is imported.
    opsets.entry(domain).and_modify(|known| *known = version.max(*known)).or_insert(version);
    Ok(())
}

fn read_entry(wire: &mut Wire<'_>, field: Field, entries: &mut BTreeMap<String, String>) -> Result<()> {
    let (mut key, mut value) = (String::new(), String::new());
    wire.message(field, |wire, number, field| match number {
        1 => wire.text(field).map(|text| key = text),
        2 => wire.text(field).map(|text| value = text),
        _ => Ok(()),
    })?;
    entries.insert(key, value);
    Ok(())
}

/// An attribute as it is stored: a field for each kind of value, and the number of the kind that counts.
#[derive(Default)]
struct AttributeProto {
    name: String,
    kind: i64,
    reference: String,
    int: i64,
    text: String,
    ints: Vec<i64>,
    floats: Vec<u8>,
    texts: Vec<String>,
    message: Option<AttributeValue>,
}

decoder!(AttributeProto, |attribute, wire, field| {
    1 => attribute.name = wire.text(field)?,
    2 | 7 => wire.floats(field, &mut attribute.floats)?,
    3 => attribute.int = field.int()?,
    4 => attribute.text = wire.text(field)?,
    5 => attribute.message = Some(AttributeValue::Tensor(Box::new(TensorProto::read(wire, field)?))),
    6 => attribute.message = Some(AttributeValue::Graph(Box::new(GraphProto::read(wire, field)?))),
    8 => wire.ints(field, &mut attribute.ints)?,
    9 => attribute.texts.push(wire.text(field)?),
    20 => attribute.kind = field.int()?,
    21 => attribute.reference = wire.text(field)?,
});

fn read_attribute(wire: &mut Wire<'_>, field: Field) -> Result<(String, AttributeValue)> {
    let attribute = AttributeProto::read(wire, field)?;
    let mut floats = attribute.floats.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    let value = match (attribute.kind, attribute.message) {
        _ if !attribute.reference.is_empty() => AttributeValue::Reference(attribute.reference),
        (0, _) => bail!(Format, "an attribute has no type"),
        (1, _) => AttributeValue::Float(floats.next_back().unwrap_or(0.0)),
        (2, _) => AttributeValue::Int(attribute.int),
        (3, _) => AttributeValue::Text(attribute.text),
        (4 | 5, Some(message)) => message,
        (6, _) => AttributeValue::Floats(floats.collect()),
        (7, _) => AttributeValue::Ints(attribute.ints),
        (8, _) => AttributeValue::Texts(attribute.texts),
        _ => AttributeValue::Other,
    };
    Ok((attribute.name, value))
}
