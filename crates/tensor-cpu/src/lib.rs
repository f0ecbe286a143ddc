//! The CPU backend.

#![allow(dead_code)]

mod backend;
mod copy;
mod memory;
#[allow(unused_imports, unused_macros)]
mod simd;
mod threads;

use backend::Cpu;
