//! A mock of the Hugging Face Hub and its file servers, on loopback. It serves one repository,
//! `user/repo`, from folders on disk, and can play a fault on any request.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Decoded, without the query.
    pub path: String,
    pub query: String,
    pub headers: BTreeMap<String, String>,
    /// Whether it came to the file server, which is another origin than the Hub.
    pub is_for_files: bool,
}

impl Request {
    pub fn range(&self) -> Option<Range<u64>> {
        let (first, last) = self.headers.get("range")?.strip_prefix("bytes=")?.split_once('-')?;
        Some(first.parse().ok()?..last.parse().map_or(u64::MAX, |last: u64| last + 1))
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

#[derive(Clone)]
pub enum Fault {
    /// With these header lines.
    Status(u16, String),
    /// Answers 200 with this text.
    Body(Arc<str>),
    Hangup,
    /// Sends this much of the body, then closes.
    DropAfter(u64),
    /// Sends this much of the body, then nothing.
    StallAfter(u64),
    IgnoreRange,
    WrongRange,
    /// Sends the range and its `Content-Range` with status 200, as ModelScope does.
    RangeAs200,
    /// Sends the whole file with status 200, but with the `Content-Range` that was asked for.
    WholeFileAsRange {
        has_length: bool,
    },
    /// Sends nothing.
    Stall,
    FlipLastByte,
    /// Sends these header lines in place of the usual `ETag`.
    Validators(String),
    /// Answers 200 with a long web page, as the login page of a hotel's network does.
    Page,
    /// Sends a web page with status 206, and with the length and the headers of the true range.
    PageAsRange,
}

impl Fault {
    /// Answers 429, and asks for a wait of this many seconds.
    pub fn retry_after(seconds: u64) -> Self {
        Self::Status(429, format!("Retry-After: {seconds}\r\n"))
    }

    /// Answers 503, and names the time that is this many seconds from now.
    pub fn retry_at_date(seconds: u64) -> Self {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(seconds));
        Self::Status(503, format!("Retry-After: {date}\r\n"))
    }
}

const PAGE_START: &str = "\n<!DOCTYPE html>\n<html><body>Please log in.</body></html>";
const PAGE_LEN: u64 = 200_000;
const HTML: &str = "Content-Type: text/html; charset=utf-8\r\n";

#[derive(Clone)]
struct Stored {
    path: PathBuf,
    len: u64,
    sha256: String,
}

type Script = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
pub struct State {
    /// The last is `main`.
    commits: Vec<BTreeMap<String, Stored>>,
    script: Option<Script>,
    pub requests: Vec<Request>,
    /// Of files' content.
    pub bytes_sent: u64,
    /// Makes the repository gated.
    pub token: Option<String>,
    /// Added to every listing.
    pub extra_entries: Vec<Value>,
    /// An address that has been signed serves this many requests, and then expires.
    pub uses_per_signature: Option<usize>,
    /// Addresses that were signed for HEAD are refused for GET.
    pub binds_method: bool,
    /// An address that was signed for one range serves other ranges too, unlike the Hub's.
    pub signs_every_range: bool,
    /// Each connection sends at most this many bytes of files in a second.
    pub rate_per_connection: Option<u64>,
    /// A request for a file gets 429 while this many others are being answered.
    pub most_transfers: Option<usize>,
    /// How many connections the file server has accepted.
    pub connections: usize,
    /// The most requests for files that were being answered at one time.
    pub peak_transfers: usize,
    transfers: usize,
    signatures: Vec<(Request, usize)>,
}

#[derive(Clone)]
pub struct Hub {
    pub url: String,
    /// `{files_url}/plain/PATH` serves `main` as any web server would. It is a proxy too.
    pub files_url: String,
    state: Arc<Mutex<State>>,
}

enum Answer {
    Empty(u16, String),
    Json(Value, String),
    Text(Arc<str>),
    Page,
    Content(Stored),
}

/// The Hub refuses this token even for a public repository.
pub const EXPIRED_TOKEN: &str = "hf_expired";
const ENTRIES_PER_PAGE: usize = 4;

pub fn commit_id(number: usize) -> String {
    format!("{:040x}", 0xc0ffee + number)
}

fn error(status: u16, code: &str) -> Answer {
    Answer::Empty(status, format!("X-Error-Code: {code}\r\n"))
}

impl Hub {
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, files_url] =
            [0, 1].map(|n| format!("http://{}", listeners[n].local_addr().unwrap()));
        let hub = Self { url, files_url, state: Arc::default() };
        for (listener, is_for_files) in listeners.into_iter().zip([false, true]) {
            let hub = hub.clone();
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let hub = hub.clone();
                    std::thread::spawn(move || hub.serve(&stream, is_for_files));
                }
            });
        }
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Makes a new commit of all that is under `root`.
    pub fn publish(&self, root: &Path) {
        let (mut files, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                    continue;
                }
                let (mut hasher, mut file) =
                    (Sha256::new(), BufReader::with_capacity(1 << 20, File::open(&path).unwrap()));
                while let count @ 1.. = file.fill_buf().unwrap().len() {
                    hasher.update(file.buffer());
                    file.consume(count);
                }
                let (len, sha256) =
                    (path.metadata().unwrap().len(), hex::encode(hasher.finalize()));
                let name = path.strip_prefix(root).unwrap().to_str().unwrap();
                let name = name.replace(std::path::MAIN_SEPARATOR, "/");
                files.insert(name, Stored { path, len, sha256 });
            }
        }
        self.state().commits.push(files);
    }

    /// From now on, `script` chooses each request's fault. The counts start again.
    pub fn play(&self, script: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        let mut state = self.state();
        state.script = Some(Box::new(script));
        (state.bytes_sent, state.requests) = (0, Vec::new());
        (state.connections, state.peak_transfers) = (0, 0);
    }

    fn serve(&self, mut stream: &TcpStream, mut is_for_files: bool) -> io::Result<()> {
        stream.set_nodelay(true)?;
        self.state().connections += usize::from(is_for_files);
        let mut lines = BufReader::new(stream).lines();
        while let Some(first) = lines.next().transpose()? {
            let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else { break };
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let header =
                |line: String| line.split_once(": ").map(|(n, v)| (n.to_lowercase(), v.into()));
            let request = Request {
                method: method.into(),
                path: percent_decode_str(path).decode_utf8_lossy().into(),
                query: query.into(),
                headers: lines.by_ref().map_while(Result::ok).map_while(header).collect(),
                is_for_files,
            };
            let mut state = self.state();
            state.requests.push(request.clone());
            if method == "CONNECT" {
                is_for_files = self.files_url.ends_with(target);
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                continue;
            }
            let fault = state.script.as_mut().and_then(|script| script(&request));
            let answer = match &fault {
                Some(Fault::Hangup) => break,
                Some(Fault::Stall) => {
                    drop(state);
                    return stream.read_exact(&mut [0]);
                }
                Some(Fault::Status(status, headers)) => Answer::Empty(*status, headers.clone()),
                Some(Fault::Body(text)) => Answer::Text(text.clone()),
                Some(Fault::Page) => Answer::Page,
                _ if is_for_files => state.answer_for_files(&request),
                _ => state.answer_for_hub(&request, self),
            };
            let is_transfer = usize::from(matches!(answer, Answer::Content(_)));
            state.transfers += is_transfer;
            state.peak_transfers = state.peak_transfers.max(state.transfers);
            drop(state);
            let outcome = self.send(stream, &request, answer, fault);
            self.state().transfers -= is_transfer;
            outcome?;
        }
        Ok(())
    }

    fn send(
        &self,
        mut to: &TcpStream,
        request: &Request,
        answer: Answer,
        fault: Option<Fault>,
    ) -> io::Result<()> {
        let page = || Body::Other(Box::new(PAGE_START.as_bytes().chain(io::repeat(b' '))));
        let text = |text: Arc<str>| Body::Other(Box::new(io::Cursor::new(Arc::<[u8]>::from(text))));
        let (status, headers, len, mut body) = match answer {
            Answer::Empty(status, headers) => (status, headers, 0, text("".into())),
            Answer::Json(json, headers) => {
                let json = json.to_string();
                (200, headers, json.len() as u64, text(json.into()))
            }
            Answer::Text(body) => (200, String::new(), body.len() as u64, text(body)),
            Answer::Page => (200, HTML.into(), PAGE_LEN, page()),
            Answer::Content(Stored { len, .. })
                if request.range().is_some_and(|range| range.start >= len) =>
            {
                (416, format!("Content-Range: bytes */{len}\r\n"), 0, text("".into()))
            }
            Answer::Content(Stored { path, len, sha256 }) => {
                let asked = request.range().filter(|_| !matches!(fault, Some(Fault::IgnoreRange)));
                let shift = u64::from(matches!(fault, Some(Fault::WrongRange)));
                let range = asked.clone().map_or(0..len, |r| r.start + shift..r.end.min(len));
                let mut headers = match &fault {
                    Some(Fault::Validators(lines)) => lines.clone(),
                    _ => format!("ETag: \"not-{}\"\r\n", &sha256[..16]),
                };
                if asked.is_some() {
                    headers += &format!(
                        "Content-Range: bytes {}-{}/{len}\r\n",
                        range.start,
                        range.end - 1
                    );
                }
                let (status, range) = match fault {
                    Some(Fault::WholeFileAsRange { .. }) => (200, 0..len),
                    Some(Fault::RangeAs200) => (200, range),
                    _ => (if asked.is_some() { 206 } else { 200 }, range),
                };
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(range.start))?;
                match fault {
                    Some(Fault::PageAsRange) => {
                        (status, headers + HTML, range.end - range.start, page())
                    }
                    _ => (status, headers, range.end - range.start, Body::File(file)),
                }
            }
        };
        let length = match fault {
            Some(Fault::WholeFileAsRange { has_length: false }) => "Connection: close".into(),
            _ => format!("Content-Length: {len}"),
        };
        to.write_all(format!("HTTP/1.1 {status} Mock\r\n{headers}{length}\r\n\r\n").as_bytes())?;
        let sent = match fault {
            _ if request.method == "HEAD" => return Ok(()),
            Some(Fault::DropAfter(count) | Fault::StallAfter(count)) => count.min(len),
            _ => len,
        };
        let flips = matches!(fault, Some(Fault::FlipLastByte)) && sent > 0;
        if request.is_for_files {
            self.send_counted(to, &mut body, sent - u64::from(flips))?;
        } else {
            body.send(to, sent - u64::from(flips))?;
        }
        if flips {
            let mut last = [0];
            body.reader().read_exact(&mut last)?;
            self.state().bytes_sent += u64::from(request.is_for_files);
            to.write_all(&[!last[0]])?;
        } else if sent < len {
            // A stall lasts until the client gives up.
            if matches!(fault, Some(Fault::StallAfter(_))) {
                to.read_exact(&mut [0])?;
            }
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }

    /// Bytes are counted before they are sent, so a client never has more than the count.
    fn send_counted(&self, to: &TcpStream, body: &mut Body, len: u64) -> io::Result<()> {
        let rate = self.state().rate_per_connection;
        let step = rate.map_or(len, |rate| (rate / 100).clamp(1, 256 << 10));
        let (start, mut sent) = (Instant::now(), 0);
        while sent < len {
            let count = step.min(len - sent);
            sent += count;
            if let Some(rate) = rate {
                let due = Duration::from_secs_f64(sent as f64 / rate as f64);
                std::thread::sleep(due.saturating_sub(start.elapsed()));
            }
            self.state().bytes_sent += count;
            body.send(to, count)?;
        }
        Ok(())
    }
}

enum Body {
    File(File),
    Other(Box<dyn Read>),
}

impl Body {
    fn reader(&mut self) -> &mut dyn Read {
        match self {
            Self::File(file) => file,
            Self::Other(reader) => reader,
        }
    }

    /// Sends the next `len` bytes.
    fn send(&mut self, mut to: &TcpStream, len: u64) -> io::Result<()> {
        // A benchmark shares its cores with the mock, which should use little of them.
        #[cfg(target_os = "linux")]
        if let Self::File(file) = self {
            let mut left = len;
            while left > 0 {
                match rustix::fs::sendfile(to, &*file, None, left.min(1 << 30) as usize) {
                    Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                    Ok(count) => left -= count as u64,
                    Err(rustix::io::Errno::INTR) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            return Ok(());
        }
        let mut part = BufReader::with_capacity(256 << 10, self.reader().take(len));
        io::copy(&mut part, &mut to).map(drop)
    }
}

impl State {
    fn commit(&self, revision: &str) -> Option<usize> {
        let by_id = (0..self.commits.len()).find(|&number| commit_id(number) == revision);
        by_id.or((revision == "main").then_some(self.commits.len() - 1))
    }

    fn answer_for_hub(&mut self, request: &Request, hub: &Hub) -> Answer {
        if request.path.contains("/old/name") {
            let location = request.path.replace("/old/name", "/user/repo");
            return Answer::Empty(307, format!("Location: {location}?{}\r\n", request.query));
        }
        if request.headers.get("authorization").is_some_and(|login| login.ends_with(EXPIRED_TOKEN))
        {
            let message = "X-Error-Message: Invalid credentials in Authorization header\r\n";
            return Answer::Empty(401, message.into());
        }
        let path = request.path.strip_prefix("/api/models").unwrap_or(&request.path);
        let Some(path) = path.strip_prefix("/user/repo") else { return error(401, "RepoNotFound") };
        let mut names = path.splitn(4, '/').skip(1);
        let [action, revision, file] =
            ["revision", "main", ""].map(|usual| names.next().unwrap_or(usual));
        let Some(number) = self.commit(revision) else { return error(404, "RevisionNotFound") };
        let (files, commit) = (&self.commits[number], commit_id(number));
        let login = self.token.as_ref().map(|token| format!("Bearer {token}"));
        let may_read = login.is_none() || login.as_ref() == request.headers.get("authorization");
        match (action, files.get(file)) {
            ("revision", _) => {
                let siblings: Vec<_> =
                    files.keys().map(|name| json!({ "rfilename": name })).collect();
                Answer::Json(
                    json!({ "id": "user/repo", "sha": commit, "siblings": siblings }),
                    String::new(),
                )
            }
            ("tree", _) => {
                let entry = |(name, file): (&String, &Stored)| {
                    let oid = if may_read { file.sha256.clone() } else { "*".repeat(64) };
                    let lfs = json!({ "oid": oid, "size": file.len, "pointerSize": 135 });
                    json!({ "type": "file", "path": name, "size": file.len, "oid": file.sha256[..40], "lfs": lfs })
                };
                let inside = files.iter().filter(|(name, _)| Path::new(name).starts_with(file));
                let all: Vec<_> = inside.map(entry).chain(self.extra_entries.clone()).collect();
                let page = request.parameter("cursor").map_or(0, |page| page.parse().unwrap());
                let Some(entries) = all.chunks(ENTRIES_PER_PAGE).nth(page) else {
                    return error(404, "EntryNotFound");
                };
                let next =
                    format!("{}{}?recursive=true&cursor={}", hub.url, request.path, page + 1);
                let has_more = (page + 1) * ENTRIES_PER_PAGE < all.len();
                let link = has_more.then(|| format!("Link: <{next}>; rel=\"next\"\r\n"));
                Answer::Json(entries.into(), link.unwrap_or_default())
            }
            _ if !may_read => error(403, "GatedRepo"),
            (_, None) => error(404, "EntryNotFound"),
            (_, Some(Stored { len, sha256, .. })) => {
                let location =
                    format!("{}/blobs/{sha256}?signature={}", hub.files_url, self.signatures.len());
                let about = format!(
                    "X-Linked-Etag: \"{sha256}\"\r\nX-Linked-Size: {len}\r\nX-Repo-Commit: {commit}"
                );
                self.signatures.push((request.clone(), 0));
                Answer::Empty(302, format!("Location: {location}\r\n{about}\r\n"))
            }
        }
    }

    fn answer_for_files(&mut self, request: &Request) -> Answer {
        if self.most_transfers.is_some_and(|most| self.transfers >= most) {
            return Answer::Empty(429, String::new());
        }
        if let Some(name) = request.path.strip_prefix("/plain/") {
            let file = self.commits.last().and_then(|files| files.get(name));
            return file.cloned().map_or(Answer::Empty(404, String::new()), Answer::Content);
        }
        let (signed_for, uses) =
            &mut self.signatures[request.parameter("signature").unwrap().parse::<usize>().unwrap()];
        *uses += 1;
        let signed_range = signed_for.range().filter(|_| !self.signs_every_range);
        if self.uses_per_signature.is_some_and(|most| *uses > most)
            || signed_range.is_some_and(|range| Some(range) != request.range())
            || self.binds_method && signed_for.method != request.method
        {
            return Answer::Empty(403, String::new());
        }
        let mut files = self.commits.iter().flat_map(BTreeMap::values);
        Answer::Content(files.find(|file| request.path.ends_with(&file.sha256)).unwrap().clone())
    }
}
