//! The names of a job's files, and the relative paths that let its folders be moved.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::model::DirCache;
use crate::record::OwnFile;
use crate::storage::{FileSystem, folder_of, if_exists, is_address, with_forward_slashes};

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
    if way.is_absolute() {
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
