//! Warns of changes that would harm the model, or would have no effect.

use std::collections::HashSet;

use crate::check::{chat, load_faults, lost_architecture};
use crate::display::Escaped;
use crate::format::Header;
use crate::model::Model;
use crate::model::edits::{KeyChange, with_changes};
use crate::plan::header_with_keys;
use crate::{Code, Finding};

/// A warning for which `stops_llama_cpp` is true is a new reason why the model will not
/// load. It fails if the new header could not be read again.
pub(super) fn review(model: &Model, changes: &[KeyChange]) -> Result<Vec<Finding>, Finding> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let changed = after_changes(model, changes)?;
    let old_faults = load_faults(model);
    let known: HashSet<_> = old_faults.iter().map(|fault| &fault.message).collect();
    let mut new_faults = load_faults(&changed);
    new_faults.retain(|fault| !known.contains(&fault.message));
    new_faults.extend(lost_architecture(model, &changed));

    let warnings = new_faults.into_iter().map(|fault| as_result_of_change(fault, &old_faults));
    let warnings: Vec<_> = warnings.collect();
    let of_chat = new_chat_findings(model, &changed, &warnings);
    let copies = changes.iter().filter_map(|change| copy_in_later_shard(model, change));
    Ok(warnings.into_iter().chain(of_chat).chain(copies).collect())
}

/// Whether the `chat` check would find anything after these changes that it does not find now.
pub(crate) fn brings_chat_finding(model: &Model, changes: &[KeyChange]) -> Result<bool, Finding> {
    if changes.is_empty() {
        return Ok(false);
    }
    Ok(!new_chat_findings(model, &after_changes(model, changes)?, &[]).is_empty())
}

fn after_changes(model: &Model, changes: &[KeyChange]) -> Result<Model, Finding> {
    let old = &model.shards[0].header;
    let bytes = header_with_keys(old, &with_changes(old.keys(), changes)).finish();
    let header = Header::parse_shared(bytes.into()).map_err(|error| {
        Finding::about(&model.label, Code::Usage, format!("cannot take these changes: {error}"))
            .hint("use shorter values")
    })?;
    Ok(model.with_first_header(header))
}

/// These never refuse a change. The model still loads, and the next change may complete this one.
fn new_chat_findings(model: &Model, changed: &Model, reported: &[Finding]) -> Vec<Finding> {
    let mut findings = chat::check(changed).findings;
    if !findings.is_empty() {
        let old_findings = chat::check(model).findings;
        findings.retain(|new| !old_findings.iter().any(|old| old.message == new.message));
    }
    let as_warning = |finding: Finding| {
        let message = format!("with this change, {}", finding.message);
        Finding { message, stops_llama_cpp: false, ..finding }
            .hint("a chat may not work; check that this is the change that you want")
    };
    let is_new = |warning: &Finding| !reported.iter().any(|other| other.message == warning.message);
    findings.into_iter().map(as_warning).filter(is_new).collect()
}

/// The result stops llama.cpp only if the change is to blame for that.
fn as_result_of_change(fault: Finding, old_faults: &[Finding]) -> Finding {
    // A tensor that did not fit before has the same fault, even if the numbers in the message differ.
    let was_there = fault.tensor.is_some()
        && old_faults.iter().any(|old| {
            old.prevents_loading() && old.code == fault.code && old.tensor == fault.tensor
        });
    let hint = if fault.prevents_loading() {
        "llama.cpp will refuse the model; check that this is the change that you want"
    } else {
        "the model may not work; check that this is the change that you want"
    };
    let stops_llama_cpp = fault.prevents_loading() && !was_there;
    let message = format!("with this change, {}", fault.message);
    Finding { message, named_tensor: None, stops_llama_cpp, ..fault }.hint(hint).into_warning()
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
