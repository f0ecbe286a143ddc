//! In-place updates of many tensors, which reach each backend together.

use smallvec::SmallVec;

use crate::args::Arg;
use crate::backend::{Buffer, Class, Layout, Map, Program, ViewMut};
use crate::error::{Result, ensure};
use crate::formula::{Expr, Formula};
use crate::pointwise::values_of;
use crate::value::Value;
use crate::{DType, Device, Tensor, fusion};

/// [`update`](crate::pointwise::update)s that wait for [`Updates::run`]. Until then no element changes.
#[derive(Default)]
pub struct Updates<'a>(Vec<Update<'a>>);

struct Update<'a> {
    device: Device,
    program: Program,
    /// Computed, and broadcast.
    inputs: SmallVec<[Value; 2]>,
    outputs: SmallVec<[(&'a mut dyn Buffer, DType, Layout); 3]>,
}

impl<'a> Updates<'a> {
    /// The formula computes in the class of the first target. A complex target counts as its real view.
    pub fn push<const M: usize, const N: usize>(
        &mut self,
        targets: [&'a mut Tensor; M],
        args: [Arg<'_>; N],
        formula: impl for<'f> FnOnce([Expr<'f>; M], [Expr<'f>; N]) -> [Expr<'f>; M],
    ) -> Result<()> {
        let draft = Formula::new(Class::of(targets[0].dtype().real()));
        let results = formula(draft.previous(), draft.arguments(args));
        self.push_results(targets.into_iter().collect(), &args, &draft, &results)
    }

    fn push_results(
        &mut self,
        targets: SmallVec<[&'a mut Tensor; 5]>,
        args: &[Arg<'_>],
        formula: &Formula,
        results: &[Expr<'_>],
    ) -> Result<()> {
        let mut tensors = targets.iter().map(|target| &**target).chain(args.iter().filter_map(|arg| arg.tensor()));
        tensors.try_for_each(|tensor| targets[0].check_same_device(tensor))?;
        let (device, (program, used)) = (targets[0].device().clone(), formula.lower(results, None));

        let mut outputs = SmallVec::<[(_, _, Layout); 3]>::new();
        for target in targets {
            let ViewMut { buffer, dtype, layout } = target.output_of_any_dtype()?;
            outputs.push((buffer, dtype.real(), if dtype.is_complex() { layout.of_parts() } else { layout.clone() }));
        }
        let shape = outputs[0].2.shape();
        for (_, _, layout) in &outputs {
            ensure!(layout.shape() == shape, Shape, "shapes {shape} and {} differ", layout.shape());
        }
        let inputs = fusion::broadcast(&values_of(args, &used), shape)?;
        inputs.iter().try_for_each(|input| input.view().map(drop))?;
        if shape.numel() > 0 {
            self.0.push(Update { device, program, inputs, outputs });
        }
        Ok(())
    }

    /// All or nothing. A device's launches cannot fail once their code is loaded, which all do first.
    pub fn run(mut self) -> Result<()> {
        let mut batches: Vec<(Device, Vec<Map<'_>>)> = Vec::new();
        for update in &mut self.0 {
            let position = batches.iter().position(|(device, _)| *device == update.device).unwrap_or_else(|| {
                batches.push((update.device.clone(), Vec::new()));
                batches.len() - 1
            });
            batches[position].1.push(update.as_map()?);
        }
        // The first loads its own before it writes.
        batches.iter().skip(1).try_for_each(|(device, maps)| device.backend().compile_maps(maps))?;
        batches.iter_mut().try_for_each(|(device, maps)| device.launch("map_each", |backend| backend.map_each(maps)))
    }
}

impl Update<'_> {
    fn as_map(&mut self) -> Result<Map<'_>> {
        let outputs = self.outputs.iter_mut();
        Ok(Map {
            program: &self.program,
            inputs: self.inputs.iter().map(Value::view).collect::<Result<_>>()?,
            outputs: outputs
                .map(|(buffer, dtype, layout)| ViewMut { buffer: *buffer, dtype: *dtype, layout })
                .collect(),
        })
    }
}
