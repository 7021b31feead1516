//! LoRA adapters and control vectors.

use super::*;
use crate::support::llama::{TOKENS, float, mixtral, texts};
use crate::support::model::Tensor;
use crate::support::verdict_on;

const MISFIT: &str = "companion-mismatch";

fn put_pair(adapter: &mut Model, name: &str, a: &[u64], b: &[u64]) {
    adapter.put(&format!("{name}.weight.lora_a"), a);
    adapter.put(&format!("{name}.weight.lora_b"), b);
}

/// An adapter of rank 4 for two weights of `llama()`.
pub fn lora() -> Model {
    let mut adapter = Model::new(Vec::new())
        .with_architecture("llama")
        .with_key("general.type", "adapter")
        .with_key("adapter.type", "lora")
        .with_key("adapter.lora.alpha", float(1.0));
    put_pair(&mut adapter, "blk.0.attn_q", &[32, 4], &[4, 32]);
    put_pair(&mut adapter, "blk.1.attn_v", &[32, 4], &[4, 16]);
    adapter
}

/// llama.cpp refuses these with any model. `peers.rs` gives them to it, and the next two lists too.
pub(super) const REFUSED: &[Fault] = &[
    (|m| m.unset("adapter.type"), &["lacks the key adapter.type"]),
    (|m| m.unset("general.type"), &["lacks the key general.type"]),
    (|m| m.set("adapter.type", "dora"), &["dora"]),
    (|m| m.set("adapter.lora.alpha", 16), &["adapter.lora.alpha as a single u32"]),
    (|m| m.set("adapter.alora.invocation_tokens", 7), &["invocation_tokens as a single u32"]),
    (|m| m.remove_tensors("attn_v.weight.lora_b"), &["lacks blk.1.attn_v.weight.lora_b"]),
    (|m| m.remove_tensors("attn_v.weight.lora_a"), &["lacks blk.1.attn_v.weight.lora_a"]),
    (|m| m.put("output.weight", &[32, 4]), &["has output.weight, which is not half"]),
    (|m| m.put("blk.0.attn_q.weight.lora_b", &[8, 32]), &["do not fit each other", "[8, 32]"]),
];

pub(super) const FOR_ANOTHER_MODEL: &[Fault] = &[
    (|m| m.set("general.architecture", "qwen2"), &["architecture qwen2", "architecture llama"]),
    (|m| m.unset("general.architecture"), &["has no architecture"]),
    (|m| put_pair(m, "blk.3.attn_q", &[32, 4], &[4, 32]), &["blk.3.attn_q.weight", "no such"]),
    (
        |m| put_pair(m, "blk.2.attn_k", &[32, 4], &[4, 32]),
        &["blk.2.attn_k.weight with shape [32, 32]", "m.gguf has it with shape [32, 16]"],
    ),
    (|m| put_pair(m, "blk.2.attn_k", &[40, 4], &[4, 16]), &["shape [40, 16]"]),
    (|m| put_pair(m, "token_embd", &[4, TOKENS + 1], &[4, 32]), &["[32, 264]", "[32, 263]"]),
];

pub(super) const HARMLESS: &[fn(&mut Model)] = &[
    |_| (),
    |m| m.unset("adapter.lora.alpha"),
    |m| m.put("blk.9.attn_norm.weight", &[5]),
    |m| put_pair(m, "blk.2.ffn_down", &[48, 1], &[1, 32]),
    |m| put_pair(m, "token_embd", &[4, TOKENS], &[4, 32]),
    |m| put_pair(m, "output", &[32, 4], &[4, TOKENS]),
];

#[test]
fn what_llama_cpp_refuses_with_any_model_is_a_warning_alone() {
    for &(change, words) in REFUSED {
        let faulty = changed(lora(), change);
        assert_misfit(&llama(), &faulty, MISFIT, words);
        assert_eq!(verdict_on(&faulty).len(), 1, "{words:?}");
        let run = pair(&llama(), &faulty).gguf("verify c.gguf").ok();
        run.says(words[0]).says("but llama.cpp would refuse it");
    }
}

#[test]
fn an_adapter_for_another_model_is_sound_alone() {
    for &(change, words) in FOR_ANOTHER_MODEL {
        assert_misfit(&llama(), &changed(lora(), change), MISFIT, words);
        assert_eq!(verdict_on(&changed(lora(), change)), PASS);
    }
}

#[test]
fn what_llama_cpp_forgives_draws_no_finding() {
    for &change in HARMLESS {
        assert_fits(&llama(), &changed(lora(), change));
    }
}

#[test]
fn an_adapter_for_a_diffusion_model_is_not_held_to_llama_cpps_rules_alone() {
    let tensors = ["double_blocks.0.lora_down.weight", "double_blocks.0.lora_up.weight"];
    let adapter = Model::new(tensors.map(|name| tensor(name, &[2])).into());
    let adapter = adapter.with_architecture("flux").with_key("general.type", "adapter");
    assert_eq!(verdict_on(&adapter), PASS);
    assert_misfit(&llama(), &adapter, MISFIT, &["architecture flux"]);
}

#[test]
fn an_adapter_without_tensors_is_a_warning() {
    let sandbox = pair(&llama(), &changed(lora(), |m| m.tensors.clear()));
    assert_eq!(verdict(&sandbox, "m.gguf --with c.gguf"), ["warning tensor-missing"]);
}

#[test]
fn experts_tied_outputs_and_rotated_tables_are_the_models_to_decide() {
    let for_experts = |count| {
        let mut adapter = lora();
        put_pair(&mut adapter, "blk.0.ffn_up_exps", &[32, 2, count], &[2, 48, count]);
        adapter
    };
    assert_fits(&mixtral(), &for_experts(4));
    assert_misfit(&mixtral(), &for_experts(2), MISFIT, &["[32, 48, 2]", "[32, 48, 4]"]);

    let tied = changed(llama(), |m| m.tensors.retain(|it| it.name != b"output.weight"));
    let for_output = changed(lora(), |m| put_pair(m, "output", &[32, 4], &[4, TOKENS]));
    assert_misfit(&tied, &for_output, MISFIT, &["uses token_embd.weight for its output"]);

    let names = texts(&["token_embd.weight"]);
    let rotated = llama().with_key("prism.hadamard.inverse_weight_names", names);
    let for_table = changed(lora(), |m| put_pair(m, "token_embd", &[4, TOKENS], &[4, 32]));
    assert_misfit(&rotated, &for_table, MISFIT, &["rotated"]);
    assert_fits(&rotated, &lora());
}

#[test]
fn the_printed_commands_cure_an_adapters_keys() {
    assert_cured(&llama(), &lora().with_key("adapter.lora.alpha", 16));
    let unmarked = changed(lora(), |m| m.unset("general.type"));
    assert_cured(&llama(), &changed(unmarked, |m| m.unset("adapter.type")));
}

pub(super) fn control_vector() -> Model {
    let directions = vec![tensor("direction.1", &[32]), tensor("direction.2", &[32])];
    Model::new(directions).with_architecture("controlvector")
}

#[test]
fn a_control_vector_needs_the_models_width_and_blocks() {
    let faults: &[Fault] = &[
        (|m| m.put("direction.2", &[48]), &["direction.2 with length 48", "needs length 32"]),
        (|m| m.put("direction.4", &[32]), &["direction.4", "only 3 blocks"]),
        (|m| m.put("direction.0", &[32]), &["direction.0, which is not named"]),
        (|m| m.put("direction.2", &[16, 2]), &["not one row of F32"]),
        (|m| m.tensors.push(Tensor::new("direction.3", &[32], 1, 64)), &["not one row of F32"]),
        (|m| m.tensors.clear(), &["no tensors"]),
    ];
    for &(change, words) in faults {
        assert_misfit(&llama(), &changed(control_vector(), change), MISFIT, words);
    }
    assert_fits(&llama(), &changed(control_vector(), |m| m.unset("general.architecture")));
    assert_fits(&llama(), &changed(control_vector(), |m| m.put("direction.3", &[32])));
}
