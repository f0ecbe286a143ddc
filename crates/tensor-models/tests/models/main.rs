//! The tests of tensor-models, through its public API, on tiny models that they make themselves.

mod batches;
mod chat;
mod decoder;
mod fixture;
mod generation;
mod loading;
mod text;
