//! The passes that read only local bytes: is a file right, and if not, where might it be wrong?

use std::ops::Range;

use super::context::{Context, PublishedFile, Rebuilt};
use crate::Finding;
use crate::check::data::{DamageScan, areas_with_nan};
use crate::error::Result;
use crate::hashing::{Algorithm, Hasher};
use crate::pass::{Chunk, FileDigest, Stage};
use crate::plan::{Digest, Digester, Ranges};
use crate::progress::Phase;
use crate::storage::push_joined;

/// Zeros are looked for in blocks of this length. A disk sector always covers at least one.
const ZERO_BLOCK: usize = 256;
/// This bounds the memory. Damage beyond it is found when the file is compared with the source.
const MOST_SUSPECTS: usize = 100_000;

pub(super) struct Examined {
    /// `None` if the file has no checksum, or is not complete.
    pub sha256: Option<Vec<u8>>,
    pub zero_runs: Vec<Range<u64>>,
    pub nan_areas: Vec<Range<u64>>,
}

impl Examined {
    pub fn matches(&self, file: &PublishedFile<'_>) -> bool {
        let pair = self.sha256.as_ref().zip(file.checksum.as_ref());
        pair.is_some_and(|(found, expected)| *found == expected.sha256)
    }
}

impl Rebuilt<'_> {
    /// Reads what is here of each file. `absent` is what neither a file nor the journal has yet.
    pub fn examine(&self, files: &[&PublishedFile<'_>], absent: &Ranges) -> Result<Vec<Examined>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let context = self.context;
        let mut work = Vec::new();
        for file in files {
            let present = Ranges::from(file.range.clone()).without(absent);
            let can_match = file.checksum.is_some() && present == file.range.clone().into();
            let hash = can_match.then(|| FileDigest(Hasher::new(Algorithm::Sha256)));
            work.push((
                present,
                hash,
                SuspectScan { context, zero_runs: vec![], nan_areas: vec![] },
            ));
        }
        let lanes = (work.iter_mut())
            .map(|(present, hash, scan)| context.lane(present.iter().collect(), vec![hash, scan]));
        context.pass(Phase::Checking, self).run(lanes.collect())?;
        let results = work.into_iter().map(|(_, hash, scan)| Examined {
            sha256: hash.map(|mut hash| hash.0.finish()),
            zero_runs: scan.zero_runs,
            nan_areas: scan.nan_areas,
        });
        Ok(results.collect())
    }

    pub fn examine_one(&self, file: &PublishedFile<'_>) -> Result<Examined> {
        Ok(self.examine(&[file], &Ranges::default())?.swap_remove(0))
    }

    /// The bytes of a file that are known to equal what the source has sent.
    pub fn confirmed(&self, file: &PublishedFile<'_>) -> Result<Ranges> {
        let context = self.context;
        let seen = self.journal.seen_in(&file.range);
        let ranges = seen.iter().map(|(range, _)| range.clone()).collect();
        let (digester, confirmed) = (Digester::new(), Vec::new());
        let mut check = SeenCheck { context, seen: &seen, digester, confirmed };
        if !seen.is_empty() {
            context
                .pass(Phase::Checking, self)
                .run(vec![context.lane(ranges, vec![&mut check])])?;
        }
        let confirmed: Ranges = check.confirmed.into_iter().collect();
        Ok(confirmed.or(&self.journal.held()).or(&context.source.headers()))
    }

    /// The errors that `verify` would find in the data. `file` must be a whole shard.
    pub fn damage(&self, file: &PublishedFile<'_>) -> Result<Vec<Finding>> {
        let context = self.context;
        let mut scan = DamageScan::new(context.source.model).only_for_damage();
        let lane = context.lane(vec![file.range.clone()], vec![&mut scan]);
        context.pass(Phase::Checking, self).run(vec![lane])?;
        Ok(scan.findings.into_iter().filter(Finding::is_error).collect())
    }
}

/// Finds zeros and NaNs. A good model may have both, so they are only suspects.
struct SuspectScan<'c> {
    context: &'c Context<'c>,
    zero_runs: Vec<Range<u64>>,
    nan_areas: Vec<Range<u64>>,
}

impl Stage<'_> for SuspectScan<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        let start = self.context.range_of(chunk).start;
        if self.zero_runs.len() < MOST_SUSPECTS {
            for (at, block) in (start..).step_by(ZERO_BLOCK).zip(bytes.chunks(ZERO_BLOCK)) {
                if block[0] == 0 && *block == [0; ZERO_BLOCK][..block.len()] {
                    push_joined(&mut self.zero_runs, at..at + block.len() as u64);
                }
            }
        }
        if self.nan_areas.len() < MOST_SUSPECTS {
            for part in chunk.tensor_parts(bytes) {
                let start = start + (part.start - chunk.shard_offset);
                for area in areas_with_nan(&part) {
                    push_joined(
                        &mut self.nan_areas,
                        start + area.start as u64..start + area.end as u64,
                    );
                }
            }
        }
        Ok(())
    }
}

/// Holds local bytes against the digests that the source's bytes had.
struct SeenCheck<'c> {
    context: &'c Context<'c>,
    /// The ranges that have not ended yet, in the order of the lane.
    seen: &'c [(Range<u64>, Digest)],
    digester: Digester,
    confirmed: Vec<Range<u64>>,
}

impl Stage<'_> for SeenCheck<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        self.digester.write(bytes);
        let (range, digest) = &self.seen[0];
        if self.context.range_of(chunk).end == range.end {
            if std::mem::replace(&mut self.digester, Digester::new()).finish_128() == *digest {
                self.confirmed.push(range.clone());
            }
            self.seen = &self.seen[1..];
        }
        Ok(())
    }
}
