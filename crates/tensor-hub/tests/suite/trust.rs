//! The token stays with the hub, and no name leads out of the cache.

use std::fs;
use std::time::Duration;

use tensor_core::ErrorKind;

use crate::mock::{Ending, MODEL, Mock, OLD, Reply, Request, read, weights};

const ESCAPES: [&str; 11] =
    ["", ".", "..", "../../../../x", "a/../../../../../x", "/x", "a//b", "..\\..\\x", "C:x", ".. ", "a\tb"];

fn tokens(requests: Vec<Request>) -> Vec<Option<String>> {
    requests.into_iter().map(|mut request| request.headers.remove("authorization")).collect()
}

#[test]
fn the_token_follows_redirects_on_the_hub_but_not_to_its_storage() {
    let (mock, storage) = (Mock::new(&[]), Mock::new(&[]));
    storage.spoil(|request, _| match request.path.as_str() {
        "/signed?key=a%2Fb" => Reply::redirect(307, "/content"),
        _ => Reply::content(request, &weights(1000)).ending(Ending::CutAfter(600)),
    });
    let signed = format!("{}/signed?key=a%2Fb", storage.url);
    mock.spoil(move |request, _| match request.path.strip_prefix("/owner/name") {
        Some(rest) => Reply::redirect(307, format!("/owner/renamed{rest}")),
        None => (Reply::redirect(302, &signed).with("x-repo-commit", OLD))
            .with("x-linked-etag", "\"e\"")
            .with("x-linked-size", 1000),
    });
    assert_eq!(read(&mock.hub().with_token("secret\n").model(MODEL).unwrap(), "w"), weights(1000));
    assert_eq!(tokens(mock.requests()), vec![Some("Bearer secret".into()); 6]);
    assert_eq!(tokens(storage.requests()), vec![None; 4]);
}

#[test]
fn a_mirror_that_hands_over_to_another_hub_keeps_the_token() {
    let (mirror, other) = (Mock::new(&[]), Mock::new(&[("w", b"abc")]));
    let url = other.url.clone();
    mirror.spoil(move |request, _| Reply::redirect(308, format!("{url}{}", request.path)));
    assert_eq!(read(&mirror.hub().with_token("secret").model(MODEL).unwrap(), "w"), b"abc");
    assert_eq!(tokens(other.requests()), [None, None]);
}

#[test]
fn the_token_is_never_printed() {
    let hub = Mock::new(&[]).hub().with_token("secret");
    let error = hub.clone().with_token("secret\r\nx: y").model(MODEL).unwrap_err();
    assert!(!format!("{hub:?} {:?} {error}", hub.model(MODEL).unwrap()).contains("secret"));
}

#[test]
fn names_that_leave_the_cache_are_refused_without_a_request() {
    let mock = Mock::new(&[("w", b"abc")]);
    for name in ESCAPES {
        assert_eq!(mock.model().optional_file(name).unwrap_err().kind(), ErrorKind::InvalidArgument, "{name}");
        assert_eq!(mock.hub().model_at(MODEL, name).unwrap_err().kind(), ErrorKind::InvalidArgument, "{name}");
    }
    for id in ESCAPES.into_iter().chain(["./gpt2", "a/b/c", "a--b", "a/b?c", "a/", "my model", &"a".repeat(97)]) {
        assert_eq!(mock.hub().model(id).unwrap_err().kind(), ErrorKind::InvalidArgument, "{id}");
    }
    assert!(mock.hub().model("gpt2").is_ok() && mock.hub().model("timm/resnet18.a1_in1k").is_ok());
    assert!(mock.requests().is_empty());
}

#[test]
fn commits_and_etags_that_leave_the_cache_are_refused() {
    let mock = Mock::new(&[("w", b"abc")]);
    for value in ESCAPES.into_iter().filter(|value| !value.contains('\t')) {
        // An absolute path, but one inside the test's own folder.
        let value = if value == "/x" { mock.home().join("x").to_str().unwrap().to_owned() } else { value.to_owned() };
        for (header, name) in
            [("x-repo-commit", "w"), ("x-repo-commit", "absent"), ("etag", "w"), ("x-linked-etag", "w")]
        {
            let sent = value.clone();
            mock.spoil(move |_, reply| reply.with(header, &sent));
            let error = mock.model().optional_file(name).unwrap_err().to_string();
            assert!(error.ends_with("is not a valid file name"), "{header}: {value}: {error}");
        }
    }
    assert_eq!(mock.stored(), [""; 0]);
}

#[test]
fn a_ref_that_leaves_the_cache_is_not_followed() {
    let mock = Mock::new(&[("w", b"abc")]);
    mock.model().file("w").unwrap();
    fs::write(mock.home().join("w"), "private").unwrap();
    fs::write(mock.cached("refs/main"), "../../..").unwrap();
    assert!(mock.hub().with_offline(true).model(MODEL).unwrap().file("w").is_err());
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mock = Mock::new(&[("w", b"abc")]);
    for endpoint in ["", "hub.example", "ftp://hub.example", "https://hub.example/?a", "https://"] {
        assert!(mock.hub().with_endpoint(endpoint).model(MODEL).unwrap_err().to_string().contains("HF_ENDPOINT"));
    }
    assert!(mock.hub().with_timeout(Duration::ZERO).model(MODEL).is_err());
    let hub = mock.hub().with_timeout(Duration::MAX).with_endpoint(format!("{}/", mock.url));
    assert_eq!(read(&hub.model(MODEL).unwrap(), "w"), b"abc");
}
