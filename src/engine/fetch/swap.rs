//! Gives verified new files their names, and deletes the old files that they make unnecessary.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::diagnose::{Policy, Restoration};
use super::keeper::Keeper;
use crate::discover::check_unchanged;
use crate::error::{IoContext, Result};
use crate::job::{
    Access, CommitStep, NewName, Verified, Writable, claim, commit, lock, own_file, release,
};
use crate::record::RepairRecord;
use crate::source::DirCache;
use crate::storage::{Lock, LockKind, folder_of};

impl<'r> Restoration<'r, '_> {
    /// Fails unless every old file may be removed. It returns them by their paths, and the lock on
    /// the first one, which stands for the set.
    pub(super) fn claim_old_files(
        &self,
    ) -> Result<(BTreeMap<PathBuf, Writable<'r>>, Option<Lock>)> {
        let fs = self.fetcher.engine.fs;
        let access = if self.is_replacing() { Access::Replace } else { Access::Refill };
        let destinations = self.files.iter().filter_map(|file| file.destination.as_deref());
        for destination in destinations {
            self.claimant.check_no_job_needs(destination)?;
        }
        let mut claimed = BTreeMap::new();
        for old in &self.old_files {
            fs.check_writable(folder_of(&old.path)).or_cannot("write to", folder_of(&old.path))?;
            claimed
                .insert(old.path.clone(), self.claimant.claim(&old.path, access)?.without_lock());
        }
        let staying =
            self.files.iter().filter(|file| file.destination.is_none()).map(|file| &file.path);
        let first = staying.chain(self.old_files.iter().map(|old| &old.path)).min();
        Ok((claimed, first.map_or(Ok(None), |first| lock(fs, first, LockKind::Exclusive))?))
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
    pub(super) fn swap(
        &mut self,
        verified: &Verified,
        mut keeper: Option<&mut Keeper<'_>>,
    ) -> Result<()> {
        let fs = self.fetcher.engine.fs;
        let mut renames = Vec::from_iter(
            self.files.iter().filter_map(|file| Some((file, file.destination.as_deref()?))),
        );
        if let Some(keeper) = &mut keeper {
            self.keep_records(keeper, !renames.is_empty())?;
        }
        if self.old_files.is_empty() && renames.is_empty() && !self.journal.is_resumed {
            return Ok(());
        }
        let (mut claimed, _lock) = self.claim_old_files()?;
        check_unchanged(fs, &self.old_files)?;
        if self.is_replacing() && !self.journal.is_committed {
            self.journal.append(RepairRecord::Commit)?;
        }
        self.journal.sync()?;
        if let Some(keeper) = keeper {
            std::mem::take(&mut claimed).into_values().try_for_each(|old| keeper.set_aside(old))?;
            renames.iter().try_for_each(|(_, destination)| keeper.note_added(destination))?;
        }

        // The commit keeps its first name empty until the end. With a free name, that deletes nothing.
        renames.sort_by_key(|(_, destination)| claimed.contains_key(*destination));
        let mut new_names = Vec::new();
        for &(new, destination) in &renames {
            // An unfinished download that has been completed in its place is the user's file.
            let file = if new.is_new {
                own_file(fs, &new.path).into()
            } else {
                claim(fs, &new.path, Access::Delete)?
            };
            new_names.push(match claimed.remove(destination) {
                Some(name) => NewName { file, name, replaces: true },
                None => {
                    NewName { file, name: claim(fs, destination, Access::Delete)?, replaces: false }
                }
            });
        }
        commit(verified, &new_names, |step| {
            if let CommitStep::AfterRename(index) = step {
                self.changed.push(renames[index].0.target.path.to_owned());
            }
            Ok(())
        })?;
        // An earlier run may have renamed a file, and then been killed.
        for file in self.files.iter().filter(|_| self.journal.is_resumed) {
            fs.sync_folder_of(file.destination.as_ref().unwrap_or(&file.path))?;
        }
        for old in &self.old_files {
            let Some(unnecessary) = claimed.get(&old.path) else { continue };
            check_unchanged(fs, [old])?;
            release(verified, unnecessary, &old.path)?;
            self.deleted.push(old.path.clone());
            fs.sync_folder_of(&old.path)?;
        }
        Ok(())
    }
}
