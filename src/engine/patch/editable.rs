//! The claim on the file of an edit, with the advice that only an edit can give.

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::job::{Access, Claimant};
use crate::storage::{FileSystem, Lock, STOP_THAT_PROGRAM, folder_of};
use crate::{Code, Finding};

const USE_OUTPUT: &str = "write an edited copy with -o";

/// Locks the file, and gives a warning if its use cannot be ruled out. This process must not have
/// the file open itself.
pub(crate) fn check_editable(
    fs: &dyn FileSystem,
    claimant: &Claimant<'_>,
    path: &Path,
) -> Result<(Option<Lock>, Option<Finding>)> {
    let claim = || {
        let writable = claimant.claim(path, Access::Overwrite)?;
        fs.check_writable(folder_of(path)).or_cannot("write to", folder_of(path))?;
        Result::Ok(writable)
    };
    let writable = claim().map_err(|error| {
        error.map(|problem| match problem.code {
            Code::NotEditable => problem.hint(USE_OUTPUT),
            Code::PermissionDenied => problem.hint(format!("make it writable, or {USE_OUTPUT}")),
            Code::InUse => problem.hint(format!("{STOP_THAT_PROGRAM}, or {USE_OUTPUT}")),
            _ => problem,
        })
    })?;
    let warning = writable.may_be_in_use.then(|| {
        Finding::about(path, Code::UseUnknown, "may be open in a program that gguf cannot see")
            .hint("if a server has this model loaded, restart it after the edit")
            .into_warning()
    });
    Ok((writable.lock, warning))
}
