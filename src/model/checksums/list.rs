//! Checksum lists as people save them: from `sha256sum`, BSD and OpenSSL, PowerShell, `certutil`,
//! or copied off a model page.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::path_index::{ListedPath, PathIndex, components};
use super::{Line, Sha256, parse_sha256};
use crate::storage::with_forward_slashes;

/// How llama-gguf-hash's lines start. They look like PowerShell's, but are about tensors.
const NOT_ABOUT_FILES: [&str; 4] = ["sha256    ", "sha1      ", "xxh64     ", "uuid      "];

#[derive(Default)]
pub(crate) struct ChecksumList {
    entries: Vec<Entry>,
    /// The entries that name no file.
    bare: Vec<Entry>,
    /// The entries that name a file. One whose name can be read in two ways is here twice.
    named: PathIndex<Entry>,
    /// Lines that may be about a file without an entry saying so, with their numbers.
    other_lines: Vec<(usize, Vec<u8>)>,
}

/// A list, and the file that it was read from.
pub(super) struct OpenList {
    pub path: PathBuf,
    pub content: ChecksumList,
    /// `None` for a pipe.
    pub modified: Option<SystemTime>,
}

#[derive(Clone, Copy)]
struct Entry {
    sha256: Sha256,
    line: usize,
}

/// Why a list cannot be trusted about a file. The numbers are lines.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Unreadable(usize),
    Conflict(usize, usize),
}

impl ChecksumList {
    pub fn parse(lines: &[Line]) -> Self {
        let (mut list, mut named) = (Self::default(), Vec::new());
        let mut announced: Option<Vec<u8>> = None;
        for line in lines {
            let (text, number) = (&line.text[..], line.number);
            let unmarked = text.strip_prefix(b"\\").unwrap_or(text);
            if NOT_ABOUT_FILES.iter().any(|start| unmarked.starts_with(start.as_bytes())) {
                continue;
            }
            let Some((sha256, mut name)) = parse_line(text) else {
                // certutil puts the name on the line before.
                let name = text.strip_prefix(b"SHA256 hash of ");
                announced = name.and_then(|name| name.strip_suffix(b":")).map(<[u8]>::to_vec);
                list.other_lines.push((number, text.to_vec()));
                continue;
            };
            match announced.take() {
                Some(announced) if name.is_empty() => name = announced,
                // `NAME (new upload)` could be a name, or a name and a remark.
                _ if name.contains(&b' ') => list.other_lines.push((number, name.clone())),
                _ => {}
            }
            let entry = Entry { sha256, line: number };
            list.entries.push(entry);
            if components(&name).is_empty() {
                list.bare.push(entry);
            }
            let literal = literal_name(line).filter(|literal| *literal != name);
            named.push(ListedPath::new(&name, literal.is_some(), entry));
            named.extend(literal.map(|literal| ListedPath::new(&literal, false, entry)));
        }
        Self { named: PathIndex::new(named), ..list }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn is_one_line(&self) -> bool {
        self.entries.len() == 1 && self.other_lines.is_empty()
    }

    /// The paths in the list, as they are written there.
    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.named.paths().iter().map(|path| &path.text[..])
    }

    pub(super) fn unclear_lines(&self) -> impl Iterator<Item = &[u8]> {
        self.other_lines.iter().map(|(_, text)| &text[..])
    }

    /// Keeps each line for the files of a tree that fit it best. Returns the paths on the lines that
    /// fit none of the files.
    pub(super) fn reserve_for(&mut self, files: &[PathBuf]) -> Vec<Vec<u8>> {
        self.named.reserve_for(files.iter().map(PathBuf::as_path));
        let reserved = self.named.paths().iter().filter(|path| path.is_reserved());
        let mut seen: HashSet<_> = reserved.map(|path| path.value.line).collect();
        self.other_lines.retain(|(line, _)| !seen.contains(line));
        let unused = self.named.paths().iter().filter(|path| seen.insert(path.value.line));
        unused.map(|path| path.text.clone()).collect()
    }

    /// The checksum for a file. Folders in the list count only to tell equal names apart, since
    /// downloads get moved.
    pub fn look_up(&self, file: &Path) -> Result<Option<Sha256>, Flaw> {
        if self.named.most_shared(file) == 0 {
            let name = file.file_name().unwrap_or_default().as_encoded_bytes();
            let mention = self.other_lines.iter().find(|(_, text)| mentions(text, name));
            return mention.map_or(Ok(None), |(line, _)| Err(Flaw::Unreadable(*line)));
        }
        agreed(self.named.closest(file).into_iter().map(|path| &path.value))
    }

    /// Whether the list names the file together with this many of the folders that it is in.
    pub fn names_with_folders(&self, file: &Path, folders: usize) -> bool {
        self.named.most_shared(file) > folders
    }

    /// The list's bare hash. With `any_name`, also that of a list of one line.
    pub fn unnamed(&self, any_name: bool) -> Result<Option<Sha256>, Flaw> {
        let is_sole = any_name && self.entries.len() == 1;
        agreed(if is_sole { self.entries.iter() } else { self.bare.iter() })
    }
}

fn agreed<'a>(mut entries: impl Iterator<Item = &'a Entry>) -> Result<Option<Sha256>, Flaw> {
    let Some(first) = entries.next() else { return Ok(None) };
    match entries.find(|other| other.sha256 != first.sha256) {
        Some(other) => Err(Flaw::Conflict(first.line.min(other.line), first.line.max(other.line))),
        None => Ok(Some(first.sha256)),
    }
}

/// The bytes that may stand next to a name in a line of text.
const WORD_EDGES: &[u8] = b" \t/\\*\"'():,;|`";

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| WORD_EDGES.contains(byte)).filter(|word| !word.is_empty())
}

fn mentions(text: &[u8], name: &[u8]) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| WORD_EDGES.contains(byte));
    (0..text.len()).any(|at| {
        text[at..].starts_with(name)
            && is_edge(text[..at].last())
            && is_edge(text.get(at + name.len()))
    })
}

/// The name as `sha256sum -c` reads it: all that follows the hash and its two-byte separator.
fn literal_name(line: &Line) -> Option<Vec<u8>> {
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
    let hashes = hashes_in(line);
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

/// Each word of exactly 64 hex digits, with its offset.
fn hashes_in(line: &[u8]) -> Vec<(usize, Sha256)> {
    let mut at = 0;
    let words = line.split(|byte| !byte.is_ascii_alphanumeric()).map(|word| {
        at += word.len() + 1;
        (at - word.len() - 1, word)
    });
    words.filter_map(|(at, word)| Some((at, parse_sha256(word)?))).collect()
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

fn trim_field(mut text: &[u8]) -> &[u8] {
    let is_filler = |byte: &u8| b" \t*\"'`,;:=|".contains(byte);
    while let [first, rest @ ..] = text
        && is_filler(first)
    {
        text = rest;
    }
    while let [rest @ .., last] = text
        && is_filler(last)
    {
        text = rest;
    }
    text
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

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: Sha256 = [0xAB; 32];

    fn parse(text: &[u8]) -> ChecksumList {
        ChecksumList::parse(&super::super::split_into_lines(text).unwrap())
    }

    fn look_up(text: &str, file: &str) -> Result<Option<Sha256>, Flaw> {
        let text = text.replace('@', &"ab".repeat(32)).replace('%', &"cd".repeat(32));
        parse(text.as_bytes()).look_up(Path::new(file))
    }

    #[test]
    fn every_common_form_gives_the_hash() {
        for text in [
            "@  m 1.gguf\n",
            "@ *m 1.gguf",
            "@ m 1.gguf\r\n",
            "@\tm 1.gguf\t1234\n",
            "%  other.gguf\r@  m 1.gguf\r",
            "%  other.gguf\0@  m 1.gguf\0",
            "\u{feff}# sums\n\n  @  ./m 1.gguf  \n",
            "Checksums for m 1.gguf:\n@  Q4/m 1.gguf  # the first\n",
            "@  M 1.GGUF",
            "sha256:@  m 1.gguf",
            "SHA256 (m 1.gguf) = @",
            "SHA2-256(dir/m 1.gguf)= @",
            "MD5 (m 1.gguf) = 00\nBLAKE3 (m 1.gguf) = %\nSHA256 (m 1.gguf) = @",
            "m 1.gguf: @",
            "m 1.gguf,1234,@",
            "| `m 1.gguf` | @ |",
            "Algorithm  Hash  Path\nSHA256          @       C:\\models\\m 1.gguf",
            "\"SHA256\",\"@\",\"C:\\models\\m 1.gguf\"",
            "SHA256 hash of m 1.gguf:\r\n@\r\nCertUtil: -hashfile command completed successfully.",
        ] {
            assert_eq!(look_up(text, "/a/m 1.gguf"), Ok(Some(HASH)), "{text:?}");
        }
    }

    #[test]
    fn folders_tell_equal_names_apart() {
        let text = "%  Q8/m.gguf\n@  Q4/m.gguf\n";
        assert_eq!(look_up(text, "/a/Q4/m.gguf"), Ok(Some(HASH)));
        assert_eq!(look_up(text, "/a/moved/m.gguf"), Err(Flaw::Conflict(1, 2)));
        assert_eq!(look_up("%  Q8/m.gguf\n@  m.gguf\n", "/a/m.gguf"), Ok(Some(HASH)));
    }

    #[test]
    fn a_damaged_line_is_not_passed_over() {
        assert_eq!(look_up("%  a.gguf\n@0  m.gguf\n", "/m.gguf"), Err(Flaw::Unreadable(2)));
        assert_eq!(look_up("sha256    @  m.gguf", "/m.gguf"), Ok(None));
        assert_eq!(look_up("@  m.gguf (new upload)", "/m.gguf"), Err(Flaw::Unreadable(1)));
        assert_eq!(look_up("@  m.gguf.part1of2  # 16 kB", "/m.gguf.part1of2"), Ok(Some(HASH)));
        assert_eq!(look_up("@0  llm.gguf\n# m.gguf", "/m.gguf"), Ok(None));
    }

    #[test]
    fn odd_names_survive_writing_and_reading() {
        for name in ["plain.gguf", "new\nline.gguf", "back\\slash.gguf", "a, b (1).gguf"] {
            let list = parse(&format_line(&HASH, name.as_ref()));
            assert_eq!(list.look_up(&Path::new("/a").join(name)), Ok(Some(HASH)), "{name:?}");
        }
    }
}
