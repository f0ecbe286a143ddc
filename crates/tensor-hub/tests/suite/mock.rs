//! A hub on loopback, whose answers a test can spoil.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use tempfile::TempDir;
use tensor_hub::{Hub, Repository};

pub const MODEL: &str = "owner/name";
pub const OLD: &str = "1111111111111111111111111111111111111111";
pub const NEW: &str = "2222222222222222222222222222222222222222";

#[derive(Clone, Debug)]
pub struct Request {
    pub is_get: bool,
    pub path: String,
    pub headers: HashMap<String, String>,
}

impl Request {
    pub fn start(&self) -> Option<usize> {
        self.headers.get("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
    }
}

#[derive(Clone, Copy)]
pub enum Ending {
    Whole,
    CutAfter(usize),
    StallAfter(usize),
    /// The body comes in pieces of this size, with this pause before each.
    Trickle(usize, Duration),
    HangUp,
    Silence,
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: HashMap<&'static str, String>,
    pub body: Vec<u8>,
    pub ending: Ending,
}

impl Reply {
    pub fn new(status: u16, body: &[u8]) -> Reply {
        let headers = HashMap::from([("content-length", body.len().to_string())]);
        Reply { status, headers, body: body.to_vec(), ending: Ending::Whole }
    }

    /// The content, or the part of it that the request asks for.
    pub fn content(request: &Request, content: &[u8]) -> Reply {
        let Some(start) = request.start() else { return Reply::new(200, content) };
        let range = format!("bytes {start}-{}/{}", content.len() - 1, content.len());
        Reply::new(206, &content[start..]).with("content-range", range)
    }

    pub fn redirect(status: u16, location: impl ToString) -> Reply {
        Reply::new(status, b"Moved").with("location", location)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Reply {
        self.headers.insert(name, value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Reply {
        self.headers.remove(name);
        self
    }

    pub fn chunked(mut self) -> Reply {
        self.body = [format!("{:x}\r\n", self.body.len()).as_bytes(), &self.body, b"\r\n0\r\n\r\n"].concat();
        self.without("content-length").with("transfer-encoding", "chunked")
    }

    pub fn ending(self, ending: Ending) -> Reply {
        Reply { ending, ..self }
    }
}

type Spoiler = Box<dyn FnMut(&Request, Reply) -> Reply + Send>;

#[derive(Default)]
struct State {
    main: String,
    files: HashMap<(String, String), Vec<u8>>,
    spoiler: Option<Spoiler>,
    log: Vec<Request>,
}

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
    folder: TempDir,
}

impl Mock {
    /// A hub whose one model has these files at the commit `OLD`, and an empty cache.
    pub fn new(files: &[(&str, &[u8])]) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Mock { url, state: Arc::default(), folder: tempfile::tempdir().unwrap() };
        mock.publish(OLD, files);
        let state = mock.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(stream, &state));
            }
        });
        mock
    }

    /// Moves `main` to a commit with these files, whose names are spelled as in a URL.
    pub fn publish(&self, commit: &str, files: &[(&str, &[u8])]) {
        let mut state = self.state.lock().unwrap();
        state.main = commit.into();
        state.files.extend(files.iter().map(|(name, content)| ((commit.into(), (*name).into()), content.to_vec())));
    }

    /// From now on, `spoiler` gets each request with the right reply, and gives the one to send.
    pub fn spoil(&self, spoiler: impl FnMut(&Request, Reply) -> Reply + Send + 'static) {
        self.state.lock().unwrap().spoiler = Some(Box::new(spoiler));
    }

    /// Spoils the next `count` downloads.
    pub fn spoil_gets(&self, mut count: usize, mut spoiler: impl FnMut(Reply) -> Reply + Send + 'static) {
        self.spoil(move |request, reply| {
            if !request.is_get || count == 0 {
                return reply;
            }
            count -= 1;
            spoiler(reply)
        });
    }

    pub fn go_down(&self) {
        self.spoil(|_, reply| reply.ending(Ending::HangUp));
    }

    pub fn mend(&self) {
        self.spoil(|_, reply| reply);
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().log)
    }

    /// Where each download since the last call was asked to start.
    pub fn starts(&self) -> Vec<usize> {
        self.requests().iter().filter(|request| request.is_get).map(|request| request.start().unwrap_or(0)).collect()
    }

    /// The folder around the cache.
    pub fn home(&self) -> &Path {
        self.folder.path()
    }

    pub fn cached(&self, path: &str) -> PathBuf {
        self.home().join("hub/models--owner--name").join(path)
    }

    /// Every file under `home` but the locks and the tag for backups.
    pub fn stored(&self) -> Vec<String> {
        let (mut folders, mut files) = (vec![self.home().to_owned()], Vec::new());
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.ends_with("hub/.locks") || path.ends_with("hub/CACHEDIR.TAG") {
                    continue;
                } else if !path.is_dir() {
                    let path = path.strip_prefix(self.cached("")).unwrap_or(&path);
                    files.push(path.to_str().unwrap().replace('\\', "/"));
                } else {
                    folders.push(path);
                }
            }
        }
        files.sort();
        files
    }

    /// A hub whose timeout is out of a busy machine's reach.
    pub fn hub(&self) -> Hub {
        let hub = Hub::from_env().unwrap().with_endpoint(&self.url).with_cache(self.home().join("hub"));
        hub.with_token("").with_offline(false).with_progress(|_| ()).with_timeout(Duration::from_secs(60))
    }

    pub fn model(&self) -> Repository {
        self.hub().model(MODEL).unwrap()
    }

    /// For tests that wait for a timeout, or for many pauses.
    pub fn impatient_model(&self) -> Repository {
        self.hub().with_timeout(Duration::from_millis(700)).model(MODEL).unwrap()
    }
}

pub fn read(repository: &Repository, name: &str) -> Vec<u8> {
    fs::read(repository.file(name).unwrap()).unwrap()
}

/// Bytes in which a repeated or a missing stretch shows.
pub fn weights(len: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(len).collect()
}

pub fn etag(content: &[u8]) -> String {
    let hash = content.iter().fold(7u64, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    format!("{hash:040x}")
}

fn right_reply(state: &State, request: &Request) -> Reply {
    let missing = |status, code| Reply::new(status, b"No").with("x-error-code", code);
    let Some(rest) = request.path.strip_prefix("/owner/name/resolve/") else { return missing(401, "RepoNotFound") };
    let (revision, name) = rest.split_once('/').unwrap();
    let commit = if matches!(revision, "main" | "refs%2Fpr%2F1") { &state.main } else { revision };
    if !state.files.keys().any(|(known, _)| known == commit) {
        return missing(404, "RevisionNotFound");
    }
    match state.files.get(&(commit.into(), name.into())) {
        Some(content) => Reply::content(request, content).with("etag", format!("W/\"{}\"", etag(content))),
        None => missing(404, "EntryNotFound"),
    }
    .with("x-repo-commit", commit)
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let headers = lines.filter_map(|line| line.split_once(": ").map(|(key, value)| (key.to_lowercase(), value.into())));
    let request =
        Request { is_get: first.starts_with("GET"), path: first.split(' ').nth(1)?.into(), headers: headers.collect() };
    let reply = {
        let mut state = state.lock().unwrap();
        state.log.push(request.clone());
        let reply = right_reply(&state, &request);
        match &mut state.spoiler {
            Some(spoiler) => spoiler(&request, reply),
            None => reply,
        }
    };

    let body = if request.is_get { &reply.body[..] } else { &[] };
    if !matches!(reply.ending, Ending::HangUp | Ending::Silence) {
        let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        stream
            .write_all(format!("HTTP/1.1 {} X\r\nconnection: close\r\n{headers}\r\n", reply.status).as_bytes())
            .ok()?;
    }
    match reply.ending {
        Ending::Whole => stream.write_all(body).ok()?,
        Ending::CutAfter(len) | Ending::StallAfter(len) => stream.write_all(&body[..len.min(body.len())]).ok()?,
        Ending::Trickle(len, pause) => {
            for piece in body.chunks(len) {
                thread::sleep(pause);
                stream.write_all(piece).ok()?;
            }
        }
        Ending::HangUp | Ending::Silence => {}
    }
    if matches!(reply.ending, Ending::StallAfter(_) | Ending::Silence) {
        stream.read_to_end(&mut Vec::new()).ok()?;
    }
    Some(())
}
