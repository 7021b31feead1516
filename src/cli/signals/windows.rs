//! Ctrl-C on Windows. Every verb ends with status 130 after it, which is what a Unix shell shows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::SIGINT;
use signal_hook::flag;

/// Whether the next Ctrl-C ends the process without waiting for a clean stop.
static STOPS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

pub fn stop_at_once_on_signals() {
    // If this fails, Ctrl-C still ends the process, but with the system's own status.
    let _ = flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, STOPS_AT_ONCE.clone());
}

/// Lets the first Ctrl-C wait, but not the second. No other signal asks for a stop here.
pub(super) fn prepare_clean_stop() -> std::io::Result<Option<i32>> {
    flag::register(SIGINT, STOPS_AT_ONCE.clone())?;
    STOPS_AT_ONCE.store(false, Ordering::SeqCst);
    Ok(None)
}

/// This must not raise the signal. The C library would then exit with status 3, which a script
/// would take for a disk error.
pub(super) fn die_by(_signal: i32) {}
