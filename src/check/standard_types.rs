//! The types that well-known keys have, for a key that a model does not have yet.

use super::loader;
use super::metadata::ModelFacts;
use crate::format::KeyType;
use crate::model::Model;

/// Keys that the loader's rules do not cover, by their type. A `*` stands for any text.
const OTHER_KEYS: [(&str, &[&str]); 8] = [
    (
        "u32",
        &[
            "general.file_type",
            "general.quantization_version",
            "general.*.count",
            "tokenizer.ggml.*_token_id",
            "tokenizer.ggml.token_type_count",
            ".context_length",
            ".embedding_length",
            ".block_count",
            ".vocab_size",
            ".rope.scaling.original_context_length",
        ],
    ),
    (
        "i32",
        &["general.sampling.top_k", "general.sampling.mirostat", "general.sampling.penalty_last_n"],
    ),
    (
        "string",
        &[
            "general.sampling.sequence",
            "general.architecture",
            "general.type",
            "general.name",
            "general.*.name",
            "general.*author",
            "general.*version",
            "general.*organization",
            "general.finetune",
            "general.basename",
            "general.*description",
            "general.quantized_by",
            "general.size_label",
            "general.license",
            "general.license.link",
            "general.*url",
            "general.*doi",
            "general.*uuid",
            "general.source.huggingface.repository",
            "tokenizer.chat_template",
            "tokenizer.chat_template.*",
            "tokenizer.ggml.model",
            "tokenizer.ggml.pre",
            "tokenizer.huggingface.json",
            "clip.*projector_type",
        ],
    ),
    ("f32", &["general.sampling.*", "adapter.lora.alpha"]),
    ("bool", &["tokenizer.ggml.add_*_token", "clip.has_*", "clip.use_*"]),
    (
        "[string]",
        &[
            "general.tags",
            "general.languages",
            "general.datasets",
            "tokenizer.chat_templates",
            "tokenizer.ggml.tokens",
            "tokenizer.ggml.merges",
        ],
    ),
    ("[f32]", &["tokenizer.ggml.scores", "clip.vision.image_mean", "clip.vision.image_std"]),
    ("[i32]", &["tokenizer.ggml.token_type"]),
];

/// The usual types of the key, the most usual first.
pub(crate) fn standard_types(model: &Model, key: &str) -> Vec<KeyType> {
    let architecture = ModelFacts::of(model).architecture;
    let key = key.strip_prefix(architecture).filter(|rest| rest.starts_with('.')).unwrap_or(key);
    if let Some([scalars, mut items]) = loader::types_of(key, architecture) {
        items.sort_by_key(|item| !scalars.contains(item));
        let arrays = items.into_iter().filter_map(KeyType::parse).map(KeyType::in_array);
        return scalars.into_iter().filter_map(KeyType::parse).chain(arrays).collect();
    }
    let matches = |pattern: &&str| match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => *pattern == key,
    };
    let found = OTHER_KEYS.iter().find(|(_, patterns)| patterns.iter().any(matches));
    found.and_then(|(kind, _)| KeyType::parse(kind)).into_iter().collect()
}
