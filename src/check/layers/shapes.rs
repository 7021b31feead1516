//! Shapes and array lengths that the metadata fixes.

use super::missing_tensors::lacks;
use crate::check::diff::same_to_ggml;
use crate::check::metadata::{Completeness, ModelFacts};
use crate::display::{Count, Escaped};
use crate::{Code, Finding};

pub(super) fn check(metadata: &ModelFacts<'_>, has_loader_rules: bool, result: &mut Completeness) {
    check_vocabulary(metadata, has_loader_rules, result);
    if LATENT_ARCHITECTURES.contains(&metadata.architecture) && metadata.model.tensor_count() > 0 {
        check_latent_attention(metadata, result);
    }
}

const EMBEDDING: &str = "token_embd.weight";

/// Draft models borrow the embedding of the model that they draft for.
const BORROWS_EMBEDDING: [&str; 2] = ["dflash", "eagle3"];

fn check_vocabulary(metadata: &ModelFacts<'_>, has_loader_rules: bool, result: &mut Completeness) {
    let tokens = match metadata.text("tokenizer.ggml.model") {
        "none" | "no_vocab" => metadata.number(".vocab_size"),
        _ => metadata.length("tokenizer.ggml.tokens"),
    };
    let Some(tokens) = tokens else { return };
    let vocabulary = Count(tokens).of("token");
    for key in ["tokenizer.ggml.scores", "tokenizer.ggml.token_type"] {
        if let Some(length) = metadata.length(key).filter(|&length| length < tokens) {
            let predicate =
                format!("has {vocabulary}, but only {} in {key}", Count(length).of("item"));
            result.findings.push(metadata.fault(Code::VocabularyMismatch, predicate));
        }
    }

    let architecture = metadata.architecture;
    let width_key =
        if architecture == "wavtokenizer-dec" { ".features_length" } else { ".embedding_length" };
    if BORROWS_EMBEDDING.contains(&architecture) {
        return;
    }
    match metadata.tensor(EMBEDDING) {
        Some(tensor) => {
            let width = metadata.number(width_key).or(tensor.dims().next()).unwrap_or(1);
            // Some architectures give the embedding spare rows, and `vocab_size` counts those too.
            let padded = metadata.number(".vocab_size").filter(|&rows| rows > tokens);
            let is_padded = !has_loader_rules && padded.is_some() && padded == tensor.dims().nth(1);
            let rows = padded.filter(|_| is_padded).unwrap_or(tokens);
            let by = format!("{vocabulary} and {}", &width_key[1..]);
            let problem = wrong_shape(metadata, EMBEDDING, &[width, rows], &by);
            result.findings.extend(
                problem.map(|problem| Finding { code: Code::VocabularyMismatch, ..problem }),
            );
            result.checked.push(format!("the embedding fits {vocabulary}"));
        }
        None if metadata.tensor("blk.0.attn_norm.weight").is_none() => {}
        None => result.findings.push(lacks(metadata, EMBEDDING, "it has a vocabulary")),
    }
}

const LATENT_ARCHITECTURES: [&str; 3] = ["deepseek2", "deepseek32", "glm-dsa"];

const E: &str = ".embedding_length";
const H: &str = ".attention.head_count";
const K: &str = ".attention.key_length_mla";
const V: &str = ".attention.value_length_mla";
const R: &str = ".rope.dimension_count";
const L: &str = ".attention.kv_lora_rank";
const Q: &str = ".attention.q_lora_rank";
const IH: &str = ".attention.indexer.head_count";
const IK: &str = ".attention.indexer.key_length";
const TOP_K: &str = ".attention.indexer.top_k";
const PLAIN_K: &str = ".attention.key_length";
const PLAIN_V: &str = ".attention.value_length";

/// A tensor of each block, the keys that fix its shape, and the shape from their values.
type ShapeRule = (&'static str, &'static [&'static str], fn(&[i128]) -> Vec<i128>);

/// Multi-head latent attention, in files that have the `_mla` keys.
const LATENT_SHAPES: &[ShapeRule] = &[
    ("attn_k_b.weight", &[K, R, L, H], |n| vec![n[0] - n[1], n[2], n[3]]),
    ("attn_v_b.weight", &[L, V, H], <[_]>::to_vec),
    ("attn_kv_a_mqa.weight", &[E, L, R], |n| vec![n[0], n[1] + n[2]]),
    ("attn_q.weight", &[E, H, K], |n| vec![n[0], n[1] * n[2]]),
    ("attn_q_a.weight", &[E, Q], <[_]>::to_vec),
    ("attn_q_b.weight", &[Q, H, K], |n| vec![n[0], n[1] * n[2]]),
    ("attn_output.weight", &[H, V, E], |n| vec![n[0] * n[1], n[2]]),
    ("indexer.k_norm.weight", &[IK], <[_]>::to_vec),
    ("indexer.k_norm.bias", &[IK], <[_]>::to_vec),
    ("indexer.proj.weight", &[E, IH], <[_]>::to_vec),
    ("indexer.attn_k.weight", &[E, IK], <[_]>::to_vec),
    ("indexer.attn_q_b.weight", &[Q, IH, IK], |n| vec![n[0], n[1] * n[2]]),
];

/// Older files store `attn_k_b` and `attn_v_b` as one tensor.
const OLDER_SHAPES: &[ShapeRule] = &[("attn_kv_b.weight", &[L, H, PLAIN_K, R, PLAIN_V], |n| {
    vec![n[0], n[1] * (n[2] - n[3] + n[4])]
})];

/// ik_llama.cpp stores these with their last two dims as one.
const MAY_BE_FLAT: [&str; 2] = ["attn_k_b.weight", "attn_v_b.weight"];

fn check_latent_attention(metadata: &ModelFacts<'_>, result: &mut Completeness) {
    let is_set = |key: &&str| metadata.number(key) > Some(0);
    if metadata.architecture == "glm-dsa" {
        for key in [K, V, IH, IK, TOP_K].into_iter().filter(|key| !is_set(key)) {
            let predicate = format!("lacks {}, which its architecture needs", metadata.key(key));
            result.findings.push(metadata.fault(Code::KeyMissing, predicate));
        }
    }
    let rules = if [K, V].iter().all(is_set) { LATENT_SHAPES } else { OLDER_SHAPES };
    let blocks = metadata.blocks("blk.");
    let trunk = metadata.number(".block_count").unwrap_or(0);
    let trunk = trunk.saturating_sub(metadata.number(".nextn_predict_layers").unwrap_or(0));
    let mut checked_any = false;
    for &(suffix, keys, shape_from) in rules {
        let by = keys.iter().map(|key| &key[1..]).collect::<Vec<_>>().join(", ");
        let is_required = metadata.architecture == "deepseek32" && suffix.starts_with("indexer.");
        let mut problems = blocks.keys().filter_map(|&block| {
            let name = format!("blk.{block}.{suffix}");
            let Some(tensor) = metadata.tensor(&name) else {
                let problem = || lacks(metadata, &name, "deepseek32 needs it in every block");
                return (is_required && block < trunk).then(|| problem().into_error());
            };
            // Values of 32 bits cannot overflow the arithmetic of the rules.
            let value = |key: &&str| {
                u32::try_from(metadata.number_in_block(key, block)?).ok().map(i128::from)
            };
            let mut shape = shape_from(&keys.iter().map(value).collect::<Option<Vec<_>>>()?);
            if MAY_BE_FLAT.contains(&suffix) && tensor.dims().len() == 2 {
                shape = vec![shape[0], shape[1] * shape[2]];
            }
            checked_any = true;
            let shape: Vec<_> = shape.into_iter().map(|dim| dim.try_into().unwrap_or(0)).collect();
            wrong_shape(metadata, &name, &shape, &by)
        });
        let first = problems.next();
        result.findings.extend(first.map(|first| first.and_more(problems.count() as u64)));
    }
    result.checked.extend(checked_any.then(|| "attention shapes agree with the metadata".into()));
}

fn wrong_shape(
    metadata: &ModelFacts<'_>,
    name: &str,
    expected: &[u64],
    by: &str,
) -> Option<Finding> {
    let actual: Vec<_> = metadata.tensor(name)?.dims().collect();
    let predicate =
        format!("has {} as {actual:?}, not {expected:?}", Escaped::name(name.as_bytes()));
    (!same_to_ggml(&actual, expected)).then(|| {
        metadata
            .fault_in(name, Code::ShapeMismatch, predicate)
            .detail(format!("the expected shape comes from {by}"))
    })
}
