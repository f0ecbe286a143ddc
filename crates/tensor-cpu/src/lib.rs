//! The CPU backend.

#![allow(dead_code)]

mod backend;
mod copy;
#[allow(unused_imports)]
mod gemm;
mod memory;
#[allow(unused_imports, unused_macros)]
mod simd;
mod threads;

use backend::Cpu;
