//! What a repair and an update share: their journal, their report, and how they end.

use std::path::{Path, PathBuf};

use super::options::{FileRepair, RepairReport};
use super::source::OpenSource;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::model::repairs::{REPAIR_JOURNAL_SUFFIX, repair_journal_of, repair_output_of};
use crate::model::{REPAIR_MARK, adapt_to_stored_copy};
use crate::ops::journal_names::file_with_journal;
use crate::ops::report::Outcome;
use crate::plan::Ranges;
use crate::progress::{Event, Observer};
use crate::storage::{FileSystem, Overlay, for_a_shell, if_exists};
use crate::transfer::repair::{
    Context, Evidence, RepairJournal, RepairRequest, Restoration, behind_links,
};
use crate::transfer::{Engine, Tuning};
use crate::{Code, Error, Failure, Finding};

pub(super) struct Job<'a> {
    pub engine: Engine<'a>,
    pub overlay: &'a Overlay<'a>,
    pub dry_run: bool,
    pub force: bool,
    pub report: RepairReport,
}

pub(super) fn run_job(
    (fs, observer, tuning): (&dyn FileSystem, &dyn Observer, Tuning),
    dry_run: bool,
    steps: impl FnOnce(&mut Job<'_>) -> Result<()>,
) -> std::result::Result<RepairReport, Failure<RepairReport>> {
    let overlay = &Overlay::new(fs, observer);
    let engine = Engine { fs: overlay, observer, tuning };
    let mut job = Job { engine, overlay, dry_run, force: false, report: RepairReport::default() };
    let outcome = steps(&mut job);
    let mut report = job.report;
    report.fetched_bytes = report.fetched_bytes.max(overlay.bytes_fetched());
    match outcome {
        Ok(()) => Ok(report),
        Err(error) => {
            let error = error.map(|problem| adapt_to_stored_copy(overlay, problem));
            Err(Failure { error, report: Box::new(report) })
        }
    }
}

/// The command that began the job of this journal.
fn command_of(journal: &RepairJournal<'_>) -> (&'static str, String) {
    let verb = if journal.request.replacement.is_some() { "update" } else { "repair" };
    (verb, format!("gguf {verb} {}", for_a_shell(&journal.path.with_extension(""))))
}

pub(super) fn explain(journal: &RepairJournal<'_>) -> Finding {
    let (verb, command) = command_of(journal);
    let message =
        format!("the {verb} of {} is unfinished", Escaped::path(&journal.path.with_extension("")));
    let finding = Finding::error(Code::UnfinishedJob, message)
        .in_file(&journal.path)
        .detail("what it has fetched is kept")
        .command(
            "to finish:",
            &format!("{command} --from {}", for_a_shell(&journal.request.source)),
        );
    if journal.is_committed {
        finding
    } else {
        finding.command("to give up:", &format!("{command} --abort"))
    }
}

impl<'a> Job<'a> {
    pub fn warn(&mut self, warnings: impl IntoIterator<Item = Finding>) {
        for warning in warnings.into_iter().map(Finding::into_warning) {
            self.engine.observer.on_event(Event::Warning(&warning));
            self.report.warnings.push(warning);
        }
    }

    /// The journal of an interrupted run of this verb.
    pub fn find_journal(
        &mut self,
        model: &[PathBuf],
        is_update: bool,
    ) -> Result<Option<RepairJournal<'a>>> {
        let file =
            file_with_journal(self.engine.fs, model, REPAIR_JOURNAL_SUFFIX, "repair or update")?;
        let Some(file) = file else { return Ok(None) };
        let journal = RepairJournal::open(self.engine, &repair_journal_of(&file), self.dry_run)?;
        if let Some(other) =
            journal.as_ref().filter(|j| j.request.replacement.is_some() != is_update)
        {
            return Err(conflict(other));
        }
        self.report.resumed = journal.is_some();
        Ok(journal)
    }

    pub fn note_source(&mut self, source: &OpenSource) {
        let model = &source.model;
        self.report.source = Some(model.label.clone());
        self.report.commit = source.commit.clone();
        self.report.source_bytes = model.files.iter().map(|file| file.stat.len).sum();
        self.warn(source.warnings.iter().cloned());
        if self.is_costly(source) {
            self.engine.tuning = self.engine.tuning.for_download();
        }
    }

    pub fn is_costly(&self, source: &OpenSource) -> bool {
        let files = &source.model.files;
        source.model.has_costly_reads()
            && files.iter().any(|file| self.overlay.stored_copy(&file.path).is_none())
    }

    /// Goes on with the earlier journal if that is for the same work, and otherwise starts again.
    /// `places` are the files that the earlier run may have made outputs for.
    pub fn choose_journal(
        &mut self,
        earlier: Option<RepairJournal<'a>>,
        request: RepairRequest,
        places: &[PathBuf],
    ) -> Result<RepairJournal<'a>> {
        let Some(mut journal) = earlier else {
            return Ok(RepairJournal::new(self.engine, repair_journal_of(&places[0]), request));
        };
        let old = &journal.request;
        if (old.identity, &old.replacement) == (request.identity, &request.replacement) {
            if !self.dry_run {
                // This frees the space of any torn records.
                journal.begin()?;
            }
            return Ok(journal);
        }
        let is_other_source = old.identity != request.identity && old.source != request.source;
        // A repair checks that any source is the same model. An update past its commit cannot.
        let may_switch = journal.is_committed && (request.replacement.is_none() || self.force);
        if self.dry_run || is_other_source && !may_switch {
            return Err(conflict(&journal));
        }
        let predicate = "is from a run with another version of the files, so it is not trusted";
        self.warn([Finding::about(&journal.path, Code::InputChanged, predicate)]);
        // A job that cannot be given up any more must be able to end with whatever source is left.
        if journal.is_committed {
            journal.forget_all()?;
            return Ok(journal);
        }
        self.discard(&mut journal, places)?;
        Ok(RepairJournal::new(self.engine, repair_journal_of(&places[0]), request))
    }

    /// Removes the journal, and the new files that were to take these places.
    pub fn discard(&self, journal: &mut RepairJournal<'_>, places: &[PathBuf]) -> Result<()> {
        let fs = self.engine.fs;
        for place in places.iter().filter(|_| journal.exists()) {
            let output = repair_output_of(&behind_links(fs, place));
            if if_exists(fs.remove(&output)).or_cannot("remove", &output)?.is_some()
                || journal.is_resumed
            {
                self.engine.sync_folder_of(&output)?;
            }
        }
        journal.remove()
    }

    fn has_begun_to_write(&self, journal: &RepairJournal<'_>, places: &[PathBuf]) -> bool {
        let is_marked =
            |path: &PathBuf| match self.engine.fs.read_start(path, REPAIR_MARK.len() as u64) {
                Ok(start) => start == REPAIR_MARK,
                Err(error) => error.kind() != std::io::ErrorKind::NotFound,
            };
        journal.is_committed || places.iter().any(is_marked)
    }

    pub fn abort(&mut self, journal: Option<RepairJournal<'_>>, places: &[PathBuf]) -> Result<()> {
        let Some(mut journal) = journal else {
            self.report.outcome = Outcome::NothingToUndo;
            return Ok(());
        };
        if self.has_begun_to_write(&journal, places) {
            let hint = "it has begun to write the verified bytes, so it can only be finished";
            return Err(explain(&journal).into_conflict().hint(hint).into());
        }
        if self.dry_run {
            self.report.outcome = Outcome::WouldUndo;
            return Ok(());
        }
        self.discard(&mut journal, places)?;
        self.report.outcome = Outcome::Undone;
        Ok(())
    }

    /// Keeps the journal after a failure only if a later run can use it.
    pub fn give_up(
        &self,
        journal: &mut RepairJournal<'_>,
        places: &[PathBuf],
        error: Error,
    ) -> Error {
        if !journal.exists() || self.dry_run {
            return error;
        }
        let is_other_model = error.code() == Code::ModelsDiffer && !journal.is_resumed;
        let is_useless = is_other_model
            || !journal.has_fetched_data() && !journal.is_resumed
            || error.code().exit_status() == 1 && !journal.has_fetched_data();
        if is_useless
            && !self.has_begun_to_write(journal, places)
            && self.discard(journal, places).is_ok()
        {
            return error;
        }
        // A failure to sync only costs a later run some of what was fetched.
        let _ = journal.sync();
        error.and([explain(journal).into_warning()])
    }

    /// Lists the files in which `diagnose` has found a fault.
    pub fn note_diagnosis(&mut self, work: &Restoration<'_, '_>) {
        let reusable = work.reusable.held();
        for (target, file) in work.plan.targets.iter().zip(&work.files) {
            let (whole, present) =
                (target.source_of(0..target.len), target.source_of(0..file.len()));
            let is_old = !file.is_new;
            let entry = FileRepair {
                path: target.path.clone(),
                is_new: file.destination.is_some(),
                is_not_gguf: false,
                has_wrong_header: is_old && file.has_damaged_header,
                missing_bytes: if is_old { target.len.saturating_sub(file.len()) } else { 0 },
                extra_bytes: file.len().saturating_sub(target.len),
                damaged_bytes: present.and(&work.needed).bytes(),
                is_in_doubt: !whole.and(&work.in_doubt).is_empty(),
                reused_bytes: whole.and(&reusable).bytes(),
                unfinished_download: None,
                fetched_bytes: whole.and(&work.needed).bytes(),
            };
            let is_waiting = file.is_marked || !whole.and(&work.journal.held()).is_empty();
            // A file that an update keeps has all its bytes from the old version, and no fault.
            let (path, reused_bytes) = (target.path.clone(), entry.reused_bytes);
            if is_waiting || entry != (FileRepair { path, reused_bytes, ..FileRepair::default() }) {
                self.report.files.push(entry);
            }
        }
        self.report.needed_bytes = work.needed.bytes();
        self.report.doubtful_bytes += work.in_doubt.bytes();
    }

    /// Replaces the guesses of the diagnosis with what was really wrong.
    pub fn apply(&mut self, work: &mut Restoration<'_, '_>) -> Result<()> {
        let mut written = Vec::new();
        work.apply(|index, wrong_bytes| written.push((index, wrong_bytes)))?;
        let (guesses, read) = (std::mem::take(&mut self.report.files), work.context.read_so_far());
        for (index, damaged_bytes) in written {
            let (target, file) = (&work.plan.targets[index], &work.files[index]);
            let guess =
                guesses.iter().find(|guess| guess.path == target.path).cloned().unwrap_or_default();
            self.report.files.push(FileRepair {
                path: target.path.clone(),
                damaged_bytes: if file.is_new { 0 } else { damaged_bytes },
                is_in_doubt: false,
                fetched_bytes: target.source_of(0..target.len).and(&read).bytes(),
                ..guess
            });
            if file.destination.is_none() {
                self.report.changed.push(target.path.clone());
            }
        }
        Ok(())
    }

    pub fn note_evidence(&mut self, evidence: impl IntoIterator<Item = Evidence>) {
        for each in evidence {
            self.report.matched_files += usize::from(each == Evidence::Checksum);
            self.report.compared_files += usize::from(each == Evidence::Comparison);
        }
    }

    pub fn note_fetched(&mut self, context: &Context<'_>) {
        let read: Ranges = context.read_so_far().or(&context.source.headers());
        // For a download, the count of the connection is used, which has the bytes fetched ahead too.
        if !context.source.model.has_costly_reads() {
            self.report.fetched_bytes = read.bytes();
        }
    }
}

fn conflict(journal: &RepairJournal<'_>) -> Error {
    let hint = format!("finish or give up that {} first", command_of(journal).0);
    explain(journal).into_conflict().hint(hint).into()
}

pub(super) fn no_source(model: &Path) -> Error {
    Finding::about(model, Code::Usage, "has no record of where it was downloaded from")
        .hint("give the source with --from, such as --from hf://USER/REPO")
        .into()
}
