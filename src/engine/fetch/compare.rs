//! Reads the source beside the local bytes, and keeps what differs.

use std::ops::Range;
use std::path::Path;

use super::examine::Rebuilt;
use super::fetcher::{Fetcher, FileEvidence, not_a_copy};
use super::job::FetchJob;
use super::journal::RepairJournal;
use super::other_weights::OtherWeights;
use crate::check::data::read_rebuilt;
use crate::display::{Count, Escaped};
use crate::error::Result;
use crate::model::Model;
use crate::pass::{Alarm, Chunk, OnAlarm, Pass};
use crate::plan::{Holdings, Position, Ranges, digest};
use crate::progress::Phase;
use crate::record::{RepairRecord, RepairRequest};
use crate::remedy::{Flag, phrase};
use crate::storage::{Buffer, push_joined};
use crate::{Code, Finding};

/// Differences are kept in whole blocks of this length.
const BLOCK: usize = 256;
const SHORTEST_CHUNK: u64 = 64 << 10;
/// What has been fetched ahead is wasted when a comparison stops early.
const MOST_CHUNKS_AHEAD: usize = 8;

/// What a comparison does when it finds a difference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDifference {
    /// It keeps the source's bytes, and reads on to the end.
    Keep,
    /// It keeps them, and stops at the end of the damage once it has read at least this much.
    KeepAndStopAfter(u64),
    Stop,
}

pub(super) struct Comparer<'c, 'j> {
    pub fetcher: &'c Fetcher<'c>,
    pub holdings: &'c Holdings<'c>,
    pub journal: &'c mut RepairJournal<'j>,
    /// The local files whose differences might be those of another version.
    pub may_be_other_version: Vec<&'c Path>,
    /// Whether a checksum will show if the source is damaged itself.
    pub has_trusted_checksum: bool,
    pub other_weights: OtherWeights,
    /// The bytes that were equal, or whose differences are now in the journal.
    pub settled: Vec<Range<u64>>,
}

impl Comparer<'_, '_> {
    /// The files with all the differences that have been kept so far.
    pub fn rebuilt(&self) -> Rebuilt<'_> {
        Rebuilt { fetcher: self.fetcher, holdings: self.holdings, journal: self.journal }
    }

    /// The journal must have no piece in these ranges. Returns whether anything differed.
    pub fn compare(&mut self, ranges: &Ranges, on_difference: OnDifference) -> Result<bool> {
        if ranges.is_empty() {
            return Ok(false);
        }
        let fetcher = self.fetcher;
        // Each thread is a chunk ahead, so short chunks at the start keep an early stop cheap.
        let (mut short_ranges, mut before) = (Vec::new(), 0);
        for mut range in ranges.iter() {
            while !range.is_empty() {
                let len = (before / 64).max(SHORTEST_CHUNK).min(fetcher.chunk_len());
                let end = range.end.min(range.start + len);
                short_ranges.push(range.start..end);
                (before, range.start) = (before + len, end);
            }
        }
        let alarm = Alarm::new(OnAlarm::Stop);
        let pass = fetcher.pass(Phase::Fetching, fetcher);
        let pass = Pass { alarm: &alarm, threads: pass.threads.min(MOST_CHUNKS_AHEAD), ..pass };
        let (mut ours, mut spare) = (Vec::new(), Buffer::default());
        let (mut read, mut has_differed) = (0, false);
        fetcher.for_each_chunk(pass, short_ranges, |chunk, theirs| {
            let at = Position { file: chunk.file, offset: chunk.offset };
            ours.resize(theirs.len(), 0);
            read_rebuilt(fetcher.engine.fs, self.holdings, at, &mut ours, &mut spare)?;
            let differs = ours != theirs;
            has_differed |= differs;
            read += theirs.len() as u64;
            if differs {
                self.refuse_gap_in_source(chunk, theirs, &ours)?;
            }
            if on_difference != OnDifference::Stop {
                self.refuse_other_weights(chunk, theirs, &ours)?;
            } else if differs {
                alarm.raise();
                return Ok(());
            }
            if differs {
                self.keep_differences(chunk, theirs, &ours)?;
            }
            if fetcher.is_costly {
                self.journal.append(RepairRecord::Seen(fetcher.range_of(chunk), digest(theirs)))?;
            }
            push_joined(&mut self.settled, fetcher.range_of(chunk));

            let last_block = theirs.len().saturating_sub(BLOCK);
            let is_past_damage = has_differed && ours[last_block..] == theirs[last_block..];
            if let OnDifference::KeepAndStopAfter(least) = on_difference
                && is_past_damage
                && read >= least
            {
                alarm.raise();
            }
            Ok(())
        })?;
        self.journal.sync()?;
        Ok(has_differed)
    }

    fn refuse_other_weights(
        &mut self,
        chunk: &Chunk<'_>,
        theirs: &[u8],
        ours: &[u8],
    ) -> Result<()> {
        let chunk_start = self.fetcher.range_of(chunk).start;
        for part in chunk.tensor_parts(theirs) {
            let start = (part.start - chunk.shard_offset) as usize;
            if !self.other_weights.feed(&part, &ours[start..start + part.bytes.len()]) {
                continue;
            }
            let at = chunk_start + start as u64;
            let Some(span) = self.holdings.within(at..at + 1).next() else { continue };
            let (path, name) = (self.holdings.path_of(span.at.output), part.tensor.entry.name());
            if self.may_be_other_version.contains(&path) {
                let reason = format!("the tensor {} has other weights", Escaped::name(name));
                let problem = not_a_copy(path, self.fetcher.source.model, reason);
                return Err(problem.in_tensor(name).into());
            }
        }
        Ok(())
    }

    fn refuse_gap_in_source(&self, chunk: &Chunk<'_>, theirs: &[u8], ours: &[u8]) -> Result<()> {
        let is_gap = |(theirs, ours): (&[u8], &[u8])| {
            theirs.iter().all(|&byte| byte == 0)
                && ours.iter().filter(|&&byte| byte != 0).count() > BLOCK / 2
        };
        let gap = theirs.chunks(BLOCK).zip(ours.chunks(BLOCK)).position(is_gap);
        let Some(block) = gap.filter(|_| !self.has_trusted_checksum) else { return Ok(()) };
        let path = &self.fetcher.source.model.files[chunk.file].path;
        let at = chunk.offset + (block * BLOCK) as u64;
        let predicate =
            format!("has zeros from byte {}, where the local model has data", Count(at));
        Err(damaged_source(Finding::about(path, Code::ZeroRun, predicate)).into())
    }

    fn keep_differences(&mut self, chunk: &Chunk<'_>, theirs: &[u8], ours: &[u8]) -> Result<()> {
        let mut different = Vec::new();
        let blocks = theirs.chunks(BLOCK).zip(ours.chunks(BLOCK));
        for (at, (theirs, _)) in (0..).step_by(BLOCK).zip(blocks).filter(|(_, (a, b))| a != b) {
            push_joined(&mut different, at..at + theirs.len() as u64);
        }
        let start = self.fetcher.range_of(chunk).start;
        for Range { start: from, end } in different {
            self.journal
                .append(RepairRecord::Piece(start + from, &theirs[from as usize..end as usize]))?;
        }
        Ok(())
    }
}

/// For a sign of damage in a source that has no trusted checksum.
pub(super) fn damaged_source(finding: Finding) -> Finding {
    finding.detail("the source looks damaged itself, so the local model was not changed").hint(
        phrase![
            "use another source; or if it is meant to be like this, give its SHA-256 with ",
            Flag::Checksums
        ],
    )
}

impl<'f> FetchJob<'f> {
    /// Finds the data that a new upload has in common with the `old` model. A published file gets
    /// evidence if it can be put together from its own header and that data. Also returns the bytes
    /// that only a download can check, if that is not allowed.
    pub fn find_reusable(
        &mut self,
        old: &Model,
        may_download: bool,
    ) -> Result<(Holdings<'f>, Ranges)> {
        let Self { fetcher, published, journal, .. } = self;
        let holdings = &Holdings::of_namesakes(fetcher.source, old, |a, b| a.describes_same(b));
        let held = holdings.held();
        let lacking = fetcher.source.tensor_data().without(&held);
        // A file with a tensor that the old model lacks is fetched whole.
        let possible = published.iter_mut().filter(|file| !file.has_any_of(&lacking));
        let (to_hash, to_compare): (Vec<_>, Vec<_>) =
            possible.partition(|file| file.checksum.is_some());
        // The pieces of an earlier run must not make the old model look better than it is.
        let blank = &RepairJournal::new(fetcher.engine, &journal.path, RepairRequest::default());
        let examined = Rebuilt { fetcher, holdings, journal: blank }
            .examine(to_hash.iter().map(|file| &**file), &Ranges::default())?;
        for (file, examined) in to_hash.into_iter().zip(examined) {
            file.evidence = examined.matches(file).then_some(FileEvidence::Checksum);
        }

        let (mut reusable, mut in_doubt) = (Vec::new(), Vec::new());
        for file in to_compare {
            let local: Ranges = held.within(file.range.clone()).collect();
            if fetcher.is_costly && !may_download {
                in_doubt.extend(local);
                continue;
            }
            let mut comparer = Comparer {
                fetcher,
                holdings,
                journal,
                may_be_other_version: Vec::new(),
                has_trusted_checksum: false,
                other_weights: OtherWeights::default(),
                settled: Vec::new(),
            };
            let confirmed = comparer.rebuilt().confirmed(file)?.without(&comparer.journal.held());
            let differs = comparer.compare(&local.without(&confirmed), OnDifference::Stop)?;
            file.evidence = (!differs).then_some(FileEvidence::Comparison);
            reusable.extend(confirmed.into_iter().chain(comparer.settled));
        }
        reusable
            .extend(published.iter().filter_map(|file| file.evidence.map(|_| file.range.clone())));
        Ok((holdings.limited_to(&reusable.into_iter().collect()), in_doubt.into_iter().collect()))
    }
}
