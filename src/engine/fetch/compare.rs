//! Reads the source beside the local bytes, and keeps what differs.

use std::ops::Range;
use std::path::Path;

use super::context::Context;
use super::holdings::Holdings;
use super::journal::RepairJournal;
use super::other_weights::OtherWeights;
use super::recognise::not_a_copy;
use crate::display::{Count, Escaped};
use crate::error::Result;
use crate::pass::{Alarm, Chunk, OnAlarm, Pass, Stage};
use crate::plan::{Ranges, digest};
use crate::progress::Phase;
use crate::record::repair_journal::Record;
use crate::storage::{Buffer, push_joined};
use crate::{Code, Finding};

/// Differences are kept in whole blocks of this length.
const BLOCK: usize = 256;
const SHORTEST_CHUNK: u64 = 64 << 10;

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
    pub context: &'c Context<'c>,
    pub holdings: &'c Holdings,
    pub journal: &'c mut RepairJournal<'j>,
    /// The local files whose differences might be those of another version.
    pub may_be_other_version: &'c (dyn Fn(&Path) -> bool + Sync),
    /// Whether a checksum will show if the source is damaged itself.
    pub has_trusted_checksum: bool,
    pub other_weights: OtherWeights,
    /// The bytes that were equal, or whose differences are now in the journal.
    pub settled: Vec<Range<u64>>,
}

impl Comparer<'_, '_> {
    /// The journal must have no piece in these ranges. Returns whether anything differed.
    pub fn compare(&mut self, ranges: &Ranges, on_difference: OnDifference) -> Result<bool> {
        if ranges.is_empty() {
            return Ok(false);
        }
        let context = self.context;
        // Each thread is a chunk ahead, so short chunks at the start keep an early stop cheap.
        let (mut short_ranges, mut before) = (Vec::new(), 0);
        for mut range in ranges.iter() {
            while !range.is_empty() {
                let len = (before / 64).max(SHORTEST_CHUNK).min(context.chunk_len());
                let end = range.end.min(range.start + len);
                short_ranges.push(range.start..end);
                (before, range.start) = (before + len, end);
            }
        }
        let alarm = Alarm::new(OnAlarm::Stop);
        let (ours, spare, read, has_differed) = Default::default();
        let mut stage = CompareStage {
            comparer: self,
            on_difference,
            alarm: &alarm,
            ours,
            spare,
            read,
            has_differed,
        };
        let pass = Pass { alarm: &alarm, ..context.pass(Phase::Fetching, context) };
        pass.run(vec![context.lane(short_ranges, vec![&mut stage])])?;
        let has_differed = stage.has_differed;
        self.journal.sync()?;
        Ok(has_differed)
    }

    fn refuse_other_weights(
        &mut self,
        chunk: &Chunk<'_>,
        theirs: &[u8],
        ours: &[u8],
    ) -> Result<()> {
        let chunk_start = self.context.range_of(chunk).start;
        for part in chunk.tensor_parts(theirs) {
            let start = (part.start - chunk.shard_offset) as usize;
            if !self.other_weights.feed(&part, &ours[start..start + part.bytes.len()]) {
                continue;
            }
            let at = chunk_start + start as u64;
            let Some(placement) = self.holdings.within(at..at + 1).next() else { continue };
            let (path, name) = (self.holdings.path_of(&placement), part.tensor.entry.name());
            if (self.may_be_other_version)(path) {
                let reason = format!("the tensor {} has other weights", Escaped::name(name));
                return Err(not_a_copy(path, self.context.source.model, reason)
                    .in_tensor(name)
                    .into());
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
        let (path, at) = (
            &self.context.source.model.files[chunk.file].path,
            chunk.offset + (block * BLOCK) as u64,
        );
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
        let start = self.context.range_of(chunk).start;
        for Range { start: from, end } in different {
            self.journal
                .append(Record::Piece(start + from, &theirs[from as usize..end as usize]))?;
        }
        Ok(())
    }
}

/// For a sign of damage in a source that has no trusted checksum.
pub(super) fn damaged_source(finding: Finding) -> Finding {
    finding.detail("the source looks damaged itself, so the local model was not changed").hint(
        "use another source; or if it is meant to be like this, give its SHA-256 with --checksums",
    )
}

struct CompareStage<'s, 'c, 'j> {
    comparer: &'s mut Comparer<'c, 'j>,
    on_difference: OnDifference,
    alarm: &'s Alarm,
    ours: Vec<u8>,
    spare: Buffer,
    read: u64,
    has_differed: bool,
}

impl Stage<'_> for CompareStage<'_, '_, '_> {
    fn feed(&mut self, chunk: &Chunk<'_>, theirs: &[u8]) -> Result<()> {
        let comparer = &mut *self.comparer;
        let (context, ours) = (comparer.context, &mut self.ours);
        let range = context.range_of(chunk);
        ours.resize(theirs.len(), 0);
        comparer.holdings.read(context.engine.fs, &range, ours, &mut self.spare)?;
        let differs = ours != theirs;
        self.has_differed |= differs;
        self.read += theirs.len() as u64;
        if differs {
            comparer.refuse_gap_in_source(chunk, theirs, ours)?;
        }
        if self.on_difference != OnDifference::Stop {
            comparer.refuse_other_weights(chunk, theirs, ours)?;
        } else if differs {
            self.alarm.raise();
            return Ok(());
        }
        if differs {
            comparer.keep_differences(chunk, theirs, ours)?;
        }
        if context.is_costly {
            comparer.journal.append(Record::Seen(range.clone(), digest(theirs)))?;
        }
        push_joined(&mut comparer.settled, range);

        let last_block = theirs.len().saturating_sub(BLOCK);
        let ends_in_damage = ours[last_block..] != theirs[last_block..];
        if let OnDifference::KeepAndStopAfter(least) = self.on_difference
            && self.has_differed
            && !ends_in_damage
            && self.read >= least
        {
            self.alarm.raise();
        }
        Ok(())
    }
}
