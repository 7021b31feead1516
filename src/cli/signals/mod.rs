//! The first SIGINT, SIGTERM or SIGHUP asks for a clean stop. A second Ctrl-C does not wait.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Context;

pub use system::stop_at_once_on_signals;

/// Windows has no such signal, and gets the status that a shell would show for it.
pub const SIGPIPE: i32 = 13;

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn stop_cleanly_on_signals() -> anyhow::Result<()> {
    system::record_signals_in(&RECEIVED).context("cannot set up signal handling")
}

pub fn received() -> Option<i32> {
    Some(RECEIVED.load(Ordering::SeqCst) as i32).filter(|&signal| signal != 0)
}

/// Ends the process by this signal. Where that is not possible, it returns the status that a Unix
/// shell would show for the signal.
pub fn die_by(signal: i32) -> ExitCode {
    system::die_by(signal);
    ExitCode::from(128 + signal as u8)
}
