//! A save is one whole: among racing writers and readers, through links, and with the old files' permissions.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use tensor_core::{DType, StateDict, Tensor};
use tensor_cpu::device;
use tensor_io::{Reader, load, save, save_sharded};

use crate::crashes::{TARGET, assert_passes, child};
use crate::floats;

const INDEX: &str = "model.safetensors.index.json";

/// Tensors that all hold `mark`, so that a mixed set shows.
fn marked(mark: usize, count: usize) -> StateDict {
    (0..count)
        .map(|index| (format!("w{index}"), Tensor::full([4], mark as f64, DType::F32, &device()).unwrap()))
        .collect()
}

fn save_marked(index: impl AsRef<Path>, mark: usize, shards: usize) {
    save_sharded(index, &marked(mark, shards), 1).unwrap();
}

#[track_caller]
fn load_mark(path: impl AsRef<Path>, count: usize) -> usize {
    let values: Vec<_> = load(path, &device()).unwrap().iter().flat_map(|(_, tensor)| floats(tensor)).collect();
    assert_eq!(values, vec![values[0]; 4 * count]);
    values[0] as usize
}

fn listing(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Loads over and over while `write` runs.
fn read_during(path: &Path, count: usize, write: impl FnOnce() + Send) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                load_mark(path, count);
            }
        });
        let written = scope.spawn(write).join();
        is_done.store(true, Ordering::Relaxed);
        written.unwrap();
    });
}

#[test]
fn racing_threads_leave_one_whole_and_readers_see_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let (index, single) = (folder.path().join(INDEX), folder.path().join("single.safetensors"));
    let sharded = |mark| save_marked(&index, mark, 6);
    let whole = |mark| save(&single, &marked(mark, 6)).unwrap();
    for (path, write) in [(&index, &sharded as &(dyn Fn(usize) + Sync)), (&single, &whole)] {
        write(0);
        read_during(path, 6, || {
            thread::scope(|scope| {
                (1..=3)
                    .for_each(|writer| _ = scope.spawn(move || (0..10).for_each(|round| write(100 * writer + round))))
            });
        });
        assert_eq!(load_mark(path, 6) % 100, 9, "the last round of some writer");
    }
    assert_eq!(listing(&folder).len(), 8);
}

#[test]
fn racing_processes_leave_one_whole() {
    if let Some(index) = env::var_os(TARGET) {
        return (0..10).for_each(|_| save_marked(&index, std::process::id() as usize, 6));
    }
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join(INDEX);
    save_marked(&index, 0, 6);
    read_during(&index, 6, || {
        let writers = [(); 3].map(|()| child("racing_processes_leave_one_whole", ":", &index).spawn().unwrap());
        writers.into_iter().for_each(|writer| assert_passes(writer.wait_with_output().unwrap()));
    });
    assert_ne!(load_mark(&index, 6), 0);
    assert_eq!(listing(&folder).len(), 7);
}

#[test]
fn the_next_save_clears_what_a_killed_one_left() {
    let write = |path: &Path, dict: &StateDict| {
        if path.ends_with(INDEX) { save_sharded(path, dict, 1) } else { save(path, dict) }
    };
    if let Some(path) = env::var_os(TARGET) {
        let mut dict = marked(1, 4);
        dict.insert("fatal", Tensor::zeros([1 << 18], DType::F32, &device()).unwrap());
        return write(path.as_ref(), &dict).unwrap();
    }
    for (name, files) in [(INDEX, 4), ("model.safetensors", 1)] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        write(&path, &marked(0, 3)).unwrap();
        let left_by_a_kill = || {
            let mut killed = child("the_next_save_clears_what_a_killed_one_left", "ulimit -c 0; ulimit -f 64", &path);
            assert_eq!(killed.output().unwrap().status.code(), None);
            assert_eq!(load_mark(&path, 3), 0);
            listing(&folder).len() - files
        };
        let first = left_by_a_kill();
        assert!(first > 0 && left_by_a_kill() == first, "kills do not add up");
        write(&path, &marked(2, 3)).unwrap();
        assert_eq!((load_mark(&path, 3), listing(&folder).len()), (2, files));
    }
}

#[test]
fn a_set_may_have_more_shards_than_files_can_be_open() {
    let Some(folder) = env::var_os(TARGET) else {
        let folder = tempfile::tempdir().unwrap();
        let mut limited = child("a_set_may_have_more_shards_than_files_can_be_open", "ulimit -n 256", folder.path());
        return assert_passes(limited.output().unwrap());
    };
    let index = Path::new(&folder).join(INDEX);
    save_marked(&index, 0, 300);
    let readers = [(); 8].map(|()| Reader::open(&index).unwrap());
    assert_eq!(readers[7].read_all(&device()).unwrap().len(), 300);
    // After two saves the shards have their first names again.
    read_during(&index, 300, || (1..=2).for_each(|mark| save_marked(&index, mark, 300)));
    assert!(readers[7].read("w299", &device()).unwrap_err().to_string().contains("a save has replaced"));
    assert_eq!(load_mark(&index, 300), 2);
}

#[test]
fn an_open_set_outlives_a_save() {
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join(INDEX);
    save_marked(&index, 1, 3);
    let reader = Reader::open(&index).unwrap();
    save_marked(&index, 2, 3);
    assert_eq!(floats(&reader.read("w2", &device()).unwrap()), [1.0; 4]);
}

#[test]
fn a_chain_of_links_is_followed_to_a_file_that_is_not_there_yet() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("runs")).unwrap();
    symlink("runs/latest.npz", at("best.npz")).unwrap();
    symlink("7.npz", at("runs/latest.npz")).unwrap();
    save(at("best.npz"), &marked(7, 1)).unwrap();
    assert!(at("best.npz").is_symlink() && at("runs/latest.npz").is_symlink());
    assert_eq!(load_mark(at("runs/7.npz"), 1), 7);

    symlink("loop.npz", at("loop.npz")).unwrap();
    assert!(save(at("loop.npz"), &marked(7, 1)).unwrap_err().to_string().contains("symbolic links"));
    assert!(at("loop.npz").is_symlink());
}

#[test]
fn a_set_saved_through_a_link_is_whole_under_both_paths() {
    let folder = tempfile::tempdir().unwrap();
    let [here, there] = ["here", "there"].map(|name| folder.path().join(name));
    [&here, &there].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let (link, index) = (here.join("latest.safetensors.index.json"), there.join(INDEX));
    symlink(Path::new("../there").join(INDEX), &link).unwrap();
    for (mark, path) in [&link, &link, &index, &index, &index, &link].into_iter().enumerate() {
        save_marked(path, mark, 3);
        assert_eq!((load_mark(&link, 3), load_mark(&index, 3)), (mark, mark));
        assert!(link.is_symlink() && listing(&there).len() == 4);
    }
    let beside_link = listing(&here).into_iter().filter(|name| here.join(name).is_file());
    assert_eq!((beside_link.count(), listing(&here).len()), (4, 4), "other programs find the shards too");
}

#[test]
fn shards_beside_a_link_to_their_index_load() {
    let folder = tempfile::tempdir().unwrap();
    let (index, blob) = (folder.path().join(INDEX), folder.path().join("blobs/0a1b"));
    save_marked(&index, 1, 2);
    fs::create_dir(blob.parent().unwrap()).unwrap();
    fs::rename(&index, &blob).unwrap();
    symlink(&blob, &index).unwrap();
    assert_eq!(load_mark(&index, 2), 1);
    save_marked(&index, 2, 2);
    assert_eq!((load_mark(&index, 2), listing(&folder).len()), (2, 4));
}

#[test]
fn new_shards_have_the_permissions_of_the_old() {
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join(INDEX);
    save_marked(&index, 0, 2);
    for (name, bits) in listing(&folder).iter().zip([0o600, 0o660, 0o640]) {
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(bits)).unwrap();
    }
    save_marked(&index, 1, 3);
    let modes: Vec<_> = listing(&folder).iter().map(|name| mode(folder.path().join(name))).collect();
    assert_eq!(modes, [0o600, 0o660, 0o660, 0o640]);

    fs::set_permissions(&index, fs::Permissions::from_mode(0o444)).unwrap();
    assert!(save_sharded(&index, &marked(2, 3), 1).unwrap_err().to_string().contains("read-only"));
    assert_eq!((load_mark(&index, 3), listing(&folder).len()), (1, 4));
}

#[test]
fn the_shards_of_a_renamed_index_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (index, best) = (folder.path().join(INDEX), folder.path().join("best.safetensors.index.json"));
    save_marked(&index, 1, 2);
    fs::rename(&index, &best).unwrap();
    (2..5).for_each(|mark| save_marked(&index, mark, 2));
    assert_eq!((load_mark(&best, 2), load_mark(&index, 2), listing(&folder).len()), (1, 4, 6));
}

#[test]
fn a_save_works_with_the_longest_name_and_with_something_in_its_way() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join(".a.npz.partial")).unwrap();
    for name in ["a.npz".to_owned(), "\u{e9}".repeat(125) + "a.npz"] {
        save(folder.path().join(&name), &marked(1, 1)).unwrap();
        assert_eq!(load_mark(folder.path().join(name), 1), 1);
    }
    assert_eq!(listing(&folder).len(), 3);
}
