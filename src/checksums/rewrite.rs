//! Changes the text of a list for files that have changed, and keeps every other byte of it.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::entries::{ListEntry, format_line};
use super::lines::{UTF16_BE_BOM, UTF16_LE_BOM, split_into_lines};
use super::list::ChecksumList;
use super::list_files::OpenList;
use super::path_index::components;
use crate::display::Escaped;
use crate::remedy::{phrase, verb};
use crate::source::Sha256;
use crate::storage::folder_of;
use crate::{Code, Finding};

/// What has happened to the files of one list. All paths are absolute.
#[derive(Default)]
pub(crate) struct ListChanges {
    /// The files that the list names, with the checksums that they have now.
    pub listed: Vec<(PathBuf, Sha256)>,
    /// The files that the list names, and that exist no more.
    pub gone: Vec<PathBuf>,
    /// The files that get a line if the list loses one.
    pub unlisted: Vec<(PathBuf, Sha256)>,
}

/// The text that the spans of lines count in. UTF-16 loses its byte order mark. The bytes of UTF-8
/// or of a code page are never converted.
fn decode(bytes: &[u8]) -> Option<Vec<u8>> {
    let unit = match bytes.get(..2) {
        Some(UTF16_LE_BOM) => u16::from_le_bytes,
        Some(UTF16_BE_BOM) => u16::from_be_bytes,
        _ => return Some(bytes.to_vec()),
    };
    let units: Vec<_> = bytes[2..].as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    String::from_utf16(&units).ok().map(String::into_bytes)
}

/// The text in the encoding that `original` has.
fn encode_like(original: &[u8], text: Vec<u8>) -> Option<Vec<u8>> {
    let pair = match original.get(..2) {
        Some(UTF16_LE_BOM) => u16::to_le_bytes,
        Some(UTF16_BE_BOM) => u16::to_be_bytes,
        _ => return Some(text),
    };
    let units = str::from_utf8(&text).ok()?.encode_utf16();
    Some(original[..2].iter().copied().chain(units.flat_map(pair)).collect())
}

/// The new bytes of the list at `path`, which has `bytes` now. They are read again as a list before
/// they are returned, and must then give each file its checksum.
pub(crate) fn renewed_list(
    path: &Path,
    bytes: &[u8],
    changes: &ListChanges,
) -> Result<Vec<u8>, Finding> {
    let attempt = |keeps_style| rewrite(path, bytes, changes, keeps_style);
    attempt(true).or_else(|| attempt(false)).ok_or_else(|| {
        let mut problem = Finding::about(path, Code::BadChecksumList, "cannot be renewed by gguf");
        for (file, sha256) in &changes.listed {
            let (digits, file) = (hex::encode(sha256), Escaped::path(file));
            problem = problem.detail(format!("the checksum of {file} is now {digits}"));
        }
        problem.hint(phrase!["make the list again; ", verb("hash"), " prints its lines"])
    })
}

fn parse(path: &Path, bytes: &[u8]) -> Option<OpenList> {
    let content = ChecksumList::parse(&split_into_lines(bytes).ok()?);
    Some(OpenList { path: path.to_owned(), content, modified: None })
}

fn rewrite(path: &Path, bytes: &[u8], changes: &ListChanges, keeps_style: bool) -> Option<Vec<u8>> {
    let list = parse(path, bytes)?;
    let (text, entries) = (decode(bytes)?, &list.content.entries);
    let (mut edits, mut expected) = (Vec::<(Range<usize>, Vec<u8>)>::new(), Vec::new());
    let mut kept = HashSet::new();
    for (file, sha256) in &changes.listed {
        for index in list.entries_for(file) {
            kept.insert(index);
            let span = entries[index].checksum_span.clone();
            edits.push((span.clone(), with_checksum(&text[span], &entries[index].sha256, sha256)?));
            expected.push((file, sha256));
        }
    }

    let mut lost = Vec::new();
    for file in &changes.gone {
        // A list that is named for this file may have the line of its successor by now.
        let indexes = list.entries_for(file).into_iter().filter(|index| !kept.contains(index));
        lost.extend(indexes.map(|index| (&entries[index], file)));
    }
    lost.sort_by_key(|(entry, _)| entry.span.start);
    let mut new_lines = Vec::new();
    if let Some(&(model, old_file)) = lost.first() {
        let style = EntryStyle { text: &text, entry: model, file: old_file };
        for (file, sha256) in &changes.unlisted {
            let styled = style.entry_for(file, sha256).filter(|_| keeps_style);
            // A list can be trusted only about the files in and below its own folder.
            let Ok(relative) = file.strip_prefix(folder_of(path)) else { continue };
            new_lines.extend(styled.unwrap_or_else(|| style.plain_line(relative, sha256)));
            expected.push((file, sha256));
        }
    }
    for (entry, _) in lost {
        // The new lines take the place of the first old one.
        edits.push((with_blank_line(&text, entry), std::mem::take(&mut new_lines)));
    }

    let renewed = encode_like(bytes, apply(&text, edits))?;
    let result = parse(path, &renewed)?;
    let is_listed = |(file, sha256): &(&PathBuf, &Sha256)| {
        result.content.agreed(&result.entries_for(file)) == Ok(Some(**sha256))
    };
    expected.iter().all(is_listed).then_some(renewed)
}

fn apply(text: &[u8], mut edits: Vec<(Range<usize>, Vec<u8>)>) -> Vec<u8> {
    edits.sort_by_key(|(span, _)| span.start);
    let (mut result, mut copied) = (Vec::new(), 0);
    for (span, replacement) in edits {
        // A file that has two paths finds its line twice.
        if span.start >= copied {
            result.extend(&text[copied..span.start]);
            result.extend(replacement);
            copied = span.end;
        }
    }
    result.extend(&text[copied..]);
    result
}

/// The text with the digits of `old` replaced, in their letter case and with their spaces.
fn with_checksum(text: &[u8], old: &Sha256, new: &Sha256) -> Option<Vec<u8>> {
    let lower = text.to_ascii_lowercase();
    ["", " "].into_iter().find_map(|separator| {
        let spell = |sha256: &Sha256| sha256.map(|byte| hex::encode([byte])).join(separator);
        let (old, mut new) = (spell(old), spell(new));
        // A name may have the same digits, and a checksum at the end of its line comes after that.
        let is_last = lower.trim_ascii_end().ends_with(old.as_bytes());
        let is_first = lower.trim_ascii_start().starts_with(old.as_bytes());
        let find = if is_last && !is_first { memmem::rfind } else { memmem::find };
        let start = find(&lower, old.as_bytes())?;
        let end = start + old.len();
        if text[start..end].iter().any(u8::is_ascii_uppercase) {
            new.make_ascii_uppercase();
        }
        Some([&text[..start], new.as_bytes(), &text[end..]].concat())
    })
}

/// The entry's span. For an entry of several lines, it includes the blank line that sets it apart.
fn with_blank_line(text: &[u8], entry: &ListEntry) -> Range<usize> {
    let line_end = line_end_of(&text[entry.span.clone()]);
    let has_blank_line =
        entry.span != entry.checksum_span && text[entry.span.end..].starts_with(line_end);
    entry.span.start..entry.span.end + if has_blank_line { line_end.len() } else { 0 }
}

/// The last line end in the text.
fn line_end_of(text: &[u8]) -> &[u8] {
    match memchr::memrchr3(b'\n', b'\r', 0, text) {
        Some(at) if text[..=at].ends_with(b"\r\n") => b"\r\n",
        Some(at) => &text[at..=at],
        None => b"\n",
    }
}

/// An entry of the list, as the pattern for new ones.
struct EntryStyle<'a> {
    text: &'a [u8],
    entry: &'a ListEntry,
    /// The file that the entry names.
    file: &'a Path,
}

impl EntryStyle<'_> {
    /// The same lines with another name and checksum. `None` if they would then say something false.
    fn entry_for(&self, file: &Path, sha256: &Sha256) -> Option<Vec<u8>> {
        if folder_of(file) != folder_of(self.file) {
            return None;
        }
        let old = &self.text[with_blank_line(self.text, self.entry)];
        let path_start = memmem::rfind(old, &self.entry.name)?;
        let path_end = path_start + self.entry.name.len();
        let folders = self.entry.name.strip_suffix(&components(&self.entry.name).pop()?[..])?;
        let (before, after) = (&old[..path_start], &old[path_end..]);

        // Another number beside the checksum is probably the size or the date of the old file.
        let rest = with_checksum(&[before, after].concat(), &self.entry.sha256, &[0xAA; 32])?;
        let mut numbers = rest.split(|byte| !byte.is_ascii_digit());
        if numbers.any(|number| !matches!(number, b"" | b"2" | b"256")) {
            return None;
        }
        let lines = [before, folders, file.file_name()?.as_encoded_bytes(), after].concat();
        let mut lines = with_checksum(&lines, &self.entry.sha256, sha256)?;
        if !lines.ends_with(line_end_of(old)) {
            lines.extend(line_end_of(self.text));
        }
        Some(lines)
    }

    /// A line as `sha256sum` writes it, but with this list's line end.
    fn plain_line(&self, path: &Path, sha256: &Sha256) -> Vec<u8> {
        let mut line = format_line(sha256, path.as_os_str());
        line.pop();
        line.extend(line_end_of(self.text));
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In the texts, `@` and `%` are the old checksums, and the letters in brackets the new ones.
    fn expand(text: &str) -> String {
        let text = text.replace('@', &"ab".repeat(32)).replace('%', &"CD".repeat(32));
        let text = text.replace("[e]", &"e1".repeat(32)).replace("[E]", &"E1".repeat(32));
        text.replace("[f]", &"f2".repeat(32)).replace("[F]", &"F2".repeat(32))
    }

    fn encodings(text: &str) -> [Vec<u8>; 4] {
        let text = expand(text);
        let utf16 = |mark| encode_like(mark, text.clone().into()).unwrap();
        let with_mark = format!("\u{feff}{text}").into();
        [utf16(UTF16_LE_BOM), utf16(UTF16_BE_BOM), with_mark, text.into()]
    }

    #[track_caller]
    fn assert_renewed(changes: &ListChanges, old: &str, new: &str) {
        for (old, new) in encodings(old).into_iter().zip(encodings(new)) {
            let renewed = renewed_list(Path::new("/d/SHA256SUMS"), &old, changes).unwrap();
            assert_eq!(renewed.escape_ascii().to_string(), new.escape_ascii().to_string());
            assert_eq!(renewed_list(Path::new("/d/SHA256SUMS"), &new, changes), Ok(new));
        }
    }

    #[test]
    fn only_the_digits_change() {
        let listed = vec![("/d/m.gguf".into(), [0xE1; 32])];
        let changes = ListChanges { listed, ..ListChanges::default() };
        assert_renewed(&changes, "# é @\n@  é.gguf\n@ *m.gguf", "# é @\n@  é.gguf\n[e] *m.gguf");
        assert_renewed(
            &changes,
            "Hash : %\r\nPath : m.gguf\r\n",
            "Hash : [E]\r\nPath : m.gguf\r\n",
        );
        let spaced = |pair| format!("SHA256 hash of file m.gguf:\n{}\n", [pair; 32].join(" "));
        assert_renewed(&changes, &spaced("ab"), &spaced("e1"));
    }

    #[test]
    fn new_files_take_the_place_and_the_style_of_those_that_are_gone() {
        let changes = ListChanges {
            gone: vec!["/d/q/m.gguf".into()],
            unlisted: vec![("/d/q/a.gguf".into(), [0xE1; 32]), ("/d/q/b.gguf".into(), [0xF2; 32])],
            ..ListChanges::default()
        };
        for (old, new) in [
            ("@ *./q/m.gguf\n%  x\n", "[e] *./q/a.gguf\n[f] *./q/b.gguf\n%  x\n"),
            (
                "#\r\nSHA256 (q/m.gguf) = @",
                "#\r\nSHA256 (q/a.gguf) = [e]\r\nSHA256 (q/b.gguf) = [f]\r\n",
            ),
            ("q/m.gguf,1234,@\r\n", "[e]  q/a.gguf\r\n[f]  q/b.gguf\r\n"),
            (
                "Hash : %\nPath : C:\\q\\m.gguf\n\n",
                "Hash : [E]\nPath : C:\\q\\a.gguf\n\nHash : [F]\nPath : C:\\q\\b.gguf\n\n",
            ),
            (
                "SHA256-Hash von q\\m.gguf:\n@\nCertUtil: ü\n",
                "SHA256-Hash von q\\a.gguf:\n[e]\nCertUtil: ü\nSHA256-Hash von q\\b.gguf:\n[f]\nCertUtil: ü\n",
            ),
        ] {
            assert_renewed(&changes, old, new);
        }
    }
}
