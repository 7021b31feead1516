//! The `gguf-toolkit` command, which starts the `gguf` that is installed beside it.
//!
//! `uvx gguf-toolkit` and `pipx run gguf-toolkit` look for a program with the name of the package.
//! A second copy of the real program would double the size of the download.

use std::env;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Context;

/// The exit status of `gguf` for trouble with a file.
const FILE_TROUBLE: u8 = 3;

fn main() -> ExitCode {
    let Err(error) = start_gguf();
    eprintln!("error: {error:#}\n       install gguf-toolkit again");
    ExitCode::from(FILE_TROUBLE)
}

fn start_gguf() -> anyhow::Result<std::convert::Infallible> {
    let alias = env::current_exe().context("cannot find the folder of gguf-toolkit")?;
    let gguf = alias.with_file_name("gguf").with_extension(env::consts::EXE_EXTENSION);
    hand_over_to(&gguf).with_context(|| format!("cannot start {}", gguf.display()))
}

#[cfg(unix)]
fn hand_over_to(gguf: &Path) -> io::Result<std::convert::Infallible> {
    use std::os::unix::process::CommandExt;
    Err(Command::new(gguf).args(env::args_os().skip(1)).exec())
}

/// Windows cannot replace a process, so this one waits for `gguf` and passes on its exit status.
#[cfg(windows)]
fn hand_over_to(gguf: &Path) -> io::Result<std::convert::Infallible> {
    // Ctrl-C reaches both processes. This one must outlive it, or the shell would show its prompt
    // while `gguf` is still stopping.
    ctrlc::set_handler(|| {}).map_err(io::Error::other)?;
    let status = Command::new(gguf).args(env::args_os().skip(1)).status()?;
    std::process::exit(status.code().unwrap_or(FILE_TROUBLE.into()))
}
