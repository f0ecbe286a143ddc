//! All that follows GGUF's magic number and version. Whatever loads must load alike after it is saved again.

#![no_main]

use tensor_io::{Format, from_bytes, to_bytes};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (file, cpu) = ([b"GGUF\x03\0\0\0", bytes].concat(), tensor_cpu::device());
    tensor_fuzz::check_file(&file);
    if let Ok(saved) = from_bytes(&file, &cpu).and_then(|dict| to_bytes(&dict, Format::Gguf)) {
        assert_eq!(to_bytes(&from_bytes(&saved, &cpu).unwrap(), Format::Gguf).unwrap(), saved);
    }
});
