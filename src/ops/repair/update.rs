//! The steps of `update`, in their order.

use std::path::Path;

use super::job::{Job, no_source, run_job};
use super::local::{LocalModel, check_is_local};
use super::new_files::{choose_replacement, surviving_files};
use super::new_version::Update;
use super::options::{RepairReport, UpdateOptions};
use super::published::published_files;
use super::source::{OpenSource, SourceRequest};
use super::undo::undo;
use super::update_checks::{
    check_has_not_edited, check_is_same_model, check_is_updatable, note_differences, records_agree,
};
use crate::Failure;
use crate::engine::Tuning;
use crate::engine::fetch::{Context, RepairJournal};
use crate::error::Result;
use crate::model::{DirCache, Discovery, Model, ModelKind, remote};
use crate::ops::edit::{HeaderUpdate, Padding};
use crate::ops::journal_names::file_with_journal;
use crate::ops::report::Outcome;
use crate::plan::SourceModel;
use crate::progress::Observer;
use crate::record::OwnFile;
use crate::record::repair_journal::{Choices, RepairRequest};
use crate::storage::{FileSystem, LocalFileSystem};

/// Gives a local model the content of a publisher's new upload.
///
/// If only keys have changed, only headers are fetched, and only one header is written. Otherwise
/// the old model stays whole until the new files have been verified. The user's edits are kept.
///
/// ```
/// use gguf_toolkit::ops::{Outcome, UpdateOptions, update};
///
/// let mut options = UpdateOptions::new(["fixtures/whole/tiny.gguf"]);
/// options.source = Some("fixtures/tiny".into());
/// options.dry_run = true;
/// assert_eq!(update(&options, &())?.outcome, Outcome::AlreadyThere);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn update(
    options: &UpdateOptions,
    observer: &dyn Observer,
) -> std::result::Result<RepairReport, Failure<RepairReport>> {
    update_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn update_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &UpdateOptions,
    observer: &dyn Observer,
) -> std::result::Result<RepairReport, Failure<RepairReport>> {
    run_job((fs, observer, tuning), options.dry_run, |job| open_and_update(job, options))
}

fn open_and_update(job: &mut Job<'_>, options: &UpdateOptions) -> Result<()> {
    let fs = job.engine.fs;
    check_is_local(&options.model)?;
    if options.undo {
        return undo(job, &options.model, OwnFile::UpdateUndo);
    }
    job.force = options.force;
    let earlier = job.find_journal(&options.model, true)?;

    let argument = options.source.clone().or(earlier.as_ref().map(|j| j.request.source.clone()));
    let shown = remote::without_secrets(argument.as_deref().unwrap_or(Path::new("")));
    let header_update = HeaderUpdate { engine: job.engine, source: &shown, dry_run: job.dry_run };
    let is_undoing = file_with_journal(fs, &options.model, OwnFile::UndoJournal, "undo")?;
    if let Some(first) = is_undoing {
        // The edit that may lie beside it is a step of that job, and not of this one.
        job.claimant(&[first], None)?;
    }
    let settled = header_update.settle(&options.model, options.abort)?;
    if options.abort {
        if let (Some(journal), None) = (&earlier, &settled)
            && !options.force
        {
            check_has_not_edited(fs, journal)?;
        }
        job.abort(earlier, &[])?;
        if settled.is_some() {
            job.report.outcome = if job.dry_run { Outcome::WouldUndo } else { Outcome::Undone };
        }
        return Ok(());
    }
    if settled.is_some() && (job.dry_run || argument.is_none()) {
        job.report.outcome = if job.dry_run { Outcome::WouldWrite } else { Outcome::Written };
        return Ok(());
    }
    job.report.changed.extend(settled);

    let committed = earlier.as_ref().filter(|journal| journal.is_committed);
    let local = match committed {
        Some(journal) => what_is_left(fs, journal)?,
        None => LocalModel::open(fs, &options.model)?,
    };
    job.report.model = Some(local.model.label.clone());
    let claimant = &job.claimant(&local.places, earlier.as_ref())?;
    if committed.is_none() {
        local.check_is_curable(fs)?;
    }
    check_is_updatable(fs, &local, committed.is_some())?;
    let request = SourceRequest {
        argument: &argument.ok_or_else(|| no_source(&local.model.label))?,
        checksums: options.checksums.as_deref(),
        local_name: Some(&local.model.merged_name),
        local_files: &local.model.files,
        earlier: earlier.as_ref().map(|journal| &journal.request),
    };
    let opened = OpenSource::open(job.overlay, &request)?;
    job.note_source(&opened);
    let source = &SourceModel::new(&opened.model);
    let mut published = published_files(source, &opened);
    job.report.source_files = published.len();
    let replacement = match committed {
        Some(journal) => {
            journal.request.replacement.clone().expect("it is the journal of an update")
        }
        None => {
            note_differences(job, &local.model, &opened.model);
            if !options.force {
                check_is_same_model(&local.model, &opened.model, &job.report.differences)?;
            }
            choose_replacement(source, &local, &job.report.kept_edits)?
        }
    };
    if job.dry_run && !job.report.resumed && records_agree(job, &local.model, &published) {
        (job.report.outcome, job.report.is_from_records) = (Outcome::AlreadyThere, true);
        return Ok(());
    }

    let choices = Choices { force: options.force, pad: options.pad, ..Choices::default() };
    let request =
        RepairRequest { replacement: Some(replacement.clone()), ..opened.request(choices) };
    let mut journal = job.choose_journal(earlier, request, &local)?;
    let context = &Context::new(job.engine, source, job.is_costly(&opened));
    let padding = if options.pad { Padding::IfItSavesWork } else { Padding::IfThereIsNoRoom };
    let mut run = Update {
        job,
        context,
        local: &local,
        replacement: &replacement,
        journal: &mut journal,
        claimant,
        padding,
    };
    let outcome = run.run(&mut published, &header_update);
    job.note_fetched(context);
    outcome.map_err(|error| job.give_up(&mut journal, &[], error))
}

/// After the commit, the folder may have both versions, and any of the old files may be gone.
fn what_is_left(fs: &dyn FileSystem, journal: &RepairJournal<'_>) -> Result<LocalModel> {
    let replacement = journal.request.replacement.as_ref().expect("it is the journal of an update");
    let survivors = surviving_files(fs, replacement, &journal.path)?;
    let paths: Vec<_> = survivors.into_iter().map(|file| file.path).collect();
    let first = journal.path.with_extension("");
    let model = match Discovery::of(fs, &paths).candidates.first() {
        Some(candidate) => Model::open(&DirCache::new(fs), candidate),
        None => {
            let name = first.file_name().unwrap_or_default().to_owned();
            Model::of_files(ModelKind::Single, first.clone(), name, Vec::new())
        }
    };
    Ok(LocalModel { model, places: vec![first] })
}
