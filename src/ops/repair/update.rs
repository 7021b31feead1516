//! The steps of `update`, in their order.

use std::path::{Path, PathBuf};

use super::job::{Job, no_source, run_job};
use super::local::{LocalModel, check_is_local};
use super::new_files::{NewFiles, choose_replacement, surviving_files};
use super::new_header::NewHeader;
use super::options::{FileRepair, RepairReport, UpdateOptions};
use super::published::published_files;
use super::records::{UpdatedFile, renew_records, warn_of_lines_for_deleted_files};
use super::source::{OpenSource, SourceRequest};
use super::update_checks::{
    check_has_not_edited, check_is_no_relative, check_is_same_model, check_is_updatable,
    note_differences, records_agree, warn_of_unproved_change,
};
use crate::error::{IoContext, Result};
use crate::model::{DirCache, Discovery, InputFile, Model, ModelKind, check_unchanged, remote};
use crate::ops::edit::HeaderUpdate;
use crate::ops::report::Outcome;
use crate::plan::{Ranges, SourceModel, Target};
use crate::progress::Observer;
use crate::storage::{FileSystem, LocalFileSystem, if_exists};
use crate::transfer::Tuning;
use crate::transfer::repair::{
    Context, Holdings, PublishedFile, RepairJournal, RepairRequest, Replacement, Restoration,
    Reusable, Swap, WorkFile, find_reusable,
};
use crate::{Failure, Finding};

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

fn new_places(journal: &RepairJournal<'_>) -> Vec<PathBuf> {
    let names = journal.request.replacement.iter().flat_map(|replacement| &replacement.new_names);
    names.map(|name| journal.path.with_file_name(name)).collect()
}

fn open_and_update(job: &mut Job<'_>, options: &UpdateOptions) -> Result<()> {
    let fs = job.engine.fs;
    check_is_local(&options.model)?;
    job.force = options.force;
    let earlier = job.find_journal(&options.model, true)?;
    let earlier_places = earlier.as_ref().map(new_places).unwrap_or_default();
    let argument = options.source.clone().or(earlier.as_ref().map(|j| j.request.source.clone()));
    let shown = remote::without_secrets(argument.as_deref().unwrap_or(Path::new("")));
    let header_update = HeaderUpdate { engine: job.engine, source: &shown, dry_run: job.dry_run };
    let settled = header_update.settle(&options.model, options.abort)?;
    if options.abort {
        if let (Some(journal), None) = (&earlier, &settled) {
            check_has_not_edited(fs, journal)?;
        }
        job.abort(earlier, &earlier_places)?;
        if settled.is_some() {
            job.report.outcome = if job.dry_run { Outcome::WouldUndo } else { Outcome::Undone };
        }
        return Ok(());
    }
    job.report.changed.extend(settled.filter(|_| !job.dry_run));

    let committed = earlier.as_ref().filter(|journal| journal.is_committed);
    let local = match committed {
        Some(journal) => what_is_left(fs, journal)?,
        None => LocalModel::open(fs, &options.model)?,
    };
    job.report.model = Some(local.model.label.clone());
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

    let request = RepairRequest { replacement: Some(replacement.clone()), ..opened.request() };
    let places = [&local.places[..1], &earlier_places].concat();
    let mut journal = job.choose_journal(earlier, request, &places)?;
    let context = &Context::new(job.engine, source, job.is_costly(&opened));
    let mut run =
        Update { job, context, local: &local, replacement: &replacement, journal: &mut journal };
    let outcome = run.run(&mut published, &header_update);
    job.note_fetched(context);
    let places = new_places(&journal);
    outcome.map_err(|error| job.give_up(&mut journal, &places, error))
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

struct Update<'u, 'a> {
    job: &'u mut Job<'a>,
    context: &'u Context<'u>,
    local: &'u LocalModel,
    replacement: &'u Replacement,
    journal: &'u mut RepairJournal<'a>,
}

impl Update<'_, '_> {
    fn run(
        &mut self,
        published: &mut [PublishedFile<'_>],
        header_update: &HeaderUpdate<'_>,
    ) -> Result<()> {
        let (model, is_dry_run) = (&self.local.model, self.job.dry_run);
        let reusable = find_reusable(self.context, model, published, self.journal, !is_dry_run)?;
        check_unchanged(self.job.engine.fs, &model.files)?;
        self.job.report.doubtful_bytes = reusable.in_doubt.bytes();
        let is_different = |(file, evidence): (&PublishedFile<'_>, &Option<_>)| {
            evidence.is_none() && !file.has_any_of(&reusable.in_doubt)
        };
        let has_same_tensors = !self.journal.is_committed
            && self.job.report.differences.tensors.is_empty()
            && !published.iter().zip(&reusable.evidence).any(is_different);
        let has_same_keys = self.job.report.differences.keys.is_empty();
        let new_header = NewHeader::of(model, self.context.source.model);
        let files = match new_header {
            Some(new) if has_same_tensors => {
                self.job.note_evidence(reusable.evidence.iter().flatten().copied());
                self.replace_header(&new, header_update, published)?
            }
            None if has_same_tensors
                && has_same_keys
                && model.is_sound()
                && model.kind == ModelKind::Parts =>
            {
                self.job.note_evidence(reusable.evidence.iter().flatten().copied());
                Vec::new()
            }
            _ => {
                let shares_data =
                    !reusable.holdings.held().and(&self.context.source.tensor_data()).is_empty();
                if !shares_data && !self.job.force {
                    check_is_no_relative(
                        model,
                        self.context.source.model,
                        &self.job.report.differences,
                    )?;
                }
                if self.job.report.differences.is_empty() && !self.journal.is_committed {
                    self.job.warn(warn_of_unproved_change(self.context.source.model, published));
                }
                self.replace_files(reusable, published)?
            }
        };
        let report = &mut self.job.report;
        let has_work =
            !report.files.is_empty() || !report.changed.is_empty() || !report.deleted.is_empty();
        if is_dry_run {
            let may_have_work = has_work || report.doubtful_bytes > 0;
            report.outcome =
                if may_have_work { Outcome::WouldWrite } else { Outcome::AlreadyThere };
            return Ok(());
        }
        let is_resumed = report.resumed;
        let files: Vec<_> = (files.into_iter())
            .map(|(path, index)| UpdatedFile {
                may_be_new: is_resumed || self.job.report.changed.contains(&path),
                published: index.and_then(|index: usize| published[index].checksum.as_ref()),
                path,
            })
            .collect();
        renew_records(self.job, self.journal, &files)?;
        warn_of_lines_for_deleted_files(self.job);
        let places = new_places(self.journal);
        self.job.discard(self.journal, &places)?;
        self.job.report.outcome = if has_work { Outcome::Written } else { Outcome::AlreadyThere };
        Ok(())
    }

    /// Returns the first file, with the index of the published file that it is a copy of.
    fn replace_header(
        &mut self,
        new: &NewHeader,
        header_update: &HeaderUpdate<'_>,
        published: &[PublishedFile<'_>],
    ) -> Result<Vec<(PathBuf, Option<usize>)>> {
        let (model, report) = (&self.local.model, &mut self.job.report);
        let path = model.files[0].path.clone();
        let is_one_file = published.len() == model.files.len();
        let first = vec![(path.clone(), (new.is_published && is_one_file).then_some(0))];
        let old =
            model.edits.as_ref().map_or(model.shards[0].header.as_bytes(), |edits| &edits.original);
        let is_current = if new.is_published && model.kind == ModelKind::Shards {
            old.starts_with(new.header.as_bytes())
        } else {
            report.differences.keys.is_empty()
        };
        if is_current {
            return Ok(first);
        }
        report.files.push(FileRepair { path, has_wrong_header: true, ..FileRepair::default() });
        if !self.job.dry_run {
            // A run that is killed after the edit must still renew the checksum lists.
            self.journal.begin()?;
        }
        let edit = header_update.replace(model, (&new.header, &new.prefix), &report.kept_edits)?;
        (report.method, report.changed) = (edit.method, edit.changed);
        report.warnings.extend(edit.write.warnings);
        if let Some(file) = report.changed.first() {
            let start = self
                .job
                .engine
                .fs
                .read_start(file, new.prefix.len() as u64)
                .or_cannot("read", file)?;
            report.is_padded = report.kept_edits.is_empty() && start != new.prefix;
        }
        Ok(first)
    }

    /// Returns the new files, each with the index of the published file that it is a copy of.
    fn replace_files(
        &mut self,
        reusable: Reusable,
        published: &mut [PublishedFile<'_>],
    ) -> Result<Vec<(PathBuf, Option<usize>)>> {
        let (context, engine, beside) = (self.context, self.job.engine, self.journal.path.clone());
        let new = NewFiles::plan(context.source, self.replacement, &beside)?;
        let mut old_files = surviving_files(engine.fs, self.replacement, &beside)?;
        let permissions = old_files.first().and_then(|file| file.stat.permissions);
        let (mut files, mut settled) = (Vec::new(), Vec::new());
        for target in &new.plan.targets {
            let file = self.work_file(target, &old_files, &reusable.holdings)?;
            if !file.is_new
                && let Some(kept) = old_files.iter().position(|old| old.path == target.path)
            {
                old_files.remove(kept);
                settled.extend(target.source_of(0..target.len).iter());
            }
            files.push(file);
        }
        // The files that stay as they are have just been read, and need not be read again.
        let placed: Ranges =
            new.plan.placements().map(|placement| placement.source.clone()).collect();
        let open = placed.without(&settled.into_iter().collect());
        let mut to_check = Vec::new();
        for (file, evidence) in published.iter().zip(reusable.evidence) {
            match evidence {
                Some(evidence) if !file.has_any_of(&open) => self.job.note_evidence([evidence]),
                _ => to_check.push(file.clone()),
            }
        }
        let (needed, in_doubt, plan) = (Ranges::default(), Ranges::default(), &new.plan);
        let (journal, reusable) = (&mut *self.journal, reusable.holdings);
        let mut work = Restoration { context, plan, files, journal, reusable, needed, in_doubt };
        let known = work.diagnose(&mut to_check)?;
        self.job.note_diagnosis(&work);
        self.job.report.doubtful_bytes = 0;
        work.preflight().map_err(|error| {
            error.map(|problem| {
                problem.detail("the old model is kept until the new files have been verified")
            })
        })?;
        if self.job.dry_run {
            return Ok(Vec::new());
        }

        let evidence = work.fetch(&to_check, known)?;
        self.job.apply(&mut work)?;
        let (swap, report) = (
            Swap { engine, files: &work.files, old_files: &old_files, permissions },
            &mut self.job.report,
        );
        swap.run(work.journal, |path| report.changed.push(path.to_owned()))?;
        report.changed.sort();
        let is_gone = |old: &InputFile| !plan.targets.iter().any(|target| target.path == old.path);
        report.deleted = old_files.into_iter().filter(is_gone).map(|old| old.path).collect();
        self.job.note_evidence(evidence);
        new.renew_undo_file(engine, &self.local.places[0])?;
        let is_published = plan.targets.len() == published.len();
        let paths = plan.targets.iter().map(|target| target.path.clone());
        Ok(paths.zip(0..).map(|(path, index)| (path, is_published.then_some(index))).collect())
    }

    /// The file that has the target's name if it needs no change, and otherwise a new one.
    fn work_file(
        &self,
        target: &Target,
        old_files: &[InputFile],
        reusable: &Holdings,
    ) -> Result<WorkFile> {
        let (fs, path) = (self.job.engine.fs, &target.path);
        let new = WorkFile::new(fs, target, path.clone(), self.journal.is_resumed)?;
        if if_exists(fs.stat_link(path)).or_cannot("check", path)?.is_none() {
            return Ok(new);
        }
        let existing = WorkFile::existing(fs, target, path.clone())?;
        let has_right_form = !existing.has_wrong_prefix && existing.len() == target.len;
        if old_files.iter().any(|old| old.path == *path) {
            let tensors = self.context.source.tensor_data().and(&target.source_of(0..target.len));
            let is_unchanged =
                has_right_form && tensors.without(&reusable.held_as_in(target)).is_empty();
            return Ok(if is_unchanged { existing } else { new });
        }
        // An interrupted run may have given the new file its name already. It is verified again.
        if self.journal.is_committed && has_right_form && new.stat.is_none() {
            return Ok(existing);
        }
        Err(Finding::in_the_way(path).hint("move it away").into())
    }
}
