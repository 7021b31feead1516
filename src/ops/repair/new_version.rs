//! Gives a model its new version: either a new first header, or new files.

use std::path::PathBuf;

use super::job::Job;
use super::local::LocalModel;
use super::new_files::{NewFiles, surviving_files};
use super::new_header::NewHeader;
use super::options::FileRepair;
use super::published::is_copy_of;
use super::records::{
    UpdatedFile, check_records_renewable, keep_checksums, keep_unedited_checksum, renew_records,
};
use super::update_checks::check_is_no_relative;
use crate::Finding;
use crate::engine::fetch::{
    Context, Holdings, Keeper, PublishedFile, RepairJournal, Restoration, Reusable, Swap, WorkFile,
    find_reusable,
};
use crate::error::{IoContext, Result};
use crate::job::{Access, Claimant};
use crate::model::edits::EditPaths;
use crate::model::{InputFile, ModelKind, check_unchanged};
use crate::ops::edit::{HeaderUpdate, Padding};
use crate::ops::report::Outcome;
use crate::plan::{Ranges, Target};
use crate::record::OwnFile;
use crate::record::repair_journal::Replacement;
use crate::storage::{folder_of, if_exists};

pub(super) struct Update<'u, 'a> {
    pub job: &'u mut Job<'a>,
    pub context: &'u Context<'u>,
    pub local: &'u LocalModel,
    pub replacement: &'u Replacement,
    pub journal: &'u mut RepairJournal<'a>,
    pub claimant: &'u Claimant<'u>,
    pub padding: Padding,
}

/// A file of the new version.
struct NewFile {
    path: PathBuf,
    /// The index of the published file that it equals byte for byte, if there is one.
    published: Option<usize>,
    /// The length of the prefix that an undo can replace, whatever it holds by then.
    prefix_len: u64,
}

impl<'a> Update<'_, 'a> {
    pub fn run(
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
        // The undo file is named after the file that comes first when the update is over.
        let mut first = self.journal.path.with_file_name(&self.replacement.new_names[0]);
        if new_header.is_some() && has_same_tensors {
            first = self.local.places[0].clone();
        }
        let (engine, is_resumed) = (self.job.engine, self.job.report.resumed);
        let metadata = self.local.metadata_for_records(engine.fs)?;
        let keeper = &mut Keeper::open(engine, OwnFile::UpdateUndo, &first, metadata, is_resumed)?;
        let files = match new_header {
            Some(new) if has_same_tensors => {
                self.job.note_evidence(reusable.evidence.iter().flatten().copied());
                self.replace_header(&new, header_update, published, keeper)?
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

                self.replace_files(reusable, published, keeper)?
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

        let updated = files.iter().map(|file| UpdatedFile {
            path: file.path.clone(),
            published: file.published.and_then(|index| published[index].checksum.as_ref()),
            may_be_new: is_resumed || self.job.report.changed.contains(&file.path),
        });
        let updated: Vec<_> = updated.collect();
        // An earlier run may have deleted some of the old files, so the journal says which are gone.
        let old_files = self
            .replacement
            .old_files
            .iter()
            .map(|old| self.journal.path.with_file_name(&old.name));
        let gone: Vec<_> = old_files
            .filter(|old| self.journal.is_committed && files.iter().all(|new| new.path != *old))
            .collect();
        renew_records(self.job, &updated, &gone)?;
        let files: Vec<_> = files.into_iter().map(|file| (file.path, file.prefix_len)).collect();
        self.job.finish_keeping(keeper, &files)?;
        self.job.discard(self.journal, &[])?;
        let has_work = has_work || !self.job.report.kept.is_empty();
        self.job.report.outcome = if has_work { Outcome::Written } else { Outcome::AlreadyThere };
        Ok(())
    }

    /// Whether the old version is kept. It is given up only for one that matches a checksum, and that
    /// is known to be on the disk.
    fn keeps_old_version(
        &self,
        published: &[PublishedFile<'_>],
        keeper: &Keeper<'_>,
    ) -> Result<bool> {
        let folder = folder_of(&self.journal.path);
        let false_sync =
            self.job.engine.fs.volume(folder).or_cannot("measure", folder)?.false_sync();
        let may_not_last = false_sync.is_some_and(|reason| !reason.loses_every_file());
        Ok(keeper.exists() || may_not_last || published.iter().any(|file| file.checksum.is_none()))
    }

    fn replace_header(
        &mut self,
        new: &NewHeader,
        header_update: &HeaderUpdate<'_>,
        published: &[PublishedFile<'_>],
        keeper: &mut Keeper<'a>,
    ) -> Result<Vec<NewFile>> {
        let (fs, model) = (self.job.engine.fs, &self.local.model);
        let (path, shard) = (&model.files[0].path, &model.shards[0]);
        let old_prefix = match &model.edits {
            Some(edits) => edits.original.clone(),
            None => fs.read_start(path, shard.data_start()).or_cannot("read", path)?,
        };
        let has_same_keys = self.job.report.differences.keys.is_empty();
        let is_current = if new.is_published && model.kind == ModelKind::Shards {
            old_prefix.starts_with(new.header.as_bytes())
        } else {
            has_same_keys
        };
        // No checksum was ever published for a merged file, so exact bytes would gain nothing there.
        let padding = if new.is_published { self.padding } else { Padding::IfItSavesWork };
        let edits = self.job.report.kept_edits.clone();
        let is_only_padded = model.edits.is_some() && edits.is_empty() && old_prefix == new.prefix;
        if !is_current || is_only_padded && padding == Padding::IfThereIsNoRoom {
            let replace = |update: &HeaderUpdate<'_>| {
                update.replace(model, (&new.header, &new.prefix), &edits, padding)
            };
            check_records_renewable(self.job.engine, std::slice::from_ref(path))?;
            let mut edit = replace(&HeaderUpdate { dry_run: true, ..*header_update })?;
            if !self.job.dry_run && edit.method.is_some() {
                // A run that is killed after the edit must still renew the checksum lists.
                self.journal.begin()?;
                // Another program may have changed the keys of a merged file, and nothing shows that.
                if !has_same_keys
                    && (self.keeps_old_version(published, keeper)? || !new.is_published)
                {
                    keeper.keep_prefix(&old_prefix)?;
                    keep_unedited_checksum(self.job, keeper, model)?;
                    keep_checksums(fs, keeper, [&**path])?;
                }
                edit = replace(header_update)?;
            }
            let report = &mut self.job.report;
            if edit.method.is_some() {
                report.files.push(FileRepair {
                    path: path.clone(),
                    has_wrong_header: true,
                    ..FileRepair::default()
                });
                (report.method, report.changed) = (edit.method, edit.changed);
            }
            report.warnings.extend(edit.write.warnings);
        } else if keeper.kept.prefix.is_some() {
            // An interrupted run has written the header, and this one ends that update.
            let report = &mut self.job.report;
            report.files.push(FileRepair {
                path: path.clone(),
                has_wrong_header: true,
                ..FileRepair::default()
            });
            report.changed = if self.job.dry_run { Vec::new() } else { vec![path.clone()] };
        }

        let len = fs.stat(path).or_cannot("check", path)?.len;
        let prefix_len = len.saturating_sub(shard.len.saturating_sub(shard.data_start()));
        let has_new_prefix = fs.read_start(path, prefix_len).or_cannot("read", path)? == new.prefix;
        let report = &mut self.job.report;
        report.is_padded =
            new.is_published && !report.changed.is_empty() && edits.is_empty() && !has_new_prefix;
        let is_published = new.is_published && published.len() == model.files.len();
        let file = |(index, file): (usize, &InputFile)| NewFile {
            path: file.path.clone(),
            published: (is_published && (index > 0 || has_new_prefix)).then_some(index),
            prefix_len: if index == 0 { prefix_len } else { 0 },
        };
        Ok(model.files.iter().enumerate().map(file).collect())
    }

    fn replace_files(
        &mut self,
        reusable: Reusable,
        published: &mut [PublishedFile<'_>],
        keeper: &mut Keeper<'a>,
    ) -> Result<Vec<NewFile>> {
        let (context, engine, beside) = (self.context, self.job.engine, self.journal.path.clone());
        let new = NewFiles::plan(context.source, self.replacement, &beside)?;
        let mut old_files = surviving_files(engine.fs, self.replacement, &beside)?;
        let keeps_old_version = self.keeps_old_version(published, keeper)?;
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
        let (claimant, first_file) = (self.claimant, self.local.first_file(engine.fs));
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
        let known = work.diagnose(&mut to_check)?;
        self.job.note_diagnosis(&work);
        self.job.report.doubtful_bytes = 0;
        let access = Access::Replace;
        Swap { engine, files: &work.files, old_files: &old_files, claimant, access }.claim()?;
        let paths = plan.targets.iter().map(|target| target.path.clone());
        check_records_renewable(
            engine,
            &paths.chain(self.local.places.iter().cloned()).collect::<Vec<_>>(),
        )?;
        claimant.claim(&EditPaths::of(&self.local.places[0]).undo, Access::Delete)?;
        work.preflight(&to_check).map_err(|error| {
            error.map(|problem| {
                problem.detail("the old model is kept until the new files have been verified")
            })
        })?;
        if self.job.dry_run {
            return Ok(Vec::new());
        }

        let evidence = work.fetch(&to_check, known)?;
        let writes = work.find_writes()?;
        self.job.apply(&mut work, &writes, None)?;
        let swap = Swap { engine, files: &work.files, old_files: &old_files, claimant, access };
        // With nothing left to do, an earlier run has ended its undo file already.
        let has_more_to_keep = keeper.exists()
            || !old_files.is_empty()
            || work.files.iter().any(|file| file.destination.is_some());
        if keeps_old_version && has_more_to_keep && work.journal.is_committed {
            for old in &self.replacement.old_files {
                if old.find_beside(engine.fs, &beside)?.is_none() {
                    keeper.note_lost(&beside.with_file_name(&old.name))?;
                }
            }
        }
        if keeps_old_version {
            keep_checksums(engine.fs, keeper, old_files.iter().map(|old| &*old.path))?;
        }
        let report = &mut self.job.report;
        swap.run(work.journal, keeps_old_version.then_some(&mut *keeper), |path| {
            report.changed.push(path.to_owned())
        })?;
        report.changed.sort();
        report.changed.dedup();
        if !keeps_old_version {
            let is_gone =
                |old: &InputFile| !plan.targets.iter().any(|target| target.path == old.path);
            report.deleted = old_files.into_iter().filter(is_gone).map(|old| old.path).collect();
        }
        self.job.note_evidence(evidence);
        new.renew_undo_file(engine, &self.local.places[0], keeps_old_version.then_some(keeper))?;

        let is_published = plan.targets.len() == published.len();
        let file = |(index, target): (usize, &Target)| NewFile {
            path: target.path.clone(),
            published: (is_published
                && is_copy_of(target, &published[index], None)
                && (index > 0 || !new.has_edits()))
            .then_some(index),
            prefix_len: 0,
        };
        Ok(plan.targets.iter().enumerate().map(file).collect())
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
