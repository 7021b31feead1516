//! The plan that makes a set of shards, from any model.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::builder::{ALWAYS_FITS, PlanBuilder, PlanOptions, room_for, table_of};
use super::cuts::{Lengths, Rule, Unmet};
use super::types::Plan;
use crate::Finding;
use crate::format::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, HeaderWriter, Value, WriteError};
use crate::model::edits::padding::most_for_one_step;
use crate::model::edits::{KeyChange, with_changes};
use crate::model::{Model, SPLIT_COUNT, SPLIT_NO, SPLIT_TENSORS, is_split_key};
use crate::storage::with_suffix;

/// The tensors of each shard, as indexes in table order. `model` must be sound.
pub(crate) fn cut(
    model: &Model,
    rule: Rule,
    bare_first: bool,
    options: PlanOptions<'_>,
) -> Result<Vec<Range<usize>>, Unmet> {
    let padding =
        options.clone_block.map_or(0, |block| most_for_one_step(model.alignment(), block));
    let header_len = |index| {
        keys_of_shard(model, options.changes, index, 0, 0).expect(ALWAYS_FITS).len() + padding
    };
    let tensors = model
        .placed_tensors()
        .map(|t| (t.entry.stored_len(), room_for((t.shard, t.slot), model.alignment())));
    Lengths::new([0, 1].map(header_len), model.alignment(), tensors).cut(rule, bare_first)
}

/// `shards` come from [`cut`], and are at most 65,535.
pub(crate) fn split(
    model: &Model,
    prefix: &Path,
    shards: &[Range<usize>],
    options: PlanOptions<'_>,
) -> Result<Plan, Finding> {
    let count = u16::try_from(shards.len()).expect("the number of shards has been checked");
    let table = table_of(model);
    let mut plan = PlanBuilder::new(model, options);
    for (index, tensors) in (0..count).zip(shards) {
        let keys =
            keys_of_shard(model, options.changes, index, count, table.len()).expect(ALWAYS_FITS);
        let (path, table) = (shard_path(prefix, index + 1, count), &table[tensors.clone()]);
        plan.add_output(path, keys, table, &Vec::from_iter(0..table.len()));
    }
    drop(table);
    plan.finish()
}

fn shard_path(prefix: &Path, number: u16, count: u16) -> PathBuf {
    with_suffix(prefix, &format!("-{number:05}-of-{count:05}.gguf"))
}

/// The split keys have the order and types that llama-gguf-split gives them.
fn keys_of_shard(
    model: &Model,
    changes: &[KeyChange],
    index: u16,
    count: u16,
    all_tensors: usize,
) -> Result<HeaderWriter, WriteError> {
    let mut writer = HeaderWriter::new(model.shards[0].header.encoding());
    if index == 0 {
        let mut keys =
            with_changes(model.keys(), changes).into_iter().filter(|key| !is_split_key(key.name()));
        keys.try_for_each(|key| writer.copy_key(key))?;
    } else if model.alignment() != DEFAULT_ALIGNMENT {
        // A loader takes each shard's alignment from that shard alone.
        writer.add_key(ALIGNMENT_KEY.as_bytes(), Value::U32(model.alignment() as u32))?;
    }
    writer.add_key(SPLIT_NO.as_bytes(), Value::U16(index))?;
    writer.add_key(SPLIT_TENSORS.as_bytes(), Value::I32(all_tensors as i32))?;
    writer.add_key(SPLIT_COUNT.as_bytes(), Value::U16(count))?;
    Ok(writer)
}
