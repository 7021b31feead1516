//! Before a model is opened: is this command about a job that has not finished?

use std::path::PathBuf;

use super::command::{Command, Reporter, Start};
use super::execute::finish;
use super::resumed_checks::find_late_checksums;
use super::undo_files::write_undo_file;
use crate::check::expect;
use crate::engine::{Goal, Recovered, Recovery, remove_stale_origin};
use crate::error::Result;
use crate::job::{self, Found, Job, Nearby};
use crate::ops::report::{ModelSummary, Outcome, WriteReport};
use crate::storage::FileSystem;
use crate::{Code, Error, Finding};

/// Finishes or undoes the job that these arguments are the inputs of. It returns `None` if nothing
/// is left to do after that.
pub(super) fn take_up_job(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    arguments: &[PathBuf],
) -> Result<Option<Start>> {
    let fs = command.engine.fs;
    let nearby = job::find(fs, arguments, &command.output.folder())?;
    let Some(job) = choose_job(command, &nearby)? else {
        // A shell's `*` takes in the files of an interrupted copy too.
        let is_ours = |path| nearby.jobs.iter().any(|job| job.has_made(fs, path));
        let others: Vec<_> = arguments.iter().filter(|path| !is_ours(path)).cloned().collect();
        let arguments = if others.is_empty() { arguments.into() } else { others };
        return Ok(Some(Start { arguments, nearby, cleared: None }));
    };
    let others =
        nearby.jobs.iter().filter(|found| found.has_these_inputs && found.job.id != job.id);
    reporter.note(others.map(|found| found.explain(fs).into_warning()));
    if recover(command, reporter, job)? {
        return Ok(None);
    }
    let WriteReport { commit, warnings, .. } = std::mem::take(&mut reporter.report);
    reporter.report = WriteReport { commit, warnings, ..WriteReport::default() };
    // The arguments may by now take in the outputs too, or files that are gone.
    let arguments = job.old_model_paths();
    Ok(Some(Start { arguments, nearby: Nearby::default(), cleared: Some(job.clone()) }))
}

/// Returns whether the command is done. If not, the inputs are whole and the job starts again.
fn recover(command: &Command<'_>, reporter: &mut Reporter<'_>, job: &Job) -> Result<bool> {
    let (options, summary) = (command.options, ModelSummary::of_job(command.engine.fs, job));
    let unmet = |expected| expect::count_of(&summary.path, summary.tensor_count, expected);
    Error::unless_empty(command.output.expect_tensors.and_then(unmet).into_iter().collect())?;
    reporter.report.model = Some(summary);
    reporter.list_changes(job);
    reporter.report.checksums.known = job.vouched_for;
    let goal = if options.abort { Goal::Undo } else { Goal::Finish };
    let mut recovery = Recovery::open(command.engine, job.clone(), goal, options.force)?;
    let (space, warnings) = recovery.preflight()?;
    reporter.report.space = Some(space);
    reporter.note(warnings);
    if recovery.bytes_done().is_some() && !recovery.has_released() {
        recovery.late_checksums = find_late_checksums(command, reporter, job)?;
    }
    if options.dry_run {
        recovery.check_lengths()?;
        reporter.report.resumed = recovery.bytes_done().filter(|&bytes| bytes > 0);
        match goal {
            Goal::Undo => reporter.report.outcome = Outcome::WouldUndo,
            Goal::Finish => reporter.list_outputs(&job.plan, Outcome::WouldWrite),
        }
        return Ok(true);
    }
    // Without its undo file, an output would hide that it has the user's edits.
    let when_named = &mut |job: &Job| {
        // The ordinary run that follows writes the new record.
        remove_stale_origin(command.engine.fs, job)?;
        write_undo_file(command.engine.fs, reporter, job)
    };
    match recovery.run(when_named)? {
        Recovered::Finished(finished) => finish(command, reporter, *finished, None, Vec::new())?,
        Recovered::Cleared(_) if goal == Goal::Finish => return Ok(false),
        Recovered::Cleared(undone) => {
            (reporter.report.outcome, reporter.report.restored) =
                (Outcome::Undone, undone.restored);
            reporter.note(undone.warnings);
        }
    }
    Ok(true)
}

/// A copy that has released nothing is taken up later, once its plan has been made again.
fn choose_job<'n>(command: &Command<'_>, nearby: &'n Nearby) -> Result<Option<&'n Job>> {
    let (fs, undoes) = (command.engine.fs, command.options.abort);
    let (mut asked_for, mut in_the_way) = (Vec::new(), None);
    for found in nearby.jobs.iter().filter(|found| found.has_these_inputs) {
        if !found.may_have_released() && !undoes {
            continue;
        }
        if let Err(damage) = &found.progress {
            return Err(damage.clone().into());
        }
        if is_asked_for(command, &found.job)? {
            asked_for.push(found);
        } else if found.may_have_released() {
            in_the_way = Some(found);
        }
    }
    let first = match asked_for[..] {
        [] => return in_the_way.map_or(Ok(None), |found| Err(conflict(fs, found))),
        [only] => return Ok(Some(&only.job)),
        [first, ..] => &first.job.inputs()[0].path,
    };
    if asked_for.iter().all(|found| found.job.inputs()[0].path == *first) {
        // Of several jobs of one model, a command without -o means the one in the usual place.
        for found in &asked_for {
            if command.has_destination_of(&found.job, &found.job.merged_name)? {
                return Ok(Some(&found.job));
            }
        }
    }
    let message = "the arguments fit more than one unfinished job, so nothing was changed";
    let problem =
        Finding::error(Code::AmbiguousModel, message).hint("run one of the commands below");
    Err(Error::from(problem).and(asked_for.iter().map(|found| found.explain(fs).into_warning())))
}

fn is_asked_for(command: &Command<'_>, job: &Job) -> Result<bool> {
    let Command { options, output, .. } = command;
    if output.destination.is_none() || job.request.verb != output.verb {
        return Ok(false);
    }
    let has_destination = command.has_destination_of(job, &job.merged_name)?;
    if options.abort {
        // `--abort` need not repeat where the output was to go.
        return Ok(has_destination || !output.names_output);
    }
    let moves_alike = !job.is_in_place() || options.in_place;
    let changes_alike =
        options.resume || job.request.change_flags.identity == output.change_flags.identity;
    Ok(has_destination && moves_alike && changes_alike && job.request.layout == output.layout)
}

fn conflict(fs: &dyn FileSystem, found: &Found) -> Error {
    let verb = found.job.request.verb.name();
    found.explain(fs).into_conflict().hint(format!("finish or undo that {verb} first")).into()
}
