//! Any pickle inside each sound container. An archive's checksums would stop nearly every mutation of a whole file.

#![no_main]

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

libfuzzer_sys::fuzz_target!(|pickle: &[u8]| {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("a/data.pkl", pickle), ("a/data/0", &[1; 256]), ("a/data/1", &[2; 81])] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    tensor_fuzz::check_file(&zip.finish().unwrap().into_inner());

    let start = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}.";
    let storages = [&b"]U\x010a."[..], &16u64.to_le_bytes(), &[1; 256]].concat();
    tensor_fuzz::check_file(&[start, pickle, &storages].concat());
});
