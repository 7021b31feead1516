//! What transformers refuses, when `from_pretrained` is given a `gguf_file`.

use super::lists::List;
use super::reasons::{Reasons, has_type_in};
use crate::format::{Key, Value};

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
        reasons.check_template();
    }
    let types = if List("transformers new-reader-architectures").has(architecture) {
        List("transformers new-reader-types")
    } else {
        List("transformers types")
    };
    reasons.check_types(has_type_in(types));
    reasons.check_encoding();
    reasons.check_nested_arrays();
    if let Some(key) = reasons.model.keys().into_iter().find(has_bad_text) {
        reasons.refuse_key(&key, "text that is not UTF-8");
    }
    reasons.check_raw_parts();
    reasons.refuse_shards();
}

/// It turns every key into Python before it does anything else.
fn has_bad_text(key: &Key<'_>) -> bool {
    let is_bad_text = |value: Value<'_>| value.as_bytes().is_some() && value.as_str().is_none();
    // It passes over the texts of all other arrays.
    let is_decoded = matches!(key.name(), b"tokenizer.ggml.tokens" | b"tokenizer.ggml.merges");
    let has_bad_value = match key.value() {
        Value::Array(array) => is_decoded && array.iter().any(is_bad_text),
        value => is_bad_text(value),
    };
    has_bad_value || str::from_utf8(key.name()).is_err()
}
