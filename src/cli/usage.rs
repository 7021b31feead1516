//! Arguments that are not as gguf takes them: llama-gguf-split's, and mistakes.

use std::ffi::OsString;
use std::num::{IntErrorKind, ParseIntError};
use std::path::Path;

use clap::Command;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::console::{Console, Exit, OutputArgs};
use super::json;
use crate::display::Escaped;
use crate::{Code, Finding};

pub fn flags(arguments: &[OsString]) -> impl Iterator<Item = &OsString> {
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
pub fn refuse(command: &Command, error: &clap::Error, arguments: &[OsString]) -> (Console, Exit) {
    let json = flags(arguments).any(|flag| flag == "--json");
    let console = Console::new(OutputArgs { json, ..OutputArgs::default() });
    let verb = arguments.iter().skip(1).find_map(|word| command.find_subcommand(word));
    let problem = match error.kind() {
        ErrorKind::InvalidSubcommand => suggest_verb(command, error),
        ErrorKind::UnknownArgument => suggest_flag(verb.unwrap_or(command), error, arguments),
        ErrorKind::ValueValidation => explain_value(error),
        ErrorKind::MissingRequiredArgument => verb.and_then(|verb| explain_lack(verb, error)),
        _ => None,
    };
    let ending = match problem {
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

fn context(error: &clap::Error, kind: ContextKind) -> Option<&str> {
    match error.get(kind)? {
        ContextValue::String(text) => Some(text),
        _ => None,
    }
}

fn explain_value(error: &clap::Error) -> Option<Finding> {
    let flag = context(error, ContextKind::InvalidArg)?.split(' ').next()?;
    let value = Escaped::name(context(error, ContextKind::InvalidValue)?.as_bytes());
    let cause = std::error::Error::source(error)?;
    let hint = match cause.downcast_ref::<ParseIntError>().map(ParseIntError::kind) {
        Some(IntErrorKind::Zero) => "give a number that is 1 or more".into(),
        Some(IntErrorKind::PosOverflow) => "give a smaller number".into(),
        Some(_) => "give a whole number, with digits only".into(),
        None => cause.to_string(),
    };
    Some(Finding::error(Code::Usage, format!("invalid value '{value}' for {flag}")).hint(hint))
}

/// A verb, the argument that it lacks as clap writes that, the cause and the next step.
const COMMON_LACKS: [[&str; 4]; 3] = [
    ["diff", "<B>", "gguf diff needs two models", "give both: gguf diff OLD.gguf NEW.gguf"],
    [
        "extract",
        "--output <FILE>",
        "gguf extract needs an output",
        "give it with -o: gguf extract MODEL TENSOR -o FILE.npy",
    ],
    [
        "hash",
        "<MODEL>...",
        "gguf hash needs a model or a folder",
        "give one. To check every line of a list: gguf hash -r . --check LIST",
    ],
];

fn explain_lack(verb: &Command, error: &clap::Error) -> Option<Finding> {
    let ContextValue::Strings(lacking) = error.get(ContextKind::InvalidArg)? else { return None };
    let [_, _, cause, hint] =
        COMMON_LACKS.iter().find(|row| row[0] == verb.get_name() && lacking[..] == [row[1]])?;
    Some(Finding::error(Code::Usage, *cause).hint(*hint))
}

/// What a new user may type for a flag of ours, if the verb has that flag.
const OTHER_FLAGS: [(&str, &[&str]); 8] = [
    ("abort", &["undo", "cancel"]),
    ("max-size", &["size"]),
    ("metadata", &["keys"]),
    ("checksums", &["sha256", "check", "checksum"]),
    ("check", &["checksums"]),
    ("delete-splits", &["delete"]),
    ("delete-input", &["delete"]),
    ("output", &["out", "local-dir"]),
];

fn suggest_flag(verb: &Command, error: &clap::Error, arguments: &[OsString]) -> Option<Finding> {
    let word = context(error, ContextKind::InvalidArg)?;
    let command = verb.get_bin_name().unwrap_or(verb.get_name());
    let shown = Escaped::name(word.as_bytes());
    let has_flag = |name: &&str| verb.get_arguments().any(|flag| flag.get_long() == Some(name));
    if !word.starts_with('-') {
        let problem = Finding::error(Code::Usage, format!("unexpected argument '{shown}'"));
        return Some(problem.hint(match verb.get_name() {
            "download" | "list" => {
                format!("give one place; a quantization is written as hf://USER/REPO:{shown}")
            }
            _ => format!("`{command} -h` shows the arguments"),
        }));
    }
    // clap reads `-quick` as five short flags.
    let with_one_dash =
        flags(arguments).find_map(|it| it.to_str()?.strip_prefix('-').filter(has_flag));
    let name = word.trim_start_matches('-');
    let by_meaning =
        OTHER_FLAGS.iter().filter(|it| it.1.contains(&name)).map(|it| it.0).find(has_flag);
    let by_spelling =
        context(error, ContextKind::SuggestedArg).and_then(|it| it.strip_prefix("--"));
    let hint = match with_one_dash.or(by_meaning).or(by_spelling) {
        Some(flag) => format!("did you mean --{flag}?"),
        None => format!("`{command} --help` lists the options"),
    };
    Some(Finding::error(Code::Usage, format!("{command} has no option {shown}")).hint(hint))
}

/// What a new user may type for each of our commands.
const OTHER_NAMES: [(&str, &[&str]); 17] = [
    ("--version", &["version"]),
    ("inspect", &["info", "dump", "show", "view", "metadata", "stats", "get"]),
    ("list", &["ls", "models", "scan"]),
    ("verify", &["check", "validate", "test", "lint"]),
    ("download", &["pull", "fetch"]),
    ("merge", &["join", "combine", "cat"]),
    ("split", &["shard"]),
    ("edit", &["set", "patch", "set-metadata"]),
    ("edit --rename", &["rename"]),
    ("edit --drop", &["drop", "strip"]),
    ("edit --drop-blocks", &["prune"]),
    ("edit --undo", &["undo", "revert"]),
    ("repair", &["fix"]),
    ("update", &["upgrade"]),
    ("diff", &["compare", "cmp"]),
    ("extract", &["export", "dequantize"]),
    ("hash", &["checksum", "sha256", "sha256sum"]),
];

/// Work that gguf does not do, the program that does it, and what a user may type for it.
const OTHER_PROGRAMS: [(&str, &str, &[&str]); 7] = [
    (
        "quantize models",
        "llama-quantize of llama.cpp",
        &["quantize", "quantise", "quant", "requantize"],
    ),
    ("convert models", "convert_hf_to_gguf.py of llama.cpp", &["convert", "import", "create"]),
    ("run models", "llama-cli or llama-server of llama.cpp", &["run", "chat", "serve", "server"]),
    ("measure models", "llama-bench or llama-perplexity of llama.cpp", &["bench", "perplexity"]),
    ("make an importance matrix", "llama-imatrix of llama.cpp", &["imatrix"]),
    ("upload models", "`hf upload`", &["upload", "push", "publish"]),
    ("log in to Hugging Face", "`hf auth login`, whose token gguf takes", &["login", "auth"]),
];

/// A word with more typing slips than this is another word.
const MOST_SLIPS: usize = 2;

/// Says what a new user means. clap goes only by spelling, and would offer `update` for `quantize`.
fn suggest_verb(command: &Command, error: &clap::Error) -> Option<Finding> {
    let word = context(error, ContextKind::InvalidSubcommand)?;
    let (shown, lower) = (Escaped::new(word.as_bytes()), word.to_lowercase());
    let is_model =
        word.contains(['/', '\\']) || lower.contains(".gguf") || Path::new(word).exists();
    let verbs = command.get_subcommands().filter(|verb| !verb.is_hide_set()).map(Command::get_name);
    let slips = |verb: &&str| strsim::damerau_levenshtein(verb, &lower);
    let is_near = |verb: &&str| slips(verb) <= MOST_SLIPS || verb.starts_with(&lower);

    let hint = if let Some((verb, _)) = OTHER_NAMES.iter().find(|it| it.1.contains(&&*lower)) {
        format!("did you mean `gguf {verb}`?")
    } else if let Some((work, program, _)) =
        OTHER_PROGRAMS.iter().find(|it| it.2.contains(&&*lower))
    {
        format!("gguf does not {work}; use {program}")
    } else if is_model {
        format!(
            "to see what is in it, run `gguf inspect {shown}`; to check it, run `gguf verify {shown}`"
        )
    } else if let Some(verb) = verbs.filter(is_near).min_by_key(slips) {
        format!("did you mean `gguf {verb}`?")
    } else {
        "`gguf -h` lists the commands".into()
    };
    Some(Finding::error(Code::Usage, format!("'{shown}' is not a command")).hint(hint))
}
