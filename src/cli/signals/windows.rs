//! Ctrl-C and Ctrl-Break on Windows. Every verb ends with status 130 after them, which is what a
//! Unix shell shows after Ctrl-C.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

const SIGINT: usize = 2;

/// This is set once a verb has asked to stop cleanly.
static RECORD: OnceLock<Arc<AtomicUsize>> = OnceLock::new();

pub fn stop_at_once_on_signals() {
    // If this fails, Ctrl-C still ends the process, as a kill would. Every job survives that.
    let _ = ctrlc::set_handler(|| {
        if let Some(received) = RECORD.get() {
            let is_first = received.swap(SIGINT, Ordering::SeqCst) == 0;
            if is_first {
                return;
            }
        }
        std::process::exit(128 + SIGINT as i32);
    });
}

/// From now on, the first Ctrl-C only stores the number of SIGINT in `received`.
pub(super) fn record_signals_in(received: &Arc<AtomicUsize>) -> std::io::Result<()> {
    RECORD.get_or_init(|| received.clone());
    Ok(())
}

/// This must not raise the signal. The C library would then exit with status 3, which a script
/// would take for a disk error.
pub(super) fn die_by(_signal: i32) {}
