//! Refuses a model whose files are not each one plain GGUF container.

use crate::model::{Model, ModelKind};
use crate::{Code, Finding};

/// `model` must be sound.
pub(super) fn check_form(model: &Model) -> Result<(), Finding> {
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
    Err(problem
        .hint("use `gguf merge` with -o: it takes the same changes, and writes one correct file"))
}
