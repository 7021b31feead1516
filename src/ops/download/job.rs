//! The job of one model of a download, on the fetch engine.

use std::path::PathBuf;

use super::options::{DownloadOptions, DownloadReport, DownloadedFile};
use super::wanted::WantedModel;
use crate::display::Escaped;
use crate::engine::{FetchJob, OriginSource, Policy, RepairJournal, Restoration, record_origin};
use crate::error::Result;
use crate::format::MAGIC;
use crate::job::{Metadata, create_folders, remove_empty_folders};
use crate::model::Model;
use crate::ops::repair::{FetchRun, OpenSource, warn_of_aria2};
use crate::plan::SourceModel;
use crate::progress::Event;
use crate::record::{Choices, Download, RepairRequest};
use crate::remedy::{Flag, Invocation, phrase, verb};
use crate::storage::{FileSystem, folder_of};
use crate::{Code, Error, Finding};

/// One run of `download`.
pub(super) struct Downloader<'a> {
    pub run: FetchRun<'a>,
    pub options: &'a DownloadOptions,
    pub report: DownloadReport,
    /// The model's first file at the source. The job of a companion is known by it too.
    pub first_file: PathBuf,
}

/// The model or one of its companions, with its headers read.
pub(super) struct Part<'a> {
    pub wanted: WantedModel,
    /// What a later `repair` or `update` of these files has to ask for.
    pub address: PathBuf,
    pub source: OpenSource,
    pub earlier: Option<RepairJournal<'a>>,
    pub is_complete: bool,
}

/// How far [`Downloader::fetch`] goes.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// It only finds out what is needed, and whether anything forbids that.
    Diagnose,
    Fetch,
}

impl<'a> Downloader<'a> {
    /// Runs the job of one part, and returns the room that it needs.
    pub(super) fn fetch(
        &mut self,
        part: &mut Part<'a>,
        goal: Goal,
        room_for_later: u64,
    ) -> Result<u64> {
        let (engine, places) = (self.run.engine, &part.wanted.places);
        let source = &SourceModel::new(&part.source.model);
        let plan = &source.plan_of_copies(places).ok_or_else(|| {
            let problem = Finding::about(&source.model.label, Code::NotSplit, "cannot be copied");
            problem.hint(phrase!["make one file of it with ", verb("merge")])
        })?;
        let request = self.request_for(part)?;
        let new_folders = request.download.as_ref().map_or(0, |download| download.new_folders);
        let is_diagnosis = matches!(goal, Goal::Diagnose);
        let mut journal =
            self.run.choose_journal(part.earlier.take(), request, places, is_diagnosis)?;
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
                self.finish(part);
                job.journal.discard(places)?;
            }
            Ok(room)
        };
        let mut outcome = steps();
        if is_diagnosis {
            drop(job);
            part.earlier = RepairJournal::open(engine, &path, true)?;
        } else if let Err(error) = outcome {
            outcome = Err(job.give_up(error, false));
            remove_empty_folders(engine.fs, folder_of(&path), new_folders);
        }
        outcome.map_err(|error| self.explain_other_file(error, places))
    }

    /// It fails if the job would drop what another source has sent.
    fn request_for(&self, part: &Part<'_>) -> Result<RepairRequest> {
        let mut request = RepairRequest {
            first_file: self.first_file.clone(),
            download: Some(self.download_of(part)?.into()),
            ..part.source.request(Choices::default())
        };
        let Some(earlier) = &part.earlier else { return Ok(request) };
        // The source is the same if the user has only added a list of checksums.
        if earlier.request.identity == part.source.identity(false) {
            request.identity = earlier.request.identity;
        }
        let is_other_work = earlier.request.identity != request.identity
            && earlier.request.source != request.source;
        if is_other_work && earlier.has_fetched_data() {
            let hint = phrase![
                "finish it or give it up first, or give another folder with ",
                Flag::Output
            ];
            return Err(earlier.conflict(hint));
        }
        Ok(request)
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
        for (file, (index, published)) in files.zip(source.files.iter().enumerate()) {
            let fault = work.faults.iter().find(|fault| fault.path == file.path);
            file.was_complete = fault.is_none();
            let Some(fault) = fault else { continue };
            file.stored_copy = self.run.overlay.stored_copy(&published.path);
            // The engine has the header already, but a user thinks of it as a part of the download.
            let header = source.shards.iter().find(|shard| shard.files.start == index);
            let is_untouched = fault.is_new && fault.reused_bytes == 0 && !self.report.resumed;
            let header_len = header.filter(|_| is_untouched).map_or(0, |shard| shard.header_len());
            let needed = (fault.fetched_bytes + header_len).min(file.bytes);
            file.needed_bytes = if file.stored_copy.is_none() { needed } else { 0 };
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
    pub fn finish(&mut self, part: &Part<'_>) {
        let (fs, places) = (self.run.engine.fs, &part.wanted.places);
        let origin = OriginSource { address: &part.address, ..part.source.origin() };
        self.run.warn(record_origin(fs, origin, places));
        self.run.warn(places.iter().filter_map(|place| warn_of_aria2(fs, place)));
    }

    /// Says what the user can do about a local file that is not the published one.
    fn explain_other_file(&self, error: Error, places: &[PathBuf]) -> Error {
        let source = &self.report.source;
        let there = places.iter().find(|place| self.run.engine.fs.exists(place).unwrap_or(false));
        let command = |verb| {
            Invocation::new(verb, there.map(|place| &**place)).path(Flag::From, Some(source))
        };
        let is_unfinished = error.problems().iter().any(|it| it.code == Code::UnfinishedJob);
        let move_it = "move that file away, and run the same command again";
        error.map(|problem| match (problem.code, &problem.file) {
            (Code::ModelsDiffer, Some(file)) => {
                let source = Escaped::path(source);
                let predicate = format!("is there already, and differs from the file in {source}");
                let details = problem.details.clone();
                let problem =
                    Finding { details, ..Finding::about(file, Code::OutputExists, predicate) };
                if is_unfinished {
                    return problem.hint(move_it);
                }
                let is_gguf = self.run.engine.fs.start_of(file, 4).is_ok_and(|start| start == MAGIC);
                let problem = if is_gguf { problem.command("if it is an older version:", command("update")) } else { problem };
                problem.command("if it is damaged:", command("repair")).hint(phrase![
                    "gguf has not changed it; to keep it, move it away, or give another folder with ",
                    Flag::Output
                ])
            }
            (Code::OutputExists, Some(file)) if places.contains(file) => problem.hint(move_it),
            _ => problem,
        })
    }
}
