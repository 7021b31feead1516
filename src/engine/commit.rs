//! Turns verified `.partial` files into the outputs. A rerun can repeat any of it.

use std::io;

use super::context::output_exists;
use super::files::JobFiles;
use super::reserve::release_reserve;
use super::workspace::Workspace;
use crate::Finding;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::journal::JobStage;
use crate::plan::Side;
use crate::storage::{Buffer, FileKind, IoMode, LockKind, Stat, if_exists};

/// Fails if a name that an output is to take is not free, or is not that of a file to replace.
pub(super) fn check_output_names(files: &JobFiles<'_>, replace: bool) -> Result<()> {
    for output in files.unnamed() {
        let path = &files.plan.files.output[output].path;
        match if_exists(files.engine.fs.stat_link(path)).or_cannot("check", path)? {
            Some(_) if !replace => return Err(output_exists(path).into()),
            Some(Stat { kind: FileKind::Folder | FileKind::Other, .. }) => {
                return Err(Finding::in_the_way(path).into());
            }
            // Another run may be deleting its inputs, on the strength of this file.
            Some(_) => drop(files.engine.lock(path, LockKind::Exclusive)?),
            None => {}
        }
    }
    Ok(())
}

/// Gives every output its magic, then its name. The first is renamed last, so a loader that finds
/// it finds the rest.
pub(super) fn commit(workspace: &mut Workspace<'_>, replace: bool) -> Result<()> {
    let (fs, unnamed) = (workspace.engine.fs, workspace.files.unnamed());
    check_output_names(&workspace.files, replace)?;
    for &output in &unnamed {
        workspace.files.check_unmodified(Side::Output, output)?;
    }
    workspace.check_journal()?;
    release_reserve(fs, &workspace.job)?;
    workspace.journal.reach(JobStage::Committed)?;
    for &output in &unnamed {
        write_magic(&mut workspace.files, output)?;
    }
    let is_set = workspace.job.outputs().len() > 1;
    if replace && is_set && !workspace.files.is_named(0) {
        // Until the last rename, an old first shard would head a mix of two models that looks
        // whole. Without it the set is plainly incomplete.
        let first = &workspace.job.outputs()[0].path;
        if_exists(fs.remove(first)).or_cannot("replace", first)?;
        workspace.sync_folder()?;
    }
    for &output in unnamed.iter().rev() {
        if output == 0 && is_set {
            workspace.sync_folder()?;
        }
        rename(&mut workspace.files, output, replace)?;
    }
    workspace.sync_folder()
}

/// This write gets a read-back of its own, because the device rewrites the whole block around it.
fn write_magic(files: &mut JobFiles<'_>, output: usize) -> Result<()> {
    files.check_unmodified(Side::Output, output)?;
    let (path, sink) =
        (&files.path(Side::Output, output), files.open(Side::Output, output, IoMode::Buffered)?);
    // An earlier run may have made the file, when the inputs had other permissions.
    files.metadata()?.give_to(&*sink, path)?;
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

fn rename(files: &mut JobFiles<'_>, output: usize, replace: bool) -> Result<()> {
    files.check_unmodified(Side::Output, output)?;
    let name = &files.plan.files.output[output].path;
    match files.engine.fs.rename(&files.path(Side::Output, output), name, replace) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(output_exists(name).into());
        }
        other => other.or_cannot("rename the finished file to", name)?,
    }
    files.note_renamed(output)
}
