//! Gives the new file of an edit the name of the old one.

use std::path::Path;

use super::write::Patch;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{
    Access, CommitStep, Evidence, Metadata, NewName, Verified, Writable, claim, commit, own_file,
};
use crate::model::edits::EditPaths;
use crate::storage::{IoMode, LockKind, Stat, identity};

/// How a file is left once it has its new header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Magic {
    Shown,
    /// This is for the first shard of a set, while the others still have to change.
    Hidden,
}

impl Patch<'_> {
    pub fn paths(&self) -> EditPaths {
        EditPaths::of(self.file)
    }

    /// Whether a job has finished the new file of this edit.
    pub fn has_output(&self) -> Result<bool> {
        self.engine.fs.exists(&self.paths().output)
    }

    /// Whether the file at `path` starts like a model.
    pub fn has_magic(&self, path: &Path) -> Result<bool> {
        Ok(self.engine.fs.start_of(path, MAGIC.len() as u64)? == MAGIC)
    }

    /// Shows or hides the magic of a file that has the new header: the edited file, or the output.
    pub fn set_magic(&self, file: &Writable<'_>, magic: Magic) -> Result<()> {
        let record = &self.record.staying_at(&self.record.after);
        let patch = Patch { file: file.path(), record, ..*self };
        match magic {
            Magic::Shown => patch.patch_to(file, &record.after),
            Magic::Hidden => patch.patch_hidden(file, &record.after),
        }
    }

    /// A job has written and verified the output. `cloned_from` is the old file as it was before
    /// that job, if the output shares its blocks. Otherwise the job has deleted the old file.
    pub fn replace_file(&self, cloned_from: Option<&Stat>, magic: Magic) -> Result<()> {
        let (fs, EditPaths { file, journal, output, .. }) = (self.engine.fs, &self.paths());
        let samples = SampledVersion(self.is_version(output, &self.record.after)?);
        let verified = Verified::by(&samples).map_err(|_| self.not_our_file(output))?;
        let new_file = own_file(fs, output);
        if magic == Magic::Hidden {
            self.set_magic(&new_file, magic)?;
        }
        // The journal has the metadata of the first file. A later shard keeps what the job gave it.
        if journal == self.journal {
            let sink = new_file.open(IoMode::Buffered)?;
            Metadata::of_replaced(fs, journal)?.give_to(&*sink, output)?;
            sink.sync().or_cannot("sync", output)?;
        }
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
        self.engine.fs.sync_folder_of(self.file)
    }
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
