//! The order of the samples, and the position in it.

use std::fmt;
use std::sync::Arc;

use tensor_core::internal::ensure;
use tensor_core::{ErrorKind, Result, Rng, StateDict};

use super::Dataset;
use super::prefetch::Prefetch;

/// The queue's room is allocated at once, so it must be bounded even if the number of batches is not.
const MAX_PREFETCH: usize = 1 << 16;

/// Hands out a dataset in batches, epoch after epoch.
///
/// As an iterator it ends with each epoch, and then starts the next; after a `break` it goes on where it was. To save
/// its [`state_dict`](Loader::state_dict) in the middle of an epoch, loop with `while let Some(batch) = loader.next()`.
/// [The module](super) has an example.
///
/// A batch that fails is passed over, unless it failed for lack of memory: then the next call tries it again.
#[doc(alias = "DataLoader")]
#[must_use]
pub struct Loader<D: Dataset> {
    dataset: Arc<D>,
    plan: Plan,
    prefetch: usize,
    epoch: usize,
    position: usize,
    /// The rest of this epoch.
    upcoming: Option<Batches<D>>,
}

type Batches<D> = Box<dyn Iterator<Item = Result<<D as Dataset>::Batch>> + Send>;

/// All that decides which samples are in which batch.
#[derive(Clone, Copy, Debug)]
struct Plan {
    samples: usize,
    batch_size: usize,
    seed: Option<u64>,
    drop_last: bool,
    shard: usize,
    shards: usize,
}

impl Plan {
    fn samples_per_shard(&self) -> usize {
        self.samples / self.shards
    }

    fn batches(&self) -> usize {
        let samples = self.samples_per_shard();
        if self.drop_last { samples / self.batch_size } else { samples.div_ceil(self.batch_size) }
    }

    /// An epoch's samples if they are shuffled, and a generator from which each batch's is taken.
    fn order(&self, epoch: usize) -> Result<(Option<Vec<usize>>, Rng)> {
        let mut rng = Rng::new(self.seed.unwrap_or(0)).with_stream(epoch as u64);
        let mut order = self.seed.map(|_| sample_list(0..self.samples)).transpose()?;
        if let Some(order) = &mut order {
            for last in (1..order.len()).rev() {
                order.swap(last, ((u128::from(rng.next_u64()) * (last as u128 + 1)) >> 64) as usize);
            }
        }
        Ok((order, rng.fork()))
    }

    /// The samples of one of this shard's batches.
    fn indices(&self, batch: usize, order: Option<&[usize]>) -> Result<Vec<usize>> {
        let first = batch * self.batch_size;
        let places = first..first.saturating_add(self.batch_size).min(self.samples_per_shard());
        let places = places.map(|place| place * self.shards + self.shard);
        sample_list(places.map(|place| order.map_or(place, |order| order[place])))
    }

    /// What must be equal for a position to mean the same. Any shard may resume from another's state.
    fn describe(&self) -> String {
        let Plan { samples, batch_size, shards, .. } = self;
        let order = self.seed.map_or("in order".into(), |seed| format!("shuffled by seed {seed}"));
        format!("{samples} samples {order}, in {shards} x {} batches of {batch_size}", self.batches())
    }
}

fn sample_list(samples: impl ExactSizeIterator<Item = usize>) -> Result<Vec<usize>> {
    let (mut list, count) = (Vec::new(), samples.len());
    ensure!(list.try_reserve_exact(count).is_ok(), OutOfMemory, "cannot allocate a list of {count} samples");
    list.extend(samples);
    Ok(list)
}

impl<D: Dataset> Loader<D> {
    /// Batches in the dataset's order, of which the last may be smaller. Another thread keeps two ready.
    pub fn new(dataset: D, batch_size: usize) -> Result<Loader<D>> {
        ensure!(batch_size > 0, InvalidArgument, "a loader's batch size must be at least 1");
        let plan = Plan { samples: dataset.len(), batch_size, seed: None, drop_last: false, shard: 0, shards: 1 };
        Ok(Loader { dataset: Arc::new(dataset), plan, prefetch: 2, epoch: 0, position: 0, upcoming: None })
    }

    /// A new order in each epoch, which depends only on `seed` and the epoch.
    pub fn with_shuffle(self, seed: u64) -> Self {
        Loader { plan: Plan { seed: Some(seed), ..self.plan }, upcoming: None, ..self }
    }

    /// Whether to leave out a last batch that is smaller.
    pub fn with_drop_last(self, drop_last: bool) -> Self {
        Loader { plan: Plan { drop_last, ..self.plan }, upcoming: None, ..self }
    }

    /// How many batches another thread keeps ready, 65,536 at most. With 0 each is made on this thread, when it is asked
    /// for.
    pub fn with_prefetch(self, batches: usize) -> Self {
        Loader { prefetch: batches, upcoming: None, ..self }
    }

    /// Only one of `shards` equal parts of each epoch, for one rank of a data-parallel run. The few samples that do not
    /// divide are left out. It is an error if that would be all of them.
    pub fn with_shard(self, shard: usize, shards: usize) -> Result<Self> {
        ensure!(shard < shards, InvalidArgument, "there is no shard {shard} among {shards}");
        let samples = self.plan.samples;
        ensure!(!(1..shards).contains(&samples), InvalidArgument, "{samples} samples are too few for {shards} shards");
        Ok(Loader { plan: Plan { shard, shards, ..self.plan }, upcoming: None, ..self })
    }

    /// What it reads from.
    pub fn dataset(&self) -> &D {
        &self.dataset
    }

    /// The number of batches in each epoch.
    #[doc(alias = "len")]
    pub fn batches_per_epoch(&self) -> usize {
        self.plan.batches()
    }

    /// How many epochs have ended, which one does when `next` returns `None`.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// How many batches of this epoch have been handed out.
    pub fn batch_index(&self) -> usize {
        self.position
    }

    /// The position. Batches that were prefetched but not handed out do not count.
    pub fn state_dict(&self) -> StateDict {
        let mut dict = StateDict::new();
        dict.set_metadata("plan", self.plan.describe());
        dict.set_metadata("epoch", self.epoch);
        dict.set_metadata("batch", self.position);
        dict
    }

    /// Goes on from a [`state_dict`](Loader::state_dict). It is an error if that was of other batches.
    pub fn load_state_dict(&mut self, dict: &StateDict) -> Result<()> {
        let (saved, own) = (dict.parse_metadata::<String>("plan")?, self.plan.describe());
        ensure!(saved == own, Format, "the loader's state is of {saved}, but it has {own}");
        let (epoch, position) = (dict.parse_metadata("epoch")?, dict.parse_metadata("batch")?);
        ensure!(position <= self.plan.batches(), Format, "the loader's state is at batch {position}, but it has {own}");
        (self.epoch, self.position, self.upcoming) = (epoch, position, None);
        Ok(())
    }

    fn rest_of_epoch(&self) -> Result<Batches<D>> {
        let (dataset, plan, (order, rng)) = (Arc::clone(&self.dataset), self.plan, self.plan.order(self.epoch)?);
        let batches = (self.position..plan.batches()).map(move |batch| {
            let indices = plan.indices(batch, order.as_deref())?;
            dataset.batch(&indices, &mut rng.clone().with_stream((batch * plan.shards + plan.shard) as u64))
        });
        let depth = self.prefetch.min(plan.batches()).min(MAX_PREFETCH);
        Ok(if depth == 0 { Box::new(batches) } else { Box::new(Prefetch::spawn(batches, depth)?) })
    }
}

impl<D: Dataset> Iterator for Loader<D> {
    type Item = Result<D::Batch>;

    fn next(&mut self) -> Option<Result<D::Batch>> {
        let mut upcoming = match self.upcoming.take().map_or_else(|| self.rest_of_epoch(), Ok) {
            Ok(upcoming) => upcoming,
            Err(error) => return Some(Err(error)),
        };
        let batch = upcoming.next();
        match &batch {
            Some(Err(error)) if error.kind() == ErrorKind::OutOfMemory => {}
            Some(_) => (self.position, self.upcoming) = (self.position + 1, Some(upcoming)),
            None => (self.epoch, self.position) = (self.epoch.saturating_add(1), 0),
        }
        batch
    }
}

impl<D: Dataset> fmt::Debug for Loader<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loader({}, at batch {} of epoch {})", self.plan.describe(), self.position, self.epoch)
    }
}
