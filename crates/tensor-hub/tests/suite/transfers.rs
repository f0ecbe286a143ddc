//! Downloads that go wrong: a file is cached whole, or not at all.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::mock::{Ending, MODEL, Mock, OLD, Reply, etag, read, weights};

const PAGE: &[u8] = b"<html>Please try again later</html>";
const ALWAYS: usize = usize::MAX;
/// From FIPS 180-2.
const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

#[test]
fn an_error_page_is_never_cached() {
    for (status, tries) in [(403, 1), (404, 1), (204, 1), (429, 5), (500, 5), (503, 5)] {
        // The file has the page's size, so only the status tells them apart.
        let mock = Mock::new(&[("w", &weights(PAGE.len()))]);
        mock.spoil_gets(ALWAYS, move |_| Reply::new(status, PAGE).with("retry-after", 0));
        let repository = mock.model();
        let error = repository.optional_file("w").unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("cannot download w of owner/name: the server answered {status}")),
            "{error}"
        );
        assert_eq!((mock.starts().len(), mock.stored()), (tries, vec![]), "{status}");
        mock.mend();
        assert_eq!(read(&repository, "w"), weights(PAGE.len()));
    }
}

#[test]
fn a_busy_server_is_asked_again_when_it_says() {
    for (header, start) in [("retry-after", ""), ("ratelimit", "\"resolvers\";r=0; t=")] {
        let mock = Mock::new(&[("w", b"abc")]);
        let mut pauses = [Some(0), Some(0), None, Some(2), None].into_iter();
        mock.spoil(move |_, reply| match pauses.next().unwrap() {
            Some(seconds) => Reply::new(429, PAGE).with(header, format!("{start}{seconds}")),
            None => reply,
        });
        let start = Instant::now();
        assert_eq!(read(&mock.model(), "w"), b"abc");
        assert!(start.elapsed() >= Duration::from_secs(2), "{header}");
    }
}

#[test]
fn content_of_the_wrong_size_is_never_cached() {
    let spoilers: [fn(Reply) -> Reply; 5] = [
        |_| Reply::new(200, PAGE),
        |_| Reply::new(200, PAGE).chunked(),
        |_| Reply::new(200, PAGE).without("content-length"),
        |_| Reply::new(200, PAGE).chunked().ending(Ending::CutAfter(20)),
        |_| Reply::new(200, &weights(1_000_000)).chunked(),
    ];
    std::thread::scope(|scope| {
        for spoiler in spoilers {
            scope.spawn(move || {
                let mock = Mock::new(&[("w", &weights(1000))]);
                mock.spoil_gets(ALWAYS, spoiler);
                assert!(mock.model().file("w").is_err());
                assert_eq!(mock.stored(), [""; 0]);
                // Nor does the page become the start of the file, when the next try works.
                mock.spoil_gets(1, spoiler);
                assert_eq!(read(&mock.model(), "w"), weights(1000));
            });
        }
    });
}

#[test]
fn a_cut_download_resumes_however_often_it_is_cut() {
    let mock = Mock::new(&[("w", &weights(800_000))]);
    mock.spoil_gets(ALWAYS, |reply| reply.ending(Ending::CutAfter(100_000)));
    assert_eq!(read(&mock.model(), "w"), weights(800_000));
    assert_eq!(mock.starts(), (0..8).map(|part| part * 100_000).collect::<Vec<_>>());
}

#[test]
fn a_stalled_download_resumes() {
    let mock = Mock::new(&[("w", &weights(1000))]);
    mock.spoil_gets(1, |reply| reply.ending(Ending::StallAfter(300)));
    assert_eq!(read(&mock.impatient_model(), "w"), weights(1000));
    assert_eq!(mock.starts().last(), Some(&300));
}

#[test]
fn a_silent_server_is_an_error() {
    let mock = Mock::new(&[("w", b"abc")]);
    mock.spoil(|_, reply| reply.ending(Ending::Silence));
    let error = mock.hub().with_timeout(Duration::from_millis(50)).model(MODEL).unwrap().file("w").unwrap_err();
    assert_eq!(error.to_string(), "cannot reach Hugging Face for w of owner/name: the connection timed out");
}

#[test]
fn a_slow_download_may_take_longer_than_the_timeout() {
    let mock = Mock::new(&[("w", &weights(1000))]);
    // A server without ranges, so that a limit on the whole transfer could not be met by resuming.
    mock.spoil_gets(ALWAYS, |_| Reply::new(200, &weights(1000)).ending(Ending::Trickle(50, Duration::from_millis(60))));
    assert_eq!(read(&mock.impatient_model(), "w"), weights(1000));
}

#[test]
fn the_next_run_resumes_a_download_that_failed() {
    let content = weights(1000);
    let mock = Mock::new(&[("w", &content)]);
    mock.spoil(|request, reply| match request.start() {
        None => reply.ending(Ending::CutAfter(400)),
        Some(_) => Reply::new(403, PAGE),
    });
    assert!(mock.model().file("w").is_err());
    assert_eq!(mock.stored(), [format!("blobs/{}.incomplete", etag(&content))]);

    mock.mend();
    mock.requests();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let hub = mock.hub().with_progress(move |progress| log.lock().unwrap().push(progress.clone()));
    assert_eq!(read(&hub.model(MODEL).unwrap(), "w"), content);
    assert_eq!(mock.starts(), [400]);
    let seen = seen.lock().unwrap();
    let (first, last) = (&seen[0], seen.last().unwrap());
    assert_eq!(first.to_string(), "40% of 0.0 MB: w of owner/name");
    assert_eq!((last.model(), last.file(), last.downloaded(), last.total()), (MODEL, "w", 1000, Some(1000)));
}

#[test]
fn a_server_that_mishandles_ranges_still_gives_the_file() {
    let replies: [fn() -> Reply; 4] = [
        || Reply::new(200, &weights(1000)),
        || Reply::new(416, b"").with("content-range", "bytes */1000"),
        || Reply::new(206, &weights(1000)[..600]).with("content-range", "bytes 0-599/1000"),
        || Reply::new(206, &weights(1000)[..600]),
    ];
    for reply_to_range in replies {
        let mock = Mock::new(&[("w", &weights(1000))]);
        let mut ending = Some(Ending::CutAfter(400));
        mock.spoil(move |request, reply| match request.start() {
            Some(_) => reply_to_range(),
            None if request.is_get => reply.ending(ending.take().unwrap_or(Ending::Whole)),
            None => reply,
        });
        assert_eq!(read(&mock.model(), "w"), weights(1000));
    }
}

#[test]
fn a_download_that_never_gets_further_ends() {
    let mock = Mock::new(&[("w", &weights(1000))]);
    mock.spoil_gets(ALWAYS, |_| Reply::new(200, &weights(1000)).ending(Ending::CutAfter(400)));
    assert!(mock.model().file("w").is_err());
    assert_eq!(mock.starts(), [0, 400, 400, 400, 400]);
}

fn large_file_storage(content: &'static [u8]) -> Mock {
    let mock = Mock::new(&[]);
    mock.spoil(move |request, _| match request.path.as_str() {
        "/storage" => Reply::content(request, content),
        _ => (Reply::redirect(302, "/storage").with("x-repo-commit", OLD))
            .with("x-linked-etag", format!("\"{SHA256_OF_ABC}\""))
            .with("x-linked-size", 3),
    });
    mock
}

#[test]
fn content_with_another_hash_is_never_cached() {
    let mock = large_file_storage(b"abd");
    assert!(mock.model().file("w").unwrap_err().to_string().contains("SHA-256"));
    assert_eq!(mock.stored(), [""; 0]);
}

#[test]
fn a_damaged_part_from_an_earlier_run_is_fetched_again() {
    for part in ["a", "abc", "x", "xyz", "abcd"] {
        let mock = large_file_storage(b"abc");
        fs::create_dir_all(mock.cached("blobs")).unwrap();
        fs::write(mock.cached(&format!("blobs/{SHA256_OF_ABC}.incomplete")), part).unwrap();
        assert_eq!(read(&mock.model(), "w"), b"abc", "{part}");
    }
}

#[test]
fn a_file_of_unknown_size_is_taken_only_if_a_cut_would_show() {
    let mock = Mock::new(&[("w", b"abc")]);
    mock.spoil(|_, reply| reply.without("content-length"));
    assert!(mock.model().file("w").unwrap_err().to_string().contains("does not say its size"));
    mock.spoil(|_, reply| reply.chunked());
    assert_eq!(read(&mock.model(), "w"), b"abc");
}

#[test]
fn an_empty_file_is_a_file() {
    assert_eq!(read(&Mock::new(&[("w", b"")]).model(), "w"), b"");
}
