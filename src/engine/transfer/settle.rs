//! The last steps of a job that has changed tensors in place. They come after its inputs are deleted,
//! and a rerun can repeat any of them:
//!
//! ```text
//! record that the inputs are gone -> remove the dropped bytes -> patch the shards that stay
//!   -> give the outputs the names of the inputs
//! ```
//!
//! The set lacks a shard until the last rename, so no loader sees old and new headers together.

use std::path::Path;

use crate::engine::patch::Patch;
use crate::engine::workspace::Workspace;
use crate::error::Result;
use crate::job::{Access, Evidence, Job, NewName, Verified, claim, commit, own_file};
use crate::plan::{PlanFile, digest_of_header, dropped_header};
use crate::storage::{FileKind, FileSystem};
use crate::{Code, Finding};

pub(super) fn settle(workspace: &mut Workspace<'_>) -> Result<()> {
    workspace.check_journal()?;
    workspace.journal.note_release()?;
    let Workspace { engine, job, .. } = &*workspace;
    let fs = engine.fs;
    // The user has named these bytes, and the commit has given them up.
    if let Some(dropped) = job.plan.dropped_file()
        && fs.entry(&dropped.path)?.is_some_and(|stat| stat.kind == FileKind::File)
        && fs.start_of(&dropped.path, dropped.header_len)? == dropped_header()
    {
        own_file(fs, &dropped.path).remove()?;
    }
    workspace.sync_folder()?;
    if !job.replaces_inputs() {
        return Ok(());
    }
    let verified = Verified::by(&check_outputs(fs, job)?)?;
    // A downloader may have brought an old shard back. New headers beside it would make a mixed set.
    let mut new_names = Vec::new();
    for output in job.outputs() {
        let path = &job.final_path(output);
        if !fs.exists(&output.path)? {
            continue;
        } else if fs.entry(path)?.is_some() {
            return Err(Finding::in_the_way(path).into());
        }
        let (file, name) = (own_file(fs, &output.path).into(), claim(fs, path, Access::Delete)?);
        new_names.push(NewName { file, name, replaces: false });
    }
    for shard in &job.request.staying {
        let (file, Some(record)) = (&job.path_of_staying(shard), &shard.patch) else { continue };
        let patch = Patch { engine: *engine, file, journal: &job.journal, record };
        patch.patch_to(&claim(fs, file, Access::Overwrite)?, &record.after)?;
    }
    commit(&verified, &new_names, |_| Ok(()))?;
    // An earlier run may have given the last name, and may then have been killed.
    workspace.sync_folder()
}

/// Every output has its length and its header, under one of its two names. The data was verified before
/// the inputs were deleted, and a rename releases nothing.
struct OutputsAreThere;

impl Evidence for OutputsAreThere {
    fn allows_commit(&self) -> bool {
        true
    }

    fn allows_release(&self) -> bool {
        false
    }
}

fn check_outputs(fs: &dyn FileSystem, job: &Job) -> Result<OutputsAreThere> {
    for output in job.outputs() {
        let is_renamed = !fs.exists(&output.path)?;
        let path = if is_renamed { job.final_path(output) } else { output.path.clone() };
        if !is_output(fs, &path, output)? {
            let predicate = "was removed or changed, and it had the only copy of its data";
            let problem = Finding::about(&output.path, Code::DataLost, predicate);
            return Err(problem.hint("if you moved it, put it back").into());
        }
    }
    Ok(OutputsAreThere)
}

fn is_output(fs: &dyn FileSystem, path: &Path, output: &PlanFile) -> Result<bool> {
    if fs.entry(path)?.is_none_or(|stat| stat.kind != FileKind::File || stat.len != output.len) {
        return Ok(false);
    }
    Ok(digest_of_header(&fs.start_of(path, output.header_len)?) == output.header_digest)
}
