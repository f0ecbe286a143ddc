//! The CPU backend.

#![allow(dead_code)]

mod backend;
mod copy;
mod memory;
mod threads;

use backend::Cpu;
