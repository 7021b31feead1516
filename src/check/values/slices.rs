//! Cuts tensors into slices of whole blocks, which a pass can decode on every core.

use std::ops::Range;

use crate::check::data::Reader;
use crate::discover::{check_unchanged, joined};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::model::{Model, Shard, TensorRef};
use crate::pass::{Chunk, Lane, Pass, SharedStage, Stage, Substitute, cores};
use crate::storage::{Buffer, IoMode, Source};
use crate::{Code, Finding};

/// The values of such a slice fit into a core's cache. The length of every block divides it.
const SLICE_ELEMENTS: u64 = 1 << 17;
/// Each slice of a download costs a request, so those are longer.
const DOWNLOADED_SLICE_ELEMENTS: u64 = 1 << 19;
const MOST_THREADS: usize = 32;
const CONNECTIONS: usize = 6;

/// Forks give some mainline ids to other types, so the tensor must also have the size of its type.
pub(crate) fn is_decodable(tensor: TensorRef<'_>) -> bool {
    tensor.entry.tensor_type().can_decode() && tensor.slot.data_len.is_some()
}

pub(crate) fn cannot_decode(model: &Model, tensor: TensorRef<'_>) -> Finding {
    let (name, kind) = (Escaped::name(tensor.entry.name()), tensor.entry.tensor_type());
    let predicate = format!("has {name} as {kind}, which cannot be decoded");
    tensor
        .fault(model, tensor.slot.start, Code::CannotDecode, predicate)
        .detail("only the types of llama.cpp itself are known, and not those of its forks")
}

/// Replaces `values` with those of one slice of a tensor that is decodable.
pub(crate) fn decode(tensor: TensorRef<'_>, bytes: &[u8], values: &mut Vec<f32>) {
    values.clear();
    let (kind, endian) = (tensor.entry.tensor_type(), tensor.shard.header.encoding().endian());
    kind.decode(bytes, endian, values).expect("a slice is whole blocks of a known type");
}

#[derive(Clone, Copy)]
pub(crate) struct Slices<'m> {
    pub reader: Reader<'m>,
    elements: u64,
    threads: usize,
}

impl<'m> Slices<'m> {
    /// `is_costly` says whether this model, or one that is read beside it, has to be downloaded.
    pub fn new(reader: Reader<'m>, is_costly: bool) -> Self {
        if is_costly {
            return Self { reader, elements: DOWNLOADED_SLICE_ELEMENTS, threads: CONNECTIONS };
        }
        // The threads beyond the cores wait for the disk.
        Self { reader, elements: SLICE_ELEMENTS, threads: (cores() + 2).min(MOST_THREADS) }
    }

    fn slice_len(&self, tensor: TensorRef<'_>) -> u64 {
        let of_type = tensor.entry.tensor_type().row_bytes(self.elements);
        of_type.filter(|_| is_decodable(tensor)).unwrap_or(self.elements)
    }

    pub fn all_of(&self, tensor: TensorRef<'_>) -> Range<u64> {
        0..tensor.slot.bytes().div_ceil(self.slice_len(tensor))
    }

    /// Where these slices are in the tensor's shard.
    pub fn range_of(&self, tensor: TensorRef<'_>, slices: Range<u64>) -> Range<u64> {
        let data = tensor.slot.data();
        let start_of = |slice: u64| (data.start + slice * self.slice_len(tensor)).min(data.end);
        start_of(slices.start)..start_of(slices.end)
    }

    /// Reads one slice outside the lanes.
    pub fn read(&self, tensor: TensorRef<'_>, slice: u64, into: &mut Vec<u8>) -> Result<()> {
        let range = self.range_of(tensor, slice..slice + 1);
        into.resize((range.end - range.start) as usize, 0);
        self.read_at(tensor.shard, range.start, into)
    }

    /// The cache is used, because this checks no disk, and a user often looks at one model several times.
    fn read_at(&self, shard: &Shard, start: u64, into: &mut [u8]) -> Result<()> {
        let Reader { fs, model, .. } = self.reader;
        let (file, offset) = model.locate(shard, start);
        let first = &model.files[file];
        let outcome = if offset + into.len() as u64 <= first.stat.len {
            fs.open(&first.path, IoMode::Buffered).and_then(|file| file.read_at(offset, into))
        } else {
            joined(fs, &model.files[file..shard.files.end]).read_at(offset, into)
        };
        outcome.or_cannot("read", &first.path)
    }

    /// Shows `visit` each slice, on all threads at once and in any order. It is given the index of
    /// the entry in `wanted`, and the number of the slice in its tensor.
    pub fn visit(
        &self,
        wanted: &[(TensorRef<'m>, Range<u64>)],
        visit: impl Fn(usize, u64, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let place_of = |index: usize| {
            let (tensor, slices) = &wanted[index];
            (
                tensor.shard.files.start,
                tensor.shard.start,
                self.range_of(*tensor, slices.clone()).start,
            )
        };
        let mut order: Vec<_> = (0..wanted.len()).filter(|&i| !wanted[i].1.is_empty()).collect();
        order.sort_by_key(|&index| place_of(index));
        let feed = SliceVisitor(|chunk: &Chunk<'_>, bytes: &[u8]| {
            let shard = chunk.shard.expect("a slice is in a shard");
            let place = (shard.files.start, shard.start, chunk.shard_offset);
            let index = order[order.partition_point(|&index| place_of(index) <= place) - 1];
            let tensor = wanted[index].0;
            visit(index, (chunk.shard_offset - tensor.slot.start) / self.slice_len(tensor), bytes)
        });
        let in_order = order.iter().map(|&index| wanted[index].clone());
        self.run(in_order, Some(&feed), Vec::new())
    }

    /// Shows the stage the slices of one tensor, in order.
    pub fn stream(&self, tensor: TensorRef<'m>, stage: &mut dyn Stage<'m>) -> Result<()> {
        self.run([(tensor, self.all_of(tensor))].into_iter(), None, vec![stage])
    }

    fn run<'s>(
        &'s self,
        wanted: impl Iterator<Item = (TensorRef<'m>, Range<u64>)> + Clone + Send + 's,
        shared: Option<&dyn SharedStage>,
        stages: Vec<&'s mut dyn Stage<'m>>,
    ) -> Result<()> {
        let Reader { fs, observer, model } = self.reader;
        let ranges = wanted.clone().map(|(tensor, slices)| self.range_of(tensor, slices));
        let bytes = ranges.map(|range| range.end - range.start).sum();
        let chunks = wanted.flat_map(move |(tensor, slices)| {
            slices.map(move |slice| {
                let range = self.range_of(tensor, slice..slice + 1);
                let (file, offset) = model.locate(tensor.shard, range.start);
                let len = (range.end - range.start) as usize;
                Chunk { file, offset, len, shard: Some(tensor.shard), shard_offset: range.start }
            })
        });
        let (substitute, threads) = (Some(self as &dyn Substitute), self.threads);
        let pass = Pass::reading(fs, observer, &model.files);
        let pass = Pass { substitute, shared, threads, fails_as_one: true, ..pass };
        let outcome = pass.run(vec![Lane { bytes, chunks: Box::new(chunks), stages }]);
        // A change explains a failed read better than the read's own error does.
        check_unchanged(fs, &model.files).and(outcome).map(drop)
    }
}

/// A slice may go on from one raw part into the next, which a plain chunk cannot.
impl Substitute for Slices<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], _: &mut Buffer) -> Result<()> {
        self.read_at(chunk.shard.expect("a slice is in a shard"), chunk.shard_offset, into)
    }
}

struct SliceVisitor<F>(F);

impl<F: Fn(&Chunk<'_>, &[u8]) -> Result<()> + Sync> SharedStage for SliceVisitor<F> {
    fn feed(&self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        self.0(chunk, bytes)
    }
}
