//! Quotes an argument for a POSIX shell, or on Windows for PowerShell.

use std::fmt::Write;
use std::path::Path;

use crate::display::needs_escape;

/// The argument, quoted if need be, and safe for a terminal. Every slash stays as it is.
///
/// This is part of a stored format: journals and edit records know their changes again by this
/// text, so its bytes must not change. The command line quotes with it too.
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
