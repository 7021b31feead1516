//! Sees an edit that has its journal through to its end, or back to its start.
//!
//! ```text
//! change the first file, and leave its magic hidden -> change each later shard
//!   -> show the first file's magic -> commit
//! ```
//!
//! No loader takes a set whose first shard has no magic, so none sees old and new names together.
//! The way back has the same order.

use super::editor::Editor;
use super::rewrite;
use crate::engine::{EditJournal, Magic, Patch};
use crate::error::Result;
use crate::job::Writable;
use crate::model::edits::EditMethod;
use crate::ops::report::{Outcome, OutputFile, ReadBack};
use crate::{Code, Error, Finding};

impl<'a> Editor<'a> {
    /// `first` is the model's first file, if it exists.
    pub fn finish(
        &mut self,
        journal: EditJournal<'_>,
        mut first: Option<Writable<'a>>,
    ) -> Result<()> {
        let written = match self.change_files(&journal, &mut first) {
            Ok(written) => written,
            Err(Stop { error, may_go_back: true }) => {
                return Err(self.give_up(journal, &mut first, error));
            }
            Err(Stop { error, .. }) => return Err(journal.leave(error)),
        };

        let mut changed = journal.later();
        if changed.is_empty() || journal.record.first.changes_file() {
            changed.insert(0, journal.first());
        }
        let output = |Patch { file, record, .. }: &Patch<'_>| {
            let tensor_count = record.original_header().map_or(0, |header| header.tensors().len());
            OutputFile::new(file, record.file_len(&record.after), tensor_count as u64)
        };
        let outputs = Vec::from_iter(changed.iter().map(output));
        let method = changed.iter().map(|patch| patch.record.method).max();
        let undo_file = (!journal.record.restores_original()).then(|| journal.paths.undo.clone());
        journal.commit()?;
        drop(first);
        self.report.changed = outputs.iter().map(|output| output.path.clone()).collect();
        self.reporter.report.outputs = outputs;
        self.reporter.report.outcome = self.outcome(Outcome::Written, Outcome::Undone);
        (self.report.method, self.report.undo_file) = (method, undo_file);
        self.report.written_bytes += written;
        Ok(())
    }

    /// Returns how many bytes were written.
    fn change_files(
        &mut self,
        journal: &EditJournal<'_>,
        first: &mut Option<Writable<'a>>,
    ) -> Result<u64, Stop> {
        let (of_first, later) = (journal.first(), journal.later());
        if later.is_empty() {
            return self.change_file(of_first, first, Magic::Shown);
        }
        let mut written = 0;
        if !is_new_download(of_first)? {
            written += self.change_file(of_first, first, Magic::Hidden)?;
        }
        if first.is_none() {
            // The job has made a new file, which needs a claim of its own.
            let file = first.insert(self.claim(of_first.file, of_first.file)?);
            of_first.set_magic(file, Magic::Hidden)?;
        }
        for patch in later {
            if !is_new_download(patch)? {
                let mut file = self.claim_if_there(journal, patch)?;
                written += self.change_file(patch, &mut file, Magic::Shown)?;
            }
        }
        if !is_new_download(of_first)? {
            of_first.set_magic(present(of_first, first)?, Magic::Shown)?;
        }
        Ok(written)
    }

    /// Returns how many bytes were written. If a new file is made, `file` is `None` afterwards.
    fn change_file(
        &mut self,
        patch: Patch<'_>,
        file: &mut Option<Writable<'a>>,
        magic: Magic,
    ) -> Result<u64, Stop> {
        let record = patch.record;
        if record.method.makes_new_file() {
            // The job locks the file itself. The lock on the journal keeps other edits away.
            *file = None;
            return self.rewrite(patch, magic).map_err(|error| Stop {
                error,
                // If the job has left nothing behind, the edit does not either.
                may_go_back: rewrite::is_untouched(patch).unwrap_or(false),
            });
        }
        let file = present(patch, file)?;
        let outcome = match magic {
            Magic::Shown => patch.patch_to(file, &record.after),
            Magic::Hidden => patch.patch_hidden(file, &record.after),
        };
        // A patch that the file system refuses cannot be finished, so the model is made usable again.
        outcome.map_err(|error| Stop {
            may_go_back: error.code() == Code::NoSpace || is_unsupported(&error),
            error,
        })?;
        let volume = self.engine.fs.volume(patch.file);
        let is_past_cache = volume.is_ok_and(|volume| volume.traits.reads_past_cache);
        self.reporter.report.read_back =
            Some(if is_past_cache { ReadBack::PastCache } else { ReadBack::MaybeCached });
        Ok(if record.changes_file() || magic == Magic::Shown { record.after.len() } else { 0 })
    }

    /// Returns how many bytes were written.
    fn rewrite(&mut self, patch: Patch<'_>, magic: Magic) -> Result<u64> {
        let record = patch.record;
        let mut written = match record.method {
            EditMethod::Clone => record.after.len(),
            _ => record.file_len(&record.after),
        };
        if let Some(job) = rewrite::finish(patch, self.options, magic)? {
            written = job.cloning.map_or(written, |cloning| cloning.copied);
            let report = &mut self.reporter.report;
            report.checksums.known += job.checksums.known;
            report.checksums.matched += job.checksums.matched;
            report.checksums.origins.extend(job.checksums.origins);
            report.checksums.origins.dedup();
            (report.scanned, report.read_back) = (job.scanned, job.read_back);
            report.warnings.extend(job.warnings);
        }
        Ok(written)
    }

    /// Gives the files the bytes that they had before this edit. It returns `false` if that takes a
    /// new edit. This one can then still be finished.
    pub fn roll_back(
        &self,
        journal: &EditJournal<'_>,
        first: &mut Option<Writable<'a>>,
    ) -> Result<bool> {
        if journal.has_removed_undo_file()? {
            return Ok(false);
        }
        let (of_first, later) = (journal.first(), journal.later());
        if later.is_empty() {
            return self.roll_back_file(of_first, first);
        }
        // A new first file comes before any other change, so the old one needs no hiding.
        let hides = !of_first.record.method.makes_new_file() && !is_new_download(of_first)?;
        if hides {
            of_first.patch_hidden(present(of_first, first)?, &of_first.record.before)?;
        } else if !is_new_download(of_first)? && !self.roll_back_file(of_first, first)? {
            return Ok(false);
        }
        for patch in later {
            if is_new_download(patch)? {
                continue;
            }
            if !self.roll_back_file(patch, &mut self.claim_if_there(journal, patch)?)? {
                return Ok(false);
            }
        }
        if hides {
            self.roll_back_file(of_first, first)?;
        }
        Ok(true)
    }

    fn roll_back_file(&self, patch: Patch<'_>, file: &mut Option<Writable<'a>>) -> Result<bool> {
        if patch.record.method.makes_new_file() {
            *file = None;
            return rewrite::roll_back(patch, self.options);
        }
        patch.patch_to(present(patch, file)?, &patch.record.before).map(|()| true)
    }

    /// Takes the edit back if that is possible. `error` says why it cannot be finished.
    fn give_up(
        &self,
        journal: EditJournal<'_>,
        first: &mut Option<Writable<'a>>,
        error: Error,
    ) -> Error {
        if !self.roll_back(&journal, first).unwrap_or(false) {
            return journal.leave(error);
        }
        let unfinished = journal.explain().into_warning();
        match journal.discard() {
            Ok(()) => {
                error.map(|problem| problem.detail("the model is as it was before this edit"))
            }
            Err(_) => error.and([unfinished]),
        }
    }

    /// A file is absent for a moment while a new one takes its place.
    pub fn claim_if_there(
        &self,
        journal: &EditJournal<'_>,
        patch: Patch<'_>,
    ) -> Result<Option<Writable<'a>>> {
        if !self.engine.fs.exists(patch.file)? {
            return Ok(None);
        }
        self.claim(&journal.paths.file, patch.file).map(Some)
    }
}

/// Why an edit has stopped.
struct Stop {
    error: Error,
    /// Whether this run should take the edit back, and not leave it unfinished.
    may_go_back: bool,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self { error, may_go_back: false }
    }
}

fn present<'f, 'a>(patch: Patch<'_>, file: &'f Option<Writable<'a>>) -> Result<&'f Writable<'a>> {
    let missing = || Finding::io("open", patch.file, &std::io::ErrorKind::NotFound.into()).into();
    file.as_ref().ok_or_else(missing)
}

/// A user who does not trust a half-edited file may have downloaded it again. It then has none of
/// the headers that this edit leads between.
pub(super) fn is_new_download(patch: Patch<'_>) -> Result<bool> {
    let (record, original) = (patch.record, patch.record.original_prefix());
    Ok(![&record.before, &record.after].contains(&&original)
        && !rewrite::has_job(patch)?
        && patch.is_version(patch.file, &original)?)
}

/// Whether the file system cannot shift this file, although it can shift others. ext4 has such files
/// if it was converted from ext3.
pub(super) fn is_unsupported(error: &Error) -> bool {
    let cause = error.principal().io_cause.as_ref();
    cause.is_some_and(|cause| cause.error().kind() == std::io::ErrorKind::Unsupported)
}
