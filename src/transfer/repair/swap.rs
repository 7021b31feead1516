//! Gives verified new files their names, and deletes the old files that they make unnecessary.

use std::path::Path;

use super::journal::RepairJournal;
use super::record::Record;
use super::work_file::WorkFile;
use crate::error::{IoContext, Result};
use crate::model::{InputFile, check_unchanged};
use crate::storage::{IoMode, LockKind, Open, Permissions};
use crate::transfer::engine::Engine;

pub(crate) struct Swap<'a> {
    pub engine: Engine<'a>,
    /// Those with a destination are renamed. All must have been verified on the disk in this run.
    pub files: &'a [WorkFile],
    /// Each of these is replaced by the new file of its name, or else deleted.
    pub old_files: &'a [InputFile],
    pub permissions: Option<Permissions>,
}

impl Swap<'_> {
    /// `done` learns each name that gets a new file.
    pub fn run(&self, journal: &mut RepairJournal<'_>, mut done: impl FnMut(&Path)) -> Result<()> {
        let Self { engine, old_files, .. } = *self;
        let fs = engine.fs;
        let mut renames: Vec<_> = self
            .files
            .iter()
            .filter_map(|file| Some((file, file.destination.as_deref()?)))
            .collect();
        let is_taken = |path: &Path| old_files.iter().any(|old| old.path == path);
        let is_replaced = |old: &&InputFile| renames.iter().any(|(_, name)| *name == old.path);
        let unnecessary: Vec<_> = old_files.iter().filter(|old| !is_replaced(old)).collect();
        for &(file, destination) in renames.iter().filter(|(file, _)| file.is_new) {
            self.give_attributes(&file.path, Some(destination).filter(|path| is_taken(path)))?;
        }
        for old in old_files {
            // A merge may be reading the file. The locks are not kept, since a set can have more
            // files than a process may open.
            engine.lock(&old.path, LockKind::Exclusive)?;
        }
        check_unchanged(fs, old_files)?;
        if journal.request.replacement.is_some() && !journal.is_committed {
            journal.append(Record::Commit)?;
        }
        journal.sync()?;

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

    fn give_attributes(&self, path: &Path, replaced: Option<&Path>) -> Result<()> {
        let fs = self.engine.fs;
        let sink = fs.open_sink(path, Open::Update, IoMode::Buffered).or_cannot("open", path)?;
        if let Some(permissions) = self.permissions {
            sink.set_permissions(permissions).or_cannot("set the permissions of", path)?;
        }
        if let Some(old) = replaced {
            fs.copy_attributes(old, path).or_cannot("set the attributes of", path)?;
        }
        sink.sync().or_cannot("sync", path)
    }
}
