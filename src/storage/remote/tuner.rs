//! Chooses the number of connections to a server, by trial.
//!
//! A trial doubles or halves the number. More connections stay if the rate has grown, and fewer stay
//! if it has not fallen. After a trial that fails there is a rest, and the next goes the other way.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

/// A download of a few seconds has no time to grow, so the number starts high.
const AT_FIRST: usize = 16;
const FEWEST: usize = 4;
/// With two, one connection has bytes to read while the other waits for its reply.
const UNDER_RATE_LIMIT: usize = 2;
pub(super) const MOST_CONNECTIONS: usize = 64;

const WORTHWHILE_GAIN: f64 = 1.15;
const HARMLESS_LOSS: f64 = 0.95;
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(32);
/// Bytes arrive in blocks, so a rate is known only after this many on each connection.
const FEWEST_BYTES: u64 = 64 << 10;
const LONGEST_SAMPLE: Duration = Duration::from_secs(4);

/// How the connections are used at one moment.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub in_use: usize,
    pub has_queue: bool,
}

/// The time over which one rate is measured.
struct Sample {
    start: Instant,
    bytes: u64,
    most_in_use: usize,
    had_queue: bool,
}

impl Sample {
    fn starting_at(start: Instant) -> Self {
        Self { start, bytes: 0, most_in_use: 0, had_queue: false }
    }
}

/// What held before the trial that is running.
struct Before {
    connections: usize,
    rate: f64,
}

pub(super) struct Tuner {
    connections: usize,
    rate_limit: Option<NonZeroU64>,
    /// How long the server usually takes to reply.
    latency: Duration,
    last_arrival: Option<Instant>,
    sample: Sample,
    trial: Option<Before>,
    tries_more: bool,
    rest: Duration,
}

impl Tuner {
    pub fn new(rate_limit: Option<NonZeroU64>, now: Instant) -> Self {
        Self {
            connections: if rate_limit.is_some() { UNDER_RATE_LIMIT } else { AT_FIRST },
            rate_limit,
            latency: Duration::ZERO,
            last_arrival: None,
            sample: Sample::starting_at(now),
            trial: None,
            tries_more: true,
            rest: FIRST_REST,
        }
    }

    pub fn connections(&self) -> usize {
        self.connections
    }

    pub fn note_reply(&mut self, latency: Duration) {
        self.latency = (self.latency * 7 + latency) / 8;
    }

    /// A new connection needs several round trips to reach its speed.
    fn time_to_settle(&self) -> Duration {
        (self.latency * 6).clamp(Duration::from_millis(100), LONGEST_SAMPLE / 2)
    }

    /// The server has said that it gets too many requests.
    pub fn back_off(&mut self, now: Instant) {
        self.connections = (self.connections / 2).max(1);
        (self.trial, self.tries_more) = (None, true);
        self.take_rest(now);
    }

    fn take_rest(&mut self, now: Instant) {
        self.sample = Sample::starting_at(now + self.rest);
        self.rest = (self.rest * 2).min(LONGEST_REST);
    }

    pub fn note_bytes(&mut self, bytes: usize, load: Load, now: Instant) {
        let last_arrival = self.last_arrival.replace(now);
        let was_idle = last_arrival.is_none_or(|last| now - last > LONGEST_SAMPLE / 2);
        // After a halving, the requests that were running still have to end.
        if was_idle || load.in_use > self.connections {
            self.sample = Sample::starting_at(self.sample.start.max(now + self.time_to_settle()));
        }
        let Some(elapsed) = now.checked_duration_since(self.sample.start) else { return };
        self.sample.bytes += bytes as u64;
        self.sample.most_in_use = self.sample.most_in_use.max(load.in_use);
        self.sample.had_queue |= load.has_queue;
        let has_enough = self.sample.bytes >= FEWEST_BYTES * self.connections as u64;
        if elapsed >= LONGEST_SAMPLE || has_enough && elapsed >= self.time_to_settle() * 2 {
            self.judge(self.sample.bytes as f64 / elapsed.as_secs_f64(), now);
        }
    }

    fn judge(&mut self, rate: f64, now: Instant) {
        let Some(before) = self.trial.take() else {
            if self.next_number(rate).is_none() {
                self.tries_more = !self.tries_more;
            }
            if !self.begin_trial(rate, now) {
                self.tries_more = true;
                self.sample = Sample::starting_at(now);
            }
            return;
        };
        let needed = if self.tries_more { WORTHWHILE_GAIN } else { HARMLESS_LOSS };
        if rate < before.rate * needed {
            self.connections = before.connections;
        } else if self.begin_trial(rate, now) {
            return;
        }
        self.tries_more = !self.tries_more;
        self.take_rest(now);
    }

    fn begin_trial(&mut self, rate: f64, now: Instant) -> bool {
        let Some(number) = self.next_number(rate) else { return false };
        self.trial = Some(Before { connections: self.connections, rate });
        self.connections = number;
        self.sample = Sample::starting_at(now + self.time_to_settle());
        true
    }

    /// `None` if a trial in the present direction would show nothing.
    fn next_number(&self, rate: f64) -> Option<usize> {
        if self.tries_more {
            let is_at_limit =
                self.rate_limit.is_some_and(|limit| rate * WORTHWHILE_GAIN > limit.get() as f64);
            let more = self.connections * 2;
            (self.sample.had_queue && !is_at_limit && more <= MOST_CONNECTIONS).then_some(more)
        } else {
            let fewest = if self.rate_limit.is_some() { UNDER_RATE_LIMIT } else { FEWEST };
            let fewer = self.connections / 2;
            (fewer >= fewest && self.sample.most_in_use > fewer).then_some(fewer)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1_000_000;

    /// A download on a made-up clock.
    struct Download {
        tuner: Tuner,
        now: Instant,
        threads: usize,
    }

    impl Download {
        fn new(threads: usize, rate_limit: usize) -> Self {
            let now = Instant::now();
            Self { tuner: Tuner::new(NonZeroU64::new(rate_limit as u64), now), now, threads }
        }

        /// Returns the mean number of connections in use.
        fn run(&mut self, seconds: usize, per_connection: usize, line: usize) -> usize {
            let mut sum = 0;
            for _ in 0..seconds * 100 {
                let in_use = self.tuner.connections().min(self.threads);
                let load = Load { in_use, has_queue: in_use < self.threads };
                self.now += Duration::from_millis(10);
                self.tuner.note_bytes((in_use * per_connection).min(line) / 100, load, self.now);
                sum += in_use;
            }
            (sum + seconds * 50) / (seconds * 100)
        }
    }

    #[test]
    fn connections_grow_at_once_where_each_is_limited() {
        let mut download = Download::new(24, 0);
        assert!(download.run(1, 5 * MB, usize::MAX) >= 20);
        assert_eq!(download.run(600, 5 * MB, usize::MAX), 24);
    }

    #[test]
    fn a_full_line_gets_few_connections_until_that_changes() {
        let mut download = Download::new(24, 0);
        download.run(5, 100 * MB, 100 * MB);
        assert_eq!(download.run(600, 100 * MB, 100 * MB), FEWEST);
        download.run(70, MB, 100 * MB);
        assert_eq!(download.run(600, MB, 100 * MB), 24);
    }

    #[test]
    fn one_reader_changes_nothing() {
        let mut download = Download::new(1, 0);
        download.run(60, MB, MB);
        assert_eq!(download.tuner.connections(), AT_FIRST);
    }

    #[test]
    fn a_rate_limit_gets_only_the_connections_that_reach_it() {
        assert_eq!(Download::new(24, 8 * MB).run(600, 100 * MB, 8 * MB), 2);
        assert_eq!(Download::new(24, 8 * MB).run(600, MB, 8 * MB), 8);
    }

    #[test]
    fn connections_come_back_after_a_server_was_busy() {
        let mut download = Download::new(24, 0);
        (0..9).for_each(|_| download.tuner.back_off(download.now));
        assert_eq!(download.run(30, MB, usize::MAX), 1);
        download.run(10, MB, usize::MAX);
        assert_eq!(download.run(600, MB, usize::MAX), 24);
    }
}
