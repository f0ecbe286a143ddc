//! The tests of tensor-nn, through its public API.

mod attention;
mod data;
mod fixture;
mod gradients;
mod heap;
mod incremental;
mod layers;
mod losses;
mod mixed_precision;
mod modules;
mod optimizers;
mod pytorch;
mod resume;
mod schedules;
mod typed;
