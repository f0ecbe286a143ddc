//! The cases of whole models: pretrained networks, and short training runs.

use std::io;
use std::path::Path;

use models::{Gpt, GptConfig};
use serde_json::Value;
use tensor_core::{DType, Device, Result, StateDict, Tensor, no_grad};
use tensor_models::{Decoder, GenerationOptions, Generator, ImageEncoder, TextEncoder, TextInputs};
use tensor_nn::optim::{AdamW, Optimizer};
use tensor_nn::{Activation, BatchNorm2d, Conv2d, Flatten, Init, Layer, Linear, MaxPool2d, Sequential, loss};
use tensor_tests::{Report, Verdict};

type Outcome<T = ()> = std::result::Result<T, Verdict>;

/// Runs the cases in `folder` that `names` lists, or all of them.
pub fn run(folder: &Path, names: &[String], device: &Device, report: &mut Report) -> io::Result<()> {
    let unreadable = |error: io::Error| io::Error::other(format!("{}: {error}", folder.display()));
    let mut names = names.to_vec();
    if names.is_empty() {
        for entry in folder.read_dir().map_err(unreadable)? {
            names.extend(entry?.file_name().to_string_lossy().strip_suffix(".json").map(String::from));
        }
        names.sort();
    }
    if names.is_empty() {
        return Err(unreadable(io::Error::other("there is no case in it")));
    }
    for name in &names {
        report.check(name, || Case::load(folder, name, device)?.check());
    }
    Ok(())
}

struct Case<'a> {
    folder: &'a Path,
    name: &'a str,
    description: Value,
    tensors: StateDict,
    device: &'a Device,
}

impl<'a> Case<'a> {
    fn load(folder: &'a Path, name: &'a str, device: &'a Device) -> Outcome<Self> {
        let path = folder.join(format!("{name}.json"));
        let read = || -> io::Result<Value> { Ok(serde_json::from_slice(&std::fs::read(&path)?)?) };
        let description = read().map_err(|error| format!("{}: {error}", path.display()))?;
        let tensors = tensor_io::load(folder.join(format!("{name}.safetensors")), device)?;
        Ok(Case { folder, name, description, tensors, device })
    }

    fn check(&self) -> Outcome {
        let Some(id) = self.description["model"].as_str() else { return self.training() };
        // A folder that is named like the case stands in for Hugging Face, on a machine without a network.
        let local = self.folder.join(self.name);
        let source = if local.is_dir() { &local } else { Path::new(id) };
        match self.description["picture"].as_str() {
            Some(picture) => self.picture(source, picture),
            None if self.tensors.get("embeddings").is_some() => self.embeddings(source),
            None => self.text(source),
        }
    }

    fn expect(&self, key: &str, got: &Tensor, tolerance: f64) -> Outcome {
        Ok(compare(got, self.tensors.require(key)?, tolerance).map_err(|reason| format!("{key}: {reason}"))?)
    }

    fn text(&self, source: &Path) -> Outcome {
        let (model, ids) = (Decoder::load(source, self.device)?, self.tensors.require("ids")?);
        self.expect("last_logits", &no_grad(|| model.forward(&ids.unsqueeze(0)?))?.select(1, -1)?.squeeze(0)?, 2e-3)?;

        let tokens = |tensor: &Tensor| tensor.cast(DType::U32)?.to_vec::<u32>();
        let wanted = tokens(self.tensors.require("greedy_ids")?)?;
        let options = GenerationOptions::new().with_max_tokens(wanted.len());
        let got = Generator::new(model).generate(tokens(ids)?, &options)?.tokens();
        if got == wanted { Ok(()) } else { Err(format!("greedy_ids: got {got:?}, not {wanted:?}").into()) }
    }

    fn embeddings(&self, source: &Path) -> Outcome {
        let (model, mask) = (TextEncoder::load(source, self.device)?, self.tensors.require("mask")?);
        let texts = TextInputs::new(self.tensors.require("ids")?).with_mask(mask);
        let sums = no_grad(|| model.hidden_states(&texts))?.mul(mask.ne(0)?.unsqueeze(-1)?)?.sum(1)?;
        self.expect("embeddings", &sums.normalize(2.0, -1, 1e-12)?, 1e-4)
    }

    fn picture(&self, source: &Path, name: &str) -> Outcome {
        // The cases take the whole picture, without the model's own crop.
        const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
        const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];
        let path = self.folder.join(name);
        let picture = image::open(&path).map_err(|error| format!("{}: {error}", path.display()))?.into_rgb8();
        let bytes = Tensor::from_slice(picture.as_raw(), [1, picture.height(), picture.width(), 3], self.device)?;
        let pixels =
            bytes.div(255.0)?.sub(Tensor::new(MEAN, self.device)?)?.div(Tensor::new(DEVIATION, self.device)?)?;
        let model = ImageEncoder::load(source, self.device)?;
        self.expect("logits", &no_grad(|| model.logits(&pixels.permute([0, 3, 1, 2])?))?.squeeze(0)?, 1e-3)
    }

    fn training(&self) -> Outcome {
        const TOLERANCE: f64 = 1e-4;
        let init = &mut Init::empty(self.device);
        let model: Box<dyn Layer> = match self.name {
            "train_cnn" => Box::new(small_cnn(init)?),
            "train_gpt" => Box::new(Gpt::new(GptConfig::new(37, 17, 32, 4, 2), init)?),
            _ => return Err(Verdict::Skipped("the runner does not have this network".into())),
        };
        model.load_state_dict(&self.tensors.nested("initial"))?;
        let (inputs, labels) = (self.tensors.require("inputs")?.unbind(0)?, self.tensors.require("labels")?.unbind(0)?);
        let losses: Vec<f64> =
            serde_json::from_value(self.description["losses"].clone()).map_err(|error| format!("losses: {error}"))?;

        let mut optimizer = AdamW::new(model.parameters()).with_lr(1e-3).with_weight_decay(0.1);
        for (step, (wanted, (input, label))) in losses.into_iter().zip(inputs.iter().zip(&labels).cycle()).enumerate() {
            let loss = loss::cross_entropy(&model.forward(input)?.flatten(0, -2)?, &label.reshape(-1)?)?;
            let got = loss.item::<f32>()?;
            if !is_near(got.into(), wanted, TOLERANCE) {
                return Err(format!("the loss of step {step} is {got}, not {wanted}").into());
            }
            optimizer.step(&loss.backward()?)?;
        }
        model.eval();
        self.expect("eval_logits", &no_grad(|| model.forward(&inputs[0]))?, TOLERANCE)
    }
}

fn small_cnn(init: &mut Init) -> Result<Sequential> {
    Ok(Sequential::new()
        .with(Conv2d::new(1, 8, 3, init)?.with_padding(1).without_bias())
        .with(BatchNorm2d::new(8, init)?)
        .with(Activation::Relu)
        .with(MaxPool2d::new(2))
        .with(Conv2d::grouped(8, 16, 3, 2, init)?.with_stride(2).without_bias())
        .with(BatchNorm2d::new(16, init)?)
        .with(Activation::LeakyRelu(0.1))
        .with(Flatten::new())
        .with(Linear::new(144, 10, init)?))
}

/// False for NaN.
fn is_near(got: f64, wanted: f64, tolerance: f64) -> bool {
    (got - wanted).abs() <= tolerance
}

pub(super) fn compare(got: &Tensor, wanted: &Tensor, tolerance: f64) -> std::result::Result<(), String> {
    if got.dims() != wanted.dims() {
        return Err(format!("the shape is {}, not {}", got.shape(), wanted.shape()));
    }
    let values = |tensor: &Tensor| tensor.to_vec::<f32>().map_err(|error| error.to_string());
    let mut pairs = values(got)?.into_iter().zip(values(wanted)?).enumerate();
    match pairs.find(|&(_, (got, wanted))| !is_near(got.into(), wanted.into(), tolerance)) {
        Some((index, (got, wanted))) => Err(format!("element {index} is {got}, not {wanted}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_value_shape_or_dtype_fails() -> Result<()> {
        let cpu = tensor_tests::open_device("cpu")?;
        let wanted = Tensor::new([1.0f32, 2.0], &cpu)?;
        assert_eq!(compare(&wanted.add(5e-5)?, &wanted, 1e-4), Ok(()));
        for wrong in [wanted.add(2e-4)?, wanted.add(f32::NAN)?, wanted.unsqueeze(0)?, wanted.cast(DType::F64)?] {
            assert!(compare(&wrong, &wanted, 1e-4).is_err(), "{wrong}");
        }
        Ok(())
    }
}
