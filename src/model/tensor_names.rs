//! Sorts a model's tensors by name, and reports names that are used twice.

use std::collections::BTreeMap;

use super::types::TensorId;
use super::{Model, TensorRef};
use crate::display::Escaped;
use crate::{Code, Finding};

/// Fills [`Model::by_name`]. The slots must be known already.
pub(super) fn index(model: &mut Model) {
    let mut by_name = Vec::with_capacity(model.tensor_count() as usize);
    for (position, shard) in model.shards.iter().enumerate() {
        let slots = 0..shard.slots.len() as u32;
        by_name.extend(slots.map(|slot| TensorId { shard: position as u32, slot }));
    }
    by_name.sort_by_key(|&id| model.tensor_at(id).entry.name());
    model.by_name = by_name;
    let findings = repeated_names(model);
    model.findings.extend(findings);
}

/// One finding for each shard that repeats a name.
fn repeated_names(model: &Model) -> Vec<Finding> {
    let mut by_shard = BTreeMap::<u32, (Finding, u64)>::new();
    for pair in model.by_name.windows(2) {
        let (earlier, later) = (model.tensor_at(pair[0]), model.tensor_at(pair[1]));
        if earlier.entry.name() == later.entry.name() {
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
