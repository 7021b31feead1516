//! An update that has no room for both versions. It deletes each old file as soon as the new file that
//! follows it has been verified. The new files get their names only at the end, so from the first
//! deletion on, a loader finds a set that is plainly incomplete, and never a mix of two versions.

use std::collections::BTreeMap;
use std::path::Path;

use super::diagnose::{Policy, Restoration};
use super::fetcher::PublishedFile;
use crate::discover::{InputFile, check_unchanged};
use crate::error::{IoContext, Result};
use crate::job::{Verified, release, wait_for_space};
use crate::plan::Holdings;
use crate::record::RepairRecord;
use crate::storage::{Usage, folder_of};

impl Restoration<'_, '_> {
    /// For each file of the new version, the old files that may go once it has been verified. It is
    /// `None` unless this update goes one by one, which needs a checksum for each new file by itself.
    pub(super) fn steps(&self) -> Option<Vec<Vec<InputFile>>> {
        let Policy::Replace { namesakes: Some(namesakes), .. } = self.policy else { return None };
        let count = self.files.len();
        if count < 2 || count != self.published.len() + self.unchanged.len() {
            return None;
        }
        let (with_tensors, with_bytes) = (self.last_use(namesakes), self.last_use(&self.reusable));
        let mut steps = vec![Vec::new(); count];
        for old in &self.old_files {
            let same_name = self.files.iter().position(|new| new.target.path == old.path);
            let successor = same_name.or(with_tensors.get(&*old.path).copied());
            // A later file may be made from the bytes of this one, which must not be fetched again.
            let last_reader = with_bytes.get(&*old.path).copied().unwrap_or(0);
            steps[successor.unwrap_or(count - 1).max(last_reader)].push(old.clone());
        }
        Some(steps)
    }

    pub fn goes_one_by_one(&self) -> bool {
        self.steps().is_some()
    }

    /// For each old file, the index of the last new file that takes any of what it holds.
    fn last_use<'h>(&self, old: &'h Holdings<'_>) -> BTreeMap<&'h Path, usize> {
        let mut last = BTreeMap::new();
        for held in &old.plan.spans {
            for place in self.planned.within(old.range_of(held)) {
                let index = last.entry(old.path_of(held.at.output)).or_default();
                *index = place.at.output.file.max(*index);
            }
        }
        last
    }

    /// The most by which free space drops during these steps.
    pub(super) fn peak_of(&self, steps: &[Vec<InputFile>]) -> Result<u64> {
        let (mut taken, mut freed, mut peak) = (0, 0, 0);
        for (new, old_files) in self.files.iter().zip(steps) {
            taken += new.lacking_len();
            peak = u64::max(peak, taken.saturating_sub(freed));
            for old in old_files {
                freed += self.space_freed_by(old)?;
            }
        }
        Ok(peak)
    }

    fn space_freed_by(&self, old: &InputFile) -> Result<u64> {
        let (fs, path) = (self.fetcher.engine.fs, &old.path);
        let has_other_owner = old.stat.links > 1
            || fs.is_in_lower_layer(path)
            || fs.shares_blocks(path).or_cannot("check", path)?
            || fs.usage(path).or_cannot("check", path)? == Usage::InUse;
        Ok(if has_other_owner { 0 } else { old.stat.allocated })
    }

    pub(super) fn replace_one_by_one(&mut self, steps: Vec<Vec<InputFile>>) -> Result<()> {
        for (index, old_files) in steps.into_iter().enumerate() {
            let verified = self.complete_file(index)?;
            if !old_files.is_empty() {
                self.release_old_files(&verified, &old_files)?;
            }
        }
        Ok(())
    }

    /// Leaves the file whole on the disk, with its header, but without its name.
    fn complete_file(&mut self, index: usize) -> Result<Verified> {
        let bytes = &self.files[index].target.bytes();
        let is_due = |file: &PublishedFile<'_>| file.has_any_of(bytes);
        if self.files[index].is_new {
            self.wait_for_room(index)?;
            self.fill(&[index])?;
        }
        // Only this file is rejected, since the others may be all that is left of the model.
        self.settle(is_due).map_err(|error| self.reject(&self.published_bytes(is_due), error))?;
        let due = Vec::from_iter(self.published.iter().filter(|file| is_due(file)).cloned());
        let verified = Verified::by(&due)?;

        let writes = self.find_writes(|other| other == index)?;
        self.apply(&writes, None)?;
        self.claimed.clear();
        let file = &mut self.files[index];
        file.stat = self.fetcher.engine.fs.target(&file.path)?;
        file.has_wrong_prefix = false;
        Ok(verified)
    }

    fn wait_for_room(&self, index: usize) -> Result<()> {
        let (engine, file) = (self.fetcher.engine, &self.files[index]);
        let check = || {
            let mut needs = engine.space_needs();
            needs.add(&file.path, file.lacking_len(), file.target.len)?;
            needs.check()
        };
        wait_for_space(engine.fs, folder_of(&file.path), || check().is_ok())?;
        check()
    }

    fn release_old_files(&mut self, verified: &Verified, old_files: &[InputFile]) -> Result<()> {
        let fs = self.fetcher.engine.fs;
        let (claimed, _lock) = self.claim_old_files()?;
        check_unchanged(fs, &self.old_files)?;
        if !self.journal.is_committed {
            self.journal.append(RepairRecord::Commit)?;
        }
        self.journal.sync()?;
        for old in old_files {
            release(verified, &claimed[&old.path], &old.path)?;
            self.old_files.retain(|other| other.path != old.path);
            if self.files.iter().all(|new| new.target.path != old.path) {
                self.deleted.push(old.path.clone());
            }
            fs.sync_folder_of(&old.path)?;
        }
        Ok(())
    }
}
