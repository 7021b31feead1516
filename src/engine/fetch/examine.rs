//! The passes that read only local bytes: is a file right, and if not, where might it be wrong?

use std::ops::Range;

use super::fetcher::{Fetcher, PROBE_LEN, PublishedFile};
use super::journal::RepairJournal;
use crate::Finding;
use crate::check::data::{DamageScan, read_rebuilt, suspect_areas};
use crate::error::Result;
use crate::hashing::{Algorithm, Hasher};
use crate::pass::{Chunk, FileDigest, Stage, Substitute};
use crate::plan::{Digester, Holdings, Position, Ranges};
use crate::progress::Phase;
use crate::storage::{Buffer, push_joined};

/// Zeros are looked for in blocks of this length. A disk sector always covers at least one.
const ZERO_BLOCK: usize = 256;
/// This bounds the memory. Damage beyond it is found when the file is compared with the source.
const MOST_SUSPECTS: usize = 100_000;
/// Random bytes have a NaN only here and there, so the bytes around one are fetched too.
const WIDEST_MARGIN: u64 = 32 << 10;
/// All the margins of one file are together no longer than this.
const ALL_MARGINS: u64 = 1 << 20;

pub(super) struct Examined {
    /// `None` if the file has no checksum, or is not complete.
    pub sha256: Option<Vec<u8>>,
    pub zero_runs: Ranges,
    odd_values: Ranges,
}

impl Examined {
    pub fn matches(&self, file: &PublishedFile<'_>) -> bool {
        let pair = self.sha256.as_ref().zip(file.checksum.as_ref());
        pair.is_some_and(|(found, expected)| *found == expected.sha256)
    }

    /// The runs of zeros in `local` where the source has something else.
    pub fn gaps(&self, fetcher: &Fetcher<'_>, local: &Ranges) -> Result<Ranges> {
        // A run is found in whole blocks, so it may go on a little at each end.
        Ok(widened(&fetcher.gaps_among(&self.zero_runs.and(local))?, PROBE_LEN).and(local))
    }

    /// The suspects in `local` that are worth fetching before the whole file is compared.
    pub fn likely_damage(&self, fetcher: &Fetcher<'_>, local: &Ranges) -> Result<Ranges> {
        let gaps = self.gaps(fetcher, local)?;
        let odd = self.odd_values.and(local);
        let clusters = widened(&odd, WIDEST_MARGIN);
        let count = clusters.iter().count() as u64;
        let margin = (ALL_MARGINS / (2 * count).max(1)).min(WIDEST_MARGIN);
        let from_first_to_last = |cluster: Range<u64>| {
            let inside: Vec<_> = odd.within(cluster).collect();
            inside[0].start..inside[inside.len() - 1].end
        };
        let odd = widened(&clusters.iter().map(from_first_to_last).collect(), margin);
        Ok(gaps.or(&odd).and(local))
    }
}

fn widened(ranges: &Ranges, margin: u64) -> Ranges {
    ranges.iter().map(|range| range.start.saturating_sub(margin)..range.end + margin).collect()
}

/// The source's files, put together from its headers, the local bytes and the journal's pieces.
#[derive(Clone, Copy)]
pub(super) struct Rebuilt<'r> {
    pub fetcher: &'r Fetcher<'r>,
    pub holdings: &'r Holdings<'r>,
    pub journal: &'r RepairJournal<'r>,
}

impl Substitute for Rebuilt<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        self.read(Position { file: chunk.file, offset: chunk.offset }, into, spare)
    }
}

impl Rebuilt<'_> {
    pub fn read(&self, at: Position, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        read_rebuilt(self.fetcher.engine.fs, self.holdings, at, into, spare)?;
        self.journal.lay_over(self.fetcher.source.offset_of(at), into)
    }

    /// Reads what is here of each file. `absent` is what neither a file nor the journal has yet.
    pub fn examine<'p>(
        &self,
        files: impl IntoIterator<Item = &'p PublishedFile<'p>>,
        absent: &Ranges,
    ) -> Result<Vec<Examined>> {
        let fetcher = self.fetcher;
        let mut work = Vec::new();
        for file in files {
            let present = Ranges::from(file.range.clone()).without(absent);
            let can_match = file.checksum.is_some() && present == file.range.clone().into();
            let hash = can_match.then(|| FileDigest(Hasher::new(Algorithm::Sha256)));
            let scan = SuspectScan { fetcher, zero_runs: vec![], odd_values: vec![] };
            work.push((present, hash, scan));
        }
        if work.is_empty() {
            return Ok(Vec::new());
        }
        let lanes = (work.iter_mut())
            .map(|(present, hash, scan)| fetcher.lane(present.iter().collect(), vec![hash, scan]));
        fetcher.pass(Phase::Checking, self).run(lanes.collect())?;
        let results = work.into_iter().map(|(_, hash, scan)| Examined {
            sha256: hash.map(|mut hash| hash.0.finish()),
            zero_runs: scan.zero_runs.into_iter().collect(),
            odd_values: scan.odd_values.into_iter().collect(),
        });
        Ok(results.collect())
    }

    pub fn examine_one(&self, file: &PublishedFile<'_>) -> Result<Examined> {
        Ok(self.examine([file], &Ranges::default())?.swap_remove(0))
    }

    /// The bytes of a file that are known to equal what the source has sent.
    pub fn confirmed(&self, file: &PublishedFile<'_>) -> Result<Ranges> {
        let fetcher = self.fetcher;
        let seen = self.journal.seen_in(&file.range);
        let (mut digester, mut confirmed, mut rest) = (Digester::new(), Vec::new(), &seen[..]);
        if !seen.is_empty() {
            let ranges = seen.iter().map(|(range, _)| range.clone()).collect();
            fetcher.for_each_chunk(
                fetcher.pass(Phase::Checking, self),
                ranges,
                |chunk, bytes| {
                    digester.write(bytes);
                    let (range, digest) = &rest[0];
                    if fetcher.range_of(chunk).end == range.end {
                        if std::mem::replace(&mut digester, Digester::new()).finish_128() == *digest
                        {
                            confirmed.push(range.clone());
                        }
                        rest = &rest[1..];
                    }
                    Ok(())
                },
            )?;
        }
        let confirmed = Ranges::from_iter(confirmed);
        Ok(confirmed.or(&self.journal.held()).or(&fetcher.source.headers()))
    }

    /// The errors that `verify` would find in the data. `file` must be a whole shard.
    pub fn damage(&self, file: &PublishedFile<'_>) -> Result<Vec<Finding>> {
        let fetcher = self.fetcher;
        let mut scan = DamageScan::new(fetcher.source.model).only_for_damage();
        let lane = fetcher.lane(vec![file.range.clone()], vec![&mut scan]);
        fetcher.pass(Phase::Checking, self).run(vec![lane])?;
        Ok(scan.findings.into_iter().filter(Finding::is_error).collect())
    }
}

/// Finds zeros, NaNs and very large weights. A good model may have them, so they are only suspects.
struct SuspectScan<'c> {
    fetcher: &'c Fetcher<'c>,
    zero_runs: Vec<Range<u64>>,
    odd_values: Vec<Range<u64>>,
}

impl Stage<'_> for SuspectScan<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        let start = self.fetcher.range_of(chunk).start;
        if self.zero_runs.len() < MOST_SUSPECTS {
            for (at, block) in (start..).step_by(ZERO_BLOCK).zip(bytes.chunks(ZERO_BLOCK)) {
                if block[0] == 0 && *block == [0; ZERO_BLOCK][..block.len()] {
                    push_joined(&mut self.zero_runs, at..at + block.len() as u64);
                }
            }
        }
        if self.odd_values.len() < MOST_SUSPECTS {
            for part in chunk.tensor_parts(bytes) {
                let start = start + (part.start - chunk.shard_offset);
                for area in suspect_areas(&part) {
                    let area = start + area.start as u64..start + area.end as u64;
                    push_joined(&mut self.odd_values, area);
                }
            }
        }
        Ok(())
    }
}
