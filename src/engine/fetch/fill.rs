//! Writes the new files of a fetch, in one pass. Bytes go to their place as they arrive, in any order.
//! The SHA-256 follows them in order, and the read-back is one batch behind.
//!
//! So an unfinished file has holes, which read as zeros. A later run fetches those, and any range
//! whose digest in the journal shows that a power cut has spoiled it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use super::diagnose::Restoration;
use super::fetcher::{Fetcher, FileEvidence, PublishedFile};
use super::journal::RepairJournal;
use super::unsynced::Unsynced;
use super::work_file::WorkFile;
use crate::check::data::read_rebuilt;
use crate::discover::REPAIR_MARK;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::hashing::{Algorithm, Hasher};
use crate::job::{Metadata, own_file};
use crate::pass::{Chunk, FileDigest, Pass, SharedStage, Substitute};
use crate::plan::{Holdings, Position, Ranges, digest};
use crate::progress::Phase;
use crate::record::RepairRecord;
use crate::storage::{Buffer, IoMode, Sink};
use crate::threads::lock;

/// Holes are looked for in blocks of this length. A shorter one is left for the checksum to find.
const HOLE_BLOCK: usize = 256;

impl Restoration<'_, '_> {
    /// Completes the new files with these indexes. A published file that lies wholly in them, and
    /// matches a trusted checksum, gets its evidence.
    pub(super) fn fill(&mut self, indexes: &[usize]) -> Result<()> {
        self.fill_by(self.fetcher, indexes)
    }

    /// The same, with a `fetcher` that may have another observer.
    pub(super) fn fill_by(&mut self, fetcher: &Fetcher<'_>, indexes: &[usize]) -> Result<()> {
        if indexes.is_empty() {
            return Ok(());
        }
        let fs = fetcher.engine.fs;
        self.journal.begin()?;
        for &index in indexes {
            self.begin_file(&self.files[index])?;
        }
        let wanted: Ranges = indexes.iter().flat_map(|&i| self.files[i].target.bytes()).collect();
        let elsewhere = self.planned.held().without(&wanted).or(&self.journal.held());
        let local = self.reusable.held();
        let mut work = Vec::new();
        for (number, file) in self.published.iter().enumerate() {
            if file.has_any_of(&wanted) {
                let is_hashed = file.is_trusted && !file.has_any_of(&elsewhere);
                let ranges = ranges_to_read(&self.planned, file, (&wanted, &local), is_hashed);
                let hash = is_hashed.then(|| FileDigest(Hasher::new(Algorithm::Sha256)));
                work.push((number, ranges, hash));
            }
        }

        let is_all_local = wanted.without(&local).is_empty();
        let filler = Filler {
            fetcher,
            files: &self.files,
            planned: &self.planned,
            reusable: &self.reusable,
            local,
            journal: Mutex::new(self.journal),
            sinks: Mutex::default(),
            batch: Mutex::default(),
            full_batches: Mutex::default(),
            unproved: Mutex::default(),
            has_disk_failed: false.into(),
        };
        let pass =
            fetcher.pass(if is_all_local { Phase::Writing } else { Phase::Fetching }, &filler);
        // Several lanes in one file would leave holes that are as long as a shard.
        let has_lane_for_each_file =
            self.files.len() >= self.published.len() + self.unchanged.len();
        let lanes_at_once = if has_lane_for_each_file { pass.lanes_at_once } else { 1 };
        let lanes = (work.iter_mut())
            .map(|(_, ranges, hash)| fetcher.aligned_lane(std::mem::take(ranges), vec![hash]));
        let outcome = Pass { shared: Some(&filler), lanes_at_once, ..pass }.run(lanes.collect());
        filler.close();
        outcome?;

        for &index in indexes {
            let WorkFile { path, target, stat, is_filled, .. } = &mut self.files[index];
            own_file(fs, path).open_after(target.len)?.sync().or_cannot("sync", path)?;
            *stat = Some(fs.stat(path).or_cannot("check", path)?);
            *is_filled = true;
        }
        for (number, _, hash) in work {
            let file = &mut self.published[number];
            if let (Some(mut found), Some(expected)) = (hash, &file.checksum)
                && found.0.finish() == expected.sha256
            {
                file.evidence = Some(FileEvidence::Checksum);
            }
        }
        self.journal.sync()
    }

    /// Makes the file if need be. It starts with a mark, so that no loader takes it for a model.
    fn begin_file(&self, file: &WorkFile<'_>) -> Result<()> {
        let (fs, path) = (self.fetcher.engine.fs, &file.path);
        let sink = if file.stat.is_some() {
            own_file(fs, path).open(IoMode::Buffered)?
        } else {
            // It inherits from the file that it replaces, or else from the first one that is there.
            let mut like = file.destination.iter().chain(self.places);
            let metadata = match like.find(|path| fs.stat(path).is_ok()) {
                Some(like) => Metadata::of_replaced(fs, like)?,
                None => self.journal.metadata.clone(),
            };
            own_file(fs, path).create(&metadata)?
        };
        fs.sync_folder_of(path)?;
        let (start, rest) = match file.target.prefix.strip_prefix(&MAGIC) {
            Some(rest) => (&REPAIR_MARK[..], rest),
            None => (&[][..], file.target.prefix),
        };
        sink.write_at(0, start).or_cannot("write", path)?;
        sink.write_at(start.len() as u64, rest).or_cannot("write", path)?;
        if file.stat.is_some() {
            // What an earlier run has written is read from the device, so it has to be there.
            sink.sync().or_cannot("sync", path)?;
        }
        Ok(())
    }
}

/// The ranges of a published file that the pass reads, in order. Each has one place in one new file,
/// or none, and is wholly local or not at all. Only a hash needs those that have no place.
fn ranges_to_read(
    planned: &Holdings<'_>,
    file: &PublishedFile<'_>,
    (wanted, local): (&Ranges, &Ranges),
    is_hashed: bool,
) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for span in planned.within(file.range.clone()) {
        let whole: Ranges = wanted.within(planned.range_of(&span)).collect();
        let here: Ranges = whole.iter().flat_map(|range| local.within(range)).collect();
        ranges.extend(whole.without(&here).into_iter().chain(here));
    }
    if is_hashed {
        ranges.extend(Ranges::from(file.range.clone()).without(wanted));
    }
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// Gives each chunk its bytes from the cheapest place, and writes them.
struct Filler<'f, 'j> {
    fetcher: &'f Fetcher<'f>,
    files: &'f [WorkFile<'f>],
    planned: &'f Holdings<'f>,
    reusable: &'f Holdings<'f>,
    /// The bytes that `reusable` has.
    local: Ranges,
    journal: Mutex<&'f mut RepairJournal<'j>>,
    /// A file stays open only while a thread or a batch needs it, since a set may have thousands.
    sinks: Mutex<BTreeMap<usize, Weak<dyn Sink>>>,
    batch: Mutex<Unsynced<'f>>,
    full_batches: Mutex<Vec<Unsynced<'f>>>,
    /// The file and the offset of each chunk that has been begun, and has not been read back yet.
    unproved: Mutex<BTreeSet<(usize, u64)>>,
    has_disk_failed: AtomicBool,
}

impl Substitute for Filler<'_, '_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let (fs, range) = (self.fetcher.engine.fs, self.fetcher.range_of(chunk));
        let in_source = Position { file: chunk.file, offset: chunk.offset };
        let Some(place) = self.planned.within(range.clone()).next() else {
            return read_rebuilt(fs, self.planned, in_source, into, spare);
        };
        let (at, sink) = (place.at.output, self.sink_of(place.at.output.file)?);
        let file = &self.files[at.file];
        let mut lacking = self.read_earlier_bytes((&*sink, at), &range, into, spare)?;
        if lacking.is_empty() {
            return Ok(());
        }
        lock(&self.unproved).insert((at.file, at.offset));
        let write = |start: u64, bytes: &[u8]| {
            sink.write_to_cache(at.offset + (start - range.start), bytes)
                .or_cannot("write", &file.path)
        };
        if self.local.within(range.clone()).next().is_some() {
            read_rebuilt(fs, self.reusable, in_source, into, spare)?;
            write(range.start, into)?;
            // A downloader that gives its file the whole length at once fills it in any order.
            let may_have_holes = file.download.as_ref().is_some_and(|old| old.1 == file.target.len);
            lacking = if may_have_holes { holes_in(into, range.start) } else { Ranges::default() };
        }
        for hole in lacking {
            let part = &mut into[indexes(&hole, range.start)];
            let (count, outcome) = self.fetcher.read_in_parts(hole.start, part, write);
            if count > 0 {
                let arrived = hole.start..hole.start + count as u64;
                lock(&self.journal).append(RepairRecord::Seen(arrived, digest(&part[..count])))?;
            }
            outcome?;
        }

        let digest = digest(into);
        let mut batch = lock(&self.batch);
        batch.add((&sink, &file.path), place, digest);
        if batch.is_full(self.fetcher.engine.tuning.batch_len()) {
            lock(&self.full_batches).push(std::mem::take(&mut batch));
        }
        Ok(())
    }
}

impl Filler<'_, '_> {
    fn sink_of(&self, index: usize) -> Result<Arc<dyn Sink>> {
        let mut sinks = lock(&self.sinks);
        if let Some(sink) = sinks.get(&index).and_then(Weak::upgrade) {
            return Ok(sink);
        }
        let file = own_file(self.fetcher.engine.fs, &self.files[index].path);
        let sink = Arc::from(file.open(IoMode::Buffered)?);
        sinks.insert(index, Arc::downgrade(&sink));
        Ok(sink)
    }

    /// Reads what an earlier run has written of this `range` of the source, and returns the rest.
    fn read_earlier_bytes(
        &self,
        (sink, at): (&dyn Sink, Position),
        range: &Range<u64>,
        into: &mut [u8],
        spare: &mut Buffer,
    ) -> Result<Ranges> {
        let file = &self.files[at.file];
        let len = file.len().saturating_sub(at.offset).min(into.len() as u64);
        if len == 0 {
            return Ok(range.clone().into());
        }
        let (earlier, end) = (&mut into[..len as usize], range.start + len);
        let on_device = sink.read_back(at.offset, earlier.len(), spare);
        earlier.copy_from_slice(on_device.or_cannot("read", &file.path)?);
        let seen = lock(&self.journal).seen_in(&(range.start..end));
        let (mut intact, mut spoiled) = (Vec::new(), Vec::new());
        for (part, expected) in seen {
            let is_intact = digest(&earlier[indexes(&part, range.start)]) == expected;
            if is_intact { intact.push(part) } else { spoiled.push(part) }
        }
        let doubtful = holes_in(earlier, range.start).or(&spoiled.into_iter().collect());
        Ok(doubtful.without(&intact.into_iter().collect()).or(&(end..range.end).into()))
    }

    /// After a failure of the disk, the cache may show bytes that the disk lacks. No run must trust
    /// those, so they are cut off. If that fails too, the first failure is the one worth reporting.
    fn close(self) {
        if !self.has_disk_failed.load(SeqCst) {
            return;
        }
        // The lowest offset of each file comes last, and so it stays in the map.
        let first_unproved: BTreeMap<_, _> = lock(&self.unproved).iter().rev().copied().collect();
        for (index, offset) in first_unproved {
            let _ = self.sink_of(index).map(|sink| sink.set_len(offset));
        }
    }
}

impl SharedStage for Filler<'_, '_> {
    /// A chunk has been written by the time that it is loaded.
    fn feed(&self, _: &Chunk<'_>, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn follow_up(&self, buffer: &mut Buffer) -> Result<bool> {
        let Some(batch) = lock(&self.full_batches).pop() else { return Ok(false) };
        batch
            .sync_and_read_back(buffer)
            .inspect_err(|_| self.has_disk_failed.store(true, SeqCst))?;
        for at in batch.places() {
            lock(&self.unproved).remove(&(at.file, at.offset));
        }
        lock(&self.journal).sync().map(|()| true)
    }

    fn flush(&self) -> Result<()> {
        let last = std::mem::take(&mut *lock(&self.batch));
        lock(&self.full_batches).push(last);
        Ok(())
    }
}

/// Where a range is in bytes that begin at `start`.
fn indexes(range: &Range<u64>, start: u64) -> Range<usize> {
    (range.start - start) as usize..(range.end - start) as usize
}

/// The long runs of zeros in bytes that begin at `start`, or all of them if they are only zeros.
fn holes_in(bytes: &[u8], start: u64) -> Ranges {
    let is_zero = |byte: &&u8| **byte == 0;
    let (mut holes, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let after = bytes[at..].iter().take_while(is_zero).count();
        let before = bytes[..at].iter().rev().take_while(is_zero).count();
        if before + after >= HOLE_BLOCK.min(bytes.len()) {
            holes.push(start + (at - before) as u64..start + (at + after) as u64);
        }
        at += after + HOLE_BLOCK;
    }
    holes.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_is_found_to_the_byte_wherever_it_lies() {
        for start in [0, 1, 255, 256, 700, 2000 - 2 * HOLE_BLOCK] {
            let mut bytes = [7; 2000];
            bytes[start..start + 2 * HOLE_BLOCK].fill(0);
            bytes[1400] = 0;
            let expected = 10 + start as u64..10 + (start + 2 * HOLE_BLOCK) as u64;
            assert_eq!(Vec::from_iter(holes_in(&bytes, 10)), [expected], "{start}");
        }
        assert_eq!(holes_in(&[0; 5], 10).bytes(), 5);
    }
}
