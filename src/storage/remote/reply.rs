//! What comes back from one request: a reply, or the reason why it failed.

use std::io::{self, Read};
use std::time::Duration;

use super::url::Url;
use crate::Finding;

/// The Hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(330);

pub(super) struct Reply {
    pub url: Url,
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Box<dyn Read>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.trim())
    }

    /// Reading a short body to its end lets the connection be used again.
    pub fn discard(self) {
        let _ = io::copy(&mut self.body.take(16 << 10), &mut io::sink());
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

/// Why one try of a request failed.
pub(super) enum RequestError {
    /// Another try may work. The duration is the wait that the server asked for.
    Temporary(String, Option<Duration>),
    /// No connection was made. That is worth waiting for only if the network has worked before.
    #[cfg_attr(not(feature = "network"), allow(dead_code))]
    Unreachable(String),
    /// Another try would fail in the same way.
    Permanent(String),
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
