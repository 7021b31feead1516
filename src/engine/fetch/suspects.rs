//! Chooses the ranges that are worth fetching before a whole file is compared, and fetches them.

use std::ops::Range;
use std::sync::Mutex;

use super::context::Context;
use super::examine::Examined;
use super::journal::RepairJournal;
use crate::error::Result;
use crate::pass::{Chunk, Stage};
use crate::plan::Ranges;
use crate::progress::{Phase, stop_if_cancelled};
use crate::record::repair_journal::Record;
use crate::storage::Buffer;
use crate::threads::{lock, try_each};

/// This much of a run of zeros is fetched, to see whether the source has zeros there too.
const PROBE_LEN: u64 = 256;
/// A model with many unused rows must not cost a request for each of them.
const MOST_FRUITLESS_PROBES: usize = 256;
/// Random bytes have a NaN only here and there, so the bytes around one are fetched too.
const WIDEST_MARGIN: u64 = 32 << 10;
/// All the margins of one file are together no longer than this.
const ALL_MARGINS: u64 = 1 << 20;

impl Context<'_> {
    /// The suspects that are likely to be damage. They all lie in `local`.
    pub(super) fn likely_damage(&self, examined: &Examined, local: &Ranges) -> Result<Ranges> {
        let zeros = examined.zero_runs.iter().cloned().collect::<Ranges>().and(local);
        // A run is found in whole blocks, so it may go on a little at each end.
        let gaps = widened(&self.gaps_among(&zeros)?, PROBE_LEN);
        let nans = examined.nan_areas.iter().cloned().collect::<Ranges>().and(local);
        let clusters = widened(&nans, WIDEST_MARGIN);
        let count = clusters.iter().count() as u64;
        let margin = (ALL_MARGINS / (2 * count).max(1)).min(WIDEST_MARGIN);
        let from_first_to_last = |cluster: Range<u64>| {
            let inside: Vec<_> = nans.within(cluster).collect();
            inside[0].start..inside[inside.len() - 1].end
        };
        let nans = widened(&clusters.iter().map(from_first_to_last).collect(), margin);
        Ok(gaps.or(&nans).and(local))
    }

    /// The runs of zeros in the middle of which the source has something else.
    pub(super) fn gaps_among(&self, zeros: &Ranges) -> Result<Ranges> {
        let mut runs: Vec<_> =
            zeros.iter().filter(|run| run.end - run.start >= PROBE_LEN).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.end - run.start));
        let (gaps, mut probed) = (Mutex::new(Vec::new()), 0);
        for batch in runs.chunks(MOST_FRUITLESS_PROBES / 4) {
            try_each(self.engine.tuning.threads, batch, |run, spare: &mut Buffer| {
                stop_if_cancelled(self.engine.observer)?;
                let mut probe = [0; PROBE_LEN as usize];
                self.read_source(run.start.midpoint(run.end - PROBE_LEN), &mut probe, spare)?;
                if probe.iter().any(|&byte| byte != 0) {
                    lock(&gaps).push(run.clone());
                }
                Result::Ok(())
            })?;
            probed += batch.len();
            if probed - lock(&gaps).len() >= MOST_FRUITLESS_PROBES {
                break;
            }
        }
        Ok(lock(&gaps).drain(..).collect())
    }

    pub(super) fn fetch(&self, ranges: &Ranges, journal: &mut RepairJournal<'_>) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        let mut recorder = Recorder { context: self, journal };
        let lane = self.lane(ranges.iter().collect(), vec![&mut recorder]);
        self.pass(Phase::Fetching, self).run(vec![lane])?;
        journal.sync()
    }
}

fn widened(ranges: &Ranges, margin: u64) -> Ranges {
    ranges.iter().map(|range| range.start.saturating_sub(margin)..range.end + margin).collect()
}

/// Puts each chunk into the journal.
struct Recorder<'k, 'j> {
    context: &'k Context<'k>,
    journal: &'k mut RepairJournal<'j>,
}

impl Stage<'_> for Recorder<'_, '_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        self.journal.append(Record::Piece(self.context.range_of(chunk).start, bytes))
    }
}
