//! Writes a new file from its start to its end, with local bytes where there are any.

use std::collections::VecDeque;
use std::ops::Range;

use super::context::Context;
use super::holdings::Holdings;
use super::journal::RepairJournal;
use super::work_file::WorkFile;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::Metadata;
use crate::model::REPAIR_MARK;
use crate::pass::{Chunk, Stage, Substitute};
use crate::plan::{Placement, Ranges, Target, digest};
use crate::progress::Phase;
use crate::record::repair_journal::Record;
use crate::storage::{Buffer, IoMode, Open, Sink};

impl Context<'_> {
    /// Goes on where the file ends. The caller checks its bytes afterwards, like those of any file.
    pub(super) fn fill(
        &self,
        target: &Target,
        file: &mut WorkFile,
        reusable: &Holdings,
        metadata: &Metadata,
        journal: &mut RepairJournal<'_>,
    ) -> Result<()> {
        let (fs, path) = (self.engine.fs, &file.path);
        journal.begin()?;
        let sink = match file.stat {
            Some(_) => fs
                .open_sink(path, Open::UpdateReadOnly, IoMode::Buffered)
                .or_cannot("open", path)?,
            None => metadata.create(fs, path)?,
        };
        self.engine.sync_folder_of(path)?;
        // This makes room for the prefix. No loader may take the file for a model until it is whole.
        let mut prefix = target.prefix.clone();
        if prefix.starts_with(&MAGIC) {
            prefix[..MAGIC.len()].copy_from_slice(&REPAIR_MARK);
        }
        sink.write_at(0, &prefix).or_cannot("write", path)?;

        let (local, rest) = (reusable.held(), file.len()..target.len);
        let mut parts = VecDeque::new();
        for placement in target.placements.iter().filter_map(|p| p.within_file(&rest)) {
            let whole = Ranges::from(placement.source.clone());
            let mut ranges: Vec<_> =
                whole.and(&local).iter().chain(whole.without(&local).iter()).collect();
            ranges.sort_by_key(|range| range.start);
            parts.extend(ranges.iter().filter_map(|range| placement.within_source(range)));
        }
        let ranges: Vec<_> = parts.iter().map(|part| part.source.clone()).collect();
        let is_all_local = ranges.iter().all(|range| is_in(&local, range));
        let phase = if is_all_local { Phase::Writing } else { Phase::Fetching };
        let (sink, synced_len) = (&*sink, file.len());
        let mut appender =
            Appender { context: self, file, sink, journal, local: &local, parts, synced_len };
        let bytes = LocalOrFetched { context: self, reusable, local: &local };
        self.pass(phase, &bytes).run(vec![self.lane(ranges, vec![&mut appender])])?;
        sink.set_len(target.len).or_cannot("write", &appender.file.path)?;
        appender.sync(target.len)?;
        file.stat = Some(fs.stat(&file.path).or_cannot("check", &file.path)?);
        Ok(())
    }
}

/// Each range is wholly local or not at all, so its first byte decides.
fn is_in(local: &Ranges, range: &Range<u64>) -> bool {
    local.within(range.start..range.start + 1).next().is_some()
}

struct LocalOrFetched<'f> {
    context: &'f Context<'f>,
    reusable: &'f Holdings,
    local: &'f Ranges,
}

impl Substitute for LocalOrFetched<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let range = self.context.range_of(chunk);
        if is_in(self.local, &range) {
            self.reusable.read(self.context.engine.fs, &range, into, spare)
        } else {
            self.context.read_source(range.start, into, spare)
        }
    }
}

struct Appender<'f, 'j> {
    context: &'f Context<'f>,
    file: &'f WorkFile,
    sink: &'f dyn Sink,
    journal: &'f mut RepairJournal<'j>,
    local: &'f Ranges,
    /// The parts that have not ended yet, in the order of the lane.
    parts: VecDeque<Placement>,
    synced_len: u64,
}

impl Appender<'_, '_> {
    fn sync(&mut self, len: u64) -> Result<()> {
        if let Err(error) = self.sink.sync() {
            // The cache may now show bytes that the disk lacks, and the next run must not trust them.
            let _ = self.sink.set_len(self.synced_len);
            return Err(error).or_cannot("sync", &self.file.path);
        }
        self.synced_len = len;
        self.journal.sync()
    }
}

impl Stage<'_> for Appender<'_, '_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        let (range, part) = (self.context.range_of(chunk), &self.parts[0]);
        let offset = part.offset + (range.start - part.source.start);
        if range.end == part.source.end {
            self.parts.pop_front();
        }
        self.sink.write_at(offset, bytes).or_cannot("write", &self.file.path)?;
        if !is_in(self.local, &range) {
            self.journal.append(Record::Seen(range, digest(bytes)))?;
        }
        let end = offset + bytes.len() as u64;
        if end - self.synced_len >= self.context.engine.tuning.batch_len() {
            self.sync(end)?;
        }
        Ok(())
    }
}
