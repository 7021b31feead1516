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

use crate::display::Escaped;
use crate::engine::context::Engine;
use crate::engine::patch::Patch;
use crate::engine::workspace::{Workspace, digest_on_disk};
use crate::error::Result;
use crate::job::{Access, Evidence, Job, NewName, Verified, Writable, claim, commit, own_file};
use crate::plan::{PlanFile, Side, digest_of_header, dropped_header};
use crate::progress::stop_if_cancelled;
use crate::remedy::ShellCommand;
use crate::storage::{Buffer, FileKind, FileSystem};
use crate::{Code, Finding};

const PUT_IT_BACK: &str = "put that file back or download it again, then finish the job";

pub(super) fn settle(workspace: &mut Workspace<'_>) -> Result<()> {
    let is_resumed = workspace.progress().has_released();
    workspace.check_journal()?;
    workspace.journal.note_release()?;
    // The first shard may need a patch, which takes a lock of its own.
    workspace.input_lock = None;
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
    // Nothing is patched unless all the rest can follow. New headers beside an old shard that a
    // downloader has brought back would make a mixed set.
    let verified = Verified::by(&check_outputs(workspace, is_resumed)?)?;
    let mut new_names = Vec::new();
    for output in job.outputs() {
        if !fs.exists(&output.path)? {
            continue;
        }
        let path = &job.final_path(output);
        if fs.entry(path)?.is_some() {
            let predicate = "is in the way of the edited file that is to get this name";
            return Err(Finding::about(path, Code::OutputExists, predicate).into());
        }
        let (file, name) = (own_file(fs, &output.path).into(), claim(fs, path, Access::Delete)?);
        new_names.push(NewName { file, name, replaces: false });
    }
    check_staying_files(*engine, job)?;
    for_each_patch(*engine, job, |patch, file| patch.patch_to(file, &patch.record.after))?;
    commit(&verified, &new_names, |_| Ok(()))?;
    // An earlier run may have given the last name, and may then have been killed.
    workspace.sync_folder()
}

/// Every output is as it was written, under one of its two names. A rename releases nothing.
struct OutputsAreThere;

impl Evidence for OutputsAreThere {
    fn allows_commit(&self) -> bool {
        true
    }

    fn allows_release(&self) -> bool {
        false
    }
}

/// The run that deleted the inputs has just verified the data, so only a later run reads it again.
fn check_outputs(workspace: &Workspace<'_>, is_resumed: bool) -> Result<OutputsAreThere> {
    let Workspace { engine: Engine { fs, .. }, job, .. } = workspace;
    for (index, output) in job.outputs().iter().enumerate() {
        let is_renamed = !fs.exists(&output.path)?;
        let path = &if is_renamed { job.final_path(output) } else { output.path.clone() };
        if !has_header_of(*fs, path, output)? {
            return Err(lost_output(*fs, job, output, path)?.into());
        }
        if (is_resumed || is_renamed) && !has_every_piece(workspace, path, index)? {
            return Err(lost_output(*fs, job, output, path)?.into());
        }
    }
    Ok(OutputsAreThere)
}

fn has_header_of(fs: &dyn FileSystem, path: &Path, output: &PlanFile) -> Result<bool> {
    if fs.entry(path)?.is_none_or(|stat| stat.kind != FileKind::File || stat.len != output.len) {
        return Ok(false);
    }
    Ok(digest_of_header(&fs.start_of(path, output.header_len)?) == output.header_digest)
}

fn has_every_piece(workspace: &Workspace<'_>, path: &Path, output: usize) -> Result<bool> {
    let (files, mut buffer) = (&workspace.files, Buffer::default());
    let sink = workspace.engine.fs.open_synced(path)?;
    for &piece in files.pieces.in_file(Side::Output, output) {
        stop_if_cancelled(workspace.engine.observer)?;
        let range = files.pieces[piece].range(Side::Output);
        let found = digest_on_disk(&*sink, path, range, &mut buffer)?;
        if workspace.progress().digests.get(&piece) != Some(&found) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `path` is the name of the output that was looked at.
fn lost_output(fs: &dyn FileSystem, job: &Job, output: &PlanFile, path: &Path) -> Result<Finding> {
    let mut own_files = Vec::new();
    let outputs = job.outputs().iter().map(|output| output.path.clone());
    for path in outputs.chain(job.pointers()).chain([job.journal.clone()]) {
        if fs.exists(&path)? {
            own_files.push(path);
        }
    }
    let predicate = "is not the edited file that this job had written";
    let mut problem = Finding::about(path, Code::DataLost, predicate);
    if path != output.path {
        problem = problem.detail(format!("nor is that file at {}", Escaped::path(&output.path)));
    }
    Ok(problem.command("to give up:", ShellCommand::Delete(own_files)).hint(
        "if you moved it, put it back. If not, download every file of the model again, \
             give up this job, and repeat the edit",
    ))
}

/// Fails unless each shard that stays is there, because the origin record describes the whole model.
/// One that is to get a new header must also be the job's own, and may be written to.
pub(super) fn check_staying_files(engine: Engine<'_>, job: &Job) -> Result<()> {
    for path in job.request.staying.iter().map(|shard| job.path_of_staying(shard)) {
        if !engine.fs.exists(&path)? {
            let problem = Finding::about(&path, Code::ShardMissing, "is missing");
            return Err(problem.hint(PUT_IT_BACK).into());
        }
    }
    for_each_patch(engine, job, |patch, _| {
        if patch.fits_file()? {
            return Ok(());
        }
        let problem = Finding::about(
            patch.file,
            Code::InputChanged,
            "is not the file that the job began with",
        );
        Err(problem.hint(PUT_IT_BACK).into())
    })
}

fn for_each_patch(
    engine: Engine<'_>,
    job: &Job,
    step: impl Fn(Patch<'_>, &Writable<'_>) -> Result<()>,
) -> Result<()> {
    for shard in &job.request.staying {
        let (file, Some(record)) = (&job.path_of_staying(shard), &shard.patch) else { continue };
        let patch = Patch { engine, file, journal: &job.journal, record };
        step(patch, &claim(engine.fs, file, Access::Overwrite)?)?;
    }
    Ok(())
}
