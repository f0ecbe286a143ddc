//! Several threads and processes on one cache.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use tensor_hub::Hub;

use crate::mock::{Ending, MODEL, Mock, NEW, OLD, etag, read, weights};

/// Set in the copies of this program that a test starts.
const IS_CHILD: &str = "TENSOR_HUB_TEST_CHILD";

/// Runs the test `name` in `count` processes at once. They have these variables, those of the mock, and no `HOME`.
fn run_children(name: &str, count: usize, mock: &Mock, variables: &[(&str, &str)]) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("concurrency::{name}")]).stdout(Stdio::piped());
    // Windows has no sockets without `SystemRoot`.
    command.env_clear().envs(env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    command
        .env(IS_CHILD, "1")
        .env("HF_HOME", mock.home())
        .env("HF_ENDPOINT", &mock.url)
        .envs(variables.iter().copied());
    for child in (0..count).map(|_| command.spawn().unwrap()).collect::<Vec<_>>() {
        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(output.contains("ok. 1 passed"), "{output}");
    }
}

#[test]
fn processes_that_race_download_a_file_once() {
    if env::var_os(IS_CHILD).is_some() {
        return assert_eq!(read(&Hub::from_env().unwrap().model(MODEL).unwrap(), "w"), weights(100_000));
    }
    let name = "processes_that_race_download_a_file_once";
    for without_links in ["0", "1"] {
        let mock = Mock::new(&[("w", &weights(100_000))]);
        mock.spoil_gets(usize::MAX, |reply| reply.ending(Ending::Trickle(10_000, Duration::from_millis(50))));
        run_children(name, 4, &mock, &[("HF_HUB_DISABLE_SYMLINKS", without_links), ("HF_TOKEN", "secret")]);
        let requests = mock.requests();
        assert_eq!(requests.iter().filter(|request| request.is_get).count(), 1);
        assert!(requests.iter().all(|request| request.headers["authorization"] == "Bearer secret"));
        if without_links == "1" {
            assert_eq!(mock.stored(), ["refs/main".to_owned(), format!("snapshots/{OLD}/w")]);
        }
        run_children(name, 1, &mock, &[("HF_HUB_OFFLINE", "1")]);
        assert!(mock.requests().is_empty());
    }
}

#[test]
fn a_download_waits_for_python_s_lock_and_takes_its_result() {
    let mock = Mock::new(&[("w", b"abc")]);
    let locks = mock.home().join("hub/.locks/models--owner--name");
    fs::create_dir_all(&locks).unwrap();
    fs::create_dir_all(mock.cached("blobs")).unwrap();
    let lock = File::create(locks.join(format!("{}.lock", etag(b"abc")))).unwrap();
    lock.lock().unwrap();
    let repository = mock.model();
    let waiter = thread::spawn(move || read(&repository, "w"));
    thread::sleep(Duration::from_millis(500));
    fs::write(mock.cached(&format!("blobs/{}", etag(b"abc"))), "abc").unwrap();
    drop(lock);
    assert_eq!((waiter.join().unwrap(), mock.starts()), (b"abc".into(), vec![]));
}

#[test]
fn threads_that_start_together_agree_on_a_commit() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let mock = Mock::new(&names.map(|name| (name, name.as_bytes())));
    mock.publish(NEW, &names.map(|name| (name, &b"new"[..])));
    // `main` is `NEW` in the first answer, and `OLD` in all others.
    let mut answers = 0;
    mock.spoil(move |request, reply| {
        answers += 1;
        if answers > 1 && request.path.contains("/main/") { reply.with("x-repo-commit", OLD) } else { reply }
    });
    let repository = &mock.model();
    thread::scope(|scope| {
        for name in names {
            scope.spawn(move || assert_eq!(repository.file(name).unwrap().parent().unwrap().file_name().unwrap(), NEW));
        }
    });
    assert!(names.iter().all(|name| read(repository, name) == b"new"));
}
