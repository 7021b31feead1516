//! Completes the new files of a fetch. One pass writes them, in any order. A second one follows it in
//! order, and hashes what the disk holds. So a slow connection holds up no other, and the last byte is
//! hashed soon after it has arrived.

use std::ops::Range;

use super::diagnose::Restoration;
use super::fetcher::{Fetcher, FileEvidence, PublishedFile};
use super::filler::{Filler, Pending};
use super::overlap::alongside;
use super::work_file::WorkFile;
use crate::check::data::read_rebuilt;
use crate::discover::REPAIR_MARK;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::hashing::{Algorithm, Hasher};
use crate::job::{Metadata, own_file};
use crate::pass::{Chunk, FileDigest, Pass, Substitute};
use crate::plan::{Holdings, Position, Ranges};
use crate::progress::Phase;
use crate::storage::{Buffer, IoMode};

/// The threads that write need most of the memory, so the hash takes short chunks.
const HASHED_CHUNK_LEN: u64 = 1 << 20;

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
        let files = || indexes.iter().map(|&index| &self.files[index]);
        let wanted: Ranges = files().flat_map(|file| file.target.bytes()).collect();
        let absent: Ranges = files().flat_map(WorkFile::absent).collect();
        let to_write = wanted.without(&self.journal.seen_long_ago().without(&absent));
        let elsewhere = self.planned.held().without(&wanted).or(&self.journal.held());
        let is_hashed = |file: &PublishedFile<'_>| {
            file.is_trusted && file.has_any_of(&wanted) && !file.has_any_of(&elsewhere)
        };
        let hashed = Vec::from_iter(self.published.iter().filter(|file| is_hashed(file)));
        let hashed_bytes = hashed.iter().map(|file| file.range.end - file.range.start).sum();

        let (pending, local) = (&Pending::new(&to_write), &self.reusable.held());
        let whole =
            self.planned.in_files(self.files.iter().map(|it| (it.path.clone(), it.target.len)));
        // Several lanes in one file would leave holes that are as long as a shard.
        let has_file_for_each_lane =
            self.files.len() >= self.published.len() + self.unchanged.len();
        let most_lanes = if has_file_for_each_lane { usize::MAX } else { 1 };
        let write = |fetcher: &Fetcher<'_>| {
            let sides = (&self.planned, &self.reusable);
            let filler = &Filler::new(fetcher, &self.files, sides, self.journal, pending);
            let is_all_local = to_write.without(local).is_empty();
            let pass =
                fetcher.pass(if is_all_local { Phase::Writing } else { Phase::Fetching }, filler);
            let lanes = self.published.iter().map(|file| {
                let ranges = ranges_to_write(&self.planned, file, &to_write, local);
                fetcher.aligned_lane(ranges, fetcher.len_of_written_chunks(), Vec::new())
            });
            let lanes_at_once = pass.lanes_at_once.min(most_lanes);
            // The chunks of a download are short here, so the memory allows some more connections.
            let threads = pass.threads + if fetcher.is_costly { pass.threads / 4 } else { 0 };
            let pass = Pass { shared: Some(filler), lanes_at_once, threads, ..pass };
            let outcome = pass.run(lanes.collect());
            filler.cut_off_doubtful_bytes();
            outcome.map(drop)
        };
        let hash = |fetcher: &Fetcher<'_>| {
            matches_when_written(
                &WhenWritten { fetcher, whole: &whole, pending },
                &hashed,
                most_lanes,
            )
        };
        let matches = alongside(fetcher, write, (hashed_bytes, hash), |_| false)?;
        let right = hashed.iter().zip(matches).filter(|(_, is_right)| *is_right);
        let right: Ranges = right.map(|(file, _)| file.range.clone()).collect();

        for &index in indexes {
            let WorkFile { path, target, stat, holes, is_filled, .. } = &mut self.files[index];
            own_file(fs, path).open_after(target.len)?.sync().or_cannot("sync", path)?;
            *stat = Some(fs.stat(path).or_cannot("check", path)?);
            (*holes, *is_filled) = (Ranges::default(), true);
        }
        for file in self.published.iter_mut().filter(|file| file.has_any_of(&right)) {
            file.evidence = Some(FileEvidence::Checksum);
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
            // What an earlier run has written counts only if it is on the disk.
            sink.sync().or_cannot("sync", path)?;
        }
        Ok(())
    }
}

/// The ranges of a published file that have to be written, in order. Each has one place in one new
/// file, and is wholly local or not at all.
fn ranges_to_write(
    planned: &Holdings<'_>,
    file: &PublishedFile<'_>,
    to_write: &Ranges,
    local: &Ranges,
) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for span in planned.within(file.range.clone()) {
        let whole: Ranges = to_write.within(planned.range_of(&span)).collect();
        let here: Ranges = whole.iter().flat_map(|range| local.within(range)).collect();
        ranges.extend(whole.without(&here).into_iter().chain(here));
    }
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// The published files, put together from the new ones. A chunk waits until it has been synced.
struct WhenWritten<'w> {
    fetcher: &'w Fetcher<'w>,
    whole: &'w Holdings<'w>,
    pending: &'w Pending,
}

impl Substitute for WhenWritten<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let engine = self.fetcher.engine;
        self.pending.wait_for(&self.fetcher.range_of(chunk), engine.observer)?;
        let at = Position { file: chunk.file, offset: chunk.offset };
        read_rebuilt(engine.fs, self.whole, at, into, spare)
    }
}

/// Whether each file matches its checksum.
fn matches_when_written(
    bytes: &WhenWritten<'_>,
    files: &[&PublishedFile<'_>],
    most_lanes: usize,
) -> Result<Vec<bool>> {
    let (fetcher, len) = (bytes.fetcher, bytes.fetcher.chunk_len().min(HASHED_CHUNK_LEN));
    let mut hashes =
        Vec::from_iter(files.iter().map(|_| FileDigest(Hasher::new(Algorithm::Sha256))));
    let lanes = files
        .iter()
        .zip(&mut hashes)
        .map(|(file, hash)| fetcher.aligned_lane(Vec::from([file.range.clone()]), len, vec![hash]));
    let pass = fetcher.pass(Phase::Checking, bytes);
    // Each lane has one thread that loads while another hashes.
    let lanes_at_once = pass.lanes_at_once.min(most_lanes);
    let threads = pass.threads.min(2 * lanes_at_once);
    Pass { lanes_at_once, threads, ..pass }.run(lanes.collect())?;
    let matches = |(file, mut hash): (&&PublishedFile<'_>, FileDigest)| {
        file.checksum.as_ref().is_some_and(|expected| hash.0.finish() == expected.sha256)
    };
    Ok(files.iter().zip(hashes).map(matches).collect())
}
