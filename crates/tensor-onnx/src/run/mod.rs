//! The interpreter.

mod args;
mod host;
mod item;
mod prelude;
mod profile;
mod program;

use std::cell::Cell;

pub use args::Args;
pub use host::{Host, Number};
pub use item::{Item, Items};
pub use profile::{OperatorTime, Profile};
pub use program::Program;
use tensor_core::{Device, Result};
use tensor_nn::{Init, Module, RandomStream};

use crate::error::ensure;
use crate::graph::Weight;

/// A model's random numbers. As fields of a module they are saved with it, and a checkpoint replays them.
#[derive(Module)]
pub struct Streams {
    pub shared: RandomStream,
    /// One for each node that has a seed.
    pub seeded: Vec<RandomStream>,
}

impl Streams {
    pub fn new(shared_seed: u64, own_seeds: &[u64], device: &Device) -> Streams {
        let stream = |&seed: &u64| Init::random(seed, device).stream();
        Streams { shared: stream(&shared_seed), seeded: own_seeds.iter().map(stream).collect() }
    }
}

/// What all the graphs of one run share.
pub struct Run<'a> {
    device: &'a Device,
    weights: &'a [Weight],
    pub streams: &'a Streams,
    loop_limit: u64,
    iterations: Cell<u64>,
    profile: Option<&'a Profile>,
}

impl<'a> Run<'a> {
    pub fn new(
        device: &'a Device,
        weights: &'a [Weight],
        streams: &'a Streams,
        loop_limit: u64,
        profile: Option<&'a Profile>,
    ) -> Run<'a> {
        Run { device, weights, streams, loop_limit, iterations: Cell::new(0), profile }
    }

    /// Called before each turn of a loop.
    pub fn count_iteration(&self) -> Result<()> {
        let (done, limit) = (self.iterations.get(), self.loop_limit);
        ensure!(done < limit, InvalidArgument, "the run has reached its limit of {limit} iterations");
        self.iterations.set(done + 1);
        Ok(())
    }
}
