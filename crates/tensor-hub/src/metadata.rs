//! Asks the hub which version of a file a revision has.

use ureq::http::StatusCode;

use crate::client::{Client, Response, header, number, status_failure};
use crate::names::{is_hex, is_path_part};
use crate::retry::{Failure, Retries};

pub(crate) struct Metadata {
    pub commit: String,
    /// The name of the blob.
    pub etag: String,
    pub size: Option<u64>,
    /// The etag of a file in large-file storage is its SHA-256. Any other etag is opaque.
    pub etag_is_sha256: bool,
}

pub(crate) enum Answer {
    Present(Metadata),
    /// The hub names the commit that lacks the file. A mirror's bare 404 does not, and may only mean that it has no copy.
    Absent {
        commit: Option<String>,
    },
}

pub(crate) fn ask(client: &Client, revision: &str, name: &str, attempts: u32) -> Result<Answer, Failure> {
    let mut retries = Retries::new(attempts, client.metadata_timeout);
    loop {
        match client.head(revision, name).and_then(|response| interpret(&response)) {
            Ok(answer) => return Ok(answer),
            Err(failure) => retries.pause_after(failure)?,
        }
    }
}

fn interpret(response: &Response) -> Result<Answer, Failure> {
    let status = response.status();
    let commit = header(response, "x-repo-commit");
    if status == StatusCode::NOT_FOUND && matches!(header(response, "x-error-code"), None | Some("EntryNotFound")) {
        return Ok(Answer::Absent { commit: commit.map(|commit| path_part(Some(commit), "commit")).transpose()? });
    }
    if status != StatusCode::OK && !status.is_redirection() {
        return Err(status_failure(response));
    }
    let linked_etag = header(response, "x-linked-etag");
    let etag = linked_etag.or(header(response, "etag")).map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
    let (commit, etag) = (path_part(commit, "commit")?, path_part(etag, "etag")?);
    // A redirect's own length is that of its short text.
    let own_size = number(response, "content-length").filter(|_| status == StatusCode::OK);
    Ok(Answer::Present(Metadata {
        commit,
        size: number(response, "x-linked-size").or(own_size),
        etag_is_sha256: linked_etag.is_some() && is_hex(&etag, 64),
        etag,
    }))
}

fn path_part(value: Option<&str>, what: &str) -> Result<String, Failure> {
    match value {
        Some(value) if is_path_part(value) => Ok(value.to_owned()),
        Some(_) => Err(Failure::Invalid(format!("the server's {what} is not a valid file name"))),
        None => Err(Failure::Invalid(format!("the answer names no {what}, so it is not a hub's: check HF_ENDPOINT"))),
    }
}
