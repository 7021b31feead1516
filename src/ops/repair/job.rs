//! What a repair and an update share: their journal, their report, and how they end.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::local::LocalModel;
use super::options::{FileRepair, RepairReport};
use super::source::OpenSource;
use crate::engine::fetch::{
    Context, Evidence, Keeper, RepairJournal, Restoration, Writes, behind_links, is_foreign_output,
};
use crate::engine::{Engine, Tuning};
use crate::error::{IoContext, Result};
use crate::job::{self, Claimant, Metadata, explain_repair, may_have_new_header};
use crate::model::edits::StoredRecord;
use crate::model::{REPAIR_MARK, adapt_to_stored_copy};
use crate::ops::journal_names::file_with_journal;
use crate::ops::report::Outcome;
use crate::plan::Ranges;
use crate::progress::{Event, Observer};
use crate::record::OwnFile;
use crate::record::repair_journal::RepairRequest;
use crate::storage::{Capabilities, FileSystem, Overlay, if_exists};
use crate::{Code, Error, Failure, Finding};

pub(super) struct Job<'a> {
    pub engine: Engine<'a>,
    pub overlay: &'a Overlay<'a>,
    pub dry_run: bool,
    pub force: bool,
    pub report: RepairReport,
    /// When an earlier run last wrote to the journal.
    interrupted_at: Option<SystemTime>,
}

pub(super) fn run_job(
    (fs, observer, tuning): (&dyn FileSystem, &dyn Observer, Tuning),
    dry_run: bool,
    steps: impl FnOnce(&mut Job<'_>) -> Result<()>,
) -> std::result::Result<RepairReport, Failure<RepairReport>> {
    let overlay = &Overlay::new(fs, observer);
    let engine = Engine { fs: overlay, observer, tuning };
    let mut job = Job {
        engine,
        overlay,
        dry_run,
        force: false,
        report: RepairReport::default(),
        interrupted_at: None,
    };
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

pub(super) fn explain(journal: &RepairJournal<'_>) -> Finding {
    explain_repair(
        journal.engine.fs,
        &journal.path,
        (&journal.first_request, &journal.request),
        journal.is_committed,
    )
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
        let fs = self.engine.fs;
        let mut path = file_with_journal(fs, model, OwnFile::RepairJournal, "repair or update")?
            .map(|file| OwnFile::RepairJournal.of(&file));
        if path.is_none() {
            // The new version of an update may have other names than the journal has.
            let mut jobs = job::find(fs, model, ".".as_ref())?.in_place_jobs.into_iter();
            let ours = jobs.find(|job| job.kind == OwnFile::RepairJournal && job.is_pointed_at);
            path = ours.map(|job| job.journal);
        }
        let Some(path) = path else { return Ok(None) };
        let journal = RepairJournal::open(self.engine, &path, self.dry_run)?;
        if let Some(other) =
            journal.as_ref().filter(|j| j.request.replacement.is_some() != is_update)
        {
            return Err(conflict(other));
        }
        self.report.resumed = journal.is_some();
        self.interrupted_at = fs.stat(&path).ok().map(|stat| stat.modified);
        Ok(journal)
    }

    /// Fails if some other unfinished job counts on a file of the model.
    pub fn claimant(
        &self,
        places: &[PathBuf],
        own: Option<&RepairJournal<'_>>,
    ) -> Result<Claimant<'a>> {
        let own = Vec::from_iter(own.map(|journal| journal.path.clone()));
        let claimant = Claimant::near(self.engine.fs, places, &own)?;
        places.iter().try_for_each(|place| claimant.check_no_job_needs(place))?;
        Ok(claimant)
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

    /// Goes on with the earlier journal if that is of any use, and otherwise starts again.
    pub fn choose_journal(
        &mut self,
        earlier: Option<RepairJournal<'a>>,
        request: RepairRequest,
        local: &LocalModel,
    ) -> Result<RepairJournal<'a>> {
        let Some(mut journal) = earlier else { return self.new_journal(request, local) };
        let old = &journal.request;
        let names =
            |request: &RepairRequest| request.replacement.as_ref().map(|new| new.new_names.clone());
        let is_same_work = old.identity == request.identity && names(old) == names(&request);
        // A repair checks that any source is the same model. An update past its commit cannot.
        let is_other_source = !is_same_work && old.source != request.source;
        if is_other_source && journal.is_committed && request.replacement.is_some() && !self.force {
            let hint = "finish the update with the source that it began with; if that source no longer exists, add --force";
            return Err(explain(&journal).into_conflict().hint(hint).into());
        }
        if !is_same_work {
            let predicate =
                "is from a run with another source or version, so what it has fetched is dropped";
            self.warn([Finding::about(&journal.path, Code::InputChanged, predicate)]);
        }
        if self.dry_run {
            return Ok(if is_same_work { journal } else { journal.without_fetched_data() });
        }
        // A job that cannot be given up any more must be able to end with whatever source is left.
        if is_same_work || journal.is_committed {
            // This also frees the space of any torn records.
            journal.begin()?;
            if journal.request != request {
                journal.change_source(request)?;
            }
            return Ok(journal);
        }
        self.discard(&mut journal, &local.places)?;
        self.new_journal(request, local)
    }

    fn new_journal(&self, request: RepairRequest, local: &LocalModel) -> Result<RepairJournal<'a>> {
        let fs = self.engine.fs;
        let mut journal =
            RepairJournal::new(self.engine, OwnFile::RepairJournal.of(&local.places[0]), request);
        journal.metadata = local.metadata_for_records(fs)?;
        for destination in destinations(fs, &journal, &local.places) {
            if is_foreign_output(fs, &destination, false)? {
                let output = OwnFile::RepairOutput.of(&destination);
                return Err(Finding::in_the_way(&output).hint("move it away").into());
            }
        }
        Ok(journal)
    }

    /// Removes the journal, and the new files of its job. `places` are those of the local model.
    pub fn discard(&self, journal: &mut RepairJournal<'_>, places: &[PathBuf]) -> Result<()> {
        let fs = self.engine.fs;
        if !journal.exists() {
            return Ok(());
        }
        for destination in destinations(fs, journal, places) {
            let output = OwnFile::RepairOutput.of(&destination);
            if is_foreign_output(fs, &destination, true)? {
                continue;
            }
            let was_there = if_exists(fs.remove(&output)).or_cannot("remove", &output)?.is_some();
            if was_there || journal.is_resumed {
                self.engine.sync_folder_of(&output)?;
            }
        }
        journal.remove()
    }

    /// The same for a job that has not changed the model.
    fn discard_unfinished(
        &self,
        journal: &mut RepairJournal<'_>,
        places: &[PathBuf],
    ) -> Result<()> {
        if journal.request.replacement.is_some() {
            let first = &journal.path.with_extension("");
            let keeper =
                Keeper::open(self.engine, OwnFile::UpdateUndo, first, Metadata::default(), true)?;
            // A power cut can take back a file's time and leave its new header, so the bytes decide.
            if let Some(prefix) = &keeper.kept.prefix
                && !has_original(self.engine.fs, first, prefix)?
            {
                let hint = "the model has been changed already, so the update can only be finished";
                return Err(explain(journal).into_conflict().hint(hint).into());
            }
            keeper.abandon()?;
        }
        self.discard(journal, places)
    }

    fn has_begun_to_write(&self, journal: &RepairJournal<'_>, places: &[PathBuf]) -> bool {
        let is_marked =
            |path: &PathBuf| match self.engine.fs.read_start(path, REPAIR_MARK.len() as u64) {
                Ok(start) => start == REPAIR_MARK,
                Err(error) => error.kind() != std::io::ErrorKind::NotFound,
            };
        journal.is_committed
            || journal.request.replacement.is_none() && places.iter().any(is_marked)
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
        self.discard_unfinished(&mut journal, places)?;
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
        if !self.is_worth_keeping(journal, places, &error)
            && self.discard_unfinished(journal, places).is_ok()
        {
            return error;
        }
        // A failure to sync only costs a later run some of what was fetched.
        let _ = journal.sync();
        error.and([explain(journal).into_warning()])
    }

    fn is_worth_keeping(
        &self,
        journal: &RepairJournal<'_>,
        places: &[PathBuf],
        error: &Error,
    ) -> bool {
        if self.has_begun_to_write(journal, places) || !self.report.changed.is_empty() {
            return true;
        }
        if may_have_new_header(self.engine.fs, &journal.path.with_extension(""), &journal.request) {
            return true;
        }
        if error.code() == Code::ModelsDiffer && !journal.is_resumed {
            return false;
        }
        // Reading a local source again costs little, and a job that is left would block other verbs.
        let is_refusal =
            matches!(error.code(), Code::NotEditable | Code::PermissionDenied | Code::InUse);
        if is_refusal
            && !journal.is_resumed
            && !Capabilities::of(&journal.request.source).has_costly_reads
        {
            return false;
        }
        if journal.has_fetched_data() {
            return true;
        }
        // A resumed job may have new files with local data in them, unless the data is what is wrong.
        journal.is_resumed && error.code().exit_status() != 1
    }

    /// Ends the undo file, and puts what was kept into the report.
    pub fn finish_keeping(
        &mut self,
        keeper: &mut Keeper<'_>,
        files: &[(PathBuf, u64)],
    ) -> Result<()> {
        let mut kept = keeper.finish(files)?;
        if let Some(time) = self.interrupted_at.filter(|_| kept.is_empty()) {
            // The earlier run may have been killed after it had ended its undo file.
            kept = keeper.ended_since(time)?;
        }
        let count = kept.len();
        self.note_kept(kept)?;
        let can_be_undone = count > 0 && self.report.kept.len() == count;
        self.report.undo_file_of = can_be_undone.then(|| files[0].0.clone());
        Ok(())
    }

    pub fn note_kept(&mut self, kept: Vec<PathBuf>) -> Result<()> {
        for path in kept {
            if let Some(stat) = if_exists(self.engine.fs.stat(&path)).or_cannot("check", &path)? {
                self.report.kept_bytes += stat.len;
                self.report.kept.push(path);
            }
        }
        Ok(())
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
    pub fn apply(
        &mut self,
        work: &mut Restoration<'_, '_>,
        writes: &Writes,
        keeper: Option<&mut Keeper<'_>>,
    ) -> Result<()> {
        work.apply(writes, keeper)?;
        let (guesses, read) = (std::mem::take(&mut self.report.files), work.context.read_so_far());
        for (&index, &damaged_bytes) in &writes.wrong_bytes {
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

/// Whether the file has this prefix, or would have it without the user's edits.
fn has_original(fs: &dyn FileSystem, file: &Path, prefix: &[u8]) -> Result<bool> {
    if fs.read_start(file, prefix.len() as u64).or_cannot("read", file)? == prefix {
        return Ok(true);
    }
    let undo = &OwnFile::EditUndo.of(file);
    let stored = StoredRecord::read(fs, undo).or_cannot("read", undo)?;
    Ok(matches!(stored, Some(StoredRecord::Whole(record)) if record.original == prefix))
}

/// The names that the job's new files may take.
fn destinations(
    fs: &dyn FileSystem,
    journal: &RepairJournal<'_>,
    places: &[PathBuf],
) -> Vec<PathBuf> {
    match &journal.request.replacement {
        Some(new) => new.new_names.iter().map(|name| journal.path.with_file_name(name)).collect(),
        None => places.iter().map(|place| behind_links(fs, place)).collect(),
    }
}

fn conflict(journal: &RepairJournal<'_>) -> Error {
    let hint = format!("finish or give up that {} first", journal.request.verb());
    explain(journal).into_conflict().hint(hint).into()
}

pub(super) fn no_source(model: &Path) -> Error {
    Finding::about(model, Code::Usage, "has no record of where it was downloaded from")
        .hint("give the source with --from, such as --from hf://USER/REPO")
        .into()
}
