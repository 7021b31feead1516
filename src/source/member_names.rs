//! What a file's name says about the set that it belongs to. Content has the last word.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::storage::{folder_of, name_from_bytes};

pub(crate) const EXTENSION: &[u8] = b".gguf";

/// A name that places a file in a numbered family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberName {
    pub family: Family,
    /// As written: parts count from 0 or 1, letters from 0.
    pub index: u64,
    /// How many characters the index is padded to.
    width: usize,
}

/// What the names of a set share: they are `before`, an index, then `after`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Family {
    before: Vec<u8>,
    after: Vec<u8>,
    /// How much of `before` is the model's own name.
    stem_len: usize,
    pub style: NameStyle,
    /// The number of members, if the names give it.
    pub total: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NameStyle {
    /// `X-00001-of-00010.gguf`
    Shard,
    /// `X.gguf.part1of3`, `X.gguf.part0`, `X.gguf.001`
    NumberedPart,
    /// `X.gguf-split-a`, `X.gguf.partaa`
    LetteredPart,
}

impl Family {
    /// The model's own name.
    pub fn stem(&self) -> &[u8] {
        &self.before[..self.stem_len]
    }

    /// The name of the whole: `X.gguf`.
    pub fn merged_name(&self) -> OsString {
        let stem = self.stem();
        let extension = if strip_suffix(stem, EXTENSION).is_some() { &[] } else { EXTENSION };
        name_from_bytes(&[stem, extension].concat())
    }
}

impl MemberName {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.as_encoded_bytes();
        shard(name).or_else(|| part_of_total(name)).or_else(|| open_ended_part(name))
    }

    /// The name of the family's member with another index.
    pub fn sibling(&self, index: u64) -> OsString {
        let written = match self.family.style {
            NameStyle::LetteredPart => (0..self.width as u32)
                .rev()
                .map(|place| char::from(b'a' + (index / 26u64.pow(place) % 26) as u8))
                .collect(),
            _ => format!("{index:0width$}", width = self.width),
        };
        name_from_bytes(&[&self.family.before, written.as_bytes(), &self.family.after].concat())
    }

    /// The name that llama.cpp expects of this member, if it is a shard.
    pub fn usual_name(&self) -> OsString {
        usual_shard_name(self.family.stem(), self.index, self.family.total.unwrap_or(0))
    }

    pub fn with_index(&self, index: u64) -> Self {
        Self { index, ..self.clone() }
    }

    /// The same member of a set with another name.
    pub fn with_stem(&self, stem: &[u8]) -> Self {
        let before = [stem, &self.family.before[self.family.stem_len..]].concat();
        let family = Family { before, stem_len: stem.len(), ..self.family.clone() };
        Self { family, ..*self }
    }

    /// `name` is `before`, then `written`, then the rest.
    fn new(
        name: &[u8],
        stem: &[u8],
        before: &[u8],
        written: &[u8],
        style: NameStyle,
    ) -> Option<Self> {
        let (index, width) = match style {
            NameStyle::LetteredPart => {
                (written.iter().fold(0, |n, &c| n * 26 + u64::from(c - b'a')), written.len())
            }
            _ => (number(written)?, if written[0] == b'0' { written.len() } else { 1 }),
        };
        let after = name[before.len() + written.len()..].to_vec();
        let family =
            Family { before: before.to_vec(), after, stem_len: stem.len(), style, total: None };
        (!stem.is_empty()).then_some(Self { family, index, width })
    }

    fn out_of(mut self, total: &[u8]) -> Option<Self> {
        let total = number(total)?;
        self.family.total = Some(total);
        (1..=total).contains(&self.index).then_some(self)
    }
}

/// llama.cpp looks for shards under exactly this form of name.
pub(crate) fn usual_shard_name(stem: &[u8], number: u64, total: u64) -> OsString {
    name_from_bytes(&[stem, format!("-{number:05}-of-{total:05}.gguf").as_bytes()].concat())
}

pub(crate) fn has_gguf_extension(name: &OsStr) -> bool {
    strip_suffix(name.as_encoded_bytes(), EXTENSION).is_some()
}

/// Whether the name is exactly that of a GGUF file, a shard or a raw part.
pub(crate) fn has_model_name(path: &Path) -> bool {
    has_gguf_extension(path.as_os_str()) || MemberName::of(path).is_some()
}

pub(crate) fn without_gguf_extension(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_encoded_bytes();
    name_from_bytes(strip_suffix(bytes, EXTENSION).unwrap_or(bytes)).into()
}

/// The name of the model that a file belongs to, without a shard's number and without `.gguf`.
pub(super) fn stem_of_model(path: &Path) -> Vec<u8> {
    let whole = MemberName::of(path).map(|name| name.family.merged_name());
    let name = whole.as_deref().or(path.file_name()).unwrap_or_default().as_encoded_bytes();
    strip_suffix(name, EXTENSION).unwrap_or(name).to_vec()
}

fn shard(name: &[u8]) -> Option<MemberName> {
    let (rest, total) = split_tail(strip_suffix(name, EXTENSION)?, u8::is_ascii_digit);
    let (before, index) = split_tail(strip_suffix(rest, b"-of-")?, u8::is_ascii_digit);
    MemberName::new(name, strip_suffix(before, b"-")?, before, index, NameStyle::Shard)?
        .out_of(total)
}

fn part_of_total(name: &[u8]) -> Option<MemberName> {
    let (rest, total) = split_tail(name, u8::is_ascii_digit);
    let (before, index) = split_tail(strip_suffix(rest, b"of")?, u8::is_ascii_digit);
    let stem = strip_label(before)?;
    MemberName::new(name, stem, before, index, NameStyle::NumberedPart)?.out_of(total)
}

fn open_ended_part(name: &[u8]) -> Option<MemberName> {
    let is_model = |stem: &&[u8]| strip_suffix(stem, EXTENSION).is_some();
    let (before, digits) = split_tail(name, u8::is_ascii_digit);
    if !digits.is_empty() {
        // `X.gguf.1` is how wget names a second download, so a bare number needs two digits.
        let bare = || strip_suffix(before, b".").filter(|_| digits.len() >= 2);
        let stem = strip_label(before).or_else(bare).filter(is_model)?;
        return MemberName::new(name, stem, before, digits, NameStyle::NumberedPart);
    }
    // This word would otherwise be read as the part with the letters `ial`.
    if strip_suffix(name, b"partial").is_some() {
        return None;
    }
    (1..=split_tail(name, u8::is_ascii_lowercase).1.len().min(3)).find_map(|width| {
        let (before, letters) = name.split_at(name.len() - width);
        let stem = strip_label(before).filter(is_model)?;
        MemberName::new(name, stem, before, letters, NameStyle::LetteredPart)
    })
}

/// Removes `.part`, `-split-` and the like.
fn strip_label(text: &[u8]) -> Option<&[u8]> {
    fn strip_separator(text: &[u8]) -> Option<&[u8]> {
        text.split_last().filter(|(last, _)| b".-_".contains(last)).map(|(_, rest)| rest)
    }
    let text = strip_separator(text).unwrap_or(text);
    strip_separator(strip_suffix(text, b"part").or_else(|| strip_suffix(text, b"split"))?)
}

/// Ignores letter case.
pub(crate) fn strip_suffix<'a>(text: &'a [u8], suffix: &[u8]) -> Option<&'a [u8]> {
    let (rest, end) = text.split_at_checked(text.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(rest)
}

pub(crate) fn split_tail(text: &[u8], is_tail: fn(&u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().rposition(|c| !is_tail(c)).map_or(0, |last| last + 1))
}

/// A longer run of digits is a date or a hash, not an index.
fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|digits| digits.len() <= 6)?.parse().ok()
}

/// What the files of one set have in common. A file whose name has no number is a model by itself.
pub(super) fn set_of_file(path: &Path) -> (&Path, Option<Family>) {
    match MemberName::of(path) {
        Some(name) => (folder_of(path), Some(name.family)),
        None => (path, None),
    }
}

/// Sorts files into models by their names. The models are in order, and so are the files of each.
pub(super) fn group_by_name<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<Vec<&'a Path>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        sets.entry(set_of_file(path)).or_default().push(path);
    }
    let mut models: Vec<_> = sets.into_values().collect();
    for files in &mut models {
        files.sort_by_cached_key(|path| MemberName::of(path).map(|name| name.index));
    }
    models.sort();
    models
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_know_their_index_their_next_sibling_and_their_whole() {
        for (name, index, total, next) in [
            ("X-00001-of-00010.gguf", 1, Some(10), "X-00002-of-00010.gguf"),
            ("X-9-of-10.GGUF", 9, Some(10), "X-10-of-10.GGUF"),
            ("X.gguf.part1of3", 1, Some(3), "X.gguf.part2of3"),
            ("X.gguf.part09of12", 9, Some(12), "X.gguf.part10of12"),
            ("X.gguf.part0", 0, None, "X.gguf.part1"),
            ("X.gguf.part000", 0, None, "X.gguf.part001"),
            ("X.gguf.001", 1, None, "X.gguf.002"),
            ("X.gguf-split-a", 0, None, "X.gguf-split-b"),
            ("X.gguf.partaz", 25, None, "X.gguf.partba"),
            ("X.gguf-part-ab", 1, None, "X.gguf-part-ac"),
        ] {
            let member = MemberName::of(Path::new(name)).expect(name);
            assert_eq!((member.index, member.family.total), (index, total), "{name}");
            assert_eq!(member.sibling(index + 1), next);
            assert_eq!(member.family.merged_name(), "X.gguf");
            assert_eq!(MemberName::of(Path::new(next)).unwrap().family, member.family);
        }
    }

    #[test]
    fn lookalikes_are_not_members() {
        for name in [
            "X.gguf",
            "X.gguf.1",
            "X.gguf.part",
            "X.gguf.partial",
            "X.gguf-partial",
            "X.gguf.sha256",
            "X.gguf.20260101",
            "X.gguf.part1of3.aria2",
            "X-00001-of-00002.gguf.aria2",
            "X-00003-of-00002.gguf",
            "model-00001-of-00002.safetensors",
            "archive.7z.001",
        ] {
            assert_eq!(MemberName::of(Path::new(name)), None, "{name}");
        }
    }
}
