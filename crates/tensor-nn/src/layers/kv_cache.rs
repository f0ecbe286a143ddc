//! The keys and values that a decoder has already computed.

use tensor_core::internal::{ensure, op, uninitialized};
use tensor_core::{Result, Slice, Tensor};

/// One attention layer's keys and values so far, as `[.., positions, width]`.
///
/// An append writes only the new positions, provided that the views from the last one have been dropped. When the room
/// runs out it doubles. A clone is cheap, and copies at its first append, so a prompt can branch.
#[doc = example!(
    "let mut cache = KvCache::with_capacity(16);",
    "let prompt = Tensor::ones([1, 4, 5, 8], DType::F32, &cpu)?;",
    "cache.append(&prompt, &prompt)?;",
    "let next = Tensor::ones([1, 4, 1, 8], DType::F32, &cpu)?;",
    "let (keys, values) = cache.append(&next, &next)?;",
    "assert_eq!(keys.dims(), [1, 4, 6, 8]);",
    "let attended = next.causal_attention(&keys, &values)?;",
)]
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    /// Keys and values, with stale elements after `len` positions.
    stores: Option<[Tensor; 2]>,
    len: usize,
    capacity: usize,
}

impl KvCache {
    /// An empty cache. Its first append decides its shape, dtype and device.
    pub fn new() -> KvCache {
        KvCache::default()
    }

    /// The same, but the first append makes room for this many positions.
    pub fn with_capacity(capacity: usize) -> KvCache {
        KvCache { capacity, ..KvCache::default() }
    }

    /// The number of positions held.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets all positions after the first `len`, and keeps the room.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Forgets everything. The next append may have another batch size.
    pub fn clear(&mut self) {
        (self.stores, self.len) = (None, 0);
    }

    /// Adds positions, and returns views of all keys and all values. On an error the cache holds what it did.
    #[track_caller]
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        op("KvCache::append", (keys, values), || {
            self.check([keys, values])?;
            let (start, dim) = (self.len, keys.rank() - 2);
            let end = start + keys.dims()[dim];
            let [stored_keys, stored_values] = self.reserve(end, [keys, values])?;
            write(stored_keys, start, keys)?;
            write(stored_values, start, values)?;
            let views = (stored_keys.narrow(dim, 0, end)?, stored_values.narrow(dim, 0, end)?);
            self.len = end;
            Ok(views)
        })
    }

    fn check(&self, new @ [keys, values]: [&Tensor; 2]) -> Result<()> {
        let rank = keys.rank();
        ensure!(rank >= 2 && values.rank() == rank, Shape, "keys and values must both be [.., positions, width]");
        ensure!(
            keys.dims()[..rank - 1] == values.dims()[..rank - 1],
            Shape,
            "keys and values may differ only in width"
        );
        for (store, new) in self.stores.iter().flatten().zip(new) {
            let fits =
                store.rank() == rank && (0..rank).all(|dim| dim == rank - 2 || store.dims()[dim] == new.dims()[dim]);
            ensure!(fits, Shape, "only the positions may differ from the cache's {}", store.shape());
            ensure!(store.dtype() == new.dtype(), DType, "the cache holds {}", store.dtype());
            ensure!(store.device() == new.device(), Device, "the cache is on {}", store.device());
        }
        Ok(())
    }

    fn reserve(&mut self, positions: usize, new: [&Tensor; 2]) -> Result<&mut [Tensor; 2]> {
        if self.stores.is_none() || positions > self.capacity {
            let capacity = if positions > self.capacity { positions.max(2 * self.capacity) } else { self.capacity };
            let grown = |which: usize| -> Result<Tensor> {
                let (mut dims, dim) = (new[which].dims().to_vec(), new[which].rank() - 2);
                dims[dim] = capacity;
                let mut store = uninitialized(dims, new[which].dtype(), new[which].device())?;
                if let Some(old) = &self.stores {
                    write(&mut store, 0, &old[which].narrow(dim, 0, self.len)?)?;
                }
                Ok(store)
            };
            (self.stores, self.capacity) = (Some([grown(0)?, grown(1)?]), capacity);
        }
        Ok(self.stores.as_mut().expect("the stores were just made"))
    }
}

fn write(store: &mut Tensor, start: usize, new: &Tensor) -> Result<()> {
    let dim = new.rank() - 2;
    let mut region = vec![Slice::from(..); dim + 1];
    region[dim] = Slice::from(start..start + new.dims()[dim]);
    store.slice_assign(region, new)
}
