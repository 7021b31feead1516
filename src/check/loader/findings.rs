//! What the findings of the `loader` check have in common.

use std::fmt::Display;

use crate::display::{Escaped, ranges};
use crate::model::Model;
use crate::{Code, Finding};

const FAULT_OF_THE_ORIGINAL: &str = "the fault is probably in the original file, so the same download will \
    not help; look for a newer version, or convert the model again";

/// A warning about a model that llama.cpp loads, but would run wrongly.
pub(super) fn warning(model: &Model, code: Code, predicate: impl Display) -> Finding {
    Finding::about(&model.label, code, predicate).hint(FAULT_OF_THE_ORIGINAL).into_warning()
}

/// A warning about a model that llama.cpp refuses.
pub(super) fn refusal(model: &Model, code: Code, predicate: impl Display) -> Finding {
    warning(model, code, predicate).refused_by_llama_cpp()
}

/// A pattern with its blocks: `blk.0-31.attn_q.weight`.
pub(super) fn folded_name(pattern: &str, blocks: &[u64]) -> String {
    Escaped::name(pattern.replacen('#', &ranges(blocks, ","), 1).as_bytes()).to_string()
}

/// `a`, `a and b`, `a, b and c`, with this word in the place of "and".
pub(super) fn listed(items: &[impl AsRef<str>], last_joint: &str) -> String {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} {last_joint} {last}", others.join(", ")),
        _ => items.concat(),
    }
}
