//! Lets blocks that are smaller than a huge page share huge pages.
//!
//! Weights are hundreds of such blocks, which are filled once and read from end to end for every token. On small pages,
//! faulting them in takes longer than reading the file.

#![allow(unsafe_code)]

use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};

use super::block::HUGE_PAGE;

const REGION_BYTES: usize = 16 * HUGE_PAGE;
const SMALLEST_PIECE: usize = 64 << 10;
/// The largest that the architecture may have. Pieces share no page, so that each can be given back alone.
const PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

/// A mapping, of which pieces are handed out in turn, and each only once.
pub(super) struct Region {
    mapping: Arc<MmapRaw>,
    next: usize,
}

/// Zeroed memory that starts on a page.
pub(super) struct Piece {
    mapping: Arc<MmapRaw>,
    start: usize,
    length: usize,
}

impl Region {
    /// From `current`, or from a new region that then takes its place. `None` if there is no memory, or if a piece of
    /// this size would be too wasteful or could have huge pages of its own.
    pub fn cut(current: &mut Option<Region>, size: usize) -> Option<Piece> {
        let length = Some(size).filter(|size| (SMALLEST_PIECE..HUGE_PAGE).contains(size))?.next_multiple_of(PAGE);
        let region = match current {
            Some(region) if region.next + length <= region.mapping.len() => region,
            _ => current.insert(Region::new()?),
        };
        region.next += length;
        Some(Piece { mapping: Arc::clone(&region.mapping), start: region.next - length, length })
    }

    fn new() -> Option<Region> {
        let mapping = MmapRaw::from(MmapOptions::new().len(REGION_BYTES).map_anon().ok()?);
        // Only advice: without huge pages the memory works all the same.
        _ = mapping.advise(Advice::HugePage);
        Some(Region { next: mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE, mapping: Arc::new(mapping) })
    }
}

impl Piece {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range lies within the mapping, which this keeps alive, and no other piece has any of it.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().add(self.start), self.length) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.as_mut_ptr().add(self.start), self.length) }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // SAFETY: these are whole pages of this piece alone, and nothing borrows them any more.
        _ = unsafe { self.mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, self.start, self.length) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn giving_a_piece_back_leaves_its_neighbours_as_they_are() {
        let mut current = None;
        let filled = |fill: u8| {
            let mut piece = Region::cut(&mut current, SMALLEST_PIECE + 25_001 * usize::from(fill)).unwrap();
            assert!(piece.bytes().len() >= SMALLEST_PIECE + 25_001 * usize::from(fill) && piece.bytes()[0] == 0);
            piece.bytes_mut().fill(fill);
            (fill, piece)
        };
        let mut pieces: Vec<_> = (1..60).map(filled).collect();
        pieces.retain(|(fill, _)| fill % 2 == 0);
        assert!(pieces.iter().all(|(fill, piece)| piece.bytes().iter().all(|byte| byte == fill)));
        assert!(Region::cut(&mut current, HUGE_PAGE).is_none());
    }
}
