//! Signals on Linux and macOS.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

/// There is nothing to set up, because a signal ends a process here unless it is handled.
pub fn stop_at_once_on_signals() {}

/// From now on, a signal that asks for a stop only stores its number in `received`.
pub(super) fn record_signals_in(received: &Arc<AtomicUsize>) -> std::io::Result<()> {
    let may_force = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, may_force.clone())?;
    let mut interrupts = signal_hook::iterator::Signals::new([SIGINT])?;
    // `timeout` sends its signal twice in a row, and does not mean that as impatience. If there is
    // no thread to spare, a second Ctrl-C just waits as the first does.
    let _ = std::thread::Builder::new().spawn(move || {
        interrupts.forever().next();
        std::thread::sleep(std::time::Duration::from_millis(300));
        may_force.store(true, Ordering::SeqCst);
    });
    // With a handler, a write past `ulimit -f` fails instead of killing the process.
    flag::register(SIGXFSZ, Arc::default())?;
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        flag::register_usize(signal, received.clone(), signal as usize)?;
    }
    Ok(())
}

/// Under `nohup`, a closed terminal must not stop a long merge.
#[allow(unsafe_code, reason = "no safe wrapper reads a signal's disposition")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only writes to it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

pub(super) fn die_by(signal: i32) {
    // Process 1 of a container cannot be killed by its own signal.
    if std::process::id() != 1 {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
