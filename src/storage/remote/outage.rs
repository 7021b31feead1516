//! What all threads know together about a line that is down: how long to wait, when to tell the
//! user, and when to give up.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::display::Count;
use crate::progress::{Event, Observer};
use crate::threads::lock;
use crate::{Code, Finding};

// docs/network.md states these figures.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const USUAL_TRIES: u32 = 9;
const PATIENCE: Duration = Duration::from_secs(30 * 60);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Whoever sets a timeout below this wants a quick failure.
const SHORTEST_PATIENT_TIMEOUT: Duration = Duration::from_secs(5);
const TIME_TO_NOTICE: Duration = Duration::from_secs(5);
/// A line that comes and goes must not fill the screen.
const TIME_BETWEEN_NOTICES: Duration = Duration::from_secs(60);

/// A thread that waits looks this often whether the run has been cancelled.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Outage<'a> {
    pub observer: &'a dyn Observer,
    pub timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_success: Option<Instant>,
    failures: Option<Failures>,
    last_notice: Option<Instant>,
    /// The end of the last wait that a server asked for, and that the user has been told of.
    announced_until: Option<Instant>,
}

/// The failures since the last success.
#[derive(Clone, Copy)]
pub(super) struct Failures {
    /// All that fail before `next_try` count as one try, however many threads there are.
    pub tries: u32,
    pub next_try: Instant,
    since: Instant,
}

impl Failures {
    pub fn have_lasted(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.since)
    }
}

impl<'a> Outage<'a> {
    pub fn new(observer: &'a dyn Observer, timeout: Duration) -> Self {
        Self { observer, timeout, state: Mutex::default() }
    }

    pub fn note_success(&self) {
        let mut state = lock(&self.state);
        (state.last_success, state.failures) = (Some(Instant::now()), None);
    }

    /// The time that the failures have lasted still counts, so the patience is not renewed.
    pub fn count_tries_afresh(&self) {
        if let Some(failures) = &mut lock(&self.state).failures {
            (failures.tries, failures.next_try) = (0, Instant::now());
        }
    }

    pub fn last_success(&self) -> Option<Instant> {
        lock(&self.state).last_success
    }

    /// How long failures may last. Before the first success, the address may simply be wrong.
    pub fn patience(&self) -> Duration {
        let is_patient = self.timeout >= SHORTEST_PATIENT_TIMEOUT && self.last_success().is_some();
        if is_patient { PATIENCE } else { Duration::ZERO }
    }

    /// The wait after this many tries have failed.
    pub fn wait_after(&self, tries: u32) -> Duration {
        let first = self.timeout.min(DEFAULT_TIMEOUT) / 80;
        let most_doublings = if self.patience().is_zero() { 5 } else { 10 };
        (first * (1 << tries.saturating_sub(1).min(most_doublings))).min(LONGEST_WAIT)
    }

    /// The wait that one more failed try would earn.
    pub fn next_wait(&self) -> Duration {
        let tries = lock(&self.state).failures.map_or(0, |failures| failures.tries);
        self.wait_after(tries + 1)
    }

    /// `asked` is the wait that the server has asked for.
    pub fn note_failure(&self, asked: Option<Duration>, now: Instant) -> Failures {
        let (wait, asked) = (self.next_wait(), asked.unwrap_or_default());
        let mut state = lock(&self.state);
        let failures =
            state.failures.get_or_insert(Failures { tries: 0, next_try: now, since: now });
        if now >= failures.next_try {
            failures.tries += 1;
            failures.next_try = now + wait;
        }
        // A server that says when it will be back is not down, so that time does not count.
        if asked > LONGEST_WAIT {
            failures.since = now + asked;
        }
        *failures
    }

    /// Whether trouble has gone on for so long that the user should hear of it.
    pub fn is_worth_notice(&self, trouble: Duration) -> bool {
        trouble >= TIME_TO_NOTICE.min(self.timeout * 3 / 4)
    }

    /// Tells the user once for each outage. `patience` is how long the tries will go on.
    pub fn notify(&self, problem: Finding, patience: Duration) {
        let mut state = lock(&self.state);
        let is_news = state.last_notice.is_none_or(|told| {
            state.last_success > Some(told) && told.elapsed() >= TIME_BETWEEN_NOTICES
        });
        if !is_news {
            return;
        }
        state.last_notice = Some(Instant::now());
        drop(state);
        self.warn(problem.detail(if patience.is_zero() {
            "gguf keeps trying, a few more times".into()
        } else {
            format!("gguf keeps trying, for up to {}", in_words(patience))
        }));
    }

    /// Tells the user of a wait that a server has asked for, unless it is short or known already.
    pub fn announce_wait(&self, problem: Finding, wait: Duration) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let known_until = state.announced_until.map_or(now, |until| until.max(now));
        if now + wait < known_until + TIME_TO_NOTICE {
            return;
        }
        (state.announced_until, state.last_notice) = (Some(now + wait), Some(now));
        drop(state);
        self.warn(problem.detail(format!("waiting {}, as the server asks", in_words(wait))));
    }

    fn warn(&self, problem: Finding) {
        let warning = problem.hint("let it wait, or stop it and run it again later");
        self.observer.on_event(Event::Warning(&warning.into_warning()));
    }

    /// Waits for what `host` sends. Returns `None` if that takes over `longest`, if the run has been
    /// cancelled, or if the sender is gone. What has arrived is returned even after a cancellation.
    pub fn wait_for<T>(&self, receiver: &Receiver<T>, host: &str, longest: Duration) -> Option<T> {
        let start = Instant::now();
        while !self.observer.is_cancelled() && start.elapsed() < longest {
            match receiver.recv_timeout(CHECK_INTERVAL) {
                Ok(value) => return Some(value),
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => {}
            }
            let silence = self.last_success().map_or(start, |last| last.max(start)).elapsed();
            if self.is_worth_notice(silence) {
                let message = format!("{host} has been silent for {}", in_words(silence));
                self.notify(Finding::error(Code::Network, message), self.patience());
            }
        }
        receiver.try_recv().ok()
    }

    /// Returns early if the run is cancelled, or if `is_over` says so.
    pub fn sleep_until(&self, end: Instant, is_over: impl Fn() -> bool) {
        while let Some(left) = end.checked_duration_since(Instant::now())
            && !self.observer.is_cancelled()
            && !is_over()
        {
            std::thread::sleep(left.min(CHECK_INTERVAL));
        }
    }
}

/// A time that is rounded for a message: `45 seconds`, `30 minutes`, `5 hours`.
pub(super) fn in_words(time: Duration) -> String {
    let (unit, seconds) = match time.as_secs() {
        ..120 => ("second", 1.0),
        120..10_800 => ("minute", 60.0),
        _ => ("hour", 3600.0),
    };
    Count((time.as_secs_f64() / seconds).round() as u64).of(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails on 24 threads until the patience is over. Returns the tries and the longest wait.
    fn fail_to_the_end(outage: &Outage<'_>, mut now: Instant) -> (u32, Duration) {
        let mut longest = Duration::ZERO;
        loop {
            let failures = [(); 24].map(|()| outage.note_failure(None, now))[23];
            if failures.tries >= USUAL_TRIES && failures.have_lasted(now) >= outage.patience() {
                return (failures.tries, longest);
            }
            longest = longest.max(failures.next_try - now);
            now = failures.next_try;
        }
    }

    #[test]
    fn only_a_line_that_has_worked_is_tried_for_half_an_hour() {
        let (outage, now) = (Outage::new(&(), DEFAULT_TIMEOUT), Instant::now());
        assert_eq!(fail_to_the_end(&outage, now), (9, Duration::from_secs(8)));
        outage.note_success();
        assert_eq!(fail_to_the_end(&outage, now), (38, LONGEST_WAIT));

        let hour = Duration::from_secs(3600);
        outage.note_success();
        outage.note_failure(Some(hour), now);
        assert_eq!(fail_to_the_end(&outage, now + hour).0, 38);
    }
}
