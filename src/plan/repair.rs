//! The plan of a repair or an update: what each local file should hold, in terms of the source.
//!
//! It differs from the plan of a merge in one way. The local files exist, and may have any part of
//! their bytes already, so the plan has to be read from either side.

use std::ops::Range;
use std::path::PathBuf;

use super::builder::room_for;
use super::ranges::{Ranges, overlap};
use crate::format::{Header, MAGIC};
use crate::model::{Model, Shard, TensorRef};

/// A sound model whose shards are numbered through, so that one offset names any byte of it.
pub(crate) struct SourceModel<'m> {
    pub model: &'m Model,
    starts: Vec<u64>,
}

impl<'m> SourceModel<'m> {
    pub fn new(model: &'m Model) -> Self {
        let (mut starts, mut next) = (Vec::new(), 0);
        for shard in &model.shards {
            starts.push(next);
            // One offset is left unused, so that ranges of two shards are never joined into one.
            next += shard.len + 1;
        }
        Self { model, starts }
    }

    /// The offset of the first byte of one of the model's shards.
    pub fn start_of(&self, shard: &Shard) -> u64 {
        self.starts[shard.files.start]
    }

    /// The shard that has this offset, and the place in that shard.
    pub fn locate(&self, offset: u64) -> (&'m Shard, u64) {
        let index = self.starts.partition_point(|&start| start <= offset) - 1;
        (&self.model.shards[index], offset - self.starts[index])
    }

    pub fn headers(&self) -> Ranges {
        let header = |shard| self.start_of(shard)..self.start_of(shard) + shard.header_len();
        self.model.shards.iter().map(header).collect()
    }

    /// The bytes of all tensors, without their padding.
    pub fn tensor_data(&self) -> Ranges {
        // The size of an unknown type includes padding, which the end of a file may lack.
        let data = |tensor: TensorRef<'_>| {
            let least = tensor.slot.len.saturating_sub(tensor.shard.alignment - 1);
            self.slot_of(tensor, tensor.slot.data_len.unwrap_or(least))
        };
        self.model.placed_tensors().map(data).collect()
    }

    /// Where the data of a tensor is, with as much of its padding as fits into `room`.
    pub fn slot_of(&self, tensor: TensorRef<'_>, room: u64) -> Range<u64> {
        let len = tensor.slot.len.min(room).min(tensor.shard.len.saturating_sub(tensor.slot.start));
        let start = self.start_of(tensor.shard) + tensor.slot.start;
        start..start + len
    }
}

/// Bytes of the source, and their place in a local file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub source: Range<u64>,
    pub file: usize,
    pub offset: u64,
}

impl Placement {
    pub fn in_file(&self) -> Range<u64> {
        self.offset..self.offset + (self.source.end - self.source.start)
    }

    /// The part that lies in this range of the source.
    pub fn within_source(&self, range: &Range<u64>) -> Option<Self> {
        let source = overlap(&self.source, range);
        let offset = self.offset + (source.start - self.source.start);
        (!source.is_empty()).then_some(Self { source, file: self.file, offset })
    }

    /// The part that lies in this range of the local file.
    pub fn within_file(&self, range: &Range<u64>) -> Option<Self> {
        let part = overlap(&self.in_file(), range);
        let start = self.source.start + (part.start - self.offset);
        self.within_source(&(start..start + (part.end - part.start)))
    }

    /// Adds this after the others, and joins it to the last one if that ends where this starts.
    pub fn push_onto(self, placements: &mut Vec<Self>) {
        match placements.last_mut() {
            _ if self.source.is_empty() => {}
            Some(last)
                if (last.file, last.in_file().end) == (self.file, self.offset)
                    && last.source.end == self.source.start =>
            {
                last.source.end = self.source.end;
            }
            _ => placements.push(self),
        }
    }
}

/// What one local shard should hold. A single file, or all the raw parts, are one shard too.
#[derive(Clone)]
pub(crate) struct ShardPlan {
    /// The bytes at its start, which come from no placement.
    pub prefix: Vec<u8>,
    pub len: u64,
    /// Their offsets count from the start of the shard.
    placements: Vec<Placement>,
}

impl ShardPlan {
    /// Every byte is as in this shard of the source.
    pub fn exact_copy(source: &SourceModel<'_>, shard: &Shard) -> Self {
        let (start, offset, mut placements) = (source.start_of(shard), shard.header_len(), vec![]);
        Placement { source: start + offset..start + shard.len, file: 0, offset }
            .push_onto(&mut placements);
        Self { prefix: shard.header.as_bytes().to_vec(), len: shard.len, placements }
    }

    /// The same bytes from `from` on, after another prefix.
    pub fn with_other_prefix(&self, from: u64, prefix: Vec<u8>) -> Self {
        let moved = |offset: u64| offset - from + prefix.len() as u64;
        let data = self.placements.iter().filter_map(|p| p.within_file(&(from..self.len)));
        let placements =
            data.map(|part| Placement { offset: moved(part.offset), ..part }).collect();
        Self { len: moved(self.len), placements, prefix }
    }

    /// The tensors of this header, taken from the source by their names. It is `None` unless the
    /// source has each with that type and shape, and the header lays them out end to end.
    pub fn by_names(source: &SourceModel<'_>, header: &Header) -> Option<Self> {
        let mut tensors = Vec::new();
        for entry in header.tensors() {
            let theirs = source.model.tensor(entry.name())?;
            if !theirs.entry.describes_same(&entry) {
                return None;
            }
            let room = room_for((theirs.shard, theirs.slot), header.alignment());
            if room > 0 {
                tensors.push((entry.offset(), theirs, room));
            }
        }
        tensors.sort_by_key(|&(offset, ..)| offset);
        let (data_start, mut placements) = (header.data_start(), Vec::new());
        let mut len = data_start;
        for (offset, theirs, room) in tensors {
            if offset != len - data_start {
                return None;
            }
            Placement { source: source.slot_of(theirs, room), file: 0, offset: len }
                .push_onto(&mut placements);
            len += room;
        }
        let mut prefix = header.as_bytes().to_vec();
        prefix.resize(data_start as usize, 0);
        Some(Self { prefix, len, placements })
    }
}

/// One local file, as it should be.
pub(crate) struct Target {
    pub path: PathBuf,
    pub len: u64,
    /// Its share of its shard's prefix. A later raw part mostly has none.
    pub prefix: Vec<u8>,
    /// The index of the target that has the magic of its shard.
    pub first_of_shard: usize,
    /// These are in the order of the file.
    pub placements: Vec<Placement>,
}

impl Target {
    /// The bytes of the source that belong into this range of the file.
    pub fn source_of(&self, range: Range<u64>) -> Ranges {
        let parts = self.placements.iter().filter_map(|placement| placement.within_file(&range));
        parts.map(|part| part.source).collect()
    }
}

#[derive(Default)]
pub(crate) struct RepairPlan {
    pub targets: Vec<Target>,
}

impl RepairPlan {
    /// Adds a shard that lies in these files, which have these lengths.
    pub fn add_shard(&mut self, shard: &ShardPlan, files: Vec<(PathBuf, u64)>) {
        let (first_of_shard, mut start) = (self.targets.len(), 0);
        for (path, len) in files {
            let (file, range) = (self.targets.len(), start..start + len);
            let parts = shard.placements.iter().filter_map(|whole| whole.within_file(&range));
            let placements =
                parts.map(|part| Placement { file, offset: part.offset - start, ..part }).collect();
            let in_prefix = |offset: u64| offset.min(shard.prefix.len() as u64) as usize;
            let prefix = shard.prefix[in_prefix(range.start)..in_prefix(range.end)].to_vec();
            self.targets.push(Target { path, len, prefix, first_of_shard, placements });
            start += len;
        }
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.targets.iter().flat_map(|target| &target.placements)
    }

    /// Whether the targets have every tensor of the source exactly once, and room for their magic.
    pub fn is_complete(&self, source: &SourceModel<'_>) -> bool {
        let placed: Ranges = self.placements().map(|placement| placement.source.clone()).collect();
        let sum: u64 = self.placements().map(|p| p.source.end - p.source.start).sum();
        let has_magic =
            |target: &Target| self.targets[target.first_of_shard].prefix.starts_with(&MAGIC);
        sum == placed.bytes()
            && source.tensor_data().without(&placed).is_empty()
            && self.targets.iter().all(has_magic)
    }
}
