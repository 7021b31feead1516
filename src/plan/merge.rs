//! The plans that make one file: from shards, or from raw parts.

use std::path::PathBuf;

use super::{Output, Plan, Steps};
use crate::format::{HeaderWriter, Tensor, Value, WriteError, pad};
use crate::model::checksums::Checksums;
use crate::model::{Model, ModelKind, SPLIT_COUNT, Shard, Slot, is_split_key};

/// `model` must be sound.
pub(crate) fn merge<'m>(
    model: &'m Model,
    checksums: &'m Checksums,
    path: PathBuf,
    keep_split_keys: bool,
) -> Plan<'m> {
    let output = match model.kind {
        ModelKind::Parts => Output { published: checksums.joined.as_ref(), ..join(model, path) },
        _ => merge_shards(model, path, keep_split_keys),
    };
    Plan::new(model, checksums, vec![output])
}

/// Concatenation: every byte is kept, whatever it is.
fn join(model: &Model, path: PathBuf) -> Output<'_> {
    let whole = &model.shards[0];
    let mut steps = Steps::new(model);
    steps.save_header(whole);
    steps.copy(whole, whole.header_len()..whole.len);
    let tensors = whole.header.tensors().map(|t| (t, whole.data_start() + t.offset())).collect();
    Output { tensors, ..steps.into_output(path, whole.header.as_bytes().to_vec()) }
}

fn merge_shards(model: &Model, path: PathBuf, keep_split_keys: bool) -> Output<'_> {
    let alignment = model.shards[0].header.alignment();
    let mut tensors = Vec::new();
    let mut data_len = 0;
    for shard in &model.shards {
        let first = tensors.len();
        tensors.extend(shard.header.tensors().map(|tensor| (tensor, 0)));
        for slot in &shard.slots {
            tensors[first + slot.tensor].1 = data_len;
            data_len += room_for(slot, shard, alignment);
        }
    }
    let header = write_header(model, &tensors, keep_split_keys)
        .expect("the shards of a sound model have one encoding");
    let data_start = pad(header.len() as u64, alignment);
    tensors.iter_mut().for_each(|(_, offset)| *offset += data_start);

    let mut steps = Steps::new(model);
    steps.zeros(data_start - header.len() as u64);
    for shard in &model.shards {
        steps.save_header(shard);
        let mut reached = shard.header_len();
        for slot in shard.slots.iter().filter(|slot| slot.len > 0) {
            let room = room_for(slot, shard, alignment);
            let copied = slot.len.min(room);
            steps.expect_zeros(shard, reached..slot.start);
            reached = slot.start + copied;
            steps.copy(shard, slot.start..reached);
            steps.zeros(room - copied);
        }
        steps.expect_zeros(shard, reached..shard.len);
    }
    Output { tensors, ..steps.into_output(path, header) }
}

/// The length of a slot in an output. A slot that is data and plain padding gets the output's own
/// padding, as llama.cpp allows no other; any other slot is kept whole.
fn room_for(slot: &Slot, shard: &Shard, alignment: u64) -> u64 {
    let plain = slot.data_len.filter(|&data_len| slot.len <= pad(data_len, shard.alignment));
    pad(plain.unwrap_or(slot.len), alignment)
}

fn write_header(
    model: &Model,
    tensors: &[(Tensor, u64)],
    keep_split_keys: bool,
) -> Result<Vec<u8>, WriteError> {
    let mut writer = HeaderWriter::new(model.shards[0].header.encoding());
    let mut had_split_keys = false;
    for key in model.keys() {
        let is_split = is_split_key(key.name());
        had_split_keys |= is_split;
        if !is_split || keep_split_keys && key.name() != SPLIT_COUNT.as_bytes() {
            writer.copy_key(key)?;
        }
    }
    if keep_split_keys && had_split_keys {
        // As llama-gguf-split does it. A count of 0 tells the loader to look for no other shards.
        writer.add_key(SPLIT_COUNT.as_bytes(), Value::U16(0))?;
    }
    tensors.iter().try_for_each(|&(tensor, offset)| writer.copy_tensor(tensor, offset))?;
    Ok(writer.finish())
}
