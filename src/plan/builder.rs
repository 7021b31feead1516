//! Builds a plan from a model, one output at a time. Merging and splitting share this.

use std::ops::Range;
use std::path::PathBuf;

use super::proofread::proofread;
use super::types::{Plan, PlanFile, Position, Side, Sides, Span};
use crate::Finding;
use crate::format::{HeaderWriter, pad};
use crate::model::{Model, Shard, Slot, TensorRef};

/// A sound model has one encoding, and the keys that we add fit in any.
pub(super) const ALWAYS_FITS: &str = "entries of a sound model can be written in its encoding";

/// The length of a tensor's slot in an output. A slot that is data and plain padding gets the
/// output's own padding, as llama.cpp allows no other. Any other slot is kept whole.
pub(super) fn room_for((shard, slot): (&Shard, &Slot), alignment: u64) -> u64 {
    let plain = slot.data_len.filter(|&data_len| slot.len <= pad(data_len, shard.alignment));
    pad(plain.unwrap_or(slot.len), alignment)
}

/// Every tensor's slot, in the order of the shards and their tables.
pub(super) fn table_of(model: &Model) -> Vec<(&Shard, &Slot)> {
    let mut table = Vec::with_capacity(model.tensor_count() as usize);
    table.extend(model.placed_tensors().map(|TensorRef { shard, slot, .. }| (shard, slot)));
    table
}

pub(super) struct PlanBuilder<'m> {
    model: &'m Model,
    plan: Plan,
}

impl<'m> PlanBuilder<'m> {
    /// `model` must be sound.
    pub fn new(model: &'m Model, piece_len: u64) -> Self {
        let mut inputs = Vec::new();
        // Shards that were joined with `cat` are one input, which has the header at its start.
        for shard in model.shards.iter().filter(|shard| shard.start == 0) {
            // The header of raw parts may be longer than the first part.
            let mut rest = shard.header.as_bytes();
            for file in &model.files[shard.files.clone()] {
                let (header, later) = rest.split_at(file.stat.len.min(rest.len() as u64) as usize);
                let is_all = header.len() as u64 == shard.header_len();
                let header = if is_all { shard.header.raw.clone() } else { header.to_vec().into() };
                inputs.push(PlanFile::new(file.path.clone(), file.stat.len, header, 0));
                rest = later;
            }
        }
        let files = Sides { input: inputs, output: Vec::new() };
        Self { model, plan: Plan { kind: model.kind, files, spans: Vec::new(), piece_len } }
    }

    /// Adds an output with these keys and this table. `data_order` has the indexes of the table in
    /// the order in which their data is laid out.
    pub fn add_output(
        &mut self,
        path: PathBuf,
        mut keys: HeaderWriter,
        table: &[(&'m Shard, &'m Slot)],
        data_order: &[usize],
    ) {
        let alignment = self.model.alignment();
        let (mut offsets, mut data_len) = (vec![0; table.len()], 0);
        for &index in data_order {
            offsets[index] = data_len;
            data_len += room_for(table[index], alignment);
        }
        for (&(shard, slot), &offset) in table.iter().zip(&offsets) {
            keys.copy_tensor(shard.header.tensor(slot.tensor), offset).expect(ALWAYS_FITS);
        }
        let header = keys.finish();
        let data_start = pad(header.len() as u64, alignment);
        for &index in data_order {
            let (shard, slot) = table[index];
            let len = slot.len.min(room_for((shard, slot), alignment));
            self.add_spans(shard, slot.start..slot.start + len, data_start + offsets[index]);
        }
        let output = PlanFile::new(path, data_start + data_len, header.into(), table.len() as u64);
        self.plan.files.output.push(output);
    }

    /// Adds an output that has every byte of `shard`, whatever that byte is.
    pub fn add_exact_copy(&mut self, path: PathBuf, shard: &Shard) {
        self.add_spans(shard, shard.header_len()..shard.len, shard.header_len());
        let tensor_count = shard.header.tensors().len() as u64;
        let output = PlanFile::new(path, shard.len, shard.header.raw.clone(), tensor_count);
        self.plan.files.output.push(output);
    }

    /// Puts a range of a shard at `offset` in the output that is being added.
    fn add_spans(&mut self, shard: &Shard, mut range: Range<u64>, offset: u64) {
        let mut output = Position { file: self.plan.files.output.len(), offset };
        range.end = range.end.min(shard.len);
        while !range.is_empty() {
            let (file, offset) = self.model.locate(shard, range.start);
            let len = (self.model.files[file].stat.len - offset).min(range.end - range.start);
            let at = Sides { input: Position { file, offset }, output };
            let end_of =
                |span: &Span, side: Side| Position { offset: span.end(side), ..span.at[side] };
            match self.plan.spans.last_mut() {
                Some(last) if Sides::each(|side| end_of(last, side)) == at => last.len += len,
                _ => self.plan.spans.push(Span { at, len }),
            }
            range.start += len;
            output.offset += len;
        }
    }

    pub fn finish(self) -> Result<Plan, Finding> {
        proofread(&self.plan, self.model).map(|()| self.plan)
    }
}
