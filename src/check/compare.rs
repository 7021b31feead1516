//! Two models side by side, however each is sharded. The data itself is compared in `data`.

use std::collections::{HashMap, HashSet};

use super::shapes::same_to_ggml;
use super::shortlist::Shortlist;
use crate::display::Escaped;
use crate::format::Key;
use crate::model::TensorRef;
use crate::model::{Model, is_split_key};
use crate::{Code, Finding};

pub(crate) struct Comparison<'m> {
    pub other: &'m Model,
    /// How many of our tensors have a counterpart.
    pub counterparts: u64,
    pub findings: Vec<Finding>,
}

impl<'m> Comparison<'m> {
    /// The other model's tensor with the same name, if its bytes can be compared with ours.
    pub fn counterpart(&self, ours: TensorRef<'_>) -> Option<TensorRef<'m>> {
        let theirs = self.other.tensor(ours.entry.name())?;
        let endian = |tensor: TensorRef<'_>| tensor.shard.header.encoding().endian();
        let dims = |tensor: TensorRef<'_>| tensor.entry.dims().collect::<Vec<_>>();
        // Slots of an unknown type include padding, which the last in a file may lack.
        let slack = ours.shard.alignment.max(theirs.shard.alignment);
        let is_comparable = endian(ours) == endian(theirs)
            && ours.entry.tensor_type() == theirs.entry.tensor_type()
            && same_to_ggml(&dims(ours), &dims(theirs))
            && ours.slot.bytes().abs_diff(theirs.slot.bytes()) < slack;
        is_comparable.then_some(theirs)
    }
}

/// Both models must be sound.
pub(crate) fn headers<'m>(model: &'m Model, other: &'m Model) -> Comparison<'m> {
    let mut result = Comparison { other, counterparts: 0, findings: Vec::new() };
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

    let (mut errors, mut warnings) = (Shortlist::<100>::default(), Shortlist::<100>::default());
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
        errors.add(differs(predicate));
    }
    for key in their_keys.iter().filter(|key| !unmatched[key.name()].is_empty()) {
        errors.add(differs(format!(
            "lacks the key '{}', which {that} has",
            Escaped::name(key.name())
        )));
    }

    for tensor in model.placed_tensors() {
        let name = Escaped::name(tensor.entry.name());
        let differs = |predicate: String| differs(predicate).in_tensor(tensor.entry.name());
        let Some(namesake) = other.tensor(tensor.entry.name()) else {
            errors.add(differs(format!("has tensor '{name}', which {that} lacks")));
            continue;
        };
        let both = || {
            format!("has '{name}' as {}, and {that} as {}", describe(tensor), describe(namesake))
        };
        if result.counterpart(tensor).is_none() {
            errors.add(differs(both()));
            continue;
        }
        result.counterparts += 1;
        if !tensor.entry.dims().eq(namesake.entry.dims()) {
            let remark = "llama.cpp ignores trailing 1s, but ComfyUI does not";
            warnings.add(differs(format!("{}; {remark}", both())).into_warning());
        }
    }
    for tensor in other.tensors().filter(|tensor| model.tensor(tensor.name()).is_none()) {
        let predicate =
            format!("lacks tensor '{}', which {that} has", Escaped::name(tensor.name()));
        errors.add(differs(predicate).in_tensor(tensor.name()));
    }
    result.findings.extend(errors.take("more difference"));
    result.findings.extend(warnings.take("more tensor"));
    result
}

fn describe(TensorRef { entry, slot, .. }: TensorRef<'_>) -> String {
    format!(
        "{} {:?}, {} bytes",
        entry.tensor_type(),
        entry.dims().collect::<Vec<_>>(),
        slot.bytes()
    )
}

fn model_keys(model: &Model) -> Vec<Key<'_>> {
    model.keys().into_iter().filter(|key| !is_split_key(key.name())).collect()
}
