//! Keeps all connections together under a number of bytes a second.

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::threads::lock;

/// A sleep that was too long is made up for, but a pause earns no burst.
const MOST_CATCHING_UP: Duration = Duration::from_millis(50);

pub(super) struct RateLimit {
    pub bytes_per_second: NonZeroU64,
    /// When all the bytes so far will have had their time.
    paid_until: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(bytes_per_second: NonZeroU64) -> Self {
        Self { bytes_per_second, paid_until: Mutex::new(Instant::now()) }
    }

    /// A server sends at full speed until the system's buffers are full, however slowly we read.
    /// So only short requests keep the line free.
    pub fn longest_request(&self) -> u64 {
        (self.bytes_per_second.get() / 4).max(64 << 10)
    }

    pub fn longest_read(&self) -> usize {
        (self.bytes_per_second.get() / 20).clamp(1, 1 << 30) as usize
    }

    /// Counts bytes that have been read, and says when their reader may go on.
    pub fn count(&self, bytes: usize, now: Instant) -> Instant {
        let mut paid_until = lock(&self.paid_until);
        let earliest = now.checked_sub(MOST_CATCHING_UP).unwrap_or(now);
        let seconds = bytes as f64 / self.bytes_per_second.get() as f64;
        *paid_until = earliest.max(*paid_until) + Duration::from_secs_f64(seconds);
        *paid_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_share_the_rate_and_a_pause_earns_no_burst() {
        let limit = RateLimit::new(NonZeroU64::new(1000).unwrap());
        let now = Instant::now() + Duration::from_secs(3600);
        let waits = [550, 500, 1000].map(|bytes| (limit.count(bytes, now) - now).as_millis());
        assert_eq!(waits, [500, 1000, 2000]);
    }
}
