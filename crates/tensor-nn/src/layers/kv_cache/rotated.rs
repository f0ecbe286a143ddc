//! A step of a cache whose queries and keys have rotary positions.

use tensor_core::internal::{op, rotate_and_append};
use tensor_core::{AttentionOptions, Result, RotaryTable, Tensor};

use super::{KvCache, Lengths, check_step};

impl KvCache {
    /// [`attend`](KvCache::attend), after `table` has turned the queries and the keys at their
    /// [positions](KvCache::next_positions). Where no gradient is wanted, one kernel turns and appends them.
    #[doc = example!(
        "let table = tensor_core::RotaryTable::new(8, tensor_core::RotaryOptions::new())?;",
        "let (mut cache, x) = (KvCache::new(), Tensor::ones([1, 4, 5, 8], DType::F32, &cpu)?);",
        "let attended = cache.attend_rotated(&x, &x, &x, &table, None, AttentionOptions::new())?;",
        "assert_eq!((attended.dims(), cache.len()), (x.dims(), 5));",
    )]
    #[track_caller]
    pub fn attend_rotated(
        &mut self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        table: &RotaryTable,
        counts: Option<&[usize]>,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        op("KvCache::attend_rotated", (queries, keys, values), || {
            check_step(queries, keys, &options)?;
            let (before, attempt) = (self.lengths.clone(), self.attempt());
            let attended = match attempt.cache.append_rotated(table, [queries, keys, values], counts)? {
                Some(turned) => {
                    attempt.cache.attend_to_views(turned.each_ref(), before.as_offsets(options, keys.device())?)
                }
                None => {
                    let positions = before.following(keys.size(-2)?, keys.device())?;
                    let (queries, keys) = (queries.rotary_at(table, &positions)?, keys.rotary_at(table, &positions)?);
                    attempt.cache.attend(&queries, &keys, values, counts, options)
                }
            };
            attempt.keep_if_ok(attended)
        })
    }

    /// The turned queries, all keys and all values. `None`, with nothing appended, if no kernel does that.
    fn append_rotated(
        &mut self,
        table: &RotaryTable,
        new @ [_, keys, values]: [&Tensor; 3],
        counts: Option<&[usize]>,
    ) -> Result<Option<[Tensor; 3]>> {
        if !table.can_append(new) || self.check([keys, values], 0).is_err() {
            return Ok(None);
        }
        let start = self.lengths.common();
        let starts = start.is_none().then(|| self.lengths.tensor(keys.device())).transpose()?;
        let lengths = self.lengths.plus(&Lengths::of(keys, counts)?)?;
        let [stored_keys, stored_values] = self.reserve(self.len() + keys.size(-2)?, [keys, values])?;
        let mut queries = None;
        stored_keys.write(|keys| {
            stored_values.write(|values| {
                queries = rotate_and_append(table, new, (start.unwrap_or(0), starts.as_ref()), [keys, values])?;
                Ok(())
            })
        })?;
        let Some(queries) = queries else { return Ok(None) };
        let views = [queries, stored_keys.grown_to(&lengths)?, stored_values.grown_to(&lengths)?];
        self.lengths = lengths;
        Ok(Some(views))
    }
}
