//! What comes back from one request: a reply with its body, or the reason why it failed.

use std::sync::mpsc::Receiver;
use std::time::{Duration, SystemTime};

use super::body::Body;
use super::url::Url;
use crate::Finding;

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
    pub fn asked_wait(&self, now: SystemTime) -> Option<Duration> {
        let wait = self.until_quota_is_renewed().max(self.retry_after(now))?;
        Some(wait.min(Duration::from_secs(u32::MAX.into())) + Duration::from_millis(200))
    }

    /// The Hub's `RateLimit` has, for each quota, what remains of it and the seconds to its renewal.
    fn until_quota_is_renewed(&self) -> Option<Duration> {
        let until_renewed = |quota: &str| {
            let field = |name: &str| {
                quota.split(';').find_map(|field| field.trim().strip_prefix(name)?.parse().ok())
            };
            field("t=").filter(|_| field("r=") == Some(0)).map(Duration::from_secs)
        };
        self.header("ratelimit")?.split(',').filter_map(until_renewed).max()
    }

    fn retry_after(&self, now: SystemTime) -> Option<Duration> {
        if let Ok(seconds) = self.header("retry-after")?.parse::<f64>() {
            return Duration::try_from_secs_f64(seconds.clamp(0.0, u32::MAX.into())).ok();
        }
        let date = |name| httpdate::parse_http_date(self.header(name)?).ok();
        // The date is by the server's clock, and ours may be wrong.
        Some(date("retry-after")?.duration_since(date("date").unwrap_or(now)).unwrap_or_default())
    }
}

/// A reply that has not arrived yet.
pub(super) type PendingReply = Receiver<Result<Reply, RequestError>>;

/// Why one try of a request failed.
pub(crate) enum RequestError {
    /// The line or the server is down for now. The duration is the wait that the server asked for.
    Temporary(String, Option<Duration>),
    /// No reply came in time.
    #[cfg_attr(not(feature = "network"), allow(dead_code))]
    Silent,
    /// The server works, but did not give what was asked for. A few more tries may cure that.
    WrongAnswer(String),
    /// A web page came instead. That may pass if the server has given true answers before.
    WebPage { host: String, has_served: bool },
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_in_each_of_its_forms() {
        let now = httpdate::parse_http_date("Mon, 05 Jan 2026 10:00:00 GMT").unwrap();
        for (headers, seconds) in [
            ("retry-after: 3600", Some(3600)),
            ("retry-after: 1.5", Some(1)),
            ("retry-after: 99999999999999999999999", Some(u32::MAX.into())),
            ("retry-after: Mon, 05 Jan 2026 10:02:00 GMT", Some(120)),
            ("retry-after: Monday, 05-Jan-26 09:00:00 GMT", Some(0)),
            (
                "retry-after: Mon Jan  5 08:00:30 2026\ndate: Mon, 05 Jan 2026 08:00:00 GMT",
                Some(30),
            ),
            ("retry-after: soon", None),
            ("retry-after: NaN", None),
            ("ratelimit: \"api\";r=7;t=10, \"resolvers\";r=0;t=280\nretry-after: 5", Some(280)),
            ("ratelimit: \"api\";r=7;t=10", None),
        ] {
            let pairs = headers.lines().filter_map(|line| line.split_once(": "));
            let reply = Reply {
                url: Url::parse("http://host").unwrap(),
                status: 429,
                headers: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
                body: Body::of(std::io::empty()).0,
            };
            assert_eq!(reply.asked_wait(now).map(|wait| wait.as_secs()), seconds, "{headers}");
        }
    }
}
