//! Commands that are printed for the user to run: for a POSIX shell, or on Windows for PowerShell.

use std::fmt::Write;
use std::path::Path;

use crate::display::{needs_escape, path_text};

/// How to stop a program that has a model open, and how to find it first.
pub(crate) const STOP_THAT_PROGRAM: &str = if cfg!(windows) {
    "stop that program (Resource Monitor names it, under Associated Handles)"
} else if cfg!(target_os = "macos") {
    "stop that program (`lsof` on the file names it)"
} else {
    "stop that program (`fuser -v` on the file names it)"
};

/// The path as an argument of a command: quoted if need be, and safe for a terminal.
pub(crate) fn for_a_shell(path: &Path) -> String {
    if !cfg!(windows) {
        return for_posix(path);
    }
    let text = path_text(path);
    let quoted = for_powershell(&text);
    // The PowerShell that comes with Windows would pass `\"` on as a quote inside the argument. A
    // second backslash prevents that, and does no harm at the end of a folder's path.
    if quoted.ends_with("\\\"") { for_powershell(&format!("{text}\\")) } else { quoted }
}

/// The same for an argument that is not a path, and in which every slash must stay as it is.
pub(crate) fn text_for_a_shell(text: &Path) -> String {
    if cfg!(windows) { for_powershell(&text.to_string_lossy()) } else { for_posix(text) }
}

fn for_posix(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let dot = if bytes.starts_with(b"-") { "./" } else { "" };
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+,@%:=".contains(c);
    match path.to_str() {
        Some(text) if text.chars().all(is_plain) => format!("{dot}{text}"),
        Some(text) if !text.chars().any(needs_escape) => {
            format!("'{dot}{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{dot}{}'", bytes.escape_ascii()),
    }
}

/// This uses double quotes, because cmd.exe understands those too. So only an argument with a
/// character that needs an escape is for PowerShell alone.
fn for_powershell(text: &str) -> String {
    let dot = if text.starts_with('-') { r".\" } else { "" };
    if text.chars().all(|c| c.is_alphanumeric() || r"\/._-+:=".contains(c)) {
        return format!("{dot}{text}");
    }
    let mut quoted = format!("\"{dot}");
    for c in text.chars() {
        match c {
            // PowerShell takes the typographic double quotes for quotes too.
            '$' | '`' | '"' | '\u{201C}'..='\u{201E}' => quoted.extend(['`', c]),
            _ if needs_escape(c) => drop(write!(quoted, "$([char]0x{:x})", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn powershell_expands_nothing_in_an_argument() {
        for (text, expected) in [
            (r"C:\models\X-Q4_K.gguf", r"C:\models\X-Q4_K.gguf"),
            (r"-x.gguf", r".\-x.gguf"),
            (r"My Models\it's (1).gguf", r#""My Models\it's (1).gguf""#),
            (r"a,b", r#""a,b""#),
            (r"@list", r#""@list""#),
            (r"\\nas\d$\$env`.gguf", r#""\\nas\d`$\`$env``.gguf""#),
            ("say=\"\u{201C}\n", "\"say=`\"`\u{201C}$([char]0xa)\""),
        ] {
            assert_eq!(for_powershell(text), expected);
        }
    }
}
