//! Sends requests for a model's files, and follows redirects without letting the token leave the hub.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tensor_core::Result;
use tensor_core::internal::{bail, ensure};
use ureq::http::header::{AUTHORIZATION, RANGE};
use ureq::http::{HeaderValue, Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::Hub;
use crate::retry::Failure;

pub(crate) type Response = ureq::http::Response<Body>;

/// A renamed model behind a mirror takes four.
const MAX_REDIRECTS: usize = 10;
/// As good as none, and a deadline this far off still fits in an `Instant`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The header in which the hub explains a refusal.
const REASON: &str = "x-error-message";

const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

pub(crate) struct Client {
    agent: Agent,
    /// `ENDPOINT/ID/resolve`
    base: String,
    authorization: Option<HeaderValue>,
    pub metadata_timeout: Duration,
    pub download_timeout: Duration,
}

impl Client {
    pub fn new(hub: &Hub, id: &str) -> Result<Client> {
        let base = format!("{}/{id}/resolve", hub.endpoint.trim_end_matches('/'));
        ensure!(
            parse_url(&hub.endpoint).is_some() && !base.contains(['?', '#']),
            InvalidArgument,
            "the endpoint (HF_ENDPOINT) must be a URL that starts with https:// or http://, and has no query"
        );
        ensure!(!hub.metadata_timeout.is_zero(), InvalidArgument, "the timeout must be more than zero");
        let authorization = match hub.token.trim() {
            "" => None,
            token => match HeaderValue::try_from(format!("Bearer {token}")) {
                Ok(mut value) => {
                    value.set_sensitive(true);
                    Some(value)
                }
                Err(_) => {
                    bail!(InvalidArgument, "the token (HF_TOKEN) holds a line break or another control character")
                }
            },
        };
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the provider that has it builds slowly")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("tensor-hub/", env!("CARGO_PKG_VERSION")))
            // Sizes and ranges count the file's own bytes.
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .build();
        Ok(Client {
            agent: config.new_agent(),
            base,
            authorization,
            metadata_timeout: hub.metadata_timeout.min(LONGEST_TIMEOUT),
            download_timeout: hub.download_timeout.min(LONGEST_TIMEOUT),
        })
    }

    /// The headers that describe a file. For a large one they are on the hub's redirect to its storage.
    pub fn head(&self, revision: &str, name: &str) -> Result<Response, Failure> {
        self.follow(Method::HEAD, self.url(revision, name)?, 0, |redirect, leaves_origin| {
            header(redirect, "x-repo-commit").is_some()
                && (leaves_origin || header(redirect, "x-linked-size").is_some())
        })
    }

    /// Asks for a file's content from the byte `start` on.
    pub fn get(&self, commit: &str, name: &str, start: u64) -> Result<Response, Failure> {
        self.follow(Method::GET, self.url(commit, name)?, start, |_, _| false)
    }

    fn url(&self, revision: &str, name: &str) -> Result<Uri, Failure> {
        let revision = utf8_percent_encode(revision, ESCAPED_IN_SEGMENT);
        let url = format!("{}/{revision}/{}", self.base, utf8_percent_encode(name, ESCAPED_IN_PATH));
        parse_url(&url).ok_or_else(|| Failure::Invalid("its URL is too long".into()))
    }

    fn follow(
        &self,
        method: Method,
        mut url: Uri,
        start: u64,
        stops_at: impl Fn(&Response, bool) -> bool,
    ) -> Result<Response, Failure> {
        let mut authorization = self.authorization.as_ref();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&method, &url, authorization, start)?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let next = header(&response, "location").and_then(|location| resolve(&url, location));
            let next = next.ok_or_else(|| Failure::Invalid("the server redirects to no valid URL".into()))?;
            let leaves_origin = origin(&next) != origin(&url);
            if stops_at(&response, leaves_origin) {
                return Ok(response);
            }
            if leaves_origin {
                authorization = None;
            }
            url = next;
        }
        Err(Failure::Invalid(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    fn send(&self, method: &Method, url: &Uri, token: Option<&HeaderValue>, start: u64) -> Result<Response, Failure> {
        let mut request = Request::new(());
        *request.method_mut() = method.clone();
        *request.uri_mut() = url.clone();
        if let Some(token) = token {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        if start > 0 {
            request.headers_mut().insert(RANGE, format!("bytes={start}-").try_into().expect("digits are valid"));
        }
        let timeout = Some(if method == Method::HEAD { self.metadata_timeout } else { self.download_timeout });
        let request = (self.agent.configure_request(request))
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_send_request(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .build();
        let mut response = self.agent.run(request).map_err(|error| network_failure(error.into_io()))?;
        let secret = token.and_then(|token| token.to_str().ok()?.strip_prefix("Bearer "));
        if header(&response, REASON).zip(secret).is_some_and(|(reason, secret)| reason.contains(secret)) {
            response.headers_mut().remove(REASON);
        }
        Ok(response)
    }
}

/// Says plainly what ureq calls "timeout: per read" and the like.
pub(crate) fn network_failure(error: io::Error) -> Failure {
    Failure::Network(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(ureq::Error::Timeout(_)) => io::Error::new(io::ErrorKind::TimedOut, "the connection timed out"),
        _ => error,
    })
}

pub(crate) fn status_failure(response: &Response) -> Failure {
    Failure::Status {
        status: response.status(),
        code: header(response, "x-error-code").map(str::to_owned),
        reason: header(response, REASON).map(str::to_owned),
        retry_after: quota_renewal(response).or(number(response, "retry-after")).map(Duration::from_secs),
    }
}

/// The seconds in `RateLimit: "resolvers";r=0;t=55`, where no request remains.
fn quota_renewal(response: &Response) -> Option<u64> {
    let fields: Vec<_> = header(response, "ratelimit")?.split(';').map(str::trim).collect();
    fields.iter().find_map(|field| field.strip_prefix("t=")?.parse().ok()).filter(|_| fields.contains(&"r=0"))
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(crate) fn number(response: &Response, name: &str) -> Option<u64> {
    header(response, name)?.parse().ok()
}

fn parse_url(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    (matches!(url.scheme_str(), Some("http" | "https")) && !url.host()?.is_empty()).then_some(url)
}

/// Where the `Location` of the answer from `from` points.
fn resolve(from: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (from.scheme_str()?, from.authority()?);
    let has_scheme = location.split(['/', '?', '#']).next()?.contains(':');
    parse_url(&if has_scheme {
        location.to_owned()
    } else if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{authority}{location}")
    } else if location.starts_with('?') {
        format!("{scheme}://{authority}{}{location}", from.path())
    } else {
        format!("{scheme}://{authority}{}/{location}", from.path().rsplit_once('/')?.0)
    })
}

fn origin(url: &Uri) -> (bool, Option<String>, u16) {
    let is_secure = url.scheme_str() == Some("https");
    (is_secure, url.host().map(str::to_ascii_lowercase), url.port_u16().unwrap_or(if is_secure { 443 } else { 80 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_scheme_host_and_port_are_the_same_origin() {
        let from = parse_url("https://hub.example/a/b?q").unwrap();
        for (location, expected, is_same) in [
            ("/c?next=https://x", "https://hub.example/c?next=https://x", true),
            ("c", "https://hub.example/a/c", true),
            ("?r", "https://hub.example/a/b?r", true),
            ("https://HUB.example:443/c", "https://HUB.example:443/c", true),
            ("http://hub.example/c", "http://hub.example/c", false),
            ("https://hub.example:444/c", "https://hub.example:444/c", false),
            ("//cdn.hub.example/c", "https://cdn.hub.example/c", false),
            ("https://hub.example@other.example/c", "https://hub.example@other.example/c", false),
        ] {
            let next = resolve(&from, location).unwrap();
            assert_eq!((next.to_string().as_str(), origin(&next) == origin(&from)), (expected, is_same));
        }
        for location in ["file:///a", "ftp://hub.example/a", "https://", "https://a b/"] {
            assert_eq!(resolve(&from, location), None, "{location}");
        }
    }
}
