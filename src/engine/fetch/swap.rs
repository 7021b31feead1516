//! Gives verified new files their names, and deletes the old files that they make unnecessary.

use std::path::Path;

use super::journal::RepairJournal;
use super::keeper::Keeper;
use super::work_file::WorkFile;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::{Access, Claimant};
use crate::model::{InputFile, check_unchanged};
use crate::record::repair_journal::Record;
use crate::storage::{Lock, LockKind, folder_of};

pub(crate) struct Swap<'a> {
    pub engine: Engine<'a>,
    /// Those with a destination are renamed. All must have been verified on the disk in this run.
    pub files: &'a [WorkFile],
    /// Each of these is replaced by the new file of its name, or else deleted.
    pub old_files: &'a [InputFile],
    pub claimant: &'a Claimant<'a>,
    /// How the old files are claimed.
    pub access: Access,
}

impl Swap<'_> {
    /// Fails unless every old file may be removed. It returns the lock on the first one, which stands
    /// for the set, since a set can have more files than a process may open.
    pub fn claim(&self) -> Result<Option<Lock>> {
        let fs = self.engine.fs;
        let destinations = self.files.iter().filter_map(|file| file.destination.as_deref());
        for destination in destinations {
            self.claimant.check_no_job_needs(destination)?;
        }
        for old in self.old_files {
            fs.check_writable(folder_of(&old.path)).or_cannot("write to", folder_of(&old.path))?;
            self.claimant.claim(&old.path, self.access)?;
        }
        let staying =
            self.files.iter().filter(|file| file.destination.is_none()).map(|file| &file.path);
        let first = staying.chain(self.old_files.iter().map(|old| &old.path)).min();
        first.map_or(Ok(None), |first| self.engine.lock(first, LockKind::Exclusive))
    }

    /// With a `keeper`, the old files get other names, and none is deleted. `done` learns each name
    /// that gets a new file.
    pub fn run(
        &self,
        journal: &mut RepairJournal<'_>,
        keeper: Option<&mut Keeper<'_>>,
        mut done: impl FnMut(&Path),
    ) -> Result<()> {
        if self.old_files.is_empty()
            && self.files.iter().all(|file| file.destination.is_none())
            && !journal.is_resumed
        {
            return Ok(());
        }
        let _lock = self.claim()?;
        let mut old_files = self.old_files;
        check_unchanged(self.engine.fs, old_files)?;
        if journal.request.replacement.is_some() && !journal.is_committed {
            journal.append(Record::Commit)?;
        }
        journal.sync()?;
        if let Some(keeper) = keeper {
            for old in std::mem::take(&mut old_files) {
                keeper.set_aside(&old.path)?;
            }
            for destination in self.files.iter().filter_map(|file| file.destination.as_deref()) {
                keeper.note_added(destination)?;
            }
        }
        let (engine, fs) = (self.engine, self.engine.fs);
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
        let mut rename = |file: &WorkFile, destination: &Path, replaces: bool| {
            fs.rename(&file.path, destination, replaces).or_cannot("write", destination)?;
            done(destination);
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
        for file in self.files.iter().filter(|_| journal.is_resumed) {
            engine.sync_folder_of(file.destination.as_ref().unwrap_or(&file.path))?;
        }
        for old in unnecessary {
            check_unchanged(fs, [old])?;
            fs.remove(&old.path).or_cannot("delete", &old.path)?;
            engine.sync_folder_of(&old.path)?;
        }
        Ok(())
    }
}
