//! The steps of `repair`, in their order.

use std::path::{Path, PathBuf};

use super::job::{Job, no_source, run_job};
use super::layout::{Layout, LayoutFinder};
use super::local::{LocalModel, check_is_local};
use super::options::{RepairOptions, RepairReport};
use super::own_checksums::OwnChecksums;
use super::published::{published_files, use_local_checksums};
use super::source::{OpenSource, SourceRequest};
use super::undo::undo;
use crate::display::Escaped;
use crate::engine::Tuning;
use crate::engine::fetch::{
    Context, Holdings, Keeper, PublishedFile, RepairJournal, Restoration, Swap, WorkFile,
    behind_links,
};
use crate::error::{IoContext, Result};
use crate::job::{Access, Claimant, is_in_store};
use crate::model::checksums::Checksums;
use crate::model::edits::EditRecord;
use crate::model::repairs::is_error_page;
use crate::model::{
    DirCache, InputFile, address_of_cached, aria2_control_of, unfinished_download_of,
};
use crate::ops::edit::renew_samples;
use crate::ops::report::Outcome;
use crate::plan::{Ranges, RepairPlan, SourceModel};
use crate::progress::Observer;
use crate::record::OwnFile;
use crate::record::repair_journal::Choices;
use crate::storage::{FileSystem, LocalFileSystem, for_a_shell};
use crate::{Code, Error, Failure, Finding};

/// Makes a local model match its source, and fetches only what is missing or wrong.
///
/// No byte of the model is overwritten before the result is known to be right. A source that is
/// another version of the model is refused: that is the work of [`update`](super::update).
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
) -> std::result::Result<RepairReport, Failure<RepairReport>> {
    repair_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn repair_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &RepairOptions,
    observer: &dyn Observer,
) -> std::result::Result<RepairReport, Failure<RepairReport>> {
    run_job((fs, observer, tuning), options.dry_run, |job| open_and_repair(job, options))
}

fn open_and_repair(job: &mut Job<'_>, options: &RepairOptions) -> Result<()> {
    let fs = job.engine.fs;
    check_is_local(&options.model)?;
    if options.undo {
        return undo(job, &options.model, OwnFile::RepairUndo);
    }
    let earlier = job.find_journal(&options.model, false)?;
    let local = LocalModel::open(fs, &options.model)?;
    job.report.model = Some(local.model.label.clone());
    if options.abort {
        return job.abort(earlier, &local.places);
    }
    let claimant = &job.claimant(&local.places, earlier.as_ref())?;
    local.check_is_curable(fs)?;

    let dirs = DirCache::new(fs);
    let in_cache = address_of_cached(&dirs, &local.places[0]);
    if in_cache.is_some() || is_in_store(&behind_links(fs, &local.places[0])) {
        job.overlay.ignore_cache();
    }
    let argument = options.source.clone().or(in_cache);
    let argument = argument.or(earlier.as_ref().map(|journal| journal.request.source.clone()));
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
    let point_to_update = |error| with_pointer_to_update(error, &local, &opened.shown);

    let is_known_version = &|path: &Path| {
        let file = local.model.files.iter().find(|file| file.path == path);
        let record = file.and_then(|file| Checksums::recorded_for(&dirs, file));
        let mut theirs = opened.checksums.per_file.iter().flatten();
        record.is_some_and(|ours| theirs.any(|theirs| theirs.sha256 == ours.sha256))
    };
    let finder =
        LayoutFinder { fs, source, local: &local, keep_keys: options.keep_keys, is_known_version };
    let Layout { plan, edits, damaged_keys } = finder.find().map_err(point_to_update)?;
    let mut published = published_files(source, &opened);
    let count_checksums =
        |files: &[PublishedFile<'_>]| files.iter().filter(|file| file.checksum.is_some()).count();
    let of_source = count_checksums(&published);
    use_local_checksums(
        &dirs,
        &mut published,
        (&opened.model, &local.model),
        &plan,
        edits.as_ref(),
    )
    .map_err(point_to_update)?;
    job.report.source_files = published.len();
    job.report.used_own_checksums = count_checksums(&published) > of_source;
    job.report.differences.keys = damaged_keys;
    job.report.kept_edits = edits.as_ref().map_or(Vec::new(), |edits| edits.user_changes());

    let places: Vec<_> = plan.targets.iter().map(|target| target.path.clone()).collect();
    // The source may show that the model has more raw parts than were found.
    let local = &LocalModel { places: places.clone(), model: local.model };
    let point_to_update = |error| with_pointer_to_update(error, local, &opened.shown);
    let choices =
        Choices { keep_keys: options.keep_keys, no_undo: options.no_undo, ..Choices::default() };
    let mut journal = job.choose_journal(earlier, opened.request(choices), local)?;
    let context = &Context::new(job.engine, source, job.is_costly(&opened));
    let repair = Repair { options, context, plan: &plan, local, edits: edits.as_ref(), claimant };
    let outcome = restore(job, &repair, &mut published, &mut journal);
    job.note_fetched(context);
    outcome.map_err(|error| job.give_up(&mut journal, &places, point_to_update(error)))?;
    if !job.dry_run {
        job.warn(places.iter().filter_map(|place| warn_of_aria2(fs, place)));
    }
    Ok(())
}

/// What one run is to do.
struct Repair<'r> {
    options: &'r RepairOptions,
    context: &'r Context<'r>,
    plan: &'r RepairPlan,
    local: &'r LocalModel,
    /// The record of the edits that the first file keeps.
    edits: Option<&'r EditRecord>,
    claimant: &'r Claimant<'r>,
}

fn restore(
    job: &mut Job<'_>,
    &Repair { options, context, plan, local, edits, claimant }: &Repair<'_>,
    published: &mut [PublishedFile<'_>],
    journal: &mut RepairJournal<'_>,
) -> Result<()> {
    let (engine, is_resumed) = (job.engine, journal.is_resumed);
    let (files, error_pages) = work_files(engine.fs, plan, is_resumed)?;
    let downloads = unfinished_downloads(context, plan, &files)?;
    let lens = downloads.iter().map(|found| found.clone().unwrap_or_default());
    let reusable = Holdings::new(lens.collect(), plan.placements());
    let (needed, in_doubt) = (Ranges::default(), Ranges::default());
    let first_file = local.first_file(engine.fs);
    let mut work = Restoration {
        context,
        plan,
        files,
        journal,
        claimant,
        first_file,
        reusable,
        needed,
        in_doubt,
    };
    let mut known = work.diagnose(published)?;
    let mut preflight = work.preflight(published);
    // With no room for a copy of an unfinished download, that file itself becomes the shard.
    if preflight.as_ref().is_err_and(|e| e.code() == Code::NoSpace)
        && downloads.iter().any(Option::is_some)
    {
        for ((target, file), found) in plan.targets.iter().zip(&mut work.files).zip(&downloads) {
            if let (Some((path, _)), None) = (found, file.stat) {
                let destination = file.destination.take();
                *file = WorkFile {
                    destination,
                    ..WorkFile::existing(engine.fs, target, path.clone())?
                };
            }
        }
        known = work.diagnose(published)?;
        preflight = work.preflight(published);
    }
    job.note_diagnosis(&work);
    for entry in &mut job.report.files {
        let path = behind_links(engine.fs, &entry.path);
        entry.is_not_gguf = error_pages.iter().any(|page| page.path == path);
    }
    for (target, (path, _)) in
        plan.targets.iter().zip(&downloads).filter_map(|(t, d)| Some((t, d.as_ref()?)))
    {
        let entry = job.report.files.iter_mut().find(|entry| entry.path == target.path);
        entry.into_iter().for_each(|entry| entry.unfinished_download = Some(path.clone()));
    }
    if job.dry_run {
        job.note_evidence(known.into_iter().flatten());
        let is_sound = job.report.files.is_empty();
        job.report.outcome = if is_sound { Outcome::AlreadyThere } else { Outcome::WouldWrite };
        return preflight;
    }
    preflight?;
    let access = Access::Refill;
    if !error_pages.is_empty() {
        Swap { engine, files: &work.files, old_files: &error_pages, claimant, access }.claim()?;
    }
    job.warn(work.warn_of_comparison(published));
    let evidence = work.fetch(published, known)?;
    let writes = work.find_writes()?;
    match (OwnChecksums { published, edits, keeps_keys: options.keep_keys }).check(&work, &writes) {
        Err(error) if error.code().exit_status() == 1 => {
            return Err(
                work.reject(&published.iter().map(|file| file.range.clone()).collect(), error)
            );
        }
        checked => checked?,
    }

    let metadata = local.metadata_for_records(engine.fs)?;
    // A mark shows an interrupted repair even if its journal is gone.
    let was_begun = is_resumed || work.files.iter().any(|file| file.is_marked);
    let mut keeper =
        Keeper::open(engine, OwnFile::RepairUndo, &local.places[0], metadata, was_begun)?;
    job.apply(&mut work, &writes, (!options.no_undo).then_some(&mut keeper))?;
    let swap = Swap { engine, files: &work.files, old_files: &error_pages, claimant, access };
    swap.run(work.journal, None, |_| {})?;
    job.report.changed = job.report.files.iter().map(|file| file.path.clone()).collect();
    job.note_evidence(evidence);
    job.finish_keeping(
        &mut keeper,
        &Vec::from_iter(local.places.iter().map(|place| (place.clone(), 0))),
    )?;
    if let Some(edits) = edits {
        renew_samples(engine.fs, &behind_links(engine.fs, &local.places[0]), edits)?;
    }
    job.discard(journal, &local.places)?;
    let has_changed = !job.report.changed.is_empty();
    job.report.outcome = if has_changed { Outcome::Written } else { Outcome::AlreadyThere };
    Ok(())
}

/// Also returns the files that hold only what a server sent in place of the model.
fn work_files(
    fs: &dyn FileSystem,
    plan: &RepairPlan,
    is_resumed: bool,
) -> Result<(Vec<WorkFile>, Vec<InputFile>)> {
    let (mut files, mut error_pages) = (Vec::new(), Vec::new());
    for target in &plan.targets {
        let path = behind_links(fs, &target.path);
        let existing = WorkFile::existing(fs, target, path.clone())?;
        if let Some(stat) = existing.stat {
            let start = fs.read_start(&path, 4096).or_cannot("read", &path)?;
            let may_be_right = stat.len == target.len && !existing.has_wrong_prefix;
            if may_be_right || !is_error_page(&target.path, &start, stat.len) {
                files.push(existing);
                continue;
            }
            error_pages.push(InputFile { path: path.clone(), stat, is_link: false });
        }
        files.push(WorkFile::new(fs, target, path, is_resumed)?);
    }
    Ok((files, error_pages))
}

/// For each target, a downloader's file that has the start of it, and the length of that file.
fn unfinished_downloads(
    context: &Context<'_>,
    plan: &RepairPlan,
    files: &[WorkFile],
) -> Result<Vec<Option<(PathBuf, u64)>>> {
    let (dirs, mut downloads) = (DirCache::new(context.engine.fs), Vec::new());
    for (target, file) in plan.targets.iter().zip(files) {
        let mut usable = None;
        if file.is_new
            && let Some((path, stat)) = unfinished_download_of(&dirs, &target.path)
            && (target.prefix.len() as u64 + 1..=target.len).contains(&stat.len)
            && context.recognises(target, &path)?
        {
            usable = Some((path, stat.len));
        }
        downloads.push(usable);
    }
    Ok(downloads)
}

fn with_pointer_to_update(error: Error, local: &LocalModel, source: &Path) -> Error {
    let command =
        format!("gguf update {} --from {}", for_a_shell(&local.model.label), for_a_shell(source));
    error.map(|mut problem| {
        if problem.code != Code::ModelsDiffer {
            return problem;
        }
        // `update` has to know which model this is, and would only point back to `repair`.
        if local.model.shards.first().is_none_or(|shard| shard.number != 1) {
            let hint = "if you made this model with other keys, move its first file away; repair then makes that file again, with the keys of the source";
            return if local.places.len() > 1 { problem.hint(hint) } else { problem.hint("give the source that this file was made from") };
        }
        problem = problem.command("to see what has changed:", &format!("{command} -n"));
        problem = problem.command("if the source is a newer version:", &command);
        if local.places.len() > 1 && problem.hint.is_none() {
            problem = problem.hint("if only this file is from elsewhere, move it away; repair then fetches the right one");
        }
        problem
    })
}

fn warn_of_aria2(fs: &dyn FileSystem, file: &Path) -> Option<Finding> {
    let control = aria2_control_of(file);
    let predicate = format!("still says that {} is being downloaded", Escaped::path(file));
    let warning = Finding::about(&control, Code::DownloadUnfinished, predicate);
    fs.stat(&control)
        .is_ok()
        .then(|| warning.hint("the download is complete now, so delete that file"))
}
