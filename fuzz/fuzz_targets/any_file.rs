//! Any bytes load or are refused: the detection of formats, NPY, NPZ, safetensors and tables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(tensor_io::from_bytes(bytes, &tensor_cpu::device())));
