//! Bad files get an error that names the cause.

use std::io::Cursor;

use tensor_cpu::device;
use tensor_io::{Format, Reader, StreamReader, from_bytes, to_bytes};

use crate::{assert_refused, counting, one, zipped};

fn safetensors(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn npy(shape: &str) -> Vec<u8> {
    npy_of("<f4", shape)
}

fn npy_of(descr: &str, shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes()].concat()
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["cut.safetensors", "cut.tensors", "cut.tensors.txt", "cut.npy", "cut.npz"] {
        let path = folder.path().join(name);
        let bytes = to_bytes(&one("w", counting(&[3])), Format::from_path(name).unwrap()).unwrap();
        for len in 0..bytes.trim_ascii_end().len() {
            std::fs::write(&path, &bytes[..len]).unwrap();
            let error = tensor_io::load(&path, &device()).expect_err(&format!("{name} cut to {len} bytes"));
            assert!(error.to_string().contains(name), "{error}");
        }
    }
}

#[test]
fn any_flipped_bit_in_the_binary_format_is_noticed() {
    let bytes = include_bytes!("data/v1.tensors");
    for bit in 0..bytes.len() * 8 {
        let mut bytes = *bytes;
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(from_bytes(&bytes, &device()).is_err(), "bit {bit}");
        assert!(StreamReader::new(&bytes[..]).read(&device()).is_err(), "bit {bit}");
    }
    assert_refused([&bytes[..], b"x"].concat(), "trailing");
}

#[test]
fn stand_ins_for_a_file_are_named() {
    assert_refused("", "empty");
    assert_refused("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", "Git LFS pointer");
    assert_refused("\n<!DOCTYPE html><title>404</title>", "HTML page");
    assert_refused([0; 64], "unknown format");
}

#[test]
fn a_repeated_name_is_refused() {
    let entry = r#""w":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}"#;
    assert_refused(safetensors(&format!("{{{entry},{entry}}}")), "duplicate name");
}

#[test]
fn an_odd_safetensors_entry_hides_no_other() {
    let entry =
        |name, dtype, shape: &str| format!(r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[0,0]}}"#);
    let deep = "1,".repeat(64) + "0";
    let entries = [
        ("twice", "U8", "0"),
        ("twice", "U8", "0"),
        ("deep", "U8", &deep),
        ("short", "U8", "1"),
        ("new", "F4", "0"),
        ("good", "U8", "0"),
    ];
    let header = entries.map(|(name, dtype, shape)| entry(name, dtype, shape)).join(",");
    let reader = Reader::new(Cursor::new(safetensors(&format!("{{{header}}}")))).unwrap();
    assert_eq!(reader.tensors().map(|(name, _)| name).collect::<Vec<_>>(), ["good"]);
    assert_eq!(reader.unreadable().map(|(name, _)| name).collect::<Vec<_>>(), ["twice", "deep", "short", "new"]);
}

#[test]
fn an_npy_dtype_is_read_as_numpy_reads_it() {
    let spellings = [
        ("?", "bool"),
        ("b", "i8"),
        ("b1", "bool"),
        ("<f", "f32"),
        ("float32", "f32"),
        ("d", "f64"),
        ("float", "f64"),
        ("=e", "f16"),
        ("L", "u64"),
        ("int", "i64"),
        ("i", "i32"),
        ("uint16", "u16"),
    ];
    let load = |descr| from_bytes(&[npy_of(descr, "()"), vec![0, 1, 0, 0, 0, 0, 0, 0]].concat(), &device()).unwrap();
    for (descr, dtype) in spellings {
        assert_eq!(load(descr)[""].dtype().name(), dtype, "{descr}");
    }
    assert_eq!(load(">h")[""].item::<i16>().unwrap(), 1);
    assert_refused(npy_of("complex256", "(0,)"), "(complex long double)");
}

#[test]
fn an_npy_shape_is_read_as_python_reads_it() {
    let dims = |shape| from_bytes(&[npy(shape), vec![0; 48]].concat(), &device()).map(|dict| dict[""].dims().to_vec());
    for shape in ["(3, 4)", "( 3 ,4 , ) ,", "(3L, 4L)"] {
        assert_eq!(dims(shape).unwrap(), [3, 4], "{shape}");
    }
    for shape in ["(1 2,)", "(3,,4)", "(-3, 4)", "(3.5, 2)", "((3, 4),)"] {
        assert!(dims(shape).unwrap_err().to_string().contains("bad header"), "{shape}");
    }
}

#[test]
fn claims_in_headers_are_checked_before_allocating() {
    assert_refused(npy("(1000000000000,)"), "truncated");
    assert_refused(npy("(0, 4294967296, 4294967296)"), "overflows");
    assert_refused(npy(&format!("({})", "1,".repeat(65))), "over the limit of 64");
    assert_refused(npy(&"(".repeat(10_000)), "bad header");
    assert_refused(npy(&" ".repeat(70_000)), "over the limit");
    let huge = r#"{"w":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}"#;
    assert_refused(safetensors(huge), "truncated");
    assert_refused(safetensors(&format!("{{}}{}", " ".repeat(32 << 20))), "over the limit");
    assert_refused("tensors 1\ntensor \"w\" u8 [1000000000000]\n1\nend", "only 1 of");

    // The directory of an archive says that a few bytes inflate to 4 GB.
    let mut zip = to_bytes(&one("w", counting(&[3])), Format::NpzDeflated).unwrap();
    let entry = zip.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    zip[entry + 24..][..4].copy_from_slice(&4_000_000_000u32.to_le_bytes());
    assert_refused(zip, "4000000000 bytes are declared");
}

#[test]
fn claims_in_pickles_are_bounded() {
    let tensor = &b"ctorch._utils\n_rebuild_tensor_v2\n)R"[..];
    assert_refused(zipped(&[tensor, &[0x85; 100_000], b"."].concat()), "nesting");
    assert_refused(zipped(&[tensor, &b"2\x86".repeat(60), b"."].concat()), "number of tensors");
    assert_refused(zipped(&[b"]2a", tensor, b"a."].concat()), "tensor \"1\": the pickle describes it");
    assert_refused(zipped(&vec![b']'; 5 << 20]), "over the limit");
    assert_refused(zipped(b"\x8e\xff\xff\xff\xff\xff\xff\xff\xff"), "truncated");
}
