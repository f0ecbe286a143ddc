//! How much a file may claim. `docs/formats.md` states the same figures.

use tensor_core::Result;
use tensor_core::internal::ensure;

/// Bytes in a JSON header, a shard index or a pickle: room for some 250,000 tensors.
pub const HEADER_BYTES: u64 = 32 << 20;
pub const NPY_HEADER_BYTES: u64 = 64 << 10;
pub const RANK: usize = tensor_core::backend::MAX_RANK;
/// All that comes before a GGUF file's data. The largest vocabularies in use take 15 MiB.
pub const GGUF_HEADER_BYTES: u64 = 64 << 20;
/// As in GGML.
pub const GGUF_RANK: usize = 4;
/// Containers within containers in a pickle, and arrays within arrays in GGUF.
pub const NESTING: usize = 64;
/// Values that a pickle makes or refers to.
pub const PICKLE_VALUES: usize = 1 << 22;

pub fn check_header(bytes: u64, limit: u64) -> Result<()> {
    ensure!(bytes <= limit, Format, "a header of {bytes} bytes is over the limit of {limit}");
    Ok(())
}

pub fn check_gguf_counts(tensors: usize, keys: usize) -> Result<()> {
    /// As many as fit in a JSON header. Models have a few thousand tensors, and a few dozen keys.
    const MOST: usize = 1 << 18;
    ensure!(tensors <= MOST, Format, "{tensors} tensors are over the limit of {MOST}");
    ensure!(keys <= MOST, Format, "{keys} keys are over the limit of {MOST}");
    Ok(())
}

/// Real arrays of zeros deflate a thousandfold, so the ratio counts only for archives that inflate to over 4 GiB.
pub fn check_inflation(inflated: u64, stored: u64) -> Result<()> {
    let limit = stored.saturating_mul(200).max(4 << 30);
    ensure!(
        inflated <= limit,
        Format,
        "an archive of {stored} bytes inflates to {inflated}, over the limit of {limit}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_archives_both_huge_and_nearly_empty_are_refused() {
        assert!(check_inflation(1 << 30, 1 << 20).is_ok());
        assert!(check_inflation(100 << 30, 1 << 30).is_ok());
        assert!(check_inflation(10 << 30, 10 << 20).is_err());
    }
}
