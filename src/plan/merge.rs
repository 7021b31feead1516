//! The plans that make one file: from shards, or from raw parts.

use std::path::PathBuf;

use super::builder::{ALWAYS_FITS, PlanBuilder, PlanOptions, table_of};
use super::types::Plan;
use crate::Finding;
use crate::format::{HeaderWriter, Value, WriteError};
use crate::model::edits::padding::PADDING_KEY;
use crate::model::edits::{KeyChange, with_changes};
use crate::model::{Model, ModelKind, SPLIT_COUNT, is_split_key};

/// `model` must be sound.
pub(crate) fn merge(
    model: &Model,
    path: PathBuf,
    keep_split_keys: bool,
    options: PlanOptions<'_>,
) -> Result<Plan, Finding> {
    let mut plan = PlanBuilder::new(model, options);
    // A publisher's files merge into the same bytes with and without cloning.
    plan.may_pad = !options.changes.is_empty() || model.get(PADDING_KEY).is_some();
    // A single file is downloaded as it was published, so that its checksum stays true.
    let is_plain_download =
        model.kind == ModelKind::Single && model.has_costly_reads() && !model.is_badly_merged();
    if model.kind == ModelKind::Parts || is_plain_download {
        if options.changes.is_empty() {
            plan.add_exact_copy(path, &model.shards[0]);
        } else {
            plan.add_with_keys(
                path,
                &model.shards[0],
                &with_changes(model.keys(), options.changes),
            );
        }
        return plan.finish();
    }
    let table = table_of(model);
    // The data stays in the order that it has, even where that is not the table's.
    let mut data_order = Vec::with_capacity(table.len());
    for shard in &model.shards {
        let earlier = data_order.len();
        data_order.extend(shard.slots.iter().map(|slot| earlier + slot.tensor));
    }
    plan.add_output(
        path,
        keys(model, keep_split_keys, options.changes).expect(ALWAYS_FITS),
        &table,
        &data_order,
    );
    drop((table, data_order));
    plan.finish()
}

fn keys(
    model: &Model,
    keep_split_keys: bool,
    changes: &[KeyChange],
) -> Result<HeaderWriter, WriteError> {
    let mut writer = HeaderWriter::new(model.shards[0].header.encoding());
    let mut had_split_keys = false;
    for key in with_changes(model.keys(), changes) {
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
