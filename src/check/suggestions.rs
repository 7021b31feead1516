//! Suggests keys and tensors for a name that is not one.

use std::collections::BTreeSet;

use crate::display::Escaped;
use crate::format::Key;
use crate::model::Model;
use crate::remedy::{Flag, phrase, verb};
use crate::{Code, Finding};

/// What llama.cpp's logs and source, and `config.json`, call a value; and how its key ends.
const ALIASES: &[(&[&str], &str)] = &[
    (&["arch"], "general.architecture"),
    (&["ftype"], "general.file_type"),
    (&["n_layer", "n_layers", "num_hidden_layers"], ".block_count"),
    (&["n_ctx", "n_ctx_train", "max_position_embeddings"], ".context_length"),
    (&["n_embd", "hidden_size"], ".embedding_length"),
    (&["n_ff", "intermediate_size"], ".feed_forward_length"),
    (&["n_head", "n_heads", "num_attention_heads"], ".attention.head_count"),
    (&["n_head_kv", "n_kv_heads", "num_key_value_heads"], ".attention.head_count_kv"),
    (&["n_embd_head_k"], ".attention.key_length"),
    (&["n_embd_head_v"], ".attention.value_length"),
    (&["n_embd_head_k_mla"], ".attention.key_length_mla"),
    (&["n_embd_head_v_mla"], ".attention.value_length_mla"),
    (&["n_lora_q"], ".attention.q_lora_rank"),
    (&["n_lora_kv"], ".attention.kv_lora_rank"),
    (&["n_swa"], ".attention.sliding_window"),
    (&["f_norm_eps"], ".attention.layer_norm_epsilon"),
    (&["f_norm_rms_eps", "rms_norm_eps"], ".attention.layer_norm_rms_epsilon"),
    (&["n_rot"], ".rope.dimension_count"),
    (&["freq_base_train", "rope_freq_base", "rope_theta"], ".rope.freq_base"),
    (&["n_expert"], ".expert_count"),
    (&["n_expert_used"], ".expert_used_count"),
    (&["n_expert_shared"], ".expert_shared_count"),
    (&["n_ff_exp"], ".expert_feed_forward_length"),
    (&["n_layer_dense_lead"], ".leading_dense_block_count"),
    (&["n_vocab"], ".vocab_size"),
    (&["n_vocab", "vocab_size"], "tokenizer.ggml.tokens"),
    (&["n_merges"], "tokenizer.ggml.merges"),
];

const MOST_SUGGESTIONS: usize = 5;

/// The key with this name, or else the only one whose name ends with it after a dot.
pub(crate) fn key_called<'m>(model: &'m Model, name: &[u8]) -> Option<Key<'m>> {
    let keys = model.keys();
    if let Some(key) = keys.iter().find(|key| key.name() == name) {
        return Some(*key);
    }
    let ends_so =
        |key: &&Key<'_>| key.name().strip_suffix(name).is_some_and(|start| start.ends_with(b"."));
    let mut ending_so = keys.iter().filter(ends_so);
    ending_so.next().filter(|_| ending_so.next().is_none()).copied()
}

/// The keys that may have been meant, each with its value.
pub(crate) fn near_keys(model: &Model, name: &[u8]) -> Vec<String> {
    let wanted = String::from_utf8_lossy(name).to_lowercase();
    let keys = model.keys();
    let ranked: Vec<_> =
        keys.iter().filter_map(|key| Some((distance(&wanted, key)?, key))).collect();
    let best = ranked.iter().map(|(distance, _)| *distance).min();
    (ranked.iter().filter(|(distance, _)| Some(*distance) == best))
        .take(MOST_SUGGESTIONS)
        .map(|(_, key)| format!("{} (= {})", Escaped::name(key.name()), key.value()))
        .collect()
}

pub(crate) fn missing_key(model: &Model, name: &[u8]) -> Finding {
    let near = near_keys(model, name);
    let message = format!("no key '{}' in {}", Escaped::name(name), Escaped::path(&model.label));
    let problem =
        |more: &str| Finding::error(Code::KeyMissing, message.clone() + more).in_file(&model.label);
    match &near[..] {
        _ if model.shards.first().is_none_or(|shard| shard.number != 1) => {
            problem("").hint("the keys are in shard 1, which is not here yet")
        }
        _ if model.tensors().any(|tensor| tensor.name() == name) => {
            let how = phrase![verb("inspect"), " shows it with ", Flag::Match];
            problem("").hint(phrase!["that is a tensor, not a key; ", how])
        }
        [] => problem("").hint(phrase![verb("inspect"), " lists the keys with ", Flag::Metadata]),
        [one] => problem(&format!("; did you mean {one}?")),
        _ => Finding { details: near, ..problem("; did you mean one of these?") },
    }
}

/// Less is nearer: an alias or the end of the key, then a part of it, then a few typing slips.
fn distance(wanted: &str, key: &Key<'_>) -> Option<usize> {
    // The cost of comparing grows with both lengths, and no one mistypes a name this long.
    let name = String::from_utf8_lossy(key.name().get(..200).unwrap_or(key.name())).to_lowercase();
    let mut endings =
        std::iter::once(&name[..]).chain(name.match_indices('.').map(|(at, _)| &name[at + 1..]));
    // A key for another architecture, `llama.block_count`, still says what is meant.
    let unprefixed = wanted.split_once('.').map_or(wanted, |(_, rest)| rest);
    let is_alias =
        |(names, ending): &(&[&str], &str)| names.contains(&unprefixed) && name.ends_with(ending);
    if ALIASES.iter().any(is_alias) || endings.clone().any(|end| end == wanted) {
        Some(0)
    } else if endings.clone().any(|end| end == unprefixed) {
        Some(1)
    } else if name.contains(wanted) {
        Some(2)
    } else {
        let slips = endings.by_ref().map(|end| strsim::damerau_levenshtein(end, wanted)).min()?;
        (slips <= 1 + wanted.len() / 8).then_some(2 + slips)
    }
}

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
