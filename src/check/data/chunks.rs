//! Cuts what is to be read into chunks that never divide a block of a tensor.

use std::ops::Range;

use super::TensorRef;
use crate::model::{Model, Shard};

/// A range of a shard, or of a file.
pub(super) struct Region<'m> {
    /// The files that the offsets count through.
    pub files: Range<usize>,
    pub range: Range<u64>,
    /// Those with data in the range, in the order of that data.
    pub tensors: Vec<TensorRef<'m>>,
}

impl<'m> Region<'m> {
    pub fn whole(shard: &'m Shard) -> Self {
        let with_data = shard.slots.iter().filter(|slot| slot.bytes() > 0);
        let tensors = with_data.map(|slot| TensorRef::new(shard, slot)).collect();
        Self { files: shard.files.clone(), range: 0..shard.len, tensors }
    }

    pub fn of_tensor(tensor: TensorRef<'m>) -> Self {
        Self { files: tensor.shard.files.clone(), range: data_of(&tensor), tensors: vec![tensor] }
    }

    pub fn of_file(model: &Model, file: usize) -> Self {
        Self { files: file..file + 1, range: 0..model.files[file].stat.len, tensors: Vec::new() }
    }

    /// The tensors that have data in `range`.
    pub fn tensors_in(&self, range: &Range<u64>) -> &[TensorRef<'m>] {
        let first = self.tensors.partition_point(|tensor| data_of(tensor).end <= range.start);
        let count = self.tensors[first..].partition_point(|tensor| tensor.slot.start < range.end);
        &self.tensors[first..first + count]
    }

    pub fn chunks(&self, size: u64) -> impl Iterator<Item = Chunk<'_, 'm>> {
        let mut start = self.range.start;
        std::iter::from_fn(move || {
            let mut end = self.range.end.min(start + size);
            if let [cut] = self.tensors_in(&(end..end + 1)) {
                let kind = cut.entry.tensor_type();
                let block_bytes = kind.block_length().and_then(|length| kind.row_bytes(length));
                end -= (end - cut.slot.start) % block_bytes.unwrap_or(1);
            }
            let range = std::mem::replace(&mut start, end)..end;
            (!range.is_empty()).then_some(Chunk { region: self, range })
        })
    }
}

pub(super) fn data_of(tensor: &TensorRef<'_>) -> Range<u64> {
    tensor.slot.start..tensor.slot.start + tensor.slot.bytes()
}

pub(super) struct Chunk<'r, 'm> {
    pub region: &'r Region<'m>,
    pub range: Range<u64>,
}

/// The part of one tensor that is in a chunk.
pub(super) struct Piece<'b, 'm> {
    pub tensor: TensorRef<'m>,
    /// From the start of the shard.
    pub start: u64,
    pub bytes: &'b [u8],
    pub ends_tensor: bool,
}

impl<'m> Chunk<'_, 'm> {
    pub fn pieces<'b>(&self, bytes: &'b [u8]) -> impl Iterator<Item = Piece<'b, 'm>> {
        self.region.tensors_in(&self.range).iter().map(move |&tensor| {
            let data = data_of(&tensor);
            let (start, end) = (data.start.max(self.range.start), data.end.min(self.range.end));
            let bytes =
                &bytes[(start - self.range.start) as usize..(end - self.range.start) as usize];
            Piece { tensor, start, bytes, ends_tensor: end == data.end }
        })
    }
}
