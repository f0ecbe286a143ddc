//! `tensor-hub` against a mock of the hub on loopback.

mod cache;
mod commits;
mod concurrency;
mod mock;
mod transfers;
mod trust;
