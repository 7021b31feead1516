//! The only ways in which a user's file loses bytes: a commit replaces it, or a release deletes or
//! shortens it. Both need proof.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use super::writable::Writable;
use crate::error::{IoContext, Result};
use crate::remedy::{Flag, phrase};
use crate::storage::{Sink, folder_of, if_exists};
use crate::{Code, Error, Finding};

/// What a pass or a recovery has found by reading the new files in this run.
pub(crate) trait Evidence {
    /// Whether the new files have passed every check that their job asks for.
    fn allows_commit(&self) -> bool;

    /// Whether they were also read back from the disk, and lack nothing that the old files have.
    fn allows_release(&self) -> bool {
        self.allows_commit()
    }
}

pub(crate) struct Verified {
    allows_release: bool,
}

impl Verified {
    /// It fails only through a fault of gguf, since a check that finds damage has its own error.
    pub fn by(evidence: &impl Evidence) -> Result<Self> {
        if !evidence.allows_commit() {
            return Err(unverified());
        }
        Ok(Self { allows_release: evidence.allows_release() })
    }

    pub fn allows_release(&self) -> bool {
        self.allows_release
    }

    pub fn check_allows_release(&self) -> Result<()> {
        if self.allows_release { Ok(()) } else { Err(unverified()) }
    }
}

fn unverified() -> Error {
    let message = "some of the data has not been verified, so gguf has stopped";
    Finding::error(Code::Io, message).hint("please report this fault of gguf").into()
}

/// A finished file, and the name that it is to get.
pub(crate) struct NewName<'a> {
    pub file: Writable<'a>,
    pub name: Writable<'a>,
    /// Unless this is set, the name must be free.
    pub replaces: bool,
}

/// Each holds an index into the new names.
pub(crate) enum CommitStep {
    BeforeRename(usize),
    AfterRename(usize),
}

/// Gives new files their names, durably. A rerun can repeat any of it.
///
/// The first name is given last, and in a set it is empty until then. So a loader finds a set that is
/// plainly incomplete, and never a mix of two models that looks whole.
pub(crate) fn commit(
    _: &Verified,
    new_names: &[NewName<'_>],
    mut on_step: impl FnMut(CommitStep) -> Result<()>,
) -> Result<()> {
    let Some(first) = new_names.first() else { return Ok(()) };
    let fs = first.name.fs;
    let empties_first = first.replaces && new_names.len() > 1;
    if empties_first {
        if_exists(first.name.unlink()).or_cannot("replace", first.name.path())?;
        fs.sync_folder_of(first.name.path())?;
    }
    for (index, NewName { file, name, replaces }) in new_names.iter().enumerate().rev() {
        if index == 0 {
            // The other names must last first. That includes those that an earlier run has given.
            let by_folder: BTreeMap<_, _> =
                new_names.iter().map(|new| (folder_of(new.name.path()), new.name.path())).collect();
            by_folder.into_values().try_for_each(|path| fs.sync_folder_of(path))?;
        }
        on_step(CommitStep::BeforeRename(index))?;
        let was_emptied = index == 0 && empties_first;
        match file.rename(name.path(), *replaces && !was_emptied) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(output_exists(name.path()).into());
            }
            other => other.or_cannot("rename the finished file to", name.path())?,
        }
        on_step(CommitStep::AfterRename(index))?;
    }
    fs.sync_folder_of(first.name.path())
}

/// Deletes a file. Only the name is removed: what a link points to belongs to a cache, or to someone else.
/// `shown` is the name that the user knows it by.
pub(crate) fn release(verified: &Verified, file: &Writable<'_>, shown: &Path) -> Result<()> {
    verified.check_allows_release()?;
    file.unlink().or_cannot("delete", shown)
}

/// Shortens a file to `len` bytes, durably. `sink` is the file, opened before the last checks of it.
pub(crate) fn release_tail(
    verified: &Verified,
    file: &Writable<'_>,
    sink: Box<dyn Sink>,
    len: u64,
) -> Result<()> {
    verified.check_allows_release()?;
    sink.set_len(len).or_cannot("shorten", file.path())?;
    sink.sync().or_cannot("sync", file.path())
}

pub(crate) fn output_exists(path: &Path) -> Finding {
    Finding::about(path, Code::OutputExists, "already exists").hint(phrase![
        "choose another output with ",
        Flag::Output,
        ", or replace it with ",
        Flag::Force
    ])
}
