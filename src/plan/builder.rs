//! Builds a plan from a model, one output at a time. Merging and splitting share this.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::proofread::{proofread, refusal};
use super::tensor_map::{TensorMap, TensorOrigin};
use super::types::{Discard, Plan, PlanFile, Position, Role, Sides, Span};
use crate::format::{Header, HeaderWriter, Key, pad};
use crate::model::edits::{KeyChange, pad_to, renames_a_key, start_in_step_with};
use crate::model::{Model, Shard, Slot, TensorRef};
use crate::{Code, Finding};

/// A sound model has one encoding, and the keys that we add fit in any.
pub(super) const ALWAYS_FITS: &str = "entries of a sound model can be written in its encoding";

/// The length of a tensor's slot in an output. A slot that is data and plain padding gets the
/// output's own padding, as llama.cpp allows no other. Any other slot is kept whole.
pub(crate) fn room_for((shard, slot): (&Shard, Slot), alignment: u64) -> u64 {
    let plain = slot.data_len.filter(|&data_len| slot.len <= pad(data_len, shard.alignment));
    pad(plain.unwrap_or(slot.len), alignment)
}

/// The same for a tensor of the map. A gap after a donor's tensor is not taken along with it.
pub(super) fn room_in_output(map: &TensorMap<'_>, origin: TensorOrigin, alignment: u64) -> u64 {
    let TensorRef { shard, slot, .. } = map.get(origin);
    if origin.model == 0 {
        room_for((shard, slot), alignment)
    } else {
        pad(slot.bytes(), alignment)
    }
}

/// What every kind of plan has to allow for.
#[derive(Clone, Copy)]
pub(crate) struct PlanOptions<'a> {
    pub changes: &'a [KeyChange],
    /// Without a map, the outputs get every tensor of the model.
    pub tensor_map: Option<&'a TensorMap<'a>>,
    /// This is the block of the file system, if the outputs are to share blocks with the inputs.
    pub clone_block: Option<u64>,
    pub piece_len: u64,
}

impl PlanOptions<'_> {
    /// Whether an edited copy also changes the keys that later shards repeat.
    pub fn changes_later_shards(&self) -> bool {
        self.tensor_map.is_some() || renames_a_key(self.changes)
    }
}

impl PlanOptions<'static> {
    /// For a plan that is made only for the sake of its headers.
    pub const PLAIN: Self =
        Self { changes: &[], tensor_map: None, clone_block: None, piece_len: 1 << 30 };
}

impl<'a> PlanOptions<'a> {
    pub fn map_of(&self, model: &'a Model) -> Cow<'a, TensorMap<'a>> {
        self.tensor_map.map_or_else(|| Cow::Owned(TensorMap::whole(model)), Cow::Borrowed)
    }
}

pub(super) struct PlanBuilder<'m> {
    pub map: Cow<'m, TensorMap<'m>>,
    plan: Plan,
    /// Whether a header may get the padding key, so that more of its output can be cloned.
    pub may_pad: bool,
    /// What the next output is laid out at.
    pub alignment: u64,
}

impl<'m> PlanBuilder<'m> {
    /// `model` and any donors must be sound.
    pub fn new(model: &'m Model, options: PlanOptions<'m>) -> Self {
        let (map, mut inputs) = (options.map_of(model), Vec::new());
        for (index, model) in map.models.iter().enumerate() {
            let role = if index == 0 { Role::Consumed } else { Role::ReadOnly };
            // Shards that were joined with `cat` are one input, which has the header at its start.
            for shard in model.shards.iter().filter(|shard| shard.start == 0) {
                let files = inputs_of_shard(model, shard);
                inputs.extend(files.into_iter().map(|file| PlanFile { role, ..file }));
            }
        }
        let files = Sides { input: inputs, output: Vec::new() };
        let mut plan = Plan::new(model.kind, files, Vec::new(), options.piece_len);
        plan.clone_block = options.clone_block;
        for &origin in &map.dropped {
            let TensorRef { entry, shard, slot } = map.get(origin);
            for (at, len) in places_of(&map, origin.model, shard, slot.data()) {
                plan.discarded.push(Discard { name: entry.name().into(), at, len });
            }
        }
        Self { map, plan, may_pad: true, alignment: model.alignment() }
    }

    /// Adds an output with these keys, and with these tensors of the map. Their data is laid out in the
    /// order of the table, unless it is to keep the order that it has in the inputs.
    pub fn add_output(
        &mut self,
        path: PathBuf,
        mut keys: HeaderWriter,
        tensors: Range<usize>,
        keeps_data_order: bool,
    ) -> Result<(), Finding> {
        let (map, alignment) = (&*self.map, self.alignment);
        let table = &map.tensors[tensors.clone()];
        let mut data_order = Vec::from_iter(0..table.len() as u32);
        // llama.cpp wants the data in the order of the table, so a donor's cannot simply come last.
        if keeps_data_order && map.models.len() == 1 {
            data_order.sort_unstable_by_key(|&index| table[index as usize]);
        }
        let room = |index: usize| room_in_output(map, table[index], alignment);
        let (mut offsets, mut data_len) = (vec![0; table.len()], 0);
        for &index in &data_order {
            offsets[index as usize] = data_len;
            data_len += room(index as usize);
        }
        self.add_table(&mut keys, tensors, offsets.iter().copied())?;
        let runs = table.iter().zip(&offsets).map(|(&origin, &offset)| {
            let TensorRef { shard, slot, .. } = map.get(origin);
            (origin.model, shard, slot.data(), offset)
        });
        self.pad_for_cloning(&mut keys, alignment, runs);
        let header = keys.finish();
        let data_start = pad(header.len() as u64, alignment);
        for index in data_order.into_iter().map(|index| index as usize) {
            let TensorRef { shard, slot, .. } = map.get(table[index]);
            let len = if table[index].model == 0 { slot.len } else { slot.bytes() };
            let range = slot.start..slot.start + len.min(room(index));
            let places = places_of(map, table[index].model, shard, range);
            add_spans(&mut self.plan, places, data_start + offsets[index]);
        }
        let output = PlanFile::new(path, data_start + data_len, header.into(), table.len() as u64);
        self.plan.files.output.push(output);
        Ok(())
    }

    /// Ends a header with these tensors of the map, at these offsets.
    pub fn add_table(
        &self,
        header: &mut HeaderWriter,
        tensors: Range<usize>,
        offsets: impl Iterator<Item = u64>,
    ) -> Result<(), Finding> {
        let map = &*self.map;
        for (index, offset) in tensors.zip(offsets) {
            let entry = map.get(map.tensors[index]).entry;
            let added = match map.new_names.get(&index) {
                Some(name) => {
                    let dims = Vec::from_iter(entry.dims());
                    header.add_tensor(name, &dims, entry.tensor_type(), offset)
                }
                None => header.copy_tensor(entry, offset),
            };
            added
                .map_err(|error| refusal(map.models[0], Code::LimitExceeded, &error.to_string()))?;
        }
        Ok(())
    }

    /// Adds an output that has every byte of `shard`, whatever that byte is.
    pub fn add_exact_copy(&mut self, path: PathBuf, shard: &Shard) {
        let places = places_of(&self.map, 0, shard, shard.header_len()..shard.len);
        add_spans(&mut self.plan, places, shard.header_len());
        let tensor_count = shard.header.tensors().len() as u64;
        let output = PlanFile::new(path, shard.len, shard.header.raw.clone(), tensor_count);
        self.plan.files.output.push(output);
    }

    /// Adds an output that has the tensors of `shard` exactly as they are laid out, under this header.
    pub fn add_with_same_data(
        &mut self,
        path: PathBuf,
        shard: &'m Shard,
        mut header: HeaderWriter,
    ) {
        let run = (0, shard, shard.data_start()..shard.len, 0);
        self.pad_for_cloning(&mut header, shard.alignment, [run]);
        let data_start = pad(header.len(), shard.alignment);
        self.add_with_header(path, shard, header.finish().into(), data_start);
    }

    /// Adds an output that has this header, and from `data_start` on, all the data of `shard`.
    pub fn add_with_header(
        &mut self,
        path: PathBuf,
        shard: &Shard,
        header: Arc<Vec<u8>>,
        data_start: u64,
    ) {
        let places = places_of(&self.map, 0, shard, shard.data_start()..shard.len);
        add_spans(&mut self.plan, places, data_start);
        let len = data_start + shard.len.saturating_sub(shard.data_start());
        let tensor_count = shard.header.tensors().len() as u64;
        self.plan.files.output.push(PlanFile::new(path, len, header, tensor_count));
    }

    /// Takes these bytes for the first input's header, which makes its padding a part of that.
    pub fn set_input_header(&mut self, header: Arc<Vec<u8>>) {
        let input = &mut self.plan.files.input[0];
        *input = PlanFile::new(input.path.clone(), input.len, header, 0);
    }

    /// Pads the header so that as much of the data as possible is a whole number of blocks away from
    /// its source. Each run is a model of the map, a range of its shard, and its offset in the output's data.
    fn pad_for_cloning(
        &self,
        header: &mut HeaderWriter,
        alignment: u64,
        runs: impl IntoIterator<Item = (u16, &'m Shard, Range<u64>, u64)>,
    ) {
        let Some(block) = self.plan.clone_block.filter(|_| self.may_pad) else { return };
        let mut bytes_by_start = BTreeMap::<u64, u64>::new();
        for (model, shard, range, offset) in runs.into_iter().filter(|run| !run.2.is_empty()) {
            if model != 0 {
                continue;
            }
            let (_, source) = self.map.models[usize::from(model)].locate(shard, range.start);
            let start = (source % block + block - offset % block) % block;
            *bytes_by_start.entry(start).or_default() += range.end - range.start;
        }
        let unpadded = pad(header.len(), alignment) % block;
        let best =
            bytes_by_start.into_iter().max_by_key(|&(start, bytes)| (bytes, start == unpadded));
        let Some((best, _)) = best else { return };
        if let Some(start) = start_in_step_with(header, alignment, header.len(), best, block) {
            pad_to(header, alignment, start);
        }
    }

    pub fn finish(mut self) -> Result<Plan, Finding> {
        if let Some(block) = self.plan.clone_block {
            self.plan.spans =
                self.plan.spans.iter().flat_map(|span| cut_at_blocks(span, block)).collect();
        }
        proofread(&self.plan, &self.map).map(|()| self.plan)
    }
}

pub(super) fn inputs_of_shard(model: &Model, shard: &Shard) -> Vec<PlanFile> {
    let files = model.files[shard.files.clone()].iter();
    files_of_shard(&shard.header.raw, files.map(|file| (file.path.clone(), file.stat.len)))
}

/// The files that one shard lies in. Its header may be longer than the first raw part.
pub(super) fn files_of_shard(
    header: &Arc<Vec<u8>>,
    files: impl IntoIterator<Item = (PathBuf, u64)>,
) -> Vec<PlanFile> {
    let mut rest = &header[..];
    let file = |(path, len): (PathBuf, u64)| {
        let own;
        (own, rest) = rest.split_at(len.min(rest.len() as u64) as usize);
        let own = if own.len() == header.len() { header.clone() } else { own.to_vec().into() };
        PlanFile::new(path, len, own, 0)
    };
    files.into_iter().map(file).collect()
}

/// Where in the inputs a range of a shard lies, and how much of it. Raw parts may divide it.
fn places_of(
    map: &TensorMap<'_>,
    model: u16,
    shard: &Shard,
    mut range: Range<u64>,
) -> Vec<(Position, u64)> {
    let (first_input, model) = (map.first_input_of(model), map.models[usize::from(model)]);
    let mut places = Vec::new();
    range.end = range.end.min(shard.len);
    while !range.is_empty() {
        let (file, offset) = model.locate(shard, range.start);
        let len = (model.files[file].stat.len - offset).min(range.end - range.start);
        places.push((Position { file: first_input + file, offset }, len));
        range.start += len;
    }
    places
}

/// Puts these places of the inputs end to end, from `offset` on, in the output that is being added.
fn add_spans(plan: &mut Plan, places: Vec<(Position, u64)>, offset: u64) {
    let mut output = Position { file: plan.files.output.len(), offset };
    for (input, len) in places {
        push_span(&mut plan.spans, Span { at: Sides { input, output }, len });
        output.offset += len;
    }
}

/// Joins the span to the last one if that ends where it starts.
pub(super) fn push_span(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        _ if span.len == 0 => {}
        Some(last) if last.part(last.len..last.len).at == span.at => last.len += span.len,
        _ => spans.push(span),
    }
}

/// Cuts the edges off a span that can be cloned, so that each span is wholly cloned or wholly copied.
fn cut_at_blocks(span: &Span, block: u64) -> Vec<Span> {
    let offset = span.at.output.offset;
    let start = offset.next_multiple_of(block) - offset;
    if span.at.input.offset % block != offset % block || span.len < start + block {
        return vec![*span];
    }
    let end = span.len - (span.len - start) % block;
    let parts = [0..start, start..end, end..span.len].into_iter();
    parts.filter(|range| !range.is_empty()).map(|range| span.part(range)).collect()
}

/// A header with these keys, and with the tensor table of `old`.
pub(crate) fn header_with_keys(old: &Header, keys: &[Key<'_>]) -> HeaderWriter {
    header_with_names(old, keys, &HashMap::new())
}

/// The same, where some tensors have the new `names` that are listed under their old ones.
pub(crate) fn header_with_names(
    old: &Header,
    keys: &[Key<'_>],
    names: &HashMap<&[u8], &[u8]>,
) -> HeaderWriter {
    let mut writer = HeaderWriter::new(old.encoding());
    keys.iter().try_for_each(|&key| writer.copy_key(key)).expect(ALWAYS_FITS);
    for tensor in old.tensors() {
        let (kind, offset) = (tensor.tensor_type(), tensor.offset());
        let added = match names.get(tensor.name()) {
            Some(name) => writer.add_tensor(name, &Vec::from_iter(tensor.dims()), kind, offset),
            None => writer.copy_tensor(tensor, offset),
        };
        added.expect("each name has been in a header of this version");
    }
    writer
}
