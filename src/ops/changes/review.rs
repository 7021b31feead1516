//! Warns of changes that would harm the model, or would have no effect.

use std::collections::HashSet;

use crate::check::layers_and_loader;
use crate::display::Escaped;
use crate::format::Header;
use crate::model::Model;
use crate::model::edits::{KeyChange, with_changes};
use crate::plan::header_with_keys;
use crate::{Code, Finding};

/// It fails if the new header could not be read again.
pub(super) fn review(model: &Model, changes: &[KeyChange]) -> Result<Vec<Finding>, Finding> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let old = &model.shards[0].header;
    let bytes = header_with_keys(old, &with_changes(old.keys(), changes)).finish();
    let header = Header::parse(&bytes).map_err(|error| {
        Finding::about(&model.label, Code::Usage, format!("cannot take these changes: {error}"))
            .hint("use shorter values")
    })?;
    drop(bytes);
    let known: HashSet<_> = faults(model).map(|fault| fault.message).collect();
    let new_faults =
        faults(&model.with_first_header(header)).filter(|fault| !known.contains(&fault.message));
    let copies = changes.iter().filter_map(|change| copy_in_later_shard(model, change));
    Ok(new_faults.map(as_result_of_change).chain(copies).collect())
}

fn faults(model: &Model) -> impl Iterator<Item = Finding> + use<> {
    let (layers, loader) = layers_and_loader(model, Vec::new);
    loader.findings.into_iter().chain(layers.findings)
}

fn as_result_of_change(fault: Finding) -> Finding {
    let hint = if fault.stops_llama_cpp() {
        "llama.cpp will refuse the model; check that this is the change that you want"
    } else {
        "the model may not work; check that this is the change that you want"
    };
    let message = format!("with this change, {}", fault.message);
    Finding { message, template: None, ..fault }.hint(hint).into_warning()
}

fn copy_in_later_shard(model: &Model, change: &KeyChange) -> Option<Finding> {
    let shard = model.shards[1..].iter().find(|shard| shard.header.get(change.name()).is_some())?;
    let predicate = format!(
        "has its own copy of {}, and only the first shard is changed",
        Escaped::name(change.name())
    );
    let warning = Finding::about(model.path_of(shard), Code::ChangeOverridden, predicate);
    Some(
        warning
            .hint(
                "llama.cpp reads the keys of the first shard, but other programs may use this copy",
            )
            .into_warning(),
    )
}
