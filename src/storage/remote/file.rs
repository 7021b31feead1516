//! One file on a server, read by ranges. Every byte of a file that any verb fetches comes through here.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use twox_hash::XxHash3_128;

use super::client::{Client, RequestOptions};
use super::reply::{Reply, RequestError};
use super::url::{Url, encode};
use super::validators::Validators;
use crate::storage::{OnPart, Source};
use crate::threads::lock;
use crate::{Code, Finding};

const FIRST_FETCH: u64 = 64 << 10;
/// The most bytes of headers that are kept, over all files. Others are fetched for each read.
const MOST_KEPT: u64 = 256 << 20;

/// A listing makes one of these for each of its files, so it is kept small.
pub(crate) struct RemoteFile {
    pub path: Arc<Path>,
    pub len: u64,
    pub sha256: Option<[u8; 32]>,
    /// Equal from one run to the next only if the content is.
    pub version: i128,
    server: Server,
    /// A file on this machine that should have the same bytes, and is read in place of the server.
    pub stored_copy: Option<Box<Path>>,
    /// Whether that copy has turned out to be bad, so that the server is read after all.
    pub skips_copy: AtomicBool,
    /// The first bytes of the file, which hold its header.
    start: Mutex<Vec<u8>>,
}

enum Server {
    /// The server redirects to a signed address, which serves the bytes for a limited time.
    Signing(Arc<ServedFolder>, Mutex<Signed>),
    /// Any other server, with the validators of its first reply.
    Plain(Box<Url>, Box<Validators>),
    /// No server may be asked, so the stored copy is all that there is.
    None,
}

/// A folder whose content never changes, such as one commit of a repository.
pub(crate) struct ServedFolder {
    /// The path that its files are mounted under.
    pub root: PathBuf,
    /// The address that its files are served under.
    pub url: Url,
}

impl ServedFolder {
    fn url_of(&self, path: &Path) -> Url {
        let in_repo = path.strip_prefix(&self.root).unwrap_or(path);
        let names: Vec<_> = in_repo.iter().map(|name| encode(&name.to_string_lossy())).collect();
        self.url.below(&names.join("/"))
    }
}

#[derive(Default)]
struct Signed {
    url: Option<Box<Url>>,
    has_been_refused: bool,
}

fn version_of(identity: &[u8]) -> i128 {
    XxHash3_128::oneshot(identity) as i128
}

impl RemoteFile {
    fn new(
        path: PathBuf,
        len: u64,
        sha256: Option<[u8; 32]>,
        version: i128,
        server: Server,
    ) -> Self {
        let (stored_copy, skips_copy, start) = Default::default();
        Self { path: path.into(), len, sha256, version, server, stored_copy, skips_copy, start }
    }

    pub fn in_folder(
        folder: &Arc<ServedFolder>,
        way: &str,
        len: u64,
        sha256: Option<[u8; 32]>,
    ) -> Self {
        let path = folder.root.join(way);
        let version = match &sha256 {
            Some(sha256) => version_of(sha256),
            // The content at this address never changes.
            None => version_of(folder.url_of(&path).path().as_bytes()),
        };
        let server = Server::Signing(folder.clone(), Mutex::default());
        Self::new(path, len, sha256, version, server)
    }

    /// A file of a local store, which knows it by this checksum.
    pub fn in_store(path: PathBuf, copy: PathBuf, len: u64, sha256: [u8; 32]) -> Self {
        Self::new(path, len, Some(sha256), version_of(&sha256), Server::None)
            .with_stored_copy(Some(copy))
    }

    pub fn with_stored_copy(self, copy: Option<PathBuf>) -> Self {
        Self { stored_copy: copy.map(Into::into), ..self }
    }

    pub fn without_server(self) -> Self {
        Self { server: Server::None, ..self }
    }

    pub fn has_server(&self) -> bool {
        !matches!(self.server, Server::None)
    }

    /// Asks the server for the file's length and version.
    pub fn at(client: &Client<'_>, url: &Url) -> Result<Self, Finding> {
        let (path, range) = (url.public(), 0..FIRST_FETCH);
        let request = RequestOptions { range: Some(range.clone()), ..RequestOptions::default() };
        let (len, validators, start) = client.with_retries(&path, || {
            let mut reply = client.send(url, &request).map_err(|error| match error {
                RequestError::WebPage { .. } => RequestError::Diagnosed(web_page(&path).into()),
                other => other,
            })?;
            let (validators, mut start) = (Validators::of(&reply), Vec::new());
            let (expected, len) = match reply.status {
                416 => return Ok((0, validators, start)),
                _ if reply.is_partial() => Some(check_range(&reply, &range)?).unzip(),
                _ => (None, None),
            };
            let (host, limit) = (reply.url.host().to_owned(), FIRST_FETCH + 1);
            let mut body = client.body(&mut reply).take(limit);
            body.read_to_end(&mut start).map_err(RequestError::temporary)?;
            if expected.is_some_and(|count| start.len() as u64 > count) {
                return Err(wrong_range(&host));
            }
            // A short file, or an error page, may come whole.
            match len.or((start.len() as u64 <= FIRST_FETCH).then_some(start.len() as u64)) {
                Some(len) => Ok((len, validators, start)),
                None => Err(RequestError::Diagnosed(no_ranges(&path, &host).into())),
            }
        })?;
        // With nothing to tell versions apart, no two runs may count on having the same.
        let identity = validators.identity().unwrap_or_else(|| format!("{:?}", SystemTime::now()));
        let version = version_of(format!("{identity} {}", path.display()).as_bytes());
        let server = Server::Plain(url.clone().into(), validators.into());
        client.bytes_fetched.fetch_add(start.len() as u64, Relaxed);
        let has_room = client.bytes_kept.fetch_add(start.len() as u64, Relaxed) < MOST_KEPT;
        let start = Mutex::new(if has_room { start } else { Vec::new() });
        Ok(Self { start, ..Self::new(path, len, None, version, server) })
    }

    pub fn url(&self) -> Option<Url> {
        match &self.server {
            Server::Signing(folder, _) => Some(folder.url_of(&self.path)),
            Server::Plain(url, _) => Some(Url::clone(url)),
            Server::None => None,
        }
    }

    pub fn may_change_unnoticed(&self) -> bool {
        matches!(&self.server, Server::Plain(_, validators) if validators.are_absent())
    }

    pub fn forget_start(&self, client: &Client<'_>) {
        client.bytes_kept.fetch_sub(std::mem::take(&mut *lock(&self.start)).len() as u64, Relaxed);
    }

    /// Whatever arrives counts, so a connection that drops or stalls costs no byte twice.
    fn fetch(
        &self,
        client: &Client<'_>,
        mut offset: u64,
        mut into: &mut [u8],
        on_part: OnPart<'_>,
    ) -> io::Result<()> {
        while !into.is_empty() {
            let len = client.longest_request().min(into.len() as u64) as usize;
            client.note_download(0);
            let attempt = || self.try_to_fetch(client, offset, &mut into[..len], on_part);
            let count = client.with_retries(&self.path, attempt).map_err(Finding::into_io)?;
            (offset, into) = (offset + count as u64, &mut into[count..]);
        }
        Ok(())
    }

    /// Returns how many bytes the reply gave. After an error, `on_part` has seen none.
    fn try_to_fetch(
        &self,
        client: &Client<'_>,
        offset: u64,
        into: &mut [u8],
        on_part: OnPart<'_>,
    ) -> Result<usize, RequestError> {
        let range = offset..offset + into.len() as u64;
        let mut reply = self.request(client, range.clone())?;
        let host = reply.url.host();
        let (count, len) = match reply.status {
            _ if reply.is_partial() => check_range(&reply, &range)?,
            200 if range == (0..self.len) => {
                let len = reply.header("content-length").and_then(|len| len.parse().ok());
                (self.len, len.unwrap_or(self.len))
            }
            416 => (0, 0),
            // A cache may do this once, for a file that it does not have yet.
            _ => return Err(RequestError::WrongAnswer(format!("{host} ignores ranges"))),
        };
        let is_another = match &self.server {
            Server::Plain(_, first) => !first.are_confirmed_by(&Validators::of(&reply)),
            Server::Signing(..) | Server::None => false,
        };
        if len != self.len || is_another {
            let problem =
                Finding::about(&self.path, Code::InputChanged, "has changed on the server");
            return Err(RequestError::Diagnosed(problem.hint("run the command again").into()));
        }
        // Such a body may be the whole file, and only its end can show that it is the range.
        let is_unproven = reply.status == 200 && reply.header("content-length").is_none();
        let mut filled = 0;
        while filled < count as usize {
            match client.body(&mut reply).read(&mut into[filled..count as usize]) {
                Ok(read @ 1..) if is_unproven => filled += read,
                Ok(read @ 1..) => {
                    on_part(&into[filled..filled + read]);
                    filled += read;
                    client.note_download(read);
                }
                _ if filled > 0 && !is_unproven => return Ok(filled),
                Ok(_) => return Err(RequestError::temporary("the connection was closed")),
                Err(error) => return Err(RequestError::temporary(error)),
            }
        }
        if is_unproven {
            if !matches!(client.body(&mut reply).read(&mut [0]), Ok(0)) {
                return Err(wrong_range(reply.url.host()));
            }
            on_part(&into[..filled]);
            client.note_download(filled);
        }
        client.discard(reply);
        Ok(filled)
    }

    fn request(&self, client: &Client<'_>, range: Range<u64>) -> Result<Reply, RequestError> {
        let request = RequestOptions { range: Some(range), ..RequestOptions::default() };
        let own_url = self.url().ok_or(RequestError::Permanent("it has no server".into()))?;
        let Server::Signing(_, signed) = &self.server else {
            return client.send(&own_url, &request);
        };
        let url = {
            let mut signed = lock(signed);
            match &signed.url {
                Some(url) => url.clone(),
                None => {
                    // A range here would bind the signature to it. A signature for HEAD spares
                    // the body, but a server may refuse it for GET.
                    let locate = RequestOptions {
                        is_head: !signed.has_been_refused,
                        range: None,
                        uses_token: true,
                        only_locates: true,
                    };
                    signed.url.insert(client.send(&own_url, &locate)?.url.into()).clone()
                }
            }
        };
        match client.send(&url, &RequestOptions { uses_token: true, ..request }) {
            Err(RequestError::Refused(reply)) if *url != own_url => {
                let mut signed = lock(signed);
                if signed.has_been_refused
                    && let Some(problem) =
                        client.account.lasting_refusal(&self.path, self.len, &reply)
                {
                    return Err(RequestError::Diagnosed(problem.into()));
                }
                if signed.url.as_ref() == Some(&url) {
                    *signed = Signed { url: None, has_been_refused: true };
                }
                Err(RequestError::WrongAnswer(reply.summary()))
            }
            // A network's login may have answered in the Hub's place, with the address of its page.
            Err(RequestError::WebPage { host, has_served }) => {
                lock(signed).url.take_if(|known| *known == url);
                let has_served = has_served || client.bytes_fetched.load(Relaxed) > 0;
                Err(RequestError::WebPage { host, has_served })
            }
            // The Hub may know of another server by now.
            Err(error @ (RequestError::Unreachable(_) | RequestError::Silent)) => {
                lock(signed).url.take_if(|known| *known == url);
                Err(error)
            }
            other => other,
        }
    }
}

/// How many of the bytes that were asked for a partial reply has, and the length of the whole file.
fn check_range(reply: &Reply, asked: &Range<u64>) -> Result<(u64, u64), RequestError> {
    let host = reply.url.host();
    let parse = || {
        let (span, len) = reply.header("content-range")?.strip_prefix("bytes ")?.split_once('/')?;
        let (first, last) = span.split_once('-')?;
        let [first, last, len] = [first, last, len].map(|number| number.parse::<u64>().ok());
        let is_right = first? == asked.start && asked.contains(&last?) && last? < len?;
        is_right.then(|| Some((last? + 1 - asked.start, len?)))?
    };
    if reply.header("content-encoding").is_some_and(|encoding| encoding != "identity") {
        return Err(RequestError::Permanent(format!("{host} compresses what it sends")));
    }
    // A body of another length than the range may well be the whole file.
    let body_len = reply.header("content-length").and_then(|len| len.parse::<u64>().ok());
    parse()
        .filter(|&(count, _)| body_len.is_none_or(|len| len == count))
        .ok_or_else(|| wrong_range(host))
}

fn wrong_range(host: &str) -> RequestError {
    RequestError::WrongAnswer(format!("{host} sends the wrong range"))
}

fn web_page(path: &Path) -> Finding {
    let hint = if path.iter().any(|name| name == "blob") {
        "use the address of the file itself, which has /resolve/ or /raw/ and not /blob/"
    } else {
        "use the address of the file itself; log in first if the site or your network asks for that"
    };
    Finding::about(path, Code::NotGguf, "is a web page (HTML), and not a file").hint(hint)
}

fn no_ranges(path: &Path, host: &str) -> Finding {
    Finding::about(path, Code::Network, format!("cannot be read in parts: {host} ignores ranges"))
        .hint("download it, for example with `curl -LO`, and give the local file")
}

pub(crate) struct RemoteSource<'a> {
    pub client: &'a Client<'a>,
    pub file: Arc<RemoteFile>,
    pub keeps_start: bool,
}

impl Source for RemoteSource<'_> {
    fn len(&self) -> u64 {
        self.file.len
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_in_parts(offset, into, &mut |_| {})
    }

    fn read_in_parts(&self, offset: u64, into: &mut [u8], on_part: OnPart<'_>) -> io::Result<()> {
        let Self { client, file, .. } = self;
        let end = offset.checked_add(into.len() as u64).filter(|&end| end <= file.len);
        let end = end.ok_or(ErrorKind::UnexpectedEof)?;
        let mut start = lock(&file.start);
        let had = start.len() as u64;
        if self.keeps_start && had < end && client.bytes_kept.load(Relaxed) < MOST_KEPT {
            // Few requests, and never much more than the header.
            let step = if client.is_frugal.load(Relaxed) { 512 << 10 } else { had.max(4 << 20) };
            let ahead = (had * 16).min(had + step).max(FIRST_FETCH);
            let mut more = vec![0; (ahead.max(end).min(file.len) - had) as usize];
            file.fetch(client, had, &mut more, &mut |_| {})?;
            client.bytes_kept.fetch_add(more.len() as u64, Relaxed);
            start.reserve_exact(more.len());
            start.extend(more);
        }
        let known = start.get(offset.min(start.len() as u64) as usize..).unwrap_or_default();
        let (here, rest) = into.split_at_mut(known.len().min(into.len()));
        here.copy_from_slice(&known[..here.len()]);
        drop(start);
        on_part(here);
        file.fetch(client, offset + here.len() as u64, rest, on_part)
    }
}
