//! Suggests tensors for a name that is not one.

use std::collections::BTreeSet;

use crate::display::Escaped;
use crate::model::Model;
use crate::remedy::{Flag, phrase, verb};
use crate::{Code, Finding};

/// A word in the name that Hugging Face's models give a tensor, and what the converter makes of it.
const HUGGING_FACE_NAMES: &[(&str, &[&str])] = &[
    ("embed_tokens", &["token_embd"]),
    ("lm_head", &["output"]),
    ("input_layernorm", &["attn_norm"]),
    ("post_attention_layernorm", &["ffn_norm", "post_attention_norm"]),
    ("pre_feedforward_layernorm", &["ffn_norm"]),
    ("post_feedforward_layernorm", &["post_ffw_norm"]),
    ("q_proj", &["attn_q", "attn_qkv"]),
    ("k_proj", &["attn_k", "attn_qkv"]),
    ("v_proj", &["attn_v", "attn_qkv"]),
    ("qkv_proj", &["attn_qkv"]),
    ("query_key_value", &["attn_qkv"]),
    ("o_proj", &["attn_output"]),
    ("q_norm", &["attn_q_norm"]),
    ("k_norm", &["attn_k_norm"]),
    ("q_a_proj", &["attn_q_a"]),
    ("q_b_proj", &["attn_q_b"]),
    ("q_a_layernorm", &["attn_q_a_norm"]),
    ("kv_a_proj_with_mqa", &["attn_kv_a_mqa"]),
    ("kv_a_layernorm", &["attn_kv_a_norm"]),
    ("kv_b_proj", &["attn_kv_b", "attn_k_b", "attn_v_b"]),
    ("gate_proj", &["ffn_gate", "ffn_gate_exps", "ffn_gate_shexp"]),
    ("up_proj", &["ffn_up", "ffn_up_exps", "ffn_up_shexp"]),
    ("down_proj", &["ffn_down", "ffn_down_exps", "ffn_down_shexp"]),
    ("gate_up_proj", &["ffn_up", "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps"]),
    ("router", &["ffn_gate_inp"]),
    ("e_score_correction_bias", &["exp_probs_b"]),
    ("in_proj", &["ssm_in"]),
    ("out_proj", &["ssm_out", "attn_output"]),
    ("conv1d", &["ssm_conv1d"]),
    ("A_log", &["ssm_a"]),
];

/// The words in this model's tensor names that stand for a name from Hugging Face in `pattern`.
pub(crate) fn names_for_hugging_face(model: &Model, pattern: &str) -> Vec<&'static str> {
    let words = || pattern.split(|c: char| !c.is_alphanumeric() && c != '_');
    let meant = HUGGING_FACE_NAMES.iter().filter(|(theirs, _)| words().any(|word| word == *theirs));
    let is_here = |word: &&str| {
        let has_word =
            |name: &[u8]| name.split(|&byte| byte == b'.').any(|own| own == word.as_bytes());
        model.tensors().any(|tensor| has_word(tensor.name()))
    };
    let names: BTreeSet<_> =
        meant.flat_map(|(_, ours)| ours.iter().copied()).filter(is_here).collect();
    names.into_iter().collect()
}

pub(crate) fn missing_tensor(model: &Model, name: &[u8]) -> Finding {
    let mut message =
        format!("no tensor '{}' in {}", Escaped::name(name), Escaped::path(&model.label));
    let mut hint = phrase![verb("inspect"), " lists the tensors with ", Flag::Tensors];
    let renamed = names_for_hugging_face(model, &String::from_utf8_lossy(name));
    if !model.has_every_header() {
        message += "; it may be in a shard that is missing or damaged";
        hint = "finish the download, then open the model again".into();
    } else if !renamed.is_empty() {
        message += &format!("; in GGUF, that tensor has {} in its name", renamed.join(" or "));
    } else if let Some(near) = nearest_name(model, name) {
        message += &format!("; did you mean '{}'?", Escaped::name(near));
    }
    Finding::error(Code::TensorMissing, message).in_file(&model.label).in_tensor(name).hint(hint)
}

fn nearest_name<'m>(model: &'m Model, wanted: &[u8]) -> Option<&'m [u8]> {
    const MOST_SLIPS: usize = 2;
    // The cost of comparing grows with both lengths, and llama.cpp allows only 63 bytes.
    const LONGEST_COMPARED: usize = 128;
    let names = || model.tensors().map(|tensor| tensor.name());
    let longer = names().filter(|name| name.starts_with(wanted)).min_by_key(|name| name.len());
    if longer.is_some() || wanted.len() > LONGEST_COMPARED {
        return longer;
    }
    let (slips, name) = names()
        .filter(|name| name.len().abs_diff(wanted.len()) <= MOST_SLIPS)
        .map(|name| (strsim::generic_damerau_levenshtein(name, wanted), name))
        .min()?;
    (slips <= MOST_SLIPS).then_some(name)
}
