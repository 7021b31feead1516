//! The files on each side of a job, and the spans of bytes that they share.

use std::ops::{Index, IndexMut, Range};
use std::path::PathBuf;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use crate::format::MAGIC;
use crate::model::ModelKind;

/// This bounds the memory of a job. With the usual pieces it allows 70 TB.
pub(crate) const MOST_PIECES: u64 = 1 << 23;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    /// How the inputs hold their model.
    pub kind: ModelKind,
    pub files: Sides<Vec<PlanFile>>,
    /// These are in the order of the outputs.
    pub spans: Vec<Span>,
    /// Bytes of the inputs that the user has chosen to give up. Any other byte that is in no span or
    /// header must be zero.
    pub discarded: Vec<Discard>,
    /// Spans are cut into pieces at each multiple of this length in their output.
    pub piece_len: u64,
    /// If the outputs are to share disk blocks with the inputs, this is the length of a block.
    pub clone_block: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlanFile {
    pub path: PathBuf,
    pub len: u64,
    /// How much of the file's start is header. A later raw part may have none.
    pub header_len: u64,
    pub header_digest: Digest,
    /// A journal keeps these bytes only for the inputs of an in-place job. For any other file of a
    /// plan that was read from a journal, this is empty.
    pub header: Arc<Vec<u8>>,
    /// This is counted only for an output.
    pub tensor_count: u64,
    pub role: Role,
}

/// What a job may do with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The outputs take its place, so a job that releases its inputs releases this one. An output
    /// that is a file of the new model has this role too.
    Consumed,
    /// A donor's file, of which the outputs take some bytes. It is never changed. Such inputs come last.
    ReadOnly,
    /// The last output of an in-place job, which holds the dropped bytes until the job is committed.
    Dropped,
}

/// Bytes of an input that no output gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Discard {
    /// What the user called them, such as the name of a tensor.
    pub name: Vec<u8>,
    pub at: Position,
    pub len: u64,
}

impl PlanFile {
    pub fn new(path: PathBuf, len: u64, header: Arc<Vec<u8>>, tensor_count: u64) -> Self {
        let (header_len, header_digest) = (header.len() as u64, digest_of_header(&header));
        Self { path, len, header_len, header_digest, header, tensor_count, role: Role::Consumed }
    }
}

/// Bytes that an input and an output both hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub at: Sides<Position>,
    pub len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    /// The index of the file on its side.
    pub file: usize,
    pub offset: u64,
}

impl Span {
    pub fn end(&self, side: Side) -> u64 {
        self.at[side].offset + self.len
    }

    pub fn range(&self, side: Side) -> Range<u64> {
        self.at[side].offset..self.end(side)
    }

    /// The bytes in this range, which counts from the start of the span.
    pub fn part(&self, range: Range<u64>) -> Self {
        let at = Sides::each(|side| Position {
            offset: self.at[side].offset + range.start,
            ..self.at[side]
        });
        Self { at, len: range.end - range.start }
    }
}

impl Plan {
    /// A plan that copies its spans, and clones nothing.
    pub fn new(
        kind: ModelKind,
        files: Sides<Vec<PlanFile>>,
        spans: Vec<Span>,
        piece_len: u64,
    ) -> Self {
        Self { kind, files, spans, discarded: Vec::new(), piece_len, clone_block: None }
    }

    pub fn bytes(&self, side: Side) -> u64 {
        self.files[side].iter().map(|file| file.len).fold(0, u64::saturating_add)
    }

    /// Whether this span or piece shares its blocks with its input, and is not copied.
    pub fn is_cloned(&self, span: &Span) -> bool {
        let numbers = [span.at.input.offset, span.at.output.offset, span.len];
        let block = self.clone_block.filter(|_| !self.is_from_donor(span));
        block.is_some_and(|block| numbers.iter().all(|n| n.is_multiple_of(block)))
    }

    pub fn cloned_bytes(&self) -> u64 {
        self.spans.iter().filter(|span| self.is_cloned(span)).map(|span| span.len).sum()
    }

    /// How many pieces the spans are cut into, without making them.
    pub fn piece_count(&self) -> u64 {
        let in_span = |span: &Span| {
            span.end(Side::Output).div_ceil(self.piece_len) - span.at.output.offset / self.piece_len
        };
        self.spans.iter().map(in_span).fold(0, u64::saturating_add)
    }

    /// The files of the model that the job begins with.
    pub fn consumed_inputs(&self) -> &[PlanFile] {
        let inputs = &self.files.input;
        &inputs[..inputs.partition_point(|file| file.role == Role::Consumed)]
    }

    pub fn donor_files(&self) -> &[PlanFile] {
        &self.files.input[self.consumed_inputs().len()..]
    }

    pub fn is_from_donor(&self, span: &Span) -> bool {
        self.files.input[span.at.input.file].role == Role::ReadOnly
    }

    /// The files of the model that the job makes.
    pub fn model_outputs(&self) -> &[PlanFile] {
        &self.files.output[..self.files.output.len() - usize::from(self.dropped_file().is_some())]
    }

    pub fn dropped_file(&self) -> Option<&PlanFile> {
        self.files.output.last().filter(|file| file.role == Role::Dropped)
    }

    /// Whether every span lies inside its files, after their headers, and overlaps no other, and
    /// each file has a role that fits its place.
    pub fn is_consistent(&self) -> bool {
        let all_are = |files: &[PlanFile], role| files.iter().all(|file| file.role == role);
        let models = [self.consumed_inputs(), self.model_outputs()];
        models.iter().all(|files| !files.is_empty() && all_are(files, Role::Consumed))
            && all_are(self.donor_files(), Role::ReadOnly)
            && self.spans_fit(Side::Input)
            && self.spans_fit(Side::Output)
            && self.spans.is_sorted_by_key(|span| span.at.output)
            && self.files.output.iter().all(|file| file.header_len >= MAGIC.len() as u64)
    }

    fn spans_fit(&self, side: Side) -> bool {
        let mut spans = Vec::from_iter(self.spans.iter().map(|span| (span.at[side], span.len)));
        if side == Side::Input {
            spans.extend(self.discarded.iter().map(|discard| (discard.at, discard.len)));
        }
        spans.sort();
        let mut reached: Vec<_> = self.files[side].iter().map(|file| file.header_len).collect();
        for (Position { file, offset }, len) in spans {
            if len == 0 || offset < reached[file] || offset + len > self.files[side][file].len {
                return false;
            }
            reached[file] = offset + len;
        }
        true
    }

    /// Whether reading the inputs from start to end gives the outputs' data from start to end.
    pub fn keeps_order(&self) -> bool {
        self.spans.is_sorted_by_key(|span| span.at.input)
    }

    /// Whether both make the same outputs, in the same pieces, from inputs with the same headers.
    /// The files may be in other folders.
    pub fn is_equivalent(&self, other: &Plan) -> bool {
        let has_same_files = |side: Side| {
            let ours =
                self.files[side].iter().map(|f| (f.path.file_name(), f.len, f.header_digest));
            ours.eq(other.files[side].iter().map(|f| (f.path.file_name(), f.len, f.header_digest)))
        };
        has_same_files(Side::Input)
            && has_same_files(Side::Output)
            && (self.piece_len, self.clone_block) == (other.piece_len, other.clone_block)
            && (&self.spans, &self.discarded) == (&other.spans, &other.discarded)
    }

    /// Whether the donors of both have the same lengths and headers.
    pub fn has_donor_of(&self, other: &Plan) -> bool {
        let facts = |file: &PlanFile| (file.len, file.header_digest);
        self.donor_files().iter().map(facts).eq(other.donor_files().iter().map(facts))
    }

    /// Whether the inputs of both have the same names and lengths, wherever they are.
    pub fn has_input_names_of(&self, other: &Plan) -> bool {
        let ours = self.consumed_inputs().iter().map(|file| (file.path.file_name(), file.len));
        ours.eq(other.consumed_inputs().iter().map(|file| (file.path.file_name(), file.len)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Input { Self::Output } else { Self::Input }
    }
}

/// Something that the inputs and the outputs each have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sides<T> {
    pub input: T,
    pub output: T,
}

impl<T> Sides<T> {
    pub fn each(mut make: impl FnMut(Side) -> T) -> Self {
        Self { input: make(Side::Input), output: make(Side::Output) }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        if side == Side::Input { &self.input } else { &self.output }
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        if side == Side::Input { &mut self.input } else { &mut self.output }
    }
}

/// The fast hash by which a job knows its pieces and headers again.
pub(crate) type Digest = u128;

/// Takes the same digest as [`digest`], of bytes that come in several parts.
pub(crate) type Digester = XxHash3_128;

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    XxHash3_128::oneshot(bytes)
}

/// The magic is left out, because it is hidden while a file is incomplete.
pub(crate) fn digest_of_header(header: &[u8]) -> Digest {
    digest(header.get(MAGIC.len()..).unwrap_or_default())
}
