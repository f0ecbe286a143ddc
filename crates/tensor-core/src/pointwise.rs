//! Runs a formula on tensors: broadcasting, the gradient, and writing in place.

use smallvec::SmallVec;

use crate::args::Arg;
use crate::autograd::{self, Retention, Step};
use crate::backend::{Class, Instruction, Program, ViewMut};
use crate::error::{Result, bail, ensure};
use crate::formula::{Derivative, Expr, Formula, Source};
use crate::slicing::Region;
use crate::value::{Fresh, Value};
use crate::{DType, Device, Scalar, Shape, Tensor, fusion};

/// The dtypes of an elementwise op.
#[derive(Clone, Copy)]
pub struct Signature {
    /// What the formula computes in.
    pub class: Class,
    /// What the result is rounded to.
    pub result: DType,
}

impl Signature {
    /// Computes in the class of `operands`. Bools are exact in any, and `f32` lets masks fuse with what they mask.
    #[inline]
    pub fn new(operands: DType, result: DType) -> Signature {
        Signature { class: if operands == DType::Bool { Class::F32 } else { Class::of(operands) }, result }
    }
}

#[doc(hidden)]
impl From<DType> for Signature {
    #[inline]
    fn from(dtype: DType) -> Signature {
        Signature::new(dtype, dtype)
    }
}

/// `formula` at each position of the broadcast `args`, one at least a tensor. It rounds once, fuses with the ops
/// around it, and has derivatives of every order.
#[inline]
pub fn pointwise<'a, const N: usize>(
    args: [impl Into<Arg<'a>>; N],
    signature: impl Into<Signature>,
    formula: impl for<'f> FnOnce([Expr<'f>; N]) -> Expr<'f>,
) -> Result<Tensor> {
    let (args, signature) = (args.map(Into::into), signature.into());
    let draft = Formula::new(signature.class);
    apply_broadcast(&draft, formula(draft.arguments(args)), &args, signature.result)
}

impl Formula {
    #[inline]
    pub(crate) fn arguments<const N: usize>(&self, args: [Arg<'_>; N]) -> [Expr<'_>; N] {
        std::array::from_fn(|position| self.argument(position, args[position]))
    }

    /// What the targets of an update held.
    #[inline]
    pub(crate) fn previous<const M: usize>(&self) -> [Expr<'_>; M] {
        std::array::from_fn(|target| self.push(Instruction::Previous(target as u16)))
    }

    #[inline]
    pub(crate) fn argument(&self, position: usize, arg: Arg<'_>) -> Expr<'_> {
        match arg {
            Arg::Tensor(_) => self.push(Instruction::Input(position as u16)),
            Arg::Scalar(scalar) => self.constant(scalar),
        }
    }
}

fn apply_broadcast(formula: &Formula, result: Expr<'_>, args: &[Arg<'_>], dtype: DType) -> Result<Tensor> {
    let mut tensors = args.iter().filter_map(|arg| arg.tensor());
    let Some(first) = tensors.next() else { bail!(InvalidArgument, "at least one operand must be a tensor") };
    let mut shape = first.shape().clone();
    for tensor in tensors {
        first.check_same_device(tensor)?;
        if shape != *tensor.shape() {
            shape = shape.broadcast(tensor.dims())?;
        }
    }
    apply(formula, result, args, &shape, dtype, first.device())
}

#[inline]
pub(crate) fn values_of<'a>(args: &[Arg<'a>], used: &[u16]) -> SmallVec<[&'a Value; 4]> {
    used.iter().filter_map(|&position| args[usize::from(position)].tensor()).map(Tensor::value).collect()
}

fn apply(
    formula: &Formula,
    result: Expr<'_>,
    args: &[Arg<'_>],
    shape: &Shape,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    let (program, used) = formula.lower(&[result], None);
    let class = program.class;
    ensure!(
        program.instructions.len() <= Program::MAX_INSTRUCTIONS && used.len() < Program::MAX_OPERANDS,
        Unsupported,
        "a derivative of this order is too long for one kernel"
    );
    let output = Tensor::from(fusion::map(program, &values_of(args, &used), shape, dtype, device)?);
    if dtype.is_float() && autograd::is_recording(args.iter().filter_map(|arg| arg.tensor())) {
        return Ok(record(output, formula, result, args, class));
    }
    Ok(output)
}

fn record(output: Tensor, formula: &Formula, result: Expr<'_>, args: &[Arg<'_>], class: Class) -> Tensor {
    let inputs: SmallVec<[Option<&Tensor>; 4]> = args.iter().map(|arg| arg.tensor()).collect();
    let exact_output = output.dtype() == class.dtype();
    let derivatives: Vec<Option<(Derivative, DType)>> = (inputs.iter().enumerate())
        .map(|(position, input)| {
            let input = input.filter(|input| input.is_tracked())?;
            // The gradient of a broadcast input has yet to be summed, so it is not rounded here.
            let dtype = if input.numel() == output.numel() { input.dtype() } else { class.dtype() };
            Some((formula.derivative(result, position, exact_output), dtype))
        })
        .collect();

    let mut saved: Vec<(Source, Tensor)> = Vec::new();
    for &source in derivatives.iter().flatten().flat_map(|(derivative, _)| &derivative.sources) {
        match source {
            _ if saved.iter().any(|(kept, _)| *kept == source) => {}
            Source::Gradient => {}
            Source::Output => saved.push((source, output.detach())),
            Source::Input(position) => saved.extend(inputs[position].map(|input| (source, input.clone()))),
        }
    }
    let retention = if saved.is_empty() { Retention::Keep } else { Retention::Free };
    autograd::record_joint(output, &inputs, retention, move |step| {
        let gradient = |(position, derivative): (usize, &Option<(Derivative, DType)>)| {
            let wanted = derivative.as_ref().filter(|_| step.needs(position));
            wanted.map(|(derivative, dtype)| run_derivative(derivative, *dtype, &saved, step)).transpose()
        };
        derivatives.iter().enumerate().map(gradient).collect()
    })
}

fn run_derivative(
    derivative: &Derivative,
    dtype: DType,
    saved: &[(Source, Tensor)],
    step: &Step<'_>,
) -> Result<Tensor> {
    let Derivative { program, sources } = derivative;
    if program.instructions.len() == 1 && sources[..] == [Source::Gradient] {
        return Ok(step.grad.clone());
    }
    let fetch = |source: &Source| match saved.iter().find(|(kept, _)| kept == source) {
        Some((Source::Output, output)) => step.reattach(output),
        Some((_, input)) => input.clone(),
        None => step.grad.clone(),
    };
    let tensors: SmallVec<[Tensor; 4]> = sources.iter().map(fetch).collect();
    let args: SmallVec<[Arg<'_>; 4]> = tensors.iter().map(Arg::Tensor).collect();
    let formula = Formula::from_program(program);
    apply(&formula, formula.at(program.results[0]), &args, step.grad.shape(), dtype, step.grad.device())
}

/// Writes `value`, which the dtype can hold, into every element.
pub(crate) fn fill_view(target: ViewMut<'_>, value: Scalar, device: &Device) -> Result<()> {
    let formula = Formula::new(Class::of(target.dtype));
    let (program, _) = formula.lower(&[formula.constant(value)], None);
    fusion::map_into(&program, &[], &mut [target], device)
}

/// Adds `terms` to a view whose elements do not overlap.
pub(crate) fn add_into(target: ViewMut<'_>, terms: &Tensor) -> Result<()> {
    let formula = Formula::new(Signature::from(target.dtype).class);
    let sum = formula.push(Instruction::Previous(0)) + formula.push(Instruction::Input(0));
    fusion::map_into(&formula.lower(&[sum], None).0, &[terms.value()], &mut [target], terms.device())
}

impl Fresh<'_> {
    pub(crate) fn filled(mut self, value: impl Into<Scalar>) -> Result<Tensor> {
        let device = self.device;
        fill_view(self.view_mut(), value.into(), device)?;
        Ok(self.finish())
    }
}

/// Replaces each of `targets`, which have one shape, with a result of `formula`, in one pass and in place where they
/// are uniquely owned. The formula gets the targets' elements and the inputs'. Autograd does not record it.
pub fn update<'a, const M: usize, const N: usize>(
    mut targets: [&mut Tensor; M],
    args: [impl Into<Arg<'a>>; N],
    class: Class,
    formula: impl for<'f> FnOnce([Expr<'f>; M], [Expr<'f>; N]) -> [Expr<'f>; M],
) -> Result<()> {
    let (args, draft) = (args.map(Into::into), Formula::new(class));
    let results = formula(draft.previous(), draft.arguments(args));
    write(&draft, &results, &mut targets, &Region::default(), &args)
}

fn write(
    formula: &Formula,
    results: &[Expr<'_>],
    targets: &mut [&mut Tensor],
    region: &Region,
    args: &[Arg<'_>],
) -> Result<()> {
    let (device, shape) = (targets[0].device().clone(), region.apply(targets[0].layout()).shape().clone());
    for target in &targets[1..] {
        targets[0].check_same_device(target)?;
        ensure!(
            target.dims() == targets[0].dims(),
            Shape,
            "shapes {} and {} differ",
            targets[0].shape(),
            target.shape()
        );
    }
    for tensor in args.iter().filter_map(|arg| arg.tensor()) {
        targets[0].check_same_device(tensor)?;
        tensor.layout().broadcast_to(&shape)?;
    }
    let (program, used) = formula.lower(results, None);
    let outputs =
        targets.iter_mut().map(|target| if region.is_whole() { target.output() } else { target.output_for_part() });
    let mut outputs = outputs.collect::<Result<SmallVec<[_; 4]>>>()?;
    let layouts: SmallVec<[_; 4]> = outputs.iter().map(|output| region.apply(output.layout)).collect();
    let mut outputs: SmallVec<[_; 4]> =
        outputs.iter_mut().zip(&layouts).map(|(output, layout)| ViewMut { layout, ..output.reborrow() }).collect();
    fusion::map_into(&program, &values_of(args, &used), &mut outputs, &device)
}

impl Tensor {
    /// Replaces a region with `formula` of its elements and `other`'s. If autograd must see that, the same op runs
    /// out of place, and its result is written.
    pub(crate) fn update_region(
        &mut self,
        region: &Region,
        other: Arg<'_>,
        class: Class,
        formula: &dyn for<'f> Fn(Expr<'f>, Expr<'f>) -> Expr<'f>,
    ) -> Result<()> {
        if self.dtype().is_float() && autograd::is_recording([&*self].into_iter().chain(other.tensor())) {
            let old = if region.is_whole() { self.clone() } else { self.copied_region(region)? };
            other.tensor().map(|other| other.layout().broadcast_to(old.dims())).transpose()?;
            let signature = Signature { class, result: self.dtype() };
            let new = pointwise([Arg::Tensor(&old), other], signature, |[x, other]| formula(x, other))?;
            if !region.is_whole() {
                return self.write_region(region, &new);
            }
            *self = new;
            return Ok(());
        }
        let draft = Formula::new(class);
        let result = formula(draft.push(Instruction::Previous(0)), draft.argument(0, other));
        write(&draft, &[result], &mut [self], region, &[other])
    }
}
