//! A call that runs out of memory changes nothing, and can be tried again.

use std::fs;
use std::io::Cursor;

use tensor_core::{DType, Device, ErrorKind, Result, StateDict, Tensor};
use tensor_cpu::with_failing_allocation;
use tensor_io::{Format, Reader, StreamReader, Table, load, save, save_sharded, to_bytes};

use crate::{contents, counting, floats};

fn cpu() -> Device {
    tensor_cpu::Builder::new().build().unwrap()
}

/// Views and deferred results, which a save has to compute.
fn unevaluated(device: &Device) -> StateDict {
    let x = counting(&[80, 80]).to_device(device).unwrap();
    StateDict::from_iter([("a", x.t().unwrap()), ("b", x.add(1).unwrap()), ("c", x.t().unwrap().mul(2).unwrap())])
}

/// Fails each allocation of `call` in turn, on a fresh state. `check` is told whether the call has succeeded.
fn fail_each<S>(device: &Device, fresh: impl Fn() -> S, call: impl Fn(&mut S) -> Result<()>, check: impl Fn(&S, bool)) {
    for n in 0.. {
        let mut state = fresh();
        let (outcome, did_fail) = with_failing_allocation(device, n, || call(&mut state));
        if let Err(error) = outcome {
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
            check(&state, false);
            call(&mut state).unwrap();
        }
        check(&state, true);
        if !did_fail {
            return assert!(n > 0, "the call allocates");
        }
    }
}

#[test]
fn a_save_that_fails_at_any_allocation_leaves_the_old_files() {
    let (device, old) = (cpu(), StateDict::from_iter([("old", counting(&[2]))]));
    let expected = contents(&unevaluated(&device));
    for (name, files) in
        [("a.safetensors", 1), ("a.npz", 1), ("a.tensors", 1), ("a.tensors.txt", 1), ("a.safetensors.index.json", 4)]
    {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        let write = |dict: &StateDict| if files > 1 { save_sharded(&path, dict, 1) } else { save(&path, dict) };
        let fresh = || write(&old).map(|()| unevaluated(&device)).unwrap();
        fail_each(
            &device,
            fresh,
            |dict| write(dict),
            |_, is_saved| {
                let found = contents(&load(&path, &device).unwrap());
                assert!(found == if is_saved { expected.clone() } else { contents(&old) }, "{name}");
                assert_eq!(fs::read_dir(&folder).unwrap().count(), if is_saved { files } else { files.min(2) });
            },
        );
    }
}

#[test]
fn a_reader_that_fails_at_any_allocation_reads_on_the_second_try() {
    let device = cpu();
    let ours = [Format::Safetensors, Format::NpzDeflated, Format::Binary, Format::Text];
    let ours = ours.map(|format| to_bytes(&unevaluated(&device), format).unwrap());
    let foreign = [
        &include_bytes!("data/checkpoint.pt")[..],
        include_bytes!("data/views.legacy.pt"),
        include_bytes!("data/arrays.pt"),
    ];
    for file in ours.iter().map(Vec::as_slice).chain(foreign) {
        let open = || Reader::new(Cursor::new(file)).unwrap();
        let stored = open().read_all(&device).unwrap();
        let read_all = |(reader, dict): &mut (Reader<'_>, _)| reader.read_all(&device).map(|read| *dict = read);
        fail_each(
            &device,
            || (open(), StateDict::new()),
            read_all,
            |(_, dict), is_read| {
                assert!(!is_read || contents(dict) == contents(&stored));
            },
        );

        let converted = |convert: fn(&Tensor) -> Result<Tensor>| -> StateDict {
            stored.iter().map(|(name, tensor)| (name, convert(&tensor.cast(DType::F64).unwrap()).unwrap())).collect()
        };
        let (before, after) = (contents(&converted(Tensor::ones_like)), contents(&converted(|x| Ok(x.clone()))));
        let read_into = |(reader, targets): &mut (Reader<'_>, _)| reader.read_into(targets);
        fail_each(
            &device,
            || (open(), converted(Tensor::ones_like)),
            read_into,
            |(_, targets), is_read| {
                assert!(&contents(targets) == if is_read { &after } else { &before });
            },
        );
    }
}

#[test]
fn a_stream_keeps_a_dict_that_found_no_room() {
    let device = cpu();
    let dict = unevaluated(&device);
    for format in [Format::Binary, Format::Text] {
        let bytes = to_bytes(&dict, format).unwrap();
        let read = |(stream, found): &mut (StreamReader<&[u8]>, _)| stream.read(&device).map(|read| *found = read);
        fail_each(
            &device,
            || (StreamReader::new(&bytes[..]), None),
            read,
            |(_, found), is_read| {
                assert!(found.as_ref().map(contents) == is_read.then(|| contents(&dict)));
            },
        );
    }
}

#[test]
#[allow(unsafe_code)]
fn a_cast_of_a_mapped_tensor_does_not_hold_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, values) = (folder.path().join("a.safetensors"), counting(&[10_000]));
    save(&path, &StateDict::from_iter([("w", values.cast(DType::I32).unwrap())])).unwrap();
    // SAFETY: the file is rewritten only after the reader and its tensor are gone.
    let cast = unsafe { Reader::map(&path) }.unwrap().read("w", &cpu()).unwrap().cast(DType::F32).unwrap();
    fs::write(&path, vec![0xff; 50_000]).unwrap();
    assert_eq!(floats(&cast), floats(&values));
}

#[test]
#[cfg(all(target_os = "linux", not(sanitized)))]
fn a_small_file_that_needs_much_memory_is_an_error_under_a_cap() {
    use crate::crashes::{TARGET, assert_passes, child};

    if let Some(path) = std::env::var_os(TARGET) {
        tensor_io::from_bytes(b"1,2", &cpu()).expect("the cap leaves room for a small file");
        let error = load(&path, &cpu()).err();
        return assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::OutOfMemory));
    }
    let (many, folder) = (3_000_000, tempfile::tempdir().unwrap());
    let header = |json: String| [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat();
    let files = [
        ("commas.csv", format!("1{}1", ",".repeat(many)).into_bytes()),
        ("latin1.csv", vec![0xe9; 3 * many]),
        ("zeros.txt", format!("tensors 1\ntensor \"w\" f64 [{many}]\n{}\nend\n", "0 ".repeat(many)).into_bytes()),
        ("shape.safetensors", header(format!(r#"{{"w":{{"shape":[{}1]}}}}"#, "1,".repeat(many / 2)))),
        ("objects.pt", crate::zipped(&[&b"N)"[..], &b"2R".repeat(400_000), b"."].concat())),
    ];
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        let limits = "ulimit -d 20480; export TENSOR_THREADS=1";
        assert_passes(child("a_small_file_that_needs_much_memory", limits, &path).output().unwrap());
    }
}

#[test]
fn a_line_of_a_million_commas_loads() {
    let line = format!("1{}2", ",".repeat(1_000_000));
    assert_eq!(tensor_io::from_bytes(line.as_bytes(), &cpu()).unwrap()[""].dims(), [1, 1_000_001]);
    let last = Table::read(line.as_bytes()).unwrap().numbers([1_000_000], DType::F32, &cpu()).unwrap();
    assert_eq!(floats(&last), [2.0]);
}
