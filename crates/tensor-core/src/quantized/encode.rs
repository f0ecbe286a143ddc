//! Choosing the scales and codes that stand best for a block of floats.

use half::{bf16, f16};

use super::fields::Fields;
use super::format::{Coding, Format, Levels, MAX_GROUPS, MINIMA, Quantization, SCALES};
use crate::DType;
use crate::error::{Result, ensure};

/// By how many codes the groups of a large block try to stretch or shrink their range. A little clipping makes all other
/// steps finer. More tries gain under half a percent.
const STRETCHES: [f32; 9] = [0.0, -0.9, -0.6, -0.3, 0.25, 0.5, 0.75, 1.0, -1.3];
/// With an offset, the lower end moves too. Beside an outlier, that decides whether the small values share one level.
const STRETCHES_WITH_OFFSET: [f32; 4] = [0.0, -0.8, -0.4, 0.4];
const LOWER_STRETCHES: [f32; 3] = [0.0, 0.3, -0.3];
const MAX_GROUP: usize = 32;
/// Sums are kept in this many parts, so that they become vector instructions.
const LANES: usize = 8;

impl Quantization {
    /// Refuses a format that can only be read, as quantizing would.
    #[doc = example!("assert!(Quantization::Q4_K.check_encodable().is_ok() && Quantization::Q2_K.check_encodable().is_err());")]
    pub fn check_encodable(self) -> Result<()> {
        // Groups need scales of at least six bits for the fit below to be near the best.
        use Quantization::*;
        ensure!(
            matches!(self, Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q4_K | Q5_K | Q6_K | F16 | BF16),
            Unsupported,
            "{self} can be read, but not made; the choices are Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, F16 and BF16"
        );
        Ok(())
    }
}

/// Encodes whole blocks in GGML's layout.
#[inline]
pub fn encode(quantization: Quantization, values: &[f32], bytes: &mut [u8]) -> Result<()> {
    match quantization.coding() {
        Coding::Blocks(format) => encode_blocks(format, values, bytes),
        Coding::Halves(dtype) => values.iter().zip(bytes.as_chunks_mut().0).try_for_each(|(&value, bytes)| {
            let (bits, fits) = match dtype == DType::F16 {
                true => (f16::from_f32(value).to_bits(), f16::from_f32(value).is_finite()),
                false => (bf16::from_f32(value).to_bits(), bf16::from_f32(value).is_finite()),
            };
            ensure!(fits || !value.is_finite(), InvalidArgument, "{value} is too large for {quantization}");
            *bytes = bits.to_le_bytes();
            Ok(())
        }),
    }
}

#[inline]
fn encode_blocks(format: &Format, values: &[f32], bytes: &mut [u8]) -> Result<()> {
    let mut fields = Fields::default();
    for (values, bytes) in values.chunks_exact(format.block).zip(bytes.chunks_exact_mut(format.bytes)) {
        ensure!(values.iter().all(|value| value.is_finite()), InvalidArgument, "only finite values can be quantized");
        choose_scales(format, values, &mut fields);
        let fits = [fields.scale, fields.offset].iter().all(|&bits| f16::from_bits(bits).is_finite());
        ensure!(fits, InvalidArgument, "the values are too large for the f16 scales of {}", format.quantization);
        for (group, values) in values.chunks_exact(format.group).enumerate() {
            let grid = Grid::new(format, fields.affine(format, group));
            let codes = &mut fields.integers[group * format.group..];
            codes.iter_mut().zip(values).for_each(|(code, &value)| *code = (grid.level(value) + grid.zero) as u8);
        }
        fields.write(format, bytes);
    }
    Ok(())
}

/// The values that a group can take.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    offset: f32,
    inverse: f32,
    zero: f32,
    lowest: f32,
    highest: f32,
}

impl Grid {
    #[inline]
    fn new(format: &Format, (scale, offset): (f32, f32)) -> Grid {
        let zero = if let Levels::Linear(zero) = format.levels { f32::from(zero) } else { 0.0 };
        let highest = ((1 << format.code_bits) - 1) as f32 - zero;
        // GGML's kernels negate a level of eight bits, which -128 would not survive.
        let lowest = (-zero).max(-127.0);
        Grid { scale, offset, inverse: if scale.is_normal() { scale.recip() } else { 0.0 }, zero, lowest, highest }
    }

    #[inline(always)]
    fn level(&self, value: f32) -> f32 {
        /// Adding it rounds to a whole number, without the call that `round` is on older processors.
        const ROUNDER: f32 = (3 << 22) as f32;
        ((value - self.offset) * self.inverse).clamp(self.lowest, self.highest) + ROUNDER - ROUNDER
    }

    /// The sum of squares.
    #[inline]
    fn error(&self, values: &[f32]) -> f32 {
        let mut parts = [0.0; LANES];
        for values in values.as_chunks::<LANES>().0 {
            for (part, &value) in parts.iter_mut().zip(values) {
                *part += (self.level(value) * self.scale + self.offset - value).powi(2);
            }
        }
        parts.iter().sum()
    }
}

#[inline]
fn choose_scales(format: &Format, values: &[f32], fields: &mut Fields) {
    let half = |value: f32| f16::from_f32(value).to_bits();
    let Some(zero) = format.group_scale_zero else {
        let Grid { scale, offset, .. } = spanning(format, values, [0.0; 2]);
        (fields.scale, fields.offset) = (half(scale), half(offset));
        return;
    };
    let (mut scales, mut minima) = ([0.0; MAX_GROUPS], [0.0; MAX_GROUPS]);
    for (group, values) in values.chunks_exact(format.group).enumerate() {
        (scales[group], minima[group]) = best_fit(format, values);
    }
    // A signed scale has one more step below zero than above, so the largest goes there.
    let (furthest, steps) = if zero == 0 { (63.0, 0.0..=63.0) } else { (-128.0, -128.0..=127.0) };
    let [scale_unit, minimum_unit] = [scales, minima].map(|numbers| f16::from_f32(extreme(&numbers) / furthest));
    (fields.scale, fields.offset) = (scale_unit.to_bits(), minimum_unit.to_bits());
    let around = |number: f32, unit: f16| {
        let exact = if unit == f16::ZERO { 0.0 } else { number / unit.to_f32() };
        [exact.floor(), exact.ceil()].map(|step| step.clamp(*steps.start(), *steps.end()))
    };
    // The nearest steps need not be the best together.
    for (group, values) in values.chunks_exact(format.group).enumerate() {
        let mut best = (f32::INFINITY, 0.0, 0.0);
        for scale in around(scales[group], scale_unit) {
            for &minimum in &around(minima[group], minimum_unit)[..if format.offset_at.is_some() { 2 } else { 1 }] {
                let error =
                    Grid::new(format, (scale * scale_unit.to_f32(), -minimum * minimum_unit.to_f32())).error(values);
                best = if error < best.0 { (error, scale, minimum) } else { best };
            }
        }
        fields.integers[SCALES + group] = (best.1 + f32::from(zero)) as u8;
        fields.integers[MINIMA + group] = best.2 as u8;
    }
}

/// The one that is furthest from 0.
#[inline]
fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |far: f32, &value| if value.abs() > far.abs() { value } else { far })
}

/// The grid whose ends lie so many codes short of the values' extremes. Without an offset, only one end can.
#[inline]
fn spanning(format: &Format, values: &[f32], [stretch, lower]: [f32; 2]) -> Grid {
    let Grid { lowest, highest, .. } = Grid::new(format, (0.0, 0.0));
    if format.offset_at.is_none() {
        return Grid::new(format, (extreme(values) / (lowest - stretch), 0.0));
    }
    // The offsets of groups are stored without a sign, as never above 0.
    let ceiling = if format.group_scale_zero.is_some() { 0.0 } else { f32::INFINITY };
    let (least, greatest) = values.iter().fold((ceiling, f32::MIN), |(low, high), &x| (x.min(low), x.max(high)));
    let step = (greatest - least) / (highest + stretch + lower);
    Grid::new(format, (step, least + lower * step))
}

/// The scale, and minus the offset, with the least weighted squared error: each stretch gives levels, and least squares
/// the best line through those. Large values count for more, since they matter more to a network's output.
#[inline]
fn best_fit(format: &Format, values: &[f32]) -> (f32, f32) {
    let typical = (values.iter().map(|x| x * x).sum::<f32>() / values.len() as f32).sqrt();
    let mut weights = [0.0; MAX_GROUP];
    weights.iter_mut().zip(values).for_each(|(weight, value)| *weight = 1.0 + value.abs() / typical);
    let plain = spanning(format, values, [0.0; 2]);
    let mut best = (f64::NEG_INFINITY, plain.scale, plain.offset);
    let (uppers, lowers): (&[f32], &[f32]) =
        if format.offset_at.is_some() { (&STRETCHES_WITH_OFFSET, &LOWER_STRETCHES) } else { (&STRETCHES, &[0.0]) };
    for stretches in uppers.iter().flat_map(|&upper| lowers.iter().map(move |&lower| [upper, lower])) {
        let grid = spanning(format, values, stretches);
        let mut parts = [[0.0; LANES]; 5];
        for (values, weights) in values.as_chunks::<LANES>().0.iter().zip(weights.as_chunks::<LANES>().0) {
            for lane in 0..LANES {
                let (x, w, level) = (values[lane], weights[lane], grid.level(values[lane]));
                for (part, term) in parts.iter_mut().zip([w, w * x, w * level, w * level * level, w * level * x]) {
                    part[lane] += term;
                }
            }
        }
        let [w, x, l, ll, lx] = parts.map(|part| f64::from(part.iter().sum::<f32>()));
        let free_offset = (ll * x - l * lx) / (w * ll - l * l);
        let offset = if format.offset_at.is_some() && free_offset < 0.0 { free_offset } else { 0.0 };
        let scale = (lx - offset * l) / ll;
        // The error is a constant less this. It is NaN, and never the best, if all values or levels are alike.
        let explained = scale * lx + offset * x;
        if explained > best.0 && explained.is_finite() && (scale >= 0.0 || format.offset_at.is_none()) {
            best = (explained, scale as f32, offset as f32);
        }
    }
    (best.1, -best.2)
}
