//! A test that runs under qemu-user has to start its children under it too.

use std::ffi::OsStr;
use std::process::Command;

/// `scripts/test-elsewhere` sets the variable.
pub fn program(path: impl AsRef<OsStr>) -> Command {
    let Some(emulator) = std::env::var_os("GGUF_TEST_EMULATOR") else { return Command::new(path) };
    let mut command = Command::new(emulator);
    command.arg(path);
    command
}
