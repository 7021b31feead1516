//! Sends requests: waits for a connection, follows redirects, and sorts the replies.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::account::Account;
use super::body::BodyReader;
use super::outage::{DEFAULT_TIMEOUT, Outage};
use super::rate_limit::RateLimit;
use super::reply::{Reply, RequestError};
use super::retry::{LONGEST_ASKED_WAIT, Requests, Retry};
use super::server::Server;
use super::transport::Transport;
use super::url::Url;
use super::web_page::{SAMPLE_LEN, is_web_page};
use crate::Finding;
use crate::progress::{Event, Observer};
use crate::storage::env_var;
use crate::threads::lock;

const MOST_REDIRECTS: usize = 10;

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
    /// Each is known by its host and port.
    servers: Mutex<HashMap<String, Arc<Server>>>,
    outage: Outage<'a>,
    requests: Requests,
    rate_limit: Option<RateLimit>,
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
            servers: Mutex::default(),
            outage: Outage::new(observer, timeout),
            requests: Requests::default(),
            rate_limit: observer.rate_limit().map(RateLimit::new),
            bytes_kept: 0.into(),
            bytes_fetched: 0.into(),
            is_frugal: false.into(),
        }
    }

    /// One try. A reply that is returned is a success, a 416, or a redirect that was asked for.
    pub fn send(&self, url: &Url, request: &RequestOptions) -> Result<Reply, RequestError> {
        // A network that wants a login again shows its own page, or its own certificate.
        let server = self.server(url);
        let has_served = server.has_served.load(Relaxed);
        let mut reply = match self.follow_redirects(url, request) {
            Err(RequestError::Untrusted(cause)) if has_served => {
                return Err(RequestError::temporary(cause));
            }
            other => other?,
        };
        if (200..300).contains(&reply.status) && !request.is_head {
            let (host, content_type) = (reply.url.host(), reply.header("content-type"));
            let (host, content_type) = (host.to_owned(), content_type.map(String::from));
            let start = reply.body.peek(SAMPLE_LEN, &self.outage, &host);
            if is_web_page(content_type.as_deref(), start) {
                return Err(RequestError::WebPage { host, has_served });
            }
            server.has_served.store(true, Relaxed);
        }
        Ok(reply)
    }

    fn follow_redirects(&self, url: &Url, request: &RequestOptions) -> Result<Reply, RequestError> {
        let range = request.range.as_ref().map(|r| format!("bytes={}-{}", r.start, r.end - 1));
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut headers = vec![("accept-encoding", "identity")];
            headers.extend(range.as_deref().map(|range| ("range", range)));
            let token = self.account.authorization_for(&url).filter(|_| request.uses_token);
            let login = url.basic_authorization();
            headers.extend(token.or(login.as_deref()).map(|value| ("authorization", value)));
            let mut reply = self.exchange(request.is_head, &url, &headers)?;
            match reply.status {
                200..=299 | 416 => return Ok(reply),
                301..=303 | 307 | 308 => {}
                408 | 429 | 500.. => return Err(self.back_off(&reply)),
                _ => {
                    // The caller may send another request while it holds this reply.
                    reply.body.turn = None;
                    return Err(RequestError::Refused(reply.into()));
                }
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

    fn server(&self, url: &Url) -> Arc<Server> {
        let rate_limit = self.rate_limit.as_ref().map(|limit| limit.bytes_per_second);
        let mut servers = lock(&self.servers);
        servers.entry(url.host().into()).or_insert_with(|| Server::new(rate_limit).into()).clone()
    }

    /// The reply keeps its turn on the server's connections until it is dropped.
    fn exchange(
        &self,
        is_head: bool,
        url: &Url,
        headers: &[(&str, &str)],
    ) -> Result<Reply, RequestError> {
        let stopped = || RequestError::temporary("the request was stopped");
        let should_stop = || self.observer.is_cancelled() || self.requests.have_given_up();
        let turn = self.server(url).wait_for_turn(should_stop).ok_or_else(stopped)?;
        let pending = self.transport.send(is_head, url, headers)?;
        let reply = self.outage.wait_for(&pending, url.host(), Duration::MAX);
        let mut reply = reply.ok_or_else(stopped)??;
        turn.note_reply();
        reply.body.turn = Some(turn);
        Ok(reply)
    }

    /// The error for a reply which says that the server cannot answer now.
    fn back_off(&self, reply: &Reply) -> RequestError {
        let asked = reply.asked_wait(SystemTime::now());
        let is_busy = matches!(reply.status, 429 | 503) || asked.is_some();
        if let Some(turn) = reply.body.turn.as_ref().filter(|_| is_busy) {
            // A longer wait than we obey ends the requests, and must not hold up later ones.
            let obeyed = asked.filter(|&wait| wait <= LONGEST_ASKED_WAIT);
            turn.back_off(obeyed.unwrap_or_default().max(self.outage.next_wait()));
        }
        RequestError::Temporary(format!("the server answered {}", reply.status), asked)
    }

    /// The reply's body. A read that has to wait fails when the run is cancelled.
    pub fn body<'r>(&'r self, reply: &'r mut Reply) -> impl Read + 'r {
        let (outage, rate_limit) = (&self.outage, self.rate_limit.as_ref());
        BodyReader { body: &mut reply.body, host: reply.url.host(), outage, rate_limit }
    }

    pub(super) fn longest_request(&self) -> u64 {
        self.rate_limit.as_ref().map_or(u64::MAX, RateLimit::longest_request)
    }

    /// Tells the observer that bytes of a file have been asked for, or that `count` have arrived.
    pub(super) fn note_download(&self, count: usize) {
        if count > 0 {
            self.outage.note_success();
            self.bytes_fetched.fetch_add(count as u64, Relaxed);
        }
        self.observer.on_event(Event::Downloaded(count as u64));
    }

    /// Reading a short body to its end lets the connection be used again.
    pub fn discard(&self, mut reply: Reply) {
        let _ = io::copy(&mut self.body(&mut reply).take(16 << 10), &mut io::sink());
    }

    /// Tries until it works, waiting longer each time. The error is about `subject`.
    pub fn with_retries<T>(
        &self,
        subject: &Path,
        attempt: impl FnMut() -> Result<T, RequestError>,
    ) -> Result<T, Finding> {
        Retry::new(subject, &*self.account, &self.outage, &self.requests).run(attempt)
    }
}
