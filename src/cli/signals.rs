//! The first SIGINT, SIGTERM or SIGHUP asks for a clean stop. A second Ctrl-C does not wait.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use libc::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn stop_cleanly_on_signals() -> anyhow::Result<()> {
    let install = || {
        let may_force = Arc::new(AtomicBool::new(false));
        flag::register_conditional_default(SIGINT, may_force.clone())?;
        let mut interrupts = Signals::new([SIGINT])?;
        // `timeout` sends its signal twice in a row, and does not mean that as impatience. If
        // there is no thread to spare, a second Ctrl-C just waits as the first does.
        let _ = std::thread::Builder::new().spawn(move || {
            interrupts.forever().next();
            std::thread::sleep(Duration::from_millis(300));
            may_force.store(true, Ordering::SeqCst);
        });
        for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
            flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
        }
        // With a handler, a write past `ulimit -f` fails instead of killing the process.
        flag::register(SIGXFSZ, Arc::default())
    };
    install().map(drop).context("cannot set up signal handling")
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
