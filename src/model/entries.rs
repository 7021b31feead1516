//! Makes one list of the keys of all shards, and one index of their tensors, and reports the names
//! that are used twice.

use std::collections::BTreeMap;

use super::edits::padding::is_padding;
use super::shards::FETCH_FROM_ONE_PLACE;
use super::slots::Repeats;
use super::{Model, TensorId, TensorRef};
use crate::display::Escaped;
use crate::format::{ALIGNMENT_KEY, Key, is_split_key};
use crate::{Code, Finding};

impl Model {
    /// The first shard's keys, then any that only a later shard has.
    pub fn keys(&self) -> Vec<Key<'_>> {
        let mut keys = all_keys(self);
        let in_first_shard = self.shards.first().map_or(0, |shard| shard.header.keys().len());
        if keys.len() > in_first_shard {
            let mut firsts = first_with_same_name(&keys).into_iter().enumerate();
            let is_kept = |(index, first)| index < in_first_shard || index == first as usize;
            keys.retain(|_| firsts.next().is_some_and(is_kept));
        }
        keys
    }
}

/// Reports keys that are repeated, or that the shards disagree about.
pub(super) fn check_keys(model: &mut Model) {
    let keys = all_keys(model);
    let firsts = first_with_same_name(&keys);
    let mut findings = Vec::new();
    let mut start = 0;
    for (position, shard) in model.shards.iter().enumerate() {
        let end = start + keys_in_shard(model, position).count();
        let mut repeats = Repeats::new();
        for index in start..end {
            let (key, first) = (keys[index], firsts[index] as usize);
            let earlier = if first == index { None } else { Some(keys[first]) };
            let Some((code, before, after)) = problem_with(key, earlier, position == 0) else {
                continue;
            };
            repeats.note(code, || {
                let predicate = format!("{before} '{}'{after}", Escaped::name(key.name()));
                let finding = Finding::about(model.path_of(shard), code, predicate);
                match code {
                    Code::ShardForeign => finding.hint(FETCH_FROM_ONE_PLACE),
                    Code::DuplicateKey => finding.into_warning().refused_by_llama_cpp(),
                    _ => finding.into_warning(),
                }
            });
        }
        findings.extend(repeats.into_findings("key"));
        start = end;
    }
    model.findings.extend(findings);
}

/// The code, and the words that go before and after the key's name in the message.
fn problem_with(
    key: Key<'_>,
    earlier: Option<Key<'_>>,
    is_in_first_shard: bool,
) -> Option<(Code, &'static str, &'static str)> {
    match earlier {
        None if is_in_first_shard => None,
        None => Some((Code::ExtraKey, "adds the key", ", which shard 1 lacks")),
        Some(_) if is_in_first_shard => {
            Some((Code::DuplicateKey, "has the key", " twice; llama.cpp refuses that"))
        }
        Some(earlier) if earlier == key => None,
        Some(_) if key.name() == b"general.architecture" => {
            Some((Code::ShardForeign, "is from another model: its", " differs"))
        }
        Some(_) => {
            let after = " than an earlier shard; the earlier value is used";
            Some((Code::BytesOmitted, "has a different value for", after))
        }
    }
}

/// In a later shard, the split keys, the alignment and the padding describe that shard and not the model.
fn keys_in_shard(model: &Model, position: usize) -> impl Iterator<Item = Key<'_>> {
    let is_about_shard =
        |name: &[u8]| is_split_key(name) || is_padding(name) || name == ALIGNMENT_KEY.as_bytes();
    let keys = model.shards[position].header.keys();
    keys.filter(move |key| position == 0 || !is_about_shard(key.name()))
}

/// The keys of every shard in order, with any repeats.
fn all_keys(model: &Model) -> Vec<Key<'_>> {
    (0..model.shards.len()).flat_map(|position| keys_in_shard(model, position)).collect()
}

/// For each key, the index of the first key with its name. A hash map of the names would take
/// several times the memory of the header, so this sorts them instead.
fn first_with_same_name(keys: &[Key<'_>]) -> Vec<u32> {
    let name = |index: u32| keys[index as usize].name();
    let mut by_name: Vec<u32> = (0..keys.len() as u32).collect();
    by_name.sort_by_key(|&index| name(index));
    let mut firsts = vec![0; keys.len()];
    for namesakes in by_name.chunk_by(|&a, &b| name(a) == name(b)) {
        for &index in namesakes {
            firsts[index as usize] = namesakes[0];
        }
    }
    firsts
}

/// Fills [`Model::by_name`]. The slots must be known already.
pub(super) fn index_tensors(model: &mut Model) {
    let mut by_name = Vec::with_capacity(model.tensor_count() as usize);
    for (position, shard) in model.shards.iter().enumerate() {
        let slots = 0..shard.order.len() as u32;
        by_name.extend(slots.map(|slot| TensorId { shard: position as u32, slot }));
    }
    by_name.sort_by_key(|&id| model.name_at(id));
    model.by_name = by_name;
    let findings = repeated_names(model);
    model.findings.extend(findings);
}

/// One finding for each shard that repeats a name.
fn repeated_names(model: &Model) -> Vec<Finding> {
    let mut by_shard = BTreeMap::<u32, (Finding, u64)>::new();
    for pair in model.by_name.windows(2) {
        if model.name_at(pair[0]) == model.name_at(pair[1]) {
            let (earlier, later) = (model.tensor_at(pair[0]), model.tensor_at(pair[1]));
            by_shard
                .entry(pair[1].shard)
                .and_modify(|(_, more)| *more += 1)
                .or_insert_with(|| (repeated_name(model, earlier, later), 0));
        }
    }
    by_shard.into_values().map(|(finding, more)| finding.and_more(more)).collect()
}

fn repeated_name(model: &Model, earlier: TensorRef<'_>, later: TensorRef<'_>) -> Finding {
    let (place, hint) = if earlier.shard.number == later.shard.number {
        (" twice".into(), "tell the publisher: no loader accepts that")
    } else {
        let other = Escaped::path(model.path_of(earlier.shard));
        (format!(", which {other} has too"), "one of them is from another set: download both again")
    };
    let name = later.entry.name();
    let predicate = format!("has tensor '{}'{place}", Escaped::name(name));
    Finding::about(model.path_of(later.shard), Code::DuplicateTensor, predicate)
        .in_tensor(name)
        .hint(hint)
}
