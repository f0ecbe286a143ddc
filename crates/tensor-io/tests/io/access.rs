//! Files on disk: shards, parts of a file, existing tensors and mappings.

use std::fs;
use std::io::Cursor;

use tensor_core::{DType, ErrorKind, StateDict};
use tensor_cpu::device;
use tensor_io::{Format, Reader, load, load_tensor, save, save_sharded, save_tensor, to_bytes};

use crate::{contents, counting, floats, one};

fn two() -> StateDict {
    StateDict::from_iter([("a", counting(&[2])), ("b", counting(&[5000]))])
}

#[test]
fn damage_to_one_tensor_spares_the_listing_and_the_others() {
    for format in [Format::Npz, Format::Binary] {
        let mut bytes = to_bytes(&two(), format).unwrap();
        bytes[10_000] ^= 1;
        let reader = Reader::new(Cursor::new(bytes)).unwrap();
        assert_eq!(
            reader.tensors().map(|(name, info)| (name, info.byte_len())).collect::<Vec<_>>(),
            [("a", 8), ("b", 20_000)]
        );
        assert_eq!(floats(&reader.read("a", &device()).unwrap()), [0.0, 1.0]);
        assert!(reader.read("b", &device()).unwrap_err().to_string().contains("checksum"));
    }
}

#[test]
fn existing_tensors_are_filled_only_if_all_shapes_match() {
    let reader = Reader::new(Cursor::new(to_bytes(&two(), Format::Safetensors).unwrap())).unwrap();
    let mut targets = StateDict::from_iter([("a", counting(&[2]).neg().unwrap()), ("b", counting(&[3]))]);
    assert_eq!(reader.read_into(&mut targets).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(floats(&targets["a"]), [0.0, -1.0]);
    targets.remove("b");
    reader.read_into(&mut targets).unwrap();
    assert_eq!(floats(&targets["a"]), [0.0, 1.0]);
}

#[test]
fn damage_in_a_later_tensor_leaves_every_target_as_it_was() {
    let mut bytes = to_bytes(&two(), Format::Binary).unwrap();
    bytes[10_000] ^= 1;
    let mut targets: StateDict = two().iter().map(|(name, tensor)| (name, tensor.ones_like().unwrap())).collect();
    Reader::new(Cursor::new(bytes)).unwrap().read_into(&mut targets).unwrap_err();
    assert_eq!(floats(&targets["a"]), [1.0, 1.0]);
}

#[test]
fn a_tensor_is_cast_with_little_memory_beside_the_result() {
    let dict = one("", counting(&[2000, 2001]).t().unwrap());
    let expected = dict[""].cast(DType::BF16).unwrap();
    for (format, limit) in [(Format::Safetensors, 12 << 20), (Format::Npy, 12 << 20), (Format::Npz, 32 << 20)] {
        let cpu = tensor_cpu::Builder::new().with_memory_limit(limit).build().unwrap();
        let reader = Reader::new(Cursor::new(to_bytes(&dict, format).unwrap())).unwrap();
        let cast = reader.read_as("", DType::BF16, &cpu).unwrap();
        assert!(cast.dims() == [2001, 2000] && cast.to_bytes().unwrap() == expected.to_bytes().unwrap());
    }
}

#[test]
fn a_tensor_read_by_several_threads_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (path, tensor) = (folder.path().join("LARGE.NPY"), counting(&[4_300_001]));
    save_tensor(&path, &tensor).unwrap();
    assert!(load_tensor(&path, &device()).unwrap().to_bytes().unwrap() == tensor.to_bytes().unwrap());
}

#[test]
fn tensors_read_side_by_side_keep_their_names_and_order() {
    let folder = tempfile::tempdir().unwrap();
    let dict: StateDict = (0..40).map(|index| (format!("{}", 40 - index), counting(&[20_000 + index]))).collect();
    for name in ["many.safetensors", "many.npz", "many.tensors"] {
        let path = folder.path().join(name);
        save(&path, &dict).unwrap();
        let reader = Reader::open(&path).unwrap();
        let read_all = || assert!(contents(&reader.read_all(&device()).unwrap()) == contents(&dict), "{name}");
        std::thread::scope(|scope| _ = [scope.spawn(read_all), scope.spawn(read_all)]);
    }
}

#[test]
fn a_file_that_shrinks_under_its_reader_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    save(&path, &two()).unwrap();
    let reader = Reader::open(&path).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_len(1000).unwrap();
    assert!(reader.read_all(&device()).unwrap_err().to_string().contains("tensor \"b\": truncated"));
}

#[test]
#[cfg(unix)]
#[allow(unsafe_code)]
fn saving_over_a_file_leaves_its_loaded_and_mapped_tensors_intact() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    save(&path, &two()).unwrap();
    let loaded = load(&path, &device()).unwrap();
    // SAFETY: the file is only ever replaced.
    let mapped = unsafe { Reader::map(&path) }.unwrap().read_all(&device()).unwrap();
    save(&path, &mapped).unwrap();
    save(&path, &one("c", counting(&[1]))).unwrap();
    assert!(contents(&loaded) == contents(&two()) && contents(&mapped) == contents(&two()));
}

#[test]
#[cfg(unix)]
fn saving_keeps_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file.npz"), folder.path().join("link.npz"));
    fs::write(&file, "").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    save(&link, &two()).unwrap();
    assert_eq!(load(&file, &device()).unwrap().len(), 2);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_new_set_of_shards_takes_the_place_of_the_old() {
    let folder = tempfile::tempdir().unwrap();
    let (index, mut dict) = (folder.path().join("model.safetensors.index.json"), two());
    for epoch in 0..3 {
        dict.set_metadata("epoch", epoch);
        save_sharded(&index, &dict, 100).unwrap();
        let loaded = load(&index, &device()).unwrap();
        assert!(contents(&loaded) == contents(&dict) && loaded.metadata() == dict.metadata());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    }
    fs::remove_file(folder.path().join("model-00002-of-00002.safetensors")).unwrap();
    assert!(load(&index, &device()).unwrap_err().to_string().contains("index.json: shard model-00002-of-00002"));
    fs::write(&index, r#"{"weight_map": {"a": "../a.safetensors"}}"#).unwrap();
    assert!(load(&index, &device()).unwrap_err().to_string().contains("outside"));
}

#[test]
fn the_index_decides_between_shards_that_share_a_name() {
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join("model.safetensors.index.json");
    for (file, len) in [("1.safetensors", 1), ("2.safetensors", 2)] {
        let shard = StateDict::from_iter(["a", "b", "unlisted"].map(|name| (name, counting(&[len]))));
        save(folder.path().join(file), &shard).unwrap();
    }
    let weight_map = r#"{"a": "2.safetensors", "b": "1.safetensors", "absent": "1.safetensors"}"#;
    fs::write(&index, format!(r#"{{"weight_map": {weight_map}}}"#)).unwrap();
    let reader = Reader::open(&index).unwrap();
    assert_eq!(["a", "b"].map(|name| reader.read(name, &device()).unwrap().numel()), [2, 1]);
    assert_eq!(reader.unreadable().map(|(name, _)| name).collect::<Vec<_>>(), ["unlisted", "absent"]);
}

#[test]
fn a_failed_set_of_shards_leaves_the_old_one_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join("model.safetensors.index.json");
    save_sharded(&index, &two(), 100).unwrap();
    let mut unsavable = two();
    unsavable.insert("__metadata__", counting(&[100]));
    save_sharded(&index, &unsavable, 100).unwrap_err();
    assert!(contents(&load(&index, &device()).unwrap()) == contents(&two()));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn replacing_an_index_deletes_no_file_that_is_not_named_as_its_shard() {
    let folder = tempfile::tempdir().unwrap();
    let (index, other) = (folder.path().join("model.safetensors.index.json"), "model-0.5b.safetensors");
    save(folder.path().join(other), &two()).unwrap();
    fs::write(&index, format!(r#"{{"weight_map": {{"a": "{other}"}}}}"#)).unwrap();
    save_sharded(&index, &two(), 100).unwrap();
    assert!(folder.path().join(other).exists());
}
