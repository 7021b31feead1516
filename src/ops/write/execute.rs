//! Refuses with every problem that is known, or carries a plan out to its end.

use std::collections::HashSet;
use std::sync::Arc;

use super::command::{Command, Reporter};
use super::open::Opened;
use super::origin::{InputFacts, warn_of_outdated_lists};
use super::undo_files::{
    check_name_of_undo_file, remove_undo_file_of_input, unedited_header, write_undo_file,
};
use crate::display::Escaped;
use crate::engine::{
    self, Cloning, Destination, FinishedJob, Inputs, Intent, Transfer, hash_outputs,
    is_of_failing_disk, record_surgery, warn_of_origin, write_checksum_list,
};
use crate::error::Result;
use crate::job::{
    Access, Claimant, Job, JobRequest, Mode, Verb, first_free_name, journal_path, partial_path,
    set_aside_undo_file,
};
use crate::model::Model;
use crate::model::edits::SetRecord;
use crate::ops::report::{Outcome, ReadBack, WriteReport};
use crate::plan::Plan;
use crate::record::OwnFile;
use crate::remedy::{Flag, phrase};
use crate::storage::{FileSystem, leads_to};
use crate::{Code, Error, Finding};

pub(crate) struct Planned {
    /// This is `None` if the model is damaged, or cannot be written as asked.
    pub plan: Option<Plan>,
    /// This is `None` for a stream.
    pub destination: Option<Destination>,
}

pub(super) fn execute(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,

    opened: &Opened,
    Planned { plan, destination }: Planned,
) -> Result<()> {
    let (Command { engine, options, .. }, Opened { model, checksums, .. }) = (*command, opened);
    let (plan, will_be_released) = (plan.map(Arc::new), options.mode() != Mode::Keep);
    let (donor, tensor_changes) = (opened.donor.as_ref(), &reporter.report.tensors.clone());
    let inputs =
        Inputs { model, checksums, scan: !opened.checks.skips_scan, donor, tensor_changes };
    let (mut request, mut job) = (job_request(command, opened, &reporter.report), None);
    if let (Some(plan), Some(destination)) = (&plan, &destination) {
        // Other keys cannot take back a change of the tensors, so such an output gets no undo file.
        if request.verb != Verb::Rewrite && !request.is_surgery() {
            request.unedited_header = unedited_header(engine.fs, model, plan, &request)?;
        }
        let journal = journal_path(&destination.name);
        let new = Job::new((model, donor), checksums, plan.clone(), request.clone(), journal);
        reporter.list_changes(job.insert(new));
    }
    if options.abort {
        reporter.refuse_if_problems()?;
        let job = job.expect("a model without problems has a plan");
        reporter.report.outcome =
            match engine::undo_copy_of(engine, &model.files, &job, options.dry_run)? {
                false => Outcome::NothingToUndo,
                true if options.dry_run => Outcome::WouldUndo,
                true => Outcome::Undone,
            };
        return Ok(());
    }

    let refused_claims = job.as_ref().map(|job| claim_files(command, job)).transpose()?;
    let mut preflight = engine::preflight(Intent {
        engine,
        inputs,
        request: &request,
        job: job.as_ref(),
        destination: destination.as_ref(),
    });
    reporter.note(std::mem::take(&mut preflight.findings));
    // The pre-flight has better words for a file that both refuse, such as an output that is an input.
    let refused: HashSet<_> = reporter
        .problems
        .iter()
        .filter(|problem| problem.code != Code::OutputExists)
        .map(|problem| problem.file.clone())
        .collect();
    reporter.note(
        refused_claims.into_iter().flatten().filter(|problem| !refused.contains(&problem.file)),
    );
    reporter.report.space = preflight.space.clone();
    if let Some(job) = &job {
        // A run that is refused anyway writes nothing to find this out.
        let is_refused = reporter.problems.iter().any(|problem| problem.code != Code::OutputExists);
        let checked =
            engine::check_namesakes(engine, &inputs.files(), job, options.dry_run || is_refused);
        reporter.note(checked.map_or_else(Error::into_problems, Vec::from_iter));
    }
    if plan.is_some() && will_be_released {
        reporter.note(engine::reasons_to_keep_inputs(inputs, &reporter.report.warnings));
    }
    if let Some(plan) = plan.as_ref().filter(|_| options.dry_run) {
        let compares = preflight.outputs_look_finished;
        reporter.report.cloning = job.as_ref().filter(|_| !compares).and_then(Cloning::of);
        reporter
            .list_outputs(plan, if compares { Outcome::WouldCompare } else { Outcome::WouldWrite });
    }
    reporter.refuse_if_problems()?;
    if options.dry_run {
        return Ok(());
    }

    let Some(job) = job else {
        let plan = plan.expect("a model without problems has a plan");
        reporter.record(&engine::stream(engine, inputs, &plan)?);
        reporter.list_outputs(&plan, Outcome::Streamed);
        return Ok(());
    };
    let transfer = Transfer { engine, inputs, has_inherited_checks: opened.has_inherited_checks };
    let finished = transfer.run(job, &mut preflight)?;
    let objections = engine::reasons_to_keep_inputs(inputs, &finished.summary.warnings);
    finish(command, reporter, finished, Some(model), objections)
}

fn job_request(
    Command { options, output, .. }: &Command<'_>,
    opened: &Opened,
    report: &WriteReport,
) -> JobRequest {
    JobRequest {
        verb: output.verb,
        mode: options.mode(),
        layout: output.layout,
        changes: report.changes.clone(),
        tensors: report.tensors.clone(),
        staying: opened.staying.clone(),
        change_flags: opened
            .resumed
            .as_ref()
            .map_or(output.change_flags, |job| &job.request.change_flags)
            .clone(),
        unedited_header: Vec::new(),
        history: opened.history.clone(),
        checks: opened.checks.clone(),
        force: options.force,
        write_checksum: options.write_checksum,
        commit: report.commit.clone().unwrap_or_default(),
    }
}

/// Returns every reason to refuse. Another unfinished job is the error, since it explains the rest.
pub(super) fn claim_files(command: &Command<'_>, job: &Job) -> Result<Vec<Finding>> {
    // The edit that this job is a step of has made the claims.
    if job.request.verb == Verb::Rewrite {
        return Ok(Vec::new());
    }
    let fs = command.engine.fs;
    let released = job.inputs().iter().filter(|_| job.releases_inputs());
    let paths: Vec<_> =
        released.clone().chain(job.outputs()).map(|file| file.path.clone()).collect();
    let claimant = Claimant::near(fs, &paths, std::slice::from_ref(&job.journal))?;

    let mut claims = vec![check_name_of_undo_file(fs, job)];
    for input in released {
        claims.push(claimant.claim(&input.path, Access::Delete).map(drop));
    }
    for (index, output) in job.new_files().iter().enumerate() {
        let is_named_by_user = index < job.outputs().len() && !job.replaces_inputs();
        if is_named_by_user {
            claims.push(claimant.check_output(&output.path, job.request.force));
        } else if fs.entry(&output.path)?.is_some() {
            claims.push(Err(Finding::in_the_way(&output.path).hint("move it away").into()));
        }
        claims.push(claimant.check_no_job_needs(&partial_path(&output.path)));
    }
    for file in &job.request.staying {
        let path = &job.path_of_staying(file);
        claims.push(match file.patch {
            Some(_) => claimant.claim(path, Access::Overwrite).map(drop),
            None => claimant.check_no_job_needs(path),
        });
    }
    if job.request.write_checksum && job.request.force {
        claims.push(claimant.claim(&job.checksum_list_path(), Access::Delete).map(drop));
    }
    let problems: Vec<_> =
        claims.into_iter().filter_map(Result::err).flat_map(Error::into_problems).collect();
    match problems
        .iter()
        .find(|problem| matches!(problem.code, Code::JobConflict | Code::BadJournal))
    {
        Some(conflict) => Err(conflict.clone().into()),
        None => Ok(problems),
    }
}

/// All that follows the commit. `objections` are the reasons not to release the inputs. There is
/// no `model` if the job has been taken up from its journal.
pub(super) fn finish(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    mut finished: FinishedJob<'_>,
    model: Option<&Model>,
    objections: Vec<Finding>,
) -> Result<()> {
    let FinishedJob { job, summary, .. } = &finished;
    reporter.list_outputs(
        &job.plan,
        if summary.was_present { Outcome::AlreadyThere } else { Outcome::Written },
    );
    reporter.record(summary);
    let past_cache = reporter.report.space.as_ref().is_some_and(|space| space.reads_past_cache);
    let how = if past_cache { ReadBack::PastCache } else { ReadBack::MaybeCached };
    reporter.report.read_back = summary.was_read_back.then_some(how);

    let (fs, folder) = (command.engine.fs, job.folder().to_owned());
    // Only a job that was to delete has checked that deleting loses nothing.
    let releases = job.releases_inputs() && command.options.mode() != Mode::Keep;
    let objections = releases.then_some(objections);
    let outcome = if job.is_surgery() {
        finish_surgery(command, reporter, &mut finished, objections)
    } else {
        hand_on(command, reporter, &finished, model, objections)
    };
    let last_step = || command.output.last_step.map_or(Ok(()), |step| step(&finished.job));
    let outcome = outcome.and_then(|()| last_step());
    let outcome = finished.end(outcome);
    // This is only for the report, so a failure here changes nothing.
    reporter.report.free_afterwards = fs.volume(&folder).ok().and_then(|volume| volume.available);
    outcome
}

/// Gives the outputs what is known of the inputs, and deletes those if there is a list of `objections`.
fn hand_on(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    finished: &FinishedJob<'_>,
    model: Option<&Model>,
    objections: Option<Vec<Finding>>,
) -> Result<()> {
    let (fs, job) = (command.engine.fs, &finished.job);
    write_undo_file(fs, reporter, job)?;
    let facts = InputFacts::of(fs, finished, model)?;
    let origin = facts.origin(fs, finished);
    let mut recorded = match origin.write() {
        Err(error) if objections.is_some() && is_of_failing_disk(&error) => return Err(error),
        other => other,
    };
    write_checksums(command, reporter, finished)?;
    if let Some(objections) = objections {
        Error::unless_empty(objections)?;
        finished.release_inputs(&mut reporter.report.deleted)?;
        // A disk that was too full for the record may have room now.
        recorded = recorded.or_else(|_| origin.write());
        origin.remove_record_of_inputs()?;
        remove_undo_file_of_input(fs, job)?;
    }
    reporter.note(warn_of_origin(recorded));
    Ok(())
}

/// The same for outputs with other tensors. They are a new model, so nothing is handed on to them.
fn finish_surgery(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    finished: &mut FinishedJob<'_>,
    objections: Option<Vec<Finding>>,
) -> Result<()> {
    let fs = command.engine.fs;
    if !finished.job.replaces_inputs() {
        write_checksums(command, reporter, finished)?;
        reporter.note(warn_of_outdated_lists(fs, finished));
    }
    if let Some(objections) = objections {
        Error::unless_empty(objections)?;
        let outcome = reporter.report.outcome;
        if finished.job.replaces_inputs() {
            // After a failure in these steps, the outputs may still lack their final names.
            reporter.report.outcome = Outcome::Unfinished;
        }
        if !finished.has_released() {
            finished.release_inputs(&mut reporter.report.deleted)?;
        }
        finished.settle()?;
        reporter.report.outcome = outcome;
    }
    let job = &finished.job;
    if job.replaces_inputs() {
        // The files are there again, under their old names.
        reporter.report.deleted.clear();
        reporter.note(retire_undo_file(fs, job)?);
    } else {
        write_undo_file(fs, reporter, job)?;
    }
    let listed = Vec::from_iter(reporter.report.outputs.iter().filter_map(|output| output.sha256));
    match record_surgery(fs, job, &listed) {
        // The record guards the new tensors, so the job stays open if a rerun may still write it.
        Err(error) if is_of_failing_disk(&error) || error.code() == Code::NoSpace => {
            return Err(error);
        }
        Err(error) => {
            let risk =
                "the model is complete, but gguf may later take its changed tensors for damage";
            reporter.note([error.principal().clone().into_warning().detail(risk)]);
        }
        Ok(()) => {}
    }
    Ok(())
}

/// An undo file that describes a shard which the job has changed can restore nothing any more. It is
/// kept under another name, because it has the only copy of the old values.
fn retire_undo_file(fs: &dyn FileSystem, job: &Job) -> Result<Option<Finding>> {
    let (paths, changed) = (job.model_paths(), job.changed_paths());
    let Some(undo) = SetRecord::read(fs, &OwnFile::EditUndo.of(&paths[0]))? else {
        return Ok(None);
    };
    if !undo.records().any(|(index, _)| paths.get(index).is_some_and(|p| changed.contains(p))) {
        return Ok(None);
    }
    let aside = first_free_name(fs, OwnFile::EditUndo, &paths[0])?;
    set_aside_undo_file(fs, &paths[0])?;
    let predicate = "keeps its earlier edits, but they can no longer be undone";
    let hint = format!(
        "{} has the old values, but cannot restore them; you can delete it",
        Escaped::path(&aside)
    );
    Ok(Some(Finding::about(&paths[0], Code::UndoLost, predicate).hint(hint).into_warning()))
}

fn write_checksums(
    Command { engine, options, .. }: &Command<'_>,
    reporter: &mut Reporter<'_>,
    FinishedJob { job, summary, .. }: &FinishedJob<'_>,
) -> Result<()> {
    let (fs, list) = (engine.fs, job.checksum_list_path());
    if !options.write_checksum {
        let origins = &reporter.report.checksums.origins;
        let is_stale = |old| !origins.iter().any(|origin| leads_to(fs, origin, &old));
        if !summary.was_present && fs.stat(&list).is_ok_and(is_stale) {
            let predicate = "is from before this run, and may not match the output";
            let warning = Finding::about(&list, Code::OutputExists, predicate);
            reporter.note([warning
                .hint(phrase!["to replace it, add ", Flag::WriteChecksum, " and ", Flag::Force])
                .into_warning()]);
        }
        return Ok(());
    }
    let hashes = if summary.sha256.is_empty() {
        hash_outputs(*engine, job)?
    } else {
        summary.sha256.clone()
    };
    for (output, sha256) in reporter.report.outputs.iter_mut().zip(&hashes) {
        output.sha256 = Some(*sha256);
    }
    // Only a job that began with both flags has checked that the list is not the inputs' own.
    write_checksum_list(*engine, job, &hashes, options.force && job.request.write_checksum)?;
    reporter.report.checksum_file = Some(list);
    Ok(())
}
