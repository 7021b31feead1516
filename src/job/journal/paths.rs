//! The names of a job's files, the ways between them, and whether two paths are the same place.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::record::OwnFile;
use crate::source::DirCache;
use crate::storage::{
    FileKind, FileSystem, folder_of, if_exists, is_address, with_forward_slashes,
};

/// The files of an edit of tensors in place are named after the model and this.
pub(crate) const SURGERY_SUFFIX: &str = ".surgery";

pub(crate) fn partial_path(output: &Path) -> PathBuf {
    OwnFile::Partial.of(output)
}

/// `NAME.journal`, where NAME is the merged file or the prefix of the shards.
pub(crate) fn journal_path(name: &Path) -> PathBuf {
    OwnFile::Journal.of(name)
}

/// The pointer beside this input. It is not a hidden file, so that `mv *` takes it along.
pub(crate) fn pointer_path(input: &Path) -> PathBuf {
    with_short_stem(input, OwnFile::Pointer.suffix())
}

/// Replaces the extension with `suffix`. A long stem is cut, so that the name stays a legal one.
pub(super) fn with_short_stem(path: &Path, suffix: &str) -> PathBuf {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let stem = stem.char_indices().take_while(|&(at, _)| at < 200).map(|(_, c)| c);
    path.with_file_name(String::from_iter(stem) + suffix)
}

/// A path that is absent, or not this user's to read, holds no job. Opening it says what is wrong.
pub(crate) fn unless_out_of_reach<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    use io::ErrorKind::{InvalidFilename, InvalidInput, PermissionDenied};
    match if_exists(result) {
        Err(e) if matches!(e.kind(), PermissionDenied | InvalidFilename | InvalidInput) => Ok(None),
        other => other.or_cannot("read", path),
    }
}

/// The path with its folder resolved, as far as that exists, and its own name kept.
pub(crate) fn absolute(fs: &dyn FileSystem, path: &Path) -> io::Result<PathBuf> {
    // An address such as `ollama://NAME` has no folder.
    let name = path.file_name().filter(|_| !is_address(path));
    let Some(name) = name else { return fs.canonical(path) };
    Ok(real_folder(fs, folder_of(path))?.join(name))
}

pub(super) fn real_folder(fs: &dyn FileSystem, folder: &Path) -> io::Result<PathBuf> {
    if_exists(fs.canonical(folder))?.map_or_else(|| absolute(fs, folder), Ok)
}

/// Whether two paths are the same name in the same folder. Neither need exist.
pub(crate) fn is_same_place(fs: &dyn FileSystem, one: &Path, other: &Path) -> io::Result<bool> {
    if one.file_name() != other.file_name() && !is_same_name_as_listed(fs, one, other) {
        return Ok(false);
    }
    let folder = |path| {
        let place = if_exists(absolute(fs, path))?;
        io::Result::Ok(place.map(|place| place.with_file_name("")))
    };
    Ok(folder(one)? == folder(other)?)
}

/// Whether two names differ only in a letter case that their file system ignores.
fn is_same_name_as_listed(fs: &dyn FileSystem, one: &Path, other: &Path) -> bool {
    let lowercase =
        |path: &Path| path.file_name().map(|name| name.to_string_lossy().to_lowercase());
    if lowercase(one) != lowercase(other) {
        return false;
    }
    let dirs = DirCache::new(fs);
    dirs.as_listed(one).file_name() == dirs.as_listed(other).file_name()
}

/// The way from a folder to a path. Both are absolute, and have no links among their folders.
pub(super) fn relative(from: &Path, to: &Path) -> PathBuf {
    // On Windows there is no way up from one drive to another.
    if is_address(to) || from.components().next() != to.components().next() {
        return to.into();
    }
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}

/// Where `way` leads from a folder that has no links in its path.
pub(super) fn follow(from: &Path, way: &Path) -> PathBuf {
    if way.is_absolute() || is_address(way) {
        return way.into();
    }
    let mut path = from.to_owned();
    for step in way.components() {
        match step {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            step => path.push(step),
        }
    }
    path
}

pub(super) fn to_bytes(path: &Path) -> Vec<u8> {
    if is_address(path) {
        return with_forward_slashes(path);
    }
    if path.is_absolute() {
        return path.as_os_str().as_encoded_bytes().into();
    }
    path.iter().map(OsStr::as_encoded_bytes).collect::<Vec<_>>().join(&b'/')
}

/// A set of absolute paths that knows its files by any spelling that the file system accepts. The key
/// is the text in lower case.
pub(crate) struct PathSet(HashMap<String, Vec<PathBuf>>);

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
