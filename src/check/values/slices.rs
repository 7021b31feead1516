//! Cuts tensors into slices of whole blocks, which a pass can decode on every core.
//!
//! A chunk is one slice. In a download it is all the neighbouring slices that fit into one request.

use std::ops::Range;

use crate::check::data::Reader;
use crate::discover::{check_unchanged, joined};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::model::{Model, Shard, TensorRef};
use crate::pass::{
    Chunk, DOWNLOAD_CHUNK_LEN, DOWNLOAD_THREADS, Lane, Pass, SharedStage, Stage, Substitute, cores,
};
use crate::storage::{Buffer, IoMode, Source};
use crate::{Code, Finding};

/// The values of such a slice fit into a core's cache. The length of every block divides it.
const SLICE_ELEMENTS: u64 = 1 << 17;
const MOST_THREADS: usize = 32;
/// Tensors with no more than this between them are fetched by one request.
const LONGEST_PADDING: u64 = 4096;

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

/// One slice of a chunk.
pub(crate) struct Slice<'b> {
    /// The index of its tensor among those that are wanted.
    pub index: usize,
    /// Its number in that tensor.
    pub number: u64,
    pub bytes: &'b [u8],
}

/// Whole slices of a shard that are read at once.
struct Stretch<'m> {
    shard: &'m Shard,
    range: Range<u64>,
}

impl<'m> Stretch<'m> {
    fn of(tensor: TensorRef<'m>, slice: u64) -> Self {
        Self { shard: tensor.shard, range: range_of(tensor, slice..slice + 1) }
    }

    fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        let gap = next.range.start.checked_sub(self.range.end);
        std::ptr::eq(self.shard, next.shard) && gap.is_some_and(|gap| gap <= LONGEST_PADDING)
    }
}

fn slice_len(tensor: TensorRef<'_>) -> u64 {
    let of_type = tensor.entry.tensor_type().row_bytes(SLICE_ELEMENTS);
    of_type.filter(|_| is_decodable(tensor)).unwrap_or(SLICE_ELEMENTS)
}

/// Where these slices are in the tensor's shard.
fn range_of(tensor: TensorRef<'_>, slices: Range<u64>) -> Range<u64> {
    let data = tensor.slot.data();
    let start_of = |slice: u64| (data.start + slice * slice_len(tensor)).min(data.end);
    start_of(slices.start)..start_of(slices.end)
}

#[derive(Clone, Copy)]
pub(crate) struct Slices<'m> {
    pub reader: Reader<'m>,
    /// Slices are joined to a chunk of up to this length.
    chunk_len: usize,
    threads: usize,
}

impl<'m> Slices<'m> {
    /// `is_costly` says whether this model, or one that is read beside it, has to be downloaded.
    pub fn new(reader: Reader<'m>, is_costly: bool) -> Self {
        if is_costly {
            // A thread may hold a chunk of each of two models.
            return Self { reader, chunk_len: DOWNLOAD_CHUNK_LEN, threads: DOWNLOAD_THREADS / 2 };
        }
        // The threads beyond the cores wait for the disk.
        Self { reader, chunk_len: 0, threads: (cores() + 2).min(MOST_THREADS) }
    }

    pub fn all_of(&self, tensor: TensorRef<'_>) -> Range<u64> {
        0..tensor.slot.bytes().div_ceil(slice_len(tensor))
    }

    /// Reads slices outside the lanes, with one read for those that follow each other. `visit` is
    /// given the index of each in `wanted`.
    pub fn read(
        &self,
        wanted: impl Iterator<Item = (TensorRef<'m>, u64)>,
        memory: &mut Vec<u8>,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let stretches = wanted.map(|(tensor, slice)| Stretch::of(tensor, slice));
        let mut stretches: Vec<_> = stretches.enumerate().collect();
        stretches.sort_by_key(|(_, s)| (s.shard.files.start, s.shard.start, s.range.start));
        for run in stretches.chunk_by(|(_, first), (_, next)| first.is_followed_by(next)) {
            let (first, last) = (&run[0].1, &run[run.len() - 1].1);
            memory.resize((last.range.end - first.range.start) as usize, 0);
            self.read_at(first.shard, first.range.start, memory)?;
            for (index, slice) in run {
                let start = (slice.range.start - first.range.start) as usize;
                visit(*index, &memory[start..][..slice.len()]);
            }
        }
        Ok(())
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

    /// Shows `visit` each slice, on all threads at once and in any order.
    pub fn visit(
        &self,
        wanted: &[(TensorRef<'m>, Range<u64>)],
        visit: impl Fn(&Slice<'_>) + Sync,
    ) -> Result<()> {
        self.visit_chunks(
            wanted,
            |index| wanted[index].0,
            |slices| {
                slices.iter().for_each(&visit);
                Ok(())
            },
        )
    }

    /// Shows `visit` the slices of each chunk together. A chunk is so short that the same slices of
    /// the tensors `beside` the wanted ones would fit into a chunk too.
    pub fn visit_chunks(
        &self,
        wanted: &[(TensorRef<'m>, Range<u64>)],
        beside: impl Fn(usize) -> TensorRef<'m> + Sync,
        visit: impl Fn(&[Slice<'_>]) -> Result<()> + Sync,
    ) -> Result<()> {
        let place_of = |index: usize| {
            let (tensor, slices) = &wanted[index];
            (tensor.shard.files.start, tensor.shard.start, range_of(*tensor, slices.clone()).start)
        };
        let mut order: Vec<_> = (0..wanted.len()).filter(|&i| !wanted[i].1.is_empty()).collect();
        order.sort_by_key(|&index| place_of(index));
        let feed = SliceVisitor(|chunk: &Chunk<'_>, bytes: &[u8]| {
            let (shard, whole) =
                (chunk.shard.expect("a slice is in a shard"), chunk.range_in_shard());
            let before = |offset: u64| {
                let place = (shard.files.start, shard.start, offset);
                order.partition_point(|&index| place_of(index) < place)
            };
            let mut slices = Vec::new();
            for &index in &order[before(whole.start + 1) - 1..before(whole.end)] {
                let (tensor, numbers) = wanted[index].clone();
                let first = whole.start.saturating_sub(tensor.slot.start) / slice_len(tensor);
                for number in first.max(numbers.start)..numbers.end {
                    let range = range_of(tensor, number..number + 1);
                    if range.start < whole.start || range.end > whole.end {
                        break;
                    }
                    let (start, end) = (range.start - whole.start, range.end - whole.start);
                    slices.push(Slice {
                        index,
                        number,
                        bytes: &bytes[start as usize..end as usize],
                    });
                }
            }
            visit(&slices)
        });
        let in_order = order.iter().map(|&index| (wanted[index].clone(), beside(index)));
        self.run(in_order, Some(&feed), Vec::new())
    }

    /// Shows `visit` the slices of one tensor, in order.
    pub fn stream(
        &self,
        tensor: TensorRef<'m>,
        visit: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        let mut stage = SlicesInOrder { slice_len: slice_len(tensor) as usize, visit };
        self.run([((tensor, self.all_of(tensor)), tensor)].into_iter(), None, vec![&mut stage])
    }

    /// Each item of `wanted` is some slices of a tensor, and the tensor that is read beside it.
    fn run<'s>(
        &'s self,
        wanted: impl Iterator<Item = ((TensorRef<'m>, Range<u64>), TensorRef<'m>)> + Clone + Send + 's,
        shared: Option<&dyn SharedStage>,
        stages: Vec<&'s mut dyn Stage<'m>>,
    ) -> Result<()> {
        let Reader { fs, observer, model } = self.reader;
        let ranges = wanted.clone().map(|((tensor, slices), _)| range_of(tensor, slices));
        let bytes = ranges.map(|range| range.end - range.start).sum();
        let slices = wanted.flat_map(|((tensor, slices), beside)| {
            slices.map(move |slice| (Stretch::of(tensor, slice), Stretch::of(beside, slice).len()))
        });
        let mut slices = slices.peekable();
        let chunks = std::iter::from_fn(move || {
            let (mut whole, mut len_beside) = slices.next()?;
            while let Some((next, more)) = slices.next_if(|(next, more)| {
                whole.is_followed_by(next)
                    && next.range.end - whole.range.start <= self.chunk_len as u64
                    && len_beside + more <= self.chunk_len
            }) {
                (whole.range.end, len_beside) = (next.range.end, len_beside + more);
            }
            let (shard, shard_offset) = (Some(whole.shard), whole.range.start);
            let (file, offset) = model.locate(whole.shard, shard_offset);
            Some(Chunk { file, offset, len: whole.len(), shard, shard_offset })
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

struct SlicesInOrder<F> {
    slice_len: usize,
    visit: F,
}

impl<F: FnMut(&[u8]) -> Result<()> + Send> Stage<'_> for SlicesInOrder<F> {
    fn feed(&mut self, _: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        bytes.chunks(self.slice_len).try_for_each(&mut self.visit)
    }
}
