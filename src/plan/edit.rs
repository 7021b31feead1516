//! The plans that give a model other keys, and leave its files divided as they are.

use std::path::PathBuf;

use super::builder::{PlanBuilder, PlanOptions};
use super::types::Plan;
use crate::Finding;
use crate::model::Model;
use crate::model::edits::padding::PADDING_KEY;
use crate::model::edits::{EditRecord, with_changes};

/// A copy with the changes in its first file. There is one path for each file of the sound `model`.
pub(crate) fn edited_copy(
    model: &Model,
    paths: Vec<PathBuf>,
    may_pad: bool,
    options: PlanOptions<'_>,
) -> Result<Plan, Finding> {
    let mut plan = PlanBuilder::new(model, options);
    plan.may_pad = may_pad;
    for (index, (shard, path)) in model.shards.iter().zip(paths).enumerate() {
        let changes = if index == 0 { options.changes } else { &[] };
        let loses_padding = !may_pad && shard.header.get(PADDING_KEY).is_some();
        if changes.is_empty() && !loses_padding {
            plan.add_exact_copy(path, shard);
        } else {
            plan.add_with_keys(path, shard, &with_changes(shard.header.keys(), changes));
        }
    }
    plan.finish()
}

/// A new file for an edit that cannot be made in the old one. `model` is that one file.
pub(crate) fn rewrite(
    model: &Model,
    path: PathBuf,
    record: &EditRecord,
    options: PlanOptions<'_>,
) -> Result<Plan, Finding> {
    let mut plan = PlanBuilder::new(model, options);
    // The record keeps the whole of the old prefix, so no byte of its padding is lost either.
    plan.set_input_header(record.bytes_of(&record.before));
    plan.add_with_header(
        path,
        &model.shards[0],
        record.bytes_of(&record.after),
        record.after.len(),
    );
    plan.finish()
}
