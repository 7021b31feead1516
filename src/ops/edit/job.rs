//! Sees a journaled edit through to its end, or takes it back.

use std::path::Path;

use super::options::{EditOptions, EditReport};
use super::rewrite;
use crate::engine::{EditJournal, Engine, check_editable};
use crate::error::Result;
use crate::job::Claimant;
use crate::job::journal::journal_path;
use crate::model::edits::{EditMethod, EditPaths};
use crate::ops::report::{Outcome, OutputFile, ReadBack};
use crate::ops::write::Reporter;
use crate::record::OwnFile;
use crate::storage::Lock;
use crate::{Code, Error, Finding};

/// One run of an edit in place.
pub(super) struct Editor<'a> {
    pub engine: Engine<'a>,
    pub options: &'a EditOptions,
    /// This has the part of the report that every verb which writes has.
    pub reporter: Reporter<'a>,
    pub report: EditReport,
}

impl<'a> Editor<'a> {
    /// The jobs near `file`, other than this edit and the update that it may be a step of.
    pub fn claimant(&self, file: &Path) -> Result<Claimant<'a>> {
        let EditPaths { journal, output, .. } = EditPaths::of(file);
        let mut own = vec![journal, journal_path(&output)];
        if self.options.new_original.is_some() {
            own.extend([OwnFile::RepairJournal.of(file), OwnFile::UndoJournal.of(file)]);
        }
        Claimant::near(self.engine.fs, &[file.into()], &own)
    }

    /// Locks the file if it may be edited, and gives a warning if its use cannot be ruled out.
    pub fn claim(&self, file: &Path) -> Result<(Option<Lock>, Option<Finding>)> {
        check_editable(self.engine.fs, &self.claimant(file)?, file)
    }

    /// `lock` is the one on the file that is edited.
    pub fn finish(&mut self, journal: EditJournal<'_>, lock: Option<Lock>) -> Result<()> {
        let record = &journal.record;
        let mut written = record.after.len();
        if record.method.makes_new_file() {
            // The job takes this lock itself. The lock on the journal keeps other edits away.
            drop(lock);
            match rewrite::finish(&journal, self.options) {
                Ok(job) => {
                    if record.method != EditMethod::Clone {
                        written = record.file_len(&record.after);
                    }
                    if let Some(job) = job {
                        written = job.cloning.map_or(written, |cloning| cloning.copied);
                        let report = &mut self.reporter.report;
                        (report.checksums, report.scanned, report.read_back) =
                            (job.checksums, job.scanned, job.read_back);
                        report.warnings.extend(job.warnings);
                    }
                }
                Err(error) => return Err(give_up_rewrite(journal, error)),
            }
        } else if let Err(error) = journal.patch_to(&record.after) {
            return Err(give_up_patch(journal, error));
        } else {
            let volume = self.engine.fs.volume(&journal.paths.file);
            let is_past_cache = volume.is_ok_and(|volume| volume.traits.reads_past_cache);
            self.reporter.report.read_back =
                Some(if is_past_cache { ReadBack::PastCache } else { ReadBack::MaybeCached });
        }

        let (paths, is_original) = (journal.paths.clone(), record.restores_original());
        let tensor_count =
            record.header_of(&record.after).map_or(0, |header| header.tensors().len() as u64);
        let output = OutputFile::new(&paths.file, record.file_len(&record.after), tensor_count);
        let (method, unfinished) = (record.method, journal.explain().into_warning());
        journal.commit().map_err(|error| error.and([unfinished]))?;
        self.reporter.report.outputs = vec![output];
        self.reporter.report.outcome = self.outcome(Outcome::Written, Outcome::Undone);
        self.report.method = Some(method);
        self.report.written_bytes += written;
        self.report.undo_file = (!is_original).then_some(paths.undo);
        self.report.changed = vec![paths.file];
        Ok(())
    }

    /// Gives the file the bytes that it had before this edit. It returns `false`, and changes
    /// nothing, if that takes a new edit.
    pub fn roll_back(
        &mut self,
        journal: &EditJournal<'_>,
        lock: &mut Option<Lock>,
    ) -> Result<bool> {
        if journal.has_removed_undo_file()? {
            return Ok(false);
        }
        let outcome = if journal.record.method.makes_new_file() {
            *lock = None;
            rewrite::roll_back(journal, self.options)
        } else {
            journal.patch_to(&journal.record.before).map(|()| true)
        };
        outcome.map_err(|error| journal.leave(error))
    }

    pub fn outcome(&self, of_edit: Outcome, of_undo: Outcome) -> Outcome {
        if self.options.undo || self.options.write.abort { of_undo } else { of_edit }
    }
}

/// A patch that the file system refuses cannot be finished, so the model is made usable again.
fn give_up_patch(journal: EditJournal<'_>, error: Error) -> Error {
    let is_refused = error.code() == Code::NoSpace || is_unsupported(&error);
    let has_only_original = journal.has_removed_undo_file().unwrap_or(true);
    if !is_refused || has_only_original {
        return journal.leave(error);
    }
    if journal.patch_to(&journal.record.before).is_err() {
        return journal.leave(error);
    }
    discard(journal, error)
}

/// If the job has left nothing behind, the edit does not either.
fn give_up_rewrite(journal: EditJournal<'_>, error: Error) -> Error {
    let EditJournal { paths, record, .. } = &journal;
    let is_untouched = || -> Result<bool> {
        Ok(!journal.has_output()?
            && !rewrite::has_job(&journal)?
            && journal.is_version(&paths.file, &record.before)?)
    };
    if is_untouched().unwrap_or(false) { discard(journal, error) } else { journal.leave(error) }
}

fn discard(journal: EditJournal<'_>, error: Error) -> Error {
    let unfinished = journal.explain().into_warning();
    match journal.discard() {
        Ok(()) => error.map(|problem| problem.detail("the model is as it was before this edit")),
        Err(_) => error.and([unfinished]),
    }
}

/// Whether the file system cannot shift this file, although it can shift others. ext4 has such files
/// if it was converted from ext3.
pub(super) fn is_unsupported(error: &Error) -> bool {
    let cause = error.principal().io_cause.as_ref();
    cause.is_some_and(|cause| cause.error().kind() == std::io::ErrorKind::Unsupported)
}
