//! Whether an origin record is about a model, however damaged that is, or about another one that had
//! the same name. Damage is in some places, and another model has other weights nearly everywhere.

use std::collections::HashMap;

use twox_hash::XxHash3_128;

use super::tables::table_digest;
use crate::discover::joined;
use crate::format::Header;
use crate::model::Model;
use crate::record::{OriginRecord, TensorSample};
use crate::storage::{FileSystem, Source};

pub(crate) fn header_digest(header: &Header) -> u128 {
    XxHash3_128::oneshot(header.as_bytes())
}

/// The headers and lengths of a model. A journal has these too, when the files are gone.
pub(crate) struct Outline {
    /// By their places in the set. A shard that cannot be read is `None`.
    pub shards: Vec<Option<ShardOutline>>,
}

pub(crate) struct ShardOutline {
    pub header: Header,
    /// The header without the user's edits, if it has any.
    pub unedited: Option<Header>,
    pub len: u64,
    /// Whether it is as long as its header says.
    pub is_whole: bool,
}

/// How the headers compare with those that the record was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeaderState {
    Same,
    /// The user has changed keys or names with gguf.
    Edited,
    /// Something else has changed the shard with this index.
    Changed(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Likeness {
    /// The headers are known, and every sample that could be read is as it was.
    Same,
    /// It may be the same model, changed or damaged.
    Similar,
    Another,
}

/// How many of the sampled tensors are as they were, and how many are not.
#[derive(Clone, Copy, Default)]
struct Tally {
    same: usize,
    different: usize,
}

impl Outline {
    pub fn of(model: &Model) -> Self {
        let mut shards = Vec::new();
        for shard in &model.shards {
            let index = shard.number.saturating_sub(1) as usize;
            shards.resize_with(shards.len().max(index + 1), || None);
            let (header, is_whole) = (shard.header.clone(), shard.len >= shard.least_len);
            let edits = model.edits_of(shard.files.start);
            let unedited = edits.and_then(|edits| edits.original_header());
            shards[index] = Some(ShardOutline { header, unedited, len: shard.len, is_whole });
        }
        Self { shards }
    }

    /// The first header without the user's edits, if it has any.
    pub fn unedited(&self) -> Option<&Header> {
        self.shard(0)?.unedited.as_ref()
    }

    /// The digests of the table as it is, and as it is without the user's edits.
    pub fn table_digests(&self) -> [u128; 2] {
        let shards = || self.shards.iter().flatten();
        let unedited = shards().map(|shard| shard.unedited.as_ref().unwrap_or(&shard.header));
        let present = shards().map(|shard| &shard.header);
        [
            table_digest(present.flat_map(Header::tensors)),
            table_digest(unedited.flat_map(Header::tensors)),
        ]
    }

    pub fn shard(&self, index: usize) -> Option<&ShardOutline> {
        self.shards.get(index)?.as_ref()
    }

    /// Where a byte is now that was at `offset` when the record was written.
    pub fn present_offset(&self, record: &OriginRecord, shard: usize, offset: u64) -> Option<u64> {
        let data_start = self.shard(shard)?.header.data_start();
        offset.checked_add(data_start)?.checked_sub(record.shards[shard].data_start)
    }

    pub fn header_state(&self, record: &OriginRecord) -> HeaderState {
        let mut state = HeaderState::Same;
        for index in 0..self.shards.len() {
            match self.state_of(record, index) {
                HeaderState::Same => {}
                HeaderState::Edited => state = HeaderState::Edited,
                changed => return changed,
            }
        }
        state
    }

    fn state_of(&self, record: &OriginRecord, index: usize) -> HeaderState {
        let Some(shard) = self.shard(index) else { return HeaderState::Same };
        let Some(recorded) = record.shards.get(index) else { return HeaderState::Changed(index) };
        let present = header_digest(&shard.header);
        if present == recorded.header {
            return HeaderState::Same;
        }
        let is_known =
            |digest| digest == recorded.header || record.edited_headers.contains(&digest);
        let unedited = shard.unedited.as_ref().map(header_digest);
        let is_edited = match index {
            0 => is_known(present) || unedited.is_some_and(is_known),
            _ => unedited == Some(recorded.header),
        };
        if is_edited {
            return HeaderState::Edited;
        }
        HeaderState::Changed(index)
    }

    /// Whether a shard has another amount of data than it had. Damage to a header can move the start
    /// of the data, but leaves the length of the file as it was.
    pub fn has_other_length(&self, record: &OriginRecord, index: usize) -> bool {
        let Some(shard) = self.shard(index) else { return false };
        let Some(recorded) = record.shards.get(index) else { return true };
        shard.len != recorded.len
            && self.present_offset(record, index, recorded.len) != Some(shard.len)
    }

    /// `read` fills a buffer from an offset of a shard, and says whether it could.
    pub fn likeness(
        &self,
        record: &OriginRecord,
        read: impl Fn(usize, u64, &mut [u8]) -> bool,
    ) -> Likeness {
        if self.is_from_before_changes(record, &read) {
            return Likeness::Another;
        }
        let (mut all, mut by_shard) = (Tally::default(), HashMap::<usize, Tally>::new());
        for sample in &record.samples {
            let Some(is_same) = self.has_sample(record, sample, &read) else { continue };
            for tally in [&mut all, by_shard.entry(sample.shard).or_default()] {
                tally.same += usize::from(is_same);
                tally.different += usize::from(!is_same);
            }
        }
        // A fine-tuned model may have the header of its base, and a few of its tensors.
        let has_other_weights = all.different > 0 && all.different >= 9 * all.same;
        let mut indexes = 0..self.shards.len();
        if !matches!(self.header_state(record), HeaderState::Changed(_)) {
            // Bytes that a download has lost or added move all the others.
            let has_moved = indexes.any(|index| self.has_other_length(record, index));
            return match (has_other_weights && !has_moved, all.different) {
                (true, _) => Likeness::Another,
                (false, 0) if all.same > 0 || record.samples.is_empty() => Likeness::Same,
                (false, _) => Likeness::Similar,
            };
        }
        // A set in which only some shards are another model's is a damaged set.
        let (mut has_other_shard, mut has_own_shard) = (false, false);
        for index in indexes {
            let tally = by_shard.get(&index).copied().unwrap_or_default();
            let is_whole = self.shard(index).is_some_and(|shard| shard.is_whole);
            let is_rewritten = is_whole
                && self.has_other_length(record, index)
                && self.state_of(record, index) == HeaderState::Changed(index);
            if tally.different > 0 || is_rewritten {
                has_other_shard = true;
            } else if tally.same > 0 {
                has_own_shard = true;
            }
        }
        if has_other_weights || has_other_shard && !has_own_shard {
            return Likeness::Another;
        }
        Likeness::Similar
    }

    /// Whether this is the model as it was before the user changed its tensors. That may differ from
    /// the recorded one in a single byte, so the samples cannot show it.
    fn is_from_before_changes(
        &self,
        record: &OriginRecord,
        read: impl Fn(usize, u64, &mut [u8]) -> bool,
    ) -> bool {
        let Some(changed) = &record.changed_tensors else { return false };
        if matches!(self.header_state(record), HeaderState::Changed(_))
            && self.table_digests().iter().any(|table| changed.earlier_tables.contains(table))
        {
            return true;
        }
        let (mut has_former_bytes, mut has_new_bytes) = (false, false);
        for mark in changed.marks.iter().filter(|mark| mark.former.is_some()) {
            let mut bytes = vec![0; mark.len as usize];
            let Some(offset) = self.present_offset(record, mark.shard, mark.offset) else {
                continue;
            };
            let is_there = self.shard(mark.shard).is_some_and(|s| offset + mark.len <= s.len);
            if is_there && read(mark.shard, offset, &mut bytes) {
                let found = XxHash3_128::oneshot(&bytes);
                has_former_bytes |= mark.former == Some(found);
                has_new_bytes |= mark.digest == found;
            }
        }
        has_former_bytes && !has_new_bytes
    }

    /// `None` if damage hides the answer.
    fn has_sample(
        &self,
        record: &OriginRecord,
        sample: &TensorSample,
        read: impl Fn(usize, u64, &mut [u8]) -> bool,
    ) -> Option<bool> {
        let (shard, mut bytes) = (self.shard(sample.shard)?, vec![0; sample.len as usize]);
        let mut is_hidden = false;
        for (recorded, digest) in sample.places {
            // If the header is damaged, the data is still where it was.
            let mut offsets = Vec::from_iter(self.present_offset(record, sample.shard, recorded));
            offsets.push(recorded);
            offsets.dedup();
            for offset in offsets {
                if offset + sample.len > shard.len {
                    is_hidden |= !shard.is_whole;
                } else if !read(sample.shard, offset, &mut bytes) {
                    is_hidden = true;
                } else if XxHash3_128::oneshot(&bytes) == digest {
                    return Some(true);
                } else {
                    is_hidden |= bytes.iter().all(|&byte| byte == bytes[0]);
                }
            }
        }
        (!is_hidden).then_some(false)
    }

    /// The same as [`likeness`](Self::likeness), for the model that this is the outline of.
    pub fn likeness_on_disk(
        &self,
        fs: &dyn FileSystem,
        model: &Model,
        record: &OriginRecord,
    ) -> Likeness {
        self.likeness(record, |index, offset, into| {
            let shard = model.shards.iter().find(|shard| shard.number == index as u64 + 1);
            shard.is_some_and(|shard| {
                let source = joined(fs, &model.files[shard.files.clone()]);
                source.read_at(shard.start + offset, into).is_ok()
            })
        })
    }
}
