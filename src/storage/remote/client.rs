//! Sends requests: follows redirects, and has the one loop that tries again after a failure.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::reply::{BodyReader, Reply, RequestError, wait_for};
use super::transport::Transport;
use super::url::Url;
use crate::display::Escaped;
use crate::progress::{Event, Observer, stop_if_cancelled};
use crate::storage::env_var;
use crate::{Code, Finding};

const MOST_REDIRECTS: usize = 10;
const MOST_TRIES: u32 = 9;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

/// The user's account with a service: who may have its token, and what a refusal means for it.
pub(crate) trait Account: Send + Sync {
    /// The value of the `Authorization` header, if this server may have the token.
    fn authorization_for(&self, url: &Url) -> Option<&str>;
    /// Whether a redirect leads to a file's bytes. Any other only hands the same request on, and
    /// then the next server may get the token too, if the request `uses_token`.
    fn follow(&self, redirect: &Reply, to: &Url, uses_token: bool) -> bool;
    /// Hides the token in text from a server, which may repeat what it was sent.
    fn without_token(&self, text: &str) -> String;
    fn refusal(&self, subject: &Path, reply: &Reply) -> Finding;
    /// The reason why a second signed address was refused, if a third would be refused too.
    fn lasting_refusal(&self, file: &Path, len: u64, reply: &Reply) -> Option<Finding>;
}

#[derive(Clone, Default)]
pub(crate) struct RequestOptions {
    pub is_head: bool,
    pub range: Option<Range<u64>>,
    /// Sends the token, as long as the request stays on servers that may have it.
    pub uses_token: bool,
    /// Returns a redirect that leads to a file's bytes, instead of following it.
    pub only_locates: bool,
}

pub(crate) struct Client<'a> {
    observer: &'a dyn Observer,
    transport: Transport,
    pub(super) account: Box<dyn Account>,
    first_wait: Duration,
    has_had_a_reply: AtomicBool,
    /// How many bytes of files' starts are being kept.
    pub(super) bytes_kept: AtomicU64,
    /// How many bytes of files have arrived.
    pub bytes_fetched: AtomicU64,
    /// Whether a header is fetched in short steps, which takes more requests and wastes fewer bytes.
    pub is_frugal: AtomicBool,
}

impl<'a> Client<'a> {
    pub fn new(account: Box<dyn Account>, observer: &'a dyn Observer) -> Self {
        let seconds = env_var("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.trim().parse().ok());
        let timeout = seconds.filter(|seconds| (1..=86_400).contains(seconds));
        let timeout = timeout.map_or(DEFAULT_TIMEOUT, Duration::from_secs);
        Self {
            observer,
            transport: Transport::new(timeout),
            account,
            first_wait: timeout.min(DEFAULT_TIMEOUT) / 80,
            has_had_a_reply: false.into(),
            bytes_kept: 0.into(),
            bytes_fetched: 0.into(),
            is_frugal: false.into(),
        }
    }

    /// One try. A reply that is returned is a success, a 416, or a redirect that was asked for.
    pub fn send(&self, url: &Url, request: &RequestOptions) -> Result<Reply, RequestError> {
        let range = request.range.as_ref().map(|r| format!("bytes={}-{}", r.start, r.end - 1));
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut headers = vec![("accept-encoding", "identity")];
            headers.extend(range.as_deref().map(|range| ("range", range)));
            let token = self.account.authorization_for(&url).filter(|_| request.uses_token);
            let login = url.basic_authorization();
            headers.extend(token.or(login.as_deref()).map(|value| ("authorization", value)));
            let pending = self.transport.send(request.is_head, &url, &headers)?;
            let reply = wait_for(&pending, self.observer)
                .ok_or_else(|| RequestError::temporary("the request was stopped"))??;
            self.has_had_a_reply.store(true, Relaxed);
            match reply.status {
                200..=299 | 416 => return Ok(reply),
                301..=303 | 307 | 308 => {}
                status @ (408 | 429 | 500..) => {
                    let cause = format!("the server answered {status}");
                    return Err(RequestError::Temporary(cause, reply.asked_wait()));
                }
                _ => return Err(RequestError::Refused(reply.into())),
            }
            let next = reply.header("location").and_then(|location| url.join(location));
            let next =
                next.ok_or(RequestError::Permanent("it redirects to no valid address".into()))?;
            if url.is_secure() && !next.is_secure() {
                return Err(RequestError::Permanent("it redirects from https to http".into()));
            }
            let leads_to_bytes = self.account.follow(&reply, &next, request.uses_token);
            if request.only_locates && leads_to_bytes {
                return Ok(Reply { url: next, ..reply });
            }
            self.discard(reply);
            url = next;
        }
        Err(RequestError::Permanent("it redirects in a loop".into()))
    }

    /// The reply's body. A read that has to wait fails when the run is cancelled.
    pub fn body<'r>(&'r self, reply: &'r mut Reply) -> impl Read + 'r {
        BodyReader { body: &mut reply.body, observer: self.observer }
    }

    /// Reading a short body to its end lets the connection be used again.
    pub fn discard(&self, mut reply: Reply) {
        let _ = io::copy(&mut self.body(&mut reply).take(16 << 10), &mut io::sink());
    }

    /// Tries until it works, waiting longer each time. The error is about `subject`.
    pub fn with_retries<T>(
        &self,
        subject: &Path,
        mut attempt: impl FnMut() -> Result<T, RequestError>,
    ) -> Result<T, Finding> {
        let mut tries = 0;
        let failure = |cause: &str, hint: &str| {
            let cause =
                self.account.without_token(cause.split(" (os error").next().unwrap_or_default());
            let cause = Escaped::name(cause.as_bytes());
            let message = format!("cannot fetch {}: {cause}", Escaped::path(subject));
            Finding::error(Code::Network, message).in_file(subject).hint(hint)
        };
        loop {
            stop_if_cancelled(self.observer).map_err(|e| e.principal().clone())?;
            let wait = self.first_wait * (1 << tries.min(5));
            tries += 1;
            let (cause, asked, most) = match attempt() {
                Ok(done) => return Ok(done),
                Err(RequestError::Temporary(cause, asked)) => (cause, asked, MOST_TRIES),
                Err(RequestError::Unreachable(cause)) => {
                    (cause, None, if self.has_had_a_reply.load(Relaxed) { MOST_TRIES } else { 2 })
                }
                Err(RequestError::Permanent(cause)) => {
                    return Err(failure(&cause, "check the address and the network's settings"));
                }
                Err(RequestError::Untrusted(cause)) => {
                    let hint = "if your network has its own certificate authority, set \
                                SSL_CERT_FILE to a file with its certificate";
                    return Err(failure(&cause, hint));
                }
                Err(RequestError::Refused(reply)) => {
                    return Err(self.account.refusal(subject, &reply));
                }
                Err(RequestError::Diagnosed(finding)) => return Err(*finding),
            };
            if self.observer.is_cancelled() {
                continue;
            }
            if tries >= most {
                let problem = failure(&cause, "check the connection, then run the command again");
                return Err(problem.detail(format!("tried {tries} times")));
            } else if let Some(long) = asked.filter(|wait| wait.as_secs() >= 5) {
                let warning = failure(&cause, "let it wait, or stop it and run it again later");
                let warning = warning.detail(format!("waiting {} s, as it asks", long.as_secs()));
                self.observer.on_event(Event::Warning(&warning.into_warning()));
            }
            let until = Instant::now() + asked.unwrap_or(wait);
            while let Some(left) = until.checked_duration_since(Instant::now())
                && !self.observer.is_cancelled()
            {
                std::thread::sleep(left.min(Duration::from_millis(100)));
            }
        }
    }
}
