//! Which samples are in which batch.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use tensor_core::internal::{bail, ensure, sort_indices};
use tensor_core::{Result, Rng};

/// Shuffled samples are sorted by length within pools of a quarter of the epoch, so that each epoch has other batches.
const POOLS_PER_EPOCH: usize = 4;
/// The fewest and the most batches in a pool. With even lengths, the padding falls to about one part in as many.
const POOL_BATCHES: [usize; 2] = [8, 64];

/// All that decides an epoch's batches.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    /// In an epoch, over all shards.
    pub samples: usize,
    pub batch_size: usize,
    pub seed: Option<u64>,
    pub drop_last: bool,
    pub shard: usize,
    pub shards: usize,
    pub weights: Option<Arc<Weights>>,
    pub lengths: Option<Arc<Lengths>>,
}

/// How likely each sample is to be drawn.
#[derive(Debug)]
pub(super) struct Weights {
    running_sums: Vec<f64>,
    fingerprint: u64,
}

/// How long each sample is.
#[derive(Debug)]
pub(super) struct Lengths {
    of_samples: Vec<usize>,
    fingerprint: u64,
}

impl Weights {
    pub fn new(weights: &[f64]) -> Result<Weights> {
        if let Some(sample) = weights.iter().position(|weight| !(0.0..f64::INFINITY).contains(weight)) {
            bail!(InvalidArgument, "the weight of sample {sample} is {}: negative or not finite", weights[sample]);
        }
        let greatest = weights.iter().copied().fold(0.0, f64::max);
        ensure!(greatest > 0.0, InvalidArgument, "no sample has a weight above 0");
        let running_sums = weights.iter().scan(0.0, |sum, weight| {
            *sum += weight / greatest;
            Some(*sum)
        });
        let fingerprint = fingerprint(weights.iter().map(|weight| weight.to_bits()));
        Ok(Weights { running_sums: running_sums.collect(), fingerprint })
    }

    fn draw(&self, rng: &mut Rng) -> usize {
        // Above 0, so that it never falls on a sample without weight.
        let fraction = ((rng.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64;
        let point = fraction * self.running_sums[self.running_sums.len() - 1];
        self.running_sums.partition_point(|&sum| sum < point)
    }
}

impl Lengths {
    pub fn new(lengths: &[usize]) -> Lengths {
        Lengths { of_samples: lengths.to_vec(), fingerprint: fingerprint(lengths.iter().map(|&length| length as u64)) }
    }
}

/// FNV-1a. Checkpoints store it, so it cannot be the standard library's hash, which may change.
fn fingerprint(words: impl Iterator<Item = u64>) -> u64 {
    let bytes = words.flat_map(u64::to_le_bytes);
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Plan {
    pub fn in_order(samples: usize, batch_size: usize) -> Plan {
        Plan { samples, batch_size, seed: None, drop_last: false, shard: 0, shards: 1, weights: None, lengths: None }
    }

    pub fn check_shards(&self) -> Result<()> {
        let Plan { samples, shard, shards, .. } = *self;
        ensure!(shard < shards, InvalidArgument, "there is no shard {shard} among {shards}");
        ensure!(!(1..shards).contains(&samples), InvalidArgument, "{samples} samples are too few for {shards} shards");
        Ok(())
    }

    fn samples_per_shard(&self) -> usize {
        self.samples / self.shards
    }

    pub fn batches(&self) -> usize {
        let samples = self.samples_per_shard();
        if self.drop_last { samples / self.batch_size } else { samples.div_ceil(self.batch_size) }
    }

    /// An epoch's samples unless they are in the dataset's order, and a generator from which each batch's is taken.
    pub fn order(&self, epoch: usize) -> Result<(Option<Vec<usize>>, Rng)> {
        let mut rng = Rng::new(self.seed.unwrap_or(0)).with_stream(epoch as u64);
        let mut order = match &self.weights {
            Some(weights) => sample_list((0..self.samples).map(|_| weights.draw(&mut rng)))?,
            None if self.seed.is_none() && self.lengths.is_none() => return Ok((None, rng.fork())),
            None => sample_list(0..self.samples)?,
        };
        if self.seed.is_some() && self.weights.is_none() {
            shuffle(&mut order, 1, &mut rng);
        }
        if let Some(lengths) = &self.lengths {
            self.group_by_length(&mut order, &lengths.of_samples, &mut rng);
        }
        Ok((Some(order), rng.fork()))
    }

    /// The batches that the shards take at one step are grouped as one, so that no rank waits for another.
    fn group_by_length(&self, order: &mut [usize], lengths: &[usize], rng: &mut Rng) {
        let longest_first = |pool: &mut [usize]| sort_indices(pool, |sample| Reverse(lengths[sample]));
        let (full_batches, step) =
            (self.samples_per_shard() / self.batch_size, self.batch_size.saturating_mul(self.shards));
        if self.seed.is_none() && self.weights.is_none() {
            let used = if self.drop_last { full_batches * step } else { self.samples_per_shard() * self.shards };
            return longest_first(&mut order[..used]);
        }
        // What fills no batch stays a random choice, or the shortest samples would be left out of every epoch.
        let order = &mut order[..full_batches * step];
        let pool = (full_batches / POOLS_PER_EPOCH).clamp(POOL_BATCHES[0], POOL_BATCHES[1]);
        order.chunks_mut(pool.saturating_mul(step)).for_each(longest_first);
        shuffle(order, step, rng);
    }

    /// The samples of one of this shard's batches.
    pub fn indices(&self, batch: usize, order: Option<&[usize]>) -> Result<Vec<usize>> {
        let first = batch * self.batch_size;
        let places = first..first.saturating_add(self.batch_size).min(self.samples_per_shard());
        let places = places.map(|place| place * self.shards + self.shard);
        sample_list(places.map(|place| order.map_or(place, |order| order[place])))
    }
}

/// What must be equal for a position to mean the same. Any shard may resume from another's state. Checkpoints store
/// this text.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} samples ", self.samples)?;
        match (&self.weights, self.seed) {
            (Some(weights), seed) => {
                write!(f, "drawn by weights {:x} and seed {}", weights.fingerprint, seed.unwrap_or(0))
            }
            (None, Some(seed)) => write!(f, "shuffled by seed {seed}"),
            (None, None) => write!(f, "in order"),
        }?;
        if let Some(lengths) = &self.lengths {
            write!(f, ", grouped by lengths {:x}", lengths.fingerprint)?;
        }
        write!(f, ", in {} x {} batches of {}", self.shards, self.batches(), self.batch_size)
    }
}

/// Permutes the runs of `run` samples that `order` consists of.
fn shuffle(order: &mut [usize], run: usize, rng: &mut Rng) {
    for last in (1..order.len() / run).rev() {
        let other = ((u128::from(rng.next_u64()) * (last as u128 + 1)) >> 64) as usize;
        (0..run).for_each(|place| order.swap(last * run + place, other * run + place));
    }
}

fn sample_list(samples: impl ExactSizeIterator<Item = usize>) -> Result<Vec<usize>> {
    let (mut list, count) = (Vec::new(), samples.len());
    ensure!(list.try_reserve_exact(count).is_ok(), OutOfMemory, "cannot allocate a list of {count} samples");
    list.extend(samples);
    Ok(list)
}
