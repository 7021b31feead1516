//! What comes back from one request: a reply with its body, or the reason why it failed.
//!
//! A read from a stalled connection cannot be interrupted. So a thread of the connection's own
//! receives the body, and the run can stop without waiting for it.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use super::url::Url;
use crate::Finding;
use crate::progress::Observer;

/// The Hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(330);

pub(crate) struct Reply {
    pub url: Url,
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub(super) body: Body,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.trim())
    }

    /// Who answered what, for a message.
    pub fn summary(&self) -> String {
        format!("{} answered {}", self.url.host(), self.status)
    }

    /// Whether it holds a range of a file. ModelScope says so by the header alone, with status 200.
    pub fn is_partial(&self) -> bool {
        self.status == 206 || self.status == 200 && self.header("content-range").is_some()
    }

    /// How long the server asks us to wait before the next try.
    pub fn asked_wait(&self) -> Option<Duration> {
        let field = |name: &str| {
            let mut fields = self.header("ratelimit")?.split([';', ',']);
            fields.find_map(|field| field.trim().strip_prefix(name)?.parse().ok())
        };
        let until_reset = field("t=").filter(|_| field("r=") == Some(0));
        let seconds: u64 = until_reset.or_else(|| self.header("retry-after")?.parse().ok())?;
        Some(Duration::from_secs(seconds).min(LONGEST_WAIT) + Duration::from_millis(200))
    }
}

/// A reply that has not arrived yet.
pub(super) type PendingReply = Receiver<Result<Reply, RequestError>>;

/// Why one try of a request failed.
pub(crate) enum RequestError {
    /// Another try may work. The duration is the wait that the server asked for.
    Temporary(String, Option<Duration>),
    /// No connection was made. That is worth waiting for only if the network has worked before.
    #[cfg_attr(not(feature = "network"), allow(dead_code))]
    Unreachable(String),
    /// Another try would fail in the same way.
    Permanent(String),
    /// The server's certificate was not accepted.
    #[cfg_attr(not(feature = "network"), allow(dead_code))]
    Untrusted(String),
    /// The server answered with a status that refuses the request.
    Refused(Box<Reply>),
    /// The failure is permanent, and this finding explains it to the user.
    Diagnosed(Box<Finding>),
}

impl RequestError {
    pub fn temporary(cause: impl ToString) -> Self {
        Self::Temporary(cause.to_string(), None)
    }
}

const BLOCK_LEN: usize = 128 << 10;
const BLOCKS_AHEAD: usize = 2;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// `None` if the run has been cancelled, or the sender is gone.
pub(super) fn wait_for<T>(receiver: &Receiver<T>, observer: &dyn Observer) -> Option<T> {
    loop {
        match receiver.recv_timeout(CHECK_INTERVAL) {
            Ok(value) => return Some(value),
            Err(RecvTimeoutError::Timeout) if !observer.is_cancelled() => {}
            Err(_) => return None,
        }
    }
}

pub(super) struct Body {
    /// An empty block marks the end, so that a body which breaks off cannot pass for a whole one.
    blocks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    has_ended: bool,
}

#[cfg_attr(not(feature = "network"), allow(dead_code))]
impl Body {
    /// Also returns the work of the thread that receives it. That ends when `source` ends or fails,
    /// or when the body has been dropped.
    pub fn of(mut source: impl Read) -> (Self, impl FnOnce()) {
        let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
        let receive = move || {
            let mut buffer = vec![0; BLOCK_LEN];
            loop {
                let block = match source.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|count| buffer[..count].to_vec()),
                };
                let has_more = block.as_ref().is_ok_and(|block| !block.is_empty());
                if sender.send(block).is_err() || !has_more {
                    return;
                }
            }
        };
        (Self { blocks, current: Cursor::default(), has_ended: false }, receive)
    }
}

pub(super) struct BodyReader<'r> {
    pub body: &'r mut Body,
    pub observer: &'r dyn Observer,
}

impl Read for BodyReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Body { blocks, current, has_ended } = self.body;
        if !*has_ended && current.position() == current.get_ref().len() as u64 {
            let block =
                wait_for(blocks, self.observer).ok_or(io::ErrorKind::ConnectionAborted)??;
            *has_ended = block.is_empty();
            *current = Cursor::new(block);
        }
        current.read(into)
    }
}
