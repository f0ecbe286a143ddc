//! The keys and values that a decoder has already computed.

mod lengths;
mod rotated;
mod rows;
mod store;

pub(super) use lengths::Lengths;
use store::{Place, Store, room_like};
use tensor_core::internal::{ensure, matched, op};
use tensor_core::{AttentionOptions, Device, Result, Tensor};

/// One attention layer's keys and values so far, as `[rows, .., positions, width]`. Each row, a sequence of the batch,
/// has a length of its own.
///
/// An append writes only the new positions, provided that the views from the last one have been dropped. That holds
/// while gradients are on too, as long as only attention and products have read them, and nothing was truncated since.
/// When the room runs out it about doubles. A clone is cheap, and copies at its first append, so a prompt can branch.
/// A call that fails changes nothing.
#[doc = example!(
    "let mut cache = KvCache::with_capacity(16);",
    "let prompts = Tensor::ones([2, 4, 5, 8], DType::F32, &cpu)?;",
    "cache.attend(&prompts, &prompts, &prompts, Some(&[5, 3]), AttentionOptions::new())?;",
    "assert_eq!(cache.next_positions(1, &cpu)?.to_vec::<i64>()?, [5, 3]);",
    "",
    "let next = Tensor::ones([2, 4, 1, 8], DType::F32, &cpu)?;",
    "let attended = cache.attend(&next, &next, &next, None, AttentionOptions::new())?;",
    "assert_eq!((attended.dims(), cache.lengths()), (&[2, 4, 1, 8][..], &[6, 4][..]));",
)]
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    /// Keys and values.
    stores: Option<[Store; 2]>,
    lengths: Lengths,
    capacity: usize,
    /// Whether the next append may overwrite positions that a backward pass has yet to read.
    rewound: bool,
}

impl KvCache {
    /// An empty cache. Its first append decides its shape, dtype and device; under autocast, later ones are
    /// cast to that dtype.
    pub fn new() -> KvCache {
        KvCache::default()
    }

    /// The same, but the first append makes room for this many positions.
    pub fn with_capacity(capacity: usize) -> KvCache {
        KvCache { capacity, ..KvCache::default() }
    }

    /// A cache of these very tensors.
    pub(super) fn holding(keys: &Tensor, values: &Tensor, lengths: Lengths) -> Result<KvCache> {
        // Uploads unequal lengths now, so that no step has to.
        lengths.within(&keys.narrow(-2, 0, lengths.longest())?)?;
        let stores = Some([Store::new(keys, &lengths)?, Store::new(values, &lengths)?]);
        Ok(KvCache { stores, lengths, capacity: keys.size(-2)?, rewound: false })
    }

    /// The number of positions in the longest row.
    pub fn len(&self) -> usize {
        self.lengths.longest()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of positions in each row. There are no rows before the first append.
    pub fn lengths(&self) -> &[usize] {
        self.lengths.rows()
    }

    pub(super) fn row_lengths(&self) -> &Lengths {
        &self.lengths
    }

    /// The `i64` positions that the next `count` of each row will have: `[rows, count]`, or `[1, count]` if all rows
    /// have one length. They are counted on the device.
    #[track_caller]
    pub fn next_positions(&self, count: usize, device: &Device) -> Result<Tensor> {
        op("KvCache::next_positions", (), || self.lengths.following(count, device))
    }

    /// Forgets everything. The next append may have another batch size.
    pub fn clear(&mut self) {
        *self = KvCache::with_capacity(self.capacity);
    }

    /// Adds positions at the end of each row, and returns views of all keys and all values. Where a row is shorter than
    /// the longest, they end in stale elements, which [`attend`](KvCache::attend) hides.
    #[track_caller]
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        self.append_counted(keys, values, None)
    }

    /// [`append`](KvCache::append) of rows that are padded on the right: only the first `counts[row]` positions count.
    #[track_caller]
    pub fn append_padded(&mut self, keys: &Tensor, values: &Tensor, counts: &[usize]) -> Result<(Tensor, Tensor)> {
        self.append_counted(keys, values, Some(counts))
    }

    /// Appends `keys` and `values`, and gives the causal attention of the `queries` at those positions to all that their
    /// row then holds. Keys and values may have fewer heads.
    ///
    /// `counts` are those of [`append_padded`](KvCache::append_padded); the result at the padding means nothing.
    /// `options` may add a scale, a window, a soft cap, a mask and dropout. Offsets and key lengths are the cache's, so
    /// it is an error to give any.
    #[track_caller]
    pub fn attend(
        &mut self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        counts: Option<&[usize]>,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        op("KvCache::attend", (queries, keys, values), || check_step(queries, keys, &options))?;
        let options = self.lengths.as_offsets(options, keys.device())?;
        let attempt = self.attempt();
        let (keys, values) = attempt.cache.append_counted(keys, values, counts)?;
        let attended = attempt.cache.attend_to_views([queries, &keys, &values], options);
        attempt.keep_if_ok(attended)
    }

    /// Attention to all keys and values, with the stale end of each row hidden.
    #[track_caller]
    fn attend_to_views(&self, [queries, keys, values]: [&Tensor; 3], mut options: AttentionOptions) -> Result<Tensor> {
        if let Some(lengths) = self.lengths.within(keys)? {
            options = options.with_key_lengths(&lengths);
        }
        queries.scaled_dot_product_attention(keys, values, options.with_grouped_queries(true))
    }

    /// Runs `body`, and if it fails puts every cache back as it was: how a step through many layers happens whole or not
    /// at all. That costs no copy, unless `body` truncates and then appends.
    #[doc = example!(
        "let (mut caches, x) = (vec![KvCache::new(); 2], Tensor::ones([1, 1, 3, 4], DType::F32, &cpu)?);",
        "let failed = KvCache::transaction(&mut caches, |caches| {",
        "    caches[0].append(&x, &x)?;",
        "    caches[1].append(&x, &x.mt()?)",
        "});",
        "assert!(failed.is_err() && caches[0].is_empty());",
    )]
    pub fn transaction<T>(caches: &mut [KvCache], body: impl FnOnce(&mut [KvCache]) -> Result<T>) -> Result<T> {
        let before: Vec<KvCache> = caches.iter_mut().map(KvCache::snapshot).collect();
        body(caches).inspect_err(|_| caches.iter_mut().zip(before).for_each(|(cache, before)| *cache = before))
    }

    /// The cache as it is, for as long as only this one is appended to.
    fn snapshot(&mut self) -> KvCache {
        if std::mem::take(&mut self.rewound) {
            // A clone parts from what attention has saved, and copies only if that is still alive.
            self.stores = self.stores.clone();
        }
        let stores = self.stores.as_ref().map(|stores| stores.each_ref().map(Store::share));
        KvCache { stores, lengths: self.lengths.clone(), capacity: self.capacity, rewound: true }
    }

    /// A transaction without a closure, which would hide the caller's line from errors.
    pub(super) fn attempt(&mut self) -> Attempt<'_> {
        Attempt { before: Some(self.snapshot()), cache: self }
    }

    #[track_caller]
    pub(super) fn append_counted(
        &mut self,
        keys: &Tensor,
        values: &Tensor,
        counts: Option<&[usize]>,
    ) -> Result<(Tensor, Tensor)> {
        op("KvCache::append", (keys, values), || {
            let [keys, values] = &match &self.stores {
                Some(stores) => [matched(keys, &stores[0].elements())?, matched(values, &stores[1].elements())?],
                None => [keys.clone(), values.clone()],
            };
            self.check([keys, values], 0)?;
            let count = keys.size(-2)?;
            let place = match self.lengths.common() {
                Some(len) => Place::From(len),
                None => Place::At(self.lengths.following(count, keys.device())?),
            };
            let lengths = self.lengths.plus(&Lengths::of(keys, counts)?)?;
            let (end, attempt) = (self.len() + count, self.attempt());
            let [stored_keys, stored_values] = attempt.cache.reserve(end, [keys, values])?;
            let views = (stored_keys.append(keys, &place, &lengths)?, stored_values.append(values, &place, &lengths)?);
            attempt.cache.lengths = lengths;
            attempt.keep_if_ok(Ok(views))
        })
    }

    /// Whether these keys and values are like the cache's own, from dimension `first` on and but for their positions.
    fn check(&self, new @ [keys, values]: [&Tensor; 2], first: usize) -> Result<()> {
        let rank = keys.rank();
        ensure!(rank >= 2 && values.rank() == rank, Shape, "keys and values must both be [.., positions, width]");
        let positions = rank - 2;
        ensure!(
            keys.dims()[..=positions] == values.dims()[..=positions],
            Shape,
            "keys and values may differ only in width"
        );
        for (store, new) in self.stores.iter().flatten().map(Store::elements).zip(new) {
            let fits = store.rank() == rank
                && (first..rank).all(|dim| dim == positions || store.dims()[dim] == new.dims()[dim]);
            let free = if first == 0 { "positions" } else { "rows and positions" };
            ensure!(fits, Shape, "only the {free} may differ from the cache's {}", store.shape());
            ensure!(store.dtype() == new.dtype(), DType, "the cache holds {}", store.dtype());
            ensure!(store.device() == new.device(), Device, "the cache is on {}", store.device());
        }
        Ok(())
    }

    fn reserve(&mut self, positions: usize, [keys, values]: [&Tensor; 2]) -> Result<&mut [Store; 2]> {
        if positions > self.capacity {
            self.capacity = grown(self.capacity, positions);
        }
        let (len, capacity) = (self.len(), self.capacity);
        let empty = |model: &Tensor| Store::new(&room_like(model, None, capacity)?, &Lengths::default());
        let stores = match &mut self.stores {
            Some(stores) => stores,
            none => none.insert([empty(keys)?, empty(values)?]),
        };
        stores.iter_mut().try_for_each(|store| store.reserve(len, capacity))?;
        Ok(stores)
    }

    /// All keys and all values, unless nothing was ever appended.
    pub(super) fn views(&self) -> Result<Option<[Tensor; 2]>> {
        let Some([keys, values]) = &self.stores else { return Ok(None) };
        Ok(Some([keys.view(self.len())?, values.view(self.len())?]))
    }
}

fn check_step(queries: &Tensor, keys: &Tensor, options: &AttentionOptions) -> Result<()> {
    ensure!(queries.size(-2)? == keys.size(-2)?, Shape, "each new position needs one query and one key");
    ensure!(
        !options.has_lengths_or_offsets(),
        InvalidArgument,
        "the cache sets the causal offsets and the key lengths itself; padding goes in `counts`"
    );
    Ok(())
}

/// Puts a cache back as it was when it is dropped, unless the call that changed it has succeeded.
pub(super) struct Attempt<'a> {
    pub cache: &'a mut KvCache,
    before: Option<KvCache>,
}

impl Attempt<'_> {
    pub fn keep_if_ok<T>(mut self, result: Result<T>) -> Result<T> {
        self.before.take_if(|_| result.is_ok());
        result
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(before) = self.before.take() {
            *self.cache = before;
        }
    }
}

/// A capacity of this or more grows by its multiples. So caches that start a little apart, such as a model's layers,
/// never fill up in the same step.
const GROWTH_UNIT: usize = 32;

/// About twice the capacity, and at least `positions`.
fn grown(capacity: usize, positions: usize) -> usize {
    let unit = if capacity < GROWTH_UNIT { 1 } else { GROWTH_UNIT };
    let units = (positions - capacity).div_ceil(unit).max(capacity / unit);
    capacity.saturating_add(units.saturating_mul(unit))
}
