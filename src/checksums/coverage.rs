//! The lines of lists that no model of a run answers for.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::entries::ListEntry;
use super::list_files::{OpenList, subject_of_list};
use super::path_index::components;
use super::placement::{whole_folder, whole_path};
use super::search::Search;
use crate::discover::{Candidate, is_named_as_gguf, member_name};
use crate::source::{DirCache, Family, NameStyle};
use crate::storage::{folder_of, leads_to, name_from_bytes};

/// The files of all the models of a run, by their absolute paths.
pub(crate) struct FilesOfRun {
    pub(super) paths: BTreeSet<PathBuf>,
    sets: BTreeSet<(PathBuf, Family)>,
}

impl FilesOfRun {
    pub fn of(dirs: &DirCache<'_>, models: &[Candidate]) -> Self {
        let (mut paths, mut sets) = (BTreeSet::new(), BTreeSet::new());
        for file in models.iter().flat_map(|model| &model.paths) {
            let path = whole_path(dirs, file);
            if let Some(name) = member_name(file) {
                // Raw parts are also held against the checksum of the file that they were cut from.
                if name.family.style != NameStyle::Shard {
                    paths.insert(path.with_file_name(name.family.merged_name()));
                }
                sets.insert((folder_of(&path).to_owned(), name.family));
            }
            paths.insert(path);
        }
        Self { paths, sets }
    }

    /// Whether the file belongs to one of the sets. That set's verdict says so if it is missing.
    pub(super) fn has_set_of(&self, path: &Path) -> bool {
        member_name(path)
            .is_some_and(|name| self.sets.contains(&(folder_of(path).into(), name.family)))
    }

    /// The paths in a list that fit none of the files, in whatever folder.
    pub(super) fn unused_paths(&self, list: &OpenList) -> Vec<PathBuf> {
        let used: HashSet<_> = self.paths.iter().flat_map(|file| list.entries_for(file)).collect();
        let families: BTreeSet<_> = self.sets.iter().map(|(_, family)| family).collect();
        let entries = list.content.entries().iter().enumerate();
        let unused =
            entries.filter(|(index, entry)| !used.contains(index) && entry.has_whole_name());
        let paths = unused.map(|(_, entry)| PathBuf::from(name_from_bytes(&entry.name)));
        paths
            .filter(|path| !member_name(path).is_some_and(|n| families.contains(&n.family)))
            .collect()
    }

    /// What the lists in `folder` name besides these models. The list `except` is left out.
    pub fn others_listed_in(
        &self,
        dirs: &DirCache<'_>,
        folder: &Path,
        except: Option<&Path>,
    ) -> Vec<OtherFile> {
        let (whole, except) =
            (whole_folder(dirs, folder), except.and_then(|p| dirs.fs.stat(p).ok()));
        let mut others = Vec::new();
        for list in Search::new(dirs).lists_in(&whole).all() {
            if except.is_some_and(|except| leads_to(dirs.fs, &list.path, &except)) {
                continue;
            }
            for (index, entry) in list.content.entries().iter().enumerate() {
                let ways = ways_to_file(list, entry);
                let is_meant = |way: &&PathBuf| {
                    let path = whole.join(way);
                    (self.paths.contains(&path)
                        || self.has_set_of(&path)
                        || dirs.fs.stat(&path).is_ok())
                        && list.entries_for(&path).contains(&index)
                };
                match ways.iter().find(is_meant) {
                    // A model that is left out of the run has a note of its own.
                    Some(way) if is_named_as_gguf(way) || self.paths.contains(&whole.join(way)) => {
                    }
                    Some(way) => others.push(OtherFile::NoModel(folder.join(way))),
                    None => {
                        others.extend(ways.first().map(|way| OtherFile::Absent(folder.join(way))))
                    }
                }
            }
        }
        others
    }
}

/// A file that a list names, and that is not checked.
pub(crate) enum OtherFile {
    Absent(PathBuf),
    NoModel(PathBuf),
}

/// The paths from the list's folder that the entry may mean, the likeliest first. The list may have
/// been made in a folder above its own.
fn ways_to_file(list: &OpenList, entry: &ListEntry) -> Vec<PathBuf> {
    let mut ways = Vec::new();
    if entry.has_whole_name() {
        let parts = components(&entry.name);
        let ends = (0..parts.len()).map(|start| parts[start..].iter().map(|p| name_from_bytes(p)));
        ways.extend(ends.map(PathBuf::from_iter));
        let is_absolute = entry.name.starts_with(b"/") || parts[0].ends_with(b":");
        if is_absolute {
            ways.reverse();
        }
        let others = entry.names().into_iter().map(|name| PathBuf::from(name_from_bytes(name)));
        ways.extend(others.filter(|way| way.is_relative()));
    }
    if let Some(subject) = list.path.file_name().and_then(subject_of_list) {
        ways.push(name_from_bytes(subject).into());
        ways.push(name_from_bytes(&[subject, b".gguf"].concat()).into());
    }
    ways
}
