//! Shortening, choosing and joining the rows of a cache: how sequences leave and enter a running batch.

use tensor_core::internal::{bail, ensure, op};
use tensor_core::{Result, Tensor};

use super::KvCache;
use super::store::{room_like, write};

/// Consecutive rows of a cache's keys and values.
struct Run<'a> {
    views: &'a [Tensor; 2],
    first: usize,
    lengths: &'a [usize],
}

impl KvCache {
    /// Forgets all positions after the first `len` of each row, and keeps the room.
    pub fn truncate(&mut self, len: usize) {
        self.shorten(|_, own| own.min(len));
    }

    /// The same for one row.
    #[track_caller]
    pub fn truncate_row(&mut self, row: usize, len: usize) -> Result<()> {
        op("KvCache::truncate_row", (), || self.check_row(row))?;
        self.shorten(|other, own| if other == row { own.min(len) } else { own });
        Ok(())
    }

    fn shorten(&mut self, shortened: impl Fn(usize, usize) -> usize) {
        let lengths: Vec<usize> = self.lengths().iter().enumerate().map(|(row, &len)| shortened(row, len)).collect();
        if lengths != self.lengths() {
            (self.lengths, self.rewound) = (lengths.into(), true);
            self.stores.iter_mut().flatten().for_each(|store| store.truncate(&self.lengths));
        }
    }

    fn check_row(&self, row: usize) -> Result<()> {
        let rows = self.lengths().len();
        ensure!(row < rows, Index, "row {row} is out of range for a cache of {rows} rows");
        Ok(())
    }

    /// Keeps these rows, in this order, by one copy. A row may repeat, as in beam search. With none it is cleared.
    #[doc = example!(
        "let (mut cache, x) = (KvCache::new(), Tensor::ones([3, 2, 4, 8], DType::F32, &cpu)?);",
        "cache.append_padded(&x, &x, &[4, 1, 2])?;",
        "cache.select_rows(&[2, 0, 0])?;",
        "assert_eq!(cache.lengths(), [2, 4, 4]);",
    )]
    #[doc(alias = "reorder")]
    #[track_caller]
    pub fn select_rows(&mut self, rows: &[usize]) -> Result<()> {
        op("KvCache::select_rows", (), || {
            rows.iter().try_for_each(|&row| self.check_row(row))?;
            if rows.iter().copied().eq(0..self.lengths().len()) {
                return Ok(());
            }
            let Some(views) = self.views()?.filter(|_| !rows.is_empty()) else {
                self.clear();
                return Ok(());
            };
            let runs = rows.chunk_by(|&row, &next| next == row + 1);
            let runs =
                runs.map(|run| Run { views: &views, first: run[0], lengths: &self.lengths()[run[0]..][..run.len()] });
            *self = KvCache::of_runs(&runs.collect::<Vec<_>>(), self.capacity)?;
            Ok(())
        })
    }

    /// Adds the rows of `others` after its own, by one copy. Any may be new.
    #[doc = example!(
        "let (mut running, mut joining) = (KvCache::new(), KvCache::new());",
        "let (x, y) = (Tensor::ones([2, 2, 4, 8], DType::F32, &cpu)?, Tensor::ones([1, 2, 7, 8], DType::F32, &cpu)?);",
        "running.append(&x, &x)?;",
        "joining.append(&y, &y)?;",
        "running.join([&joining])?;",
        "assert_eq!(running.lengths(), [4, 4, 7]);",
    )]
    #[track_caller]
    pub fn join<'a>(&mut self, others: impl IntoIterator<Item = &'a KvCache>) -> Result<()> {
        op("KvCache::join", (), || {
            let (mut parts, mut capacity) = (Vec::new(), self.capacity);
            for other in others {
                parts.extend(other.views()?.map(|views| (views, other)));
                capacity = capacity.max(other.capacity);
            }
            if parts.is_empty() {
                return Ok(());
            }
            let own = self.views()?.map(|views| (views, &*self));
            let first = own.as_ref().unwrap_or(&parts[0]).1;
            parts.iter().try_for_each(|(views, _)| first.check(views.each_ref(), 1))?;
            let runs = own.iter().chain(&parts).map(|(views, cache)| Run { views, first: 0, lengths: cache.lengths() });
            *self = KvCache::of_runs(&runs.collect::<Vec<_>>(), capacity)?;
            Ok(())
        })
    }

    fn of_runs(runs: &[Run<'_>], capacity: usize) -> Result<KvCache> {
        if runs[0].views[0].rank() < 3 {
            bail!(Shape, "a cache of [positions, width] has no dimension for rows");
        }
        let lengths: Vec<usize> = runs.iter().flat_map(|run| run.lengths).copied().collect();
        let joined = |which: usize| -> Result<Tensor> {
            let (mut joined, mut row) = (room_like(&runs[0].views[which], Some(lengths.len()), capacity)?, 0);
            for Run { views, first, lengths } in runs {
                let longest = lengths.iter().copied().max().unwrap_or(0);
                write(&mut joined, row, 0, &views[which].narrow(0, *first, lengths.len())?.narrow(-2, 0, longest)?)?;
                row += lengths.len();
            }
            Ok(joined)
        };
        let (keys, values) = (joined(0)?, joined(1)?);
        KvCache::holding(&keys, &values, lengths.into())
    }
}
