//! The real binary on any system. `scripts/test-elsewhere` runs these tests for Windows and ARM64.
//! On Linux, `--features portable-io` runs them on the fallbacks.

#[cfg(feature = "network")]
mod downloading;
mod emulator;
#[cfg(feature = "network")]
#[allow(dead_code, reason = "most of the mock's faults are for the tests on Linux")]
#[path = "../cli/support/hub.rs"]
mod hub;
mod large_files;
#[cfg(target_os = "macos")]
mod macos;
#[allow(dead_code, reason = "most of the writer is for the tests on Linux")]
#[path = "../cli/support/model.rs"]
mod model;
mod names;
mod resuming;
mod support;
mod verbs;
#[cfg(windows)]
mod windows;
