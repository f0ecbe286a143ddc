//! The product of one panel with a few rows of inputs, written once for every format and instruction set.
//!
//! A run of weights is unpacked into registers, and stays there while the rows of inputs pass. Each row's sums are
//! formed in the same order however many rows there are, so its result does not depend on the others.

use half::f16;
use tensor_core::backend::quantized::{FORMATS, Format, Levels, Scale, with_format};

use super::inputs::Run;
use super::panel::{LINE, Lines, Minima, QUADS, ROWS, RUN};
use crate::simd::dots::{DotSet, Dots, select_dots};
use crate::simd::{CACHE_LINE, Halves, Vector, prefetch};

/// How far ahead a panel is fetched. It covers the latency of memory at the speed of one core.
const LOOKAHEAD: usize = 2048;

/// Adds the product of a panel with the runs of as many rows of inputs as there are sums.
pub(super) type Kernel = fn(&[u8], &[Run], &mut [[f32; ROWS]]);

pub(super) fn select(set: DotSet, format: &Format) -> Kernel {
    select_dots!(set, D => with_format!(format, F => enter::<D, F> as Kernel))
}

fn enter<D: Dots, const F: usize>(panel: &[u8], inputs: &[Run], sums: &mut [[f32; ROWS]]) {
    D::vectorize(
        #[inline(always)]
        || {
            // Without vectors a second copy of the loop is not worth its time in the build.
            if const { D::Floats::LANES > 1 }
                && let [sums] = sums
            {
                // A local copy of a known length stays in registers.
                let mut only = [*sums];
                accumulate::<D, F>(panel, inputs, &mut only);
                *sums = only[0];
            } else {
                accumulate::<D, F>(panel, inputs, sums);
            }
        },
    );
}

/// A format's levels as unsigned bytes.
struct Unsigned {
    /// What stands for the level 0.
    zero: u8,
    greatest: u8,
    table: Option<[u8; 16]>,
}

impl Unsigned {
    const fn of(format: &Format) -> Unsigned {
        let levels = match format.levels {
            Levels::Linear(zero) => return Unsigned { zero, greatest: u8::MAX >> (8 - format.code_bits), table: None },
            Levels::Table(levels) => levels,
        };
        let (mut code, mut furthest) = (0, 0);
        while code < levels.len() {
            furthest = if levels[code].unsigned_abs() > furthest { levels[code].unsigned_abs() } else { furthest };
            code += 1;
        }
        let (zero, mut table) = (if furthest > 63 { 128 } else { furthest }, [0; 16]);
        while code > 0 {
            code -= 1;
            table[code] = zero.wrapping_add_signed(levels[code]);
        }
        Unsigned { zero, greatest: zero + furthest, table: Some(table) }
    }
}

#[inline(always)]
fn accumulate<D: Dots, const F: usize>(panel: &[u8], inputs: &[Run], sums: &mut [[f32; ROWS]]) {
    let (format, lines) = const { (&FORMATS[F], Lines::of(&FORMATS[F])) };
    let (runs, rows) = (format.block / RUN, sums.len());
    for (block, inputs) in panel.chunks_exact(lines.end).zip(inputs.chunks_exact(runs * rows)) {
        for (run, inputs) in inputs.chunks_exact(rows).enumerate().take(runs) {
            for line in 0..(lines.end / runs).div_ceil(CACHE_LINE) {
                prefetch(block.as_ptr().wrapping_add(LOOKAHEAD + run * (lines.end / runs) + line * CACHE_LINE));
            }
            for part in 0..ROWS / D::Floats::LANES {
                accumulate_run::<D, F>(block, run, part * D::Floats::LANES, inputs, sums);
            }
        }
    }
}

/// For the panel's rows from `lane` on.
#[inline(always)]
fn accumulate_run<D: Dots, const F: usize>(
    block: &[u8],
    run: usize,
    lane: usize,
    inputs: &[Run],
    sums: &mut [[f32; ROWS]],
) {
    let (format, Unsigned { zero, greatest, .. }) = const { (&FORMATS[F], Unsigned::of(&FORMATS[F])) };
    let zero = if greatest > 127 && !D::UNSIGNED { zero - 128 } else { zero };
    let (weights, groups) = (unpack::<D, F>(block, run, lane), RUN / format.group);
    let mut factors = [(D::Floats::zero(), D::Floats::zero()); 2];
    for (group, factors) in factors.iter_mut().enumerate().take(groups) {
        *factors = scale_and_offset::<D, F>(block, run * groups + group, lane);
    }
    for (input, sums) in inputs.iter().zip(sums) {
        let mut sum = D::Floats::load(&sums[lane..]);
        for (group, &(scale, offset)) in factors.iter().enumerate().take(groups) {
            let quads = group * QUADS / groups..(group + 1) * QUADS / groups;
            let dots = D::dot(&weights[quads.clone()], input.words::<D>(quads), greatest);
            let input_sum = D::Floats::splat(if groups == 1 { input.sum } else { input.half_sums[group] });
            if format.offset_at.is_some() {
                sum = offset.mul_add(input_sum, sum);
            } else if zero != 0 {
                sum = (scale * D::Floats::splat(-f32::from(zero))).mul_add(input_sum, sum);
            }
            sum = dots.mul_add(scale * D::Floats::splat(input.scale), sum);
        }
        sum.store(&mut sums[lane..]);
    }
}

#[inline(always)]
fn unpack<D: Dots, const F: usize>(block: &[u8], run: usize, lane: usize) -> [D::Quads; QUADS] {
    let (format, lines, table) = const { (&FORMATS[F], Lines::of(&FORMATS[F]), Unsigned::of(&FORMATS[F]).table) };
    let codes = &block[lines.codes + run * format.code_bits * LINE..][..format.code_bits * LINE];
    let mut weights = [D::load(codes); QUADS];
    for (quad, weight) in weights.iter_mut().enumerate() {
        let [line, bit, lowest] = lines.place(0, quad);
        *weight = D::move_bits(D::load(&codes[line * LINE + 4 * lane..]), bit, lowest, lines.planes[0]);
        if lines.planes[1] > 0 {
            let [line, bit, lowest] = lines.place(1, quad);
            *weight =
                D::or(*weight, D::move_bits(D::load(&codes[line * LINE + 4 * lane..]), bit, lowest, lines.planes[1]));
        }
        if let Some(table) = &table {
            *weight = D::look_up(table, *weight);
        }
    }
    weights
}

#[inline(always)]
fn scale_and_offset<D: Dots, const F: usize>(block: &[u8], group: usize, lane: usize) -> (D::Floats, D::Floats) {
    let (format, lines) = const { (&FORMATS[F], Lines::of(&FORMATS[F])) };
    let scale = match format.scale {
        Scale::Half(_) => halves::<D>(&block[2 * lane..]),
        Scale::Exponent => {
            // The sum has the byte in its low bits, which then become its exponent.
            let exponent = D::widen(&block[lane..]) + D::Floats::splat((1 << 23) as f32);
            exponent.bits_shl(23) * D::Floats::splat(0.5)
        }
    };
    let offset = if format.offset_at.is_some() { halves::<D>(&block[lines.offset + 2 * lane..]) } else { scale };
    let Some(zero) = format.group_scale_zero else { return (scale, offset) };
    let place = group * ROWS + lane;
    let own = D::widen(&block[lines.scales + place..]);
    match lines.minima {
        Minima::None => (scale * (own - D::Floats::splat(zero.into())), offset),
        Minima::At(first) => (scale * own, -offset * D::widen(&block[first + place..])),
        Minima::AboveScales => {
            let minimum = (own * D::Floats::splat(1.0 / 16.0)).floor();
            (scale * minimum.neg_mul_add(D::Floats::splat(16.0), own), -offset * minimum)
        }
    }
}

#[inline(always)]
fn halves<D: Dots>(bytes: &[u8]) -> D::Floats {
    let mut halves = [f16::ZERO; ROWS];
    let length = 2 * D::Floats::LANES;
    bytemuck::cast_slice_mut(&mut halves)[..length].copy_from_slice(&bytes[..length]);
    D::Floats::load_f16(&halves)
}
