//! Small helpers for paths, and for look-ups that may find nothing.

use std::io;
use std::path::{Path, PathBuf};

use crate::display::{Escaped, needs_escape};

/// The folder that holds `path`, which is `.` for a bare name.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `X.gguf` and `.partial` give `X.gguf.partial`.
pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Turns "not found" into `None`.
pub(crate) fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// The path as an argument of a command: quoted if need be, and safe for a terminal.
pub(crate) fn for_a_shell(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let dot = if bytes.starts_with(b"-") { "./" } else { "" };
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+,@%:=".contains(c);
    match path.to_str() {
        Some(text) if text.chars().all(is_plain) => format!("{dot}{text}"),
        Some(text) if cfg!(windows) => format!("\"{dot}{}\"", Escaped::new(text.as_bytes())),
        Some(text) if !text.chars().any(|c| c.is_control() || needs_escape(c)) => {
            format!("'{dot}{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{dot}{}'", bytes.escape_ascii()),
    }
}
