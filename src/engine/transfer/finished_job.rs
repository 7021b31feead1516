//! Outputs that are whole and durable under their final names, and the end of their job.

use super::release::{Deletion, Release};
use super::settle::settle;
use crate::engine::context::Engine;
use crate::engine::workspace::{
    JobFiles, TransferSummary, Workspace, recheck_input, recheck_outputs_if_written_to,
};
use crate::error::Result;
use crate::job::{Job, Verified};
use crate::plan::{Side, Sides};
use crate::storage::Stat;

pub(crate) struct FinishedJob<'a> {
    pub job: Job,
    pub summary: TransferSummary,
    pub(super) engine: Engine<'a>,
    pub(super) verified: Option<Verified>,
    /// Each file as it was when the outputs were found to be right, if it was there.
    seen: Sides<Vec<Option<Stat>>>,
    /// This is `None` if the outputs were there already, and no journal was needed or possible.
    pub(super) workspace: Option<Workspace<'a>>,
}

impl<'a> FinishedJob<'a> {
    pub fn without_journal(
        files: &JobFiles<'a>,
        job: Job,
        summary: TransferSummary,
        verified: Option<Verified>,
    ) -> Self {
        let seen = Sides::each(|side| files.seen(side).to_vec());
        Self { job, summary, engine: files.engine, verified, seen, workspace: None }
    }

    pub(super) fn of_committed(
        workspace: Workspace<'a>,
        mut summary: TransferSummary,
        verified: Verified,
    ) -> Result<Self> {
        summary.was_read_back |= !workspace.job.request.checks.skips_read_back;
        let mut finished =
            Self::without_journal(&workspace.files, workspace.job.clone(), summary, Some(verified));
        finished.seen.input =
            check_after_commit(&workspace).map_err(|error| workspace.leave(error))?;
        Ok(Self { workspace: Some(workspace), ..finished })
    }

    pub(super) fn of_released(workspace: Workspace<'a>, summary: TransferSummary) -> Self {
        let finished =
            Self::without_journal(&workspace.files, workspace.job.clone(), summary, None);
        Self { workspace: Some(workspace), ..finished }
    }

    /// Whether an earlier run has deleted all the inputs, and has recorded that.
    pub fn has_released(&self) -> bool {
        self.workspace.as_ref().is_some_and(|workspace| workspace.progress().has_released())
    }

    /// The last steps of a job that has changed tensors in place. Its inputs must be deleted.
    pub fn settle(&mut self) -> Result<()> {
        self.workspace.as_mut().filter(|_| self.job.needs_settling()).map_or(Ok(()), settle)
    }

    /// Adds each input to `deleted` as it goes.
    pub fn release_inputs(&self, deleted: &mut Vec<Deletion>) -> Result<()> {
        let verified = self.verified.as_ref().expect("only verified outputs replace their inputs");
        let outputs =
            self.seen.output.iter().map(|stat| stat.expect("a named output has been seen"));
        let release = Release {
            engine: self.engine,
            job: &self.job,
            inputs: &self.seen.input,
            outputs: outputs.collect(),
            were_present: self.summary.was_present,
        };
        release.delete_inputs(verified, deleted)
    }

    /// Removes the journal, unless a rerun would need it to get past `outcome`.
    pub fn end(self, outcome: Result<()>) -> Result<()> {
        let Some(workspace) = &self.workspace else { return outcome };
        let Err(error) = outcome else {
            return workspace.close().map_err(|error| workspace.leave(error));
        };
        let has_every_input = !self.job.is_in_place()
            && self.job.inputs().iter().all(|file| self.engine.fs.stat(&file.path).is_ok());
        if has_every_input && workspace.close().is_ok() {
            return Err(error);
        }
        Err(workspace.leave(error))
    }
}

/// Returns each input as it is now, if nothing else has written to the job's files.
fn check_after_commit(workspace: &Workspace<'_>) -> Result<Vec<Option<Stat>>> {
    recheck_outputs_if_written_to(workspace)?;
    let files = &workspace.files;
    let mut inputs = files.seen(Side::Input).to_vec();
    for input in files.all(Side::Input) {
        if workspace.job.is_in_place() && inputs[input].is_some() {
            // This run has cut it, and some file systems settle a file's times only later.
            inputs[input] = Some(files.check(Side::Input, input)?);
            recheck_input(files, input)?;
        }
    }
    Ok(inputs)
}
