//! Kills, full disks and memory caps, each met by a child process that runs one test of this binary.

use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use tensor_core::ErrorKind;
use tensor_cpu::device;
use tensor_io::{load_tensor, save_tensor};

use crate::{counting, floats};

pub const TARGET: &str = "TENSOR_IO_TEST_TARGET";

pub fn child(test: &str, limits: &str, target: &Path) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{limits}; exec \"$0\" {test}")).arg(env::current_exe().unwrap());
    command.env(TARGET, target).stdout(Stdio::piped());
    command
}

#[track_caller]
pub fn assert_passes(output: Output) {
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
fn the_old_file_survives_a_full_disk() {
    if let Some(target) = env::var_os(TARGET) {
        assert_eq!(save_tensor(target, &counting(&[1 << 18])).unwrap_err().kind(), ErrorKind::Io);
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("model.safetensors");
    save_tensor(&target, &counting(&[2])).unwrap();
    // A cap on file size fails a write part of the way through, as a full disk does, and needs no privileges.
    let output = child("the_old_file_survives_a_full_disk", "trap '' XFSZ; ulimit -f 64", &target).output().unwrap();
    assert_passes(output);
    assert_eq!(floats(&load_tensor(&target, &device()).unwrap()), [0.0, 1.0]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "the partial file is removed");
}

#[test]
fn the_old_file_survives_a_kill() {
    if let Some(target) = env::var_os(TARGET) {
        return save_tensor(target, &counting(&[1 << 18])).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("model.safetensors");
    save_tensor(&target, &counting(&[2])).unwrap();
    // Here the cap's signal is fatal, so the kill always comes in the middle of the write.
    let output = child("the_old_file_survives_a_kill", "ulimit -c 0; ulimit -f 64", &target).output().unwrap();
    assert_eq!(output.status.code(), None, "a signal ends the child");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2, "the write had begun");
    assert_eq!(floats(&load_tensor(&target, &device()).unwrap()), [0.0, 1.0]);
}

#[test]
#[cfg(target_os = "linux")]
fn oversized_claims_are_refused_within_a_gibibyte() {
    let output = child("--test-threads=1 damaged::claims", "ulimit -v 1048576", Path::new("")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 2 passed"), "{output:?}");
}
