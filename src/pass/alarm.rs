//! Lets the stage that finds a bad input tell the rest of the pass.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// What a pass does once an input is known to be bad.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnAlarm {
    /// The work on the other inputs is still useful.
    Continue,
    /// The other inputs are only checked, so that one run names every bad one.
    StopWriting,
    /// Checking the other inputs would cost too much.
    Stop,
}

pub(crate) struct Alarm {
    response: OnAlarm,
    is_raised: AtomicBool,
}

impl Alarm {
    pub const fn new(response: OnAlarm) -> Self {
        Self { response, is_raised: AtomicBool::new(false) }
    }

    pub fn raise(&self) {
        self.is_raised.store(true, SeqCst);
    }

    pub fn stops_writing(&self) -> bool {
        self.response != OnAlarm::Continue && self.is_raised.load(SeqCst)
    }

    pub fn stops_reading(&self) -> bool {
        self.response == OnAlarm::Stop && self.is_raised.load(SeqCst)
    }
}
