//! An edit that drops or takes tensors in the model's own files. It is an ordinary job in place, whose
//! outputs get the names of its inputs at the end.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::checks::check_form;
use super::checksum_lists::{check_can_renew, outdated_lists};
use super::editor::Editor;
use super::in_place::edit_in_place;
use super::options::{EditOptions, EditReport};
use crate::display::Escaped;
use crate::engine::Engine;
use crate::error::Result;
use crate::job::{self, Contents, Job, Layout, SURGERY_SUFFIX, Verb, is_same_place, journal_path};
use crate::model::Model;
use crate::model::edits::{EditMethod, EditPaths};
use crate::ops::report::{Outcome, WriteReport};
use crate::ops::write::{self, Destination, OutputRequest, Planned};
use crate::ops::write_options::WriteOptions;
use crate::plan::{self, Padding, PlanOptions};
use crate::remedy::{Flag, phrase};
use crate::source::{Attempt, store_of};
use crate::storage::{FileKind, FileSystem, folder_of, with_suffix};
use crate::{Code, Error, Failure, Finding};

/// Whether the command is to begin such an edit, or to finish or undo one.
pub(super) fn is_surgery(fs: &dyn FileSystem, options: &EditOptions) -> Result<bool> {
    let WriteOptions { abort, resume, .. } = options.write;
    if options.output.is_some() || options.model.is_empty() {
        return Ok(false);
    } else if !abort && !resume {
        return Ok(options.write.changes_move_data());
    }
    let nearby = job::find(fs, &options.model, ".".as_ref())?;
    let mut jobs = nearby.jobs.iter().filter(|found| found.has_these_inputs);
    Ok(jobs.any(|found| found.job.replaces_inputs()))
}

/// Whether a run was cut off before its journal had a plan. `--abort` removes that file too.
/// It fails if the plan is damaged, because no search for jobs finds such a journal.
pub(super) fn has_empty_journal(fs: &dyn FileSystem, model: &Model) -> Result<bool> {
    let name = with_suffix(&model.files[0].path.with_file_name(&model.merged_name), SURGERY_SUFFIX);
    match Contents::read(fs, &journal_path(&name))? {
        Some(Contents::Damaged(problem, _)) => Err(problem.into()),
        contents => Ok(contents.is_some()),
    }
}

pub(super) fn operate(engine: Engine<'_>, options: &EditOptions) -> (Result<()>, EditReport) {
    let Engine { fs, observer, tuning } = engine;
    let refusal = |path: &PathBuf| store_of(path).refusal(path, Attempt::Edit);
    if let Some(refusal) = options.model.iter().find_map(refusal) {
        return (Err(refusal.into()), EditReport::default());
    }
    let first = &options.model[0];
    let is_folder = fs.stat(first).is_ok_and(|stat| stat.kind == FileKind::Folder);
    let folder = if is_folder { first } else { first.parent().unwrap_or(first) };
    let destination = |merged_name: &OsStr| Destination {
        name: with_suffix(&folder.join(merged_name), SURGERY_SUFFIX),
        may_create_folder: false,
    };
    // Hashing takes minutes. If the journal were gone by then, a rerun would drop more blocks.
    let renewal = RefCell::new(EditReport::default());
    let renew = |job: &Job| renew_lists(engine, job, &mut renewal.borrow_mut());
    let request = OutputRequest {
        verb: Verb::Surgery,
        layout: Layout::default(),
        change_flags: &options.flags(),
        destination: Some(&destination),
        names_output: false,
        expect_tensors: None,
        last_step: if options.write.write_checksum { Some(&renew) } else { None },
    };
    let has_plain_form = Cell::new(false);
    let planner: write::Planner<'_> = &|_, reporter, model, plan_options| {
        let destination = destination(&model.merged_name);
        let mut plan = None;
        if model.is_sound() {
            check_form(model)?;
            has_plain_form.set(true);
            reporter.note(warn_of_earlier_edits(model).filter(|_| options.write.dry_run));
            if options.write.write_checksum {
                check_can_renew(
                    engine,
                    &Vec::from_iter(model.files.iter().map(|f| f.path.clone())),
                )?;
            }
            plan = Some(plan_for(fs, options, model, &destination.name, plan_options)?);
        }
        Ok(Planned { plan, destination: Some(destination) })
    };
    let in_place = !options.write.abort;
    let job_options = WriteOptions { in_place, write_checksum: false, ..options.write.clone() };
    match write::run((fs, observer, tuning), &options.model, &job_options, request, planner) {
        Ok(report) => {
            let mut report = report_of(report);
            let EditReport { renewed_lists, write, .. } = renewal.take();
            (report.renewed_lists, report.write.checksum_file) =
                (renewed_lists, write.checksum_file);
            report.write.warnings.extend(write.warnings);
            if !options.write.write_checksum {
                report.outdated_lists = outdated_lists(fs, &report.changed);
            }
            (Ok(()), report)
        }
        Err(Failure { error, report }) => {
            (Err(advise_a_copy(error, has_plain_form.get())), report_of(*report))
        }
    }
}

fn renew_lists(engine: Engine<'_>, job: &Job, report: &mut EditReport) -> Result<()> {
    let mut renewal = EditOptions::new(job.model_paths());
    (renewal.write.write_checksum, renewal.part_of) = (true, Some(job.journal.clone()));
    let outcome;
    (outcome, *report) = Editor::run(engine, &renewal, edit_in_place);
    outcome.map_err(|error| error.map(|problem| problem.detail("the tensors have been changed")))
}

fn plan_for(
    fs: &dyn FileSystem,
    options: &EditOptions,
    model: &Model,
    job_name: &Path,
    plan_options: PlanOptions<'_>,
) -> Result<plan::Plan> {
    let mut paths = Vec::new();
    for file in &model.files {
        let beside_job = job_name.with_file_name(file.path.file_name().unwrap_or_default());
        if !is_same_place(fs, &file.path, &beside_job).unwrap_or(false) {
            let folder = Escaped::path(folder_of(job_name));
            let predicate = format!("is not in {folder}, so the set cannot be changed in place");
            let problem = Finding::about(&file.path, Code::NotMovable, predicate);
            return Err(problem.hint("move all the shards into one folder").into());
        }
        paths.push(EditPaths::of(&beside_job).output);
    }
    let padding = if options.no_padding { Padding::Never } else { Padding::ToKeepDataInPlace };
    Ok(plan::edited_copy(model, paths, padding, plan_options)?)
}

fn warn_of_earlier_edits(model: &Model) -> Option<Finding> {
    let predicate = "has earlier edits, which would stay and could no longer be undone";
    model
        .is_edited()
        .then(|| Finding::about(&model.label, Code::UndoLost, predicate).into_warning())
}

/// The advice for a merge is to leave out a flag. An edit needs another one in its place.
fn advise_a_copy(error: Error, has_plain_form: bool) -> Error {
    let has_begun = error.problems().iter().any(|problem| problem.code == Code::UnfinishedJob);
    let copy = phrase!["write an edited copy with ", Flag::Output, " instead of ", Flag::InPlace];
    error.map(|problem| match problem.code {
        Code::NotMovable | Code::OutputInMemory if !has_begun => problem.hint(copy.clone()),
        // A model in a form that cannot be edited has its own advice, to merge it.
        Code::NotEditable if !has_begun && has_plain_form => problem.hint(copy.clone()),
        Code::OutputExists if !has_begun => problem.hint("move it away"),
        Code::AmbiguousModel if !has_begun => {
            problem.hint("give one of them, and put quotes around a pattern that has a *")
        }
        _ => problem,
    })
}

fn report_of(mut write: WriteReport) -> EditReport {
    let mut report = EditReport { method: Some(EditMethod::Move), ..EditReport::default() };
    report.file = write.model.as_ref().and_then(|model| Some(model.files.first()?.0.clone()));
    for output in &mut write.outputs {
        output.path.set_extension("");
    }
    if write.outcome == Outcome::Written {
        let moved = write.outputs.iter().map(|output| (output.path.clone(), output.bytes));
        let mut written = Vec::from_iter(moved.chain(write.new_headers.iter().cloned()));
        written.sort();
        report.written_bytes = written.iter().map(|(_, bytes)| bytes).sum();
        report.changed = written.into_iter().map(|(path, _)| path).collect();
    }
    EditReport { write, ..report }
}
