//! The record of an unfinished edit, while one run holds it.

use std::path::Path;

use super::write::Patch;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{
    Access, CommitStep, Evidence, Metadata, NewName, Verified, claim, commit, journal_path,
    own_file,
};
use crate::model::edits::{
    DRAFT_START, EditPaths, EditRecord, PADDING_KEY, SetRecord, StoredRecord, explain_edit,
};
use crate::record::log::{SIGNATURE_LEN, START_LEN};
use crate::storage::{
    IoMode, Lock, LockKind, Sink, Stat, identity, if_exists, is_on_device, write_verified,
};
use crate::{Code, Error, Finding};

pub(crate) struct EditJournal<'a> {
    pub engine: Engine<'a>,
    pub paths: EditPaths,
    pub record: EditRecord,
    _lock: Option<Lock>,
}

impl<'a> EditJournal<'a> {
    /// Makes the record durable. The caller holds the lock on the file that is to be edited.
    pub fn create(engine: Engine<'a>, paths: EditPaths, record: EditRecord) -> Result<Self> {
        let (fs, path) = (engine.fs, &paths.journal);
        // The record has the model's header. It also keeps the model's metadata for a new file.
        let metadata = Metadata::of_replaced(fs, &paths.file)?;
        let lock = own_file(fs, path).create_and(&metadata, |sink| {
            let lock = engine.lock(path, LockKind::Exclusive)?;
            // The signature is synced on its own, so that a torn journal can be shown to be ours.
            write_verified(&*sink, path, 0, DRAFT_START)?;
            write_verified(&*sink, path, START_LEN, &record.encode()[START_LEN as usize..])?;
            write_version(&*sink, path, &record.clone().into())?;
            fs.sync_folder_of(path).map(|()| lock)
        })?;
        Ok(Self { engine, paths, record, _lock: lock })
    }

    /// `None` if no edit has begun. Unless this is a dry run, it removes a journal whose writing was
    /// interrupted.
    pub fn open(engine: Engine<'a>, paths: EditPaths, is_dry_run: bool) -> Result<Option<Self>> {
        let (fs, path) = (engine.fs, &paths.journal);
        let lock = engine.lock(path, LockKind::Exclusive)?;
        let Some(stored) = StoredRecord::read(fs, path).or_cannot("read", path)? else {
            return Ok(None);
        };
        if let Some(fault) = stored.fault_of_journal(&paths) {
            return Err(fault.into());
        }
        match stored {
            StoredRecord::Whole(record) => {
                if !is_dry_run {
                    // After a kill, the journal may so far be only in the cache.
                    let sink = own_file(fs, path).open(IoMode::Buffered)?;
                    sink.sync().or_cannot("sync", path)?;
                    if !is_on_device(&*sink, record.start()) {
                        write_version(&*sink, path, &record)?;
                    }
                    engine.fs.sync_folder_of(path)?;
                }
                return Ok(Some(Self { engine, paths, record: record.first, _lock: lock }));
            }
            StoredRecord::Draft => {}
            _ => return Err(Finding::in_the_way(path).hint("move it away").into()),
        }
        check_edit_has_not_begun(engine, &paths)?;
        if !is_dry_run {
            // A run that is still writing its journal holds this lock.
            let _file_lock = engine.lock(&paths.file, LockKind::Exclusive)?;
            own_file(fs, path).remove()?;
        }
        Ok(None)
    }

    /// Ends an edit whose file is durably as the record says it will be.
    pub fn commit(self) -> Result<()> {
        self.become_undo_file().map_err(|error| error.and([self.explain().into_warning()]))
    }

    fn become_undo_file(&self) -> Result<()> {
        let (fs, EditPaths { journal, undo, .. }) = (self.engine.fs, &self.paths);
        if !self.record.restores_original() {
            if !self.may_replace_undo_file()? {
                return Err(Finding::in_the_way(undo).hint("move it away").into());
            }
            own_file(fs, journal).rename_over(&own_file(fs, undo))?;
            return self.engine.fs.sync_folder_of(undo);
        }
        if self.may_replace_undo_file()? {
            own_file(fs, undo).remove_durably()?;
        }
        own_file(fs, journal).remove_durably()
    }

    /// Whether this is an undo that has begun its commit. The edited header must then not come back
    /// without a new record, because the journal has the only copy of the original one.
    pub fn has_removed_undo_file(&self) -> Result<bool> {
        let exists = self.engine.fs.exists(&self.paths.undo)?;
        Ok(self.record.restores_original() && !exists && !self.may_go_back_without_undo_file())
    }

    /// An update of a file that was never edited has had no undo file to remove.
    fn may_go_back_without_undo_file(&self) -> bool {
        let before = self.record.header_of(&self.record.before);
        self.record.flags.are_of_update()
            && before.is_some_and(|header| header.get(PADDING_KEY).is_none())
    }

    /// Whether a job has finished the new file of this edit.
    pub fn has_output(&self) -> Result<bool> {
        self.engine.fs.exists(&self.paths.output)
    }

    /// Ends an edit whose file is durably as it was before.
    pub fn discard(self) -> Result<()> {
        own_file(self.engine.fs, &self.paths.journal).remove_durably()
    }

    /// Adds to an error how to finish or undo the edit, which stays as it is.
    pub fn leave(&self, error: Error) -> Error {
        if error.problems().iter().any(|problem| problem.code == Code::UnfinishedJob) {
            return error;
        }
        error.and([self.explain().into_warning()])
    }

    pub fn explain(&self) -> Finding {
        let Self { paths, record, .. } = self;
        explain_edit(
            self.engine.fs,
            &paths.file,
            &record.flags,
            &record.changes_since(&record.before),
            None,
        )
    }

    pub fn patch(&self) -> Patch<'_> {
        let EditPaths { file, journal, .. } = &self.paths;
        Patch { engine: self.engine, file, journal, record: &self.record }
    }

    /// A job has written and verified the output. `cloned_from` is the old file as it was before
    /// that job, if the output shares its blocks. Otherwise the job has deleted the old file.
    pub fn replace_file(&self, cloned_from: Option<&Stat>) -> Result<()> {
        let (fs, EditPaths { file, journal, output, .. }) = (self.engine.fs, &self.paths);
        let samples = SampledVersion(self.patch().is_version(output, &self.record.after)?);
        let verified = Verified::by(&samples).map_err(|_| self.patch().not_our_file(output))?;
        let new_file = own_file(fs, output);
        let sink = new_file.open(IoMode::Buffered)?;
        Metadata::of_replaced(fs, journal)?.give_to(&*sink, output)?;
        sink.sync().or_cannot("sync", output)?;
        drop(sink);
        let _lock = self.engine.lock(file, LockKind::Exclusive)?;
        let name = claim(fs, file, Access::Delete)?;
        let new_name = NewName { file: new_file.into(), name, replaces: cloned_from.is_some() };
        commit(&verified, &[new_name], |step| match (step, cloned_from) {
            (CommitStep::BeforeRename(_), Some(before)) => {
                identity::check_unchanged(fs, file, before)
            }
            _ => Ok(()),
        })
    }

    /// An earlier run may have renamed or removed a file, and then been killed.
    pub fn sync_names(&self) -> Result<()> {
        self.engine.fs.sync_folder_of(&self.paths.file)
    }

    /// An undo file may be replaced or removed only if this record has the same original. An update
    /// brings a new original, and replaces the undo file that was current when it began.
    fn may_replace_undo_file(&self) -> Result<bool> {
        let undo = &self.paths.undo;
        Ok(match StoredRecord::read(self.engine.fs, undo).or_cannot("read", undo)? {
            None => true,
            Some(StoredRecord::Whole(old)) if old.first.original == self.record.original => true,
            Some(StoredRecord::Whole(old)) => {
                let old = old.first;
                let before = self.record.bytes_of(&self.record.before);
                let was_current = old.bytes_of(&old.after) == before || old.original == before;
                self.record.flags.are_of_update() && was_current
            }
            Some(_) => false,
        })
    }
}

/// Turns a draft that is complete into a journal.
fn write_version(sink: &dyn Sink, journal: &Path, record: &SetRecord) -> Result<()> {
    write_verified(sink, journal, SIGNATURE_LEN as u64, &record.start()[SIGNATURE_LEN..])
}

/// An edit touches nothing until its journal is whole. So a draft beside a file that has been
/// touched was a whole journal once, and must be kept.
fn check_edit_has_not_begun(Engine { fs, .. }: Engine<'_>, paths: &EditPaths) -> Result<()> {
    let start =
        if_exists(fs.read_start(&paths.file, MAGIC.len() as u64)).or_cannot("read", &paths.file)?;
    let has_magic = start.is_some_and(|start| start == MAGIC);
    let has_job = fs.stat_link(&journal_path(&paths.output)).is_ok();
    if has_magic && !has_job {
        return Ok(());
    }
    Err(StoredRecord::Broken.fault_of_journal(paths).expect("a broken journal is a fault").into())
}

/// Whether a new file, which its job has verified, still has the header and the samples of the record.
struct SampledVersion(bool);

impl Evidence for SampledVersion {
    fn allows_commit(&self) -> bool {
        self.0
    }

    fn allows_release(&self) -> bool {
        false
    }
}
