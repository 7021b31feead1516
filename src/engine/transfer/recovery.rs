//! Takes up a job that may have cut or deleted its inputs, from its journal alone.
//!
//! One survey says what is on the disk, and the table in `next_step.rs` says what to do about it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::commit::{claim_output_names, commit_outputs};
use super::destination::caution_about_destination;
use super::finished_job::FinishedJob;
use super::late_checksums::{LateChecksums, check_late_checksums};
use super::next_step::{Goal, Milestone, OnDisk, Step, next_step, purpose};
use super::release::put_back_inputs;
use super::settle::check_staying_files;
use super::space::Space;
use crate::display::{Escaped, Size};
use crate::engine::context::Engine;
use crate::engine::in_place::{
    Undone, check_none_in_use, move_back, move_forward, reclaim_space, renew_reserve,
};
use crate::engine::workspace::{
    Purpose, Survey, TransferSummary, Workspace, is_within, lost_inputs, recheck_outputs,
    watch_outputs,
};
use crate::error::{IoContext, Result};
use crate::job::journal::explain;
use crate::job::{Access, Job, JobStage, Journal, Verified, claim, write_pointers};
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
    Finished(Box<FinishedJob<'a>>),
    /// The inputs are whole, and the job holds no data. To finish it, an ordinary run has to follow.
    Cleared(Undone),
}

/// How a step has ended, while the workspace is still in use.
enum Ending {
    Committed {
        verified: Verified,
        inputs_matched: usize,
    },
    Cleared(Undone),
    /// Nothing was done, because some bytes are neither in an input nor in an output.
    Loss(Error),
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
        let recovery = Self { workspace, goal, replace, late_checksums: None };
        if recovery.has_lost_dropped_bytes() {
            recovery.without_dropped_bytes()
        } else {
            Ok(recovery)
        }
    }

    /// On a full disk, the file of dropped tensors is the one that a user will delete or empty.
    fn has_lost_dropped_bytes(&self) -> bool {
        let Workspace { job, files, .. } = &self.workspace;
        let goes_on = purpose(self.goal, self.milestone()) == Purpose::Finish;
        if self.goal == Goal::Undo || !goes_on || self.has_released() {
            return false;
        }
        if job.plan.dropped_file().is_none() {
            return false;
        }
        let (dropped, is_committed) = (job.outputs().len(), self.workspace.is_committed());
        if is_committed && files.seen(Side::Output)[dropped].is_none() {
            return true;
        }
        files.pieces.in_file(Side::Output, dropped).iter().any(|&piece| {
            let is_in_input = !is_committed && is_within(files, Side::Input, piece);
            !is_in_input && !is_within(files, Side::Output, piece)
        })
    }

    /// The job can be finished without them, but it can never go back.
    fn without_dropped_bytes(self) -> Result<Self> {
        let Workspace { engine, mut job, mut journal, input_lock, .. } = self.workspace;
        Arc::make_mut(&mut job.plan).discard_dropped();
        let pieces = job.plan.piece_count() as usize;
        journal.progress.digests.retain(|&piece, _| piece < pieces);
        let mut workspace = Workspace { input_lock, ..Workspace::new(engine, job, journal) };
        workspace.files.look(workspace.is_committed())?;
        Ok(Self { workspace, ..self })
    }

    fn milestone(&self) -> Milestone {
        let has_every_input = self.workspace.files.has_every_input();
        Milestone::of(&self.workspace.job, self.workspace.progress(), has_every_input)
    }

    /// Whether only the steps of `settle.rs` are left. The outputs may then be where the inputs were.
    pub fn has_released(&self) -> bool {
        self.workspace.progress().has_released()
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
        if self.has_released() {
            return Ok((Space::on(&self.workspace.volume()?), Vec::new()));
        }
        let (problems, mut warnings) =
            self.check_writable().into_iter().partition(Finding::is_error);
        let (milestone, workspace) = (self.milestone(), &mut self.workspace);
        // A job that has cut nothing starts again, with the shards as they are now.
        if self.goal == Goal::Finish
            && matches!(milestone, Milestone::Moving | Milestone::Committed)
        {
            check_staying_files(workspace.engine, &workspace.job)
                .map_err(|error| workspace.leave(error))?;
        }
        workspace.input_lock =
            workspace.engine.lock(&workspace.job.old_model_paths()[0], LockKind::Exclusive)?;
        Error::unless_empty(problems).map_err(|error| workspace.leave(error))?;
        let (Workspace { engine, job, files, .. }, volume) = (&*workspace, workspace.volume()?);
        if self.goal == Goal::Finish {
            check_no_output_is_an_input(workspace)?;
            claim_output_names(files, self.replace).map_err(|error| workspace.leave(error))?;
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
                match claim(files.engine.fs, &files.path(side, file), Access::MoveOn) {
                    Err(error) => findings.extend(error.into_problems()),
                    Ok(_) if side == Side::Input && cuts_inputs => {
                        to_cut.push(&*files.plan.files.input[file].path)
                    }
                    Ok(_) => {}
                }
            }
        }
        findings.extend(check_none_in_use(files.engine.fs, to_cut.into_iter()));
        findings
    }

    /// For a dry run: fails if the lengths of the files show that the real run would.
    pub fn check_lengths(&self) -> Result<()> {
        if self.has_released() {
            return Ok(());
        }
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
        let summary = TransferSummary {
            inputs_matched: self.workspace.job.vouched_for,
            was_scanned: self.workspace.job.has_scan,
            was_read_back: true,
            kept_bytes: kept_bytes.unwrap_or(0),
            ..TransferSummary::default()
        };
        if self.has_released() {
            return Ok(Recovered::Finished(
                FinishedJob::of_released(self.workspace, summary).into(),
            ));
        }
        // The ordinary run that follows keeps these pieces, which may have been downloaded.
        let Workspace { job, journal, .. } = &self.workspace;
        let has_cut_nothing = self.milestone() == Milestone::Begun;
        if self.goal == Goal::Finish && has_cut_nothing && journal.progress.has_donor_pieces(job) {
            Error::unless_empty(losses_before_any_cut(&self.workspace)?)?;
            return Ok(Recovered::Cleared(Undone::default()));
        }
        let mut ending = self.take_next_step(when_named).map_err(|e| self.workspace.leave(e))?;
        // The lost bytes may only be those that were to be dropped.
        let has_dropped_file = self.workspace.job.plan.dropped_file().is_some();
        if matches!(ending, Ending::Loss(_)) && self.goal == Goal::Finish && has_dropped_file {
            self = self.without_dropped_bytes()?;
            ending = self.take_next_step(when_named).map_err(|e| self.workspace.leave(e))?;
        }
        match ending {
            Ending::Loss(error) => Err(self.workspace.leave(error)),
            Ending::Cleared(undone) => {
                self.end_job().map_err(|error| self.workspace.leave(error))?;
                Ok(Recovered::Cleared(undone))
            }
            Ending::Committed { verified, inputs_matched } => {
                let summary = TransferSummary { inputs_matched, ..summary };
                Ok(Recovered::Finished(
                    FinishedJob::of_committed(self.workspace, summary, verified)?.into(),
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
        let has_lost_bytes =
            self.workspace.job.is_in_place() && !self.workspace.job.plan.discarded.is_empty();
        if has_lost_bytes && matches!(step, Step::MoveBack | Step::Discard) {
            let predicate =
                "cannot be restored, because the file of its dropped tensors is damaged or gone";
            let problem = Finding::about(
                &self.workspace.job.inputs()[0].path,
                Code::DataLost,
                predicate,
            )
            .detail("another file of the job is damaged or missing too, so it cannot be finished");
            return Err(problem.hint("if you moved those files, put them back").into());
        }
        let (workspace, mut inputs_matched) = (&mut self.workspace, 0);
        if matches!(step, Step::MoveForward | Step::Release) {
            inputs_matched =
                check_late_checksums(workspace, &survey, self.late_checksums.as_ref())?;
        }
        match step {
            Step::Refuse => Err(self.conflict()),
            Step::ReportLoss => {
                Ok(Ending::Loss(Error::unless_empty(losses).expect_err("a loss has a finding")))
            }
            Step::Discard => {
                workspace.remove_partials()?;
                Ok(Ending::Cleared(Undone::default()))
            }
            Step::MoveBack => move_back(workspace, survey).map(Ending::Cleared),
            Step::MoveForward => {
                if on_disk != OnDisk::WholeOutputs {
                    write_pointers(workspace.engine.fs, &workspace.job)?;
                    renew_reserve(workspace)?;
                }
                move_forward(workspace, &mut survey)?;
                recheck_outputs(workspace)?;
                let verified = commit_outputs(workspace, Verified::by(&survey)?, self.replace)?;
                Ok(Ending::Committed { verified, inputs_matched })
            }
            Step::Name => {
                let verified = commit_outputs(workspace, Verified::by(&survey)?, self.replace)?;
                // The donor may be gone or changed, and the outputs no longer need it.
                if workspace.job.has_donor() {
                    let inputs_matched = workspace.job.vouched_for;
                    return Ok(Ending::Committed { verified, inputs_matched });
                }
                when_named(&workspace.job)?;
                Ok(Ending::Cleared(Undone::default()))
            }
            Step::Release => {
                let verified = commit_outputs(workspace, Verified::by(&survey)?, self.replace)?;
                Ok(Ending::Committed { verified, inputs_matched })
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
    let names: HashSet<_> = job.new_files().iter().map(name).collect();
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

/// The findings are the losses. There are some exactly if the summary says so.
pub(super) fn sum_up(workspace: &Workspace<'_>, survey: &Survey) -> Result<(OnDisk, Vec<Finding>)> {
    let outputs = if survey.outputs_are_whole() {
        OnDisk::WholeOutputs
    } else if workspace.job.is_in_place() && survey.outputs_can_be_filled(&workspace.files) {
        OnDisk::FillableOutputs
    } else {
        OnDisk::UnusableOutputs
    };
    // A committed job with a spoiled output starts over, for which it needs every input whole.
    let starts_over = workspace.is_committed() && outputs == OnDisk::UnusableOutputs;
    let mut losses = Vec::new();
    match survey.purpose {
        Purpose::Discard => losses = losses_before_any_cut(workspace)?,
        Purpose::Name if outputs == OnDisk::WholeOutputs => {}
        purpose => {
            for input in workspace.files.all(Side::Input) {
                let is_left_alone =
                    purpose == Purpose::Undo && survey.is_beyond_help(workspace, input);
                if !is_left_alone {
                    losses.extend(loss_in(workspace, survey, input, starts_over));
                }
            }
        }
    }
    Ok((if losses.is_empty() { outputs } else { OnDisk::Loss }, losses))
}

/// The job has not touched its inputs, but something else may have.
fn losses_before_any_cut(workspace: &Workspace<'_>) -> Result<Vec<Finding>> {
    if workspace.files.seen(Side::Output).iter().all(Option::is_none) {
        return Ok(Vec::new());
    }
    let partial = workspace.files.path(Side::Output, 0);
    let loss = |path: &Path| {
        Finding::about(path, Code::DataLost, "is missing, or its length has changed")
            .detail(format!(
                "{} may hold the only copy of some of its data, so nothing was removed",
                Escaped::path(&partial)
            ))
            .hint("download it again, or delete the .partial and the .journal yourself")
    };
    Ok(lost_inputs(workspace.engine.fs, &workspace.job)?.into_iter().map(loss).collect())
}

fn loss_in(
    workspace: &Workspace<'_>,
    survey: &Survey,
    input: usize,
    starts_over: bool,
) -> Option<Finding> {
    let (files, path) = (&workspace.files, &workspace.files.path(Side::Input, input));
    let hint = format!(
        "keep the .partial and the .journal, download this file again, and repeat the command; \
         to give up the job and its data, delete {}.journal, .reserve and .partial",
        Escaped::path(&workspace.job.journal.with_extension(""))
    );
    if survey.altered.input.contains(&input) {
        let problem =
            Finding::about(path, Code::InputChanged, "is not the file that the job began with");
        let has_moved =
            files.pieces.in_file(Side::Input, input).iter().all(|&p| survey.holds.output[p]);
        if has_moved && !starts_over {
            return Some(problem.detail("the output has all its data, so you can also move this file away and repeat the command").hint(hint));
        }
        return Some(problem.hint(hint));
    }
    let lost = survey.lost_pieces(files, input);
    let cause = if let Some(&first) = lost.first() {
        let output = files.pieces[first].at.output.file;
        let is_gone = files.seen(Side::Output)[output].is_none();
        format!(
            "{} of its data is neither in this file nor in {}{}",
            Size(files.pieces.bytes(lost)),
            Escaped::path(&files.path(Side::Output, output)),
            if is_gone { ", which is missing: if you moved that file, put it back" } else { "" }
        )
    } else if starts_over && !survey.is_whole(files, input) {
        "an output is damaged or missing; unless you can put it back, the job must start again"
            .into()
    } else {
        return None;
    };
    let predicate = match files.seen(Side::Input)[input] {
        None => "is missing: if you moved it, put it back; if not, it has to be downloaded again",
        Some(_) => "has to be downloaded again",
    };
    Some(Finding::about(path, Code::DataLost, predicate).detail(cause).hint(hint))
}
