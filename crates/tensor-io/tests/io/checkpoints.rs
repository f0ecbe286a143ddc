//! Checkpoints that hold more than a state dict, as `data/checkpoints.py` has PyTorch write them.

use std::io::Cursor;

use tensor_core::{DType, StateDict};
use tensor_cpu::device;
use tensor_io::{Reader, from_bytes};

use crate::{assert_refused, floats, zipped};

macro_rules! both_containers {
    ($name:literal) => {
        [&include_bytes!(concat!("data/", $name, ".pt"))[..], include_bytes!(concat!("data/", $name, ".legacy.pt"))]
    };
}

/// The file has these names, and the tensors hold 0, 1, 2, ...
#[track_caller]
fn assert_counts_up(file: &[u8], names: &[&str]) {
    let dict = from_bytes(file, &device()).unwrap();
    assert_eq!(dict.names().collect::<Vec<_>>(), names);
    assert!(dict.iter().zip(0u8..).all(|((_, tensor), count)| floats(tensor) == [f32::from(count)]), "{dict:?}");
}

fn widened(dict: &StateDict, name: &str) -> Vec<f32> {
    floats(&dict[name].cast(DType::F32).unwrap())
}

#[test]
fn a_legacy_file_gives_its_views() {
    let dict = from_bytes(include_bytes!("data/views.legacy.pt"), &device()).unwrap();
    assert_eq!(dict.names().collect::<Vec<_>>(), ["weight", "transposed", "row", "half"]);
    assert_eq!(floats(&dict["transposed"]), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    assert_eq!(floats(&dict["row"]), [3.0, 4.0, 5.0]);
    assert_eq!((dict["half"].dtype(), widened(&dict, "half")), (DType::F16, floats(&dict["weight"])));
}

#[test]
fn a_legacy_file_cut_anywhere_is_refused() {
    let file = include_bytes!("data/views.legacy.pt");
    (14..file.len()).for_each(|len| assert_refused(&file[..len], "truncated"));
}

#[test]
fn python_2_has_strings_of_bytes_and_makes_a_state_dict_from_pairs() {
    let file = [
        &b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}."[..],
        b"\x80\x02ccollections\nOrderedDict\n]](U\x01wctorch._utils\n_rebuild_tensor\n(",
        // The second of two elements, through a part of the storage.
        b"(U\x07storagectorch\nFloatStorage\nU\x0217U\x03cpuI2\nU\x0218K\x01K\x01\x87tQ",
        b"K\x00\x8a\x01\x01\x85\x8a\x01\x01\x85tRea\x85R.",
        b"\x80\x02]U\x0217a.",
        &2u64.to_le_bytes(),
        &7f32.to_le_bytes(),
        &0f32.to_le_bytes(),
    ];
    assert_counts_up(&file.concat(), &["w"]);
}

#[test]
fn a_tensor_is_found_under_any_key() {
    let keys = ["__main__.Callback", "(1, 'a')", "-3", "0.1", "s", "None", "raw", "Split(1)", "#8", "key#9", "#9"];
    let names = keys.map(|key| format!("by.{key}"));
    both_containers!("keys").iter().for_each(|file| assert_counts_up(file, &names.each_ref().map(String::as_str)));
}

#[test]
fn keys_of_bytes_that_are_not_text_stay_apart() {
    let tensor = b"ctorch._utils\n_rebuild_tensor\n((U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x01tQK\0))tR";
    let pickle = [&b"}(C\x01\xfe"[..], tensor, b"C\x01\xff", tensor, b"u."].concat();
    assert_eq!(from_bytes(&zipped(&pickle), &device()).unwrap().names().collect::<Vec<_>>(), ["\\xfe", "\\xff"]);
}

#[test]
fn a_tensor_is_found_inside_plain_objects() {
    let names = "args.mean pair.0 pair.1 run.loss slotted.loss set.0 default.a.0 queue.0 counter.n attributes.w \
                 callback.best ragged.0";
    both_containers!("objects").iter().for_each(|file| assert_counts_up(file, &names.split(' ').collect::<Vec<_>>()));
}

#[test]
fn numeric_arrays_are_tensors_and_scalars_and_strings_are_skipped() {
    for file in both_containers!("arrays").into_iter().chain([&include_bytes!("data/arrays.protocol5.pt")[..]]) {
        let dict = from_bytes(file, &device()).unwrap();
        let listed: Vec<_> = dict.iter().map(|(name, t)| format!("{name} {}{}", t.dtype(), t.shape())).collect();
        let expected = "rows f32[2, 3]; columns f32[2, 3]; big_endian i16[2, 3]; permuted u8[3, 2, 2]; mask bool[2]; \
                        rank_0 f64[]; empty f64[0, 2]";
        assert_eq!(listed.join("; "), expected);
        for name in ["rows", "columns", "big_endian"] {
            assert_eq!(widened(&dict, name), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0], "{name}");
        }
        assert_eq!(dict["permuted"].to_vec::<u8>().unwrap(), [0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]);
        assert_eq!((widened(&dict, "mask"), widened(&dict, "rank_0")), (vec![1.0, 0.0], vec![-1.5]));
    }
}

#[test]
fn an_array_may_be_larger_than_a_header() {
    let len = 33u32 << 20;
    let pickle = [
        &b"cnumpy._core.numeric\n_frombuffer\n(B"[..],
        &len.to_le_bytes(),
        &vec![7; len as usize],
        b"cnumpy\ndtype\nU\x02u1\x85RK\x03U\x01|\x86bJ",
        &len.to_le_bytes(),
        b"\x85U\x01CtR.",
    ];
    let array = &from_bytes(&zipped(&pickle.concat()), &device()).unwrap()[""];
    assert!(array.to_bytes().unwrap() == pickle[2]);
}

#[test]
fn odd_entries_hide_no_other() {
    let causes = [
        ("sparse", "sparse"),
        ("quantized", "quantized"),
        ("meta", "meta tensor"),
        ("module", "pickled module"),
        ("a.b", "duplicate name"),
    ];
    for file in both_containers!("odd") {
        assert_refused(file, "tensor \"sparse\"");
        let reader = Reader::new(Cursor::new(file)).unwrap();
        let read = reader.tensors().map(|(name, _)| {
            (
                name,
                floats(&reader.read(name, &device()).and_then(|own| own.abs()?.cast(tensor_core::DType::F32)).unwrap()),
            )
        });
        let (names, sizes): (Vec<_>, Vec<_>) = read.unzip();
        assert_eq!(
            (names, sizes.concat()),
            (vec!["first", "complex", "complex_array", "last"], vec![1.0, 1.0, 1.0, 4.0])
        );
        assert_eq!(reader.unreadable().len(), causes.len());
        for ((name, reason), (expected, cause)) in reader.unreadable().zip(causes) {
            assert!(name == expected && reason.to_string().contains(cause), "{name}: {reason}");
        }
    }
}

#[test]
fn an_entry_past_a_limit_or_without_its_storage_hides_no_other() {
    let tensor = |key: &str| {
        let storage = format!("(U\x07storagectorch\nByteStorage\nU\x01{key}U\x03cpuK\x01tQ");
        format!("ctorch._utils\n_rebuild_tensor\n({storage}K\0))tR").into_bytes()
    };
    let odd = [[tensor("0"), vec![0x85; 100]].concat(), [tensor("0"), b"2\x86".repeat(60)].concat(), tensor("1")];
    for (entry, cause) in odd.iter().zip(["nesting", "number of tensors", "missing"]) {
        let reader = Reader::new(Cursor::new(zipped(&[entry, &tensor("0")[..], b"\x86."].concat()))).unwrap();
        assert_eq!(reader.read("1", &device()).unwrap().item::<u8>().unwrap(), 42);
        assert!(reader.unreadable().next().unwrap().1.to_string().contains(cause), "{cause}");
    }
}

#[test]
fn every_float8_loads_as_the_bf16_of_its_value() {
    for file in [&include_bytes!("data/float8.pt")[..], include_bytes!("data/float8.safetensors")] {
        let dict = from_bytes(file, &device()).unwrap();
        for name in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"] {
            assert_eq!(dict[name].dtype(), DType::BF16);
            assert_eq!(format!("{:?}", widened(&dict, name)), format!("{:?}", floats(&dict[&format!("{name}.f32")])));
        }
    }
}
