//! The input as our text and as a binary header with a right checksum. What loads must survive a round trip.

#![no_main]

use tensor_io::{Format, StreamReader, from_bytes, to_bytes};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let cpu = tensor_cpu::device();
    let (len, checksum) = ((bytes.len() as u32).to_le_bytes(), crc32fast::hash(bytes).to_le_bytes());
    let binary = [b"\x89TENSORS\x01\0\0\0", &len[..], bytes, &checksum, &[0; 4]].concat();
    _ = from_bytes(&binary, &cpu);
    for file in [bytes, &binary] {
        if let Ok(Some(dict)) = StreamReader::new(file).read(&cpu) {
            let text = to_bytes(&dict, Format::Text).unwrap();
            assert_eq!(to_bytes(&from_bytes(&text, &cpu).unwrap(), Format::Text).unwrap(), text);
        }
    }
});
