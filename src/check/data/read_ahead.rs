//! Fetches the other model's tensors in long ranges, where each read costs a request.

use std::ops::Range;
use std::sync::Mutex;

use crate::check::compare::Comparison;
use crate::error::Result;
use crate::model::{Shard, TensorRef};
use crate::pass::with_bytes;
use crate::storage::{Buffer, FileSystem};
use crate::threads::{lock, try_each};

const REQUEST_LEN: usize = 4 << 20;
const REQUESTS_AT_ONCE: usize = 4;

/// A range of one of the other model's shards.
#[derive(Default)]
pub(super) struct ReadAhead<'m> {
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
    let slots = &first.shard.slots;
    let later = &slots[slots.partition_point(|slot| slot.start < first.slot.start)..];
    let mut last: Option<TensorRef<'_>> = None;
    for slot in later.iter().filter(|slot| slot.bytes() > 0) {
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
