//! Opens the model that tensors are taken from.

use std::path::PathBuf;

use super::command::{Command, Reporter};
use crate::display::Escaped;
use crate::error::Result;
use crate::job::journal::explain;
use crate::job::{Contents, Job, Mode};
use crate::model::Model;
use crate::ops::{Change, choose};
use crate::remedy::{Flag, phrase};
use crate::source::Overlay;
use crate::storage::{FileSystem, is_address};
use crate::{Code, Error, Finding};

/// `resumed` is the job whose changes this command takes over. Its donor is used unless the command
/// names one, because a journal has no login that an address may need.
pub(super) fn open_donor(
    command: &Command<'_>,
    overlay: &Overlay<'_>,
    reporter: &mut Reporter<'_>,
    model: &Model,
    resumed: Option<&Job>,
) -> Result<Option<Model>> {
    let mut arguments = named_donor(&command.options.changes)?;
    if let Some(job) = resumed.filter(|_| arguments.is_empty()) {
        arguments = job.plan.donor_files().iter().map(|file| file.path.clone()).collect();
    }
    let Some(first) = arguments.first() else { return Ok(None) };
    if is_address(first) {
        overlay.fetch_frugally();
        arguments.truncate(1);
    }
    let with_role = |problem: Finding| problem.detail("this is the model to take tensors from");
    let (donor, warnings) = choose::open_one(overlay, &arguments).map_err(|e| e.map(with_role))?;
    let donor = donor.look_past_bad_merge();
    let errors = donor.findings.iter().filter(|finding| finding.is_error());
    Error::unless_empty(errors.cloned().map(with_role).collect())?;
    reporter.note(warnings);

    let [ours, theirs] = [model, &donor].map(|model| model.shards[0].header.encoding());
    if ours.endian() != theirs.endian() {
        let predicate = format!("is {theirs}, but {} is {ours}", Escaped::path(&model.label));
        let problem = Finding::about(&donor.label, Code::Usage, predicate);
        return Err(problem.hint("take the tensors from a model with the same byte order").into());
    }
    let is_input = |stat| model.files.iter().any(|input| input.stat.is_same_file(stat));
    if let Some(file) = donor.files.iter().find(|file| is_input(&file.stat))
        && command.options.mode() != Mode::Keep
    {
        let problem = Finding::about(&file.path, Code::Usage, "is a file of the model itself");
        return Err(problem.hint(phrase!["give another model after ", Flag::From]).into());
    }
    Ok(Some(donor))
}

/// Adds to an error about the donor how to finish or undo the job that is waiting for it.
pub(super) fn with_job_that_needs_donor(
    fs: &dyn FileSystem,
    job: Option<&Job>,
    error: Error,
) -> Error {
    let Some(job) = job else { return error };
    let Ok(Some(Contents::Job(_, progress))) = Contents::read(fs, &job.journal) else {
        return error;
    };
    let hint = "put it back and finish the job; or undo the job, and give the changes again";
    let error = error.map(|p| if p.code == Code::NoSuchPath { p.hint(hint) } else { p });
    error.and([explain(fs, job, &progress).into_warning()])
}

/// The result has at most one path.
fn named_donor(changes: &[Change]) -> Result<Vec<PathBuf>> {
    let mut donors = Vec::from_iter(changes.iter().filter_map(|change| match change {
        Change::Take { donor, .. } => Some(donor.clone()),
        _ => None,
    }));
    donors.dedup();
    if donors.len() > 1 {
        let problem = Finding::error(Code::Usage, "one run can take tensors from only one model");
        return Err(problem.hint("run it once for each").into());
    }
    Ok(donors)
}
