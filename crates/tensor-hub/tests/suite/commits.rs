//! Which commit the files come from, with the hub up, down or switched off.

use crate::mock::{Ending, MODEL, Mock, NEW, OLD, Reply, read};

fn model_with_update() -> (Mock, impl Fn(&Mock)) {
    let update = |mock: &Mock| mock.publish(NEW, &[("config", b"new config"), ("w", b"new w"), ("added", b"")]);
    (Mock::new(&[("config", b"old config"), ("w", b"old w")]), update)
}

#[test]
fn an_update_between_two_files_waits_for_the_next_run() {
    let (mock, update) = model_with_update();
    let repository = mock.model();
    assert_eq!(repository.commit(), None);
    assert_eq!(read(&repository, "config"), b"old config");
    update(&mock);
    assert_eq!(read(&mock.model(), "config"), b"new config");
    assert_eq!(read(&repository.clone(), "w"), b"old w");
    assert_eq!((repository.optional_file("added").unwrap(), repository.commit()), (None, Some(OLD)));
    assert_eq!(std::fs::read_to_string(mock.cached("refs/main")).unwrap(), NEW);
}

#[test]
fn an_absent_file_settles_the_commit_too() {
    let (mock, update) = model_with_update();
    let repository = mock.model();
    assert_eq!(repository.optional_file("added").unwrap(), None);
    update(&mock);
    assert_eq!(read(&repository, "w"), b"old w");
}

#[test]
fn a_mirror_that_serves_another_commit_is_refused() {
    for on_get in [false, true] {
        let (mock, _) = model_with_update();
        let repository = mock.model();
        repository.file("config").unwrap();
        mock.spoil(
            move |request, reply| if request.is_get == on_get { reply.with("x-repo-commit", NEW) } else { reply },
        );
        assert!(repository.file("w").unwrap_err().to_string().contains("commit"));
    }
}

#[test]
fn an_update_whose_first_file_fails_leaves_the_cached_model_usable() {
    let (mock, update) = model_with_update();
    mock.model().file("config").unwrap();
    update(&mock);
    mock.spoil_gets(1, |_| Reply::new(403, b""));
    assert!(mock.model().file("config").is_err());
    assert_eq!(read(&mock.hub().with_offline(true).model(MODEL).unwrap(), "config"), b"old config");
}

#[test]
fn a_warm_cache_costs_one_request_or_none_at_a_commit() {
    let (mock, _) = model_with_update();
    for (revision, requests) in [("main", 5), ("main", 1), (OLD, 0)] {
        let repository = mock.hub().model_at(MODEL, revision).unwrap();
        assert_eq!(read(&repository, "config"), b"old config");
        assert_eq!(read(&repository, "w"), b"old w");
        assert_eq!(repository.optional_file("1_Pooling/config.json").unwrap(), None);
        assert_eq!(mock.requests().len(), requests);
    }
}

#[test]
fn offline_makes_no_request() {
    let (mock, update) = model_with_update();
    let offline = || mock.hub().with_offline(true).model(MODEL).unwrap();
    assert!(offline().optional_file("config").unwrap_err().to_string().contains("HF_HUB_OFFLINE"));
    assert!(mock.requests().is_empty());
    mock.model().file("config").unwrap();
    update(&mock);
    mock.requests();
    assert_eq!(read(&offline(), "config"), b"old config");
    assert_eq!(offline().optional_file("w").unwrap(), None);
    let repository = offline();
    assert!(repository.file("w").unwrap_err().to_string().starts_with("w of owner/name is not in the cache at "));
    assert_eq!(repository.commit(), Some(OLD));
    assert!(mock.requests().is_empty());
}

#[test]
fn the_cache_stands_in_for_a_hub_that_fails() {
    let page = |status| Reply::new(status, b"<html>");
    for failure in
        [page(503), page(401), page(200), page(200).ending(Ending::HangUp), page(200).ending(Ending::Silence)]
    {
        let (mock, update) = model_with_update();
        mock.model().file("config").unwrap();
        update(&mock);
        mock.requests();
        mock.spoil(move |_, _| failure.clone());
        let repository = mock.impatient_model();
        assert_eq!(read(&repository, "config"), b"old config");
        assert!(mock.requests().len() <= 1);
        mock.mend();
        assert_eq!(std::fs::read(repository.optional_file("w").unwrap().unwrap()).unwrap(), b"old w");
    }
}

#[test]
fn a_hub_that_never_answers_is_waited_for_once() {
    let (mock, _) = model_with_update();
    mock.model().file("config").unwrap();
    mock.go_down();
    mock.requests();
    let repository = mock.model();
    for name in ["a", "b", "c"] {
        assert_eq!(repository.optional_file(name).unwrap(), None);
    }
    assert_eq!((read(&repository, "config"), mock.requests().len()), (b"old config".into(), 5));
    assert!(!mock.cached(".no_exist").exists());
}

#[test]
fn a_failed_request_does_not_make_a_file_absent() {
    let (mock, _) = model_with_update();
    let busy = |_: &_, _| Reply::new(503, b"").with("retry-after", 0);
    let repository = mock.model();
    mock.spoil(busy);
    assert!(repository.optional_file("w").is_err());
    mock.mend();
    repository.file("config").unwrap();
    mock.spoil(busy);
    assert!(repository.optional_file("w").unwrap_err().to_string().contains("503"));
}

#[test]
fn a_mirror_s_bare_404_is_not_remembered() {
    let (mock, _) = model_with_update();
    let repository = mock.model();
    repository.file("config").unwrap();
    mock.spoil(|_, _| Reply::new(404, b""));
    assert_eq!(repository.optional_file("w").unwrap(), None);
    mock.mend();
    assert_eq!(read(&repository, "w"), b"old w");
}

#[test]
fn each_refusal_names_its_cause() {
    let (mock, _) = model_with_update();
    let error = |id, revision| mock.hub().model_at(id, revision).unwrap().file("x").unwrap_err().to_string();
    assert_eq!(error(MODEL, "main"), "Hugging Face has no model owner/name with a file x");
    assert_eq!(error(MODEL, "v9"), "the model owner/name has no branch, tag or commit v9");
    assert_eq!(
        error("owner/typo", "main"),
        "unknown model owner/typo: Hugging Face does not have it or wants an HF_TOKEN"
    );
    mock.spoil(|_, _| Reply::new(403, b"").with("x-error-code", "GatedRepo"));
    assert!(error(MODEL, "main").starts_with("the model owner/name is gated"));
    mock.spoil(|_, _| Reply::new(200, b"<html>Log in to this network</html>"));
    assert!(error(MODEL, "main").ends_with("check HF_ENDPOINT"));
    mock.spoil(|_, _| Reply::redirect(302, "/again"));
    assert!(error(MODEL, "main").ends_with("redirects more than 10 times"));
}

#[test]
fn the_hub_s_own_reason_is_passed_on_unless_it_shows_the_token() {
    let (mock, _) = model_with_update();
    let error = |status, reason: &'static str| {
        mock.spoil(move |_, _| Reply::new(status, b"").with("x-error-message", reason));
        mock.hub().with_token("hf_secret").model(MODEL).unwrap().file("w").unwrap_err().to_string()
    };
    assert!(error(401, "The token \"laptop\" is expired").ends_with("HF_TOKEN (The token \"laptop\" is expired)"));
    assert!(error(451, "It is disabled").ends_with("451 Unavailable For Legal Reasons (It is disabled)"));
    assert!(error(401, "Unknown token hf_secret").ends_with("HF_TOKEN"));
}
