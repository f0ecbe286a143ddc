//! Operators that draw random numbers.

use tensor_core::{DType, Result, Rng, Tensor};

use super::{Kernel, kernel, widened};
use crate::error::ensure;
use crate::graph::Spec;
use crate::run::{Args, Item};

/// The seed of a random operator, if its node has one. Its stream then goes on from run to run, apart from the model's.
pub fn own_seed(operator: &str, spec: &Spec) -> Result<Option<u64>> {
    match operator {
        "Dropout" => Ok(spec.int("seed")?.map(i64::cast_unsigned)),
        _ if is_pure(operator, spec) => Ok(None),
        _ => Ok(spec.float("seed")?.map(f64::to_bits)),
    }
}

/// Whether it draws no random numbers.
pub fn is_pure(operator: &str, spec: &Spec) -> bool {
    match operator {
        "Bernoulli" | "Multinomial" => false,
        "Dropout" => !spec.has_input(2),
        _ => !operator.starts_with("Random"),
    }
}

/// Where a node draws from.
struct Generator(Option<usize>);

impl Generator {
    fn of(spec: &Spec) -> Generator {
        Generator(spec.own_stream)
    }

    fn draw(&self, args: &Args<'_>, sample: impl FnOnce(&mut Rng) -> Result<Tensor>) -> Result<Tensor> {
        let streams = args.run()?.streams;
        self.0.map_or(&streams.shared, |own| &streams.seeded[own]).draw(sample)
    }
}

/// Uniform or normal numbers, in the shape of the input or else of an attribute.
pub fn random(spec: &Spec, is_normal: bool) -> Result<Kernel> {
    let (generator, dtype) = (Generator::of(spec), spec.dtype("dtype")?);
    let shape = if spec.has_input(0) { None } else { Some(spec.required("shape", Spec::ints)?) };
    let [first, second] = if is_normal { ["mean", "scale"] } else { ["low", "high"] };
    let (first, second) = (spec.float_or(first, 0.0)?, spec.float_or(second, 1.0)?);
    kernel(move |args| {
        let (dims, dtype) = match &shape {
            Some(shape) => (shape.clone(), dtype.unwrap_or(DType::F32)),
            None => (args.dims(0)?.iter().map(|&size| size as i64).collect(), dtype.unwrap_or(args.dtype(0)?)),
        };
        generator.draw(args, |rng| match is_normal {
            true => rng.normal_with(first, second, dims, dtype, args.device()?),
            false if first == second => Tensor::full(dims, first, dtype, args.device()?),
            false => rng.uniform_in(first..second, dims, dtype, args.device()?),
        })
    })
}

pub fn bernoulli(spec: &Spec) -> Result<Kernel> {
    let (generator, dtype) = (Generator::of(spec), spec.dtype("dtype")?);
    kernel(move |args| {
        generator.draw(args, |rng| rng.bernoulli(&args.tensor(0)?))?.cast(dtype.unwrap_or(args.dtype(0)?))
    })
}

pub fn multinomial(spec: &Spec) -> Result<Kernel> {
    let (generator, dtype) = (Generator::of(spec), spec.dtype("dtype")?.unwrap_or(DType::I32));
    let count = spec.count("sample_size")?.unwrap_or(1);
    kernel(move |args| {
        let chances = widened(&args.tensor(0)?.detach())?.softmax(1)?;
        generator.draw(args, |rng| rng.multinomial(&chances, count, true))?.cast(dtype)
    })
}

/// It drops elements only if its third input says so.
pub fn dropout(spec: &Spec) -> Result<Kernel> {
    spec.ignore(&["ratio"]);
    let generator = Generator::of(spec);
    let (wants_mask, has_bool_mask) = (spec.wants_output(1), spec.opset >= 10);
    kernel(move |args| {
        let ratio = if args.int_or(2, 0)? != 0 { args.float_or(1, 0.5)? } else { 0.0 };
        ensure!((0.0..1.0).contains(&ratio), InvalidArgument, "the ratio {ratio} is outside 0..1");
        if ratio == 0.0 && !wants_mask {
            return Ok(vec![args.item(0).clone()]);
        }
        let x = args.tensor(0)?;
        let mask_dtype = if has_bool_mask { DType::Bool } else { x.dtype() };
        if ratio == 0.0 {
            return Ok(vec![args.item(0).clone(), Tensor::ones(x.dims(), mask_dtype, x.device())?.into()]);
        }
        let kept = generator.draw(args, |rng| rng.uniform(x.dims(), DType::F32, x.device()))?.ge(ratio)?;
        Ok(vec![Item::from(kept.where_cond(x.div(1.0 - ratio)?, 0)?), kept.cast(mask_dtype)?.into()])
    })
}
