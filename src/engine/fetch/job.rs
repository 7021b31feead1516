//! How the job of a fetch begins and ends, and when its journal and its new files may be deleted.

use std::path::{Path, PathBuf};

use super::fetcher::{Fetcher, PublishedFile};
use super::files::{behind_links, in_the_way, metadata_for_records};
use super::journal::RepairJournal;
use super::keeper::Keeper;
use super::work_file::is_foreign_output;
use crate::discover::REPAIR_MARK;
use crate::engine::context::Engine;
use crate::error::Result;
use crate::job::{Claimant, may_have_new_header, own_file};
use crate::model::edits::EditRecord;
use crate::record::{OwnFile, RepairRequest};
use crate::remedy::{Flag, phrase};
use crate::storage::{Capabilities, FileSystem, folder_of};
use crate::{Code, Error, Finding};

/// What a run has, whichever plan it makes.
pub(crate) struct FetchJob<'f> {
    pub fetcher: Fetcher<'f>,
    pub journal: RepairJournal<'f>,
    pub published: Vec<PublishedFile<'f>>,
    pub claimant: Claimant<'f>,
    /// Where each file of the local model is or should be, in order.
    pub places: &'f [PathBuf],
}

/// This status blames the data of the source. Any other leaves what it has sent in good standing.
pub(super) fn blames_the_data(error: &Error) -> bool {
    error.code().exit_status() == 1
}

impl FetchJob<'_> {
    /// The old version is given up only for one that matches a checksum, and that is known to be on
    /// the disk.
    pub fn must_keep_old_version(&self, keeper: &Keeper<'_>) -> Result<bool> {
        let lacks_checksum = self.published.iter().any(|file| file.checksum.is_none());
        Ok(keeper.exists() || self.may_lose_synced_files()? || lacks_checksum)
    }

    /// Fails unless old files may be deleted before the whole new version is there.
    pub fn check_can_update_in_place(&self) -> Result<()> {
        let first = &self.places[0];
        let refusal = |code, reason: &str| {
            Finding::about(first, code, format!("cannot be updated in place: {reason}"))
        };
        if self.published.iter().any(|file| file.checksum.is_none()) {
            let hint = phrase![
                "give the publisher's list with ",
                Flag::Checksums,
                ", or leave out ",
                Flag::InPlace
            ];
            return Err(refusal(Code::ChecksumMissing, "the source has no checksums")
                .hint(hint)
                .into());
        }
        if self.may_lose_synced_files()? {
            let reason = "its file system may lose new files in a power cut, even after a sync";
            let hint = phrase!["leave out ", Flag::InPlace, ", so that the old version is kept"];
            return Err(refusal(Code::OutputInMemory, reason).hint(hint).into());
        }
        Ok(())
    }

    fn may_lose_synced_files(&self) -> Result<bool> {
        let volume = self.fetcher.engine.fs.volume_at(folder_of(&self.journal.path))?;
        Ok(volume.false_sync().is_some_and(|reason| !reason.loses_every_file()))
    }

    /// Keeps the journal after a failure only if a later run can use it. `has_changed_model` says
    /// whether this run has done that.
    pub fn give_up(&mut self, error: Error, has_changed_model: bool) -> Error {
        if !self.journal.exists() {
            return error;
        }
        let is_kept = has_changed_model || self.is_worth_keeping(&error);
        if !is_kept && self.journal.abandon(self.places).is_ok() {
            return error;
        }
        // A failure to sync only costs a later run some of what was fetched.
        let _ = self.journal.sync();
        error.and([self.journal.explain().into_warning()])
    }

    fn is_worth_keeping(&self, error: &Error) -> bool {
        let (journal, fs) = (&self.journal, self.fetcher.engine.fs);
        let may_have_changed_model = journal.has_begun_to_write(self.places)
            || may_have_new_header(fs, &journal.first_file(), &journal.request);
        if may_have_changed_model {
            return true;
        }
        if journal.is_resumed {
            // It may have new files with local data in them, unless the data is what is wrong.
            return journal.has_fetched_data() || !blames_the_data(error);
        }
        let is_local_copy = journal.request.download.is_some() && !self.fetcher.is_costly;
        let is_of_any_use = match error.code() {
            _ if is_local_copy && blames_the_data(error) => false,
            // A download can use its new files once the user has moved the other file away.
            Code::ModelsDiffer => {
                let has_outputs =
                    || journal.outputs(self.places).iter().any(|it| fs.stat(it).is_ok());
                journal.request.download.is_some() && has_outputs()
            }
            // Reading a local source again costs little, and a job that is left would block other verbs.
            Code::NotEditable | Code::PermissionDenied | Code::InUse => {
                Capabilities::of(&journal.request.source).has_costly_reads
            }
            _ => true,
        };
        is_of_any_use && journal.has_fetched_data()
    }
}

/// In each of these methods, `places` are those of the local model.
impl<'a> RepairJournal<'a> {
    /// The journal of a new job. It fails if another file has a name that the job needs.
    pub fn of_new_job(
        engine: Engine<'a>,
        request: RepairRequest,
        places: &[PathBuf],
    ) -> Result<Self> {
        let mut journal = Self::new(engine, &request.journal_kind().of(&places[0]), request);
        journal.metadata = metadata_for_records(engine.fs, places)?;
        for output in journal.outputs(places) {
            if is_foreign_output(engine.fs, &output, false)? {
                return Err(in_the_way(&output));
            }
        }
        Ok(journal)
    }

    /// The names that the job's new files may have until they are verified.
    fn outputs(&self, places: &[PathBuf]) -> Vec<PathBuf> {
        let destinations: Vec<_> = match &self.request.replacement {
            Some(new) => new.new_names.iter().map(|name| self.path.with_file_name(name)).collect(),
            None => places.iter().map(|place| behind_links(self.engine.fs, place)).collect(),
        };
        destinations.iter().map(|path| self.request.output_kind().of(path)).collect()
    }

    /// Whether the job can only be finished.
    pub fn has_begun_to_write(&self, places: &[PathBuf]) -> bool {
        let is_marked =
            |path: &PathBuf| match self.engine.fs.read_start(path, REPAIR_MARK.len() as u64) {
                Ok(start) => start == REPAIR_MARK,
                Err(error) => error.kind() != std::io::ErrorKind::NotFound,
            };
        let is_repair = self.request.replacement.is_none();
        self.is_committed || is_repair && places.iter().any(is_marked)
    }

    /// Removes the journal, and the new files of its job.
    pub fn discard(&mut self, places: &[PathBuf]) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        for output in self.outputs(places) {
            if is_foreign_output(self.engine.fs, &output, true)? {
                continue;
            }
            if self.is_resumed || self.engine.fs.exists(&output)? {
                own_file(self.engine.fs, &output).remove_durably()?;
            }
        }
        self.remove()
    }

    /// The same for a job that has not begun to write.
    pub fn abandon(&mut self, places: &[PathBuf]) -> Result<()> {
        if self.request.replacement.is_some() {
            let first = &self.first_file();
            let keeper = Keeper::open(self.engine, OwnFile::UpdateUndo, first, &[], true)?;
            // A power cut can take back a file's time and leave its new header, so the bytes decide.
            if let Some(prefix) = &keeper.kept.prefix
                && !has_original(self.engine.fs, first, prefix)?
            {
                let hint = "the model has been changed already, so the update can only be finished";
                return Err(self.conflict(hint));
            }
            keeper.abandon()?;
        }
        self.discard(places)
    }
}

/// Whether the file has this prefix, or would have it without the user's edits.
fn has_original(fs: &dyn FileSystem, file: &Path, prefix: &[u8]) -> Result<bool> {
    if fs.start_of(file, prefix.len() as u64)? == prefix {
        return Ok(true);
    }
    let record = EditRecord::read(fs, &OwnFile::EditUndo.of(file))?;
    Ok(record.is_some_and(|record| *record.original == prefix))
}
