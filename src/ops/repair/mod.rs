//! `repair` and `update`: make a local model match a source, and fetch only what it lacks.
//! This file has the steps of `repair`, in their order.

mod advice;
mod changed_tensors;
mod local;
mod new_header;
mod options;
mod recorded_source;
mod run;
mod source;
mod undo;
mod update;
mod update_checks;

use std::collections::BTreeSet;
use std::path::Path;

use self::changed_tensors::check_has_same_tensors;
use self::local::{LocalModel, check_is_local};
use self::recorded_source::Version;
use self::run::with_report;
use self::undo::undo;
use self::update_checks::has_other_name_and_architecture;
use super::edit::renew_samples;
use crate::checksums::Sha256;
use crate::discover::aria2_control_of;
use crate::display::Escaped;
use crate::engine::{
    FetchJob, LayoutFinder, LocalLayout, OriginSource, Policy, PublishedFile, Restoration, Tuning,
    behind_links, record_origin_of_repair, use_local_checksums,
};
use crate::error::Result;
use crate::model::Model;
use crate::plan::SourceModel;
use crate::progress::Observer;
use crate::record::{Choices, OwnFile};
use crate::remedy::{Flag, Invocation, Remedy};
use crate::source::{DirCache, is_in_store, origin_of};
use crate::storage::{FileSystem, LocalFileSystem};
use crate::{Code, Error, Failure, Finding};

pub use crate::engine::fetch::FileRepair;
pub(super) use advice::{repair_command, suggest_repair};
pub(super) use changed_tensors::check_download_keeps_changes;
pub use options::{RepairOptions, RepairReport, UpdateOptions};
pub(super) use run::FetchRun;
pub(super) use source::OpenSource;
pub use update::update;
#[cfg(test)]
pub(super) use update::update_on;

/// Makes a local model match its source, and fetches only what is missing or wrong.
///
/// No byte of the model is overwritten before the result is known to be right. A source that is
/// another version of the model is refused: that is the work of [`update()`].
///
/// ```
/// use gguf_toolkit::ops::{RepairOptions, repair};
///
/// let folder = tempfile::tempdir()?;
/// let (path, whole) = (folder.path().join("tiny.gguf"), std::fs::read("fixtures/whole/tiny.gguf")?);
/// std::fs::write(&path, &whole[..whole.len() - 1000])?;
///
/// let mut options = RepairOptions::new([&path]);
/// options.source = Some("fixtures/tiny".into());
/// assert_eq!(repair(&options, &())?.changed, [path.clone()]);
/// assert!(std::fs::read(&path)? == whole);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn repair(
    options: &RepairOptions,
    observer: &dyn Observer,
) -> Result<RepairReport, Failure<RepairReport>> {
    repair_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn repair_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &RepairOptions,
    observer: &dyn Observer,
) -> Result<RepairReport, Failure<RepairReport>> {
    with_report((fs, observer, tuning), options.dry_run, |run| open_and_repair(run, options))
}

fn open_and_repair(run: &mut FetchRun<'_>, options: &RepairOptions) -> Result<()> {
    let fs = run.engine.fs;
    check_is_local(&options.model)?;
    if options.undo {
        return undo(run, &options.model, OwnFile::RepairUndo);
    }
    let earlier = run.find_journal(&options.model, false)?;
    let local = LocalModel::open(fs, &options.model)?;
    run.report.model = Some(local.model.label.clone());
    if options.abort {
        return run.abort(earlier, &local.places);
    }
    let claimant = run.claimant(&local.places, earlier.as_ref().map(|own| own.path.clone()))?;
    local.check_is_curable(fs)?;

    let dirs = &DirCache::new(fs);
    let in_cache = origin_of(dirs, &local.places[0]);
    if in_cache.is_some() || is_in_store(&behind_links(fs, &local.places[0])) {
        run.overlay.ignore_cache();
    }
    let (argument, list) =
        (options.source.as_deref().or(in_cache.as_deref()), options.checksums.as_deref());
    let LocalModel { model: local, places } = &local;
    let opened = run.open_source(argument, list, local, earlier.as_ref(), Version::Recorded)?;
    check_has_same_tensors(fs, local, &opened)?;
    let source = &SourceModel::new(&opened.model);
    let point_to_update = |error| with_pointer_to_update(error, local, places.len(), &opened);

    let RepairOptions { keep_keys, no_undo, .. } = *options;
    let (model, source_checksums) = (&opened.model, &opened.checksums);
    let changed_tensors = opened.local_changes.as_ref();
    let outdated = &changed_tensors.map_or(BTreeSet::new(), |changed| changed.outdated.clone());
    let finder =
        LayoutFinder { fs, dirs, source: model, source_checksums, local, places, keep_keys };
    let layout = &finder.find(source).map_err(point_to_update)?;
    let (targets, edits) = (source.targets(&layout.plan), &layout.edits);
    let mut published = opened.published_files(source);
    let count_checksums =
        |files: &[PublishedFile<'_>]| files.iter().filter(|file| file.checksum.is_some()).count();
    let of_source = count_checksums(&published);
    use_local_checksums(dirs, &mut published, local, &targets, edits, outdated)
        .map_err(point_to_update)?;
    run.report.source_files = published.len();
    run.report.used_own_checksums = count_checksums(&published) > of_source;
    run.report.differences.keys = layout.damaged_keys.clone();
    run.report.kept_edits = edits.get(&0).map_or(Vec::new(), |edits| edits.user_changes());

    // The source may show that the model has more raw parts than were found.
    let places = &Vec::from_iter(targets.iter().map(|target| target.path.to_owned()));
    let point_to_update = |error| with_pointer_to_update(error, local, places.len(), &opened);
    let request = opened.request(Choices { keep_keys, no_undo, ..Choices::default() });
    let journal = run.choose_journal(earlier, request, places, run.dry_run)?;
    let job = &mut FetchJob { fetcher: run.fetcher(source), journal, published, claimant, places };
    let outcome =
        mend(run, job, layout, outdated, opened.origin(), options).map_err(point_to_update);
    run.end(job, outcome)?;
    if !run.dry_run {
        run.warn(places.iter().filter_map(|place| warn_of_aria2(fs, place)));
    }
    Ok(())
}

fn mend(
    run: &mut FetchRun<'_>,
    job: &mut FetchJob<'_>,
    layout: &LocalLayout,
    outdated: &BTreeSet<Sha256>,
    origin: OriginSource<'_>,
    options: &RepairOptions,
) -> Result<()> {
    let (fs, places, edits) = (run.engine.fs, job.places, &layout.edits);
    let policy = Policy::Mend { edits, outdated, keeps_keys: options.keep_keys };
    let work = &mut Restoration::diagnose(job, &layout.plan, policy, run.dry_run)?;
    run.note_diagnosis(work);
    run.report.doubtful_bytes = work.in_doubt.bytes();
    if run.dry_run {
        run.note_evidence(&work.published);
        run.conclude(!work.faults.is_empty());
        return work.preflight();
    }
    work.preflight()?;
    run.warn(work.warn_of_comparison());
    let proof = work.fetch()?;
    let keeper = &mut work.keeper()?;
    run.commit(work, &proof, (!options.no_undo).then_some(&mut *keeper))?;
    run.report.changed = run.report.files.iter().map(|file| file.path.clone()).collect();
    run.finish_keeping(keeper, &Vec::from_iter(places.iter().map(|place| (place.clone(), 0))))?;
    renew_samples(fs, places, edits)?;
    run.warn(record_origin_of_repair(fs, origin, places));
    job.journal.discard(places)?;
    run.conclude(!run.report.changed.is_empty());
    Ok(())
}

fn with_pointer_to_update(
    error: Error,
    local: &Model,
    file_count: usize,
    source: &OpenSource,
) -> Error {
    let command = Invocation::new("update", [&*local.label]).path(Flag::From, Some(&source.shown));
    let is_hint = |remedy: &Remedy| matches!(remedy, Remedy::Hint(_));
    error.map(|problem| {
        if problem.code != Code::ModelsDiffer {
            return problem;
        }
        // `update` has to know which model this is, and would only point back to `repair`.
        if local.shards.first().is_none_or(|shard| shard.number != 1) {
            let hint = "if you made this model with other keys, move its first file away; repair then makes that file again, with the keys of the source";
            return problem.hint(if file_count > 1 { hint } else { "give the source that this file was made from" });
        }
        // `update` would refuse this source too.
        if has_other_name_and_architecture(local, &source.model) {
            return problem.hint("the source has another architecture; check that it is the right one");
        }
        let problem = problem
            .command("to see what has changed:", command.clone().flag(Flag::DryRun))
            .command("if the source is a newer version:", command.clone());
        if file_count <= 1 || problem.hint.is_some() || problem.remedies.iter().any(is_hint) {
            return problem;
        }
        problem.hint("if only this file is from elsewhere, move it away; repair then fetches the right one")
    })
}

pub(super) fn warn_of_aria2(fs: &dyn FileSystem, file: &Path) -> Option<Finding> {
    let control = aria2_control_of(file);
    let predicate = format!("still says that {} is being downloaded", Escaped::path(file));
    let warning = Finding::about(&control, Code::DownloadUnfinished, predicate);
    fs.stat(&control)
        .is_ok()
        .then(|| warning.hint("the download is complete now, so delete that file"))
}
