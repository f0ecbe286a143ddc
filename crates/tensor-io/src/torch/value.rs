//! A parsed pickle, and typed access to its values.

use tensor_core::internal::{bail, ensure};
use tensor_core::{Error, ErrorKind, Result};

use crate::limits;

/// A position in [`Pickle::values`]. Values refer to each other by these, so cycles and depth cost nothing.
pub type Id = usize;

pub struct Pickle {
    pub values: Vec<Value>,
    pub root: Id,
}

pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    HugeInt,
    Float(f64),
    /// UTF-8, unchecked.
    Text(Vec<u8>),
    /// Bytes, or a string of Python 2.
    Bytes(Vec<u8>),
    /// A class or a function, as `module.name`.
    Global(String),
    /// A list, a tuple or a set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A reference to something outside the pickle: for PyTorch, a storage.
    Persistent(Id),
    Object(Box<Object>),
}

/// A call, and whatever was later put into its result.
pub struct Object {
    pub callee: Id,
    pub arguments: Id,
    /// The arguments go to `__new__`, as the fields of a named tuple do.
    pub is_new: bool,
    /// What was appended to it.
    pub items: Vec<Id>,
    /// The keys and values that were set in it, in turn.
    pub entries: Vec<Id>,
    pub state: Option<Id>,
}

impl Object {
    pub fn new(callee: Id, arguments: Id, is_new: bool) -> Object {
        Object { callee, arguments, is_new, items: Vec::new(), entries: Vec::new(), state: None }
    }
}

impl Value {
    /// The values that this one refers to.
    pub fn children(&self) -> impl Iterator<Item = Id> {
        let (call, lists): (_, [&[Id]; 2]) = match self {
            Value::Sequence(ids) | Value::Dict(ids) => ([None; 3], [ids, &[]]),
            Value::Object(object) => {
                ([Some(object.callee), Some(object.arguments), object.state], [&object.items, &object.entries])
            }
            _ => ([None; 3], [&[], &[]]),
        };
        call.into_iter().flatten().chain(lists.into_iter().flatten().copied())
    }
}

pub fn misdescribed() -> Error {
    Error::new(ErrorKind::Format, "the pickle describes it in a way that torch.save does not")
}

impl Pickle {
    /// The items of a sequence. Any other value has none.
    pub fn items(&self, id: Id) -> &[Id] {
        if let Value::Sequence(ids) = &self.values[id] { ids } else { &[] }
    }

    /// The keys and values of a dict. Any other value has none.
    pub fn entries(&self, id: Id) -> &[[Id; 2]] {
        if let Value::Dict(ids) = &self.values[id] { ids.as_chunks().0 } else { &[] }
    }

    pub fn string(&self, id: Id) -> Option<&[u8]> {
        if let Value::Text(bytes) | Value::Bytes(bytes) = &self.values[id] { Some(bytes) } else { None }
    }

    /// A string that is one of a format's own words, or a key of a storage.
    pub fn word(&self, id: Id) -> Option<&str> {
        const LONGEST: usize = 255;
        str::from_utf8(self.string(id).filter(|bytes| bytes.len() <= LONGEST)?).ok()
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        // The legacy container refers to the class of a module together with its source code.
        let id = match self.values[id] {
            Value::Persistent(fields) => match *self.items(fields) {
                [kind, class, ..] if self.word(kind) == Some("module") => class,
                _ => id,
            },
            _ => id,
        };
        if let Value::Global(name) = &self.values[id] { Some(name) } else { None }
    }

    /// The name of what is called to make an object, and the arguments.
    pub fn call(&self, id: Id) -> Option<(&str, &[Id])> {
        let Value::Object(object) = &self.values[id] else { return None };
        Some((self.global(object.callee)?, self.items(object.arguments)))
    }

    /// The items of an object's state, if that is a tuple.
    pub fn state(&self, id: Id) -> &[Id] {
        let Value::Object(object) = &self.values[id] else { return &[] };
        object.state.map_or(&[], |state| self.items(state))
    }

    pub fn size(&self, id: Id) -> Result<usize> {
        let Value::Int(size @ 0..) = self.values[id] else {
            bail!(Format, "its shape, strides or offset are negative or overflow")
        };
        size.try_into().map_err(|_| misdescribed())
    }

    pub fn sizes(&self, id: Id) -> Result<Vec<usize>> {
        let Value::Sequence(ids) = &self.values[id] else { return Err(misdescribed()) };
        ensure!(ids.len() <= limits::RANK, Format, "{} dimensions are over the limit of {}", ids.len(), limits::RANK);
        ids.iter().map(|&id| self.size(id)).collect()
    }
}
