//! Compares the bytes of each tensor with those of its counterpart in another model.

use std::ops::Range;
use std::sync::Mutex;

use crate::Code;
use crate::check::compare::Comparison;
use crate::check::result::Shortlist;
use crate::discover::joined;
use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::model::{Model, Shard, TensorRef};
use crate::pass::{Chunk, Stage, TensorPart, with_bytes};
use crate::storage::{Buffer, Capabilities, FileSystem, first_nonzero};
use crate::threads::{lock, try_each};

pub(super) struct DataComparison<'m> {
    fs: &'m dyn FileSystem,
    model: &'m Model,
    comparison: &'m Comparison<'m>,
    /// This is held only while the lane is being read, because a set may have thousands of lanes.
    buffer: Buffer,
    /// This takes the place of the buffer if the other model's reads are costly.
    read_ahead: Option<ReadAhead<'m>>,
    /// The name of the last tensor that was found to differ. The rest of it is skipped.
    last_different: Option<&'m [u8]>,
    pub found: Shortlist,
}

impl<'m> DataComparison<'m> {
    pub fn new(fs: &'m dyn FileSystem, model: &'m Model, comparison: &'m Comparison<'m>) -> Self {
        let (buffer, last_different, found) = Default::default();
        let is_costly = Capabilities::of(&comparison.other.files[0].path).has_costly_reads;
        let read_ahead = is_costly.then(ReadAhead::default);
        Self { fs, model, comparison, buffer, read_ahead, last_different, found }
    }

    /// The index of the first byte of `part` that differs from `theirs`. The size of an unknown type
    /// includes its padding, so either tensor may be longer, as long as the extra bytes are zeros.
    fn first_difference(
        &mut self,
        part: &TensorPart<'_, 'm>,
        theirs: &TensorRef<'m>,
    ) -> Result<Option<usize>> {
        let (other, their_data) = (self.comparison.other, theirs.slot.data());
        let start = their_data.end.min(their_data.start + (part.start - part.tensor.slot.start));
        let end = their_data.end.min(start + part.bytes.len() as u64);
        let (ours, our_extra) = part.bytes.split_at((end - start) as usize);
        let mut first = our_extra.iter().position(|&byte| byte != 0).map(|at| ours.len() + at);
        let mut compare = |bytes: &[u8]| {
            if ours != bytes {
                first = ours.iter().zip(bytes).position(|(a, b)| a != b);
            }
        };
        match &mut self.read_ahead {
            Some(ahead) => compare(ahead.get(
                self.fs,
                self.comparison,
                part.tensor,
                theirs.shard,
                start..end,
            )?),
            None => {
                with_bytes(self.fs, (other, theirs.shard), start..end, &mut self.buffer, compare)?
            }
        }
        if part.ends_tensor && first.is_none() && end < their_data.end {
            let source = joined(self.fs, &other.files[theirs.shard.files.clone()]);
            let in_their_extra = first_nonzero(&source, end..their_data.end);
            if in_their_extra.or_cannot("read", other.path_of(theirs.shard))?.is_some() {
                first = Some(part.bytes.len());
            }
        }
        Ok(first)
    }
}

impl<'m> Stage<'m> for DataComparison<'m> {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()> {
        let other = self.comparison.other;
        for part in chunk.tensor_parts(bytes) {
            let name = part.tensor.entry.name();
            let is_reported = self.last_different == Some(name);
            let Some(theirs) = self.comparison.counterpart(part.tensor).filter(|_| !is_reported)
            else {
                continue;
            };
            let Some(index) = self.first_difference(&part, &theirs)? else { continue };
            let at = part.start + index as u64;
            let predicate = format!(
                "has different data in {} than {}, from byte {} of the tensor",
                Escaped::name(name),
                Escaped::path(other.path_of(theirs.shard)),
                Count(at - part.tensor.slot.start),
            );
            let problem = part.tensor.fault(self.model, at, Code::ModelsDiffer, predicate);
            self.found.add_in_shard(problem, self.model, part.tensor.shard);
            self.last_different = Some(name);
        }
        if chunk.ends_shard() {
            self.buffer = Buffer::default();
            self.read_ahead = self.read_ahead.take().map(|_| ReadAhead::default());
        }
        Ok(())
    }
}

const REQUEST_LEN: usize = 4 << 20;
const REQUESTS_AT_ONCE: usize = 4;

/// A long range of one of the other model's shards, for where each read costs a request.
#[derive(Default)]
struct ReadAhead<'m> {
    shard: Option<&'m Shard>,
    start: u64,
    bytes: Vec<u8>,
}

impl<'m> ReadAhead<'m> {
    /// The bytes of `range` in `shard`, which lie in the counterpart of `ours`.
    pub fn get(
        &mut self,
        fs: &dyn FileSystem,
        comparison: &Comparison<'m>,
        ours: TensorRef<'_>,
        shard: &'m Shard,
        range: Range<u64>,
    ) -> Result<&[u8]> {
        let held = self.start..self.start + self.bytes.len() as u64;
        let is_same_shard = self.shard.is_some_and(|known| std::ptr::eq(known, shard));
        if !is_same_shard || range.start < held.start || range.end > held.end {
            if is_same_shard && held.contains(&range.start) {
                self.bytes.drain(..(range.start - held.start) as usize);
            } else {
                self.bytes.clear();
            }
            (self.shard, self.start) = (Some(shard), range.start);
            let limit = range.start + (REQUEST_LEN * REQUESTS_AT_ONCE) as u64;
            let end = end_of_run(comparison, ours, limit).max(range.end);
            self.fetch_up_to(fs, comparison, shard, end).inspect_err(|_| self.shard = None)?;
        }
        Ok(&self.bytes[(range.start - self.start) as usize..(range.end - self.start) as usize])
    }

    fn fetch_up_to(
        &mut self,
        fs: &dyn FileSystem,
        comparison: &Comparison<'m>,
        shard: &Shard,
        end: u64,
    ) -> Result<()> {
        let kept = self.bytes.len();
        self.bytes.resize((end - self.start) as usize, 0);
        let offsets = (self.start + kept as u64..).step_by(REQUEST_LEN);
        let requests: Vec<_> =
            offsets.zip(self.bytes[kept..].chunks_mut(REQUEST_LEN).map(Mutex::new)).collect();
        try_each(REQUESTS_AT_ONCE, &requests, |(offset, into), buffer: &mut Buffer| {
            let mut into = lock(into);
            let range = *offset..offset + into.len() as u64;
            with_bytes(fs, (comparison.other, shard), range, buffer, |b| into.copy_from_slice(b))
        })
    }
}

/// How far the counterparts of `first` and of the tensors after it lie end to end, up to `limit`.
/// Reading no further than that fetches no byte that will not be compared next.
fn end_of_run(comparison: &Comparison<'_>, first: TensorRef<'_>, limit: u64) -> u64 {
    let mut last: Option<TensorRef<'_>> = None;
    for slot in first.shard.slots_from(first.slot.start).filter(|slot| slot.bytes() > 0) {
        let Some(next) = comparison.counterpart(TensorRef::new(first.shard, slot)) else { break };
        if let Some(last) = last {
            let is_adjacent = std::ptr::eq(last.shard, next.shard)
                && next.slot.start == last.slot.start + last.slot.len;
            if !is_adjacent || next.slot.start >= limit {
                break;
            }
        }
        last = Some(next);
    }
    last.map_or(0, |last| last.slot.data().end.min(limit))
}
