//! What differs between systems, under one set of names. Each back end takes from `fallback` what
//! its system has no better way to do.

#[allow(dead_code, reason = "each system needs some of it")]
mod fallback;
mod false_sync;
#[cfg_attr(all(target_os = "linux", not(feature = "portable-io")), path = "linux/mod.rs")]
#[cfg_attr(all(target_os = "macos", not(feature = "portable-io")), path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod unix_lock;

pub(crate) use system::*;
#[cfg(unix)]
pub(crate) use unix_lock::*;

/// What a file is opened for. No open waits on a pipe, and none for writing follows a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenFor {
    Read,
    /// Reading, and syncing what others have written.
    Sync,
    Write,
}
