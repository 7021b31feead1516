//! Two models side by side, however each is sharded. The data itself is compared in `data`.

use std::collections::HashSet;

use super::diff::{TensorForm, differing_keys, same_to_ggml};
use super::result::Shortlist;
use crate::display::{Count, Escaped};
use crate::format::{Key, difference, value_name};
use crate::model::{Model, TensorRef};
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
        let predicate = format!("is not a copy: it is the same file in {that}");
        let warning = Finding::about(&shared.path, Code::SameFile, predicate).into_warning();
        result.findings.push(warning.hint("deleting one of the two may delete both"));
    }
    if ours.endian() != theirs.endian() {
        result.findings.push(differs(format!("is {ours}, and {that} is {theirs}")));
        return result;
    }

    compare_keys(model, other, &mut result.findings);
    compare_tensors(model, &mut result);
    result
}

fn compare_keys(model: &Model, other: &Model, findings: &mut Vec<Finding>) {
    let that = Escaped::path(&other.label);
    let differs = |predicate: String| Finding::about(&model.label, Code::ModelsDiffer, predicate);
    let mut errors = Shortlist::default();
    for pair in differing_keys(model.keys(), other.keys()) {
        let name = Escaped::name(pair.0.or(pair.1).map_or(&[], |key| key.name()));
        let (Some(key), Some(twin)) = pair else {
            errors.add(differs(match pair.0 {
                Some(_) => format!("has the key '{name}', which {that} lacks"),
                None => format!("lacks the key '{name}', which {that} has"),
            }));
            continue;
        };
        let (ours, theirs) = (key.value(), twin.value());
        errors.add(match difference::locate(ours, theirs) {
            Some(found) => {
                let predicate = format!(
                    "differs in '{name}' at {}: it has {}, and {that} has {}",
                    found.place, found.ours, found.theirs
                );
                Finding { details: found.remark.into_iter().collect(), ..differs(predicate) }
            }
            None => {
                let (ours, theirs) = (with_type(key), with_type(twin));
                differs(format!("has '{name}' = {ours}, and {that} has {theirs}"))
            }
        });
    }
    findings.extend(errors.take("more key"));
}

fn with_type(key: Key<'_>) -> String {
    let kind = match key.value().as_array() {
        Some(array) => format!("array of {}", array.item_type().name()),
        None => key.value().value_type().name().into(),
    };
    match value_name(key.name(), key.value()) {
        Some(name) => format!("{} ({kind}, {name})", key.value()),
        None => format!("{} ({kind})", difference::quoted(key.value())),
    }
}

/// How a tensor differs from the other model's. Findings with equal values are folded on a screen.
#[derive(Hash)]
enum Mismatch {
    OnlyOurs,
    OnlyTheirs,
    Layout { ours: TensorForm, theirs: TensorForm },
}

impl TensorForm {
    /// The size is worth giving only if the type and the shape do not explain the difference.
    fn describe_beside(&self, other: &Self) -> String {
        let text = format!("{} {:?}", self.tensor_type, self.dims);
        if self.tensor_type == other.tensor_type && self.dims == other.dims {
            return format!("{text} of {}", Count(self.bytes).of("byte"));
        }
        text
    }
}

fn compare_tensors(model: &Model, result: &mut Comparison<'_>) {
    let (other, that) = (result.other, Escaped::path(&result.other.label));
    let differs = |name: &[u8], difference: Mismatch| {
        let (before, after) = match &difference {
            Mismatch::OnlyOurs => ("has tensor '", format!("', which {that} lacks")),
            Mismatch::OnlyTheirs => ("lacks tensor '", format!("', which {that} has")),
            Mismatch::Layout { ours, theirs } => {
                let (ours, theirs) = (ours.describe_beside(theirs), theirs.describe_beside(ours));
                ("has '", format!("' as {ours}, and {that} has it as {theirs}"))
            }
        };
        let start = Finding::about(&model.label, Code::ModelsDiffer, before);
        start.naming_tensor(name, &after, difference)
    };
    let mut errors = Shortlist::default();
    let mut warnings = Shortlist::default();
    for tensor in model.placed_tensors() {
        let name = tensor.entry.name();
        let Some(namesake) = other.tensor(name) else {
            errors.add(differs(name, Mismatch::OnlyOurs));
            continue;
        };
        let layouts =
            || Mismatch::Layout { ours: TensorForm::of(tensor), theirs: TensorForm::of(namesake) };
        if result.counterpart(tensor).is_none() {
            errors.add(differs(name, layouts()));
            continue;
        }
        result.counterparts += 1;
        if !tensor.entry.dims().eq(namesake.entry.dims()) {
            let remark = "llama.cpp ignores trailing 1s in a shape, but ComfyUI does not";
            warnings.add(differs(name, layouts()).detail(remark).into_warning());
        }
    }
    for tensor in other.tensors().filter(|tensor| model.tensor(tensor.name()).is_none()) {
        errors.add(differs(tensor.name(), Mismatch::OnlyTheirs));
    }
    result.findings.extend(errors.take("more tensor"));
    result.findings.extend(warnings.take("more tensor"));
}
