//! The files that hold lists: what the name and the place of each add to what its lines say, and an
//! index by which a file's lists are found without asking each list in the folder.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::lines::read_lines;
use super::list::{ChecksumList, words};
use super::manifest::is_manifest_line;
use super::path_index::{components, lower_case_name};
use crate::Finding;
use crate::source::{DirCache, MemberName};
use crate::storage::{FileSystem, folder_of, name_from_bytes};

/// Whether the list's name says that it is for its whole folder, as `SHA256SUMS` does.
pub(crate) fn is_folder_list(list: &Path) -> bool {
    let name = list.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    matches!(name.trim_end_matches(".txt"), "sha256sums" | "sha256sum" | "sha256")
}

pub(crate) fn is_list_name(name: &OsStr) -> bool {
    subject_of_list(name).is_some() || is_folder_list(Path::new(name))
}

#[derive(Default)]
pub(super) struct FolderLists {
    pub(super) lists: Vec<OpenList>,
    /// The lists that have a file name or are named for it, by that name in lower case.
    by_name: HashMap<Vec<u8>, Vec<usize>>,
    /// The lists that have a word in a line which could not be fully understood.
    by_word: HashMap<Vec<u8>, Vec<usize>>,
    for_whole_folder: Vec<usize>,
    pub(super) unreadable: Vec<UnreadableList>,
}

pub(super) struct UnreadableList {
    pub path: PathBuf,
    pub problem: Finding,
    /// The ASCII characters in the start of the file, whatever its encodings.
    ascii: Vec<u8>,
}

impl UnreadableList {
    /// Enough for a list of the most shards, in UTF-16.
    const MOST_SEARCHED: u64 = 32 << 20;

    fn new(fs: &dyn FileSystem, path: PathBuf, problem: Finding) -> Self {
        // The problem says already that the file cannot be read.
        let mut ascii = fs.read_start(&path, Self::MOST_SEARCHED).unwrap_or_default();
        ascii.retain(u8::is_ascii_graphic);
        ascii.make_ascii_lowercase();
        Self { path, problem, ascii }
    }

    /// Whether the list seems to name the file. Only the ASCII end of the name can be looked for.
    pub fn mentions(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes().to_ascii_lowercase();
        let end = name.rsplit(|byte| !byte.is_ascii()).next().unwrap_or_default();
        let end: Vec<_> = end.iter().copied().filter(u8::is_ascii_graphic).collect();
        !end.is_empty() && memchr::memmem::find(&self.ascii, &end).is_some()
    }
}

impl FolderLists {
    pub(super) fn of(dirs: &DirCache<'_>, folder: &Path) -> Arc<Self> {
        dirs.remember(folder, || Self::read(dirs, folder))
    }

    fn read(dirs: &DirCache<'_>, folder: &Path) -> Self {
        let (fs, mut lists) = (dirs.fs, Self::default());
        for name in dirs.names_in(folder).iter().filter(|name| is_list_name(name)) {
            let path = folder.join(name);
            let Some(stat) = dirs.regular_file(&path) else { continue };
            match read_lines(fs, &path) {
                Ok(lines) => {
                    let content = ChecksumList::parse(&lines);
                    // A manifest is about tensors, and has nothing to say of files.
                    if !content.is_empty() || !lines.iter().any(|line| is_manifest_line(&line.text))
                    {
                        lists.add(OpenList { path, content, modified: Some(stat.modified) });
                    }
                }
                Err(problem) => lists.unreadable.push(UnreadableList::new(fs, path, problem)),
            }
        }
        lists
    }

    fn add(&mut self, list: OpenList) {
        let index = self.lists.len();
        let mut names: BTreeSet<_> = list.content.names().filter_map(lower_case_name).collect();
        match list.path.file_name().and_then(subject_of_list) {
            Some(subject) => {
                names.extend(lower_case_name(subject));
                names.extend(lower_case_name(&[subject, b".gguf"].concat()));
            }
            None => self.for_whole_folder.push(index),
        }
        // A list of one line is about the file that it is named for, whatever that line says.
        if !list.content.unclear_names.is_empty() && list.content.entries.len() > 1 {
            self.for_whole_folder.push(index);
        }
        for name in names {
            self.by_name.entry(name).or_default().push(index);
        }
        for word in
            BTreeSet::from_iter(list.content.other_lines.iter().flat_map(|line| words(&line.1)))
        {
            self.by_word.entry(word.into()).or_default().push(index);
        }
        self.lists.push(list);
    }

    /// Every list that may have something to say of the file, in the order of the lists' names.
    pub(super) fn about(&self, file: &Path) -> impl Iterator<Item = &OpenList> {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        let with_name = lower_case_name(name).and_then(|name| self.by_name.get(&name));
        // A line that mentions the name has all its words, so the rarest word is enough to ask for.
        let with_word =
            words(name).map(|word| self.by_word.get(word).map_or(&[][..], Vec::as_slice));
        let mut indexes = BTreeSet::from_iter(&self.for_whole_folder);
        indexes.extend(with_name.into_iter().flatten());
        indexes.extend(with_word.min_by_key(|lists| lists.len()).unwrap_or_default());
        indexes.into_iter().map(|&index| &self.lists[index])
    }
}

const LIST_SUFFIXES: [&str; 4] = [".sha256", ".sha256sum", ".sha256sums", ".sha256.txt"];

/// `X.gguf` for `X.gguf.sha256`.
pub(super) fn subject_of_list(name: &OsStr) -> Option<&[u8]> {
    let name = name.as_encoded_bytes();
    let lower = name.to_ascii_lowercase();
    let suffix = LIST_SUFFIXES.iter().find(|suffix| lower.ends_with(suffix.as_bytes()))?;
    Some(&name[..name.len() - suffix.len()])
}

/// Whether the list is `NAME.sha256` for this file, with or without NAME's `.gguf`.
pub(super) fn is_named_for(list: &Path, file: &Path) -> bool {
    let name = list.file_name().and_then(subject_of_list);
    let file = file.file_name().map(OsStr::as_encoded_bytes);
    name.is_some() && (name == file || name == file.and_then(|f| f.strip_suffix(b".gguf")))
}

/// A list, and the file that it was read from.
pub(super) struct OpenList {
    pub path: PathBuf,
    pub content: ChecksumList,
    /// `None` for a pipe.
    pub modified: Option<SystemTime>,
}

impl OpenList {
    /// Whether a sole checksum in the list is the file's, whatever name stands beside it.
    pub fn is_only_for(&self, file: &Path) -> bool {
        // The list that `split` writes beside X.gguf is named for it, but is about the shards.
        let is_member = |name: &[u8]| MemberName::of(name_from_bytes(name).as_ref()).is_some();
        let is_about_shards = || {
            self.content.names().any(is_member)
                && self.path.file_stem() != file.file_name()
                && MemberName::of(file).is_none()
        };
        is_named_for(&self.path, file) && !is_about_shards()
    }

    /// The indexes of the entries that have the file's checksum.
    pub fn entries_for(&self, file: &Path) -> Vec<usize> {
        let named = self.content.entries_naming(file);
        if named.is_empty() && is_named_for(&self.path, file) {
            return self.content.unnamed_entries(self.is_only_for(file));
        }
        named
    }

    /// Whether the lines that have the file's name lead to another file, which is there too. A list
    /// with `old/m.gguf` says nothing of the `m.gguf` beside it, unless `old/m.gguf` is gone.
    pub fn is_about_namesake(&self, fs: &dyn FileSystem, file: &Path) -> bool {
        let leads_elsewhere = |&index: &usize| {
            let name = &self.content.entries[index].name;
            let parts = components(name);
            // A list with whole paths may have been copied here together with its files.
            if parts.len() < 2 || name.starts_with(b"/") || parts[0] == b".." {
                return false;
            }
            let mut listed = folder_of(&self.path).to_owned();
            listed.extend(parts.iter().map(|part| name_from_bytes(part)));
            listed != file
                && fs
                    .stat(&listed)
                    .is_ok_and(|other| !fs.stat(file).is_ok_and(|own| own.is_same_file(&other)))
        };
        let named = self.content.entries_naming(file);
        !named.is_empty() && named.iter().all(leads_elsewhere)
    }
}
