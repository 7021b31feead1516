//! Takes a new job from its pre-flight to its commit, and decides what a failure leaves behind.

use super::commit::commit_outputs;
use super::earlier_job::{take_journal, take_journal_to_write};
use super::finished_job::FinishedJob;
use super::preflight::PreflightReport;
use crate::discover::check_unchanged;
use crate::engine::context::Engine;
use crate::engine::copy::{compare_with_existing, copy};
use crate::engine::in_place::{first_pass, move_all};
use crate::engine::workspace::{Inputs, Workspace, recheck_outputs};
use crate::error::Result;
use crate::job::{Contents, Job, JobRecord, JobStage, Verified};
use crate::plan::{Digest, Side};
use crate::progress::stop_if_cancelled;
use crate::{Code, Error, Finding};

#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a, 'm> {
    pub engine: Engine<'a>,
    pub inputs: Inputs<'m>,
    /// Whether the job has checks that only the journal of an earlier run still asks for.
    pub has_inherited_checks: bool,
}

impl<'a> Transfer<'a, '_> {
    /// Leaves every output whole under its final name. After a failure, either the inputs are
    /// untouched or a journal says how to go on.
    pub fn run(&self, mut job: Job, preflight: &mut PreflightReport) -> Result<FinishedJob<'a>> {
        job.new_folders = preflight.new_folders;
        match self.compare_or_write(job.clone(), preflight) {
            Err(error) if self.has_inherited_checks => Err(self.keep_checks(job, error)),
            outcome => outcome,
        }
    }

    fn compare_or_write(
        &self,
        job: Job,
        preflight: &mut PreflightReport,
    ) -> Result<FinishedJob<'a>> {
        stop_if_cancelled(self.engine.observer)?;
        if preflight.outputs_look_finished {
            match compare_with_existing(self.engine, self.inputs, job.clone()) {
                Ok((finished, digests)) => {
                    return self.adopt(finished, digests, preflight.has_journal);
                }
                Err(error) if error.code() == Code::OutputExists && job.request.force => {}
                Err(error) => return Err(error),
            }
            Error::unless_empty(preflight.obstacles_to_writing.clone())?;
        }
        self.write(job, preflight)
    }

    fn write(&self, mut job: Job, preflight: &mut PreflightReport) -> Result<FinishedJob<'a>> {
        let (engine, inputs, replace) = (self.engine, self.inputs, job.request.force);
        let (mut workspace, written);
        if job.is_in_place() {
            let budget = preflight.budget.expect("the pre-flight has measured the disk");
            let checked = first_pass(engine, inputs, &mut job, budget)?;
            workspace = take_journal_to_write(engine, &inputs.files(), job)?;
            workspace.input_lock = preflight.input_lock.take();
            written = move_all(&mut workspace, inputs, checked, budget);
        } else {
            workspace = take_journal_to_write(engine, &inputs.files(), job)?;
            written = copy(&mut workspace, inputs);
        }
        let committed = written.and_then(|(summary, verified)| {
            recheck_outputs(&workspace)?;
            Ok((summary, commit_outputs(&mut workspace, verified, replace)?))
        });
        match committed {
            Ok((summary, verified)) => FinishedJob::of_committed(workspace, summary, verified),
            Err(error) => Err(self.give_up(&workspace, error)),
        }
    }

    /// Journals outputs that were there already, so that a rerun can finish deleting the inputs.
    fn adopt(
        &self,
        mut finished: FinishedJob<'a>,
        digests: Vec<(usize, Digest)>,
        has_old_journal: bool,
    ) -> Result<FinishedJob<'a>> {
        let will_release = finished.job.releases_inputs()
            && finished.verified.as_ref().is_some_and(Verified::allows_release);
        if !will_release && !has_old_journal {
            return Ok(finished);
        }
        // Deleting is how the user gets space back, and it is safe without a journal.
        let has_no_room = |e: &Error| matches!(e.code(), Code::NoSpace | Code::PermissionDenied);
        let mut workspace =
            match take_journal(self.engine, &self.inputs.files(), finished.job.clone(), false) {
                Err(error) if has_no_room(&error) && !has_old_journal => return Ok(finished),
                claimed => claimed?,
            };
        if !will_release {
            workspace.close()?;
            return Ok(finished);
        }
        let recorded = (workspace.begin())
            .and_then(|()| workspace.journal.append(JobRecord::Digests(digests)))
            .and_then(|()| workspace.journal.reach(JobStage::Committed));
        if let Err(error) = recorded {
            workspace.close()?;
            return if has_no_room(&error) { Ok(finished) } else { Err(error) };
        }
        finished.workspace = Some(workspace);
        Ok(finished)
    }

    /// Keeps the job after a failure if it holds an only copy, or work that is worth taking up again.
    fn give_up(&self, workspace: &Workspace<'_>, error: Error) -> Error {
        use Code::{Interrupted, Io, Network, NoSpace, NoSuchPath, PermissionDenied};
        let (model, progress) = (self.inputs.model, workspace.progress());
        let can_be_overcome = |problem: &Finding| match problem.code {
            Interrupted | Io | Network | NoSpace | NoSuchPath | PermissionDenied => true,
            // The next run fetches that input again, and keeps the others.
            Code::ChecksumMismatch | Code::InputChanged => model.has_costly_reads(),
            _ => false,
        };
        if workspace.is_committed() || !progress.moved_from.is_empty() {
            return workspace.leave(error);
        }
        let has_copied = if workspace.job.is_in_place() {
            progress.has_donor_pieces(&workspace.job)
        } else {
            !progress.digests.is_empty()
        };
        if has_copied && error.problems().iter().all(can_be_overcome) {
            return workspace.leave(error);
        }
        // If an input has changed, the `.partial` may hold what it has lost.
        let has_partial = workspace.files.seen(Side::Output).iter().any(Option::is_some);
        if has_partial && check_unchanged(self.engine.fs, &model.files).is_err() {
            return workspace.leave(error);
        }
        let left = workspace.discard().err().map(Error::into_problems).unwrap_or_default();
        workspace.remove_new_folders();
        error.and(left.into_iter().map(Finding::into_warning))
    }

    /// Leaves a journal with the job's checks, if the failure has left none. Without it, the same
    /// command would accept next time what it has just refused.
    fn keep_checks(&self, job: Job, error: Error) -> Error {
        if !matches!(Contents::read(self.engine.fs, &job.journal), Ok(None)) {
            return error;
        }
        let Ok(mut workspace) = take_journal_to_write(self.engine, &self.inputs.files(), job)
        else {
            return error;
        };
        match workspace.begin() {
            Ok(()) => workspace.leave(error),
            Err(other) => error.and(other.into_problems().into_iter().map(Finding::into_warning)),
        }
    }
}
