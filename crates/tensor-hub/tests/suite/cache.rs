//! The cache has `huggingface_hub`'s layout.

use std::fs;

use crate::mock::{MODEL, Mock, NEW, OLD, etag, read};

#[test]
fn files_lie_where_python_looks_for_them() {
    let mock = Mock::new(&[("a%20b/c%23%3F%25%C3%A9.json", b"abc")]);
    let repository = mock.hub().model_at(MODEL, "refs/pr/1").unwrap();
    let (path, blob) = (repository.file("a b/c#?%é.json").unwrap(), format!("blobs/{}", etag(b"abc")));
    assert_eq!(repository.optional_file("d/e").unwrap(), None);
    assert_eq!(path, mock.cached(&format!("snapshots/{OLD}/a b/c#?%é.json")));
    assert_eq!(fs::read_to_string(mock.cached("refs/refs/pr/1")).unwrap(), OLD);
    assert_eq!(fs::read(mock.cached(&format!(".no_exist/{OLD}/d/e"))).unwrap(), b"");
    if cfg!(unix) {
        assert_eq!(fs::read_link(path).unwrap().to_str().unwrap(), format!("../../../{blob}"));
        assert_eq!(mock.stored().len(), 4);
        let permissions = |path| fs::metadata(mock.cached(path)).unwrap().permissions();
        assert_eq!(permissions("refs/refs/pr/1"), permissions(&blob));
    }
}

#[cfg(unix)]
#[test]
fn content_that_an_update_keeps_is_not_fetched_again() {
    let mock = Mock::new(&[("w", b"abc")]);
    mock.model().file("w").unwrap();
    mock.publish(NEW, &[("w", b"abc")]);
    assert_eq!(mock.model().file("w").unwrap(), mock.cached(&format!("snapshots/{NEW}/w")));
    assert_eq!(mock.starts(), [0]);
}

#[test]
fn a_deleted_or_damaged_file_is_fetched_again() {
    let mock = Mock::new(&[("w", b"abc")]);
    let path = mock.model().file("w").unwrap();
    fs::remove_file(path.canonicalize().unwrap()).unwrap();
    assert_eq!(read(&mock.model(), "w"), b"abc");
    fs::write(&path, "<html>503</html>").unwrap();
    assert_eq!(read(&mock.model(), "w"), b"abc");
    assert_eq!(mock.starts(), [0, 0, 0]);
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let mock = Mock::new(&[("w", b"abc")]);
    fs::write(mock.home().join("hub"), "").unwrap();
    let error = mock.model().file("w").unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot store w of owner/name in {}", mock.home().display())), "{error}");
}

#[test]
fn backups_skip_the_cache_and_its_group_can_take_its_locks() {
    let mock = Mock::new(&[("w", b"abc")]);
    mock.model().file("w").unwrap();
    let tag = fs::read_to_string(mock.home().join("hub/CACHEDIR.TAG")).unwrap();
    assert!(tag.starts_with("Signature: 8a477f597d28d172789f06886806bc55"));
    #[cfg(unix)]
    {
        let lock = mock.home().join(format!("hub/.locks/models--owner--name/{}.lock", etag(b"abc")));
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(lock).unwrap()) & 0o777, 0o664);
    }
}
