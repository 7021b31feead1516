//! The first SIGINT, SIGTERM or SIGHUP asks for a clean stop. A second Ctrl-C does not wait.

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Windows has no such signal, and gets the status that a shell would show for it.
pub const SIGPIPE: i32 = 13;

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn stop_cleanly_on_signals() -> anyhow::Result<()> {
    let stop_on =
        |signal| flag::register_usize(signal, RECEIVED.clone(), signal as usize).map(drop);
    let installed = more_signals()
        .and_then(|more| more.into_iter().chain([SIGINT, SIGTERM]).try_for_each(stop_on));
    installed.context("cannot set up signal handling")
}

/// Sets up the second Ctrl-C, and returns the other signal that asks for a stop.
#[cfg(unix)]
fn more_signals() -> std::io::Result<Option<i32>> {
    use signal_hook::consts::{SIGHUP, SIGXFSZ};
    let may_force = Arc::new(std::sync::atomic::AtomicBool::new(false));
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
    Ok((!is_ignored(SIGHUP)).then_some(SIGHUP))
}

#[cfg(windows)]
fn more_signals() -> std::io::Result<Option<i32>> {
    let has_come = Arc::new(std::sync::atomic::AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, has_come.clone())?;
    flag::register(SIGINT, has_come).map(|_| None)
}

/// Under `nohup`, a closed terminal must not stop a long merge.
#[cfg(unix)]
#[allow(unsafe_code, reason = "no safe wrapper reads a signal's disposition")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only writes to it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

pub fn received() -> Option<i32> {
    Some(RECEIVED.load(Ordering::SeqCst) as i32).filter(|&signal| signal != 0)
}

pub fn die_by(signal: i32) -> ExitCode {
    // Process 1 of a container cannot be killed by its own signal; it exits as a shell reports it.
    if std::process::id() != 1 {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    ExitCode::from(128 + signal as u8)
}
