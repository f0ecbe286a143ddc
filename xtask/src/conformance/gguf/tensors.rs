//! The task `tensors`: a file's listing, and the decoding, product and encoding of each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use tensor_core::{DType, Device, Result, StateDict, Tensor};
use tensor_io::{GgufArray, GgufValue, Reader};

use super::{Outcome, description, require};

/// By how much an encoder's error may exceed GGML's.
const ERROR_RATIO: f64 = 1.05;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Description {
    error: bool,
    metadata: BTreeMap<String, Value>,
    tensors: BTreeMap<String, Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    r#type: String,
    shape: Vec<usize>,
    product: bool,
    rms_error: Option<f64>,
    optional: bool,
}

pub fn check(folder: &Path, file: &Path, device: &Device) -> Outcome {
    let Description { error, metadata, tensors } = description(folder)?;
    if error {
        require(file.is_file(), || format!("{} is missing", file.display()))?;
        return require(tensor_io::load(file, device).is_err(), || "the damaged file is not refused".into());
    }
    let reader = Reader::open(file)?;
    let found = reader.gguf_metadata().ok_or("it is not taken for GGUF".to_owned())?;
    require(found.keys().eq(metadata.keys()), || format!("the keys are {:?}", found.keys()))?;
    for (key, value) in found {
        require(spelled(value) == metadata[key], || format!("{key} is {}, not {}", spelled(value), metadata[key]))?;
    }
    let names: BTreeSet<_> = reader.tensors().map(|entry| entry.0).chain(reader.unreadable().map(|e| e.0)).collect();
    require(names.iter().eq(tensors.keys()), || format!("the tensors are {names:?}"))?;
    if tensors.is_empty() {
        return Ok(());
    }
    // The answers stay on the CPU, since not every device has f64.
    let answers = tensor_io::load(folder.join("case.safetensors"), &tensor_tests::open_device("cpu")?)?;
    tensors.iter().try_for_each(|(name, listed)| match reader.read(name, device) {
        Err(error) if listed.optional && error.to_string().contains(&listed.r#type) => Ok(()),
        tensor => check_tensor(name, &tensor?, listed, &answers),
    })
}

fn check_tensor(name: &str, tensor: &Tensor, listed: &Listed, answers: &StateDict) -> Outcome {
    let answer = |what: &str| answers.require(&format!("{name}.{what}"));
    let kind = tensor.quantization().map_or(tensor.dtype().name().to_uppercase(), |kind| kind.to_string());
    let is_listed = kind == listed.r#type && tensor.dims() == listed.shape;
    require(is_listed, || format!("{name} is {kind}{}", tensor.shape()))?;
    check_near(&format!("{name}.decoded"), &values(tensor)?, &values(answer("decoded")?)?, |_| 0.0)?;

    if listed.product {
        let input = answer("input")?.to_device(tensor.device())?.cast(tensor.dtype())?;
        let (wanted, atol) = (values(answer("product")?)?, values(answer("atol")?)?);
        let rows = input.split(1, 0)?.iter().map(|row| row.linear(tensor, None)).collect::<Result<Vec<_>>>()?;
        for (way, got) in [("at once", input.linear(tensor, None)?), ("row by row", Tensor::cat(&rows, 0)?)] {
            check_near(&format!("{name}.product, {way}"), &values(&got)?, &wanted, |index| atol[index])?;
        }
    }
    if let Some(reference) = listed.rms_error {
        let source = answer("source")?.to_device(tensor.device())?;
        let stored = tensor.quantization().map_or_else(|| source.cast(tensor.dtype()), |kind| source.quantize(kind))?;
        let squares = values(&stored)?.into_iter().zip(values(&source)?).map(|(got, wanted)| (got - wanted).powi(2));
        let error = (squares.sum::<f64>() / source.numel() as f64).sqrt();
        require(error <= ERROR_RATIO * reference, || format!("{name}: the RMS error is {error}, not {reference}"))?;
    }
    Ok(())
}

fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.dequantize()?.to_device(&tensor_tests::open_device("cpu")?)?.cast(DType::F64)?.to_vec()
}

fn check_near(what: &str, got: &[f64], wanted: &[f64], tolerance: impl Fn(usize) -> f64) -> Outcome {
    require(got.len() == wanted.len(), || format!("{what} has {} elements, not {}", got.len(), wanted.len()))?;
    got.iter().zip(wanted).enumerate().try_for_each(|(index, (got, wanted))| {
        let is_near = got == wanted || (got - wanted).abs() <= tolerance(index);
        require(is_near, || format!("{what}: element {index} is {got}, not {wanted}"))
    })
}

/// Defines functions that write a value as `case.json` does.
macro_rules! spellings {
    ($($Variant:ident)+) => {
        fn spelled(value: &GgufValue) -> Value {
            match value {
                $(GgufValue::$Variant(one) => json!({"type": stringify!($Variant).to_lowercase(), "value": one}),)+
                GgufValue::Array(array) => spelled_array(array),
                _ => Value::Null,
            }
        }

        fn spelled_array(array: &GgufArray) -> Value {
            let (of, items) = match array {
                $(GgufArray::$Variant(items) => (stringify!($Variant), json!(items)),)+
                GgufArray::Array(arrays) => ("array", arrays.iter().map(spelled_array).collect()),
                _ => return Value::Null,
            };
            json!({"type": "array", "of": of.to_lowercase(), "value": items})
        }
    };
}

spellings!(U8 I8 U16 I16 U32 I32 U64 I64 F32 F64 Bool String);
