//! The journal of a repair or an update, which keeps the fetched bytes until they have been verified.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::files::{in_the_way, read_range};
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::{Metadata, explain_repair, own_file};
use crate::plan::{Digest, Ranges, digest, overlap};
use crate::record::log::START_LEN;
use crate::record::{JournalFormat, RepairRecord, RepairRequest, Stored, repair_journal};
use crate::remedy::Phrase;
use crate::storage::{Lock, LockKind, Sink, is_on_device, write_verified};
use crate::{Code, Error, Finding};

/// Bytes of the source that are in the journal.
#[derive(Clone)]
pub(super) struct Piece {
    pub source: Range<u64>,
    /// Where its record starts in the journal.
    pub record_at: u64,
    digest: Digest,
}

struct Seen {
    end: u64,
    digest: Digest,
    record_at: u64,
}

/// The file is made only when there is something to put into it.
pub(crate) struct RepairJournal<'a> {
    pub engine: Engine<'a>,
    pub path: PathBuf,
    pub request: RepairRequest,
    /// The request that the file starts with.
    pub first_request: RepairRequest,
    format: JournalFormat,
    /// What the file inherits from the model, if this run makes it.
    pub metadata: Metadata,
    /// Whether an earlier run made the file.
    pub is_resumed: bool,
    pub is_committed: bool,
    /// These are sorted by their place in the source, and never overlap.
    pieces: BTreeMap<u64, Piece>,
    /// Each range that has been read from the source, by its start.
    seen: BTreeMap<u64, Seen>,
    sink: Option<Box<dyn Sink>>,
    len: u64,
    unsynced: u64,
    lock: Option<Lock>,
}

impl<'a> RepairJournal<'a> {
    pub fn new(engine: Engine<'a>, path: &Path, request: RepairRequest) -> Self {
        Self {
            engine,
            path: path.to_owned(),
            first_request: request.clone(),
            request,
            format: JournalFormat::default(),
            metadata: Metadata::default(),
            is_resumed: false,
            is_committed: false,
            pieces: BTreeMap::new(),
            seen: BTreeMap::new(),
            sink: None,
            len: 0,
            unsynced: 0,
            lock: None,
        }
    }

    /// `None` if no job has begun. Unless this is a dry run, it removes a journal whose first record
    /// was never written.
    pub fn open(engine: Engine<'a>, path: &Path, is_dry_run: bool) -> Result<Option<Self>> {
        let fs = engine.fs;
        let mut journal = Self::new(engine, path, RepairRequest::default());
        journal.lock = engine.lock(path, LockKind::Exclusive)?;
        match repair_journal::read(fs, path, Some(&mut |at, record| journal.note(at, record)))? {
            Stored::Absent => Ok(None),
            Stored::Foreign => Err(in_the_way(path)),
            Stored::Remnant if is_dry_run => Ok(None),
            Stored::Remnant => own_file(fs, path).remove().map(|()| None),
            Stored::Job(job) => Ok(Some(Self {
                request: job.request,
                first_request: job.first_request,
                format: job.format,
                is_resumed: true,
                is_committed: job.is_committed,
                len: job.len,
                ..journal
            })),
        }
    }

    fn note(&mut self, record_at: u64, record: RepairRecord<'_>) {
        match record {
            RepairRecord::Request(request) => self.request = request,
            RepairRecord::Piece(offset, bytes) => {
                let source = offset..offset + bytes.len() as u64;
                self.drop_pieces(&source);
                self.pieces.insert(offset, Piece { source, record_at, digest: digest(bytes) });
            }
            RepairRecord::Seen(range, digest) => {
                self.seen.insert(range.start, Seen { end: range.end, digest, record_at });
            }
            RepairRecord::Forget(range) => {
                self.drop_pieces(&range);
                self.seen.retain(|start, _| !range.contains(start));
            }
            RepairRecord::Commit => self.is_committed = true,
        }
    }

    fn drop_pieces(&mut self, range: &Range<u64>) {
        let starts: Vec<_> = self.pieces_in(range).map(|piece| piece.source.start).collect();
        for start in starts {
            self.pieces.remove(&start);
        }
    }

    /// The file that the journal is named after.
    pub fn first_file(&self) -> PathBuf {
        self.path.with_extension("")
    }

    /// Says that the job is unfinished, and gives the commands that end it.
    pub(super) fn explain(&self) -> Finding {
        let requests = (&self.first_request, &self.request);
        explain_repair(self.engine.fs, &self.path, requests, self.is_committed)
    }

    /// For a run that this unfinished job does not allow.
    pub fn conflict(&self, hint: impl Into<Phrase>) -> Error {
        self.explain().into_conflict().hint(hint).into()
    }

    pub fn exists(&self) -> bool {
        self.len > 0
    }

    /// Makes the file durable with its request, if this run has not done so yet.
    pub fn begin(&mut self) -> Result<()> {
        if self.sink.is_some() {
            return Ok(());
        }
        let (fs, path) = (self.engine.fs, &self.path);
        let opening = self.format.opening(&self.first_request);
        let sink = if self.exists() {
            own_file(fs, path).open_after(self.len)?
        } else {
            let sink = match own_file(fs, path).create(&self.metadata) {
                // The name was free when this run began, so another run has just taken it.
                Err(error) if error.code() == Code::OutputExists => {
                    return Err(Finding::locked(path).into());
                }
                created => created?,
            };
            self.lock = self.engine.lock(path, LockKind::Exclusive)?;
            sink
        };
        self.len = self.len.max(opening.len() as u64);
        // The signature is synced on its own, so that a torn journal can be shown to be ours. A
        // resumed run may have to write both again, because the first run's sync may have failed.
        if !self.is_resumed || sink.sync().is_err() || !is_on_device(&*sink, &opening) {
            let (start, requests) = opening.split_at(START_LEN as usize);
            write_verified(&*sink, path, 0, start)?;
            write_verified(&*sink, path, START_LEN, requests)?;
        }
        self.engine.fs.sync_folder_of(path)?;
        self.sink = Some(sink);
        // The record of the commit may have been in a damaged end, which has just been cut off.
        if self.is_committed {
            self.append(RepairRecord::Commit)?;
            self.sync()?;
        }
        Ok(())
    }

    /// Goes on with another source. Unless that has the same content, all that was fetched is dropped.
    pub fn change_source(&mut self, request: RepairRequest) -> Result<()> {
        const BEYOND_ANY_MODEL: u64 = 1 << 55;
        if request.identity != self.request.identity {
            self.append(RepairRecord::Forget(0..BEYOND_ANY_MODEL))?;
            self.sync()?;
        }
        self.append(RepairRecord::Request(request))?;
        self.sync()
    }

    pub(super) fn append(&mut self, record: RepairRecord<'_>) -> Result<()> {
        self.begin()?;
        let bytes = self.format.bytes_of(&record, self.len);
        let sink = self.sink.as_ref().expect("the journal has begun");
        sink.write_at(self.len, &bytes).or_cannot("write", &self.path)?;
        self.note(self.len, record);
        self.len += bytes.len() as u64;
        self.unsynced += bytes.len() as u64;
        if self.unsynced >= self.engine.tuning.batch_len() {
            self.sync()?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.unsynced = 0;
        match &self.sink {
            Some(sink) => sink.sync().or_cannot("sync", &self.path),
            None => Ok(()),
        }
    }

    /// Frees the space of this piece and of all later records.
    pub(super) fn cut_before(&mut self, piece: &Piece) -> Result<()> {
        let sink = self.sink.as_ref().expect("the journal has begun");
        self.len = piece.record_at;
        sink.set_len(self.len).or_cannot("shorten", &self.path)?;
        self.sync()
    }

    /// Called when a piece is in its file, where later passes will read it.
    pub(super) fn forget_piece(&mut self, piece: &Piece) {
        self.pieces.remove(&piece.source.start);
    }

    /// For a dry run with another source, which could use none of it.
    pub fn without_fetched_data(self) -> Self {
        Self { pieces: BTreeMap::new(), seen: BTreeMap::new(), ..self }
    }

    pub(super) fn remove(&mut self) -> Result<()> {
        if self.exists() {
            self.sink = None;
            own_file(self.engine.fs, &self.path).remove()?;
            self.len = 0;
            self.engine.fs.sync_folder_of(&self.path)?;
        }
        Ok(())
    }

    /// Whether an earlier run has worked on this job with the same source, and so has kept whatever it
    /// overwrote.
    pub(super) fn has_kept_before(&self) -> bool {
        self.is_resumed
            && self.format.is_from_release_with_undo()
            && self.request.identity == self.first_request.identity
    }

    /// Whether deleting the journal would make a later run fetch anything again.
    pub fn has_fetched_data(&self) -> bool {
        !self.pieces.is_empty() || !self.seen.is_empty()
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.values()
    }

    fn pieces_in<'s>(&'s self, range: &'s Range<u64>) -> impl Iterator<Item = &'s Piece> {
        let before_end = self.pieces.range(..range.end).rev().map(|(_, piece)| piece);
        before_end.take_while(|piece| piece.source.end > range.start)
    }

    /// The bytes of the source that the journal has.
    pub fn held(&self) -> Ranges {
        self.pieces().map(|piece| piece.source.clone()).collect()
    }

    pub(super) fn seen_in(&self, range: &Range<u64>) -> Vec<(Range<u64>, Digest)> {
        let inside = self.seen.range(range.clone()).filter(|(_, seen)| seen.end <= range.end);
        inside.map(|(&start, seen)| (start..seen.end, seen.digest)).collect()
    }

    /// The ranges that were followed by so many others that they must have been synced. If a power cut
    /// has spoiled one even so, its file fails its checksum, and the digests then show the range.
    pub(super) fn seen_long_ago(&self) -> Ranges {
        let mut all = Vec::from_iter(&self.seen);
        all.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.record_at));
        // One batch may be arriving, one filling up, and one on its way to the disk.
        let (most_unsynced, mut later) = (3 * self.engine.tuning.batch_len(), 0);
        let is_recent = |range: &Range<u64>| {
            later += range.end - range.start;
            later <= most_unsynced
        };
        all.into_iter().map(|(&start, seen)| start..seen.end).skip_while(is_recent).collect()
    }

    /// Copies what the journal has into `into`, which stands for the source from `start` on.
    pub(super) fn lay_over(&self, start: u64, into: &mut [u8]) -> Result<()> {
        let range = &(start..start + into.len() as u64);
        for piece in self.pieces_in(range) {
            let part = overlap(&piece.source, range);
            let bytes = self.read(piece, &part)?;
            into[(part.start - start) as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(())
    }

    /// Fails unless the piece is still as it was fetched.
    pub(super) fn read_piece(&self, piece: &Piece) -> Result<Vec<u8>> {
        let bytes = self.read(piece, &piece.source)?;
        if digest(&bytes) != piece.digest {
            let problem = Finding::read_back_mismatch(&self.path);
            return Err(problem.hint("run the command again").into());
        }
        Ok(bytes)
    }

    fn read(&self, piece: &Piece, part: &Range<u64>) -> Result<Vec<u8>> {
        let at = piece.record_at + self.format.before_piece() + (part.start - piece.source.start);
        read_range(self.engine.fs, &self.path, at..at + (part.end - part.start))
    }
}
