//! The plan of each verb: one file, a set of shards, or the same files with other keys and tensors.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::builder::{ALWAYS_FITS, PlanBuilder, PlanOptions, header_with_keys, room_in_output};
use super::cuts::{Lengths, Rule, Unmet};
use super::tensor_map::TensorMap;
use super::types::Plan;
use crate::Finding;
use crate::format::{
    ALIGNMENT_KEY, DEFAULT_ALIGNMENT, Header, HeaderWriter, KeyType, OwnedKey, SPLIT_COUNT,
    SPLIT_NO, SPLIT_TENSORS, Value, WriteError, is_split_key, parse_value,
};
use crate::model::edits::{
    EditRecord, KeyChange, PADDING_KEY, can_start_at, changes_for_later_shard, most_for_one_step,
    pad_to, with_changes,
};
use crate::model::{Model, ModelKind};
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
            let shard = &model.shards[0];
            let header =
                header_with_keys(&shard.header, &with_changes(model.keys(), options.changes));
            plan.add_with_same_data(path, shard, header);
        }
        return plan.finish();
    }
    let mut changes = options.changes.to_vec();
    changes.extend(new_tensor_count(&plan, &model.shards[0].header));
    let keys = keys(model, keep_split_keys, &changes).expect(ALWAYS_FITS);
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
        let entry = map.get(origin).entry;
        let entry_len =
            entry.stored_len() - entry.name().len() as u64 + map.name_of(index).len() as u64;
        (entry_len, room_in_output(&map, origin, model.alignment()))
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

/// When a header of an edited copy may have the padding key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Padding {
    Never,
    ToClone,
    ToKeepDataInPlace,
}

/// The same files with the changes. There is one path for each file of the sound `model`.
pub(crate) fn edited_copy(
    model: &Model,
    paths: Vec<PathBuf>,
    padding: Padding,
    options: PlanOptions<'_>,
) -> Result<Plan, Finding> {
    let mut plan = PlanBuilder::new(model, options);
    plan.may_pad = padding != Padding::Never;
    let mut start = 0;
    for (index, (shard, path)) in model.shards.iter().zip(paths).enumerate() {
        let (old, tensors) = (&shard.header, start..plan.map.shard_ends[index]);
        start = tensors.end;
        let mut changes = match index {
            0 => options.changes.to_vec(),
            _ if options.changes_later_shards() => changes_for_later_shard(old, options.changes),
            _ => Vec::new(),
        };
        changes.extend(new_tensor_count(&plan, old));
        let mut header = HeaderWriter::new(old.encoding());
        let keys = with_changes(old.keys(), &changes);
        keys.into_iter().try_for_each(|key| header.copy_key(key)).expect(ALWAYS_FITS);

        let has_its_data = tensors.len() == old.tensors().len()
            && plan.map.tensors[tensors.clone()].iter().all(|origin| origin.model == 0);
        let has_its_names = plan.map.new_names.range(tensors.clone()).next().is_none();
        let loses_padding = padding == Padding::Never && old.get(PADDING_KEY).is_some();
        if !has_its_data {
            plan.alignment = old.alignment();
            plan.add_output(path, header, tensors, true)?;
        } else if has_its_names && changes.is_empty() && !loses_padding {
            plan.add_exact_copy(path, shard);
        } else {
            plan.add_table(&mut header, tensors, old.tensors().map(|tensor| tensor.offset()))?;
            let (alignment, data_start) = (shard.alignment, shard.data_start());
            let has_data = shard.len > data_start;
            if padding == Padding::ToKeepDataInPlace
                && has_data
                && can_start_at(&header, alignment, data_start)
            {
                pad_to(&mut header, alignment, data_start);
            }
            plan.add_with_same_data(path, shard, header);
        }
    }
    plan.finish()
}

/// The change to this header's `split.tensors.count`, if the model gets another number of tensors.
fn new_tensor_count(plan: &PlanBuilder<'_>, header: &Header) -> Option<KeyChange> {
    let count = plan.map.tensors.len() as u64;
    let old = header.keys().find(|key| key.name() == SPLIT_TENSORS.as_bytes());
    let old = old.filter(|_| count != plan.map.models[0].tensor_count())?;
    let of_type = |value| parse_value(&count.to_string(), KeyType::of(value)).ok();
    let value = of_type(old.value()).or_else(|| of_type(Value::I32(0)))?;
    KeyChange::between(Some(old), OwnedKey::new(header.encoding(), old.name(), &value).ok())
}

/// A new file for an edit that cannot be made in the old one. `model` is that one file.
pub(crate) fn rewrite(
    model: &Model,
    path: PathBuf,
    record: &EditRecord,
    options: PlanOptions<'_>,
) -> Result<Plan, Finding> {
    let map = TensorMap::with_changes(model, None, &record.renames_since(&record.before));
    let mut plan = PlanBuilder::new(model, PlanOptions { tensor_map: map.as_ref(), ..options });
    // The record keeps the whole of the old prefix, so no byte of its padding is lost either.
    plan.set_input_header(record.bytes_of(&record.before));
    let after = &record.after;
    plan.add_with_header(path, &model.shards[0], record.bytes_of(after), after.len());
    plan.finish()
}
