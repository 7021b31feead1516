//! What projectors and adapters have in common: llama.cpp reads each from one file.

use super::findings::refusal;
use crate::model::{Model, ModelKind};
use crate::remedy::{Invocation, ShellCommand};
use crate::source::without_secrets;
use crate::{Code, Finding};

/// llama.cpp looks for the other shards of a language model only.
pub(super) fn refuse_shards(model: &Model) -> Option<Finding> {
    let predicate = "is split into shards, but llama.cpp reads such a file only as a whole";
    let merge = Invocation::new("merge", [&*without_secrets(&model.label)]);
    (model.kind == ModelKind::Shards && model.expected_files > 1)
        .then(|| refusal(model, Code::LlamaIncompatible, predicate).hint(ShellCommand::Gguf(merge)))
}
