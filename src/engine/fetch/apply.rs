//! Writes the verified pieces into the files, over the bytes that are there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::diagnose::{FileRepair, Restoration};
use super::files::window_len;
use super::keeper::Keeper;
use super::settle::Proof;
use super::unsynced::Unsynced;
use super::writes::Writes;
use crate::discover::{self, REPAIR_MARK};
use crate::display::Size;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::SpaceNeeds;
use crate::plan::{Ranges, digest};
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::record::{OwnFile, RepairRecord};
use crate::remedy::{Flag, phrase};
use crate::storage::identity::check_unchanged;
use crate::storage::{Buffer, IoMode, LockKind, Sink, folder_of, write_verified};

impl<'r> Restoration<'r, '_> {
    /// Makes the files as they were verified, and gives the new ones their names. Without a `keeper`,
    /// the bytes that are overwritten and the files that are replaced are given up.
    pub fn commit(
        &mut self,
        Proof { verified, writes }: &Proof,
        keeper: Option<&mut Keeper<'_>>,
    ) -> Result<()> {
        let engine = self.fetcher.engine;
        stop_if_cancelled(engine.observer)?;
        discover::check_unchanged(engine.fs, &self.fetcher.source.model.files)?;
        // A repair replaces only error pages, and an update overwrites only its own new files.
        let (for_bytes, for_files) =
            if self.is_replacing() { (None, keeper) } else { (keeper, None) };
        self.apply(writes, for_bytes)?;
        self.note_writes(writes);
        self.swap(verified, for_files)
    }

    /// The undo file for the bytes that a repair overwrites.
    pub fn keeper(&self) -> Result<Keeper<'r>> {
        // A mark shows an interrupted repair even if its journal is gone.
        let was_begun = self.journal.is_resumed || self.files.iter().any(|file| file.is_marked);
        let (engine, places) = (self.fetcher.engine, self.places);
        Keeper::open(engine, OwnFile::RepairUndo, &places[0], places, was_begun)
    }

    pub(super) fn apply(&mut self, writes: &Writes, keeper: Option<&mut Keeper<'_>>) -> Result<()> {
        let engine = self.fetcher.engine;
        let changing: Vec<_> = writes.wrong_bytes.keys().copied().collect();
        let to_mark: BTreeSet<_> = (changing.iter())
            .map(|&index| (index, self.files[index].target.first_of_shard))
            // A new raw part appears whole, so the part with the magic need not be touched for it.
            .filter(|&(index, first)| index == first || !self.files[index].is_new)
            .map(|(_, first)| first)
            .collect();
        for index in BTreeSet::from_iter(changing.iter().chain(&to_mark)) {
            self.claimed
                .insert(*index, self.files[*index].claim(engine.fs, self.claimant, self.access())?);
        }
        // Every run locks the first file of a set. A lock on each could need too many open files.
        let first = self.files.iter().find(|file| !file.is_new).filter(|_| !changing.is_empty());
        let _lock = first.map(|first| engine.lock(&first.path, LockKind::Exclusive)).transpose()?;
        for file in &self.files {
            // An update that goes one file at a time has not made the later ones yet.
            if let Some(stat) = &file.stat {
                check_unchanged(engine.fs, &file.path, stat)?;
            }
        }
        if changing.is_empty() {
            return Ok(());
        }
        if let Some(keeper) = keeper {
            let to_keep = self.data_to_keep(writes, keeper);
            self.check_room_to_keep(&to_keep, keeper)?;
            self.record_commit()?;
            self.keep(writes, to_keep, keeper)?;
        } else {
            self.record_commit()?;
        }
        // The journal is cut from its end, which is possible only if all its pieces are written now.
        // An update that has deleted old files must never lose the record of its commit in that way.
        let has_all_pieces = writes.pieces.len() == self.journal.pieces().count();
        let needs_its_commit = self.is_replacing() && self.journal.is_committed;
        let must_cut_journal =
            has_all_pieces && !needs_its_commit && self.space_for(writes)?.check().is_err();
        for &index in &to_mark {
            write_verified(&*self.open(index)?, self.path(index), 0, &REPAIR_MARK)?;
        }
        let bytes =
            writes.pieces.iter().map(|(piece, _)| piece.source.end - piece.source.start).sum();
        in_phase(engine.observer, Phase::Writing, bytes, || {
            self.write_pieces(writes, must_cut_journal)
        })?;
        for &index in &changing {
            let (sink, target) = (self.open(index)?, &self.files[index].target);
            sink.set_len(target.len).or_cannot("write", self.path(index))?;
            let start = if target.first_of_shard == index { MAGIC.len() } else { 0 };
            if self.files[index].has_wrong_prefix && start < target.prefix.len() {
                write_verified(&*sink, self.path(index), start as u64, &target.prefix[start..])?;
            }
            sink.sync().or_cannot("sync", self.path(index))?;
        }
        if must_cut_journal {
            self.record_commit()?;
        }
        for &index in &to_mark {
            write_verified(&*self.open(index)?, self.path(index), 0, &MAGIC)?;
        }
        writes.pieces.iter().for_each(|(piece, _)| self.journal.forget_piece(piece));
        Ok(())
    }

    /// From here on, `--abort` is refused. An update writes only to new files here, and commits later.
    fn record_commit(&mut self) -> Result<()> {
        self.journal.begin()?;
        if !self.is_replacing() {
            self.journal.append(RepairRecord::Commit)?;
        }
        self.journal.sync()
    }

    /// The data of each file that has to be kept, and is not yet.
    fn data_to_keep(&self, writes: &Writes, keeper: &Keeper<'_>) -> Vec<(usize, Ranges)> {
        let mut to_keep = Vec::new();
        for (&index, losses) in &writes.losses {
            let target = &self.files[index].target;
            let kept = keeper.ranges_of(target.path);
            // An interrupted run has kept all of this file before it began to write. What else differs
            // now is from a torn write, and so may the first bytes of any file be.
            let was_begun = self.files[target.first_of_shard].is_marked;
            if was_begun && self.journal.has_kept_before() {
                continue;
            }
            let data = losses.data().without(&kept);
            let is_torn_mark = self.journal.is_committed
                && data.iter().all(|range| range.end <= MAGIC.len() as u64);
            to_keep.push((index, if is_torn_mark { Ranges::default() } else { data }));
        }
        to_keep
    }

    fn check_room_to_keep(&self, to_keep: &[(usize, Ranges)], keeper: &Keeper<'_>) -> Result<()> {
        let bytes = to_keep.iter().map(|(_, data)| data.bytes()).sum();
        let mut needs = self.fetcher.engine.space_needs();
        needs.add(&keeper.path, bytes, bytes)?;
        needs.check().map_err(|error| {
            error.map(|problem| {
                problem
                    .detail(format!("gguf keeps the {} that it overwrites, so that you can undo the repair", Size(bytes)))
                    .hint(phrase!["free that space; or if you are sure that those bytes are only damage, add ", Flag::NoUndo])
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
            let file = &self.files[index];
            let path = file.target.path;
            if file.is_marked {
                keeper.keep_magic(path)?;
            }
            // An undo writes a mark over the first bytes, so it needs those too.
            let start = Ranges::from(0..file.len().min(MAGIC.len() as u64));
            keeper.keep_bytes(path, &file.path, &data.or(&start))?;
            keeper.keep_zeros(path, &writes.losses[&index].gaps())?;
            if file.len() > file.target.len {
                keeper.keep_length(path, file.len())?;
            }
        }
        keeper.seal()
    }

    /// The most that the writes can take while the journal keeps its pieces.
    fn space_for(&self, writes: &Writes) -> Result<SpaceNeeds<'_>> {
        let mut by_file = BTreeMap::<usize, u64>::new();
        for place in writes.pieces.iter().flat_map(|(_, places)| places) {
            *by_file.entry(place.at.output.file).or_default() += place.len;
        }
        let mut needs = self.fetcher.engine.space_needs();
        for (index, bytes) in by_file {
            needs.add(self.path(index), bytes, self.files[index].target.len)?;
        }
        Ok(needs)
    }

    fn write_pieces(&mut self, writes: &Writes, must_cut_journal: bool) -> Result<()> {
        let (engine, files, mut buffer) = (self.fetcher.engine, &self.files, Buffer::default());
        let (mut batch, mut batch_len) = (Unsynced::default(), 0);
        let longest_batch =
            if must_cut_journal { window_len(engine) } else { engine.tuning.batch_len() };
        for (number, (piece, places)) in (1..).zip(&writes.pieces) {
            let bytes = self.journal.read_piece(piece)?;
            for place in places {
                let (at, part) = (place.at.output, self.share_of(piece, place, &bytes));
                // One piece may belong into any number of small files.
                if batch.has_too_many_files() {
                    std::mem::take(&mut batch).sync_and_read_back(&mut buffer)?;
                }
                let sink = match batch.sink_of(at.file) {
                    Some(sink) => sink,
                    None => self.open(at.file)?.into(),
                };
                let path = &files[at.file].path;
                sink.write_at(at.offset, part).or_cannot("write", path)?;
                batch.add((&sink, path), *place, digest(part));
            }
            engine.observer.on_event(Event::Advanced(bytes.len() as u64));
            batch_len += bytes.len() as u64;
            if batch_len >= longest_batch || number == writes.pieces.len() {
                std::mem::take(&mut batch).sync_and_read_back(&mut buffer)?;
                batch_len = 0;
                if must_cut_journal {
                    self.journal.cut_before(piece)?;
                    let folder = folder_of(&self.journal.path);
                    engine.fs.reclaim_space(folder, Duration::ZERO).or_cannot("sync", folder)?;
                }
            }
        }
        Ok(())
    }

    /// Replaces the guesses of the diagnosis with what was really wrong.
    fn note_writes(&mut self, writes: &Writes) {
        let (guesses, read) = (std::mem::take(&mut self.faults), self.fetcher.read_so_far());
        // An update in place has completed its new files earlier.
        let new_files = (0..self.files.len()).filter(|&index| self.files[index].is_new);
        for index in BTreeSet::from_iter(new_files.chain(writes.wrong_bytes.keys().copied())) {
            let damaged_bytes = writes.wrong_bytes.get(&index).copied().unwrap_or(0);
            let (file, path) = (&self.files[index], self.files[index].target.path);
            let guess = guesses.iter().find(|guess| guess.path == path).cloned();
            self.faults.push(FileRepair {
                path: path.to_owned(),
                damaged_bytes: if file.is_new { 0 } else { damaged_bytes },
                is_in_doubt: false,
                fetched_bytes: file.target.bytes().and(&read).bytes(),
                ..guess.unwrap_or_default()
            });
            if file.destination.is_none() {
                self.changed.push(path.to_owned());
            }
        }
    }

    fn path(&self, index: usize) -> &Path {
        &self.files[index].path
    }

    fn open(&self, index: usize) -> Result<Box<dyn Sink>> {
        self.claimed[&index].open(IoMode::Buffered)
    }
}
