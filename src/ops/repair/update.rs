//! The steps of `update`, in their order.

use super::changed_tensors::{check_has_no_new_names, check_update_keeps_changes};
use super::local::{LocalModel, check_is_local};
use super::new_header::NewHeader;
use super::options::{RepairReport, UpdateOptions};
use super::recorded_source::Version;
use super::run::{FetchRun, with_report};
use super::undo::undo;
use super::update_checks::{
    check_has_not_edited, check_is_as_recorded, check_is_no_relative, check_is_same_model,
    check_is_updatable, note_differences, old_version_will_go, records_agree,
};
use crate::Failure;
use crate::checksums::first_file_of_origin;
use crate::discover::{Discovery, check_unchanged};
use crate::engine::{
    FetchJob, Keeper, OriginSource, Policy, RepairJournal, Restoration, Tuning, UpdatedFile,
    record_origin_of_update, renew_undo_file, surviving_files,
};
use crate::error::Result;
use crate::job::file_with_journal;
use crate::model::{Model, ModelKind};
use crate::ops::edit::{HeaderUpdate, Padding};
use crate::ops::report::Outcome;
use crate::plan::{Holdings, NewFiles, SourceModel, TargetFile, choose_replacement};
use crate::progress::Observer;
use crate::record::{Choices, OwnFile, RepairRequest, Replacement};
use crate::source::DirCache;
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
) -> Result<RepairReport, Failure<RepairReport>> {
    update_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn update_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &UpdateOptions,
    observer: &dyn Observer,
) -> Result<RepairReport, Failure<RepairReport>> {
    with_report((fs, observer, tuning), options.dry_run, |run| open_and_update(run, options))
}

fn open_and_update(run: &mut FetchRun<'_>, options: &UpdateOptions) -> Result<()> {
    let fs = run.engine.fs;
    check_is_local(&options.model)?;
    if options.undo {
        return undo(run, &options.model, OwnFile::UpdateUndo);
    }
    let earlier = run.find_journal(&options.model, true)?;

    let argument = options.source.clone().or(earlier.as_ref().map(|j| j.request.source.clone()));

    let header_update = HeaderUpdate { engine: run.engine, dry_run: run.dry_run };
    let is_undoing = file_with_journal(fs, &options.model, OwnFile::UndoJournal, "undo")?;
    if let Some(first) = is_undoing {
        // The edit that may lie beside it is a step of that job, and not of this one.
        run.claimant(&[first], None)?;
    }
    let settled = header_update.settle(&options.model, options.abort)?;
    if options.abort {
        if let (Some(journal), None) = (&earlier, &settled)
            && !options.force
        {
            check_has_not_edited(fs, journal)?;
        }
        run.abort(earlier, &[])?;
        if settled.is_some() {
            run.report.outcome = if run.dry_run { Outcome::WouldUndo } else { Outcome::Undone };
        }
        return Ok(());
    }
    if settled.is_some() && (run.dry_run || argument.is_none()) {
        run.conclude(true);
        return Ok(());
    }
    run.report.changed.extend(settled);

    let committed = earlier.as_ref().filter(|journal| journal.is_committed);
    let begun = committed.and_then(|journal| Some((journal, journal.request.replacement.clone()?)));
    let local = match &begun {
        Some((journal, replacement)) => what_is_left(fs, journal, replacement)?,
        None => LocalModel::open(fs, &options.model)?,
    };
    let LocalModel { model, places } = &local;
    run.report.model = Some(model.label.clone());
    let claimant = run.claimant(places, earlier.as_ref().map(|own| own.path.clone()))?;
    if begun.is_none() {
        local.check_is_curable(fs)?;
        check_has_no_new_names(fs, &local)?;
        if !options.force && !earlier.as_ref().is_some_and(|job| job.request.choices.force) {
            check_update_keeps_changes(fs, model)?;
        }
    }
    check_is_updatable(fs, &local, options.source.as_deref(), begun.is_some())?;
    let list = options.checksums.as_deref();
    let opened =
        run.open_source(argument.as_deref(), list, model, earlier.as_ref(), Version::Newest)?;
    let source = &SourceModel::new(&opened.model);
    let published = opened.published_files(source);
    run.report.source_files = published.len();
    let replacement = match begun {
        Some((_, replacement)) => replacement,
        None => {
            note_differences(run, model, &opened.model);
            if !options.force {
                check_is_same_model(model, &opened.model, &run.report.differences)?;
            }
            choose_replacement(&opened.model, (model, places), &run.report.kept_edits)?
        }
    };
    let may_trust_records = run.dry_run && !run.report.resumed && opened.local_changes.is_none();
    if may_trust_records && records_agree(run, model, &published) {
        (run.report.outcome, run.report.is_from_records) = (Outcome::AlreadyThere, true);
        return Ok(());
    }

    // A job that has begun to delete old files may have no room to go on in any other way.
    let in_place = options.in_place || committed.is_some_and(|job| job.request.choices.in_place);
    let choices =
        Choices { force: options.force, pad: options.pad, in_place, ..Choices::default() };
    let request =
        RepairRequest { replacement: Some(replacement.clone()), ..opened.request(choices) };
    let journal = run.choose_journal(earlier, request, places, run.dry_run)?;
    let job = &mut FetchJob { fetcher: run.fetcher(source), journal, published, claimant, places };
    let options = &UpdateOptions { in_place, ..options.clone() };
    let outcome =
        give_new_version(run, job, model, &replacement, &header_update, opened.origin(), options);
    run.end(job, outcome)
}

/// After the commit, the folder may have both versions, and any of the old files may be gone.
fn what_is_left(
    fs: &dyn FileSystem,
    journal: &RepairJournal<'_>,
    replacement: &Replacement,
) -> Result<LocalModel> {
    let survivors = surviving_files(fs, replacement, &journal.path)?;
    let paths: Vec<_> = survivors.into_iter().map(|file| file.path).collect();
    let first = journal.first_file();
    let model = match Discovery::of(fs, &paths).candidates.first() {
        Some(candidate) => Model::open(&DirCache::new(fs), candidate),
        None => {
            let name = first.file_name().unwrap_or_default().to_owned();
            Model::of_files(ModelKind::Single, first.clone(), name, Vec::new())
        }
    };
    Ok(LocalModel { model, places: vec![first] })
}

/// Gives the model either a new first header, or new files.
fn give_new_version(
    run: &mut FetchRun<'_>,
    job: &mut FetchJob<'_>,
    model: &Model,
    replacement: &Replacement,
    header_update: &HeaderUpdate<'_>,
    origin: OriginSource<'_>,
    options: &UpdateOptions,
) -> Result<()> {
    let (source, is_resumed) = (job.fetcher.source, run.report.resumed);
    if options.in_place {
        job.check_can_update_in_place()?;
    }
    let (reusable, in_doubt) = &job.find_reusable(model, !run.dry_run)?;
    check_unchanged(run.engine.fs, &model.files)?;
    run.report.doubtful_bytes = in_doubt.bytes();
    let has_same_tensors = !job.journal.is_committed
        && run.report.differences.tensors.is_empty()
        && job.published.iter().all(|file| file.evidence.is_some() || file.has_any_of(in_doubt));
    let new_header = NewHeader::of(model, source.model).filter(|_| has_same_tensors);
    // Raw parts cannot get a new header, but they may need none.
    let are_current_parts = has_same_tensors
        && run.report.differences.keys.is_empty()
        && model.is_sound()
        && model.kind == ModelKind::Parts;

    let keeps_data = new_header.is_some() || are_current_parts;
    // An old version that is kept can be had back, so its data need not be read once more.
    let may_lose_data = !keeps_data && job.published.iter().all(|file| file.checksum.is_some());
    if !options.force {
        check_is_as_recorded(run, model, may_lose_data)?;
    }

    // The undo file is named after the file that comes first when the update is over.
    let first = match new_header {
        Some(_) => job.places[0].clone(),
        None => job.journal.path.with_file_name(&replacement.new_names[0]),
    };
    let keeper =
        &mut Keeper::open(run.engine, OwnFile::UpdateUndo, &first, job.places, is_resumed)?;
    let files = if let Some(new) = new_header {
        run.note_evidence(&job.published);
        let padding = if options.pad { Padding::IfItSavesWork } else { Padding::IfThereIsNoRoom };
        new.write(run, job, model, header_update, padding, keeper)?
    } else if are_current_parts {
        run.note_evidence(&job.published);
        Vec::new()
    } else {
        let shares_data = !reusable.held().and(&source.tensor_data()).is_empty();
        if !shares_data && !options.force {
            check_is_no_relative(model, source.model, &run.report.differences)?;
        }
        let new = NewFiles::plan(source, replacement, &job.journal.path)?;
        // An earlier run that has begun to keep the old files had room for both versions.
        let goes_in_place = options.in_place && !keeper.exists();
        let namesakes = goes_in_place.then(|| Holdings::of_namesakes(source, model, |_, _| true));
        let policy = Policy::Replace { replacement, reusable, namesakes: namesakes.as_ref() };
        replace_files(run, job, &new, policy, keeper)?
    };
    let RepairReport { files: faults, changed, deleted, doubtful_bytes, .. } = &run.report;
    let has_work = !faults.is_empty() || !changed.is_empty() || !deleted.is_empty();
    if run.dry_run {
        run.conclude(has_work || *doubtful_bytes > 0);
        return Ok(());
    }

    let (renewed, warnings) =
        job.renew_records(&files, |path| is_resumed || changed.contains(path))?;
    run.report.renewed_lists = renewed;
    run.warn(warnings);
    let files: Vec<_> = files.into_iter().map(|file| (file.path, file.prefix_len)).collect();
    let mut paths: Vec<_> = files.iter().map(|(path, _)| path.clone()).collect();
    if are_current_parts {
        paths = model.files.iter().map(|file| file.path.clone()).collect();
    }
    // A model that the user has renamed has its record under its old name.
    let named = run.report.source_record.as_deref().map(first_file_of_origin);
    let old_first = named.as_deref().unwrap_or(&job.places[0]);
    run.warn(record_origin_of_update(run.engine.fs, origin, old_first, &paths));
    run.finish_keeping(keeper, &files)?;
    job.journal.discard(job.places)?;
    run.conclude(has_work || !run.report.kept.is_empty());
    Ok(())
}

fn replace_files(
    run: &mut FetchRun<'_>,
    job: &mut FetchJob<'_>,
    new: &NewFiles,
    policy: Policy<'_>,
    keeper: &mut Keeper<'_>,
) -> Result<Vec<UpdatedFile>> {
    let mut keeper = job.must_keep_old_version(keeper)?.then_some(keeper);
    let first = &job.places[0];
    let work = &mut Restoration::diagnose(job, &new.plan, policy, run.dry_run)?;
    run.note_diagnosis(work);
    run.report.doubtful_bytes = 0;
    work.preflight()?;
    if work.goes_one_by_one() {
        run.warn([old_version_will_go(first)]);
    }
    if run.dry_run {
        return Ok(Vec::new());
    }
    let proof = work.fetch().inspect_err(|_| run.report.deleted.append(&mut work.deleted))?;
    run.commit(work, &proof, keeper.as_deref_mut())?;
    run.report.changed.sort();
    run.report.changed.dedup();
    run.warn(renew_undo_file(run.engine, new, &job.places[0], keeper)?);

    let targets = job.fetcher.source.targets(&new.plan);
    let file = |(index, target): (usize, &TargetFile<'_>)| {
        let has_edits = index == 0 && new.original.is_some();
        let is_published = targets.len() == job.published.len()
            && job.published[index].is_copied_by(target, None)
            && !has_edits;
        let (path, published) = (target.path.into(), is_published.then_some(index));
        UpdatedFile { path, published, prefix_len: 0 }
    };
    Ok(targets.iter().enumerate().map(file).collect())
}
