//! Turns the lines of a list into entries. Most forms have one line for a file: those of `sha256sum`,
//! BSD and OpenSSL, a table, or a model page. `certutil` and PowerShell's `Format-List` have several.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;

use super::lines::ListLine;
use super::path_index::components;
use crate::source::{Sha256, parse_sha256, split_tail};
use crate::storage::with_forward_slashes;

/// How llama-gguf-hash's lines start. They look like PowerShell's, but are about tensors.
const NOT_ABOUT_FILES: [&str; 4] = ["sha256    ", "sha1      ", "xxh64     ", "uuid      "];
/// What PowerShell puts in the place of the text that does not fit into a table's column.
const ELLIPSES: [&str; 2] = ["...", "…"];

/// What a list says of one file.
pub(super) struct ListEntry {
    pub sha256: Sha256,
    /// The number of the line that has the checksum.
    pub line: usize,
    /// The file's path, without what people put around it. It is empty for a bare hash.
    pub name: Vec<u8>,
    /// The path as `sha256sum -c` reads it, if that is not the same.
    pub literal_name: Option<Vec<u8>>,
    /// What else the path may be.
    pub other_names: Vec<Vec<u8>>,
    pub is_name_cut_short: bool,
    /// Where all its lines are in the decoded text.
    pub span: Range<usize>,
    /// Where the line with the checksum is.
    pub checksum_span: Range<usize>,
}

impl ListEntry {
    /// `line` has the checksum, and is one of `lines`.
    fn new(sha256: Sha256, name: Vec<u8>, line: &ListLine, lines: &[ListLine]) -> Self {
        Self {
            sha256,
            line: line.number,
            name,
            literal_name: None,
            other_names: Vec::new(),
            is_name_cut_short: false,
            span: lines[0].span.start..lines[lines.len() - 1].span.end,
            checksum_span: line.span.clone(),
        }
    }

    /// Each way to read the path, the likeliest first.
    pub fn names(&self) -> Vec<&[u8]> {
        let names = self.literal_name.iter().chain([&self.name]).chain(&self.other_names);
        names.map(Vec::as_slice).collect()
    }

    pub fn has_whole_name(&self) -> bool {
        !self.is_bare() && !self.is_name_cut_short
    }

    pub fn is_bare(&self) -> bool {
        components(&self.name).is_empty()
    }
}

/// Returns the entries, and the numbered texts that may be about a file although no entry says so.
pub(super) fn parse_entries(mut lines: &[ListLine]) -> (Vec<ListEntry>, Vec<(usize, Vec<u8>)>) {
    let (mut entries, mut others) = (Vec::new(), Vec::new());
    while let Some(line) = lines.first() {
        let unmarked = line.text.strip_prefix(b"\\").unwrap_or(&line.text);
        let mut used = 1;
        if NOT_ABOUT_FILES.iter().any(|start| unmarked.starts_with(start.as_bytes())) {
            // A manifest's lines are read elsewhere.
        } else if let Some((entry, count)) = of_certutil(lines).or_else(|| of_format_list(lines)) {
            entries.push(entry);
            used = count;
        } else if let Some((entry, count)) = of_row(lines) {
            others.extend(doubtful_text(line, &entry.name).map(|text| (line.number, text)));
            entries.push(entry);
            used = count;
        } else {
            others.push((line.number, line.text.clone()));
        }
        lines = &lines[used..];
    }
    (entries, others)
}

/// The entry that starts at the first line, and the number of its lines.
type ParsedEntry = Option<(ListEntry, usize)>;

fn of_certutil(lines: &[ListLine]) -> ParsedEntry {
    let [heading, checksum, rest @ ..] = lines else { return None };
    let mut names = names_in_heading(&heading.text)?;
    let sha256 = parse_checksum(&checksum.text)?;
    let count = if rest.first().is_some_and(|l| l.text.starts_with(b"CertUtil:")) { 3 } else { 2 };
    let entry = ListEntry::new(sha256, names.remove(0), checksum, &lines[..count]);
    Some((ListEntry { other_names: names, ..entry }, count))
}

/// The lines `Algorithm : SHA256`, `Hash : ...` and `Path : ...`, in any order.
fn of_format_list(lines: &[ListLine]) -> ParsedEntry {
    let (mut algorithm, mut hash, mut path, mut count) = (None, None, None, 0);
    while let Some(line) = lines.get(count)
        && let Some(colon) = memchr::memchr(b':', &line.text)
    {
        let value = line.text[colon + 1..].trim_ascii_start();
        let field = match line.text[..colon].trim_ascii_end() {
            b"Algorithm" => &mut algorithm,
            b"Hash" => &mut hash,
            b"Path" => &mut path,
            _ => break,
        };
        // A field that comes again belongs to the next file.
        if field.is_some() {
            break;
        }
        let (value, used) = unwrapped(value, &lines[count..]);
        *field = Some((value, line));
        count += used;
    }
    let ((digits, line), (path, _)) = (hash?, path?);
    if algorithm.is_some_and(|(name, _)| !is_sha256_label(&name)) {
        return None;
    }
    Some((ListEntry::new(parse_sha256(&digits)?, path, line, &lines[..count]), count))
}

fn of_row(lines: &[ListLine]) -> ParsedEntry {
    let line = &lines[0];
    let (sha256, name) = parse_line(&line.text)?;
    if !line.text.starts_with(b"SHA256  ") {
        let literal_name = literal_name(line).filter(|literal| *literal != name);
        let entry = ListEntry::new(sha256, name, line, &lines[..1]);
        return Some((ListEntry { literal_name, ..entry }, 1));
    }
    // This is a row of PowerShell's table, which fits the path into the width of the window.
    let (name, count) = unwrapped(&name, lines);
    let file_name = components(&name).pop().unwrap_or_default();
    let has_ellipsis = |mark: &&str| {
        file_name.ends_with(mark.as_bytes()) || file_name.starts_with(mark.as_bytes())
    };
    let is_name_cut_short = file_name.is_empty() || ELLIPSES.iter().any(has_ellipsis);
    let entry = ListEntry::new(sha256, name, line, &lines[..count]);
    Some((ListEntry { is_name_cut_short, ..entry }, count))
}

/// The value at the end of the first line, with what PowerShell has wrapped to the same column of
/// the next lines. Also returns the number of lines that it is on.
fn unwrapped(start: &[u8], lines: &[ListLine]) -> (Vec<u8>, usize) {
    let column = lines[0].indent + lines[0].text.len() - start.len();
    let (mut value, mut count) = (start.to_vec(), 1);
    for (previous, line) in lines.iter().zip(&lines[1..]) {
        if line.indent != column || line.number != previous.number + 1 {
            break;
        }
        // A line that was broken between two words ends in the space.
        if !previous.trailing.is_empty() {
            value.push(b' ');
        }
        value.extend(&line.text);
        count += 1;
    }
    (value, count)
}

/// The text of a row that may be about another file than the one with this name.
fn doubtful_text(line: &ListLine, name: &[u8]) -> Option<Vec<u8>> {
    let has_model = |text: &[u8]| memchr::memmem::find(text, b".gguf").is_some();
    // A line that is appended to a list without a final line end starts right after the last name.
    let first_word = name.split(|&byte| byte == b' ').next().unwrap_or_default();
    if let Some((start, digits)) = first_word.split_last_chunk::<64>()
        && has_model(start)
        && parse_sha256(digits).is_some()
    {
        let rest = memchr::memmem::find(&line.text, first_word)? + first_word.len();
        return Some([start, &line.text[rest..]].concat());
    }
    if has_model(&line.text) && !has_model(name) {
        return Some(line.text.clone());
    }
    // `NAME (new upload)` could be a name, or a name and a remark.
    name.contains(&b' ').then(|| name.to_vec())
}

/// The name as `sha256sum -c` reads it: all that follows the hash and its two-byte separator.
fn literal_name(line: &ListLine) -> Option<Vec<u8>> {
    let text = [&line.text[..], &line.trailing].concat();
    let escaped = text.strip_prefix(b"\\");
    let (hash, rest) = escaped.unwrap_or(&text).split_at_checked(64)?;
    parse_sha256(hash)?;
    let name = rest.strip_prefix(b"  ").or_else(|| rest.strip_prefix(b" *"))?;
    Some(if escaped.is_some() { unescape(name) } else { name.to_vec() })
}

/// The hash and the name without what people put around it. The name is empty for a bare hash.
fn parse_line(line: &[u8]) -> Option<(Sha256, Vec<u8>)> {
    // sha256sum marks with a backslash the lines whose names it had to escape.
    if let Some(escaped) = line.strip_prefix(b"\\") {
        return parse_unescaped_line(escaped).map(|(sha256, name)| (sha256, unescape(&name)));
    }
    parse_unescaped_line(line)
}

fn parse_unescaped_line(line: &[u8]) -> Option<(Sha256, Vec<u8>)> {
    // A name may hold 64 hex digits too, so a hash at either end of the line comes first.
    let words = places_of_words(line, |byte| !byte.is_ascii_alphanumeric()).into_iter();
    let hashes: Vec<_> =
        words.filter_map(|word| Some((word.start, parse_sha256(&line[word])?))).collect();
    let at_an_end = hashes.iter().find(|(at, _)| *at == 0 || at + 64 == line.len());
    let &(at, sha256) = at_an_end.or(hashes.first())?;
    let (before, after) = (trim_field(&line[..at]), &line[at + 64..]);

    let name = if before.is_empty() || is_sha256_label(before) {
        first_field(after)
    } else if let Some((label, name)) = tagged(before) {
        // BLAKE3 and SHA3-256 are as long as SHA-256.
        is_sha256_label(label).then_some(name)?
    } else {
        first_field(before)
    };
    Some((sha256, name.to_vec()))
}

/// The label and the name in `SHA256 (name)`.
fn tagged(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (label, name) = text.strip_suffix(b")")?.split_at(text.iter().position(|&c| c == b'(')?);
    Some((label.trim_ascii(), &name[1..]))
}

fn is_sha256_label(text: &[u8]) -> bool {
    ["sha256", "sha-256", "sha2-256"]
        .iter()
        .any(|label| text.eq_ignore_ascii_case(label.as_bytes()))
}

/// The name in a row that may have more columns, or a comment.
fn first_field(text: &[u8]) -> &[u8] {
    let text = trim_field(text);
    let ends_name = |at: &usize| {
        let (name, rest) = text.split_at(*at);
        let separator = rest.trim_ascii_start().first().is_some_and(|c| b"#,;|\"`".contains(c));
        let has_extension = || name.windows(5).any(|window| window == b".gguf");
        rest.starts_with(b"\t") || (separator || rest.starts_with(b"  ")) && has_extension()
    };
    trim_field(&text[..(0..text.len()).find(ends_name).unwrap_or(text.len())])
}

fn trim_field(text: &[u8]) -> &[u8] {
    let is_filler = |byte: &u8| b" \t*\"'`,;:=|".contains(byte);
    let (text, _) = split_tail(text, is_filler);
    &text[text.iter().take_while(|byte| is_filler(byte)).count()..]
}

fn unescape(name: &[u8]) -> Vec<u8> {
    let mut bytes = name.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => Some(match bytes.next()? {
            b'n' => b'\n',
            b'r' => b'\r',
            other => other,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

/// One line as `sha256sum` writes it, escapes included.
pub(crate) fn format_line(digest: &[u8], name: &OsStr) -> Vec<u8> {
    let name = with_forward_slashes(Path::new(name));
    let escaped: Vec<u8> = (name.iter())
        .flat_map(|byte| match byte {
            b'\\' => b"\\\\",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            plain => std::slice::from_ref(plain),
        })
        .copied()
        .collect();
    let marker = if escaped == name { "" } else { "\\" };
    [marker.as_bytes(), hex::encode(digest).as_bytes(), b"  ", &escaped, b"\n"].concat()
}

// `certutil -hashfile` writes a heading with the file's name, the checksum, and a line that reports
// success. The heading is in the user's language and code page, so the name is found by its shape.

/// In `SHA256 hash of X:`, `SHA256-Hash von X:` and `Hachage SHA256 de X :`, the name follows these.
const WORDS_BEFORE_NAME: [&[u8]; 3] = [b"of", b"von", b"de"];
/// No language needs more words than this between `SHA256` and the name.
const LONGEST_PHRASE: usize = 4;
/// French has a no-break space before a colon. These are its bytes in UTF-8, and in code pages.
const NO_BREAK_SPACES: [&[u8]; 3] = [b"\xC2\xA0", b"\xA0", b"\xFF"];

/// A checksum alone on its line. Windows 8 and older put a space between its bytes.
fn parse_checksum(line: &[u8]) -> Option<Sha256> {
    let digits: Vec<_> = line.iter().copied().filter(|&byte| byte != b' ').collect();
    parse_sha256(&digits)
}

/// Each way to read the file's name in a heading, the likeliest first. `None` for any other line.
fn names_in_heading(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let text = line.strip_suffix(b":").or(line.strip_suffix("：".as_bytes()))?;
    let text = NO_BREAK_SPACES.iter().find_map(|space| text.strip_suffix(*space)).unwrap_or(text);
    let words = places_of_words(text, |&byte| byte == b' ');
    let word = |index: usize| &text[words[index].clone()];
    let label = (0..words.len()).find(|&index| word(index).starts_with(b"SHA256"))?;
    // Some languages have words after the name, so the name ends with the last word that has a dot.
    let last = (0..words.len()).rfind(|&index| word(index).contains(&b'.'));
    let last = last.unwrap_or(words.len() - 1);
    if last == label {
        return None;
    }
    let mut first = if last < label { 0 } else { label + 1 };
    let mut longest_phrase = LONGEST_PHRASE;
    let known = (first..last.min(first + 2)).find(|&i| WORDS_BEFORE_NAME.contains(&word(i)));
    if let Some(known) = known {
        first = known + 1;
        // Windows 8 and older say `SHA256 hash of file X:`.
        longest_phrase = usize::from(word(first) == b"file");
    }
    let starts = first..=last.min(first + longest_phrase);
    let mut names: Vec<_> =
        starts.map(|start| without_bracket(&text[words[start].start..words[last].end])).collect();
    let phrase_len = (first..).take(names.len() - 1).take_while(|&i| is_prose(word(i))).count();
    names.swap(0, phrase_len);
    Some(names)
}

fn places_of_words(text: &[u8], is_separator: fn(&u8) -> bool) -> Vec<Range<usize>> {
    let mut start = 0;
    let places = text.split(is_separator).map(|word| {
        start += word.len() + 1;
        start - word.len() - 1..start - 1
    });
    places.filter(|place| !place.is_empty()).collect()
}

/// Whether the word is more likely part of a sentence than of a path.
fn is_prose(word: &[u8]) -> bool {
    let is_plain_word = word.len() > 1 && word.iter().all(u8::is_ascii_alphabetic);
    is_plain_word || !word.is_ascii() && !word.contains(&b'.') && !word.contains(&b':')
}

/// The Japanese heading ends with a bracket that was opened before the name.
fn without_bracket(name: &[u8]) -> Vec<u8> {
    name.strip_suffix(b")").unwrap_or(name).to_vec()
}
