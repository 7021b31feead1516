//! Finds where the paths of a list lead in the trees that are checked.
//!
//! A list may have been made in another folder, on another machine, or from the tree that this one
//! is a copy of. So the start of its paths may stand for another folder here. The rest of each path
//! has to be exactly right.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::path_index::{ListedPath, bytes_of, components, lower_components};
use crate::source::DirCache;
use crate::storage::{FileSystem, folder_of, name_from_bytes};

/// Says that the listed paths which start with `prefix` go on from `folder`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Anchor {
    /// Its components, in lower case.
    prefix: Vec<Vec<u8>>,
    folder: PathBuf,
}

impl Anchor {
    /// What is left of the two paths without the end that they share.
    fn between(listed: &[u8], file: &Path) -> Self {
        let (mut prefix, mut own) = (lower_components(listed), lower_components(bytes_of(file)));
        while !prefix.is_empty() && prefix.last() == own.last() {
            prefix.pop();
            own.pop();
        }
        let has_own_depth = |folder: &&Path| components(bytes_of(folder)).len() <= own.len();
        let folder = file.ancestors().find(has_own_depth).unwrap_or(Path::new(""));
        Self { prefix, folder: folder.into() }
    }
}

/// A folder that is searched with its subfolders.
struct Root {
    as_typed: PathBuf,
    whole: PathBuf,
}

pub(super) struct ListPlacement<'a> {
    fs: &'a dyn FileSystem,
    roots: Vec<Root>,
    /// At most one for each root. The longest prefix is the first.
    anchors: Vec<Anchor>,
    list_folder: PathBuf,
    current_folder: PathBuf,
}

impl<'a> ListPlacement<'a> {
    /// `fits` pairs listed paths with the absolute paths of the files that have their names.
    pub fn new(
        dirs: &DirCache<'a>,
        list: &Path,
        roots: &[PathBuf],
        fits: &[(&ListedPath, &Path)],
    ) -> Self {
        let root =
            |root: &PathBuf| Root { as_typed: root.clone(), whole: whole_folder(dirs, root) };
        let roots: Vec<_> = roots.iter().map(root).collect();
        let list_folder = whole_folder(dirs, folder_of(list));
        let mut anchors: Vec<_> =
            roots.iter().filter_map(|root| best_anchor(&root.whole, &list_folder, fits)).collect();
        anchors.sort_by_key(|anchor| Reverse(anchor.prefix.len()));
        let current_folder = whole_folder(dirs, Path::new("."));
        Self { fs: dirs.fs, roots, anchors, list_folder, current_folder }
    }

    pub fn is_in_tree(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(&root.whole))
    }

    /// Whether the listed path means this file, which has its name. A file outside the trees was
    /// named by the user, so it may lie anywhere.
    pub fn leads_to(&self, listed: &[u8], file: &Path) -> bool {
        !self.is_in_tree(file) || self.anchors.contains(&Anchor::between(listed, file))
    }

    /// The absolute path that an entry means, whether or not there is such a file. `names` are the
    /// ways to read the entry's path, the likeliest first.
    pub fn locate(&self, names: &[&[u8]]) -> PathBuf {
        let mut places: Vec<_> = names.iter().flat_map(|name| self.places_of(name)).collect();
        let existing = places.iter().position(|place| self.fs.stat(place).is_ok());
        places.swap_remove(existing.unwrap_or(0))
    }

    /// It is never empty.
    fn places_of(&self, listed: &[u8]) -> Vec<PathBuf> {
        let (parts, lower) = (components(listed), lower_components(listed));
        let literal = PathBuf::from(name_from_bytes(listed));
        let below = |folder: &Path, skipped: usize| {
            let mut place = folder.to_owned();
            place.extend(parts[skipped..].iter().map(|part| name_from_bytes(part)));
            // A backslash may also be a character of a name.
            [Some(place), (skipped == 0 && literal.is_relative()).then(|| folder.join(&literal))]
        };
        let fitting = self.anchors.iter().filter(|anchor| lower.starts_with(&anchor.prefix));
        let mut places: Vec<_> = fitting
            .flat_map(|anchor| below(&anchor.folder, anchor.prefix.len()))
            .flatten()
            .collect();
        if !places.is_empty() {
            return places;
        } else if literal.is_absolute() {
            return vec![literal];
        }
        // If the list fits no tree, a file outside them is probably the original of a lost copy.
        let may_leave_trees = self.roots.is_empty() || !self.anchors.is_empty();
        for folder in [&self.current_folder, &self.list_folder] {
            let is_allowed = |place: &PathBuf| may_leave_trees || self.is_in_tree(place);
            places.extend(below(folder, 0).into_iter().flatten().filter(is_allowed));
        }
        places.extend(self.roots.iter().flat_map(|root| below(&root.whole, 0)).flatten());
        places
    }

    /// The path as the user would type it.
    pub fn as_shown(&self, path: &Path) -> PathBuf {
        let in_root = |root: &Root| Some(root.as_typed.join(path.strip_prefix(&root.whole).ok()?));
        let from_here = || path.strip_prefix(&self.current_folder).unwrap_or(path).to_owned();
        self.roots.iter().find_map(in_root).unwrap_or_else(from_here)
    }
}

/// The anchor that explains the most files of the tree.
fn best_anchor(root: &Path, list_folder: &Path, fits: &[(&ListedPath, &Path)]) -> Option<Anchor> {
    let mut votes = BTreeMap::<(bool, Anchor), usize>::new();
    for (ListedPath { text: listed, .. }, file) in
        fits.iter().filter(|(_, file)| file.starts_with(root))
    {
        let anchor = Anchor::between(listed, file);
        let is_whole_path = anchor.prefix.is_empty();
        let is_for_tree =
            root.starts_with(&anchor.folder) || is_whole_path && anchor.folder == list_folder;
        // A publisher's list may be for one subfolder, unless it was made of `.` or lies at the top.
        let may_be_for_subfolder =
            is_whole_path && !listed.starts_with(b"./") && list_folder != root;
        if is_for_tree || may_be_for_subfolder {
            *votes.entry((is_for_tree, anchor)).or_default() += 1;
        }
    }
    let rank = |((is_for_tree, anchor), count): &((bool, Anchor), usize)| {
        (*is_for_tree, *count, Reverse(anchor.prefix.len()))
    };
    votes.into_iter().max_by_key(rank).map(|((_, anchor), _)| anchor)
}

/// The absolute path by which a file is looked up in lists.
pub(super) fn whole_path(dirs: &DirCache<'_>, file: &Path) -> PathBuf {
    dirs.hops(file).into_iter().next().unwrap_or_else(|| file.to_owned())
}

/// The start of the [`whole_path`] of each file in the folder.
pub(super) fn whole_folder(dirs: &DirCache<'_>, folder: &Path) -> PathBuf {
    folder_of(&whole_path(dirs, &folder.join("any file"))).to_owned()
}
