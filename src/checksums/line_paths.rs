//! Where the lines of a list lead on this machine, which is what `sha256sum -c` would read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::list_files::{FolderLists, is_named_for};
use super::search::Search;
use crate::source::DirCache;
use crate::storage::{folder_of, leads_to, name_from_bytes};

/// The file and its `links`, and then the other paths by which a list near one of them leads to it.
pub(crate) fn names_in_lists(dirs: &DirCache<'_>, file: &Path, links: &[PathBuf]) -> Vec<PathBuf> {
    let mut names = [&[file.to_owned()], links].concat();
    let (Ok(stat), Ok(real)) = (dirs.fs.stat(file), dirs.fs.canonical(file)) else { return names };
    let mut known = BTreeSet::from_iter(names.iter().flat_map(|name| dirs.hops(name)));
    let folders = known.iter().flat_map(|hop| folder_of(hop).ancestors().map(Path::to_owned));
    for folder in BTreeSet::from_iter(folders) {
        let near = FolderLists::of(dirs, &folder);
        for listed in near.lists.iter().flat_map(|list| list.content.names()) {
            let path = PathBuf::from_iter(folder.join(name_from_bytes(listed)).components());
            if known.insert(path.clone())
                && leads_to(dirs.fs, &path, &stat)
                && dirs.fs.canonical(&path).is_ok_and(|target| target == real)
            {
                names.push(path);
            }
        }
    }
    names
}

/// The lines that are used for the file because of their last name, although they lead out of their
/// list's folder to another place. Each comes as its list and its path.
pub(crate) fn lines_about_copies(dirs: &DirCache<'_>, file: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (real, mut found) = (dirs.fs.canonical(file).ok(), Vec::new());
    for hop in dirs.hops(file) {
        for line in Search::new(dirs).beside(&hop) {
            let folder = folder_of(&line.origin);
            let near = FolderLists::of(dirs, folder);
            let Some(list) = near.lists.iter().find(|list| list.path == line.origin) else {
                continue;
            };
            // Such a list is moved and copied together with its file.
            if is_named_for(&list.path, &hop) {
                continue;
            }
            for index in list.content.entries_naming(&hop) {
                let path = PathBuf::from(name_from_bytes(&list.content.entries[index].name));
                let leaves_folder = path.is_absolute() || path.starts_with("..");
                if leaves_folder && dirs.fs.canonical(&folder.join(&path)).ok() != real {
                    found.push((list.path.clone(), path));
                }
            }
        }
    }
    found
}
