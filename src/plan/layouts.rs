//! The plan of each verb: one file, a set of shards, or the same files with other keys.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::builder::{ALWAYS_FITS, PlanBuilder, PlanOptions, room_for};
use super::cuts::{Lengths, Rule, Unmet};
use super::types::Plan;
use crate::Finding;
use crate::format::{
    ALIGNMENT_KEY, DEFAULT_ALIGNMENT, HeaderWriter, SPLIT_COUNT, SPLIT_NO, SPLIT_TENSORS, Value,
    WriteError, is_split_key,
};
use crate::model::edits::{EditRecord, KeyChange, PADDING_KEY, most_for_one_step, with_changes};
use crate::model::{Model, ModelKind, TensorRef};
use crate::storage::with_suffix;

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
    if (model.kind == ModelKind::Parts || is_plain_download) && options.tensor_map.is_none() {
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
    let keys = keys(model, keep_split_keys, options.changes).expect(ALWAYS_FITS);
    plan.add_output(path, keys, 0..plan.map.tensors.len(), true)?;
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
    let map = options.map_of(model);
    let tensors = map.tensors.iter().enumerate().map(|(index, &origin)| {
        let TensorRef { entry, shard, slot } = map.get(origin);
        let entry_len =
            entry.stored_len() - entry.name().len() as u64 + map.name_of(index).len() as u64;
        (entry_len, room_for((shard, slot), model.alignment()))
    });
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
    let mut plan = PlanBuilder::new(model, options);
    for (index, tensors) in (0..count).zip(shards) {
        let keys = keys_of_shard(model, options.changes, index, count, plan.map.tensors.len());
        let path = shard_path(prefix, index + 1, count);
        plan.add_output(path, keys.expect(ALWAYS_FITS), tensors.clone(), false)?;
    }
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
    let after = &record.after;
    plan.add_with_header(path, &model.shards[0], record.bytes_of(after), after.len());
    plan.finish()
}
