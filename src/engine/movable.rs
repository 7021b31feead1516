//! Whether cutting an input short would free its space, and harm nothing else.

use std::path::Path;

use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::model::{InputFile, cached_repo};
use crate::storage::{
    Backing, FileKind, FileSystem, STOP_THAT_PROGRAM, Stat, Usage, Volume, folder_of,
};
use crate::{Code, Error, Finding};

fn refusal(path: &Path, reason: &str, hint: &str) -> Error {
    let predicate = format!("cannot be moved in place: {reason}");
    Finding::about(path, Code::NotMovable, predicate).hint(hint).into()
}

/// `entry` is of the name itself, not of what it may link to.
pub(super) fn check_no_links(path: &Path, entry: &Stat) -> Result<()> {
    if entry.kind == FileKind::Symlink {
        let reason = "it is a symbolic link, and other programs may use its target";
        Err(refusal(path, reason, "replace the link with the file that it points to"))
    } else if entry.links > 1 {
        let hint = "remove the other links (`find -samefile` lists them)";
        Err(refusal(path, "it has other hard links, which would be changed too", hint))
    } else {
        Ok(())
    }
}

/// `volume` is the outputs'.
pub(super) fn check(fs: &dyn FileSystem, input: &InputFile, volume: &Volume) -> Result<()> {
    let (path, folder) = (&input.path, folder_of(&input.path));
    let entry = fs.stat_link(path).or_cannot("check", path)?;
    check_no_links(path, &entry).map_err(|error| {
        // No job has begun yet, so a copy is still possible.
        let is_in_cache = fs.canonical(folder).is_ok_and(|folder| cached_repo(&folder).is_some());
        let hint = match (entry.kind, is_in_cache) {
            (FileKind::Symlink, true) => {
                "these are links into the Hugging Face cache; run the command without --in-place"
            }
            (FileKind::Symlink, false) => {
                "give the files that the links point to, or run the command without --in-place"
            }
            _ => return error,
        };
        error.map(|problem| problem.hint(hint))
    })?;
    // On an overlay, a file gives the device beneath it, and its folder the overlay's own.
    if input.stat.device != volume.device
        && fs.stat(folder).or_cannot("check", folder)?.device != volume.device
    {
        let reason =
            format!("it is not on the output's disk, {}", Escaped::path(&volume.mount_point));
        return Err(refusal(path, &reason, "choose an output beside it with -o"));
    }
    fs.check_writable(path).or_cannot("write to", path)?;
    if fs.is_in_lower_layer(path) {
        let reason = "it is in a container's image or another read-only layer, so shortening it would free no space";
        return Err(refusal(path, reason, "leave out --in-place"));
    }
    if matches!(volume.backing, Backing::Pool { .. }) {
        let reason =
            "it is on a pool of several disks, so shortening it may free space on the wrong disk";
        let hint = "if one disk holds all the inputs, give their paths on that disk; or leave out --in-place";
        return Err(refusal(path, reason, hint));
    }
    if fs.shares_blocks(path).or_cannot("check", path)? {
        let reason = "a clone or snapshot shares its blocks, so shortening it would free no space";
        return Err(refusal(path, reason, "delete the clone or snapshot, or leave out --in-place"));
    }
    Ok(())
}

/// Returns a warning if use cannot be ruled out. This process must not have the file open itself.
pub(super) fn check_not_in_use(fs: &dyn FileSystem, path: &Path) -> Result<Option<Finding>> {
    match fs.usage(path).or_cannot("check", path)? {
        Usage::Unused => Ok(None),
        Usage::InUse => {
            let predicate =
                "is open in another program, which could crash when the file is shortened";
            let problem = Finding::about(path, Code::InUse, predicate);
            Err(problem.hint(STOP_THAT_PROGRAM).into())
        }
        Usage::Unknown => {
            let predicate = "may be open in a program that gguf cannot see";
            let warning = Finding::about(path, Code::UseUnknown, predicate)
                .detail(
                    "such a program could run in another container, on another machine, or as another user",
                )
                .hint("if a server has this model loaded, stop it now: it may crash when the file is shortened");
            Ok(Some(warning.into_warning()))
        }
    }
}

/// Returns an error for each file that is in use, and one warning for all that may be.
pub(super) fn check_none_in_use<'p>(
    fs: &dyn FileSystem,
    paths: impl Iterator<Item = &'p Path>,
) -> Vec<Finding> {
    let (mut findings, mut warning) = (Vec::new(), None);
    for path in paths {
        match check_not_in_use(fs, path) {
            Ok(unknown) => warning = warning.or(unknown),
            Err(error) => findings.extend(error.into_problems()),
        }
    }
    findings.extend(warning.filter(|_| findings.is_empty()));
    findings
}
