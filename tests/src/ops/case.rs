//! One case: calls the operator, and checks its results and gradients, or that it refuses.

use std::collections::BTreeMap;

use safetensors::SafeTensors;
use serde::Deserialize;
use serde_json::{Map, Value};
use tensor_core::autograd::Backward;
use tensor_core::{Device, Gradients, Tensor};

use super::args::Args;
use super::stored::{Stored, Tolerance};
use super::table::{self, Op};
use crate::Verdict;

/// Tensors are named by their keys in the operator's safetensors file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub id: String,
    args: Map<String, Value>,
    #[serde(default)]
    outputs: Vec<String>,
    #[serde(default)]
    grad_outputs: Vec<Option<String>>,
    #[serde(default)]
    grads: BTreeMap<String, String>,
    #[serde(default)]
    rtol: f64,
    #[serde(default)]
    atol: f64,
    #[serde(default)]
    error: bool,
}

impl Case {
    pub fn check(&self, name: &str, file: &SafeTensors, device: &Device) -> Result<(), Verdict> {
        let op = table::find(name).ok_or_else(|| Verdict::Skipped(format!("unknown op {name}")))?;
        let mut args = Args::load(&self.args, file, device)?;
        if self.error {
            return check_refusal(op, &args);
        }
        let find = |key: &String| Stored::find(key, file, device);
        let wanted = self.outputs.iter().map(find).collect::<Result<Vec<_>, _>>()?;

        // Inference may take other kernels than training, so a case with gradients runs both ways.
        self.compare_outputs("output", &op(&args)?, &wanted)?;
        if !self.grads.is_empty() {
            self.grads.keys().try_for_each(|name| args.track(name))?;
            let outputs = op(&args)?;
            let gradients = self.backward(&outputs, |key| Ok(find(key)?.upload(device)?))?;
            self.compare_outputs("tracked output", &outputs, &wanted)?;
            for (name, key) in &self.grads {
                let got = gradients.get(args.tensor(name)).ok_or_else(|| format!("{name} got no gradient"))?;
                find(key)?.compare(got, self.tolerance()).map_err(|why| format!("gradient of {name}: {why}"))?;
            }
        }
        Ok(device.synchronize()?)
    }

    fn tolerance(&self) -> Tolerance {
        Tolerance { rtol: self.rtol, atol: self.atol }
    }

    fn compare_outputs(&self, what: &str, outputs: &[Tensor], wanted: &[Stored]) -> Result<(), String> {
        if outputs.len() != wanted.len() {
            return Err(format!("got {} {what}s, want {}", outputs.len(), wanted.len()));
        }
        outputs.iter().zip(wanted).enumerate().try_for_each(|(index, (got, want))| {
            want.compare(got, self.tolerance()).map_err(|why| format!("{what} {index}: {why}"))
        })
    }

    /// The sum of the gradients that flow back from each output that has a seed.
    fn backward(
        &self,
        outputs: &[Tensor],
        load: impl Fn(&String) -> Result<Tensor, Verdict>,
    ) -> Result<Gradients, Verdict> {
        let seeded = outputs.iter().zip(&self.grad_outputs);
        let mut seeded = seeded.filter_map(|(output, key)| Some((output, key.as_ref()?))).peekable();
        let mut total = Gradients::new();
        while let Some((output, key)) = seeded.next() {
            let backward = Backward::new(output).with_seed(&load(key)?).with_retain_graph(seeded.peek().is_some());
            total.accumulate(&backward.run()?)?;
        }
        Ok(total)
    }
}

/// A GPU reports a bad value, such as an index out of range, only when the host next waits for it.
fn check_refusal(op: Op, args: &Args) -> Result<(), Verdict> {
    let outcome = op(args).and_then(|outputs| {
        outputs.iter().try_for_each(|output| output.to_bytes().map(drop))?;
        args.device.synchronize()
    });
    if outcome.is_err() { Ok(()) } else { Err(Verdict::Failed("the call was not refused".into())) }
}
