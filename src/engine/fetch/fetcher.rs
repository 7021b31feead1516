//! The source of a fetch: its published files, the passes over them, and the probes that read only a
//! few of its bytes.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::files::read_range;
use crate::checksums::Published;
use crate::discover::joined;
use crate::display::Escaped;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::model::Model;
use crate::model::edits::EditRecord;
use crate::pass::{Chunk, Lane, Pass, Stage, Substitute, with_bytes};
use crate::plan::{Ranges, Side, SourceModel, Span, TargetFile};
use crate::progress::{Observer, Phase, stop_if_cancelled};
use crate::storage::{Buffer, IoMode, Source};
use crate::threads::{lock, try_each};
use crate::{Code, Finding};

/// This much of the source is fetched to compare it with a run of zeros, or with a sample of a file.
pub(super) const PROBE_LEN: u64 = 256;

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
    /// What this run has found to show that the local bytes are right.
    pub evidence: Option<FileEvidence>,
}

impl PublishedFile<'_> {
    pub fn has_any_of(&self, ranges: &Ranges) -> bool {
        ranges.within(self.range.clone()).next().is_some()
    }

    /// Whether the target is to be this file, but for any edits of its header.
    pub fn is_copied_by(&self, target: &TargetFile<'_>, edits: Option<&EditRecord>) -> bool {
        let len = edits.map_or(target.len, |record| record.file_len(&record.original_prefix()));
        let is_in_place = |span: &Span| {
            let offset = span.at.output.offset + len - target.len;
            target.source.offset_of(span.at.input) == self.range.start + offset
        };
        len == self.range.end - self.range.start && target.spans.iter().all(is_in_place)
    }
}

/// What shows that the local bytes of a published file are right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileEvidence {
    Checksum,
    /// There is no checksum, and every byte was compared with the source.
    Comparison,
    /// There is no checksum, and the scan for zeros and NaNs found nothing.
    ScanOnly,
}

pub(super) fn not_a_copy(local: &Path, source: &Model, reason: String) -> Finding {
    let predicate = format!("is another model or version than {}", Escaped::path(&source.label));
    Finding::about(local, Code::ModelsDiffer, predicate).detail(reason)
}

/// Reads the source, and remembers how much of it.
pub(crate) struct Fetcher<'a> {
    pub engine: Engine<'a>,
    pub source: &'a SourceModel<'a>,
    /// Whether the source's bytes have to be downloaded.
    pub is_costly: bool,
    read: Arc<Mutex<Vec<Range<u64>>>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(engine: Engine<'a>, source: &'a SourceModel<'a>, is_costly: bool) -> Self {
        Self { engine, source, is_costly, read: Arc::default() }
    }

    /// The same fetcher, whose passes report to another observer.
    pub(super) fn observed_by<'o>(&'o self, observer: &'o dyn Observer) -> Fetcher<'o> {
        let (engine, read) = (Engine { observer, ..self.engine }, self.read.clone());
        Fetcher { engine, source: self.source, is_costly: self.is_costly, read }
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

    pub(super) fn lane<'s>(
        &'s self,
        ranges: Vec<Range<u64>>,
        stages: Vec<&'s mut dyn Stage<'a>>,
    ) -> Lane<'s, 'a> {
        let len = self.chunk_len();
        self.lane_cut_by(ranges, stages, move |_, offset| offset + len)
    }

    /// The same with chunks of this length, which end at the same places whatever the ranges are.
    pub(super) fn aligned_lane<'s>(
        &'s self,
        ranges: Vec<Range<u64>>,
        len: u64,
        stages: Vec<&'s mut dyn Stage<'a>>,
    ) -> Lane<'s, 'a> {
        self.lane_cut_by(ranges, stages, move |_, offset| (offset + 1).next_multiple_of(len))
    }

    /// Each connection holds one of these chunks in memory. A small download has still shorter ones, so
    /// that every connection has work until its end.
    pub(super) fn len_of_written_chunks(&self) -> u64 {
        if !self.is_costly {
            return self.chunk_len();
        }
        let bytes: u64 = self.source.model.files.iter().map(|file| file.stat.len).sum();
        (bytes / 128).next_power_of_two().clamp(256 << 10, 2 << 20).min(self.chunk_len())
    }

    fn lane_cut_by<'s>(
        &'s self,
        ranges: Vec<Range<u64>>,
        stages: Vec<&'s mut dyn Stage<'a>>,
        choose_end: impl Fn(usize, u64) -> u64 + Copy + Send + 's,
    ) -> Lane<'s, 'a> {
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        let chunks = ranges.into_iter().flat_map(move |range| {
            let (shard, start) = self.source.locate(range.start);
            let in_shard = start..start + (range.end - range.start);
            Chunk::cut_shard(self.source.model, shard, in_shard, choose_end)
        });
        Lane { bytes, chunks: Box::new(chunks), stages }
    }

    /// A pass over the source's files as `bytes` gives them.
    pub(super) fn pass<'p>(&'p self, phase: Phase, bytes: &'p dyn Substitute) -> Pass<'p> {
        let Engine { fs, observer, tuning } = self.engine;
        let pass = Pass::reading(fs, observer, &self.source.model.files);
        // The many threads of a download would only cost memory where the disk is read.
        let most_threads = if phase == Phase::Fetching { usize::MAX } else { 8 };
        let (substitute, threads) = (Some(bytes), tuning.threads.min(most_threads));
        Pass { phase, substitute, threads, io: IoMode::Buffered, fails_as_one: true, ..pass }
    }

    /// Shows `visit` the chunks of these ranges, in order.
    pub(super) fn for_each_chunk(
        &self,
        pass: Pass<'_>,
        ranges: Vec<Range<u64>>,
        visit: impl FnMut(&Chunk<'_>, &[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        pass.run(vec![self.lane(ranges, vec![&mut EachChunk(visit)])]).map(drop)
    }

    fn read(&self, offset: u64, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let ((shard, start), len) = (self.source.locate(offset), into.len() as u64);
        let (fs, model) = (self.engine.fs, self.source.model);
        if self.is_costly {
            // A second buffer for each connection would double the memory.
            let files = joined(fs, &model.files[shard.files.clone()]);
            files.read_at(shard.start + start, into).or_cannot("read", model.path_of(shard))?;
        } else {
            let copy = |bytes: &[u8]| into.copy_from_slice(bytes);
            with_bytes(fs, (model, shard), start..start + len, spare, copy)?;
        }
        lock(&self.read).push(offset..offset + len);
        Ok(())
    }

    /// Reads a range of one file, and hands each part to `keep` as soon as it has arrived, with its
    /// offset. Returns how many bytes were kept, even after a failure.
    pub(super) fn read_in_parts(
        &self,
        offset: u64,
        into: &mut [u8],
        keep: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> (usize, Result<()>) {
        let (at, len, mut kept) = (self.source.position_of(offset), into.len() as u64, 0);
        let path = &self.source.model.files[at.file].path;
        let mut keeping = Ok(());
        let mut on_part = |part: &[u8]| {
            if keeping.is_ok() && !part.is_empty() {
                keeping = keep(offset + kept as u64, part).map(|()| kept += part.len());
            }
        };
        let reading = self.engine.fs.open(path, IoMode::Buffered).and_then(|source| {
            source.read_in_parts(at.offset, into, &mut on_part)?;
            source.forget(at.offset, len);
            Ok(())
        });
        let outcome = keeping.and(reading.or_cannot("read", path));
        lock(&self.read).push(offset..offset + kept as u64);
        (kept, outcome)
    }

    /// The runs of zeros in the middle of which the source has something else.
    pub(super) fn gaps_among(&self, zeros: &Ranges) -> Result<Ranges> {
        // A model with many unused rows must not cost a request for each of them.
        const MOST_FRUITLESS_PROBES: usize = 256;
        let mut runs: Vec<_> =
            zeros.iter().filter(|run| run.end - run.start >= PROBE_LEN).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.end - run.start));
        let (gaps, mut probed) = (Mutex::new(Vec::new()), 0);
        for batch in runs.chunks(MOST_FRUITLESS_PROBES / 4) {
            try_each(self.engine.tuning.threads, batch, |run, spare: &mut Buffer| {
                stop_if_cancelled(self.engine.observer)?;
                let mut probe = [0; PROBE_LEN as usize];
                self.read(run.start.midpoint(run.end - PROBE_LEN), &mut probe, spare)?;
                if probe.iter().any(|&byte| byte != 0) {
                    lock(&gaps).push(run.clone());
                }
                Result::<_>::Ok(())
            })?;
            probed += batch.len();
            if probed - lock(&gaps).len() >= MOST_FRUITLESS_PROBES {
                break;
            }
        }
        Ok(lock(&gaps).drain(..).collect())
    }

    /// Whether the file at `path`, which has `len` bytes, has anything of `target` in it, or else
    /// nothing but zeros. Nothing is fetched for a file that is no copy of the source at all.
    pub(super) fn recognises(
        &self,
        target: &TargetFile<'_>,
        path: &Path,
        len: u64,
    ) -> Result<bool> {
        const SAMPLES: u64 = 8;
        let (fs, start, end) = (self.engine.fs, target.prefix.len() as u64, len.min(target.len));
        let mut samples = Vec::new();
        for index in 0..SAMPLES {
            let at = start + end.saturating_sub(start) / SAMPLES * index;
            let Some(part) = target.spans_in(at..end.min(at + PROBE_LEN)).next() else { continue };
            let ours = read_range(fs, path, part.range(Side::Output))?;
            if ours.iter().filter(|&&byte| is_telling(byte)).count() >= 16 {
                samples.push((self.source.offset_of(part.at.input), ours));
            }
        }
        if samples.is_empty() {
            let ours = read_range(fs, path, 0..end.min(start))?;
            let after_magic = ours.get(MAGIC.len()..).unwrap_or_default();
            let theirs = target.prefix.get(MAGIC.len()..).unwrap_or_default();
            return Ok(is_alike(after_magic, theirs, 2));
        }
        let is_recognised = Mutex::new(false);
        try_each(self.engine.tuning.threads, &samples, |(offset, ours), spare: &mut Buffer| {
            let mut theirs = vec![0; ours.len()];
            self.read(*offset, &mut theirs, spare)?;
            *lock(&is_recognised) |= is_alike(ours, &theirs, 8);
            Result::<_>::Ok(())
        })?;
        Ok(*lock(&is_recognised))
    }
}

/// Damage leaves bytes with all bits clear or all bits set, so those say nothing about a file.
fn is_telling(byte: u8) -> bool {
    byte != 0 && byte != 0xFF
}

/// Whether at most one in `one_in` of our telling bytes differs.
fn is_alike(ours: &[u8], theirs: &[u8], one_in: usize) -> bool {
    let pairs = || ours.iter().zip(theirs).filter(|&(&ours, _)| is_telling(ours));
    pairs().filter(|(a, b)| a != b).count() <= pairs().count() / one_in
}

/// A fetcher gives the source's own bytes.
impl Substitute for Fetcher<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        self.read(self.range_of(chunk).start, into, spare)
    }
}

struct EachChunk<F>(F);

impl<F: FnMut(&Chunk<'_>, &[u8]) -> Result<()> + Send> Stage<'_> for EachChunk<F> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        (self.0)(chunk, bytes)
    }
}
