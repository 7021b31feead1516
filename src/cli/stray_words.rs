//! Finds a word that would be taken for a path, although the user has meant it as part of a value.

use std::ffi::OsString;
use std::path::Path;

use clap::ArgMatches;

use crate::display::Escaped;
use crate::{Code, Finding};

const IN_QUOTES: &str = "put a value with spaces in quotes; for several values, repeat the flag";
const REPEAT: &str = "for several values, repeat the flag";
const NO_SPACE: &str = "write the number and its unit without a space, such as 32k or 20GB";

/// What to say about a word that follows the value of each of these flags.
const ADVICE: [(&[&str], &str); 5] = [
    (&["--set", "--expect", "--token"], IN_QUOTES),
    (&["--match", "--type", "--remove", "--rename", "--drop", "--take"], REPEAT),
    (&["--drop-blocks"], "write the blocks with commas and no spaces, such as 0,1"),
    (&["--ctx", "--max-size", "--limit-rate"], NO_SPACE),
    (&["--for"], "name one runtime at a time"),
];

const UNITS: [&str; 11] = ["k", "kb", "kib", "m", "mb", "mib", "g", "gb", "gib", "t", "tb"];

pub fn find(matches: &ArgMatches, arguments: &[OsString]) -> Option<Finding> {
    let (verb, matches) = matches.subcommand()?;
    let id = ["model", "models"]
        .into_iter()
        .find(|id| matches.try_contains_id(id).is_ok_and(|it| it))?;
    let paths: Vec<_> = matches.get_raw(id)?.collect();
    if paths.len() < 2 {
        return None;
    }
    let is_stray = |word: &&str| {
        let is_like_a_path =
            word.contains(['/', '\\', '*']) || word.to_lowercase().contains(".gguf");
        !is_like_a_path && Path::new(word).symlink_metadata().is_err()
    };
    paths.iter().filter_map(|path| path.to_str()).filter(is_stray).find_map(|word| {
        let at = arguments.iter().rposition(|argument| argument == word)?;
        let flag = at.checked_sub(2).and_then(|at| arguments[at].to_str()).unwrap_or_default();
        let hint = advice(verb, flag, word)?;
        let message = format!("'{}' is not a file or a folder", Escaped::new(word.as_bytes()));
        Some(Finding::error(Code::Usage, message).hint(hint))
    })
}

/// `flag` is the argument that comes two places before the word.
fn advice(verb: &str, flag: &str, word: &str) -> Option<String> {
    let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
    let of_flag = ADVICE.iter().find(|(flags, _)| flags.contains(&flag)).map(|(_, advice)| *advice);
    let shown = Escaped::new(word.as_bytes());
    match (verb, of_flag) {
        // These verbs take a second path as their output, as llama-gguf-split does.
        ("merge" | "split", Some(NO_SPACE)) if !UNITS.contains(&&*word.to_lowercase()) => None,
        ("split", None) if is_number => Some(format!(
            "for that many files, use --shards {shown}; to name the output, use -o {shown}"
        )),
        ("merge" | "split", Some(IN_QUOTES | REPEAT) | None) => None,
        ("merge" | "split", Some(advice)) if advice != NO_SPACE && !is_number => None,
        (_, Some(advice)) => Some(advice.into()),
        ("edit", None) if word.contains('=') => {
            Some("to give a key a value, write --set before it".into())
        }
        ("inspect", None) if word.contains('.') => {
            Some(format!("to see a key or a tensor, use --match {shown}"))
        }
        ("extract", None) => Some("give the model first, and then the name of one tensor".into()),
        _ => None,
    }
}
