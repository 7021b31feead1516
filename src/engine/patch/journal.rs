//! The record of an unfinished edit, while one run holds it.

use std::path::{Path, PathBuf};

use super::write::Patch;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{Metadata, journal_path, own_file};
use crate::model::edits::{
    DRAFT_START, EditPaths, LaterShard, PADDING_KEY, SetRecord, StoredRecord,
};
use crate::record::log::{SIGNATURE_LEN, START_LEN};
use crate::storage::{IoMode, Lock, LockKind, Sink, if_exists, is_on_device, write_verified};
use crate::{Code, Error, Finding};

pub(crate) struct EditJournal<'a> {
    pub engine: Engine<'a>,
    /// Those of the model's first file.
    pub paths: EditPaths,
    pub record: SetRecord,
    /// One for each later shard of the record.
    later_files: Vec<PathBuf>,
    _lock: Option<Lock>,
}

impl<'a> EditJournal<'a> {
    fn new(engine: Engine<'a>, paths: EditPaths, record: SetRecord, lock: Option<Lock>) -> Self {
        let later_files =
            record.later.iter().map(|it| paths.file.with_file_name(&it.name)).collect();
        Self { engine, paths, record, later_files, _lock: lock }
    }

    /// Makes the record durable. The caller holds the lock on the model's first file.
    pub fn create(engine: Engine<'a>, paths: EditPaths, record: SetRecord) -> Result<Self> {
        let (fs, path) = (engine.fs, &paths.journal);
        // The record has the model's header. It also keeps the model's metadata for a new file.
        let metadata = Metadata::of_replaced(fs, &paths.file)?;
        let lock = own_file(fs, path).create_and(&metadata, |sink| {
            let lock = engine.lock(path, LockKind::Exclusive)?;
            // The signature is synced on its own, so that a torn journal can be shown to be ours.
            write_verified(&*sink, path, 0, DRAFT_START)?;
            write_verified(&*sink, path, START_LEN, &record.encode()[START_LEN as usize..])?;
            write_version(&*sink, path, &record)?;
            fs.sync_folder_of(path).map(|()| lock)
        })?;
        Ok(Self::new(engine, paths, record, lock))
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
                return Ok(Some(Self::new(engine, paths, *record, lock)));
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

    /// Ends an edit whose files are durably as the record says they will be.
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
        let before = self.record.first.header_of(&self.record.first.before);
        self.record.first.flags.are_of_update()
            && before.is_some_and(|header| header.get(PADDING_KEY).is_none())
    }

    /// Ends an edit whose files are durably as they were before.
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
        self.record.explain(self.engine.fs, &self.paths.file)
    }

    /// The first file, which this edit may leave as it is.
    pub fn first(&self) -> Patch<'_> {
        let EditPaths { file, journal, .. } = &self.paths;
        Patch { engine: self.engine, file, journal, record: &self.record.first }
    }

    /// The later shards that this edit changes.
    pub fn later(&self) -> Vec<Patch<'_>> {
        let shards = self.record.later.iter().zip(&self.later_files);
        let all = shards.map(|(shard, file)| Patch { file, record: &shard.record, ..self.first() });
        all.filter(|patch| patch.record.changes_file()).collect()
    }

    /// An undo file may be replaced or removed only if this record has the same originals. An update
    /// brings a new original of the first file, and replaces the undo file that was current when it began.
    fn may_replace_undo_file(&self) -> Result<bool> {
        let (undo, new) = (&self.paths.undo, &self.record.first);
        let old = match StoredRecord::read(self.engine.fs, undo).or_cannot("read", undo)? {
            None => return Ok(true),
            Some(StoredRecord::Whole(old)) => old,
            Some(_) => return Ok(false),
        };
        let is_kept = |shard: &LaterShard| {
            let new = self.record.record_of(shard.index);
            shard.record.restores_original()
                || new.is_some_and(|new| new.original == shard.record.original)
        };
        if !old.later.iter().all(is_kept) {
            return Ok(false);
        }
        let old = &old.first;
        if old.original == new.original {
            return Ok(true);
        }
        let before = new.bytes_of(&new.before);
        let was_current = old.bytes_of(&old.after) == before || old.original == before;
        Ok(new.flags.are_of_update() && was_current)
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
