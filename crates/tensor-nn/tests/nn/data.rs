//! Batches, their order, and the thread that makes them.

use std::thread::{self, ThreadId};

use tensor_core::{Error, ErrorKind, Result, Rng};
use tensor_nn::data::{Dataset, Loader, TensorDataset};

use crate::fixture::*;

/// Ten samples, of which each batch tells its indices, a random number and its thread.
struct Numbers;

impl Dataset for Numbers {
    type Batch = (Vec<usize>, u64, ThreadId);

    fn len(&self) -> usize {
        10
    }

    fn batch(&self, indices: &[usize], rng: &mut Rng) -> Result<Self::Batch> {
        Ok((indices.to_vec(), rng.next_u64(), thread::current().id()))
    }
}

/// Three samples, of which the second is an error and the third a bug.
struct Faulty;

impl Dataset for Faulty {
    type Batch = ();

    fn len(&self) -> usize {
        3
    }

    fn batch(&self, indices: &[usize], _: &mut Rng) -> Result<()> {
        assert_ne!(indices, [2], "a bug in the dataset");
        if indices == [1] { Err(Error::new(ErrorKind::Io, "unreadable")) } else { Ok(()) }
    }
}

fn epoch(loader: &mut Loader<Numbers>) -> Vec<(Vec<usize>, u64)> {
    loader.map(|batch| batch.map(|(indices, random, _)| (indices, random)).unwrap()).collect()
}

fn indices(mut loader: Loader<Numbers>) -> Vec<Vec<usize>> {
    epoch(&mut loader).into_iter().map(|(indices, _)| indices).collect()
}

#[test]
fn batches_cover_the_dataset_in_order() -> Result<()> {
    assert_eq!(indices(Loader::new(Numbers, 4)?), [&[0, 1, 2, 3][..], &[4, 5, 6, 7], &[8, 9]]);
    assert_eq!(indices(Loader::new(Numbers, 4)?.with_drop_last(true)).len(), 2);
    assert_eq!(indices(Loader::new(Numbers, 11)?.with_drop_last(true)).len(), 0);
    assert_eq!(indices(Loader::new(Numbers, 2)?.with_shard(1, 3)?), [&[1, 4][..], &[7]]);
    Ok(())
}

#[test]
fn the_order_and_the_random_numbers_depend_only_on_seed_and_epoch() -> Result<()> {
    let shuffled =
        |seed, prefetch| Loader::new(Numbers, 4).map(|loader| loader.with_shuffle(seed).with_prefetch(prefetch));
    let (mut ahead, mut inline) = (shuffled(1, 2)?, shuffled(1, 0)?);
    let epochs = [epoch(&mut ahead), epoch(&mut ahead)];
    assert_eq!(epochs, [epoch(&mut inline), epoch(&mut inline)]);
    assert_ne!(epochs[0][0].0, epochs[1][0].0);
    assert_ne!(epochs[0][0].0, indices(shuffled(2, 0)?)[0]);
    assert!(epochs[0][0].1 != epochs[0][1].1 && epochs[0][0].1 != epochs[1][0].1);

    let mut seen =
        [indices(shuffled(1, 1)?.with_shard(0, 2)?), indices(shuffled(1, 1)?.with_shard(1, 2)?)].concat().concat();
    seen.sort_unstable();
    assert_eq!(seen, (0..10).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn prefetching_runs_on_another_thread() -> Result<()> {
    assert_ne!(Loader::new(Numbers, 1)?.next().unwrap()?.2, thread::current().id());
    assert_eq!(Loader::new(Numbers, 1)?.with_prefetch(0).next().unwrap()?.2, thread::current().id());
    Ok(())
}

#[test]
#[should_panic(expected = "a bug in the dataset")]
fn a_datasets_errors_and_panics_reach_the_caller() {
    let mut loader = Loader::new(Faulty, 1).unwrap();
    loader.next().unwrap().unwrap();
    assert_refused(loader.next().unwrap(), "unreadable");
    loader.next();
}

#[test]
fn mismatched_tensors_and_states_are_refused() -> Result<()> {
    assert_refused(TensorDataset::new([wave(&[3, 2], 0.0), wave(&[2], 0.0)]), "share a first dimension");
    assert_refused(TensorDataset::new([]), "share a first dimension");
    assert_refused(Loader::new(Numbers, 0), "batch size");
    assert_refused(Loader::new(Numbers, 1)?.with_shard(2, 2), "no shard 2");
    assert_refused(Loader::new(Numbers, 1)?.with_shard(0, 100), "too few for 100 shards");
    let state = Loader::new(Numbers, 4)?.with_shuffle(1).state_dict();
    assert_refused(Loader::new(Numbers, 4)?.with_shuffle(2).load_state_dict(&state), "seed 1");
    assert_refused(Loader::new(Numbers, 5)?.with_shuffle(1).load_state_dict(&state), "batches of 4");
    Ok(())
}

struct Endless;

impl Dataset for Endless {
    type Batch = Vec<usize>;

    fn len(&self) -> usize {
        1 << 40
    }

    fn batch(&self, indices: &[usize], _: &mut Rng) -> Result<Vec<usize>> {
        Ok(indices.to_vec())
    }
}

#[test]
fn a_huge_dataset_gives_batches_in_order_and_an_error_if_shuffled() -> Result<()> {
    let mut loader = Loader::new(Endless, 3)?.with_shard(1, 2)?.with_prefetch(usize::MAX);
    assert_eq!(loader.nth(1).unwrap()?, [7, 9, 11]);
    for mut loader in [Loader::new(Endless, 3)?.with_shuffle(0), Loader::new(Endless, usize::MAX)?] {
        assert_eq!(loader.next().unwrap().unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    Ok(())
}
