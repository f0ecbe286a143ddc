//! What an operator is told of its node at load. An attribute that it does not ask for is refused.

use std::cell::Cell;
use std::collections::BTreeMap;

use tensor_core::{DType, Result};

use crate::error::{bail, brief, ensure, error};
use crate::file::dtype_of;
use crate::limits;
use crate::run::Host;

#[derive(Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Host),
    Body(BodySignature),
    Other,
}

#[derive(Clone, Debug)]
pub struct BodySignature {
    /// Among the node's bodies.
    pub index: usize,
    pub inputs: usize,
    /// The declared dtype and shape of each, with 0 for a size that varies.
    pub outputs: Vec<(Option<DType>, Vec<usize>)>,
}

#[derive(Default)]
pub struct Spec {
    /// The version of the node's domain.
    pub opset: i64,
    /// Which of the inputs are given.
    pub inputs: Vec<bool>,
    /// Which of the outputs are asked for.
    pub outputs: Vec<bool>,
    /// Whether the first input is a tensor of 4-bit integers, which is read as one of 8.
    pub has_widened_input: bool,
    /// Which of the model's seeded random streams is this node's, if it has a seed.
    pub own_stream: Option<usize>,
    /// Each with whether it has been read.
    attributes: BTreeMap<String, (Attribute, Cell<bool>)>,
}

/// Defines a method that gives an attribute of one kind, or `None` if the node lacks it.
macro_rules! getters {
    ($($name:ident -> $Type:ty, $kind:literal: $pattern:pat => $value:expr;)+) => {$(
        pub fn $name(&self, name: &str) -> Result<Option<$Type>> {
            match self.read(name) {
                None => Ok(None),
                Some($pattern) => Ok(Some($value)),
                Some(_) => bail!(Format, "the attribute `{name}` must be {}", $kind),
            }
        }
    )+};
}

impl Spec {
    pub fn new(opset: i64, inputs: Vec<bool>, outputs: Vec<bool>) -> Spec {
        Spec { opset, inputs, outputs, ..Spec::default() }
    }

    pub fn insert(&mut self, name: &str, attribute: Attribute) {
        self.attributes.insert(name.to_owned(), (attribute, Cell::new(false)));
    }

    /// Equal for two nodes of one operator only if they do the same.
    pub fn identity(&self) -> String {
        format!("{} {:?} {:?}", self.opset, self.outputs, self.attributes)
    }

    pub fn unread(&self) -> impl Iterator<Item = &str> {
        self.attributes.iter().filter(|(_, (_, is_read))| !is_read.get()).map(|(name, _)| &**name)
    }

    fn read(&self, name: &str) -> Option<&Attribute> {
        let (attribute, is_read) = self.attributes.get(name)?;
        is_read.set(true);
        Some(attribute)
    }

    /// For attributes that cannot change the answer, such as hints, or settings for dtypes that are refused.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.read(name);
        }
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.inputs.get(index) == Some(&true)
    }

    pub fn wants_output(&self, index: usize) -> bool {
        self.outputs.get(index) == Some(&true)
    }

    getters! {
        int -> i64, "an integer": Attribute::Int(value) => *value;
        float -> f64, "a float": Attribute::Float(value) => (*value).into();
        text -> &str, "a string": Attribute::Text(text) => text;
        ints -> Vec<i64>, "a list of integers": Attribute::Ints(values) => values.clone();
        floats -> Vec<f64>, "a list of floats": Attribute::Floats(values) => values.iter().map(|&v| v.into()).collect();
        texts -> &[String], "a list of strings": Attribute::Texts(texts) => texts;
        tensor -> Host, "a small tensor": Attribute::Tensor(host) => host.clone();
        body -> BodySignature, "a graph": Attribute::Body(body) => body.clone();
    }

    /// What one of the other methods gives, as an error if the node lacks it.
    pub fn required<'a, T>(&'a self, name: &str, get: fn(&'a Spec, &str) -> Result<Option<T>>) -> Result<T> {
        get(self, name)?.ok_or_else(|| error!(Format, "the attribute `{name}` is missing"))
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.int(name)?.unwrap_or(default))
    }

    /// The default is an `f32`, as it would be in the file.
    pub fn float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default.into()))
    }

    /// An integer that is 0 by default.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int_or(name, 0)? != 0)
    }

    /// A positive integer.
    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.map(|value| size(name, value, 1)).transpose()
    }

    /// Integers, none below `least`.
    pub fn sizes(&self, name: &str, least: usize) -> Result<Option<Vec<usize>>> {
        self.ints(name)?.map(|values| values.into_iter().map(|value| size(name, value, least)).collect()).transpose()
    }

    /// The number 0 counts as no dtype.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.int(name)?.filter(|&number| number != 0).map(dtype_of).transpose()
    }

    /// The meaning of a word. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.text(name)?.unwrap_or(choices[0].0);
        let choice = choices.iter().find(|(known, _)| *known == word).map(|&(_, meaning)| meaning);
        choice.ok_or_else(|| error!(Unsupported, "{name} = {}", brief(word)))
    }

    /// Refuses an integer that does not have its default value.
    pub fn only(&self, name: &str, default: i64) -> Result<()> {
        let value = self.int_or(name, default)?;
        ensure!(value == default, Unsupported, "{name} = {value}");
        Ok(())
    }
}

fn size(name: &str, value: i64, least: usize) -> Result<usize> {
    let size = usize::try_from(value).ok().filter(|size| (least..=limits::SIZE_ATTRIBUTE).contains(size));
    size.ok_or_else(|| error!(Format, "{value} is outside {least}..={}, in `{name}`", limits::SIZE_ATTRIBUTE))
}
