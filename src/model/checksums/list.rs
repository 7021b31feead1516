//! Checksum lists as people save them: from `sha256sum`, BSD and OpenSSL, PowerShell, `certutil`,
//! or copied off a model page.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{Line, Sha256, parse_sha256};

/// How llama-gguf-hash's lines start. They look like PowerShell's, but are about tensors.
const NOT_ABOUT_FILES: [&str; 4] = ["sha256    ", "sha1      ", "xxh64     ", "uuid      "];

#[derive(Default)]
pub(crate) struct ChecksumList {
    entries: Vec<Entry>,
    /// Indexes into `entries`, by the file's own name in lower case.
    by_name: HashMap<Vec<u8>, Vec<usize>>,
    /// Lines that may be about a file without an entry saying so, with their numbers.
    other_lines: Vec<(usize, Vec<u8>)>,
}

/// A list, and the file that it was read from.
pub(super) struct OpenList {
    pub path: PathBuf,
    pub content: ChecksumList,
}

struct Entry {
    sha256: Sha256,
    /// Folders, then the name. Empty for a bare hash.
    path: Vec<Vec<u8>>,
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
        let mut list = Self::default();
        let mut announced: Option<Vec<u8>> = None;
        for (line, text) in lines.iter().map(|line| (line.number, &line.text)) {
            if NOT_ABOUT_FILES.iter().any(|start| text.starts_with(start.as_bytes())) {
                continue;
            }
            match (parse_line(text), announced.take()) {
                (Some((sha256, name)), Some(announced)) if name.is_empty() => {
                    list.add(sha256, &announced, line);
                }
                (Some((sha256, name)), _) => {
                    // `NAME (new upload)` could be a name, or a name and a remark.
                    list.other_lines.extend(name.contains(&b' ').then(|| (line, name.clone())));
                    list.add(sha256, &name, line);
                }
                (None, _) => {
                    // certutil puts the name on the line before.
                    let name = text.strip_prefix(b"SHA256 hash of ");
                    announced = name.and_then(|name| name.strip_suffix(b":")).map(<[u8]>::to_vec);
                    list.other_lines.push((line, text.to_vec()));
                }
            }
        }
        list
    }

    fn add(&mut self, sha256: Sha256, name: &[u8], line: usize) {
        let path = components(name);
        if let Some(own_name) = path.last() {
            self.by_name.entry(own_name.to_ascii_lowercase()).or_default().push(self.entries.len());
        }
        self.entries.push(Entry { sha256, path, line });
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_one_line(&self) -> bool {
        self.entries.len() == 1 && self.other_lines.is_empty()
    }

    pub fn lower_case_names(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.by_name.keys()
    }

    /// The checksum for a file. Folders in the list count only to tell equal names apart, since
    /// downloads get moved.
    pub fn look_up(&self, file: &Path) -> Result<Option<Sha256>, Flaw> {
        let matches = self.matches(file);
        let Some(best) = matches.iter().map(|(closeness, _)| *closeness).max() else {
            let name = file.file_name().unwrap_or_default().as_encoded_bytes();
            let mention = self.other_lines.iter().find(|(_, text)| mentions(text, name));
            return mention.map_or(Ok(None), |(line, _)| Err(Flaw::Unreadable(*line)));
        };
        agreed(matches.iter().filter(|(closeness, _)| *closeness == best).map(|(_, entry)| *entry))
    }

    /// Whether the list names the file together with the folder that it is in.
    pub fn names_with_folder(&self, file: &Path) -> bool {
        self.matches(file).iter().any(|(closeness, _)| closeness.shared > 1)
    }

    /// The list's bare hash. With `any_name`, also that of a list of one line.
    pub fn unnamed(&self, any_name: bool) -> Result<Option<Sha256>, Flaw> {
        let sole = any_name && self.entries.len() == 1;
        agreed(self.entries.iter().filter(|entry| sole || entry.path.is_empty()))
    }

    fn matches(&self, file: &Path) -> Vec<(Closeness, &Entry)> {
        let path = components(file.as_os_str().as_encoded_bytes());
        let named = path.last().and_then(|name| self.by_name.get(&name.to_ascii_lowercase()));
        let closeness = |entry: &Entry| {
            let pairs = entry.path.iter().rev().zip(path.iter().rev());
            let shared = pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
            let same_case = entry.path.last() == path.last();
            Closeness { same_case, shared, whole: shared == entry.path.len() }
        };
        let entries = named.into_iter().flatten().map(|&index| &self.entries[index]);
        entries.map(|entry| (closeness(entry), entry)).collect()
    }
}

/// How well an entry's path fits a file's. Greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Closeness {
    same_case: bool,
    /// How many components, from the end, are the same.
    shared: usize,
    whole: bool,
}

fn agreed<'a>(mut entries: impl Iterator<Item = &'a Entry>) -> Result<Option<Sha256>, Flaw> {
    let Some(first) = entries.next() else { return Ok(None) };
    match entries.find(|other| other.sha256 != first.sha256) {
        Some(other) => Err(Flaw::Conflict(first.line, other.line)),
        None => Ok(Some(first.sha256)),
    }
}

fn mentions(text: &[u8], name: &[u8]) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| b" \t/\\*\"'():,;|`".contains(byte));
    (0..text.len()).any(|at| {
        text[at..].starts_with(name)
            && is_edge(text[..at].last())
            && is_edge(text.get(at + name.len()))
    })
}

pub(super) fn components(path: &[u8]) -> Vec<Vec<u8>> {
    let parts = path.split(|byte| b"/\\".contains(byte));
    parts.filter(|part| !matches!(*part, b"" | b"." | b"-")).map(<[u8]>::to_vec).collect()
}

/// The hash and the name, which is empty for a bare hash.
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
    let name = name.as_encoded_bytes();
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
