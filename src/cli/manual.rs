//! `gguf completions`, and the man pages: both are made from the flags' own definitions.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Command};
use clap_complete::Shell;

use super::console::{Console, Exit};
use super::json;
use super::json::object;

const EXAMPLES: &str = "\
Examples:
  gguf completions bash > ~/.local/share/bash-completion/completions/gguf
  gguf completions zsh > ~/.zfunc/_gguf
  gguf completions fish > ~/.config/fish/completions/gguf.fish";

/// Print a script with which a shell completes gguf's commands
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct CompletionsArgs {
    shell: Shell,
}

/// Write the man pages into a folder
#[derive(Args)]
pub struct ManArgs {
    folder: PathBuf,
}

pub fn completions(mut command: Command, arguments: &CompletionsArgs, console: &Console) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "gguf", &mut script);
    console.json(|| json::output(None, object! { script: String::from_utf8_lossy(&script) }));
    if !console.json {
        console.print_bytes(&script);
    }
    Exit::Status(0)
}

pub fn man(command: Command, ManArgs { folder }: &ManArgs) -> anyhow::Result<Exit> {
    let written = clap_mangen::generate_to(command, folder);
    written.with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(Exit::Status(0))
}
