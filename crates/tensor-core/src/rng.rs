//! Random numbers, from a counter-based generator that gives one stream on every device and thread count.

mod choice;

use std::ops::Range;

use crate::args::resolve_shape;
use crate::autograd::foreign;
use crate::autograd::replay::observed;
use crate::backend::{Class, Distribution, Draw};
use crate::call::{Operands, op};
use crate::error::{Result, ensure};
use crate::pointwise::{Signature, pointwise};
use crate::value::Fresh;
use crate::{DType, Device, Ints, Scalar, StateDict, Tensor, TensorId};

/// A stream of random numbers (Philox 4x32-10). There is no global one: whatever is random takes an `Rng`.
#[doc = example!(
    "let (first, second) = (Rng::new(7).normal([3], DType::F32, &cpu)?, Rng::new(7).normal([3], DType::F32, &cpu)?);",
    "assert!(first.equal(&second)?);",
)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rng(Draw);

/// A draw's words, read on the host.
struct Words {
    draw: Draw,
    position: u64,
    /// The block of the last word.
    block: [u32; 4],
}

impl Words {
    #[inline]
    fn next(&mut self) -> u64 {
        let half = (self.position % 2 * 2) as usize;
        if half == 0 {
            self.block = self.draw.block(self.position / 2);
        }
        self.position += 1;
        u64::from(self.block[half]) | u64::from(self.block[half + 1]) << 32
    }
}

impl Rng {
    /// The stream of this seed.
    pub fn new(seed: u64) -> Rng {
        Rng(Draw { seed, stream: 0, first_block: 0 })
    }

    /// The same position in another of the seed's independent streams: one for each rank or epoch, say.
    #[must_use]
    pub fn with_stream(self, stream: u64) -> Rng {
        Rng(Draw { stream, ..self.0 })
    }

    /// An independent generator, seeded from this one.
    #[must_use]
    pub fn fork(&mut self) -> Rng {
        Rng::new(self.next_u64())
    }

    /// 64 random bits, on the host.
    pub fn next_u64(&mut self) -> u64 {
        self.words(1).next()
    }

    pub(crate) fn take(&mut self, blocks: usize) -> Draw {
        // Generators have no identity, so a checkpoint replays the draws of all of them in one order.
        let draw = observed(TensorId::OLDEST, || self.0);
        // One that the function makes anew moves on as it did. A shared one has moved on already.
        if draw == self.0 {
            self.0.first_block = draw.first_block.wrapping_add(blocks as u64);
        }
        foreign::drew(draw);
        draw
    }

    /// As [`op`], but a call that fails leaves the position where it was.
    #[track_caller]
    pub(crate) fn op<T>(
        &mut self,
        name: &'static str,
        operands: impl Operands,
        body: impl FnOnce(&mut Rng) -> Result<T>,
    ) -> Result<T> {
        let before = self.0;
        op(name, operands, || body(self)).inspect_err(|_| self.0 = before)
    }

    fn words(&mut self, count: usize) -> Words {
        Words { draw: self.take(count.div_ceil(2)), position: 0, block: [0; 4] }
    }

    fn generate(
        &mut self,
        distribution: Distribution,
        shape: impl Ints,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        ensure!(dtype.is_float() || distribution == Distribution::Bits, DType, "expected a float dtype, not {dtype}");
        let mut output = Fresh::new(&resolve_shape(&shape)?, dtype.widened(), device)?;
        let draw = self.take(output.buffer.byte_len().div_ceil(16));
        if !output.is_empty() {
            device.launch("random", |backend| backend.random(draw, distribution, output.view_mut()))?;
        }
        Ok(output.finish())
    }

    /// Floats spread evenly over `0.0..1.0`.
    #[doc = example!("assert!(Rng::new(0).uniform([9], DType::F32, &cpu)?.max()?.item::<f32>()? < 1.0);")]
    #[doc(alias = "rand")]
    #[track_caller]
    pub fn uniform(&mut self, shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
        self.op("uniform", (), |rng| match dtype == dtype.widened() {
            true => rng.generate(Distribution::Uniform, shape, dtype, device),
            false => rng.uniform_in(0.0..1.0, shape, dtype, device),
        })
    }

    /// Floats spread evenly over `range`.
    #[doc = example!("assert!(Rng::new(0).uniform_in(5.0..6.0, [9], DType::F64, &cpu)?.min()?.item::<f64>()? >= 5.0);")]
    #[track_caller]
    pub fn uniform_in(&mut self, range: Range<f64>, shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
        self.op("uniform_in", (), |rng| {
            ensure!(dtype.is_float(), DType, "expected a float dtype, not {dtype}");
            let (Range { start, end }, greatest) = (range, dtype.finfo()?.max);
            let fits =
                start <= end && start.abs().max(end.abs()) <= greatest && end - start <= dtype.widened().finfo()?.max;
            ensure!(fits, InvalidArgument, "{start}..{end} is no range of {dtype}");
            pointwise([&rng.generate(Distribution::Uniform, shape, dtype, device)?], dtype, |[fraction]| {
                // Rounding can reach the end, which the range excludes.
                let value = (fraction * (end - start) + start).round_to(dtype);
                value.lt(end).select(value, start)
            })?
            .evaluated()
        })
    }

    /// Floats from the standard normal distribution. The parts of a complex number share its variance of 1.
    #[doc = example!("assert!(Rng::new(0).normal([9999], DType::F64, &cpu)?.mean(..)?.item::<f64>()?.abs() < 0.05);")]
    #[doc(alias = "randn")]
    #[track_caller]
    pub fn normal(&mut self, shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
        self.op("normal", (), |rng| {
            if dtype.is_complex() {
                let dims = [&resolve_shape(&shape)?[..], &[2]].concat();
                let parts = rng.generate(Distribution::Normal, dims, dtype.real(), device)?;
                return parts.mul(std::f64::consts::FRAC_1_SQRT_2)?.evaluated()?.view_as_complex();
            }
            rng.generate(Distribution::Normal, shape, dtype, device)?.cast(dtype)?.evaluated()
        })
    }

    /// Floats from the normal distribution with this mean and standard deviation.
    #[doc = example!("assert!(Rng::new(0).normal_with(9.0, 0.1, [9], DType::F64, &cpu)?.min()?.item::<f64>()? > 8.0);")]
    #[track_caller]
    pub fn normal_with(
        &mut self,
        mean: f64,
        deviation: f64,
        shape: impl Ints,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.op("normal_with", (), |rng| {
            ensure!(deviation >= 0.0, InvalidArgument, "the deviation {deviation} must not be negative");
            pointwise([&rng.generate(Distribution::Normal, shape, dtype, device)?], dtype, |[z]| z * deviation + mean)?
                .evaluated()
        })
    }

    /// [`uniform`](Rng::uniform) with the shape, dtype and device of `model`.
    #[doc = example!("assert_eq!(Rng::new(0).uniform_like(&Tensor::new([0.0; 4], &cpu)?)?.dims(), [4]);")]
    #[track_caller]
    pub fn uniform_like(&mut self, model: &Tensor) -> Result<Tensor> {
        self.op("uniform_like", model, |rng| rng.uniform(model.shape(), model.dtype(), model.device()))
    }

    /// [`normal`](Rng::normal) with the shape, dtype and device of `model`.
    #[doc = example!("assert_eq!(Rng::new(0).normal_like(&Tensor::new([0.0; 4], &cpu)?)?.dims(), [4]);")]
    #[track_caller]
    pub fn normal_like(&mut self, model: &Tensor) -> Result<Tensor> {
        self.op("normal_like", model, |rng| rng.normal(model.shape(), model.dtype(), model.device()))
    }

    /// Integers spread evenly over `range`, which `dtype` must hold.
    #[doc = example!("assert!(Rng::new(0).integers(1..7, [99], DType::U8, &cpu)?.max()?.item::<u8>()? == 6);")]
    #[doc(alias = "randint")]
    #[track_caller]
    pub fn integers(
        &mut self,
        range: Range<impl Into<Scalar>>,
        shape: impl Ints,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let (start, end): (Scalar, Scalar) = (range.start.into(), range.end.into());
        self.op("integers", (), |rng| {
            ensure!(
                !dtype.has_gradients() && !start.dtype().is_float(),
                DType,
                "expected integer bounds and an integer dtype"
            );
            let (least, greatest) = dtype.integer_range();
            let fits = least <= start.to_i128() && start.to_i128() < end.to_i128() && end.to_i128() - 1 <= greatest;
            ensure!(fits, InvalidArgument, "{start}..{end} is no range of {dtype}");
            let count = Scalar::from((end.to_i128() - start.to_i128()) as u64);
            let bits = rng.generate(Distribution::Bits, shape, DType::U64, device)?;
            pointwise([&bits], Signature { class: Class::U64, result: dtype }, |[bits]| bits.remainder(count) + start)
        })
    }

    /// 1 with each of `probabilities` and else 0, in their dtype. It waits for a GPU, to check them.
    #[doc = example!("assert_eq!(Rng::new(0).bernoulli(&Tensor::new([0.0, 1.0], &cpu)?)?.to_vec::<f64>()?, [0.0, 1.0]);")]
    #[track_caller]
    pub fn bernoulli(&mut self, probabilities: &Tensor) -> Result<Tensor> {
        self.op("bernoulli", probabilities, |rng| {
            let p = probabilities.detach();
            // First, since the check would take hours on a view that is too large to have a result.
            let fractions = rng.generate(Distribution::Uniform, p.shape(), p.dtype(), p.device())?;
            ensure!(
                p.ge(0)?.logical_and(p.le(1)?)?.all(..)?.item()?,
                InvalidArgument,
                "a probability is outside 0..=1"
            );
            pointwise([&fractions, &p], p.dtype(), |[fraction, p]| fraction.lt(p))
        })
    }

    /// The seed, the stream and the position, as metadata.
    #[doc = example!(
        "let (mut rng, mut restored) = (Rng::new(7), Rng::new(0));",
        "rng.uniform([5], DType::F32, &cpu)?;",
        "restored.load_state_dict(&rng.state_dict())?;",
        "assert_eq!(restored.next_u64(), rng.next_u64());",
    )]
    pub fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.set_metadata("seed", self.0.seed);
        state.set_metadata("stream", self.0.stream);
        state.set_metadata("position", self.0.first_block);
        state
    }

    /// Goes on from where [`state_dict`](Rng::state_dict) was taken.
    pub fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let field = |key| state.parse_metadata(key);
        self.0 = Draw { seed: field("seed")?, stream: field("stream")?, first_block: field("position")? };
        Ok(())
    }
}
