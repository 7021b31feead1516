//! Notices that another program has written to a job's files, without changing their length.
//!
//! Our own writes keep changing an output's times, so those cannot show it. Where the system can
//! report other writers, the outputs are read again only if there was one. Elsewhere they are always
//! read again before inputs are released.

use super::contents::FileContents;
use super::files::JobFiles;
use super::workspace::Workspace;
use crate::error::Result;
use crate::format::MAGIC;
use crate::plan::Side;
use crate::progress::{Phase, in_phase};
use crate::{Code, Finding};

/// This must be called before any of the outputs' data is verified.
pub(super) fn watch_outputs(workspace: &mut Workspace<'_>) {
    let files = &workspace.files;
    let paths: Vec<_> =
        files.all(Side::Output).map(|output| files.path(Side::Output, output)).collect();
    workspace.watch = workspace.engine.fs.watch(&paths);
}

/// This is for outputs that are complete. From here on, their times show a write.
pub(super) fn recheck_outputs(workspace: &Workspace<'_>) -> Result<()> {
    if workspace.watch.is_none() && workspace.job.releases_inputs() {
        return read_outputs_again(workspace);
    }
    recheck_outputs_if_written_to(workspace)
}

pub(super) fn recheck_outputs_if_written_to(workspace: &Workspace<'_>) -> Result<()> {
    if workspace.watch.as_ref().is_some_and(|watch| watch.saw_another_writer()) {
        return read_outputs_again(workspace);
    }
    Ok(())
}

fn read_outputs_again(workspace: &Workspace<'_>) -> Result<()> {
    let (files, digests) = (&workspace.files, &workspace.progress().digests);
    in_phase(files.engine.observer, Phase::Checking, files.pieces.bytes(files.pieces.all()), || {
        for output in files.all(Side::Output) {
            let contents = FileContents::open(files, Side::Output, output)?;
            let is_as_written = contents
                .wrong_pieces(files.pieces.in_file(Side::Output, output), digests)?
                .is_empty()
                && contents.has_header()?
                && contents.has_clean_gaps()?
                && (!files.is_named(output) || contents.starts_with(&MAGIC)?);
            if !is_as_written {
                let predicate = "was changed by another program after it had been verified";
                let problem = Finding::about(
                    &files.path(Side::Output, output),
                    Code::OutputChanged,
                    predicate,
                );
                return Err(problem.hint("stop that program, then run the command again").into());
            }
        }
        Ok(())
    })
}

/// Checks the bytes of an input that no piece holds, which are lost when it is cut or deleted.
pub(super) fn recheck_input(files: &JobFiles<'_>, input: usize) -> Result<()> {
    files.check_unmodified(Side::Input, input)?;
    if FileContents::open(files, Side::Input, input)?.has_magic_header_and_gaps()? {
        return Ok(());
    }
    let predicate = "no longer has the header and padding that it had when the job began";
    let problem = Finding::about(&files.path(Side::Input, input), Code::InputChanged, predicate);
    Err(problem.hint("find out what changed it, then run the command again").into())
}
