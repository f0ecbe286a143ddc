//! How a quantized matrix lies in memory: in panels of 16 rows, interleaved so that each row has a lane.
//!
//! A kernel then needs no sum across lanes, and reads a panel as one stream. Each block of a panel is a sequence of
//! lines, which have one item for each row: the scale, the offset, each group's scale, each group's minimum, and the
//! codes. For each run of 32 codes there is one line of four bytes for each bit of a code, and each byte has some bits of
//! several codes. Only the groups' scales are stored more loosely than by GGML, so a panel is at most 4% larger.

use tensor_core::backend::quantized::{Fields, Format, MINIMA, SCALES, Scale};

use crate::simd::inlined;

pub(super) const ROWS: usize = 16;
/// The codes that are unpacked together, and the inputs that share a scale.
pub(super) const RUN: usize = 32;
/// The words of four codes in a run.
pub(super) const QUADS: usize = RUN / 4;
/// A line of codes.
pub(super) const LINE: usize = 4 * ROWS;

/// Where the lines of a block start.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub offset: usize,
    pub scales: usize,
    pub minima: Minima,
    pub codes: usize,
    pub end: usize,
    /// How many of a code's bits lie in its first lines, and how many in those after: 8, 4, 2, 1 or 0.
    pub planes: [usize; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Minima {
    None,
    At(usize),
    /// They and the scales have four bits, and share a byte.
    AboveScales,
}

impl Lines {
    pub const fn of(format: &Format) -> Lines {
        let offset = ROWS * if matches!(format.scale, Scale::Exponent) { 1 } else { 2 };
        let scales = offset + if format.offset_at.is_some() { 2 * ROWS } else { 0 };
        let groups = if format.group_scale_zero.is_some() { format.groups() * ROWS } else { 0 };
        let (minima, codes) = match format.code_bits {
            _ if groups == 0 || format.offset_at.is_none() => (Minima::None, scales + groups),
            2 => (Minima::AboveScales, scales + groups),
            _ => (Minima::At(scales + groups), scales + 2 * groups),
        };
        let (low, end) = (1 << format.code_bits.ilog2(), codes + format.block / RUN * format.code_bits * LINE);
        Lines { offset, scales, minima, codes, end, planes: [low, format.code_bits - low] }
    }

    /// A loop would not be unrolled, and its places would then be divisions.
    #[inline(always)]
    fn for_each_plane(&self, mut visit: impl FnMut(usize)) {
        visit(0);
        if self.planes[1] > 0 {
            visit(1);
        }
    }

    /// For the low or the high bits of a run's quad: their line among the run's, their lowest bit in each byte, and
    /// their lowest in the code.
    #[inline(always)]
    pub const fn place(&self, plane: usize, quad: usize) -> [usize; 3] {
        let (below, bits) = (if plane == 0 { 0 } else { self.planes[0] }, self.planes[plane]);
        [below + quad % bits, quad / bits * bits, below]
    }
}

/// `bits` ones at the bottom of each byte.
#[inline(always)]
fn in_each_byte(bits: usize) -> u32 {
    u32::from_ne_bytes([u8::MAX >> (8 - bits); 4])
}

/// Writes one row's part of a block.
#[inline(always)]
pub(super) fn store(format: &Format, fields: &Fields, row: usize, block: &mut [u8]) {
    let lines = Lines::of(format);
    match format.scale {
        Scale::Half(_) => block[2 * row..][..2].copy_from_slice(&fields.scale.to_ne_bytes()),
        Scale::Exponent => block[row] = fields.scale as u8,
    }
    if format.offset_at.is_some() {
        block[lines.offset + 2 * row..][..2].copy_from_slice(&fields.offset.to_ne_bytes());
    }
    for group in (0..format.groups()).filter(|_| format.group_scale_zero.is_some()) {
        let (place, minimum) = (group * ROWS + row, fields.integers[MINIMA + group]);
        block[lines.scales + place] = fields.integers[SCALES + group];
        match lines.minima {
            Minima::None => {}
            Minima::At(first) => block[first + place] = minimum,
            Minima::AboveScales => block[lines.scales + place] |= minimum << 4,
        }
    }
    let runs = block[lines.codes..lines.end].chunks_exact_mut(format.code_bits * LINE);
    for (run, codes) in runs.zip(fields.integers.as_chunks::<RUN>().0) {
        let mut words = [0; QUADS];
        lines.for_each_plane(inlined!(|plane: usize| {
            for (quad, &codes) in codes.as_chunks::<4>().0.iter().enumerate() {
                let [line, bit, lowest] = lines.place(plane, quad);
                words[line] |= ((u32::from_ne_bytes(codes) >> lowest) & in_each_byte(lines.planes[plane])) << bit;
            }
        }));
        for (line, word) in run.as_chunks_mut::<LINE>().0.iter_mut().zip(words) {
            line.as_chunks_mut::<4>().0[row] = word.to_ne_bytes();
        }
    }
}

/// The reverse of [`store`].
#[inline(always)]
pub(super) fn load(format: &Format, block: &[u8], row: usize, fields: &mut Fields) {
    let (lines, half) = (Lines::of(format), |at: usize| u16::from_ne_bytes([block[at], block[at + 1]]));
    fields.scale = if let Scale::Exponent = format.scale { block[row].into() } else { half(2 * row) };
    if format.offset_at.is_some() {
        fields.offset = half(lines.offset + 2 * row);
    }
    for group in (0..format.groups()).filter(|_| format.group_scale_zero.is_some()) {
        let (place, scale) = (group * ROWS + row, block[lines.scales + group * ROWS + row]);
        (fields.integers[SCALES + group], fields.integers[MINIMA + group]) = match lines.minima {
            Minima::None => (scale, 0),
            Minima::At(first) => (scale, block[first + place]),
            Minima::AboveScales => (scale & 15, scale >> 4),
        };
    }
    let runs = block[lines.codes..lines.end].chunks_exact(format.code_bits * LINE);
    for (run, codes) in runs.zip(fields.integers.as_chunks_mut::<RUN>().0) {
        for (quad, codes) in codes.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let mut four = 0;
            lines.for_each_plane(inlined!(|plane: usize| {
                let [line, bit, lowest] = lines.place(plane, quad);
                let word = u32::from_ne_bytes(run.as_chunks::<4>().0[line * ROWS + row]);
                four |= ((word >> bit) & in_each_byte(lines.planes[plane])) << lowest;
            }));
            *codes = four.to_ne_bytes();
        }
    }
}
