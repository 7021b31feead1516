//! A set of paths that knows its files by any spelling that the file system accepts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::job::journal::paths::absolute;
use crate::model::DirCache;
use crate::storage::{FileKind, FileSystem};

/// Absolute paths, by their text in lower case.
pub(super) struct PathSet(HashMap<String, Vec<PathBuf>>);

impl FromIterator<PathBuf> for PathSet {
    fn from_iter<Paths: IntoIterator<Item = PathBuf>>(paths: Paths) -> Self {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for path in paths {
            let spellings = by_key.entry(key_of(&path)).or_default();
            if !spellings.contains(&path) {
                spellings.push(path);
            }
        }
        Self(by_key)
    }
}

impl PathSet {
    pub fn iter(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values().flatten()
    }

    /// Whether a file that is written at this path would take the place of one in the set.
    pub fn contains(&self, fs: &dyn FileSystem, path: &Path) -> bool {
        let Ok(path) = absolute(fs, path) else { return false };
        if self.has_spelling_of(fs, &path) {
            return true;
        }
        // Windows also accepts a short name such as `MODEL~1.PAR`, and macOS another form of an
        // accent. Both give the real name in the canonical path.
        let is_file = fs.stat_link(&path).is_ok_and(|stat| stat.kind == FileKind::File);
        is_file && fs.canonical(&path).is_ok_and(|real| self.has_spelling_of(fs, &real))
    }

    fn has_spelling_of(&self, fs: &dyn FileSystem, path: &Path) -> bool {
        let Some(spellings) = self.0.get(&key_of(path)) else { return false };
        if spellings.iter().any(|ours| ours == path) {
            return true;
        }
        // Only the folders can show whether this file system ignores letter case.
        let dirs = DirCache::new(fs);
        let listed = all_as_listed(&dirs, path);
        spellings.iter().any(|ours| all_as_listed(&dirs, ours) == listed)
    }
}

fn key_of(path: &Path) -> String {
    PathBuf::from_iter(path.components()).to_string_lossy().to_lowercase()
}

/// The path with every name in it spelled as its folder lists it.
fn all_as_listed(dirs: &DirCache<'_>, path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |folder, name| dirs.as_listed(&folder.join(name)))
}
