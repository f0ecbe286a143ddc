//! A loaded model.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tensor_core::{Device, Result};
use tensor_nn::{Module, Visitor};

use crate::error::{bail, brief, ensure, listed};
use crate::file::{ModelProto, Source};
use crate::graph::{self, Lowered, Weight};
use crate::run::{Item, Profile, Program, Run, Streams};
use crate::{LoadOptions, OperatorTime, Outputs, Value, ValueInfo, optimize};

/// An ONNX model on a device. Any number of threads may run it at once.
///
/// It is a [`Module`] whose parameters are the file's float weights, under the file's names. They start frozen, so that
/// a run keeps no history; [`unfreeze`](Module::unfreeze) the model to fine-tune all, or what
/// [`get_parameter`](Module::get_parameter) gives to fine-tune some. [`Overview`](crate::Overview) shows which node reads
/// which, and [`LoadOptions::with_outputs`] takes off a head that is to be replaced.
#[doc = example!(
    "use tensor_nn::Module;",
    "use tensor_nn::optim::{Optimizer, Sgd};",
    "",
    "model.unfreeze();",
    "let mut optimizer = Sgd::new(model.parameters()).with_lr(0.01);",
    "let loss = || model.run([(\"x\", &x)])?.tensor(\"y\")?.square()?.sum(..);",
    "let before = loss()?;",
    "optimizer.step(&before.backward()?)?;",
    "assert!(loss()?.item::<f32>()? < before.item::<f32>()?);",
)]
pub struct Model {
    program: Program,
    weights: Vec<Weight>,
    streams: Streams,
    inputs: Vec<ValueInfo>,
    input_positions: HashMap<String, usize>,
    outputs: Arc<[ValueInfo]>,
    metadata: BTreeMap<String, String>,
    loop_limit: u64,
    /// Where it runs if it has no weight that could be moved.
    device: Device,
}

impl Model {
    /// Loads a file, and the external data that it names, which must lie in its folder.
    ///
    /// If the model needs anything that is not supported, the error lists all of it, and has the kind `Unsupported`.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Model> {
        LoadOptions::new().load(path, device)
    }

    /// Loads the bytes of a file that has no external data.
    #[doc = example!("assert_eq!(Model::from_bytes(&std::fs::read(path)?, &cpu)?.inputs().len(), 1);")]
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Model> {
        LoadOptions::new().load_bytes(bytes, device)
    }

    pub(crate) fn new(
        mut model: ModelProto,
        mut source: Source,
        options: &LoadOptions,
        device: &Device,
    ) -> Result<Model> {
        options.outputs.iter().try_for_each(|names| model.graph.extract(names))?;
        let Lowered { mut graph, mut weights, seeds } = graph::lower(&model, &mut source)?;
        if options.optimizes {
            optimize::optimize(&mut graph, &mut weights);
        }
        let inputs = ValueInfo::of_inputs(&model.graph);
        Ok(Model {
            program: Program::new(graph, options.optimizes),
            weights: weights.iter().map(|weight| weight.load(&mut source, device)).collect::<Result<_>>()?,
            streams: Streams::new(options.seed, &seeds, device),
            input_positions: inputs.iter().map(|input| input.name().to_owned()).zip(0..).collect(),
            inputs,
            outputs: model.graph.outputs.iter().map(ValueInfo::new).collect(),
            metadata: model.metadata.clone(),
            loop_limit: options.loop_limit,
            device: device.clone(),
        })
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.outputs
    }

    /// What the file's author noted in it, such as labels or a sample rate.
    #[doc = example!("assert_eq!(model.metadata()[\"task\"], \"example\");")]
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Computes every output from the named inputs, which must be on the model's device. Gradients flow from the
    /// outputs to tracked inputs and to parameters that are not frozen.
    #[doc = example!(
        "let x = x.requires_grad()?;",
        "let outputs = model.run([(\"x\", &x)])?;",
        "assert_eq!(outputs.tensor(\"y\")?.sum(..)?.backward()?[&x].to_vec::<f32>()?, [1.0, 3.0]);",
    )]
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>) -> Result<Outputs> {
        self.run_in_order(self.in_order(inputs)?, None)
    }

    /// A [`run`](Model::run), and the time that each kind of operator took in it, the slowest first.
    ///
    /// Each result is computed before the next node starts, so elementwise operators do not fuse as they otherwise do.
    /// On `wasm32-unknown-unknown`, which has no clock, it is an error.
    #[doc = example!(
        "let (_, times) = model.profile([(\"x\", x)])?;",
        "for time in times {",
        "    println!(\"{} x {}: {:?}\", time.calls(), time.operator(), time.time());",
        "}",
    )]
    pub fn profile(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<(Outputs, Vec<OperatorTime>)> {
        ensure!(!cfg!(target_os = "unknown"), Unsupported, "this target has no clock to profile with");
        let profile = Profile::default();
        Ok((self.run_in_order(self.in_order(inputs)?, Some(&profile))?, profile.into_times()))
    }

    fn in_order(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>) -> Result<Vec<Value>> {
        let mut values = vec![None; self.inputs.len()];
        for (name, value) in inputs {
            let name = name.as_ref();
            let Some(&position) = self.input_positions.get(name) else {
                let names = listed(self.inputs.iter().map(ValueInfo::name), 8);
                bail!(InvalidArgument, "there is no input `{}`; the model takes [{names}]", brief(name))
            };
            let is_new = values[position].replace(value.into()).is_none();
            ensure!(is_new, InvalidArgument, "the input `{}` is given twice", brief(name));
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(Value::Absent)).collect())
    }

    fn run_in_order(&self, inputs: Vec<Value>, profile: Option<&Profile>) -> Result<Outputs> {
        let device = self.weights.first().map_or_else(|| self.device.clone(), Weight::device);
        self.inputs.iter().zip(&inputs).try_for_each(|(info, value)| info.check(value, &device))?;
        let run = Run::new(&device, &self.weights, &self.streams, self.loop_limit, profile);
        // A run that fails draws no random numbers.
        let values = tensor_nn::transaction(|| {
            let items = self.program.run(inputs.into_iter().map(Item::from), &run)?;
            items.into_iter().map(|item| item.into_value(&device)).collect()
        })?;
        Ok(Outputs { infos: Arc::clone(&self.outputs), values })
    }
}

impl Module for Model {
    fn visit<'a>(&'a self, visitor: &mut Visitor<'a>) {
        self.weights.iter().for_each(|weight| weight.visit(visitor));
        visitor.child("random", &self.streams);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
