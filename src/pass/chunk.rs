//! A chunk is the range of one file that a thread loads at a time.

use std::ops::Range;

use crate::discover::joined;
use crate::error::{IoContext, Result};
use crate::model::{Model, Shard, TensorRef};
use crate::plan::{Pieces, Side};
use crate::storage::{Buffer, FileSystem, IoMode, Source};

#[derive(Clone, Copy)]
pub(crate) struct Chunk<'m> {
    /// The index of the file in the model.
    pub file: usize,
    pub offset: u64,
    pub len: usize,
    /// `None` if the file is read as plain bytes, whatever it holds.
    pub shard: Option<&'m Shard>,
    /// Where the chunk starts in its shard. This differs from `offset` only in raw parts, and in
    /// shards that were joined with `cat`.
    pub shard_offset: u64,
}

/// The bytes of one tensor that are in a chunk.
pub(crate) struct TensorPart<'b, 'm> {
    pub tensor: TensorRef<'m>,
    /// Where these bytes start in the shard.
    pub start: u64,
    pub bytes: &'b [u8],
    pub ends_tensor: bool,
}

impl<'m> Chunk<'m> {
    /// Cuts a range of one file. `choose_end` says where the chunk that starts at an offset ends.
    pub fn cut_file(
        file: usize,
        mut range: Range<u64>,
        choose_end: impl Fn(u64) -> u64,
    ) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let offset = range.start;
            range.start = choose_end(offset).min(range.end);
            let len = (range.start - offset) as usize;
            Some(Self { file, offset, len, shard: None, shard_offset: offset })
        })
    }

    /// Cuts a range of a shard, which may lie in several files. `choose_end` is also given the file.
    pub fn cut_shard(
        model: &'m Model,
        shard: &'m Shard,
        range: Range<u64>,
        choose_end: impl Fn(usize, u64) -> u64 + Copy,
    ) -> impl Iterator<Item = Self> {
        let mut next_file_start = 0;
        shard.files.clone().flat_map(move |file| {
            let (file_start, len) = (next_file_start, model.files[file].stat.len);
            next_file_start += len;
            let in_file = |offset: u64| (shard.start + offset).saturating_sub(file_start).min(len);
            let range = in_file(range.start)..in_file(range.end);
            Self::cut_file(file, range, move |offset| choose_end(file, offset)).map(move |chunk| {
                let shard_offset = file_start + chunk.offset - shard.start;
                Self { shard: Some(shard), shard_offset, ..chunk }
            })
        })
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.len as u64
    }

    pub fn range_in_shard(&self) -> Range<u64> {
        self.shard_offset..self.shard_offset + self.len as u64
    }

    pub fn ends_shard(&self) -> bool {
        self.shard.is_some_and(|shard| self.range_in_shard().end == shard.len)
    }

    /// Each piece of a plan that lies in this chunk of an input, with its share of the chunk's
    /// `bytes`. The chunk must not end inside a piece.
    pub fn pieces<'b>(
        self,
        pieces: &Pieces,
        bytes: &'b [u8],
    ) -> impl Iterator<Item = (usize, &'b [u8])> {
        pieces
            .in_range(Side::Input, self.file, self.range())
            .iter()
            .map(move |&piece| (piece, &bytes[self.indexes_of(pieces[piece].range(Side::Input))]))
    }

    /// Where a range of the file, which lies inside this chunk, is in the chunk's bytes.
    pub fn indexes_of(&self, range: Range<u64>) -> Range<usize> {
        (range.start - self.offset) as usize..(range.end - self.offset) as usize
    }

    /// `bytes` are this chunk's. A part may start or end in the middle of a quantized block.
    pub fn tensor_parts<'b>(self, bytes: &'b [u8]) -> impl Iterator<Item = TensorPart<'b, 'm>> {
        let tensors = self.shard.map(|shard| tensors_in(shard, self.range_in_shard()));
        tensors.into_iter().flatten().map(move |tensor| {
            let (data, chunk) = (tensor.slot.data(), self.range_in_shard());
            let (start, end) = (data.start.max(chunk.start), data.end.min(chunk.end));
            let bytes = &bytes[(start - chunk.start) as usize..(end - chunk.start) as usize];
            TensorPart { tensor, start, bytes, ends_tensor: end == data.end }
        })
    }
}

/// The tensors that have data in this range of a shard, in the order of that data.
pub(crate) fn tensors_in(shard: &Shard, range: Range<u64>) -> impl Iterator<Item = TensorRef<'_>> {
    shard
        .slots_from(range.start)
        .take_while(move |slot| slot.start < range.end)
        .filter(move |slot| slot.bytes() > 0 && slot.data().end > range.start)
        .map(move |slot| TensorRef::new(shard, slot))
}

/// Shows `visit` a range of a shard outside the lanes, for a stage that compares two models. Like
/// the pass of `verify`, it reads the disk and not the cache.
pub(crate) fn with_bytes(
    fs: &dyn FileSystem,
    (model, shard): (&Model, &Shard),
    range: Range<u64>,
    buffer: &mut Buffer,
    visit: impl FnOnce(&[u8]),
) -> Result<()> {
    let ((first, offset), len) = (model.locate(shard, range.start), range.end - range.start);
    let path = &model.files[first].path;
    let source: Box<dyn Source + '_> = if offset + len <= model.files[first].stat.len {
        fs.open(path, IoMode::Direct).or_cannot("open", path)?
    } else {
        Box::new(joined(fs, &model.files[first..shard.files.end]))
    };
    let window = source.window(offset, len as usize, buffer).or_cannot("read", path)?;
    visit(&window);
    window.check().or_cannot("read", path)?;
    drop(window);
    source.forget(offset, len);
    Ok(())
}
