//! Flags in, one call into the library, text or JSON out. Only this module prints.

mod console;
mod diff;
mod differences;
mod download;
mod extract;
mod figures;
mod folded;
mod hash;
mod help;
mod inspect;
mod json;
mod key_changes;
mod list;
mod manual;
mod numbered;
mod page;
mod progress;
mod repair;
mod signals;
mod size;
mod stray_words;
mod styles;
mod table;
mod tensor_changes;
mod unchecked;
mod usage;
mod verify;
mod wildcards;
mod wording;
mod write;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{Code, Error, Finding};
use console::{Console, Exit, OutputArgs};
use write::{edit, merge, split};

const EXAMPLES: &str = "\
Examples:
  gguf list hf://USER/REPO --ctx 32k      Which quantization fits?
  gguf download hf://USER/REPO:Q4_K_M     Get a model, and check every byte
  gguf verify UD-Q4_K_XL/                 Is it complete, and will it load?
  gguf merge UD-Q4_K_XL/ --delete-splits  Merge, verify, and only then delete
  gguf edit X.gguf --chat-template FILE   Change a key without copying the model

`gguf COMMAND -h` shows the examples and the common options of a command.

Exit status: 0 done, 1 bad data, 2 wrong usage, 3 disk, permissions or I/O";

/// A fast, careful toolkit for GGUF model files
#[derive(Parser)]
#[command(name = "gguf", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    verb: VerbArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum VerbArgs {
    Download(download::DownloadArgs),
    Merge(merge::MergeArgs),
    Split(split::SplitArgs),
    Edit(edit::EditArgs),
    Repair(repair::RepairArgs),
    Update(repair::UpdateArgs),
    List(list::ListArgs),
    Inspect(inspect::InspectArgs),
    Diff(diff::DiffArgs),
    Extract(extract::ExtractArgs),
    Verify(verify::VerifyArgs),
    Hash(hash::HashArgs),
    Completions(manual::CompletionsArgs),
    #[command(hide = true)]
    Man(manual::ManArgs),
}

pub fn run() -> ExitCode {
    signals::stop_at_once_on_signals();
    let arguments = usage::with_llama_verbs(&Cli::command(), std::env::args_os().collect());
    let mut command = help::laid_out(Cli::command(), &arguments);
    let matches = command.try_get_matches_from_mut(&arguments);
    let parsed = matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (console, ending) = match parsed {
        Ok((cli, matches)) => {
            let console = Console::new(cli.output);
            let ending = match stray_words::find(&matches, &arguments) {
                Some(mistake) => console.fail(&mistake.into()),
                None => run_verb(cli.verb, &console)
                    .unwrap_or_else(|error| console.fail(&with_code(error))),
            };
            (console, ending)
        }
        Err(error) => usage::refuse(&command, &error, &arguments),
    };
    match signals::received().map_or(ending, Exit::Signal) {
        Exit::Signal(signal) => signals::die_by(signal),
        Exit::Status(status) => ExitCode::from(status.max(console.close())),
    }
}

/// The library's errors have their codes. The command line's own are failures of the system.
fn with_code(error: anyhow::Error) -> Error {
    error.downcast().unwrap_or_else(|own| Finding::error(Code::Io, format!("{own:#}")).into())
}

/// An error is one that the verb has not printed.
fn run_verb(verb: VerbArgs, console: &Console) -> anyhow::Result<Exit> {
    match verb {
        VerbArgs::Download(arguments) => download::run(arguments, console),
        VerbArgs::Merge(arguments) => merge::run(arguments, console),
        VerbArgs::Split(arguments) => split::run(arguments, console),
        VerbArgs::Edit(arguments) => edit::run(arguments, console),
        VerbArgs::List(arguments) => list::run(arguments, console),
        VerbArgs::Inspect(arguments) => inspect::run(arguments, console),
        VerbArgs::Diff(arguments) => diff::run(arguments, console),
        VerbArgs::Extract(arguments) => extract::run(arguments, console),
        VerbArgs::Verify(arguments) => verify::run(arguments, console),
        VerbArgs::Hash(arguments) => hash::run(arguments, console),
        VerbArgs::Repair(arguments) => repair::repair(arguments, console),
        VerbArgs::Update(arguments) => repair::update(arguments, console),
        VerbArgs::Completions(arguments) => {
            Ok(manual::completions(Cli::command(), &arguments, console))
        }
        VerbArgs::Man(arguments) => manual::man(Cli::command(), &arguments),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
