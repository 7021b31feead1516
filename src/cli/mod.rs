//! Flags in, one call into the library, text or JSON out. Only this module prints.

mod change_args;
mod console;
mod diff;
mod differences;
mod edit;
mod ending;
mod extract;
mod figures;
mod folded;
mod hash;
mod inspect;
mod json;
mod key_changes;
mod manual;
mod merge;
mod numbered;
mod page;
mod paragraph;
mod progress;
mod read_args;
mod repair;
mod signals;
mod size;
mod split;
mod unchecked;
mod value_json;
mod verify;
mod wildcards;
mod wording;
mod write_args;
mod write_json;
mod write_screen;
mod wrong_verb;

use std::ffi::OsString;
use std::process::ExitCode;

use crate::{Code, Finding};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use console::{Console, OutputArgs};
use ending::Ending;

const EXAMPLES: &str = "\
Examples:
  gguf inspect UD-Q4_K_XL/                What is in this model?
  gguf verify UD-Q4_K_XL/                 Is the download whole?
  gguf merge UD-Q4_K_XL/ --dry-run        Is the set whole, and will it fit?
  gguf merge UD-Q4_K_XL/ --delete-splits  Merge, verify, and only then delete
  gguf repair UD-Q4_K_XL/ --from SOURCE   Fetch only what is missing or damaged
  gguf edit X.gguf --chat-template FILE   Change a key without copying the model

Exit status: 0 done, 1 bad data, 2 wrong usage, 3 disk, permissions or I/O";

/// A fast, careful toolkit for GGUF model files
#[derive(Parser)]
#[command(name = "gguf", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Verb {
    Merge(merge::MergeArgs),
    Split(split::SplitArgs),
    Edit(edit::EditArgs),
    Repair(repair::RepairArgs),
    Update(repair::UpdateArgs),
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
    let arguments = with_llama_verbs(std::env::args_os().collect());
    let parsed = Cli::command().try_get_matches_from(&arguments);
    let (console, ending) = match parsed.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => {
            let console = Console::new(cli.output);
            let ending = match cli.verb {
                Verb::Merge(arguments) => merge::run(arguments, &console),
                Verb::Split(arguments) => split::run(arguments, &console),
                Verb::Edit(arguments) => edit::run(arguments, &console),
                Verb::Repair(arguments) => repair::repair(arguments, &console),
                Verb::Update(arguments) => repair::update(arguments, &console),
                Verb::Diff(arguments) => Ok(diff::run(arguments, &console)),
                Verb::Extract(arguments) => extract::run(arguments, &console),
                Verb::Verify(arguments) => verify::run(arguments, &console),
                Verb::Hash(arguments) => hash::run(arguments, &console),
                Verb::Completions(arguments) => {
                    Ok(manual::completions(Cli::command(), &arguments, &console))
                }
                Verb::Man(arguments) => manual::man(Cli::command(), &arguments),
                Verb::Inspect(arguments) => Ok(inspect::run(arguments, &console)),
            };
            (console, ending)
        }
        Err(error) => {
            let json = flags(&arguments).any(|flag| flag == "--json");
            let console = Console::new(OutputArgs { json, ..OutputArgs::default() });
            let ending = Ok(match wrong_verb::explain(&error) {
                Some(problem) => console.refuse(&problem),
                None => usage_error(&error, &console),
            });
            (console, ending)
        }
    };
    let ending = ending
        .unwrap_or_else(|error| console.refuse(&Finding::error(Code::Io, format!("{error:#}"))));
    match signals::received().map_or(ending, Ending::Signal) {
        Ending::Signal(signal) => signals::die_by(signal),
        Ending::Status(status) => ExitCode::from(status.max(console.close())),
    }
}

fn flags(arguments: &[OsString]) -> impl Iterator<Item = &OsString> {
    arguments.iter().skip(1).take_while(|argument| *argument != "--")
}

/// llama-gguf-split takes its verb as a flag, anywhere before the paths, and splits if it has none.
fn with_llama_verbs(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_some_and(|first| Cli::command().find_subcommand(first).is_some()) {
        return arguments;
    }
    let is_split_flag =
        |flag: &str| flag.starts_with("--split-max-") || flag == "--no-tensor-first-split";
    let verb = flags(&arguments).position(|flag| flag == "--merge" || flag == "--split");
    if let Some(at) = verb {
        let flag = arguments.remove(at + 1);
        arguments.insert(1, if flag == "--merge" { "merge" } else { "split" }.into());
    } else if flags(&arguments).filter_map(|flag| flag.to_str()).any(is_split_flag) {
        arguments.insert(1, "split".into());
    }
    arguments
}

fn usage_error(error: &clap::Error, console: &Console) -> Ending {
    // Help and the version arrive here too. A closed pipe does not matter to them.
    let _ = error.print();
    if !error.use_stderr() {
        return Ending::Status(0);
    }
    let text = error.render().to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let message = cause.split_whitespace().collect::<Vec<_>>().join(" ");
    let error = Finding::error(Code::Usage, message).into();
    console.json(|| json::failure(&error));
    Ending::from_code(Some(Code::Usage))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
