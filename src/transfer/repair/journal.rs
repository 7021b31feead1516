//! The journal of a repair or an update, which keeps the fetched bytes until they have been verified.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::record::{
    BEFORE_PIECE, JOURNAL_START, Record, RepairRequest, SIGNATURE_LEN, read_records,
};
use crate::error::{IoContext, Result};
use crate::journal::is_remnant_of;
use crate::plan::{Digest, Ranges, digest, overlap};
use crate::storage::{IoMode, Lock, LockKind, Open, Sink, SourceReader, if_exists, write_verified};
use crate::transfer::engine::Engine;
use crate::transfer::patch::is_on_device;
use crate::{Code, Finding};

/// Bytes of the source that are in the journal.
#[derive(Clone)]
pub(super) struct Piece {
    pub source: Range<u64>,
    /// Where its record starts in the journal.
    pub record_at: u64,
    digest: Digest,
}

/// The file is made only when there is something to put into it.
pub(crate) struct RepairJournal<'a> {
    engine: Engine<'a>,
    pub path: PathBuf,
    pub request: RepairRequest,
    /// Whether an earlier run made the file.
    pub is_resumed: bool,
    pub is_committed: bool,
    /// These are sorted by their place in the source, and never overlap.
    pieces: BTreeMap<u64, Piece>,
    /// The end and the digest of each range that has been read from the source, by its start.
    seen: BTreeMap<u64, (u64, Digest)>,
    sink: Option<Box<dyn Sink>>,
    len: u64,
    unsynced: u64,
    lock: Option<Lock>,
}

impl<'a> RepairJournal<'a> {
    pub fn new(engine: Engine<'a>, path: PathBuf, request: RepairRequest) -> Self {
        let (is_resumed, is_committed, pieces, seen, sink, len, unsynced, lock) =
            Default::default();
        Self {
            engine,
            path,
            request,
            is_resumed,
            is_committed,
            pieces,
            seen,
            sink,
            len,
            unsynced,
            lock,
        }
    }

    /// `None` if no job has begun. Unless this is a dry run, it removes a journal whose first record
    /// was never written.
    pub fn open(engine: Engine<'a>, path: &Path, is_dry_run: bool) -> Result<Option<Self>> {
        let fs = engine.fs;
        let mut journal = Self::new(engine, path.to_owned(), RepairRequest::default());
        journal.lock = engine.lock(path, LockKind::Exclusive)?;
        let start = if_exists(fs.read_start(path, JOURNAL_START.len() as u64 + 1));
        let Some(start) = start.or_cannot("read", path)? else { return Ok(None) };
        if start.starts_with(JOURNAL_START) {
            let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
            let records = SourceReader::starting_at(&*source, JOURNAL_START.len() as u64);
            let visit = |at, record: Record<'_>| {
                journal.is_resumed |= matches!(record, Record::Request(_));
                journal.note(at, record);
            };
            let len = read_records(BufReader::new(records), source.len(), visit);
            journal.len = len.or_cannot("read", path)?;
        } else if !is_remnant_of(&start, JOURNAL_START) {
            if start.starts_with(&JOURNAL_START[..SIGNATURE_LEN]) {
                let predicate = "was written by a later version of gguf";
                let problem = Finding::about(path, Code::BadJournal, predicate);
                return Err(problem.hint("update gguf, and run the command again").into());
            }
            return Err(Finding::in_the_way(path).hint("move it away").into());
        }
        if journal.is_resumed {
            return Ok(Some(journal));
        }
        if !is_dry_run {
            fs.remove(path).or_cannot("remove the leftover", path)?;
        }
        Ok(None)
    }

    fn note(&mut self, record_at: u64, record: Record<'_>) {
        match record {
            Record::Request(request) => self.request = request,
            Record::Piece(offset, bytes) => {
                let source = offset..offset + bytes.len() as u64;
                self.drop_pieces(&source);
                self.pieces.insert(offset, Piece { source, record_at, digest: digest(bytes) });
            }
            Record::Seen(range, digest) => drop(self.seen.insert(range.start, (range.end, digest))),
            Record::Forget(range) => {
                self.drop_pieces(&range);
                self.seen.retain(|start, _| !range.contains(start));
            }
            Record::Commit => self.is_committed = true,
        }
    }

    fn drop_pieces(&mut self, range: &Range<u64>) {
        let starts: Vec<_> = self.pieces_in(range).map(|piece| piece.source.start).collect();
        for start in starts {
            self.pieces.remove(&start);
        }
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
        let how = if self.exists() { Open::Update } else { Open::CreatePrivate };
        let sink = fs.open_sink(path, how, IoMode::Buffered).or_cannot("write", path)?;
        let (start_len, request) =
            (JOURNAL_START.len() as u64, Record::Request(self.request.clone()));
        let request = request.encode();
        if self.exists() {
            sink.set_len(self.len).or_cannot("write", path)?;
        } else {
            self.lock = self.engine.lock(path, LockKind::Exclusive)?;
            self.len = start_len + request.len() as u64;
        }
        // The signature is synced on its own, so that a torn journal can be shown to be ours. A
        // resumed run writes both again, because the first run's sync may have failed.
        if !self.is_resumed || !self.is_on_device(&*sink, &request) {
            write_verified(&*sink, path, 0, JOURNAL_START)?;
            write_verified(&*sink, path, start_len, &request)?;
        }
        self.engine.sync_folder_of(path)?;
        self.sink = Some(sink);
        Ok(())
    }

    fn is_on_device(&self, sink: &dyn Sink, request: &[u8]) -> bool {
        sink.sync().is_ok() && is_on_device(sink, &[JOURNAL_START, request].concat())
    }

    pub(super) fn append(&mut self, record: Record<'_>) -> Result<()> {
        self.begin()?;
        let (bytes, sink) = (record.encode(), self.sink.as_ref().expect("the journal has begun"));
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

    /// Called when the pieces are in their files, where later passes will read them.
    pub(super) fn clear_pieces(&mut self) {
        self.pieces.clear();
    }

    /// For a source that has changed since the records were written.
    pub fn forget_all(&mut self) -> Result<()> {
        const BEYOND_ANY_MODEL: u64 = 1 << 55;
        self.append(Record::Forget(0..BEYOND_ANY_MODEL))
    }

    pub fn remove(&mut self) -> Result<()> {
        if self.exists() {
            self.sink = None;
            self.engine.fs.remove(&self.path).or_cannot("remove", &self.path)?;
            self.len = 0;
            self.engine.sync_folder_of(&self.path)?;
        }
        Ok(())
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
        let inside = self.seen.range(range.clone()).filter(|(_, (end, _))| *end <= range.end);
        inside.map(|(&start, &(end, digest))| (start..end, digest)).collect()
    }

    /// Copies what the journal has of `range` into `into`, which stands for that range.
    pub(super) fn lay_over(&self, range: &Range<u64>, into: &mut [u8]) -> Result<()> {
        for piece in self.pieces_in(range) {
            let part = overlap(&piece.source, range);
            let into =
                &mut into[(part.start - range.start) as usize..(part.end - range.start) as usize];
            self.read(piece, part.start - piece.source.start, into)?;
        }
        Ok(())
    }

    /// Fails unless the piece is still as it was fetched.
    pub(super) fn read_piece(&self, piece: &Piece, into: &mut Vec<u8>) -> Result<()> {
        into.resize((piece.source.end - piece.source.start) as usize, 0);
        self.read(piece, 0, into)?;
        if digest(into) != piece.digest {
            return Err(Finding::read_back_mismatch(&self.path)
                .hint("run the command again")
                .into());
        }
        Ok(())
    }

    fn read(&self, piece: &Piece, skipped: u64, into: &mut [u8]) -> Result<()> {
        let source = self.engine.fs.open(&self.path, IoMode::Buffered);
        let offset = piece.record_at + BEFORE_PIECE + skipped;
        source.and_then(|source| source.read_at(offset, into)).or_cannot("read", &self.path)
    }
}
