//! Whether cutting an input short would free its space, and harm nothing else.

use std::path::Path;

use crate::discover::InputFile;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::{Access, check_not_in_use, claim};
use crate::remedy::{Flag, Phrase, phrase};
use crate::source::stored_repo;
use crate::storage::{Backing, FileSystem, Usage, Volume, folder_of};
use crate::{Code, Error, Finding};

fn refusal(path: &Path, reason: &str, hint: Phrase) -> Error {
    let predicate = format!("cannot be moved in place: {reason}");
    Finding::about(path, Code::NotMovable, predicate).hint(hint).into()
}

/// `volume` is the outputs'.
pub(crate) fn check_movable(fs: &dyn FileSystem, input: &InputFile, volume: &Volume) -> Result<()> {
    let (path, folder) = (&input.path, folder_of(&input.path));
    match claim(fs, path, Access::Move) {
        // No job has begun yet, so a copy is still possible.
        Err(error) if input.is_link => {
            let is_in_cache = fs.canonical(folder).is_ok_and(|real| stored_repo(&real).is_some());
            let hint = if is_in_cache {
                phrase![
                    "these are links into the Hugging Face cache; run the command without ",
                    Flag::InPlace
                ]
            } else {
                phrase![
                    "give the files that the links point to, or run the command without ",
                    Flag::InPlace
                ]
            };
            return Err(error.map(|problem| problem.hint(hint.clone())));
        }
        claimed => claimed?,
    };
    // On an overlay, a file gives the device beneath it, and its folder the overlay's own.
    if input.stat.device != volume.device
        && fs.stat(folder).or_cannot("check", folder)?.device != volume.device
    {
        let reason =
            format!("it is not on the output's disk, {}", Escaped::path(&volume.mount_point));
        return Err(refusal(
            path,
            &reason,
            phrase!["choose an output beside it with ", Flag::Output],
        ));
    }
    if matches!(volume.backing, Backing::Pool { .. }) {
        let reason =
            "it is on a pool of several disks, so shortening it may free space on the wrong disk";
        let hint = phrase![
            "if one disk holds all the inputs, give their paths on that disk; or leave out ",
            Flag::InPlace
        ];
        return Err(refusal(path, reason, hint));
    }
    if fs.shares_blocks(path).or_cannot("check", path)? {
        let reason = "a clone or snapshot shares its blocks, so shortening it would free no space";
        return Err(refusal(
            path,
            reason,
            phrase!["delete the clone or snapshot, or leave out ", Flag::InPlace],
        ));
    }
    Ok(())
}

/// Returns an error for each file that is in use, or one warning for all that may be. This process must
/// not have them open itself.
pub(crate) fn check_none_in_use<'p>(
    fs: &dyn FileSystem,
    paths: impl Iterator<Item = &'p Path>,
) -> Vec<Finding> {
    let (mut findings, mut unknown) = (Vec::new(), None);
    for path in paths {
        match check_not_in_use(fs, path, Access::Move) {
            Ok(Usage::Unknown) => unknown = unknown.or(Some(path)),
            Ok(_) => {}
            Err(error) => findings.extend(error.into_problems()),
        }
    }
    if let Some(path) = unknown.filter(|_| findings.is_empty()) {
        let warning = Finding::about(path, Code::UseUnknown, "may be open in a program that gguf cannot see")
            .detail("such a program could run in another container, on another machine, or as another user")
            .hint("if a server has this model loaded, stop it now: it may crash when the file is shortened");
        findings.push(warning.into_warning());
    }
    findings
}
