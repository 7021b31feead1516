//! What transformers refuses, when `from_pretrained` is given a `gguf_file`.

use super::lists::List;
use super::reasons::{Reasons, USE_ORIGINAL_WEIGHTS, has_type_in};
use crate::display::Escaped;
use crate::format::{Key, Value, ValueType};

pub(super) fn check(reasons: &mut Reasons<'_>) {
    let architecture = reasons.architecture;
    reasons.check_purpose(&[]);
    if reasons.is_language_model() {
        let is_read = List("transformers architectures").has(architecture)
            || List("transformers architecture-parts")
                .items()
                .any(|part| architecture.contains(part));
        if !is_read {
            reasons.refuse_architecture();
        }
        let hint = "load the tokenizer from the original repository, and not from this file";
        reasons.check_tokenizer(List("transformers tokenizers"), hint);
    }
    let types = if List("transformers new-reader-architectures").has(architecture) {
        List("transformers new-reader-types")
    } else {
        List("transformers types")
    };
    reasons.check_types(has_type_in(types));
    reasons.check_encoding();
    check_keys(reasons);
    reasons.check_raw_parts();
    reasons.refuse_shards();
}

/// It reads every key before anything else, and stops at one that it cannot turn into Python.
fn check_keys(reasons: &mut Reasons<'_>) {
    let keys = reasons.model.keys();
    let Some((key, fault)) = keys.iter().find_map(|key| Some((key, fault_of(key)?))) else {
        return;
    };
    let (name, runtime) = (Escaped::name(key.name()), reasons.runtime);
    let predicate = format!("has {fault} in the key '{name}', which {runtime} does not read");
    reasons.refuse(predicate, USE_ORIGINAL_WEIGHTS);
}

fn fault_of(key: &Key<'_>) -> Option<&'static str> {
    let is_bad_text = |value: Value<'_>| value.as_bytes().is_some() && value.as_str().is_none();
    // It passes over the texts of all other arrays.
    let is_decoded = matches!(key.name(), b"tokenizer.ggml.tokens" | b"tokenizer.ggml.merges");
    let has_bad_text = match key.value() {
        Value::Array(array) if array.item_type() == ValueType::Array => {
            return Some("a nested array");
        }
        Value::Array(array) => is_decoded && array.iter().any(is_bad_text),
        value => is_bad_text(value),
    };
    (has_bad_text || str::from_utf8(key.name()).is_err()).then_some("text that is not UTF-8")
}
