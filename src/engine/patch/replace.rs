//! The end of an edit that has written a new file: that file takes the name of the old one.

use std::path::Path;

use super::journal::EditJournal;
use crate::error::{IoContext, Result};
use crate::job::Metadata;
use crate::model::edits::{EditPaths, Prefix, samples_match};
use crate::storage::{IoMode, LockKind, Open, Stat, identity};

impl EditJournal<'_> {
    /// Whether the file has this prefix, and the record's data as far as the samples show.
    pub fn is_version(&self, path: &Path, prefix: &Prefix) -> Result<bool> {
        Ok(self.file_is(path, prefix)?
            && samples_match(self.engine.fs, path, &self.record.samples, |at| prefix.len() + at)?)
    }

    /// A job has written and verified the output. `cloned_from` is the old file as it was before
    /// that job, if the output shares its blocks. Otherwise the job has deleted the old file.
    pub fn replace_file(&self, cloned_from: Option<&Stat>) -> Result<()> {
        let (fs, EditPaths { file, journal, output, .. }) = (self.engine.fs, &self.paths);
        if !self.is_version(output, &self.record.after)? {
            return Err(self.not_our_file(output));
        }
        let sink =
            fs.open_sink(output, Open::Update, IoMode::Buffered).or_cannot("open", output)?;
        Metadata::of_replaced(fs, journal)?.give_to(&*sink, output)?;
        sink.sync().or_cannot("sync", output)?;
        drop(sink);
        let _lock = self.engine.lock(file, LockKind::Exclusive)?;
        if let Some(before) = cloned_from {
            identity::check_unchanged(fs, file, before)?;
        }
        fs.rename(output, file, cloned_from.is_some())
            .or_cannot("rename the edited file to", file)?;
        self.sync_names()
    }

    /// An earlier run may have renamed or removed a file, and then been killed.
    pub fn sync_names(&self) -> Result<()> {
        self.engine.sync_folder_of(&self.paths.file)
    }
}
