//! Carries out the step that the table of recovery chooses.

use std::collections::HashSet;

use super::late_checksums::{self, LateChecksums};
use super::loss::sum_up;
use super::next_step::{Goal, Milestone, OnDisk, Step, next_step, purpose};
use crate::engine::commit::{check_output_names, commit};
use crate::engine::context::Engine;
use crate::engine::delivery::{Delivery, Summary};
use crate::engine::in_place::{Undone, move_back, move_forward, reclaim_space, renew_reserve};
use crate::engine::movable;
use crate::engine::pointers::write_pointers;
use crate::engine::preflight::{Space, caution_about_destination};
use crate::engine::recheck::{recheck_outputs, watch_outputs};
use crate::engine::release::put_back_inputs;
use crate::engine::survey::{Purpose, Survey};
use crate::engine::verified::Verified;
use crate::engine::workspace::Workspace;
use crate::error::{IoContext, Result};
use crate::job::journal::{Job, JobStage, Journal, explain};
use crate::plan::{PlanFile, Side};
use crate::progress::Event;
use crate::storage::{LockKind, Volume, folder_of, leads_to};
use crate::{Code, Error, Finding};

pub(crate) struct Recovery<'a> {
    workspace: Workspace<'a>,
    goal: Goal,
    /// Whether the outputs may replace files that have their names.
    replace: bool,
    /// The inputs must match these too before the job goes on.
    pub late_checksums: Option<LateChecksums>,
}

pub(crate) enum Recovered<'a> {
    /// The outputs have their names, and what is left of the inputs can be released.
    Finished(Box<Delivery<'a>>),
    /// The inputs are whole, and the job holds no data. To finish it, an ordinary run has to follow.
    Cleared(Undone),
}

/// How a step has ended, while the workspace is still in use.
enum Ending {
    Committed { verified: Option<Verified>, inputs_matched: usize },
    Cleared(Undone),
}

impl<'a> Recovery<'a> {
    /// Locks the journal of a job that was found, and looks at which of its files there are.
    pub fn open(engine: Engine<'a>, found: Job, goal: Goal, replace: bool) -> Result<Self> {
        let (journal, job) = Journal::open(engine.fs, &found.journal, LockKind::Exclusive)?;
        if job.is_none_or(|job| job.id != found.id) {
            return Err(Finding::locked(&found.journal).into());
        }
        let mut workspace = Workspace::new(engine, found, journal);
        workspace.files.look(workspace.is_committed())?;
        Ok(Self { workspace, goal, replace, late_checksums: None })
    }

    fn milestone(&self) -> Milestone {
        let has_every_input = self.workspace.files.seen(Side::Input).iter().all(Option::is_some);
        Milestone::of(&self.workspace.job, self.workspace.progress(), has_every_input)
    }

    /// How much of the outputs this run can keep, if it goes on from where the job stopped.
    pub fn bytes_done(&self) -> Option<u64> {
        let goes_on =
            matches!(purpose(self.goal, self.milestone()), Purpose::Finish | Purpose::Name);
        goes_on.then(|| self.workspace.progress().bytes_done(&self.workspace.job))
    }

    /// Checks what can be checked without reading the data, and takes the lock on the inputs. It
    /// returns the space and any warnings.
    pub fn preflight(&mut self) -> Result<(Space, Vec<Finding>)> {
        // No survey could change this answer.
        if next_step(self.goal, self.milestone(), OnDisk::Loss) == Step::Refuse {
            return Err(self.conflict());
        }
        let (problems, mut warnings) =
            self.check_writable().into_iter().partition(Finding::is_error);
        let (milestone, workspace) = (self.milestone(), &mut self.workspace);
        workspace.input_lock =
            workspace.engine.lock(&workspace.job.inputs()[0].path, LockKind::Exclusive)?;
        Error::unless_empty(problems)?;
        let (Workspace { engine, job, files, .. }, volume) = (&*workspace, workspace.volume()?);
        if self.goal == Goal::Finish {
            check_no_output_is_an_input(workspace)?;
            check_output_names(files, self.replace).map_err(|error| workspace.leave(error))?;
            warnings.extend(check_destination(workspace, milestone, &volume)?);
        }
        let is_moving = job.is_in_place() && workspace.progress().stage == JobStage::Writing;
        let needed = if is_moving { job.plan.piece_len + engine.tuning.slack } else { 0 };
        Ok((Space { needed, returned: needed, ..Space::on(&volume) }, warnings))
    }

    fn conflict(&self) -> Error {
        let Workspace { engine, job, .. } = &self.workspace;
        explain(engine.fs, job, self.workspace.progress()).into_conflict().into()
    }

    /// What speaks against cutting or filling the files of an in-place job.
    fn check_writable(&self) -> Vec<Finding> {
        let (workspace, files) = (&self.workspace, &self.workspace.files);
        let (mut findings, mut to_cut) = (Vec::new(), Vec::new());
        if !workspace.job.is_in_place() || workspace.is_committed() {
            return findings;
        }
        let cuts_inputs =
            self.goal == Goal::Finish && workspace.progress().stage == JobStage::Writing;
        for side in [Side::Input, Side::Output] {
            for file in files.all(side) {
                let Some(stat) = files.seen(side)[file] else { continue };
                let is_refilled =
                    self.goal == Goal::Undo && stat.len < files.plan.files[side][file].len;
                if side == Side::Input && !cuts_inputs && !is_refilled {
                    continue;
                }
                match movable::check_no_links(&files.path(side, file), &stat) {
                    Err(error) => findings.extend(error.into_problems()),
                    Ok(()) if side == Side::Input && cuts_inputs => {
                        to_cut.push(&*files.plan.files.input[file].path)
                    }
                    Ok(()) => {}
                }
            }
        }
        findings.extend(movable::check_none_in_use(files.engine.fs, to_cut.into_iter()));
        findings
    }

    /// For a dry run: fails if the lengths of the files show that the real run would.
    pub fn check_lengths(&self) -> Result<()> {
        let survey = Survey::by_length(&self.workspace, purpose(self.goal, self.milestone()));
        Error::unless_empty(sum_up(&self.workspace, &survey)?.1)
    }

    /// `when_named` is called if the outputs get their names, before the journal forgets that.
    pub fn run(mut self, when_named: &mut dyn FnMut(&Job) -> Result<()>) -> Result<Recovered<'a>> {
        let kept_bytes = self.bytes_done();
        if let Some(done) = kept_bytes {
            let bytes = self.workspace.job.plan.bytes(Side::Output);
            self.workspace.engine.observer.on_event(Event::Resumed { done, bytes });
        }
        match self.take_next_step(when_named).map_err(|error| self.workspace.leave(error))? {
            Ending::Cleared(undone) => {
                self.end_job().map_err(|error| self.workspace.leave(error))?;
                Ok(Recovered::Cleared(undone))
            }
            Ending::Committed { verified, inputs_matched } => {
                let summary = Summary {
                    inputs_matched,
                    was_scanned: self.workspace.job.has_scan,
                    was_read_back: true,
                    kept_bytes: kept_bytes.unwrap_or(0),
                    ..Summary::default()
                };
                Ok(Recovered::Finished(
                    Delivery::of_committed(self.workspace, summary, verified)?.into(),
                ))
            }
        }
    }

    /// A job that is to start again keeps its journal, so that its checks outlive a kill or a refusal.
    fn end_job(&mut self) -> Result<()> {
        self.workspace.remove_helpers()?;
        // The next run would be refused if it measured the disk before this space is back.
        if self.workspace.volume()?.traits.frees_late {
            reclaim_space(&self.workspace, 0)?;
        }
        if self.goal == Goal::Finish {
            return self.workspace.journal.rewind();
        }
        self.workspace.remove_journal()?;
        self.workspace.remove_new_folders();
        Ok(())
    }

    fn take_next_step(&mut self, when_named: &mut dyn FnMut(&Job) -> Result<()>) -> Result<Ending> {
        if self.workspace.is_committed() {
            put_back_inputs(self.workspace.engine, &self.workspace.job)?;
            self.workspace.files.look(true)?;
        }
        watch_outputs(&mut self.workspace);
        let milestone = self.milestone();
        let mut survey = Survey::by_digest(&self.workspace, purpose(self.goal, milestone))?;
        let (on_disk, losses) = sum_up(&self.workspace, &survey)?;
        let step = next_step(self.goal, milestone, on_disk);
        let (workspace, mut inputs_matched) = (&mut self.workspace, 0);
        if matches!(step, Step::MoveForward | Step::Release) {
            inputs_matched =
                late_checksums::check(workspace, &survey, self.late_checksums.as_ref())?;
        }
        match step {
            Step::Refuse => Err(self.conflict()),
            Step::ReportLoss => Err(Error::unless_empty(losses).expect_err("a loss has a finding")),
            Step::Discard => {
                workspace.remove_partials()?;
                Ok(Ending::Cleared(Undone::default()))
            }
            Step::MoveBack => move_back(workspace, survey).map(Ending::Cleared),
            Step::MoveForward => {
                if on_disk != OnDisk::WholeOutputs {
                    write_pointers(workspace.engine, &workspace.job)?;
                    renew_reserve(workspace)?;
                }
                move_forward(workspace, &mut survey)?;
                recheck_outputs(workspace)?;
                commit(workspace, self.replace)?;
                Ok(Ending::Committed { verified: Verified::by_survey(&survey), inputs_matched })
            }
            Step::Name => {
                commit(workspace, self.replace)?;
                when_named(&workspace.job)?;
                Ok(Ending::Cleared(Undone::default()))
            }
            Step::Release => {
                commit(workspace, self.replace)?;
                Ok(Ending::Committed { verified: Verified::by_survey(&survey), inputs_matched })
            }
        }
    }
}

/// The job may have been moved, or its disk mounted in another way. This returns any warning.
fn check_destination(
    workspace: &Workspace<'_>,
    milestone: Milestone,
    volume: &Volume,
) -> Result<Option<Finding>> {
    let Workspace { engine, job, .. } = workspace;
    let problem = match caution_about_destination(engine.fs, job, volume) {
        Some(problem) if problem.is_error() => problem,
        warning => return Ok(warning),
    };
    let hint = match milestone {
        // Naming the outputs releases nothing, and the ordinary run that follows is refused.
        Milestone::Copied => return Ok(None),
        // The inputs have no data left to keep, and the outputs need their names.
        Milestone::Committed if job.is_in_place() => {
            return Ok(Some(problem.hint("copy the output to a disk now").into_warning()));
        }
        Milestone::Committed => {
            let hint = "the output is complete: copy it to a disk, and then delete the remaining inputs and the journal yourself";
            return Err(problem.hint(hint).into());
        }
        Milestone::Begun | Milestone::Hashed | Milestone::Moving | Milestone::Undoing => {
            "undo the job, and then write to another disk"
        }
    };
    Err(workspace.leave(problem.hint(hint).into()))
}

/// The folders may have been moved together since the first run checked this.
fn check_no_output_is_an_input(Workspace { engine, job, .. }: &Workspace<'_>) -> Result<()> {
    let name = |file: &PlanFile| file.path.file_name().map(|name| name.to_ascii_lowercase());
    let names: HashSet<_> = job.outputs().iter().map(name).collect();
    let folder = engine.fs.stat(job.folder()).or_cannot("check", job.folder())?;
    for input in job.inputs() {
        if names.contains(&name(input)) && leads_to(engine.fs, folder_of(&input.path), &folder) {
            let problem =
                Finding::about(&input.path, Code::OutputIsInput, "has the same name as an output");
            return Err(problem.hint("move the inputs back to a folder of their own").into());
        }
    }
    Ok(())
}
