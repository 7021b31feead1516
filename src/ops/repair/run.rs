//! What the runs of `download`, `repair` and `update` share: their source, their journal and their report.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::changed_tensors::cannot_repair;
use super::options::RepairReport;
use super::recorded_source::{RecordedSource, Version};
use super::source::OpenSource;
use crate::engine::{
    Engine, FetchJob, Fetcher, FileEvidence, Keeper, Proof, PublishedFile, RepairJournal,
    Restoration, Tuning,
};
use crate::error::Result;
use crate::job::{self, Claimant, file_with_journal};
use crate::model::Model;
use crate::ops::report::Outcome;
use crate::plan::SourceModel;
use crate::progress::{Event, Observer};
use crate::record::{OwnFile, RepairRequest};
use crate::remedy::{Flag, phrase};
use crate::source::{Overlay, adapt_to_stored_copy};
use crate::storage::FileSystem;
use crate::{Code, Failure, Finding};

pub(in crate::ops) struct FetchRun<'a> {
    pub engine: Engine<'a>,
    pub overlay: &'a Overlay<'a>,
    pub dry_run: bool,
    pub report: RepairReport,
    /// When an earlier run last wrote to the journal.
    interrupted_at: Option<SystemTime>,
}

fn no_source(local: &Model) -> Finding {
    let predicate = "has no record of where it was downloaded from";
    let hint =
        phrase!["give the source with ", Flag::From, ", such as ", Flag::From, " hf://USER/REPO"];
    Finding::about(&local.label, Code::Usage, predicate).hint(hint)
}

pub(super) fn with_report(
    (fs, observer, tuning): (&dyn FileSystem, &dyn Observer, Tuning),
    dry_run: bool,
    steps: impl FnOnce(&mut FetchRun<'_>) -> Result<()>,
) -> Result<RepairReport, Failure<RepairReport>> {
    let overlay = &Overlay::new(fs, observer);
    let mut run = FetchRun::new(overlay, observer, tuning, dry_run);
    let outcome = steps(&mut run);
    let mut report = run.report;
    report.fetched_bytes = report.fetched_bytes.max(overlay.bytes_fetched());
    match outcome {
        Ok(()) => Ok(report),
        Err(error) => {
            let error = error.map(|problem| adapt_to_stored_copy(overlay, problem));
            Err(Failure { error, report: Box::new(report) })
        }
    }
}

impl<'a> FetchRun<'a> {
    pub fn new(
        overlay: &'a Overlay<'a>,
        observer: &'a dyn Observer,
        tuning: Tuning,
        dry_run: bool,
    ) -> Self {
        let (engine, report) = (Engine { fs: overlay, observer, tuning }, RepairReport::default());
        Self { engine, overlay, dry_run, report, interrupted_at: None }
    }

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
        if let Some(other) = &journal
            && other.request.replacement.is_some() != is_update
        {
            let hint = format!("finish or give up that {} first", other.request.verb());
            return Err(other.conflict(hint));
        }
        self.report.resumed = journal.is_some();
        self.interrupted_at = fs.stat(&path).ok().map(|stat| stat.modified);
        Ok(journal)
    }

    /// Fails if an unfinished job counts on a file of the model, unless it has the `own` journal.
    pub fn claimant(&self, places: &[PathBuf], own: Option<PathBuf>) -> Result<Claimant<'a>> {
        let claimant = Claimant::near(self.engine.fs, places, own.as_slice())?;
        places.iter().try_for_each(|place| claimant.check_no_job_needs(place))?;
        Ok(claimant)
    }

    /// Without an `argument`, an earlier job goes on with its own source, and a new one takes that of
    /// the model's origin record.
    pub(super) fn open_source(
        &mut self,
        argument: Option<&Path>,
        list: Option<&Path>,
        local: &Model,
        earlier: Option<&RepairJournal<'_>>,
        version: Version,
    ) -> Result<OpenSource> {
        let earlier = earlier.map(|journal| &journal.request);
        let recorded = match RecordedSource::of(self.engine.fs, local, version) {
            Err(problem) if problem.is_error() => return Err(problem.into()),
            Err(warning) => {
                self.warn([warning]);
                None
            }
            Ok(recorded) => recorded,
        };
        let argument = argument.or(earlier.map(|request| &*request.source));
        if recorded.as_ref().is_some_and(|recorded| recorded.changed_tensors().is_some())
            && argument.is_none()
            && version == Version::Recorded
        {
            return Err(cannot_repair(local, None).into());
        }
        let mut source = match (argument, &recorded) {
            (Some(argument), _) => OpenSource::open(self.overlay, argument, list, local, earlier)?,
            (None, Some(recorded)) if recorded.address().is_some() => {
                self.report.source_record = Some(recorded.path.clone());
                recorded.open(self.overlay, list, local)?
            }
            (None, _) => return Err(no_source(local).into()),
        };
        if let Some(recorded) = &recorded {
            recorded.check_version(local, &mut source)?;
        }
        self.use_source(&source);
        Ok(source)
    }

    pub fn use_source(&mut self, source: &OpenSource) {
        self.report.source = Some(source.model.label.clone());
        self.report.commit = source.commit.clone();
        self.report.source_bytes = source.model.files.iter().map(|file| file.stat.len).sum();
        self.warn(source.warnings.iter().cloned());
        if self.is_costly(&source.model) {
            self.engine.tuning = self.engine.tuning.for_download();
        }
    }

    fn is_costly(&self, source: &Model) -> bool {
        source.has_costly_reads()
            && source.files.iter().any(|file| self.overlay.stored_copy(&file.path).is_none())
    }

    pub fn fetcher<'s>(&self, source: &'s SourceModel<'s>) -> Fetcher<'s>
    where
        'a: 's,
    {
        Fetcher::new(self.engine, source, self.is_costly(source.model))
    }

    /// Goes on with the earlier journal if that is of any use, and otherwise starts again.
    pub fn choose_journal(
        &mut self,
        earlier: Option<RepairJournal<'a>>,
        request: RepairRequest,
        places: &[PathBuf],
        is_dry_run: bool,
    ) -> Result<RepairJournal<'a>> {
        let Some(mut journal) = earlier else {
            return RepairJournal::of_new_job(self.engine, request, places);
        };
        let old = &journal.request;
        let names =
            |request: &RepairRequest| request.replacement.as_ref().map(|new| new.new_names.clone());
        let is_same_work = old.identity == request.identity && names(old) == names(&request);
        // A repair checks that any source is the same model. An update past its commit cannot.
        let is_other_source = !is_same_work && old.source != request.source;
        let is_replacing_files = journal.is_committed && request.replacement.is_some();
        if is_other_source && is_replacing_files && !request.choices.force {
            let hint = phrase![
                "finish the update with the source that it began with; if that source no longer exists, add ",
                Flag::Force
            ];
            return Err(journal.conflict(hint));
        }
        if !is_same_work {
            let predicate =
                "is from a run with another source or version, so what it has fetched is dropped";
            self.warn([Finding::about(&journal.path, Code::InputChanged, predicate)]);
        }
        if is_dry_run {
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
        journal.discard(places)?;
        RepairJournal::of_new_job(self.engine, request, places)
    }

    pub fn abort(&mut self, journal: Option<RepairJournal<'_>>, places: &[PathBuf]) -> Result<()> {
        self.report.outcome = match journal {
            None => Outcome::NothingToUndo,
            Some(journal) if journal.has_begun_to_write(places) => {
                let hint = "it has begun to change the model's files, so it can only be finished";
                return Err(journal.conflict(hint));
            }
            Some(_) if self.dry_run => Outcome::WouldUndo,
            Some(mut journal) => journal.abandon(places).map(|()| Outcome::Undone)?,
        };
        Ok(())
    }

    pub fn note_diagnosis(&mut self, work: &Restoration<'_, '_>) {
        self.note_evidence(&work.unchanged);
        self.report.files = work.faults.clone();
        self.report.needed_bytes = work.needed.bytes();
    }

    /// The report gets what the commit has done, even if it then failed.
    pub fn commit(
        &mut self,
        work: &mut Restoration<'_, '_>,
        proof: &Proof,
        keeper: Option<&mut Keeper<'_>>,
    ) -> Result<()> {
        let outcome = work.commit(proof, keeper);
        self.report.files = work.faults.clone();
        self.report.changed.append(&mut work.changed);
        self.report.deleted.append(&mut work.deleted);
        self.report.warnings.append(&mut work.warnings);
        outcome.map(|()| self.note_evidence(&work.published))
    }

    pub fn note_evidence(&mut self, published: &[PublishedFile<'_>]) {
        for file in published {
            self.report.matched_files += usize::from(file.evidence == Some(FileEvidence::Checksum));
            self.report.compared_files +=
                usize::from(file.evidence == Some(FileEvidence::Comparison));
        }
    }

    /// Ends the undo file, and puts what was kept into the report.
    pub fn finish_keeping(
        &mut self,
        keeper: &mut Keeper<'_>,
        files: &[(PathBuf, u64)],
    ) -> Result<()> {
        let kept = keeper.finish(files, self.interrupted_at)?;
        let count = kept.len();
        self.note_kept(kept)?;
        let can_be_undone = count > 0 && self.report.kept.len() == count;
        self.report.undo_file_of = can_be_undone.then(|| files[0].0.clone());
        Ok(())
    }

    pub fn note_kept(&mut self, kept: Vec<PathBuf>) -> Result<()> {
        for path in kept {
            if let Some(stat) = self.engine.fs.target(&path)? {
                self.report.kept_bytes += stat.len;
                self.report.kept.push(path);
            }
        }
        Ok(())
    }

    pub fn conclude(&mut self, has_work: bool) {
        self.report.outcome = match (has_work, self.dry_run) {
            (false, _) => Outcome::AlreadyThere,
            (true, true) => Outcome::WouldWrite,
            (true, false) => Outcome::Written,
        };
    }

    /// Counts what was fetched, and after a failure decides what becomes of the job.
    pub fn end(&mut self, job: &mut FetchJob<'_>, outcome: Result<()>) -> Result<()> {
        let (fetcher, source) = (&job.fetcher, job.fetcher.source);
        // For a download, the count of the connection is used, which has the bytes fetched ahead too.
        if !source.model.has_costly_reads() {
            self.report.fetched_bytes = fetcher.read_so_far().or(&source.headers()).bytes();
        }
        match outcome {
            Err(error) if !self.dry_run => Err(job.give_up(error, !self.report.changed.is_empty())),
            outcome => outcome,
        }
    }
}
