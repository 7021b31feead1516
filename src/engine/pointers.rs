//! Writes and removes the pointers that lead from a job's inputs to its journal.

use super::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::journal::{Job, JournalPointer};
use crate::storage::{create_verified, folder_of, if_exists};
use crate::{Code, Finding};

pub(super) fn write_pointers(engine: Engine<'_>, job: &Job) -> Result<()> {
    let fs = engine.fs;
    for path in job.pointers() {
        let has_folder = if_exists(fs.stat(folder_of(&path))).or_cannot("check", &path)?.is_some();
        if !has_folder || JournalPointer::read(fs, &path)?.is_some_and(|old| old.job_id == job.id) {
            continue;
        }
        if JournalPointer::is_foreign(fs, &path, job)? {
            return Err(Finding::in_the_way(&path).into());
        }
        let text = JournalPointer::text(fs, &path, job).or_cannot("write", &path)?;
        if_exists(fs.remove(&path)).or_cannot("replace", &path)?;
        match create_verified(fs, &path, &text).and_then(|_| engine.sync_folder_of(&path)) {
            // A copy may be how the user gets off a full disk, and it is safe without a pointer.
            Err(error) if error.code() == Code::NoSpace && !job.is_in_place() => {}
            other => other?,
        }
    }
    Ok(())
}

pub(super) fn remove_pointers(engine: Engine<'_>, job: &Job) -> Result<()> {
    let fs = engine.fs;
    for path in job.pointers().iter().chain(&job.former_pointer) {
        let is_ours = match JournalPointer::read(fs, path)? {
            Some(pointer) => !pointer.is_anothers(fs, job)?,
            None => !JournalPointer::is_foreign(fs, path, job)?,
        };
        if is_ours {
            if_exists(fs.remove(path)).or_cannot("remove", path)?;
            // A pointer that is gone already may not be gone for good, after a kill or a failure.
            if_exists(fs.sync_folder(folder_of(path))).or_cannot("sync the folder of", path)?;
        }
    }
    Ok(())
}
