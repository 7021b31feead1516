//! Writes the verified pieces into the files, over the bytes that are there.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::holdings::Holdings;
use super::journal::{Piece, RepairJournal};
use super::record::Record;
use super::space::SpaceNeeds;
use super::work_file::WorkFile;
use crate::Finding;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::model::REPAIR_MARK;
use crate::plan::{Digest, Placement, RepairPlan, digest};
use crate::progress::{Event, Phase, in_phase};
use crate::storage::identity::check_unchanged;
use crate::storage::{Buffer, IoMode, Open, Sink, folder_of, write_verified};
use crate::transfer::engine::Engine;
use crate::transfer::patch::is_on_device;

/// What has to be written into which file.
pub(super) struct Writes {
    /// The last piece of the journal comes first, so that the journal can be cut as they are written.
    pieces: Vec<(Piece, Vec<Placement>)>,
    /// The index of each file that changes, with the number of its present bytes that are wrong.
    pub wrong_bytes: BTreeMap<usize, u64>,
}

pub(super) struct Applier<'a> {
    pub engine: Engine<'a>,
    pub plan: &'a RepairPlan,
    pub files: &'a [WorkFile],
}

impl Applier<'_> {
    pub fn find_writes(&self, journal: &RepairJournal<'_>) -> Result<Writes> {
        let (fs, targets) = (self.engine.fs, &self.plan.targets);
        let whole = targets.iter().map(|target| (target.path.clone(), target.len)).collect();
        let places = Holdings::new(whole, self.plan.placements());
        let mut writes = Writes { pieces: Vec::new(), wrong_bytes: BTreeMap::new() };
        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        for piece in journal.pieces() {
            let mut needed = Vec::new();
            for place in places.within(piece.source.clone()) {
                let (file, range) = (&self.files[place.file], place.in_file());
                ours.resize((range.end.min(file.len()).saturating_sub(range.start)) as usize, 0);
                let mut wrong = 0;
                if !ours.is_empty() {
                    journal.read_piece(piece, &mut theirs)?;
                    let read = fs.open(&file.path, IoMode::Buffered);
                    read.and_then(|f| f.read_at(range.start, &mut ours))
                        .or_cannot("read", &file.path)?;
                    wrong = differing_len(&ours, share_of(piece, &place, &theirs));
                }
                // An interrupted run may have left bytes in the cache that never reached the disk.
                let is_in_doubt =
                    file.is_new || self.files[targets[place.file].first_of_shard].is_marked;
                if wrong > 0 || range.end > file.len() || is_in_doubt {
                    *writes.wrong_bytes.entry(place.file).or_default() += wrong;
                    needed.push(place);
                }
            }
            writes.pieces.push((piece.clone(), needed));
        }
        writes.pieces.sort_by_key(|(piece, _)| std::cmp::Reverse(piece.record_at));
        for (index, (target, file)) in targets.iter().zip(self.files).enumerate() {
            let is_wrong = file.has_wrong_prefix || file.len() != target.len;
            if is_wrong || journal.is_resumed && !self.has_durable_start(index)? {
                writes.wrong_bytes.entry(index).or_default();
            }
        }
        Ok(writes)
    }

    /// An earlier run may have stopped between writing the magic and syncing it.
    fn has_durable_start(&self, index: usize) -> Result<bool> {
        let (path, prefix) = (&self.files[index].path, &self.plan.targets[index].prefix);
        let sink = self.engine.fs.open_sink(path, Open::ReadOnly, IoMode::Buffered);
        let sink = sink.or_cannot("open", path)?;
        sink.sync().or_cannot("sync", path)?;
        Ok(is_on_device(&*sink, &prefix[..prefix.len().min(MAGIC.len())]))
    }

    /// The files with the journal's pieces laid over them must have been verified in this run.
    pub fn apply(&self, writes: &Writes, journal: &mut RepairJournal<'_>) -> Result<()> {
        let (fs, targets) = (self.engine.fs, &self.plan.targets);
        let changing: Vec<_> = writes.wrong_bytes.keys().copied().collect();
        let to_mark: BTreeSet<_> = (changing.iter())
            .map(|&index| (index, targets[index].first_of_shard))
            // A new raw part appears whole, so the part with the magic need not be touched for it.
            .filter(|&(index, first)| index == first || !self.files[index].is_new)
            .map(|(_, first)| first)
            .collect();
        let must_cut_journal = self.space_for(writes)?.check().is_err();
        let mut locks = Vec::new();
        for index in BTreeSet::from_iter(changing.iter().chain(&to_mark)) {
            locks.push(self.files[*index].claim(self.engine)?);
        }
        for file in self.files {
            check_unchanged(fs, &file.path, file.stat.as_ref().expect("every file is there now"))?;
        }
        if changing.is_empty() {
            return Ok(());
        }
        commit_repair(journal)?;

        for &index in &to_mark {
            write_verified(&*self.open(index)?, self.path(index), 0, &REPAIR_MARK)?;
        }
        let bytes =
            writes.pieces.iter().map(|(piece, _)| piece.source.end - piece.source.start).sum();
        in_phase(self.engine.observer, Phase::Writing, bytes, || {
            self.write_pieces(writes, journal, must_cut_journal)
        })?;
        for &index in &changing {
            let (sink, target) = (self.open(index)?, &targets[index]);
            sink.set_len(target.len).or_cannot("write", self.path(index))?;
            let start = if target.first_of_shard == index { MAGIC.len() } else { 0 };
            if self.files[index].has_wrong_prefix && start < target.prefix.len() {
                write_verified(&*sink, self.path(index), start as u64, &target.prefix[start..])?;
            }
            sink.sync().or_cannot("sync", self.path(index))?;
        }
        if must_cut_journal {
            commit_repair(journal)?;
        }
        for &index in &to_mark {
            write_verified(&*self.open(index)?, self.path(index), 0, &MAGIC)?;
        }
        journal.clear_pieces();
        Ok(())
    }

    /// The most that the writes can take while the journal keeps its pieces.
    fn space_for(&self, writes: &Writes) -> Result<SpaceNeeds<'_>> {
        let mut by_file = BTreeMap::<usize, u64>::new();
        for place in writes.pieces.iter().flat_map(|(_, places)| places) {
            *by_file.entry(place.file).or_default() += place.source.end - place.source.start;
        }
        let mut needs = SpaceNeeds::new(self.engine);
        for (index, bytes) in by_file {
            needs.add(self.path(index), bytes, self.plan.targets[index].len)?;
        }
        Ok(needs)
    }

    fn write_pieces(
        &self,
        writes: &Writes,
        journal: &mut RepairJournal<'_>,
        must_cut_journal: bool,
    ) -> Result<()> {
        let (mut batch, mut batch_len, mut bytes) = (Batch::default(), 0, Vec::new());
        let longest_batch =
            if must_cut_journal { window_len(self.engine) } else { self.engine.tuning.batch_len() };
        for (number, (piece, places)) in (1..).zip(&writes.pieces) {
            journal.read_piece(piece, &mut bytes)?;
            for place in places {
                let (path, part) = (self.path(place.file), share_of(piece, place, &bytes));
                if let Entry::Vacant(entry) = batch.sinks.entry(place.file) {
                    entry.insert(self.open(place.file)?);
                }
                batch.sinks[&place.file].write_at(place.offset, part).or_cannot("write", path)?;
                batch.written.push((place.clone(), digest(part)));
            }
            self.engine.observer.on_event(Event::Advanced(bytes.len() as u64));
            batch_len += bytes.len() as u64;
            if batch_len >= longest_batch || number == writes.pieces.len() {
                self.sync_and_read_back(&std::mem::take(&mut batch))?;
                batch_len = 0;
                if must_cut_journal {
                    journal.cut_before(piece)?;
                    let folder = folder_of(&journal.path);
                    self.engine
                        .fs
                        .reclaim_space(folder, Duration::ZERO)
                        .or_cannot("sync", folder)?;
                }
            }
        }
        Ok(())
    }

    fn sync_and_read_back(&self, batch: &Batch) -> Result<()> {
        for (&index, sink) in &batch.sinks {
            sink.sync().or_cannot("sync", self.path(index))?;
        }
        let mut buffer = Buffer::default();
        for (place, expected) in &batch.written {
            let (path, len) =
                (self.path(place.file), (place.source.end - place.source.start) as usize);
            let found = batch.sinks[&place.file].read_back(place.offset, len, &mut buffer);
            if digest(found.or_cannot("read back", path)?) != *expected {
                let hint = "suspect the disk, its cable or the memory; then run the command again";
                return Err(Finding::read_back_mismatch(path).hint(hint).into());
            }
        }
        Ok(())
    }

    fn path(&self, index: usize) -> &Path {
        &self.files[index].path
    }

    fn open(&self, index: usize) -> Result<Box<dyn Sink>> {
        let path = self.path(index);
        self.engine.fs.open_sink(path, Open::Update, IoMode::Buffered).or_cannot("open", path)
    }
}

/// From here on, `--abort` is refused. An update writes only to new files here, and commits later.
fn commit_repair(journal: &mut RepairJournal<'_>) -> Result<()> {
    journal.begin()?;
    if journal.request.replacement.is_none() {
        journal.append(Record::Commit)?;
    }
    journal.sync()
}

/// On a full disk, about this much is moved from the journal to the files at a time.
pub(super) fn window_len(engine: Engine<'_>) -> u64 {
    engine.tuning.chunk as u64 / 2
}

/// Writes that have not been synced and read back yet.
#[derive(Default)]
struct Batch {
    sinks: BTreeMap<usize, Box<dyn Sink>>,
    written: Vec<(Placement, Digest)>,
}

/// The bytes of a piece that belong to one of its places.
fn share_of<'b>(piece: &Piece, place: &Placement, bytes: &'b [u8]) -> &'b [u8] {
    let start = piece.source.start;
    &bytes[(place.source.start - start) as usize..(place.source.end - start) as usize]
}

/// The distance from the first different byte to the last. Bytes in damage are often right by chance.
fn differing_len(ours: &[u8], theirs: &[u8]) -> u64 {
    let differs = |(a, b): (&u8, &u8)| a != b;
    let first = ours.iter().zip(theirs).position(differs);
    let last = ours.iter().zip(theirs).rposition(differs);
    first.zip(last).map_or(0, |(first, last)| (last + 1 - first) as u64)
}
