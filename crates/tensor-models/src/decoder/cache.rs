//! What a decoder remembers of the texts so far.

use tensor_core::Result;
use tensor_nn::KvCache;

use crate::error::ensure;

/// The keys and values of all a [`Decoder`](super::Decoder)'s layers, with a length for each row. It holds no padding.
///
/// A call that fails leaves it as it was. A clone is cheap, and copies when it is first added to.
#[derive(Clone, Debug, Default)]
pub struct DecoderCache {
    pub(super) layers: Vec<KvCache>,
    /// Whether each row's keys were turned by LongRoPE's table for long texts.
    pub(super) long_rows: Vec<bool>,
}

impl DecoderCache {
    /// An empty cache. Its first use decides its rows.
    pub fn new() -> DecoderCache {
        DecoderCache::default()
    }

    /// The number of tokens in each row.
    pub fn lengths(&self) -> &[usize] {
        self.layers.first().map_or(&[], KvCache::lengths)
    }

    /// Forgets all but the first `length` tokens of every row.
    pub fn truncate(&mut self, length: usize) {
        self.layers.iter_mut().for_each(|layer| layer.truncate(length));
    }

    /// Keeps these rows, in this order. A row may come twice.
    pub fn select_rows(&mut self, rows: &[usize]) -> Result<()> {
        let count = self.long_rows.len();
        ensure!(rows.iter().all(|&row| row < count), Index, "the cache has only {count} rows");
        KvCache::transaction(&mut self.layers, |layers| {
            layers.iter_mut().try_for_each(|layer| layer.select_rows(rows))
        })?;
        self.long_rows = rows.iter().map(|&row| self.long_rows[row]).collect();
        Ok(())
    }

    /// Puts the rows of `others`, which the same decoder filled, after these.
    pub(crate) fn join(&mut self, others: &[DecoderCache]) -> Result<()> {
        let Some(first) = others.first() else { return Ok(()) };
        self.layers.resize_with(first.layers.len(), KvCache::new);
        KvCache::transaction(&mut self.layers, |layers| {
            let join = |(layer, own): (usize, &mut KvCache)| own.join(others.iter().map(|other| &other.layers[layer]));
            layers.iter_mut().enumerate().try_for_each(join)
        })?;
        self.long_rows.extend(others.iter().flat_map(|other| &other.long_rows));
        Ok(())
    }
}
