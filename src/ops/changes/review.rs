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
    let mut warnings = new_faults(model, &load_faults(model), &after_changes(model, changes)?);
    warnings.extend(changes.iter().filter_map(|change| copy_in_later_shard(model, change)));
    Ok(warnings)
}

/// For changes to names or tensors. Returns the errors for a result that llama.cpp would refuse although
/// it loads the model, and warnings. These have the loader's whole verdict on a result that is still refused.
pub(super) fn review_result(model: &Model, result: &Model) -> (Vec<Finding>, Vec<Finding>) {
    let old_faults = load_faults(model);
    let mut warnings = new_faults(model, &old_faults, result);
    if !old_faults.iter().any(Finding::prevents_loading) {
        let refusals = warnings.extract_if(.., |warning| warning.stops_llama_cpp);
        let as_error = |warning: Finding| {
            Finding { code: Code::WouldNotLoad, ..warning.into_error() }
                .hint("llama.cpp would refuse the result, so correct the change")
        };
        return (refusals.map(as_error).collect(), warnings);
    }
    // A message names the tensors of its fault, so an old fault may come back in other words.
    for warning in &mut warnings {
        let is_like = |old: &Finding| old.prevents_loading() && old.code == warning.code;
        warning.stops_llama_cpp &= !old_faults.iter().any(is_like);
    }
    let is_old = |fault: &Finding| old_faults.iter().any(|old| old.message == fault.message);
    for fault in load_faults(result).into_iter().filter(|f| f.prevents_loading() && is_old(f)) {
        let message = format!("llama.cpp will still refuse the model: {}", fault.message);
        let warning = Finding { message, named_tensor: None, stops_llama_cpp: false, ..fault };
        warnings.push(warning.into_warning());
    }
    (Vec::new(), warnings)
}

fn new_faults(model: &Model, old_faults: &[Finding], changed: &Model) -> Vec<Finding> {
    let known: HashSet<_> = old_faults.iter().map(|fault| &fault.message).collect();
    let mut faults = load_faults(changed);
    faults.retain(|fault| !known.contains(&fault.message));
    faults.extend(lost_architecture(model, changed));

    let mut warnings: Vec<_> =
        faults.into_iter().map(|fault| as_result_of_change(fault, old_faults)).collect();
    warnings.extend(new_chat_findings(model, changed, &warnings));
    warnings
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
