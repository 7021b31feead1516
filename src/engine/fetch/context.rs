//! What every step of a repair works with, and the two kinds of pass that it makes.

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use super::holdings::Holdings;
use super::journal::RepairJournal;
use crate::engine::context::Engine;
use crate::error::Result;
use crate::model::checksums::Published;
use crate::pass::{Chunk, Lane, Pass, Stage, Substitute, with_bytes};
use crate::plan::{Ranges, SourceModel, overlap};
use crate::progress::Phase;
use crate::storage::{Buffer, IoMode};
use crate::threads::lock;

/// As much of the source as one checksum covers. That is a file, or all of a set of raw parts.
#[derive(Clone)]
pub(crate) struct PublishedFile<'m> {
    pub path: &'m Path,
    pub range: Range<u64>,
    pub checksum: Option<Published>,
    /// Whether the checksum is the publisher's, or was given by the user. Any other may have been
    /// made from a file that was damaged already.
    pub is_trusted: bool,
    /// Whether a record of the local file's download has this checksum too. No difference can then
    /// be that of another version.
    pub is_known_version: bool,
}

impl PublishedFile<'_> {
    pub fn has_any_of(&self, ranges: &Ranges) -> bool {
        ranges.within(self.range.clone()).next().is_some()
    }
}

pub(crate) struct Context<'a> {
    pub engine: Engine<'a>,
    pub source: &'a SourceModel<'a>,
    /// Whether the source's bytes have to be downloaded.
    pub is_costly: bool,
    read: Mutex<Vec<Range<u64>>>,
}

impl<'a> Context<'a> {
    pub fn new(engine: Engine<'a>, source: &'a SourceModel<'a>, is_costly: bool) -> Self {
        Self { engine, source, is_costly, read: Mutex::default() }
    }

    /// What has been read of the source, apart from its headers.
    pub fn read_so_far(&self) -> Ranges {
        lock(&self.read).iter().cloned().collect()
    }

    pub(super) fn chunk_len(&self) -> u64 {
        (self.engine.tuning.chunk as u64).min(4 << 20)
    }

    pub(super) fn range_of(&self, chunk: &Chunk<'_>) -> Range<u64> {
        let start = self.source.start_of(chunk.shard.expect("the lanes are shards"));
        start + chunk.shard_offset..start + chunk.range_in_shard().end
    }

    pub(super) fn chunks(&self, range: Range<u64>) -> impl Iterator<Item = Chunk<'a>> + use<'a> {
        let ((shard, start), len) = (self.source.locate(range.start), self.chunk_len());
        let in_shard = start..start + (range.end - range.start);
        Chunk::cut_shard(self.source.model, shard, in_shard, move |_, offset| offset + len)
    }

    pub(super) fn lane<'s>(
        &'s self,
        ranges: Vec<Range<u64>>,
        stages: Vec<&'s mut dyn Stage<'a>>,
    ) -> Lane<'s, 'a> {
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        let chunks = Box::new(ranges.into_iter().flat_map(|range| self.chunks(range)));
        Lane { bytes, chunks, stages }
    }

    /// A pass over the source's files as `bytes` gives them.
    pub(super) fn pass<'p>(&'p self, phase: Phase, bytes: &'p dyn Substitute) -> Pass<'p> {
        let Engine { fs, observer, tuning } = self.engine;
        let pass = Pass::reading(fs, observer, &self.source.model.files);
        let (substitute, threads) = (Some(bytes), tuning.threads);
        Pass { phase, substitute, threads, io: IoMode::Buffered, fails_as_one: true, ..pass }
    }

    pub(super) fn read_source(
        &self,
        offset: u64,
        into: &mut [u8],
        spare: &mut Buffer,
    ) -> Result<()> {
        let ((shard, start), len) = (self.source.locate(offset), into.len() as u64);
        let copy = |bytes: &[u8]| into.copy_from_slice(bytes);
        with_bytes(self.engine.fs, (self.source.model, shard), start..start + len, spare, copy)?;
        lock(&self.read).push(offset..offset + len);
        Ok(())
    }
}

/// The context gives the source's own bytes.
impl Substitute for Context<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        self.read_source(self.range_of(chunk).start, into, spare)
    }
}

/// The source's files, put together from its headers, the local bytes and the journal's pieces.
#[derive(Clone, Copy)]
pub(super) struct Rebuilt<'r> {
    pub context: &'r Context<'r>,
    pub holdings: &'r Holdings,
    pub journal: &'r RepairJournal<'r>,
}

impl Substitute for Rebuilt<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let range = self.context.range_of(chunk);
        self.holdings.read(self.context.engine.fs, &range, into, spare)?;
        self.journal.lay_over(&range, into)?;
        let header = chunk.shard.expect("the lanes are shards").header.as_bytes();
        let part = overlap(&chunk.range_in_shard(), &(0..header.len() as u64));
        if let Some(bytes) = header.get(part.start as usize..part.end as usize) {
            into[..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }
}
