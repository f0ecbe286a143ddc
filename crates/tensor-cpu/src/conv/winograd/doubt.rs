//! Finds the results that their tile's rounding error may have spoiled.
//!
//! That error follows the tile's *magnitude*: the sum of the sizes of its results and of a few of its points. So it is
//! harmless in a result of the usual size, and grows as a result is smaller. A result may be small by chance, which
//! happens to few. It may also be small because its window is: all zero, or beside an outlier. That happens to several of
//! a tile, or to the same one in many channels, or it leaves nothing but the error. None of this depends on the scale of
//! a channel or a sample.

use super::transform::SIDE;
use crate::simd::{Mask, Vector};

/// These points count towards the magnitude, as all results may be mere error. Every input that can disturb another
/// output reaches one of them.
pub(super) const TELLING_POINTS: [usize; 5] = [1, SIDE, SIDE + 1, 2 * SIDE - 1, (SIDE - 1) * SIDE + 1];

/// A result below this share of the magnitude is *faint*. On normal data about 1 in 100 is.
const FAINT: f64 = 1.0 / 1536.0;
/// Below this share, an output *vanishes*: it is of the size of the error. A window of zeros does not rely on this, as
/// it is faint in every channel.
pub(super) const VANISHING_OUTPUT: f64 = 1.0 / (1 << 22) as f64;
/// The same for a tap's gradient, which can be zero alone, and so needs a margin.
pub(super) const VANISHING_TAP: f64 = 1.0 / (1 << 18) as f64;
/// So many faint results in one channel of a tile are seldom chance. A power of two.
const DOUBTFUL: u32 = 4;
/// Over many channels, chance stays below one faint result in so many, and this many more.
const FAINT_ONE_IN: usize = 48;
const FAINT_BY_LUCK: usize = 7;

/// Looks at the results of one tile, in a vector of channels.
pub(super) struct Scrutiny<V> {
    magnitude: V,
    faint_below: V,
    /// A count, in the bits of each lane.
    faint: V,
    least: V,
}

impl<V: Vector> Scrutiny<V> {
    #[inline(always)]
    pub fn new(magnitude: V) -> Self {
        Scrutiny { magnitude, faint_below: magnitude * V::constant(FAINT), faint: V::zero(), least: magnitude }
    }

    /// Takes the absolute value of a result.
    #[inline(always)]
    pub fn see(&mut self, size: V) {
        self.faint = self.faint.bits_add(V::select(size.lt(self.faint_below), V::splat_bits(1), V::zero()));
        self.least = self.least.lesser_or(size);
    }

    #[inline(always)]
    pub fn is_finite(&self) -> bool {
        self.magnitude.lt(V::constant(f64::INFINITY)).all()
    }

    /// In the bits of each lane, the number of faint results; [`DOUBTFUL`] at least if one vanishes.
    #[inline(always)]
    pub fn doubt(&self, vanishing: f64) -> V {
        // Scaling up, since a share of a tiny magnitude would round to zero.
        let vanishes = (self.least * V::constant(1.0 / vanishing)).lt(self.magnitude);
        self.faint.bit_or(V::select(vanishes, V::splat_bits(DOUBTFUL.into()), V::zero()))
    }
}

pub(super) fn is_doubtful(doubt: u32) -> bool {
    doubt >= DOUBTFUL
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Sound,
    /// Those for which [`is_doubtful`] holds.
    SomeDoubtful,
    AllDoubtful,
}

/// Judges channels that read the same data, from the doubt of each in its `results`.
#[inline]
pub(super) fn judge(doubts: &[u32], results: usize) -> Verdict {
    let (total, bits) = doubts.iter().fold((0, 0), |(total, bits), doubt| (total + doubt, bits | doubt));
    if exceeds_chance(total, doubts.len(), results) {
        Verdict::AllDoubtful
    } else if is_doubtful(bits) {
        Verdict::SomeDoubtful
    } else {
        Verdict::Sound
    }
}

/// However few the channels are, one result that is faint in most of them is too many.
pub(super) fn exceeds_chance(total_doubt: u32, channels: usize, results: usize) -> bool {
    total_doubt as usize > (channels * results / FAINT_ONE_IN + FAINT_BY_LUCK).min(channels / 2)
}
