//! Builds GGUF outputs from a model's tensors: the part that merging and splitting share.

use std::path::PathBuf;

use super::{Output, Steps};
use crate::format::{HeaderWriter, pad};
use crate::model::{Model, Shard, Slot, TensorRef};

/// A sound model has one encoding, and the keys that we add fit in any.
pub(super) const ALWAYS_FITS: &str = "entries of a sound model can be written in its encoding";

/// The length of a tensor's slot in an output. A slot that is data and plain padding gets the
/// output's own padding, as llama.cpp allows no other; any other slot is kept whole.
pub(super) fn room_for(tensor: &TensorRef<'_>, alignment: u64) -> u64 {
    let TensorRef { slot, shard, .. } = tensor;
    let plain = slot.data_len.filter(|&data_len| slot.len <= pad(data_len, shard.alignment));
    pad(plain.unwrap_or(slot.len), alignment)
}

/// Must be given every tensor once, shard by shard.
pub(super) struct Outputs<'m> {
    model: &'m Model,
    /// The input shards that have not been reached.
    ahead: &'m [Shard],
    current: Option<&'m Shard>,
    done: Vec<Output<'m>>,
}

impl<'m> Outputs<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self { model, ahead: &model.shards, current: None, done: Vec::new() }
    }

    /// An output with these keys and this table. `data_order` has the table's indexes in the order
    /// in which their data is to be laid out.
    pub fn add(
        &mut self,
        path: PathBuf,
        mut keys: HeaderWriter,
        table: &[TensorRef<'m>],
        data_order: &[usize],
    ) {
        let alignment = self.model.alignment();
        let (mut offsets, mut data_len) = (vec![0; table.len()], 0);
        for &index in data_order {
            offsets[index] = data_len;
            data_len += room_for(&table[index], alignment);
        }
        for (tensor, &offset) in table.iter().zip(&offsets) {
            keys.copy_tensor(tensor.entry, offset).expect(ALWAYS_FITS);
        }
        let header = keys.finish();
        let data_start = pad(header.len() as u64, alignment);

        let mut steps = Steps::new(self.model);
        steps.zeros(data_start - header.len() as u64);
        for tensor in data_order.iter().map(|&index| &table[index]) {
            let (TensorRef { shard, slot, .. }, room) = (*tensor, room_for(tensor, alignment));
            self.advance(&mut steps, Some(shard));
            let copied = slot.len.min(room);
            steps.copy(shard, slot.start..slot.start + copied);
            steps.expect_zeros(shard, slot.start + copied..slot.start + slot.len);
            steps.zeros(room - copied);
        }
        let tensors = table.iter().zip(offsets).map(|(t, offset)| (t.entry, data_start + offset));
        self.done.push(Output { tensors: tensors.collect(), ..steps.into_output(path, header) });
    }

    pub fn finish(mut self) -> Vec<Output<'m>> {
        let mut steps = Steps::new(self.model);
        self.advance(&mut steps, None);
        self.done.last_mut().expect("there is an output").steps.extend(steps.steps);
        self.done
    }

    /// Accounts for all that is not a tensor's, up to the first tensor of `target`.
    fn advance(&mut self, steps: &mut Steps<'m>, target: Option<&'m Shard>) {
        while self.current.map(|shard| shard.number) != target.map(|shard| shard.number)
            || target.is_none() && !self.ahead.is_empty()
        {
            if let Some(left) = self.current {
                let last = Slot::last_with_data(&left.slots);
                steps.expect_zeros(
                    left,
                    last.map_or(left.len, |slot| slot.start + slot.len)..left.len,
                );
            }
            self.current = self.ahead.split_off_first();
            let Some(entered) = self.current else { return };
            let first = entered.slots.iter().find(|slot| slot.len > 0);
            steps.save_header(entered);
            steps.expect_zeros(
                entered,
                entered.header_len()..first.map_or(entered.len, |slot| slot.start),
            );
        }
    }
}
