//! Lets the requests to one server take turns on its connections, and pauses them all together.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::outage::CHECK_INTERVAL;
use super::tuner::{Load, Tuner};
use crate::threads::lock;

pub(super) struct Server {
    /// Whether it has ever given what was asked for.
    pub has_served: AtomicBool,
    state: Mutex<State>,
}

struct State {
    tuner: Tuner,
    in_use: usize,
    /// First come, first served, because a pass cannot go on without its oldest chunk.
    queue: VecDeque<Thread>,
    paused_until: Instant,
    back_offs: u64,
}

impl State {
    fn has_free_connection(&self) -> bool {
        self.in_use < self.tuner.connections()
    }

    fn wake_next(&self) {
        if let Some(next) = self.queue.front().filter(|_| self.has_free_connection()) {
            next.unpark();
        }
    }
}

impl Server {
    pub fn new(rate_limit: Option<NonZeroU64>) -> Self {
        let now = Instant::now();
        let tuner = Tuner::new(rate_limit, now);
        let state =
            State { tuner, in_use: 0, queue: VecDeque::new(), paused_until: now, back_offs: 0 };
        Self { has_served: false.into(), state: Mutex::new(state) }
    }

    /// Returns `None` as soon as `should_stop` says so.
    pub fn wait_for_turn(self: &Arc<Self>, should_stop: impl Fn() -> bool) -> Option<Turn> {
        let me = thread::current();
        lock(&self.state).queue.push_back(me.clone());
        loop {
            let must_stop = should_stop();
            let (mut state, now) = (lock(&self.state), Instant::now());
            let pause = state.paused_until.saturating_duration_since(now);
            let is_next = state.queue.front().is_some_and(|first| first.id() == me.id());
            if must_stop || is_next && pause.is_zero() && state.has_free_connection() {
                state.queue.retain(|waiting| waiting.id() != me.id());
                state.in_use += usize::from(!must_stop);
                state.wake_next();
                let back_offs = state.back_offs;
                return (!must_stop).then(|| Turn { server: self.clone(), began: now, back_offs });
            }
            drop(state);
            let has_pause = !pause.is_zero();
            thread::park_timeout(if has_pause {
                pause.min(CHECK_INTERVAL)
            } else {
                CHECK_INTERVAL
            });
        }
    }
}

/// The right to one connection, until this is dropped.
pub(super) struct Turn {
    server: Arc<Server>,
    began: Instant,
    /// How often the server had made us back off before.
    back_offs: u64,
}

impl Turn {
    pub fn note_reply(&self) {
        lock(&self.server.state).tuner.note_reply(self.began.elapsed());
    }

    pub fn note_bytes(&self, bytes: usize) {
        let mut state = lock(&self.server.state);
        let load = Load { in_use: state.in_use, has_queue: !state.queue.is_empty() };
        state.tuner.note_bytes(bytes, load, Instant::now());
        state.wake_next();
    }

    /// Halves the connections, and sends the server no request for this long.
    pub fn back_off(&self, pause: Duration) {
        let (mut state, now) = (lock(&self.server.state), Instant::now());
        state.paused_until = state.paused_until.max(now + pause);
        // Requests that were sent together are refused together, and that counts once.
        if state.back_offs == self.back_offs {
            state.back_offs += 1;
            state.tuner.back_off(now);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = lock(&self.server.state);
        state.in_use -= 1;
        state.wake_next();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The turns that can be had without waiting.
    fn free_turns(server: &Arc<Server>) -> Vec<Turn> {
        let next = || {
            let has_looked = Cell::new(false);
            server.wait_for_turn(|| has_looked.replace(true))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn refusals_that_come_together_halve_the_connections_once() {
        let server = Arc::new(Server::new(None));
        for expected in [16, 8, 4] {
            let turns = free_turns(&server);
            assert_eq!(turns.len(), expected);
            turns.iter().for_each(|turn| turn.back_off(Duration::ZERO));
        }
        free_turns(&server)[0].back_off(Duration::from_secs(3600));
        assert_eq!(free_turns(&server).len(), 0);
    }
}
