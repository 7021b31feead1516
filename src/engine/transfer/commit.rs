//! Turns verified `.partial` files into the outputs. A rerun can repeat any of it.

use super::settle::check_staying_files;
use crate::Finding;
use crate::engine::workspace::{JobFiles, Workspace, release_reserve};
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{
    Access, CommitStep, JobStage, NewName, Verified, claim, commit, output_exists, own_file,
    partial_path,
};
use crate::plan::Side;
use crate::storage::{Buffer, FileKind, IoMode, LockKind, Stat};

/// Claims the name of each output that is still a `.partial`.
pub(super) fn claim_output_names<'a>(
    files: &JobFiles<'a>,
    replace: bool,
) -> Result<Vec<NewName<'a>>> {
    let (fs, mut new_names) = (files.engine.fs, Vec::new());
    for output in files.unnamed() {
        let path = &files.plan.files.output[output].path;
        match fs.entry(path)? {
            Some(_) if !replace => return Err(output_exists(path).into()),
            Some(Stat { kind: FileKind::Folder | FileKind::Other, .. }) => {
                return Err(Finding::in_the_way(path).into());
            }
            _ => {}
        }
        // The claim fails if another run is deleting its inputs on the strength of this file.
        let name = claim(fs, path, Access::Replace)?.without_lock();
        let file = own_file(fs, &partial_path(path)).into();
        new_names.push(NewName { file, name, replaces: replace });
    }
    Ok(new_names)
}

/// Records the commit, and gives every output its magic and then its name. It hands the proof on.
pub(super) fn commit_outputs(
    workspace: &mut Workspace<'_>,
    verified: Verified,
    replace: bool,
) -> Result<Verified> {
    let unnamed = workspace.files.unnamed();
    let new_names = claim_output_names(&workspace.files, replace)?;
    for &output in &unnamed {
        workspace.files.check_unmodified(Side::Output, output)?;
    }
    check_staying_files_again(workspace)?;
    workspace.check_journal()?;
    release_reserve(workspace.engine.fs, &workspace.job)?;
    workspace.journal.reach(JobStage::Committed)?;
    for &output in &unnamed {
        write_magic(&mut workspace.files, output)?;
    }
    commit(&verified, &new_names, |step| match step {
        CommitStep::BeforeRename(index) => {
            workspace.files.check_unmodified(Side::Output, unnamed[index])
        }
        CommitStep::AfterRename(index) => workspace.files.note_renamed(unnamed[index]),
    })?;
    if unnamed.is_empty() {
        // An earlier run has given the last name, and may then have been killed.
        workspace.sync_folder()?;
    }
    Ok(verified)
}

/// Hours may have passed since the pre-flight, and after the commit there is no way back.
fn check_staying_files_again(workspace: &mut Workspace<'_>) -> Result<()> {
    let Workspace { engine, job, input_lock, .. } = workspace;
    if job.request.staying.is_empty() {
        return Ok(());
    }
    // Our own lock keeps the first shard open. The journal's lock still holds meanwhile.
    *input_lock = None;
    check_staying_files(*engine, job)?;
    *input_lock = engine.lock(&job.old_model_paths()[0], LockKind::Exclusive)?;
    Ok(())
}

/// This write gets a read-back of its own, because the device rewrites the whole block around it.
fn write_magic(files: &mut JobFiles<'_>, output: usize) -> Result<()> {
    files.check_unmodified(Side::Output, output)?;
    let (path, sink) =
        (&files.path(Side::Output, output), files.open(Side::Output, output, IoMode::Buffered)?);
    // An earlier run may have made the file, when the inputs had other permissions.
    files.metadata_for(Side::Output, output)?.give_to(&*sink, path)?;
    let (mut buffer, len) = (Buffer::default(), files.len_of(Side::Output, output).min(1 << 16));
    let mut read_start =
        || sink.read_back(0, len as usize, &mut buffer).map(Vec::from).or_cannot("read back", path);
    let mut expected = read_start()?;
    expected[..MAGIC.len()].copy_from_slice(&MAGIC);
    sink.write_at(0, &MAGIC).or_cannot("write", path)?;
    sink.sync().or_cannot("sync", path)?;
    if read_start()? != expected {
        return Err(Finding::read_back_mismatch(path).into());
    }
    drop(sink);
    files.refresh(Side::Output, output)
}
