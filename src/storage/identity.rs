//! Whether a path still names the file that it named before, with the same content.

use std::path::Path;

use super::{FileSystem, Stat, if_exists};
use crate::error::{IoContext, Result};
use crate::{Code, Error, Finding};

/// Whether `now` is the same file as `before`, as far as its file system can tell.
pub(crate) fn is_same_file(
    fs: &dyn FileSystem,
    path: &Path,
    before: &Stat,
    now: &Stat,
) -> Result<bool> {
    Ok(before.is_same_file(now) || !has_stable_inodes(fs, path)?)
}

fn has_stable_inodes(fs: &dyn FileSystem, path: &Path) -> Result<bool> {
    Ok(fs.volume(path).or_cannot("check", path)?.traits.stable_inodes)
}

/// Whether the times say so. A program can set the time of modification back, but not that of change.
pub(crate) fn is_modified(
    fs: &dyn FileSystem,
    path: &Path,
    before: &Stat,
    now: &Stat,
) -> Result<bool> {
    // Removing one hard link touches the inode that it shares with the others.
    let touched = now.changed != before.changed && now.links == before.links;
    Ok(now.modified != before.modified || touched && has_stable_inodes(fs, path)?)
}

/// How the file has changed, if it has.
pub(crate) fn change_in(
    fs: &dyn FileSystem,
    path: &Path,
    before: &Stat,
) -> Result<Option<&'static str>> {
    let Some(now) = if_exists(fs.stat(path)).or_cannot("check", path)? else {
        return Ok(Some("was removed"));
    };
    Ok(if !is_same_file(fs, path, before, &now)? {
        Some("was replaced")
    } else if now.len != before.len {
        Some(if now.len < before.len { "shrank" } else { "grew" })
    } else if is_modified(fs, path, before, &now)? {
        Some("was modified")
    } else {
        None
    })
}

pub(crate) fn check_unchanged(fs: &dyn FileSystem, path: &Path, before: &Stat) -> Result<()> {
    match change_in(fs, path, before)? {
        None => Ok(()),
        Some(change) => Err(changed_input(path, change).into()),
    }
}

/// Like `check_unchanged`, for a file that was at `path` and is now at `current`. A rename sets the
/// time of change, so that is left out.
pub(crate) fn check_after_rename(
    fs: &dyn FileSystem,
    path: &Path,
    current: &Path,
    before: &Stat,
) -> Result<()> {
    let now = fs.stat(current).or_cannot("check", path)?;
    if is_same_file(fs, current, before, &now)?
        && (now.len, now.modified) == (before.len, before.modified)
    {
        return Ok(());
    }
    Err(changed_input(path, "was modified").into())
}

fn changed_input(path: &Path, change: &str) -> Finding {
    Finding::about(path, Code::InputChanged, format!("{change} during the run"))
        .hint("wait until nothing else is writing to it, then run this again")
}

pub(crate) fn check_all<'f>(
    fs: &dyn FileSystem,
    files: impl Iterator<Item = (&'f Path, &'f Stat)>,
) -> Result<()> {
    let failures = files.filter_map(|(path, before)| check_unchanged(fs, path, before).err());
    Error::unless_empty(failures.flat_map(Error::into_problems).collect())
}
