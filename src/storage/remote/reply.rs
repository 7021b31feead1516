//! What comes back from one request: a reply, or the reason why it failed.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::body::Body;
use super::url::Url;
use crate::Finding;

/// The Hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(330);

pub(super) struct Reply {
    pub url: Url,
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Body,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.trim())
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
pub(super) enum RequestError {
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
