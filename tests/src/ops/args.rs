//! The arguments of a case, by name.
//!
//! A missing or mistyped argument panics. An `Err` would pass for the refusal that an `error` case expects.

use std::collections::BTreeMap;

use safetensors::SafeTensors;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tensor_core::{DType, Device, Scalar, Tensor};

use super::stored::{Stored, require};
use crate::Verdict;

#[derive(Deserialize)]
struct TensorArg {
    tensor: String,
    view: Option<View>,
}

#[derive(Deserialize)]
struct View {
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
}

pub struct Args<'a> {
    values: &'a Map<String, Value>,
    /// Item 1 of the list `tensors` is under `tensors.1`.
    tensors: BTreeMap<String, Tensor>,
    pub device: &'a Device,
}

impl<'a> Args<'a> {
    pub fn load(values: &'a Map<String, Value>, file: &SafeTensors, device: &'a Device) -> Result<Args<'a>, Verdict> {
        let mut args = Args { values, tensors: BTreeMap::new(), device };
        for (name, value) in values {
            match value {
                Value::Object(_) => args.load_tensor(name.clone(), value, file)?,
                Value::Array(items) => {
                    for (index, item) in items.iter().enumerate().filter(|(_, item)| item.is_object()) {
                        args.load_tensor(format!("{name}.{index}"), item, file)?;
                    }
                }
                _ if name == "dtype" => require(args.dtype(), device)?,
                _ => {}
            }
        }
        Ok(args)
    }

    fn load_tensor(&mut self, name: String, value: &Value, file: &SafeTensors) -> Result<(), Verdict> {
        let arg = TensorArg::deserialize(value).map_err(|error| format!("argument {name}: {error}"))?;
        let mut tensor = Stored::find(&arg.tensor, file, self.device)?.upload(self.device)?;
        if let Some(view) = arg.view {
            tensor = tensor.as_strided(view.shape, view.strides, view.offset)?;
        }
        self.tensors.insert(name, tensor);
        Ok(())
    }

    /// Makes a tensor argument a leaf of the graph.
    pub fn track(&mut self, name: &str) -> tensor_core::Result<()> {
        let leaf = self.tensor(name).requires_grad()?;
        self.tensors.insert(name.into(), leaf);
        Ok(())
    }

    pub fn value(&self, name: &str) -> &'a Value {
        self.values.get(name).unwrap_or_else(|| panic!("the case has no argument {name}"))
    }

    /// An integer, a bool, or a list or an option of those.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> T {
        T::deserialize(self.value(name)).unwrap_or_else(|error| panic!("argument {name}: {error}"))
    }

    /// `read`'s result, unless the argument is null.
    pub fn optional<'s, T>(&'s self, name: &str, read: impl FnOnce(&'s Self, &str) -> T) -> Option<T> {
        (!self.value(name).is_null()).then(|| read(self, name))
    }

    pub fn tensor(&self, name: &str) -> &Tensor {
        self.tensors.get(name).unwrap_or_else(|| panic!("the case has no tensor {name}"))
    }

    pub fn input(&self) -> &Tensor {
        self.tensor("input")
    }

    /// The complex numbers that the corpus stores as pairs.
    pub fn complex(&self, name: &str) -> tensor_core::Result<Tensor> {
        self.tensor(name).view_as_complex()
    }

    pub fn optional_tensor(&self, name: &str) -> Option<&Tensor> {
        self.optional(name, Args::tensor)
    }

    pub fn tensors(&self, name: &str) -> Vec<&Tensor> {
        (0..self.get::<Vec<Value>>(name).len()).map(|index| self.tensor(&format!("{name}.{index}"))).collect()
    }

    pub fn int(&self, name: &str) -> i64 {
        self.get(name)
    }

    /// A list, or one integer as a list of one.
    pub fn ints(&self, name: &str) -> Vec<i64> {
        if self.value(name).is_array() { self.get(name) } else { vec![self.int(name)] }
    }

    pub fn float(&self, name: &str) -> f64 {
        match self.value(name).as_str() {
            Some("inf") => f64::INFINITY,
            Some("-inf") => f64::NEG_INFINITY,
            Some("nan") => f64::NAN,
            _ => self.get(name),
        }
    }

    /// The spelling decides between a bool, an integer and a float.
    pub fn scalar(&self, name: &str) -> Scalar {
        match self.value(name) {
            Value::Bool(value) => (*value).into(),
            value if value.is_i64() => self.int(name).into(),
            value if value.is_u64() => self.get::<u64>(name).into(),
            _ => self.float(name).into(),
        }
    }

    pub fn text(&self, name: &str) -> &'a str {
        self.value(name).as_str().unwrap_or_else(|| panic!("argument {name} is not a string"))
    }

    /// What the string argument stands for.
    pub fn choice<T, const N: usize>(&self, name: &str, choices: [(&str, T); N]) -> T {
        let text = self.text(name);
        let found = choices.into_iter().find(|(spelling, _)| *spelling == text);
        found.unwrap_or_else(|| panic!("argument {name}: unknown value {text}")).1
    }

    pub fn dtype(&self) -> DType {
        self.text("dtype").parse().unwrap_or_else(|error| panic!("argument dtype: {error}"))
    }
}
