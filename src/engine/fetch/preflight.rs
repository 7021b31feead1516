//! Whether there is permission and room to give the local files what they lack.

use super::diagnose::{Policy, Restoration};
use super::fetcher::Fetcher;
use super::files::window_len;
use super::records::check_records_renewable;
use super::work_file::WorkFile;
use crate::error::Result;
use crate::job::{Access, SpaceNeeds};
use crate::model::edits::EditPaths;
use crate::remedy::{Flag, phrase};
use crate::storage::folder_of;
use crate::{Code, Finding};

/// About this much is added to the journal for each chunk that is fetched.
const SEEN_RECORD_LEN: u64 = 80;

impl Restoration<'_, '_> {
    /// Fails unless the files that are likely to change may be written, and all that is needed fits.
    pub fn preflight(&self) -> Result<()> {
        if self.is_replacing() {
            self.claim_old_files()?;
            let new = Vec::from_iter(self.files.iter().map(|file| file.target.path.to_owned()));
            check_records_renewable(self.fetcher.engine, &[&new, self.places].concat())?;
            self.claimant.claim(&EditPaths::of(&self.places[0]).undo, Access::Delete)?;
        }
        self.claim_likely_files()?;
        self.space_needs()?.check().map_err(|error| error.map(|it| self.explain_lack_of_room(it)))
    }

    pub fn room_needed(&self) -> Result<u64> {
        Ok(self.space_needs()?.bytes())
    }

    /// Only a repair may write into a store's blob, since only it asks what the blob should hold.
    pub(super) fn access(&self) -> Access {
        if self.only_completes() { Access::Overwrite } else { Access::Mend }
    }

    fn claim_likely_files(&self) -> Result<()> {
        let Fetcher { engine, is_costly, .. } = *self.fetcher;
        // A local source without a checksum is compared with every file, and that costs no download.
        let to_compare = self.published_bytes(|file| file.checksum.is_some() || is_costly);
        let likely_wrong = self.in_doubt.and(&to_compare).or(&self.needed).or(&self.journal.held());
        for file in &self.files {
            if !file.has_right_form() || !file.target.bytes().and(&likely_wrong).is_empty() {
                file.claim(engine.fs, self.claimant, self.access())?;
            }
        }
        Ok(())
    }

    pub(super) fn space_needs(&self) -> Result<SpaceNeeds<'_>> {
        let (engine, steps) = (self.fetcher.engine, self.steps());
        let mut needs = engine.space_needs();
        let new_files = self.files.iter().filter(|file| file.is_new);
        let for_journal = self.needed.without(&new_files.flat_map(WorkFile::absent).collect());
        // Pieces are moved from the journal to the files, so only a few are in both at once. An
        // interrupted run may have taken that room already.
        let most_in_both = if self.journal.is_resumed { 0 } else { 2 * window_len(engine) };
        let in_both = for_journal.bytes().min(most_in_both);
        let records = self.needed.bytes() / self.fetcher.len_of_written_chunks() * SEEN_RECORD_LEN;
        let beside_files = for_journal.bytes() + in_both + records + self.room_for_later;
        needs.add(&self.journal.path, beside_files, 0)?;
        for file in self.files.iter().filter(|file| file.lacking_len() > 0) {
            // Without holes, a file takes its whole length as soon as its end is written.
            let grows_at_once =
                file.is_new || !engine.fs.volume_at(folder_of(&file.path))?.traits.has_holes;
            let bytes = if grows_at_once && steps.is_none() { file.lacking_len() } else { 1 };
            needs.add(&file.path, bytes, file.target.len)?;
        }
        if let Some(steps) = steps {
            needs.add(&self.journal.path, self.peak_of(&steps)?, 0)?;
        }
        Ok(needs)
    }

    fn explain_lack_of_room(&self, problem: Finding) -> Finding {
        let Policy::Replace { namesakes, .. } = self.policy else { return problem };
        if problem.code != Code::NoSpace {
            return problem;
        }
        let has_several_files = self.files.iter().filter(|file| file.is_new).count() > 1;
        if self.steps().is_some() {
            problem
                .detail("an old file is deleted only when the new one has been verified")
                .detail("it frees no space if it has another hard link, a clone, or is open")
        } else if namesakes.is_some() {
            problem
                .detail("gguf never overwrites the old file, so the new one needs room beside it")
        } else if has_several_files {
            problem.detail("the old model is kept until the new files have been verified").hint(
                phrase![
                    "free the missing space, or replace one file at a time with ",
                    Flag::InPlace
                ],
            )
        } else {
            problem.detail("the old model is kept until the new files have been verified")
        }
    }
}
