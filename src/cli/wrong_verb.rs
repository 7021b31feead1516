//! Suggests the verb that a new user means. clap can only suggest one that is spelled alike.

use std::path::Path;

use crate::display::Escaped;
use crate::{Code, Finding};
use clap::error::{ContextKind, ContextValue, ErrorKind};

const OTHER_NAMES: [(&str, &[&str]); 9] = [
    ("inspect", &["info", "dump", "show", "list", "ls", "view", "metadata", "stats", "get"]),
    ("verify", &["check", "validate", "test", "lint"]),
    ("merge", &["join", "combine", "cat", "download", "pull"]),
    ("split", &["shard"]),
    ("edit", &["set", "patch", "set-metadata"]),
    ("repair", &["fix"]),
    ("update", &["upgrade"]),
    ("diff", &["compare", "cmp"]),
    ("extract", &["export", "dequantize"]),
];

pub fn explain(error: &clap::Error) -> Option<Finding> {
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
