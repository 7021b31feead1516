//! `download`: gives a folder the publisher's files. It is a fetch that only adds bytes.

mod job;
mod options;
mod unfinished;
mod wanted;

use std::path::{Path, PathBuf};

use self::job::{Downloader, Goal, Part};
use self::unfinished::journals_below;
use self::wanted::{WantedModel, find_wanted};
use super::repair::{FetchRun, OpenSource, check_download_keeps_changes};
use super::report::Outcome;
use crate::check::{chat, load_faults};
use crate::engine::{RepairJournal, Tuning};
use crate::error::Result;
use crate::job::{lock, remove_empty_folders};
use crate::model::Model;
use crate::progress::{Event, Observer};
use crate::record::{Download, OwnFile};
use crate::remedy::{Flag, phrase, verb};
use crate::source::{Overlay, adapt_to_stored_copy, without_secrets};
use crate::storage::{FileSystem, LocalFileSystem, LockKind, folder_of};
use crate::{Code, Failure, Finding};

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
    let mut download = Downloader { run, options, report, first_file: PathBuf::new() };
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

impl<'a> Downloader<'a> {
    /// The empty path stands for the current folder, so that reports have short paths.
    fn folder(&self) -> &'a Path {
        self.options.folder.as_deref().filter(|path| *path != Path::new(".")).unwrap_or("".as_ref())
    }

    fn abort(&mut self) -> Result<()> {
        let (engine, folder) = (self.run.engine, self.folder());
        let mut outcome = Outcome::NothingToUndo;
        for (path, request) in journals_below(engine.fs, folder, &self.options.source)? {
            // This removes a journal that was cut off before it said what it is for.
            let Some(journal) = RepairJournal::open(engine, &path, self.run.dry_run)? else {
                continue;
            };
            // Where locks are files, this removes the one that a killed run has left beside a local source.
            drop(lock(engine.fs, &request.first_file, LockKind::Shared));
            let Download { names, new_folders, .. } = *request.download.unwrap_or_default();
            let places = Vec::from_iter(names.iter().map(|name| path.with_file_name(name)));
            self.run.abort(Some(journal), &places)?;
            outcome = self.run.report.outcome;
            if outcome == Outcome::Undone {
                remove_empty_folders(engine.fs, folder_of(&path), new_folders);
            }
        }
        self.report.outcome = outcome;
        Ok(())
    }

    fn download_all(&mut self) -> Result<()> {
        self.run.overlay.fetch_frugally();
        let (wanted, commit) = find_wanted(self.run.overlay, self.options, self.folder())?;
        self.report.commit = commit;
        self.first_file = wanted[0].mounted[0].clone();
        // This keeps other runs from deleting a source on this machine.
        let _lock = lock(self.run.engine.fs, &self.first_file, LockKind::Shared)?;
        let mut parts = Vec::new();
        for model in wanted {
            parts.push(self.open(model, !parts.is_empty())?);
        }
        self.run.warn(reasons_not_to_download(&parts[0].source.model));
        self.run.warn(self.warn_of_missing_checksums());

        // Whatever forbids the download of a companion is found before the model takes hours.
        let mut room_for_companions = 0;
        for companion in parts[1..].iter_mut().filter(|part| !part.is_complete) {
            room_for_companions += self.fetch(companion, Goal::Diagnose, 0)?;
        }
        if self.run.dry_run && !parts[0].is_complete {
            self.fetch(&mut parts[0], Goal::Diagnose, room_for_companions)?;
        }
        for part in parts.iter_mut().filter(|_| !self.options.dry_run) {
            let room_for_later = std::mem::take(&mut room_for_companions);
            if part.is_complete {
                self.finish(part);
            } else {
                self.fetch(part, Goal::Fetch, room_for_later)?;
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
        if !is_complete && earlier.is_none() {
            check_download_keeps_changes(engine.fs, &wanted.places)?;
        }
        if is_complete {
            wanted.mounted.iter().zip(&wanted.places).for_each(|(of, at)| overlay.use_copy(of, at));
        }
        let address = (&*self.options.source, self.report.commit.clone());
        let request = earlier.as_ref().map(|journal| &journal.request);
        let source = OpenSource::of_mounted(overlay, &wanted.mounted, address, list, request)?;
        // Such a file is not fetched anyway, but its server cannot be trusted with the user's folder.
        if let Some(warning) = source.warnings.iter().find(|it| it.code == Code::UnsafePath) {
            let hint = "check the address and the server, or tell the publisher";
            return Err(warning.clone().into_error().hint(hint).into());
        }
        self.run.use_source(&source);
        // A job on a local source may be the reason if that turns out to be damaged.
        let jobs = source.model.findings.iter().filter(|it| it.code == Code::UnfinishedJob);
        self.run.warn(jobs.cloned());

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
}

/// The reasons why llama.cpp would refuse the model or chat badly, as far as its headers show them.
fn reasons_not_to_download(model: &Model) -> Vec<Finding> {
    let mut refusals = load_faults(model);
    refusals.retain(Finding::prevents_loading);
    let mut of_chat = chat::check(model).findings;
    of_chat.retain(|fault| !refusals.contains(fault));
    let refused = "llama.cpp will refuse this model; press Ctrl-C if you do not want it";
    let may_be_cured =
        phrase!["after the download, ", verb("verify"), " says whether there is a cure"];
    let refusals = refusals.into_iter().map(|fault| fault.hint(refused));
    refusals.chain(of_chat.into_iter().map(|fault| fault.hint(may_be_cured.clone()))).collect()
}
