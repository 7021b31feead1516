//! The plans that make one file: from shards, or from raw parts.

use std::path::PathBuf;

use super::outputs::{ALWAYS_FITS, Outputs};
use super::{Output, Plan, Steps};
use crate::format::{HeaderWriter, Value, WriteError};
use crate::model::checksums::Checksums;
use crate::model::{Model, ModelKind, SPLIT_COUNT, is_split_key};

/// `model` must be sound.
pub(crate) fn merge<'m>(
    model: &'m Model,
    checksums: &'m Checksums,
    path: PathBuf,
    keep_split_keys: bool,
) -> Plan<'m> {
    // A single file is downloaded as it was published.
    if model.kind == ModelKind::Parts || model.kind == ModelKind::Single && model.has_costly_reads()
    {
        return Plan::new(model, checksums, vec![join(model, path)]);
    }
    let table: Vec<_> = model.placed_tensors().collect();
    // The data stays in the order that it has, even where that is not the table's.
    let mut data_order = Vec::with_capacity(table.len());
    for shard in &model.shards {
        let earlier = data_order.len();
        data_order.extend(shard.slots.iter().map(|slot| earlier + slot.tensor));
    }
    let mut outputs = Outputs::new(model);
    outputs.add(path, keys(model, keep_split_keys).expect(ALWAYS_FITS), &table, &data_order);
    Plan::new(model, checksums, outputs.finish())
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

fn keys(model: &Model, keep_split_keys: bool) -> Result<HeaderWriter, WriteError> {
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
    Ok(writer)
}
