//! Files that together may be one model.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use super::name_additions::member_name;
use crate::Finding;
use crate::display::{Count, Escaped};
use crate::source::{MemberName, store_of};

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    /// By the index in their names; any without one come last.
    pub paths: Vec<PathBuf>,
    /// The folder that it was found in, if the user named that, else its first file.
    pub label: PathBuf,
    /// The name that `paths[0]` was meant to have, if that is numbered.
    pub naming: Option<MemberName>,
    pub is_set: bool,
    /// Whether the user named a folder and not these files.
    pub from_folder: bool,
    /// Whether these are renamed shards beside another set, which is the one that the folder means.
    pub is_stray: bool,
    /// Whether the user named every file, so that no others were looked for.
    pub listed: bool,
    /// Whether a manifest gave the files and their order, so that their places are their numbers.
    pub from_manifest: bool,
    /// A warning about each file that is left out because another file holds the same shard.
    pub unused: Vec<Finding>,
    /// The files whose names could also be those of another model's shards.
    pub guessed: Vec<PathBuf>,
}

impl Candidate {
    pub(super) fn set(mut paths: Vec<PathBuf>) -> Self {
        paths.sort_by_cached_key(|path| member_name(path).map_or(u64::MAX, |name| name.index));
        Self {
            label: store_of(&paths[0]).address_of_set(&paths[0]).unwrap_or(paths[0].clone()),
            naming: member_name(&paths[0]),
            paths,
            is_set: true,
            from_folder: false,
            is_stray: false,
            listed: false,
            from_manifest: false,
            unused: Vec::new(),
            guessed: Vec::new(),
        }
    }

    pub(super) fn single(path: PathBuf) -> Self {
        Self { is_set: false, ..Self::set(vec![path]) }
    }

    pub fn merged_name(&self) -> OsString {
        let name = match (&self.naming, self.paths[0].file_name()) {
            (Some(name), _) => name.family.merged_name(),
            (None, Some(name)) if !self.is_set => name.to_owned(),
            _ => "merged.gguf".into(),
        };
        store_of(&self.paths[0]).name_of_copy(name)
    }

    /// Where the member with this index would be.
    pub fn sibling(&self, index: u64) -> Option<PathBuf> {
        Some(self.paths[0].with_file_name(self.naming.as_ref()?.sibling(index)))
    }

    /// One line for a list of candidates.
    pub fn describe(&self) -> String {
        let (first, found) = (Escaped::path(&self.paths[0]), Count::from(self.paths.len()));
        match self.naming.as_ref().and_then(|name| name.family.total) {
            Some(total) => format!("{first} ({found} of {})", Count(total).of("file")),
            None if self.is_set => format!("{first} (a set of {})", found.of("file")),
            None => format!("{first} (a single file)"),
        }
    }

    pub(super) fn lacks_members(&self) -> bool {
        let total = self.naming.as_ref().map(|name| name.family.total.unwrap_or(0));
        total.is_none_or(|total| (self.paths.len() as u64) < total)
    }

    /// Whether the names say how many files there are, and it has each of them once.
    pub(super) fn has_each_member_once(&self) -> bool {
        let total = self.naming.as_ref().and_then(|name| name.family.total);
        let numbers: BTreeSet<_> =
            self.paths.iter().filter_map(|path| Some(member_name(path)?.index)).collect();
        total == Some(numbers.len() as u64) && numbers.len() == self.paths.len()
    }

    /// Whether a browser or a downloader has changed the name of every file.
    pub(super) fn is_all_renamed(&self) -> bool {
        self.paths.iter().all(|path| MemberName::of(path).is_none())
    }

    /// Its files, and the other copies of them that are left out.
    pub(super) fn paths_and_copies(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().chain(self.unused.iter().filter_map(|warning| warning.file.as_ref()))
    }
}
