//! Arguments that are not as gguf takes them: llama-gguf-split's, and mistakes.

use std::ffi::OsString;
use std::path::Path;

use clap::Command;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::console::{Console, Exit, OutputArgs};
use super::json;
use crate::display::Escaped;
use crate::{Code, Finding};

fn flags(arguments: &[OsString]) -> impl Iterator<Item = &OsString> {
    arguments.iter().skip(1).take_while(|argument| *argument != "--")
}

/// llama-gguf-split takes its verb as a flag, anywhere before the paths, and splits if it has none.
pub fn with_llama_verbs(command: &Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_some_and(|first| command.find_subcommand(first).is_some()) {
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

/// Ends a run whose arguments clap has not accepted, or that only asks for help.
pub fn refuse(error: &clap::Error, arguments: &[OsString]) -> (Console, Exit) {
    let json = flags(arguments).any(|flag| flag == "--json");
    let console = Console::new(OutputArgs { json, ..OutputArgs::default() });
    let ending = match suggest_verb(error) {
        Some(problem) => console.fail(&problem.into()),
        None => print_as_clap_does(error, &console),
    };
    (console, ending)
}

fn print_as_clap_does(error: &clap::Error, console: &Console) -> Exit {
    // Help and the version arrive here too. A closed pipe does not matter to them.
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::Status(0);
    }
    let text = error.render().to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let message = cause.split_whitespace().collect::<Vec<_>>().join(" ");
    let error = Finding::error(Code::Usage, message).into();
    console.json(|| json::failure(&error));
    Exit::from_code(Some(Code::Usage))
}

const OTHER_NAMES: [(&str, &[&str]); 11] = [
    ("inspect", &["info", "dump", "show", "view", "metadata", "stats", "get"]),
    ("list", &["ls", "models", "scan"]),
    ("verify", &["check", "validate", "test", "lint"]),
    ("download", &["pull", "fetch"]),
    ("merge", &["join", "combine", "cat"]),
    ("split", &["shard"]),
    ("edit", &["set", "patch", "set-metadata"]),
    ("repair", &["fix"]),
    ("update", &["upgrade"]),
    ("diff", &["compare", "cmp"]),
    ("extract", &["export", "dequantize"]),
];

/// Suggests the verb that a new user means. clap can only suggest one that is spelled alike.
fn suggest_verb(error: &clap::Error) -> Option<Finding> {
    let (ErrorKind::InvalidSubcommand, Some(ContextValue::String(word))) =
        (error.kind(), error.get(ContextKind::InvalidSubcommand))
    else {
        return None;
    };
    let shown = Escaped::new(word.as_bytes());
    let is_model = word.contains(['/', '\\'])
        || word.to_lowercase().contains(".gguf")
        || Path::new(word).exists();
    let hint = match OTHER_NAMES.iter().find(|(_, names)| names.contains(&&**word)) {
        Some((verb, _)) => format!("did you mean `gguf {verb}`?"),
        None if is_model => format!(
            "to see what is in it, run `gguf inspect {shown}`; to check it, run `gguf verify {shown}`"
        ),
        None => return None,
    };
    Some(Finding::error(Code::Usage, format!("'{shown}' is not a command")).hint(hint))
}
