//! What the targets do with a file that loads.

use std::io::Cursor;

use tensor_core::{Result, StateDict};
use tensor_io::{Format, Reader, from_bytes, to_bytes};

/// Reads every element, and checks that a round trip through text keeps them.
pub fn check(loaded: Result<StateDict>) {
    // A few bytes can describe a huge broadcast view, or inflate a thousandfold.
    let is_small = |dict: &StateDict| dict.len() < 64 && dict.iter().all(|(_, tensor)| tensor.numel() < 256);
    if let Some(dict) = loaded.ok().filter(is_small) {
        let text = to_bytes(&dict, Format::Text).unwrap();
        assert_eq!(to_bytes(&from_bytes(&text, &tensor_cpu::device()).unwrap(), Format::Text).unwrap(), text);
    }
}

/// As [`check`], for those entries of a file that can be read.
pub fn check_file(bytes: &[u8]) {
    let Ok(reader) = Reader::new(Cursor::new(bytes)) else { return };
    let read = |(name, _)| Some((name, reader.read(name, &tensor_cpu::device()).ok()?));
    let mut dict: StateDict = reader.tensors().take(64).filter_map(read).collect();
    dict.metadata_mut().clone_from(reader.metadata());
    check(Ok(dict));
}
