//! What a checksum list says of a file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::entries::{ListEntry, parse_entries};
use super::lines::ListLine;
use super::path_index::{ListedPath, PathIndex, components};
use crate::source::Sha256;

#[derive(Default)]
pub(crate) struct ChecksumList {
    pub(super) entries: Vec<ListEntry>,
    /// The index of each entry that names a file. One whose name can be read in several ways is
    /// here once for each.
    pub(super) named: PathIndex,
    /// The indexes of the entries whose names are cut short, or are not in UTF-8.
    pub(super) unclear_names: Vec<usize>,
    /// Lines that may be about a file without an entry saying so, with their numbers.
    pub(super) other_lines: Vec<(usize, Vec<u8>)>,
    /// In a tree: the only files that the entry with this index is for.
    owners: HashMap<usize, Vec<PathBuf>>,
}

/// Why a list cannot be trusted about a file. The numbers are lines.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Unreadable(usize),
    Conflict(usize, usize),
    /// PowerShell has shortened the path on this line, so it may be the file's.
    NameCutShort(usize),
    /// The name on this line is the file's, except for letters that are in an unknown encoding.
    NameGarbled(usize),
}

impl ChecksumList {
    pub fn parse(lines: &[ListLine]) -> Self {
        let (entries, other_lines) = parse_entries(lines);
        let (mut named, mut unclear_names) = (Vec::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            // If a longer path is possible too, a line that has exactly this path fits better.
            let may_be_longer = entry.other_names.iter().any(|name| name.len() > entry.name.len());
            let is_guess = entry.literal_name.is_some() || may_be_longer;
            named.push(ListedPath::new(&entry.name, is_guess, index));
            named.extend(entry.literal_name.iter().map(|name| ListedPath::new(name, false, index)));
            named.extend(entry.other_names.iter().map(|name| ListedPath::new(name, true, index)));
            if entry.is_name_cut_short || is_garbled(&entry.name) {
                unclear_names.push(index);
            }
        }
        let named = PathIndex::new(named);
        Self { entries, named, unclear_names, other_lines, owners: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn is_one_line(&self) -> bool {
        self.entries.len() == 1 && self.other_lines.is_empty()
    }

    /// The paths in the list, as they are written there.
    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.named.paths.iter().map(|path| &path.text[..])
    }

    /// The numbers of the lines that are no entry, and yet have what looks like a damaged SHA-256.
    pub(super) fn damaged_lines(&self) -> impl Iterator<Item = usize> {
        let has_entry: HashSet<_> = self.entries.iter().map(|entry| entry.line).collect();
        let is_near_miss = |word: &[u8]| {
            (48..=80).contains(&word.iter().filter(|byte| byte.is_ascii_hexdigit()).count())
        };
        let lines = self.other_lines.iter().filter(move |(line, text)| {
            // Only the ends of a line count. Another algorithm's checksum has its label before it.
            let last = words(text).last().filter(|_| text.starts_with(b"SHA256"));
            !has_entry.contains(line)
                && words(text).next().into_iter().chain(last).any(is_near_miss)
        });
        let cut = self.entries.iter().filter(|entry| entry.is_name_cut_short);
        lines.map(|(line, _)| *line).chain(cut.map(|entry| entry.line))
    }

    /// Keeps each of these entries for exactly these files. In a tree, many folders have a
    /// `model.gguf`, and one that is not listed must not be held to the checksum of another.
    pub(super) fn assign(&mut self, owners: HashMap<usize, Vec<PathBuf>>) {
        let assigned: HashSet<_> = owners.keys().map(|&index| self.entries[index].line).collect();
        self.other_lines.retain(|(line, _)| !assigned.contains(line));
        self.owners = owners;
    }

    /// The paths that fit a file best.
    pub(super) fn paths_fitting(&self, file: &Path) -> Vec<&ListedPath> {
        let is_allowed = |index: &usize| {
            self.owners.get(index).is_none_or(|owners| owners.iter().any(|owner| owner == file))
        };
        self.named.closest(file).into_iter().filter(|path| is_allowed(&path.entry)).collect()
    }

    /// The indexes of the entries that fit a file best, in order. Folders in the list count only to
    /// tell equal names apart, since downloads get moved.
    pub(super) fn entries_naming(&self, file: &Path) -> Vec<usize> {
        let mut indexes: Vec<_> = self.paths_fitting(file).iter().map(|path| path.entry).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes
    }

    /// The indexes of the entries with a bare hash. With `any_name`, also that of a sole entry.
    pub(super) fn unnamed_entries(&self, any_name: bool) -> Vec<usize> {
        let is_sole = any_name && self.entries.len() == 1;
        let is_unnamed = |&index: &usize| is_sole || self.entries[index].is_bare();
        (0..self.entries.len()).filter(is_unnamed).collect()
    }

    /// The checksum for a file.
    pub fn look_up(&self, file: &Path) -> Result<Option<Sha256>, Flaw> {
        if self.named.most_shared(file) == 0 {
            let name = file.file_name().unwrap_or_default().as_encoded_bytes();
            let mention = self.other_lines.iter().find(|(_, text)| mentions(text, name));
            return mention.map_or(Ok(None), |(line, _)| Err(Flaw::Unreadable(*line)));
        }
        self.agreed(&self.entries_naming(file))
    }

    /// For a file that the list does not name: a line that may be meant for it all the same.
    pub(super) fn unclear_name_for(&self, file: &Path) -> Option<Flaw> {
        let outline = ascii_outline(file.file_name()?.as_encoded_bytes());
        self.unclear_names.iter().map(|&index| &self.entries[index]).find_map(|entry| {
            if entry.is_name_cut_short {
                return Some(Flaw::NameCutShort(entry.line));
            }
            let is_alike = ascii_outline(&components(&entry.name).pop()?) == outline;
            is_alike.then_some(Flaw::NameGarbled(entry.line))
        })
    }

    /// Whether the list names the file together with this many of the folders that it is in.
    pub fn names_with_folders(&self, file: &Path, folders: usize) -> bool {
        self.named.most_shared(file) > folders
    }

    /// The list's bare hash. With `any_name`, also that of a list of one line.
    pub fn unnamed(&self, any_name: bool) -> Result<Option<Sha256>, Flaw> {
        self.agreed(&self.unnamed_entries(any_name))
    }

    /// The checksum that all these entries have.
    pub(super) fn agreed(&self, indexes: &[usize]) -> Result<Option<Sha256>, Flaw> {
        let mut entries = indexes.iter().map(|&index| &self.entries[index]);
        let Some(first) = entries.next() else { return Ok(None) };
        match entries.find(|other| other.sha256 != first.sha256) {
            Some(other) => Err(Flaw::Conflict(first.line, other.line)),
            None => Ok(Some(first.sha256)),
        }
    }
}

/// Windows writes a name in its local code page, and `?` for each letter that is not in that.
fn is_garbled(name: &[u8]) -> bool {
    str::from_utf8(name).is_err() || name.contains(&b'?')
}

/// The name with one `?` for each run of letters that differ from one encoding to another.
fn ascii_outline(name: &[u8]) -> Vec<u8> {
    let plain = |byte: &u8| if byte.is_ascii() { byte.to_ascii_lowercase() } else { b'?' };
    let mut outline: Vec<_> = name.iter().map(plain).collect();
    outline.dedup_by(|a, b| (*a, *b) == (b'?', b'?'));
    outline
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

#[cfg(test)]
mod tests {
    use super::super::format_line;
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
            "SHA256 hash of file C:\\a\\m 1.gguf:\n@\nCertUtil: -hashfile command completed successfully.",
            "SHA256-Hash von m 1.gguf:\n@\nCertUtil: -hashfile-Befehl wurde erfolgreich ausgeführt.",
            "Hachage SHA256 de m 1.gguf :\n@\nCertUtil: -hashfile La commande s’est terminée correctement.",
            "Hachage SHA256 de m 1.gguf\u{a0}:\n@",
            "SHA256 hash de m 1.gguf:\n@\nCertUtil: -hashfile comando completado correctamente.",
            "Хэш SHA256 m 1.gguf:\n@\nCertUtil: -hashfile — команда успешно выполнена.",
            "Хэш SHA256 old m 1.gguf:\n%\nХэш SHA256 m 1.gguf:\n@\n",
            "SHA256 的 .\\m 1.gguf 哈希:\n@\nCertUtil: -hashfile 命令成功完成。",
            "SHA256의 m 1.gguf 해시:\n@\nCertUtil: -hashfile 명령이 성공적으로 완료되었습니다.",
            "SHA256 ハッシュ (対象 m 1.gguf):\n@\nCertUtil: -hashfile コマンドは正常に完了しました。",
            "m 1.gguf SHA256 in an unknown language:\n@",
            "\r\nAlgorithm : SHA256\r\nHash      : @\r\nPath      : C:\\a\\m 1.gguf\r\n\r\n",
            "Path : C:\\b.gguf\nHash : %\n\nPath : C:\\m 1.gguf\nHash : @\n",
            "Hash : %\nPath : C:\\b.gguf\nHash : @\nPath : C:\\m 1.gguf\n",
            "Hash : @\nPath : C:\\a\\m \n       1.gg\n       uf\n",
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
        assert_eq!(look_up("@  m.gguf%  b.gguf", "/m.gguf"), Err(Flaw::Unreadable(1)));
        assert_eq!(look_up("@  m.gguf%  b.gguf", "/b.gguf"), Err(Flaw::Unreadable(1)));
        assert_eq!(look_up("SHA256,<b>@</b>,m.gguf", "/m.gguf"), Err(Flaw::Unreadable(1)));
        assert_eq!(look_up("SHA256 hash of old m.gguf:\n@", "/m.gguf"), Ok(None));
        assert_eq!(look_up("Hash : @0\nPath : m.gguf", "/m.gguf"), Err(Flaw::Unreadable(2)));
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
