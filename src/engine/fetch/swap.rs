//! Gives verified new files their names, and deletes the old files that they make unnecessary.

use std::path::Path;

use super::diagnose::{Policy, Restoration};
use super::keeper::Keeper;
use super::work_file::WorkFile;
use crate::discover::check_unchanged;
use crate::error::{IoContext, Result};
use crate::job::Access;
use crate::model::InputFile;
use crate::record::repair_journal::RepairRecord;
use crate::source::DirCache;
use crate::storage::{Lock, LockKind, folder_of};

impl Restoration<'_, '_> {
    /// Fails unless every old file may be removed. It returns the lock on the first one, which stands
    /// for the set, since a set can have more files than a process may open.
    pub(super) fn claim_old_files(&self) -> Result<Option<Lock>> {
        let fs = self.fetcher.engine.fs;
        let access = if self.is_mending() { Access::Refill } else { Access::Replace };
        let destinations = self.files.iter().filter_map(|file| file.destination.as_deref());
        for destination in destinations {
            self.claimant.check_no_job_needs(destination)?;
        }
        for old in &self.old_files {
            fs.check_writable(folder_of(&old.path)).or_cannot("write to", folder_of(&old.path))?;
            self.claimant.claim(&old.path, access)?;
        }
        let staying =
            self.files.iter().filter(|file| file.destination.is_none()).map(|file| &file.path);
        let first = staying.chain(self.old_files.iter().map(|old| &old.path)).min();
        first.map_or(Ok(None), |first| self.fetcher.engine.lock(first, LockKind::Exclusive))
    }

    /// An undo needs to know what the checksums of the old files were, and which are gone already.
    fn keep_records(&self, keeper: &mut Keeper<'_>, has_renames: bool) -> Result<()> {
        let Policy::Replace { replacement, .. } = self.policy else { return Ok(()) };
        let (fs, beside) = (self.fetcher.engine.fs, &self.journal.path);
        // With nothing left to do, an earlier run has ended its undo file already.
        let has_more_to_keep = keeper.exists() || !self.old_files.is_empty() || has_renames;
        if has_more_to_keep && self.journal.is_committed {
            for old in &replacement.old_files {
                if old.find_beside(fs, beside)?.is_none() {
                    keeper.note_lost(&beside.with_file_name(&old.name))?;
                }
            }
        }
        let dirs = &DirCache::new(fs);
        self.old_files.iter().try_for_each(|old| keeper.keep_checksums(dirs, &old.path, None))
    }

    /// With a `keeper`, the old files get other names, and none is deleted.
    pub(super) fn swap(&mut self, mut keeper: Option<&mut Keeper<'_>>) -> Result<()> {
        let (engine, fs) = (self.fetcher.engine, self.fetcher.engine.fs);
        let has_renames = self.files.iter().any(|file| file.destination.is_some());
        if let Some(keeper) = &mut keeper {
            self.keep_records(keeper, has_renames)?;
        }
        if self.old_files.is_empty() && !has_renames && !self.journal.is_resumed {
            return Ok(());
        }
        let _lock = self.claim_old_files()?;
        let mut old_files = &self.old_files[..];
        check_unchanged(fs, old_files)?;
        if !self.is_mending() && !self.journal.is_committed {
            self.journal.append(RepairRecord::Commit)?;
        }
        self.journal.sync()?;
        if let Some(keeper) = keeper {
            for old in std::mem::take(&mut old_files) {
                keeper.set_aside(&old.path)?;
            }
            for destination in self.files.iter().filter_map(|file| file.destination.as_deref()) {
                keeper.note_added(destination)?;
            }
        }
        let mut renames: Vec<_> = self
            .files
            .iter()
            .filter_map(|file| Some((file, file.destination.as_deref()?)))
            .collect();
        let is_taken = |path: &Path| old_files.iter().any(|old| old.path == path);
        let is_replaced = |old: &&InputFile| renames.iter().any(|(_, name)| *name == old.path);
        let unnecessary: Vec<_> = old_files.iter().filter(|old| !is_replaced(old)).collect();

        // One name stays empty until the end, so that no loader finds old and new shards together.
        renames.sort_by_key(|&(_, destination)| !is_taken(destination));
        let last = renames.pop();
        let mut replaces_last = last.is_some_and(|(_, destination)| is_taken(destination));
        if let Some((_, destination)) = last
            && replaces_last
            && !renames.is_empty()
        {
            fs.remove(destination).or_cannot("replace", destination)?;
            replaces_last = false;
        }
        let mut rename = |file: &WorkFile<'_>, destination: &Path, replaces: bool| {
            fs.rename(&file.path, destination, replaces).or_cannot("write", destination)?;
            self.changed.push(file.target.path.to_owned());
            engine.sync_folder_of(destination)
        };
        if let Some((last_file, last_destination)) = last {
            engine.sync_folder_of(last_destination)?;
            for (file, destination) in renames {
                rename(file, destination, is_taken(destination))?;
            }
            rename(last_file, last_destination, replaces_last)?;
        }
        // An earlier run may have renamed a file, and then been killed.
        for file in self.files.iter().filter(|_| self.journal.is_resumed) {
            engine.sync_folder_of(file.destination.as_ref().unwrap_or(&file.path))?;
        }
        for old in unnecessary {
            check_unchanged(fs, [old])?;
            fs.remove(&old.path).or_cannot("delete", &old.path)?;
            self.deleted.push(old.path.clone());
            engine.sync_folder_of(&old.path)?;
        }
        Ok(())
    }
}
