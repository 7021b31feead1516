//! The plan of a repair or an update. Its inputs are the files of the source, and its outputs are the
//! local files. Those exist and may have any of their bytes already, so it is read from either side.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::builder::{files_of_shard, inputs_of_shard, push_span, room_for};
use super::pieces::Pieces;
use super::ranges::Ranges;
use super::types::{Plan, PlanFile, Position, Side, Sides, Span};
use crate::format::{Header, MAGIC, Tensor};
use crate::model::{Model, Shard, TensorRef};

/// A sound model whose files are numbered through, so that one offset names any byte of it.
pub(crate) struct SourceModel<'m> {
    pub model: &'m Model,
    files: Vec<PlanFile>,
    /// The offset of the first byte of each file.
    starts: Vec<u64>,
}

impl<'m> SourceModel<'m> {
    pub fn new(model: &'m Model) -> Self {
        let (mut files, mut starts, mut next) = (Vec::new(), Vec::new(), 0);
        for shard in &model.shards {
            for file in inputs_of_shard(model, shard) {
                starts.push(next);
                next += file.len;
                files.push(file);
            }
            // One offset is left unused, so that ranges of two shards are never joined into one.
            next += 1;
        }
        Self { model, files, starts }
    }

    pub fn offset_of(&self, at: Position) -> u64 {
        self.starts[at.file] + at.offset
    }

    pub fn position_of(&self, offset: u64) -> Position {
        let file = self.starts.partition_point(|&start| start <= offset) - 1;
        Position { file, offset: offset - self.starts[file] }
    }

    /// The offset of the first byte of one of the model's shards.
    pub fn start_of(&self, shard: &Shard) -> u64 {
        self.starts[shard.files.start]
    }

    /// The shard that has this offset, and the place in that shard.
    pub fn locate(&self, offset: u64) -> (&'m Shard, u64) {
        let shards = &self.model.shards;
        let shard = &shards[shards.partition_point(|shard| self.start_of(shard) <= offset) - 1];
        (shard, offset - self.start_of(shard))
    }

    /// The bytes of the source that a span has.
    pub fn range_of(&self, span: &Span) -> Range<u64> {
        let start = self.offset_of(span.at.input);
        start..start + span.len
    }

    fn bytes_of(&self, spans: &[Span]) -> Ranges {
        spans.iter().map(|span| self.range_of(span)).collect()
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
            self.range_of(&span_of(tensor, tensor.slot.data_len.unwrap_or(least), 0))
        };
        self.model.placed_tensors().map(data).collect()
    }

    /// The plan that puts each of these shards into its files, which have these lengths. It is `None`
    /// unless they have every tensor of the source exactly once, and room for their magic.
    pub fn plan(&self, shards: Vec<(ShardPlan, Vec<(PathBuf, u64)>)>) -> Option<Plan> {
        let mut plan = self.plan_without_spans([]);
        for (shard, files) in shards {
            let (first, len) = (plan.files.output.len(), files.iter().map(|(_, len)| len).sum());
            plan.files.output.extend(files_of_shard(&shard.prefix, files));
            if !plan.files.output.get(first)?.header.starts_with(&MAGIC) {
                return None;
            }
            for mut span in parts_within(&shard.spans, 0..len) {
                span.at.output.file = first;
                add_span(&mut plan, span);
            }
        }
        let placed = self.bytes_of(&plan.spans);
        let has_each_once = plan.spans.iter().map(|span| span.len).sum::<u64>() == placed.bytes();
        (has_each_once && self.tensor_data().without(&placed).is_empty()).then_some(plan)
    }

    /// The plan that gives each file of the source an exact copy at its place.
    pub fn plan_of_copies(&self, places: &[PathBuf]) -> Option<Plan> {
        let copy = |shard: &Shard| {
            let lens = self.model.files[shard.files.clone()].iter().map(|file| file.stat.len);
            let files = places.get(shard.files.clone())?.iter().cloned().zip(lens).collect();
            Some((ShardPlan::exact_copy(shard), files))
        };
        if self.model.has_joined_shards() {
            return None;
        }
        self.plan(self.model.shards.iter().map(copy).collect::<Option<_>>()?)
    }

    /// A fetch cuts its own chunks, so each span is one piece.
    fn plan_without_spans(&self, output: impl IntoIterator<Item = (PathBuf, u64)>) -> Plan {
        let output = files_of_shard(&Arc::default(), output);
        let files = Sides { input: self.files.clone(), output };
        Plan::new(self.model.kind, files, Vec::new(), u64::MAX)
    }

    /// The outputs of a plan from this source.
    pub fn targets<'p>(&'p self, plan: &'p Plan) -> Vec<TargetFile<'p>> {
        let are_raw_parts = plan.files.output.iter().any(|file| !file.header.starts_with(&MAGIC));
        let end_of = |file: usize| plan.spans.partition_point(|span| span.at.output.file < file);
        let target = |(index, file): (usize, &'p PlanFile)| TargetFile {
            source: self,
            path: &file.path,
            len: file.len,
            prefix: &file.header,
            first_of_shard: if are_raw_parts { 0 } else { index },
            spans: &plan.spans[end_of(index)..end_of(index + 1)],
        };
        plan.files.output.iter().enumerate().map(target).collect()
    }
}

/// A range of a shard of the source, at this offset of a local shard. On both sides the span counts
/// from the start of the shard's first file, until `add_span` cuts it.
fn span_from(shard: &Shard, range: Range<u64>, offset: u64) -> Span {
    let input = Position { file: shard.files.start, offset: range.start };
    let len = range.end.min(shard.len).saturating_sub(range.start);
    Span { at: Sides { input, output: Position { file: 0, offset } }, len }
}

/// The same for the data of a tensor, with as much of its padding as fits into `room`.
fn span_of(TensorRef { shard, slot, .. }: TensorRef<'_>, room: u64, offset: u64) -> Span {
    span_from(shard, slot.start..slot.start + slot.len.min(room), offset)
}

/// The parts of these spans that lie in a range of their local file.
fn parts_within(spans: &[Span], range: Range<u64>) -> impl Iterator<Item = Span> + '_ {
    spans.iter().filter_map(move |span| span.within(Side::Output, &range))
}

/// Adds a span of two shards, and cuts it wherever a raw part ends. It must lie inside both shards.
fn add_span(plan: &mut Plan, mut span: Span) {
    while span.len > 0 {
        let mut len = span.len;
        for side in [Side::Input, Side::Output] {
            let (at, files) = (&mut span.at[side], &plan.files[side]);
            while at.offset >= files[at.file].len {
                *at = Position { file: at.file + 1, offset: at.offset - files[at.file].len };
            }
            len = len.min(files[at.file].len - at.offset);
        }
        push_span(&mut plan.spans, span.part(0..len));
        span = span.part(len..span.len);
    }
}

/// What one local shard should hold. A single file, or all the raw parts, are one shard too.
#[derive(Clone)]
pub(crate) struct ShardPlan {
    /// The bytes at its start, which come from no span.
    pub prefix: Arc<Vec<u8>>,
    pub len: u64,
    spans: Vec<Span>,
}

impl ShardPlan {
    /// Every byte is as in this shard of the source.
    pub fn exact_copy(shard: &Shard) -> Self {
        let data = span_from(shard, shard.header_len()..shard.len, shard.header_len());
        Self { prefix: shard.header.raw.clone(), len: shard.len, spans: vec![data] }
    }

    /// The same bytes from `from` on, after another prefix.
    pub fn with_other_prefix(&self, from: u64, prefix: Arc<Vec<u8>>) -> Self {
        let moved = |offset: u64| offset - from + prefix.len() as u64;
        let mut spans: Vec<_> = parts_within(&self.spans, from..self.len).collect();
        spans.iter_mut().for_each(|span| span.at.output.offset = moved(span.at.output.offset));
        Self { len: moved(self.len), spans, prefix }
    }

    /// The tensors of this header, taken from the source by their names. It is `None` unless the
    /// source has each with that type and shape, and the header lays them out end to end.
    pub fn by_names(source: &Model, header: &Header) -> Option<Self> {
        let mut tensors = Vec::new();
        for entry in header.tensors() {
            let theirs = source.tensor(entry.name()).filter(|t| t.entry.describes_same(&entry))?;
            let room = room_for((theirs.shard, theirs.slot), header.alignment());
            if room > 0 {
                tensors.push((entry.offset(), theirs, room));
            }
        }
        tensors.sort_by_key(|&(offset, ..)| offset);
        let (data_start, mut spans) = (header.data_start(), Vec::new());
        let mut len = data_start;
        for (offset, theirs, room) in tensors {
            if offset != len - data_start {
                return None;
            }
            push_span(&mut spans, span_of(theirs, room, len));
            len += room;
        }
        let mut prefix = header.as_bytes().to_vec();
        prefix.resize(data_start as usize, 0);
        Some(Self { prefix: prefix.into(), len, spans })
    }
}

/// A view of one output of a plan: a local file, as it should be.
#[derive(Clone, Copy)]
pub(crate) struct TargetFile<'p> {
    pub source: &'p SourceModel<'p>,
    pub path: &'p Path,
    pub len: u64,
    /// Its share of its shard's prefix. A later raw part mostly has none.
    pub prefix: &'p [u8],
    /// The index of the output that has the magic of its shard.
    pub first_of_shard: usize,
    pub spans: &'p [Span],
}

impl<'p> TargetFile<'p> {
    pub fn spans_in(&self, range: Range<u64>) -> impl Iterator<Item = Span> + 'p {
        parts_within(self.spans, range)
    }

    /// The bytes of the source that belong into this file.
    pub fn bytes(&self) -> Ranges {
        self.source.bytes_of(self.spans)
    }

    /// Those that belong into this range of it.
    pub fn bytes_in(&self, range: Range<u64>) -> Ranges {
        self.spans_in(range).map(|span| self.source.range_of(&span)).collect()
    }
}

/// A plan that says where local files have bytes that should be the source's. Its spans may be
/// in any order.
pub(crate) struct Holdings<'s> {
    source: &'s SourceModel<'s>,
    pub plan: Plan,
    pub pieces: Pieces,
}

impl<'s> Holdings<'s> {
    pub fn new(source: &'s SourceModel<'s>, plan: Plan) -> Self {
        Self { source, pieces: Pieces::of(&plan), plan }
    }

    /// The spans that these files hold, which stand for the outputs and may be shorter than those.
    pub fn in_files(&self, files: impl Iterator<Item = (PathBuf, u64)>) -> Self {
        let mut plan = self.source.plan_without_spans(files);
        for span in &self.plan.spans {
            let len = plan.files.output[span.at.output.file].len;
            plan.spans.extend(span.within(Side::Output, &(0..len)));
        }
        Self::new(self.source, plan)
    }

    /// The tensors of `local` that have the name of one in the source, and are like that one.
    pub fn of_namesakes(
        source: &'s SourceModel<'s>,
        local: &Model,
        are_alike: impl Fn(&Tensor<'_>, &Tensor<'_>) -> bool,
    ) -> Self {
        let files = local.files.iter().map(|file| (file.path.clone(), file.stat.len));
        let mut plan = source.plan_without_spans(files);
        for theirs in source.model.placed_tensors() {
            if let Some(TensorRef { entry, shard, slot }) = local.tensor(theirs.entry.name())
                && are_alike(&entry, &theirs.entry)
            {
                let room = slot.len.min(shard.len.saturating_sub(slot.start));
                let mut span = span_of(theirs, room, slot.start.saturating_add(shard.start));
                span.at.output.file = shard.files.start;
                add_span(&mut plan, span);
            }
        }
        Self::new(source, plan)
    }

    pub fn limited_to(&self, ranges: &Ranges) -> Self {
        let mut plan = self.plan.clone();
        plan.spans = ranges.iter().flat_map(|range| self.within(range)).collect();
        Self::new(self.source, plan)
    }

    /// The bytes of the source that a span has.
    pub fn range_of(&self, span: &Span) -> Range<u64> {
        self.source.range_of(span)
    }

    pub fn held(&self) -> Ranges {
        self.source.bytes_of(&self.plan.spans)
    }

    /// The bytes that are held in the target's own file, at the place that the target has for them.
    pub fn held_as_in(&self, target: &TargetFile<'_>) -> Ranges {
        let mut same = Vec::new();
        for wanted in target.spans {
            for held in self.within(self.source.range_of(wanted)) {
                let offset =
                    wanted.at.output.offset + held.at.input.offset - wanted.at.input.offset;
                if (self.path_of(held.at.output), held.at.output.offset) == (target.path, offset) {
                    same.push(held);
                }
            }
        }
        self.source.bytes_of(&same)
    }

    /// The parts of the spans that lie in this range of the source, in its order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Span> + '_ {
        let source = self.source;
        let files = source.position_of(range.start).file..=source.position_of(range.end).file;
        files.flat_map(move |file| {
            let start = source.starts[file];
            let range = range.start.saturating_sub(start)..range.end - start;
            let pieces = self.pieces.in_range(Side::Input, file, range.clone());
            pieces.iter().filter_map(move |&piece| self.pieces[piece].within(Side::Input, &range))
        })
    }

    /// The local file that has this position.
    pub fn path_of(&self, at: Position) -> &Path {
        &self.plan.files.output[at.file].path
    }
}
