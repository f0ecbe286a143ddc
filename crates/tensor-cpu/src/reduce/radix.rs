//! Sorts long rows of ranks by their digits, from the least significant up.

use tensor_core::Result;

use crate::Cpu;

/// The counts of a digit and the cache lines that it scatters to then stay near the core.
const MOST_DIGIT_BITS: u32 = 11;

/// Replaces `ranks` by the positions that sort them stably. False, with `ranks` as they were, if the bits in which they
/// differ leave no room for a position.
pub(super) fn argsort(cpu: &Cpu, ranks: &mut [u64]) -> Result<bool> {
    let spread = |(least, most, differing): (u64, u64, u64), &rank: &u64| {
        (least.min(rank), most.max(rank), differing | (rank ^ ranks[0]))
    };
    let (least, most, differing) = ranks.iter().fold((u64::MAX, 0, 0), spread);
    let (shared, position_bits) = (differing.trailing_zeros().min(63), ranks.len().ilog2() + 1);
    let bits = u64::BITS - ((most - least) >> shared).leading_zeros();
    if bits + position_bits > u64::BITS {
        return Ok(false);
    }
    let mut spare = cpu.scratch::<u64>(ranks.len())?;
    let passes = bits.div_ceil(MOST_DIGIT_BITS);
    let digit_bits = bits.div_ceil(passes.max(1));
    ranks.iter_mut().zip(0..).for_each(|(rank, at)| *rank = (*rank - least) >> shared << position_bits | at);
    let (mut from, mut to) = (&mut *ranks, &mut *spare);
    for pass in 0..passes {
        let digit = |key: u64| (key >> (position_bits + pass * digit_bits)) as usize & ((1 << digit_bits) - 1);
        let mut next = [0; 1 << MOST_DIGIT_BITS];
        from.iter().for_each(|&key| next[digit(key)] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &key in &*from {
            to[next[digit(key)]] = key;
            next[digit(key)] += 1;
        }
        std::mem::swap(&mut from, &mut to);
    }
    if passes % 2 == 1 {
        ranks.copy_from_slice(&spare);
    }
    ranks.iter_mut().for_each(|key| *key &= (1 << position_bits) - 1);
    Ok(true)
}
