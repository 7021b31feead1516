//! Gives each chunk of a new file its bytes from the cheapest place, and writes them as they arrive.
//!
//! So an unfinished file has holes, which read as zeros. A later run fetches those, and any range
//! whose digest in the journal shows that a power cut has spoiled it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};

use super::fetcher::Fetcher;
use super::journal::RepairJournal;
use super::work_file::WorkFile;
use crate::check::data::read_rebuilt;
use crate::error::{IoContext, Result};
use crate::job::own_file;
use crate::pass::{Chunk, SharedStage, Substitute};
use crate::plan::{Holdings, Position, Ranges, Span, digest};
use crate::progress::{Observer, stop_if_cancelled};
use crate::record::RepairRecord;
use crate::storage::{Buffer, IoMode, Sink};
use crate::threads::lock;

/// Holes are looked for in blocks of this length. A shorter one is left for the checksum to find.
const HOLE_BLOCK: usize = 256;
const MOST_FILES_IN_A_BATCH: usize = 16;
/// A slow download syncs this often, so that a power cut costs little of its time.
const LONGEST_WAIT_FOR_SYNC: Duration = Duration::from_secs(1);

/// The bytes of the source that are still to be written and synced.
pub(super) struct Pending {
    ranges: Mutex<Ranges>,
    has_shrunk: Condvar,
}

impl Pending {
    pub fn new(ranges: &Ranges) -> Self {
        Self { ranges: Mutex::new(ranges.clone()), has_shrunk: Condvar::new() }
    }

    fn remove(&self, done: &Ranges) {
        let mut ranges = lock(&self.ranges);
        *ranges = ranges.without(done);
        self.has_shrunk.notify_all();
    }

    pub fn wait_for(&self, range: &Range<u64>, observer: &dyn Observer) -> Result<()> {
        let mut ranges = lock(&self.ranges);
        while ranges.within(range.clone()).next().is_some() {
            stop_if_cancelled(observer)?;
            let woken = self.has_shrunk.wait_timeout(ranges, Duration::from_millis(100));
            ranges = woken.unwrap_or_else(|poisoned| poisoned.into_inner()).0;
        }
        Ok(())
    }
}

/// Chunks that have been written, and not synced yet.
#[derive(Default)]
struct Batch {
    sinks: BTreeMap<usize, Arc<dyn Sink>>,
    places: Vec<Span>,
    len: u64,
}

pub(super) struct Filler<'f, 'j> {
    fetcher: &'f Fetcher<'f>,
    files: &'f [WorkFile<'f>],
    planned: &'f Holdings<'f>,
    reusable: &'f Holdings<'f>,
    journal: Mutex<&'f mut RepairJournal<'j>>,
    pending: &'f Pending,
    /// A file stays open only while a thread or a batch needs it, since a set may have thousands.
    sinks: Mutex<BTreeMap<usize, Weak<dyn Sink>>>,
    batch: Mutex<Batch>,
    batch_began: Mutex<Instant>,
    full_batches: Mutex<Vec<Batch>>,
    /// Local bytes are read through these in turn. One for each thread would double the memory.
    spares: [Mutex<Buffer>; 4],
    local_reads: AtomicUsize,
    has_sync_failed: AtomicBool,
}

impl<'f, 'j> Filler<'f, 'j> {
    /// `planned` says where each byte goes, and `reusable` where a local file has it.
    pub fn new(
        fetcher: &'f Fetcher<'f>,
        files: &'f [WorkFile<'f>],
        (planned, reusable): (&'f Holdings<'f>, &'f Holdings<'f>),
        journal: &'f mut RepairJournal<'j>,
        pending: &'f Pending,
    ) -> Self {
        Self {
            fetcher,
            files,
            planned,
            reusable,
            journal: Mutex::new(journal),
            pending,
            sinks: Mutex::default(),
            batch: Mutex::default(),
            batch_began: Instant::now().into(),
            full_batches: Mutex::default(),
            spares: Default::default(),
            local_reads: 0.into(),
            has_sync_failed: false.into(),
        }
    }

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

    /// What an earlier run has not written of this `range` of the source, which belongs `at` this place.
    fn lacking_of(&self, range: &Range<u64>, at: Position, memory: &mut [u8]) -> Result<Ranges> {
        let file = &self.files[at.file];
        let len = file.len().saturating_sub(at.offset).min(memory.len() as u64);
        if len == 0 {
            return Ok(range.clone().into());
        }
        let (earlier, end) = (&mut memory[..len as usize], range.start + len);
        let source = self.fetcher.engine.fs.open(&file.path, IoMode::Buffered);
        source
            .and_then(|source| source.read_at(at.offset, earlier))
            .or_cannot("read", &file.path)?;
        let seen = lock(&self.journal).seen_in(&(range.start..end));
        let (mut intact, mut spoiled) = (Vec::new(), Vec::new());
        for (part, expected) in seen {
            let is_intact = digest(&earlier[indexes(&part, range.start)]) == expected;
            if is_intact { intact.push(part) } else { spoiled.push(part) }
        }
        let doubtful = holes_in(earlier, range.start).or(&spoiled.into_iter().collect());
        Ok(doubtful.without(&intact.into_iter().collect()).or(&(end..range.end).into()))
    }

    /// After a sync has failed, the cache may show bytes that the disk lacks. No run must trust those,
    /// so they are cut off. If that fails too, the first failure is the one worth reporting.
    pub fn cut_off_doubtful_bytes(&self) {
        if !self.has_sync_failed.load(SeqCst) {
            return;
        }
        let mut first_doubtful = BTreeMap::new();
        for place in lock(&self.pending.ranges).iter().flat_map(|range| self.planned.within(range))
        {
            let Position { file, offset } = place.at.output;
            let first = first_doubtful.entry(file).or_insert(offset);
            *first = offset.min(*first);
        }
        for (index, offset) in first_doubtful {
            if self.fetcher.engine.fs.stat(&self.files[index].path).is_ok_and(|it| it.len > offset)
            {
                let _ = self.sink_of(index).map(|sink| sink.set_len(offset));
            }
        }
    }
}

impl Substitute for Filler<'_, '_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], _: &mut Buffer) -> Result<()> {
        let (engine, range) = (self.fetcher.engine, self.fetcher.range_of(chunk));
        let place = self.planned.within(range.clone()).next().expect("the chunk is part of a span");
        let (at, file) = (place.at.output, &self.files[place.at.output.file]);
        let mut lacking = self.lacking_of(&range, at, into)?;
        if lacking.is_empty() {
            self.pending.remove(&range.into());
            return Ok(());
        }
        let sink = self.sink_of(at.file)?;
        let write = |start: u64, bytes: &[u8]| {
            let offset = at.offset + (start - range.start);
            sink.write_to_cache(offset, bytes).or_cannot("write", &file.path)
        };
        if self.reusable.within(range.clone()).next().is_some() {
            let spare = &self.spares[self.local_reads.fetch_add(1, SeqCst) % self.spares.len()];
            let in_source = Position { file: chunk.file, offset: chunk.offset };
            read_rebuilt(engine.fs, self.reusable, in_source, into, &mut lock(spare))?;
            // A downloader that gives its file the whole length at once fills it in any order.
            let may_have_holes = file.download.as_ref().is_some_and(|old| old.1 == file.target.len);
            let holes =
                if may_have_holes { holes_in(into, range.start) } else { Ranges::default() };
            for part in lacking.without(&holes) {
                write(part.start, &into[indexes(&part, range.start)])?;
            }
            lacking = lacking.and(&holes);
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

        let mut batch = lock(&self.batch);
        batch.sinks.insert(at.file, sink);
        batch.len += place.len;
        batch.places.push(place);
        let is_full =
            batch.len >= engine.tuning.batch_len() || batch.sinks.len() >= MOST_FILES_IN_A_BATCH;
        let mut began = lock(&self.batch_began);
        if is_full || self.fetcher.is_costly && began.elapsed() >= LONGEST_WAIT_FOR_SYNC {
            *began = Instant::now();
            lock(&self.full_batches).push(std::mem::take(&mut batch));
        }
        Ok(())
    }
}

impl SharedStage for Filler<'_, '_> {
    /// A chunk has been written by the time that it is loaded.
    fn feed(&self, _: &Chunk<'_>, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn follow_up(&self, _: &mut Buffer) -> Result<bool> {
        let Some(batch) = lock(&self.full_batches).pop() else { return Ok(false) };
        for (&index, sink) in &batch.sinks {
            let synced = sink.sync().inspect_err(|_| self.has_sync_failed.store(true, SeqCst));
            let path = &self.files[index].path;
            synced.or_cannot("sync", path)?;
            // A model is larger than the page cache, and would push everything else out of it.
            let file =
                self.fetcher.engine.fs.open(path, IoMode::Buffered).or_cannot("open", path)?;
            for place in batch.places.iter().filter(|place| place.at.output.file == index) {
                file.forget(place.at.output.offset, place.len);
            }
        }
        // A system reports a failure to only one of two syncs, so the other proves nothing either.
        if !self.has_sync_failed.load(SeqCst) {
            self.pending.remove(&batch.places.iter().map(|it| self.planned.range_of(it)).collect());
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
