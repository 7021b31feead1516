//! A download only adds bytes. These checks stop it at a local file that has any other bytes than the
//! published one, as early as that can be seen.

use std::path::Path;

use super::diagnose::Restoration;
use super::fetcher::not_a_copy;
use super::files::{agrees_by, in_the_way};
use super::work_file::WorkFile;
use super::writes::Writes;
use crate::Error;
use crate::display::Size;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::storage::{FileSystem, IoMode};

impl Restoration<'_, '_> {
    /// What names, lengths and headers show.
    pub(super) fn check_forms_agree(&self) -> Result<()> {
        let fs = self.fetcher.engine.fs;
        let mut problems = Vec::new();
        for old in self.old_files.iter().filter(|old| old.stat.len > 0) {
            problems.push(self.disagreement(&old.path, "it is not a GGUF file".into()));
        }
        for file in &self.files {
            let (path, len) = (file.target.path, file.target.len);
            if fs.exists(path)? && fs.target(path)?.is_none() {
                // This link leads to nothing, and it may lead out of the folder.
                return Err(in_the_way(path));
            } else if file.is_new || self.is_being_written(file)? {
                continue;
            } else if file.len() > len {
                let reason = format!("it has {}, and not {}", Size(file.len()), Size(len));
                problems.push(self.disagreement(path, reason));
            } else if file.has_damaged_header && has_other_header(fs, file)? {
                problems.push(self.disagreement(path, "it has another header".into()));
            }
        }
        Error::unless_empty(problems.into_iter().flat_map(Error::into_problems).collect())
    }

    /// A file that fails its checksum although it lacks nothing is not compared with the source,
    /// because a download could do nothing about what that finds.
    pub(super) fn check_checksums_agree(&self) -> Result<()> {
        let failed = self.in_doubt.and(&self.published_bytes(|file| file.checksum.is_some()));
        let has_failed = |file: &&WorkFile<'_>| {
            !file.is_new && file.has_right_form() && !file.target.bytes().and(&failed).is_empty()
        };
        match self.files.iter().find(has_failed) {
            Some(file) => Err(self.disagreement(&file.path, "it has another SHA-256".into())),
            None => Ok(()),
        }
    }

    pub(super) fn check_has_no_losses(&self, writes: &Writes) -> Result<()> {
        for (&index, losses) in &writes.losses {
            let file = &self.files[index];
            if !losses.data().is_empty() && !self.is_being_written(file)? {
                return Err(self.disagreement(&file.path, "some of its data differs".into()));
            }
        }
        Ok(())
    }

    /// Whether an earlier run has verified the file, and was interrupted while it added the missing
    /// bytes. Wrong bytes are then from a torn write. That run hid the magic before any other write.
    fn is_being_written(&self, file: &WorkFile<'_>) -> Result<bool> {
        let first = &self.files[file.target.first_of_shard];
        if !self.journal.is_committed || first.is_new {
            return Ok(false);
        }
        Ok(self.fetcher.engine.fs.start_of(&first.path, MAGIC.len() as u64)? != MAGIC)
    }

    fn disagreement(&self, path: &Path, reason: String) -> Error {
        not_a_copy(path, self.fetcher.source.model, reason).into()
    }
}

/// Zeros do not count, because a downloader may not have reached that part of the header yet.
fn has_other_header(fs: &dyn FileSystem, file: &WorkFile<'_>) -> Result<bool> {
    let (path, prefix) = (&file.path, file.target.prefix);
    let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
    let agree = |ours: &[u8], theirs: &[u8]| {
        ours.iter().zip(theirs).all(|(&ours, &theirs)| ours == 0 || ours == theirs)
    };
    Ok(!agrees_by(&*source, prefix, 0, agree).or_cannot("read", path)?)
}
