//! Whether a model has a form that can be edited.

use crate::model::edits::KeyChange;
use crate::model::{Model, ModelKind};
use crate::remedy::{Flag, phrase, verb};
use crate::{Code, Finding};

/// `model` must be sound.
pub(crate) fn check_form(model: &Model) -> Result<(), Finding> {
    let first = &model.shards[0];
    let reason = if model.kind == ModelKind::Parts {
        "it is cut into raw parts"
    } else if model.has_joined_shards() {
        "its shards were joined end to end"
    } else if first.alignment != first.header.alignment() {
        "its data is not aligned as its header says"
    } else {
        return Ok(());
    };
    let problem =
        Finding::about(&model.label, Code::NotEditable, format!("cannot be edited: {reason}"));
    Err(problem.hint(phrase![
        "use ",
        verb("merge"),
        " with ",
        Flag::Output,
        ": it takes the same changes, and writes one correct file"
    ]))
}

/// Shards that disagree about their architecture are taken for shards of different models.
pub(super) fn check_set_stays_one(model: &Model, changes: &[KeyChange]) -> Result<(), Finding> {
    const KEY: &str = "general.architecture";
    let is_changed = changes.iter().any(|change| change.name() == KEY.as_bytes());
    let is_in_later_shard = model.shards[1..].iter().any(|shard| shard.header.get(KEY).is_some());
    if !is_changed || !is_in_later_shard {
        return Ok(());
    }
    let predicate = format!("has {KEY} in several shards, but an edit changes only the first");
    let problem = Finding::about(&model.label, Code::NotEditable, predicate);
    Err(problem.hint(phrase!["give the same changes to ", verb("merge"), " or ", verb("split")]))
}
