//! How numbers, paths and text from files are shown to people.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter, Write};
use std::path::Path;

/// A number with thousands separators: `1,809`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Count(pub u64);

impl Count {
    /// The number with a noun that takes an `s`: `1 shard`, `1,809 tensors`.
    pub fn of(self, noun: &str) -> String {
        format!("{self} {noun}{}", if self.0 == 1 { "" } else { "s" })
    }
}

impl From<usize> for Count {
    fn from(count: usize) -> Self {
        Self(count as u64)
    }
}

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        for at in (1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(at, ',');
        }
        f.pad(&text)
    }
}

/// Bytes in decimal units, as model pages give them: `431.0 GB`. A small size is exact.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size(pub u64);

impl Size {
    const SMALLEST_ROUNDED: u64 = 10_000;

    /// `431.0 GB (401.4 GiB)`. This is for planning memory, which is sold in binary units.
    pub fn in_both_units(self) -> String {
        if self.0 < Self::SMALLEST_ROUNDED {
            return self.to_string();
        }
        format!("{self} ({})", self.scaled(1024.0, ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]))
    }

    fn scaled(self, step: f64, units: [&str; 6]) -> String {
        let (mut amount, mut unit) = (self.0 as f64 / step, 0);
        while amount >= step - 0.05 {
            (amount, unit) = (amount / step, unit + 1);
        }
        format!("{amount:.1} {}", units[unit])
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 < Self::SMALLEST_ROUNDED {
            return f.pad(&Count(self.0).of("byte"));
        }
        f.pad(&self.scaled(1000.0, ["kB", "MB", "GB", "TB", "PB", "EB"]))
    }
}

/// Three significant digits: `0.0213`, `-41.5`, `1.20e-7`.
pub(crate) fn short(value: f64) -> String {
    let size = value.abs();
    if size == 0.0 {
        "0".into()
    } else if (0.001..100_000.0).contains(&size) {
        let decimals = (2.0 - size.log10().floor()).max(0.0) as usize;
        format!("{value:.decimals$}")
    } else {
        format!("{value:.2e}")
    }
}

/// `a`, `a and b`, `a, b and c`, with this word in the place of "and".
pub(crate) fn listed(items: &[impl AsRef<str>], last_joint: &str) -> String {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} {last_joint} {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// Ascending numbers as `0-2, 5, 7-9`. A long series with even steps is `3, 7, ..., 47`.
pub(crate) fn ranges(numbers: &[u64], comma: &str) -> String {
    if let [first, second, _, _, .., last] = *numbers
        && second.saturating_sub(first) > 1
        && numbers.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(second - first))
    {
        return format!("{first}{comma}{second}{comma}...{comma}{last}");
    }
    let runs = numbers.chunk_by(|a, b| b.checked_sub(*a) == Some(1)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(comma)
}

/// Untrusted bytes made safe for a terminal: invalid UTF-8 and control, bidi and line-separator
/// characters are written as escapes.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a> {
    bytes: &'a [u8],
    shortened: bool,
    has_wrong_slashes: bool,
}

impl<'a> Escaped<'a> {
    /// All of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, shortened: false, has_wrong_slashes: false }
    }

    /// A path or a file name.
    pub(crate) fn path(path: &'a (impl AsRef<Path> + ?Sized)) -> Self {
        let bytes = path.as_ref().as_os_str().as_encoded_bytes();
        Self { has_wrong_slashes: has_wrong_slashes(bytes), ..Self::new(bytes) }
    }

    /// A name for a message. A damaged length can make a name of half the file.
    pub(crate) fn name(bytes: &'a [u8]) -> Self {
        const LONGEST: usize = 160;
        Self { shortened: bytes.len() > LONGEST, ..Self::new(&bytes[..bytes.len().min(LONGEST)]) }
    }
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for chunk in self.bytes.utf8_chunks() {
            for c in chunk.valid().chars() {
                if needs_escape(c) {
                    write!(f, "{}", c.escape_default())?;
                } else if c == '\\' && self.has_wrong_slashes {
                    f.write_char('/')?;
                } else {
                    f.write_char(c)?;
                }
            }
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
        }
        f.write_str(if self.shortened { "..." } else { "" })
    }
}

/// Untrusted bytes as a string of JSON, in which invalid UTF-8 is written as `\xff`. Characters that
/// cannot be seen are escapes too. Unlike with [`Escaped`], different bytes never give the same text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quoted<'a>(pub &'a [u8]);

impl Quoted<'_> {
    /// Whether a reader could take these bytes for others if they were printed as they are.
    pub fn is_needed_for(bytes: &[u8]) -> bool {
        let Ok(text) = str::from_utf8(bytes) else { return true };
        text.is_empty() || text.trim() != text || text.starts_with('"') || text.contains(is_hidden)
    }
}

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if matches!(c, '"' | '\\' | '\n' | '\r' | '\t') {
                    write!(f, "{}", c.escape_default())?;
                } else if is_hidden(c) {
                    let mut units = [0; 2];
                    let units = c.encode_utf16(&mut units);
                    units.iter().try_for_each(|unit| write!(f, "\\u{unit:04x}"))?;
                } else {
                    f.write_char(c)?;
                }
            }
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
        }
        f.write_char('"')
    }
}

/// Whether a terminal acts on this character, or shows it as a space or as nothing.
fn is_hidden(c: char) -> bool {
    let has_no_shape = matches!(c,
        '\u{AD}' | '\u{34F}' | '\u{115F}' | '\u{1160}' | '\u{180E}' | '\u{200B}'..='\u{200D}'
        | '\u{2060}'..='\u{206F}' | '\u{3164}' | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}' | '\u{FFA0}'
        | '\u{E0000}'..='\u{E01EF}');
    needs_escape(c) || has_no_shape || (c.is_whitespace() && c != ' ')
}

/// A path as text, with nothing escaped. An address has forward slashes on every system.
pub(crate) fn path_text(path: &Path) -> Cow<'_, str> {
    let text = path.to_string_lossy();
    if has_wrong_slashes(text.as_bytes()) { text.replace('\\', "/").into() } else { text }
}

/// Windows joins the parts of any path with backslashes, even those of an address such as
/// `hf://user/repo`. No local path there has `://` after more than a drive's letter.
fn has_wrong_slashes(path: &[u8]) -> bool {
    cfg!(windows) && memchr::memmem::find(path, b"://").is_some_and(|at| at > 1)
}

/// Whether a terminal would act on this character instead of showing it.
pub(crate) fn needs_escape(c: char) -> bool {
    let is_bidi_mark = matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2066}'..='\u{2069}');
    let separates_or_overrides = matches!(c, '\u{2028}'..='\u{202E}');
    c.is_control() || is_bidi_mark || separates_or_overrides
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_grouped_by_thousands() {
        let shown = [0, 999, 1000, 12_345, 123_456, 1_234_567].map(|n| Count(n).to_string());
        assert_eq!(shown, ["0", "999", "1,000", "12,345", "123,456", "1,234,567"]);
    }

    #[test]
    fn sizes_have_one_unit_unless_both_are_asked_for() {
        assert_eq!(Size(431_000_000_000).to_string(), "431.0 GB");
        assert_eq!(Size(431_000_000_000).in_both_units(), "431.0 GB (401.4 GiB)");
        assert_eq!(Size(999_999_999).in_both_units(), "1.0 GB (953.7 MiB)");
        assert_eq!(Size(u64::MAX).in_both_units(), "18.4 EB (16.0 EiB)");
        assert_eq!(Size(2016).in_both_units(), "2,016 bytes");
    }

    #[test]
    fn text_cannot_drive_the_terminal() {
        let text = ["é\x1b[2J\n\u{202E}\u{9b}".as_bytes(), b"\xff"].concat();
        assert_eq!(Escaped::new(&text).to_string(), r"é\u{1b}[2J\n\u{202e}\u{9b}\xff");
    }
}
