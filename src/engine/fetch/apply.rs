//! Writes the verified pieces into the files, over the bytes that are there.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::holdings::Holdings;
use super::journal::{Piece, RepairJournal};
use super::keeper::Keeper;
use super::losses::{Losses, SHORTEST_GAP};
use super::space::SpaceNeeds;
use super::work_file::WorkFile;
use crate::Finding;
use crate::display::Size;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::Claimant;
use crate::model::REPAIR_MARK;
use crate::plan::{Digest, Placement, Ranges, RepairPlan, Target, digest};
use crate::progress::{Event, Phase, in_phase};
use crate::record::repair_journal::Record;
use crate::storage::identity::check_unchanged;
use crate::storage::{
    Buffer, IoMode, LockKind, Open, Sink, folder_of, is_on_device, write_verified,
};

const MOST_OPEN_FILES: usize = 16;

/// What has to be written into which file.
pub(crate) struct Writes {
    /// The last piece of the journal comes first, so that the journal can be cut as they are written.
    pieces: Vec<(Piece, Vec<Placement>)>,
    /// The index of each file that changes, with the number of its present bytes that are wrong.
    pub wrong_bytes: BTreeMap<usize, u64>,
    /// What the user's files lose, by their indexes.
    losses: BTreeMap<usize, Losses>,
}

pub(super) struct Applier<'a> {
    pub engine: Engine<'a>,
    pub plan: &'a RepairPlan,
    pub files: &'a [WorkFile],
    pub claimant: &'a Claimant<'a>,
}

impl Applier<'_> {
    pub fn find_writes(&self, journal: &RepairJournal<'_>) -> Result<Writes> {
        let targets = &self.plan.targets;
        let whole = targets.iter().map(|target| (target.path.clone(), target.len)).collect();
        let places = Holdings::new(whole, self.plan.placements());
        let mut writes =
            Writes { pieces: Vec::new(), wrong_bytes: BTreeMap::new(), losses: BTreeMap::new() };
        let mut theirs = Vec::new();
        for piece in journal.pieces() {
            let mut needed = Vec::new();
            for place in places.within(piece.source.clone()) {
                let (file, range) = (&self.files[place.file], place.in_file());
                let mut wrong = 0;
                if range.start < file.len() {
                    journal.read_piece(piece, &mut theirs)?;
                    let new = share_of(piece, &place, &theirs);
                    wrong = self.compare(place.file, range.clone(), Some(new), &mut writes)?;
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
            if file.has_wrong_prefix && !file.is_new {
                self.compare(
                    index,
                    0..target.prefix.len() as u64,
                    Some(&target.prefix),
                    &mut writes,
                )?;
            }
            for at in (target.len..file.len()).step_by(self.engine.tuning.chunk) {
                self.compare(index, at..at + self.engine.tuning.chunk as u64, None, &mut writes)?;
            }
        }
        Ok(writes)
    }

    /// Notes what a file loses if this range gets the `new` bytes, or without those is cut off.
    /// Returns how many bytes are wrong.
    fn compare(
        &self,
        index: usize,
        range: Range<u64>,
        new: Option<&[u8]>,
        writes: &mut Writes,
    ) -> Result<u64> {
        let (file, margin) = (&self.files[index], SHORTEST_GAP as u64);
        // The bytes around the range show whether zeros at its edge are part of a gap.
        let read = range.start.saturating_sub(margin)..file.len().min(range.end + margin);
        let mut old = vec![0; (read.end - read.start) as usize];
        let source = self.engine.fs.open(&file.path, IoMode::Buffered);
        source
            .and_then(|source| source.read_at(read.start, &mut old))
            .or_cannot("read", &file.path)?;
        if file.is_marked && read.start == 0 {
            old[..MAGIC.len()].copy_from_slice(&MAGIC);
        }
        let inside =
            (range.start - read.start) as usize..(range.end.min(read.end) - read.start) as usize;
        let wrong = new.map_or(inside.len() as u64, |new| differing_len(&old[inside.clone()], new));
        if wrong > 0 && !file.is_new {
            let is_lost = |at| {
                inside.contains(&at) && new.is_none_or(|new| new[at - inside.start] != old[at])
            };
            writes.losses.entry(index).or_default().add(read.start, &old, is_lost);
        }
        Ok(wrong)
    }

    /// The data of each file that has to be kept, and is not yet.
    fn data_to_keep(
        &self,
        writes: &Writes,
        keeper: &Keeper<'_>,
        journal: &RepairJournal<'_>,
    ) -> Vec<(usize, Ranges)> {
        let mut to_keep = Vec::new();
        for (&index, losses) in &writes.losses {
            let target = &self.plan.targets[index];
            let kept = keeper.ranges_of(&target.path);
            // An interrupted run has kept all of this file before it began to write. What else differs
            // now is from a torn write, and so may the first bytes of any file be.
            let was_begun = self.files[target.first_of_shard].is_marked;
            if was_begun && journal.has_kept_before() {
                continue;
            }
            let data = losses.data().without(&kept);
            let is_torn_mark =
                journal.is_committed && data.iter().all(|range| range.end <= MAGIC.len() as u64);
            to_keep.push((index, if is_torn_mark { Ranges::default() } else { data }));
        }
        to_keep
    }

    fn check_room_to_keep(&self, to_keep: &[(usize, Ranges)], keeper: &Keeper<'_>) -> Result<()> {
        let bytes = to_keep.iter().map(|(_, data)| data.bytes()).sum();
        let mut needs = SpaceNeeds::new(self.engine);
        needs.add(&keeper.path, bytes, bytes)?;
        needs.check().map_err(|error| {
            error.map(|problem| {
                problem
                    .detail(format!("gguf keeps the {} that it overwrites, so that you can undo the repair", Size(bytes).decimal()))
                    .hint("free that space; or if you are sure that those bytes are only damage, add --no-undo")
            })
        })
    }

    /// If only gaps are filled, nothing is kept. Otherwise the gaps are, so that an undo is exact.
    fn keep(
        &self,
        writes: &Writes,
        to_keep: Vec<(usize, Ranges)>,
        keeper: &mut Keeper<'_>,
    ) -> Result<()> {
        if to_keep.iter().all(|(_, data)| data.is_empty()) {
            return Ok(());
        }
        for (index, data) in to_keep {
            let (Target { path, len, .. }, file) = (&self.plan.targets[index], &self.files[index]);
            // An undo writes a mark over the first bytes, so it needs those too.
            let start = Ranges::from(0..file.len().min(MAGIC.len() as u64))
                .without(&keeper.ranges_of(path));
            if file.is_marked && !start.is_empty() {
                keeper.keep_magic(path)?;
            }
            keeper.keep_bytes(
                path,
                &file.path,
                &data.or(&start).without(&keeper.ranges_of(path)),
            )?;
            keeper
                .keep_zeros(path, &writes.losses[&index].gaps().without(&keeper.ranges_of(path)))?;
            if file.len() > *len {
                keeper.keep_length(path, file.len())?;
            }
        }
        keeper.seal()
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
    /// Without a `keeper`, the bytes that are overwritten are given up.
    pub fn apply(
        &self,
        writes: &Writes,
        journal: &mut RepairJournal<'_>,
        keeper: Option<&mut Keeper<'_>>,
    ) -> Result<()> {
        let (fs, targets) = (self.engine.fs, &self.plan.targets);
        let changing: Vec<_> = writes.wrong_bytes.keys().copied().collect();
        let to_mark: BTreeSet<_> = (changing.iter())
            .map(|&index| (index, targets[index].first_of_shard))
            // A new raw part appears whole, so the part with the magic need not be touched for it.
            .filter(|&(index, first)| index == first || !self.files[index].is_new)
            .map(|(_, first)| first)
            .collect();
        for index in BTreeSet::from_iter(changing.iter().chain(&to_mark)) {
            self.files[*index].claim(fs, self.claimant)?;
        }
        // Every run locks the first file of a set. A lock on each could need too many open files.
        let first = self.files.iter().find(|file| !file.is_new).filter(|_| !changing.is_empty());
        let _lock =
            first.map(|first| self.engine.lock(&first.path, LockKind::Exclusive)).transpose()?;
        for file in self.files {
            check_unchanged(fs, &file.path, file.stat.as_ref().expect("every file is there now"))?;
        }
        if changing.is_empty() {
            return Ok(());
        }
        match keeper {
            Some(keeper) => {
                let to_keep = self.data_to_keep(writes, keeper, journal);
                self.check_room_to_keep(&to_keep, keeper)?;
                commit_repair(journal)?;
                self.keep(writes, to_keep, keeper)?;
            }
            None => commit_repair(journal)?,
        }
        let must_cut_journal = self.space_for(writes)?.check().is_err();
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
                // One piece may belong into any number of small files.
                if batch.sinks.len() >= MOST_OPEN_FILES {
                    self.sync_and_read_back(&std::mem::take(&mut batch))?;
                }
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
        self.engine
            .fs
            .open_sink(path, Open::UpdateReadOnly, IoMode::Buffered)
            .or_cannot("open", path)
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
