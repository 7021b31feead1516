//! `download`: gives a folder the publisher's files. It is a fetch that only adds bytes.

mod options;
mod unfinished;
mod wanted;

use std::path::{Path, PathBuf};

use self::unfinished::journals_below;
use self::wanted::{WantedModel, find_wanted};
use super::repair::{FetchRun, OpenSource, warn_of_aria2};
use super::report::Outcome;
use crate::check::load_faults;
use crate::display::Escaped;
use crate::engine::{
    FetchJob, OriginSource, Policy, RepairJournal, Restoration, Tuning, record_origin,
};
use crate::error::Result;
use crate::job::{Metadata, create_folders, remove_empty_folders};
use crate::model::Model;
use crate::plan::SourceModel;
use crate::progress::{Event, Observer};
use crate::record::{Choices, Download, OwnFile, RepairRequest};
use crate::remedy::{Flag, Invocation, phrase};
use crate::source::{Overlay, adapt_to_stored_copy, without_secrets};
use crate::storage::{FileSystem, LocalFileSystem, folder_of};
use crate::{Code, Error, Failure, Finding};

pub use options::{DownloadOptions, DownloadReport, DownloadedFile};

/// Downloads the files of one model, byte for byte, and fetches only what this machine lacks.
///
/// A file gets its name only when it matches its SHA-256. A local file with other bytes is never
/// overwritten: that is the work of [`update()`](super::update) or [`repair()`](super::repair).
///
/// ```
/// use gguf_toolkit::ops::{DownloadOptions, Outcome, download};
///
/// let folder = tempfile::tempdir()?;
/// let mut options = DownloadOptions::new("fixtures/tiny");
/// options.folder = Some(folder.path().into());
/// assert_eq!(download(&options, &())?.changed.len(), 3);
/// assert_eq!(download(&options, &())?.outcome, Outcome::AlreadyThere);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn download(
    options: &DownloadOptions,
    observer: &dyn Observer,
) -> Result<DownloadReport, Failure<DownloadReport>> {
    download_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(crate) fn download_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &DownloadOptions,
    observer: &dyn Observer,
) -> Result<DownloadReport, Failure<DownloadReport>> {
    let overlay = &Overlay::new(fs, observer);
    let report = DownloadReport { source: without_secrets(&options.source), ..Default::default() };
    let run = FetchRun::new(overlay, observer, tuning, options.dry_run);
    let mut download = Downloader { run, options, report };
    let outcome = if options.abort { download.abort() } else { download.download_all() };
    let Downloader { run, mut report, .. } = download;
    (report.changed, report.warnings) = (run.report.changed, run.report.warnings);
    report.changed.sort();
    report.changed.dedup();
    report.fetched_bytes = overlay.bytes_fetched();
    match outcome {
        Ok(()) => Ok(report),
        Err(error) => {
            let error = error.map(|problem| adapt_to_stored_copy(overlay, problem));
            Err(Failure { error, report: Box::new(report) })
        }
    }
}

struct Downloader<'a> {
    run: FetchRun<'a>,
    options: &'a DownloadOptions,
    report: DownloadReport,
}

/// The model or one of its companions, with its headers read.
struct Part<'a> {
    wanted: WantedModel,
    /// What a later `repair` or `update` of these files has to ask for.
    address: PathBuf,
    source: OpenSource,
    earlier: Option<RepairJournal<'a>>,
    is_complete: bool,
}

/// How far [`Downloader::fetch`] goes.
#[derive(Clone, Copy)]
enum Goal {
    /// It only finds out what is needed, and whether anything forbids that.
    Diagnose,
    Fetch,
}

impl<'a> Downloader<'a> {
    /// The empty path stands for the current folder, so that reports have short paths.
    fn folder(&self) -> &'a Path {
        self.options.folder.as_deref().filter(|path| *path != Path::new(".")).unwrap_or("".as_ref())
    }

    fn abort(&mut self) -> Result<()> {
        let (engine, folder) = (self.run.engine, self.folder());
        self.report.outcome = Outcome::NothingToUndo;
        for (path, request) in journals_below(engine.fs, folder, &self.options.source)? {
            let journal = RepairJournal::open(engine, &path, self.run.dry_run)?;
            let Download { names, new_folders, .. } = request.download.unwrap_or_default();
            let places = Vec::from_iter(names.iter().map(|name| path.with_file_name(name)));
            self.run.abort(journal, &places)?;
            self.report.outcome = self.run.report.outcome;
            if self.report.outcome == Outcome::Undone {
                remove_empty_folders(engine.fs, folder_of(&path), new_folders);
            }
        }
        Ok(())
    }

    fn download_all(&mut self) -> Result<()> {
        self.run.overlay.fetch_frugally();
        let (wanted, commit) = find_wanted(self.run.overlay, self.options, self.folder())?;
        self.report.commit = commit;
        let first_file = &wanted[0].mounted[0].clone();
        let mut parts = Vec::new();
        for model in wanted {
            parts.push(self.open(model, !parts.is_empty())?);
        }
        self.run.warn(refusals_of_llama_cpp(&parts[0].source.model));
        self.run.warn(self.warn_of_missing_checksums());

        // Whatever forbids the download of a companion is found before the model takes hours.
        let (model, companions) = parts.split_first_mut().expect("there is a model");
        let mut room_for_companions = 0;
        for companion in companions.iter_mut().filter(|part| !part.is_complete) {
            room_for_companions += self.fetch(companion, first_file, Goal::Diagnose, 0)?;
        }
        let goal = if self.run.dry_run { Goal::Diagnose } else { Goal::Fetch };
        if !model.is_complete {
            self.fetch_with_fallback(model, first_file, goal, room_for_companions)?;
        }
        if !self.run.dry_run {
            self.finish(model);
            for companion in companions {
                if !companion.is_complete {
                    self.fetch_with_fallback(companion, first_file, goal, 0)?;
                }
                self.finish(companion);
            }
        }
        self.run.conclude(self.report.files.iter().any(|file| !file.was_complete));
        self.report.outcome = self.run.report.outcome;
        Ok(())
    }

    /// Reads the headers, from the local files if those are complete, and adds the files to the report.
    fn open(&mut self, wanted: WantedModel, is_companion: bool) -> Result<Part<'a>> {
        let (overlay, engine) = (self.run.overlay, self.run.engine);
        let journal = OwnFile::DownloadJournal.of(&wanted.places[0]);
        let earlier = RepairJournal::open(engine, &journal, self.run.dry_run)?;
        let claimant = self.run.claimant(&wanted.places, Some(journal))?;
        wanted.places.iter().try_for_each(|place| claimant.check_output(place, false))?;
        self.report.resumed |= earlier.is_some();
        let list = self.options.checksums.as_deref();
        let is_complete =
            earlier.is_none() && list.is_none() && wanted.is_complete(overlay, engine.observer)?;
        if is_complete {
            wanted.mounted.iter().zip(&wanted.places).for_each(|(of, at)| overlay.use_copy(of, at));
        }
        let address = (&*self.options.source, self.report.commit.clone());
        let request = earlier.as_ref().map(|journal| &journal.request);
        let source = OpenSource::of_mounted(overlay, &wanted.mounted, address, list, request)?;
        self.run.use_source(&source);

        let checksums = &source.checksums.per_file;
        for ((file, place), checksum) in
            source.model.files.iter().zip(&wanted.places).zip(checksums)
        {
            self.report.files.push(DownloadedFile {
                path: place.clone(),
                bytes: file.stat.len,
                sha256: checksum.as_ref().map(|checksum| checksum.sha256),
                is_companion,
                was_complete: is_complete,
                ..DownloadedFile::default()
            });
            if is_companion && !is_complete {
                engine.observer.on_event(Event::Companion { path: place, bytes: file.stat.len });
            }
        }
        let address = if is_companion { &wanted.mounted[0] } else { &self.options.source }.clone();
        Ok(Part { wanted, address, source, earlier, is_complete })
    }

    fn warn_of_missing_checksums(&self) -> Option<Finding> {
        self.report.files.iter().find(|file| file.sha256.is_none() && !file.was_complete)?;
        let predicate = "gives no SHA-256, so a changed bit in the download cannot be noticed";
        let warning = Finding::about(&self.report.source, Code::ChecksumMissing, predicate);
        Some(warning.hint(phrase!["if the publisher has a list, give it with ", Flag::Checksums]))
    }

    /// Other programs do not check what they store. If such a copy is damaged, the server is asked.
    fn fetch_with_fallback(
        &mut self,
        part: &mut Part<'a>,
        first_file: &Path,
        goal: Goal,
        room_for_later: u64,
    ) -> Result<()> {
        let overlay = self.run.overlay;
        loop {
            let Err(error) = self.fetch(part, first_file, goal, room_for_later) else {
                return Ok(());
            };
            let problem = error.principal();
            let file = problem.file.as_deref().filter(|_| problem.code == Code::ChecksumMismatch);
            let Some((file, copy)) = file.and_then(|file| Some((file, overlay.stored_copy(file)?)))
            else {
                return Err(error);
            };
            if !overlay.turn_to_server(file) {
                return Err(error);
            }
            let predicate = "is damaged, so gguf downloads that file from the server";
            self.run.warn([Finding::about(&copy, Code::StoredCopy, predicate)]);
            self.run.engine.tuning = self.run.engine.tuning.for_download();
            let journal = OwnFile::DownloadJournal.of(&part.wanted.places[0]);
            part.earlier = RepairJournal::open(self.run.engine, &journal, false)?;
        }
    }

    /// Runs the job of one part, and returns the room that it needs. `first_file` is that of the model,
    /// by which the job of a companion is known too.
    fn fetch(
        &mut self,
        part: &mut Part<'a>,
        first_file: &Path,
        goal: Goal,
        room_for_later: u64,
    ) -> Result<u64> {
        let (engine, places) = (self.run.engine, &part.wanted.places);
        let source = &SourceModel::new(&part.source.model);
        let plan = &source.plan_of_copies(places).ok_or_else(|| {
            let problem = Finding::about(&source.model.label, Code::NotSplit, "cannot be copied");
            problem.hint(phrase!["make one file of it with ", crate::remedy::verb("merge")])
        })?;
        let download = self.download_of(part)?;
        let new_folders = download.new_folders;
        let request = RepairRequest {
            first_file: first_file.into(),
            download: Some(download),
            ..part.source.request(Choices::default())
        };
        let is_diagnosis = matches!(goal, Goal::Diagnose);
        let dry_run = std::mem::replace(&mut self.run.dry_run, is_diagnosis);
        let journal = self.run.choose_journal(part.earlier.take(), request, places);
        self.run.dry_run = dry_run;
        let mut journal = journal?;
        if places.iter().all(|place| engine.fs.stat(place).is_err()) {
            // A copy of a private model must be private too.
            let files = source.model.files.iter().map(|file| (&*file.path, file.stat.permissions));
            journal.metadata = Metadata::of_sources(engine.fs, files)?;
        }
        let path = journal.path.clone();
        let claimant = self.run.claimant(places, Some(path.clone()))?;
        let (fetcher, published) = (self.run.fetcher(source), part.source.published_files(source));
        let mut job = FetchJob { fetcher, journal, published, claimant, places };

        let mut steps = || {
            let work = &mut Restoration::diagnose(&mut job, plan, Policy::Complete, is_diagnosis)?;
            work.room_for_later = room_for_later;
            self.note_diagnosis(work, source.model, places);
            work.preflight()?;
            let room = work.room_needed()?;
            if !is_diagnosis {
                self.announce(places);
                create_folders(engine.fs, folder_of(&path))?;
                let proof = work.fetch()?;
                self.run.commit(work, &proof, None)?;
                job.journal.discard(places)?;
            }
            Ok(room)
        };
        let mut outcome = steps().map_err(|error| self.explain_other_file(error, places));
        if is_diagnosis {
            drop(job);
            part.earlier = RepairJournal::open(engine, &path, true)?;
        } else if let Err(error) = outcome {
            outcome = Err(job.give_up(error, false));
            remove_empty_folders(engine.fs, folder_of(&path), new_folders);
        }
        outcome
    }

    fn download_of(&self, part: &Part<'_>) -> Result<Download> {
        let WantedModel { places, depth, .. } = &part.wanted;
        let earlier = part.earlier.as_ref().and_then(|journal| journal.request.download.as_ref());
        let mut new_folders = earlier.map_or(0, |download| download.new_folders);
        for folder in places[0].ancestors().skip(1).filter(|folder| folder.file_name().is_some()) {
            new_folders += usize::from(self.run.engine.fs.target(folder)?.is_none());
        }
        let names =
            places.iter().map(|place| place.file_name().unwrap_or_default().into()).collect();
        Ok(Download { names, depth: *depth, new_folders, no_projector: self.options.no_projector })
    }

    fn note_diagnosis(&mut self, work: &Restoration<'_, '_>, source: &Model, places: &[PathBuf]) {
        let files = self.report.files.iter_mut().skip_while(|file| file.path != places[0]);
        for (file, published) in files.zip(&source.files) {
            let fault = work.faults.iter().find(|fault| fault.path == file.path);
            file.was_complete = fault.is_none();
            let Some(fault) = fault else { continue };
            file.stored_copy = self.run.overlay.stored_copy(&published.path);
            file.needed_bytes = if file.stored_copy.is_none() { fault.fetched_bytes } else { 0 };
            file.unfinished_download = fault.unfinished_download.clone();
        }
    }

    /// Says how much of these files need not be fetched, if that is more than their headers.
    fn announce(&self, places: &[PathBuf]) {
        let files = self.report.files.iter().skip_while(|file| file.path != places[0]);
        let files = Vec::from_iter(files.take(places.len()));
        let is_begun = |file: &&DownloadedFile| {
            let has_name = self.run.engine.fs.exists(&file.path).unwrap_or(false);
            has_name || file.stored_copy.is_some() || file.unfinished_download.is_some()
        };
        if self.report.resumed || files.iter().any(is_begun) {
            let bytes: u64 = files.iter().map(|file| file.bytes).sum();
            let needed: u64 = files.iter().map(|file| file.needed_bytes).sum();
            self.run.engine.observer.on_event(Event::AlreadyHere { here: bytes - needed, bytes });
        }
    }

    /// What follows once the files of a part have been verified.
    fn finish(&mut self, part: &Part<'_>) {
        let (fs, places) = (self.run.engine.fs, &part.wanted.places);
        let OpenSource { model, checksums, commit, .. } = &part.source;
        let (address, commit) = (part.address.as_path(), commit.as_deref());
        self.run.warn(record_origin(
            fs,
            OriginSource { model, checksums, address, commit },
            places,
        ));
        self.run.warn(places.iter().filter_map(|place| warn_of_aria2(fs, place)));
    }

    /// Says what the user can do about a local file that is not the published one.
    fn explain_other_file(&self, error: Error, places: &[PathBuf]) -> Error {
        let source = &self.report.source;
        let there = places.iter().find(|place| self.run.engine.fs.exists(place).unwrap_or(false));
        let command = |verb| {
            Invocation::new(verb, there.map(|place| &**place)).path(Flag::From, Some(source))
        };
        error.map(|problem| {
            let Some(file) = problem.file.as_deref().filter(|_| problem.code == Code::ModelsDiffer)
            else {
                return problem;
            };
            let predicate =
                format!("is there already, and differs from the file in {}", Escaped::path(source));
            let details = problem.details.clone();
            Finding { details, ..Finding::about(file, Code::OutputExists, predicate) }
                .command("if it is an older version:", command("update"))
                .command("if it is damaged:         ", command("repair"))
                .hint(phrase![
                    "gguf has not changed it; to keep both, give another folder with ",
                    Flag::Output
                ])
        })
    }
}

/// The reasons why llama.cpp would refuse the model, as far as its headers show them.
fn refusals_of_llama_cpp(model: &Model) -> impl Iterator<Item = Finding> {
    let refusals = load_faults(model).into_iter().filter(Finding::prevents_loading);
    refusals.map(|fault| {
        fault.hint("llama.cpp will refuse this model; press Ctrl-C if you do not want it")
    })
}
