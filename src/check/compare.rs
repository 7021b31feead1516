//! Two models side by side, however each is sharded. The data itself is compared in `data`.

use std::collections::{HashMap, HashSet};

use super::shapes::same_to_ggml;
use crate::display::Escaped;
use crate::format::Key;
use crate::model::TensorRef;
use crate::model::{Model, is_split_key};
use crate::{Code, Finding};

pub(crate) struct Comparison<'m> {
    pub other: &'m Model,
    /// By name: the other model's tensors that have the same type and size as ours.
    pub counterparts: HashMap<&'m [u8], TensorRef<'m>>,
    pub findings: Vec<Finding>,
}

/// Both models must be sound.
pub(crate) fn headers<'m>(model: &'m Model, other: &'m Model) -> Comparison<'m> {
    let mut result = Comparison { other, counterparts: HashMap::new(), findings: Vec::new() };
    let (ours, theirs) = (model.shards[0].header.encoding(), other.shards[0].header.encoding());
    let that = Escaped::path(&other.label);
    let differs = |predicate: String| Finding::about(&model.label, Code::ModelsDiffer, predicate);
    let their_files: HashSet<_> =
        other.files.iter().map(|f| (f.stat.device, f.stat.inode)).collect();
    if let Some(shared) =
        model.files.iter().find(|f| their_files.contains(&(f.stat.device, f.stat.inode)))
    {
        let warning = Finding::about(
            &shared.path,
            Code::SameFile,
            format!("is a file of {that} too, not a copy"),
        );
        result
            .findings
            .push(warning.hint("deleting one of the two may delete both").into_warning());
    }
    if ours.endian() != theirs.endian() {
        result.findings.push(differs(format!("is {ours}, and {that} is {theirs}")));
        return result;
    }

    let (our_keys, their_keys) = (model_keys(model), model_keys(other));
    let mut unmatched = HashMap::<_, Vec<Key<'_>>>::new();
    their_keys.iter().rev().for_each(|key| unmatched.entry(key.name()).or_default().push(*key));
    for key in our_keys {
        let (name, value) = (Escaped::name(key.name()), key.value());
        let predicate = match unmatched.get_mut(key.name()).and_then(Vec::pop) {
            None => format!("has the key '{name}', which {that} lacks"),
            // Between versions the bytes of a key differ where its value does not.
            Some(twin) if twin == key || ours != theirs && twin.value() == value => continue,
            Some(twin) => {
                let typed =
                    |key: Key<'_>| format!("{} ({})", key.value(), key.value().value_type().name());
                format!("has '{name}' = {}, and {that} has {}", typed(key), typed(twin))
            }
        };
        result.findings.push(differs(predicate));
    }
    for key in their_keys.iter().filter(|key| !unmatched[key.name()].is_empty()) {
        result.findings.push(differs(format!(
            "lacks the key '{}', which {that} has",
            Escaped::name(key.name())
        )));
    }

    let mut unmatched: HashMap<_, _> =
        other.placed_tensors().map(|tensor| (tensor.entry.name(), tensor)).collect();
    for tensor in model.placed_tensors() {
        let (entry, name) = (tensor.entry, Escaped::name(tensor.entry.name()));
        let mut report = |predicate: String, is_harmless: bool| {
            let problem = differs(predicate).in_tensor(entry.name());
            result.findings.push(if is_harmless { problem.into_warning() } else { problem });
        };
        let Some(twin) = unmatched.remove(entry.name()) else {
            report(format!("has tensor '{name}', which {that} lacks"), false);
            continue;
        };
        let [our_dims, their_dims] =
            [entry, twin.entry].map(|entry| entry.dims().collect::<Vec<_>>());
        // Slots of an unknown type include padding, which the last in a file may lack.
        let slack = tensor.shard.alignment.max(twin.shard.alignment);
        let is_comparable = entry.tensor_type() == twin.entry.tensor_type()
            && same_to_ggml(&our_dims, &their_dims)
            && tensor.slot.bytes().abs_diff(twin.slot.bytes()) < slack;
        if !is_comparable || our_dims != their_dims {
            let [a, b] = [(tensor, our_dims), (twin, their_dims)].map(|(tensor, dims)| {
                format!("{} {dims:?}, {} bytes", tensor.entry.tensor_type(), tensor.slot.bytes())
            });
            let remark = if is_comparable {
                "; llama.cpp ignores trailing 1s, but ComfyUI does not"
            } else {
                ""
            };
            report(format!("has '{name}' as {a}, and {that} as {b}{remark}"), is_comparable);
        }
        result.counterparts.extend(is_comparable.then_some((entry.name(), twin)));
    }
    for tensor in other.tensors().filter(|tensor| unmatched.contains_key(tensor.name())) {
        let predicate =
            format!("lacks tensor '{}', which {that} has", Escaped::name(tensor.name()));
        result.findings.push(differs(predicate).in_tensor(tensor.name()));
    }
    result
}

fn model_keys(model: &Model) -> Vec<Key<'_>> {
    model.keys().into_iter().filter(|key| !is_split_key(key.name())).collect()
}
