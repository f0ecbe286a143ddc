//! GGUF files, spelled out here from the format's specification.

use std::collections::BTreeMap;
use std::io::Cursor;

use tensor_core::{DType, Quantization, StateDict, Tensor};
use tensor_cpu::device;
use tensor_io::{Format, GgufArray, GgufValue, Reader, from_bytes, save_gguf, to_bytes};

use crate::{assert_refused, contents, counting, floats, one};

const F32: u32 = 0;
const Q8_0: u32 = 8;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn pair(key: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(key), &kind.to_le_bytes()[..], value].concat()
}

fn array(kind: u32, count: u64, items: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes(), items].concat()
}

/// `dims` has the columns first.
fn entry(name: &str, dims: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let (rank, dims): (_, Vec<_>) = (dims.len() as u32, dims.iter().flat_map(|size| size.to_le_bytes()).collect());
    [&string(name)[..], &rank.to_le_bytes(), &dims, &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    bytes
}

fn file(pairs: &[Vec<u8>], entries: &[Vec<u8>], data: &[u8]) -> Vec<u8> {
    let counts = [entries.len(), pairs.len()].map(|count| (count as u64).to_le_bytes()).concat();
    [&padded([&b"GGUF\x03\0\0\0"[..], &counts, &pairs.concat(), &entries.concat()].concat()), data].concat()
}

/// A scale of 0.5, and the codes -16 to 15.
fn block() -> Vec<u8> {
    [0x00, 0x38].into_iter().chain((-16..16i8).map(|code| code as u8)).collect()
}

fn block_values() -> Vec<f32> {
    (-16..16).map(|code| code as f32 / 2.0).collect()
}

fn quantized() -> Tensor {
    Tensor::from_quantized_bytes(&block().repeat(2), [2, 32], Quantization::Q8_0, &device()).unwrap()
}

fn sample() -> Vec<u8> {
    let pairs = [
        pair("a", 3, &(-2i16).to_le_bytes()),
        pair("b", 8, &string("é")),
        pair("c", 9, &array(9, 2, &[array(7, 1, &[1]), array(8, 1, &string("x"))].concat())),
    ];
    let data = [padded(block().repeat(2)), padded([1.5f32, -2.0].map(f32::to_le_bytes).concat())].concat();
    file(&pairs, &[entry("weight", &[32, 2], Q8_0, 0), entry("bias", &[2], F32, 96)], &data)
}

#[test]
fn a_file_is_read_and_written_byte_for_byte() {
    let reader = Reader::new(Cursor::new(sample())).unwrap();
    let nested = vec![GgufArray::Bool(vec![true]), GgufArray::String(vec!["x".into()])];
    let metadata = [("a", (-2i16).into()), ("b", "é".into()), ("c", nested.into())];
    let metadata: BTreeMap<_, GgufValue> = metadata.map(|(key, value)| (key.to_owned(), value)).into();
    assert_eq!(reader.gguf_metadata(), Some(&metadata));
    let listed: Vec<_> = reader.tensors().map(|(name, info)| (name, info.quantization(), info.byte_len())).collect();
    assert_eq!(listed, [("weight", Some(Quantization::Q8_0), 68), ("bias", None, 8)]);

    let dict = reader.read_all(&device()).unwrap();
    assert_eq!((dict["weight"].dims(), floats(&dict["weight"])), (&[2, 32][..], block_values().repeat(2)));
    assert_eq!(floats(&dict["bias"]), [1.5, -2.0]);
    assert_eq!(dict.metadata(), &BTreeMap::from([("b".into(), "é".into())]));
    let half = reader.read_as("weight", DType::BF16, &device()).unwrap();
    assert_eq!((half.dtype(), half.quantization()), (DType::BF16, Some(Quantization::Q8_0)));

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    save_gguf(&path, &dict, &metadata).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), sample());
    // SAFETY: nothing writes to the file.
    #[allow(unsafe_code)]
    let mapped = unsafe { Reader::map(&path) }.unwrap();
    assert_eq!(contents(&mapped.read_all(&device()).unwrap()), contents(&dict));
}

#[test]
fn every_other_format_stores_decoded_values() {
    use Format::*;
    for format in [Safetensors, Binary, Text, Npy, Npz, NpzDeflated, Csv, Tsv, Spaces] {
        let loaded = from_bytes(&to_bytes(&one("w", quantized()), format).unwrap(), &device()).unwrap();
        let (_, tensor) = loaded.iter().next().unwrap();
        assert_eq!((tensor.quantization(), tensor.dims()), (None, &[2, 32][..]), "{format:?}");
        assert_eq!(floats(&tensor.cast(DType::F32).unwrap()), block_values().repeat(2), "{format:?}");
    }
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join("model.safetensors.index.json");
    tensor_io::save_sharded(&index, &one("w", quantized()), 100).unwrap();
    assert_eq!(floats(&tensor_io::load(&index, &device()).unwrap()["w"]), block_values().repeat(2));
}

#[test]
fn a_view_stays_quantized_only_if_it_is_whole_blocks() {
    let whole = quantized();
    let views = [("row", whole.narrow(0, 1, 1)), ("turned", whole.t()), ("cut", whole.narrow(1, 3, 5))];
    let dict: StateDict = views.into_iter().map(|(name, view)| (name, view.unwrap())).collect();
    let loaded = from_bytes(&to_bytes(&dict, Format::Gguf).unwrap(), &device()).unwrap();
    assert_eq!(contents(&loaded), contents(&dict));
    assert_eq!(Vec::from_iter(loaded.iter().map(|(_, t)| t.quantization())), [Some(Quantization::Q8_0), None, None]);
}

#[test]
fn an_unsupported_type_hides_no_other_tensor() {
    let entries = [entry("odd", &[256], 16, 0), entry("new", &[1], 999, 96), entry("fine", &[32], Q8_0, 128)];
    let bytes = file(&[], &entries, &[vec![0; 128], block()].concat());
    let reader = Reader::new(Cursor::new(&bytes)).unwrap();
    assert_eq!(floats(&reader.read("fine", &device()).unwrap()), block_values());
    assert_eq!(reader.read("new", &device()).unwrap_err().to_string(), "tensor \"new\": unknown type 999");
    assert_refused(&bytes, "tensor \"odd\": unsupported type IQ2_XXS");
}

#[test]
fn damage_is_refused_with_its_cause() {
    let whole = sample();
    // The last 24 bytes are padding.
    (6..whole.len() - 24).for_each(|len| assert_refused(&whole[..len], "truncated"));
    let (byte, data) = (pair("k", 0, &[0]), [0; 128]);
    let deep = (0..64).fold(array(0, 0, &[]), |inner, _| array(9, 1, &inner));
    for (bytes, cause) in [
        (b"GGUF\x01\0\0\0".to_vec(), "version 1"),
        (b"GGUF\0\0\0\x03".to_vec(), "big-endian"),
        (file(&[byte.clone(), byte], &[], &[]), "duplicate key"),
        (file(&[pair("k", 13, &[0])], &[], &[]), "unknown type of value 13"),
        (file(&[pair("k", 9, &array(10, 1 << 61, &[]))], &[], &[]), "truncated"),
        (file(&[pair("k", 9, &deep)], &[], &[]), "nested over the limit"),
        (file(&[pair("k", 8, &[1, 0, 0, 0, 0, 0, 0, 0, 0xFF])], &[], &[]), "not UTF-8"),
        (file(&[pair("general.alignment", 4, &[24, 0, 0, 0])], &[], &[]), "power of two"),
        (file(&[], &[entry("a", &[1], F32, 0), entry("a", &[1], F32, 32)], &data), "duplicate name"),
        (file(&[], &[entry("a", &[9], F32, 0), entry("b", &[1], F32, 32)], &data), "overlaps"),
        (file(&[], &[entry("a", &[1], F32, 4)], &data), "misaligned"),
        (file(&[], &[entry("a", &[8], F32, u64::MAX - 31)], &data), "truncated"),
        (file(&[], &[entry("a", &[16, 2], Q8_0, 0)], &data), "no multiple"),
        (file(&[], &[entry("a", &[1 << 32, 1 << 32], F32, 0)], &data), "overflows"),
        (file(&[], &[entry("a", &[1; 5], F32, 0)], &data), "5 dimensions"),
    ] {
        assert_refused(bytes, cause);
    }
}

#[test]
fn no_changed_byte_makes_a_panic() {
    let outcomes = (0..sample().len()).flat_map(|at| [0, 1, 9, 0x80, 0xFF].map(|byte| (at, byte))).map(|(at, byte)| {
        let mut bytes = sample();
        bytes[at] = byte;
        from_bytes(&bytes, &device()).map(|dict| contents(&dict)).is_ok()
    });
    let (loaded, refused): (Vec<_>, Vec<_>) = outcomes.partition(|&is_ok| is_ok);
    assert!(!loaded.is_empty() && !refused.is_empty());
}

#[test]
fn a_table_may_start_with_the_magic_letters() {
    assert_eq!(from_bytes(b"GGUF,size\n1,2\n", &device()).unwrap()[""].dims(), [1, 2]);
}

#[test]
fn a_split_file_is_opened_by_its_first_part_and_saved_as_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = |number: u16| folder.path().join(format!("m-0000{number}-of-00002.gguf"));
    let write_part = |number: u16, position: u16, name: &str| {
        let pairs = [
            pair("split.no", 2, &position.to_le_bytes()),
            pair("split.count", 2, &[2, 0]),
            pair("split.tensors.count", 5, &[2, 0, 0, 0]),
        ];
        std::fs::write(path(number), file(&pairs, &[entry(name, &[32], Q8_0, 0)], &block())).unwrap();
    };
    let refusal = |number| Reader::open(path(number)).unwrap_err().to_string();
    write_part(1, 0, "a");
    assert!(refusal(1).contains("part m-00002-of-00002.gguf"));
    write_part(2, 0, "b");
    assert!(refusal(1).contains("not this part"));
    write_part(2, 1, "b");
    assert!(refusal(2).contains("open the one that ends in -00001-of-00002.gguf"));
    assert_refused(std::fs::read(path(1)).unwrap(), "only by its path");

    let (reader, joined) = (Reader::open(path(1)).unwrap(), folder.path().join("joined.gguf"));
    save_gguf(&joined, &reader.read_all(&device()).unwrap(), reader.gguf_metadata().unwrap()).unwrap();
    let dict = tensor_io::load(&joined, &device()).unwrap();
    assert_eq!([floats(&dict["a"]), floats(&dict["b"])], [block_values(), block_values()]);
}

#[test]
fn what_ggml_cannot_read_is_not_saved_and_the_old_file_stays() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    let aligned = BTreeMap::from([("general.alignment".into(), 256u32.into())]);
    save_gguf(&path, &one("old", counting(&[3])), &aligned).unwrap();
    assert_eq!(path.metadata().unwrap().len(), 512);
    for (dict, cause) in [
        (one("a", counting(&[1; 5])), "4 dimensions"),
        (one(&"a".repeat(64), counting(&[1])), "63 bytes"),
        (one("a\0b", counting(&[1])), "zero byte"),
        (one("a", counting(&[1]).cast(DType::U8).unwrap()), "cannot hold u8"),
    ] {
        let message = tensor_io::save(&path, &dict).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    for key in [String::new(), "a\0".into(), "a".repeat(1 << 16)] {
        let error = save_gguf(&path, &one("a", counting(&[1])), &BTreeMap::from([(key, true.into())])).unwrap_err();
        assert!(error.to_string().contains("keys of 1 to 65535 bytes"), "{error}");
    }
    assert_eq!(floats(&tensor_io::load(&path, &device()).unwrap()["old"]), [0.0, 1.0, 2.0]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_long_array_is_displayed_briefly() {
    assert_eq!(GgufValue::from(Vec::from_iter(0..100u32)).to_string(), "[0, 1, 2, 3, 4, 5, 6, 7, and 92 more]");
}

#[test]
fn a_tensor_is_quantized_as_it_is_read_whatever_the_file_holds() -> tensor_core::Result<()> {
    let halves = counting(&[2, 32]).cast(DType::F16)?;
    for format in [Format::Gguf, Format::Safetensors] {
        let reader = Reader::new(Cursor::new(to_bytes(&StateDict::from_iter([("w", halves.clone())]), format)?))?;
        for kind in [Quantization::F16, Quantization::BF16, Quantization::Q8_0] {
            let read = reader.read_quantized("w", kind, &device())?;
            assert_eq!((read.quantization(), read.dtype()), (Some(kind), DType::F32));
            assert_eq!(floats(&read), floats(&halves.quantize(kind)?.cast(DType::F32)?));
        }
    }
    Ok(())
}
