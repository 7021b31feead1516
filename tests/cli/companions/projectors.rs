//! Projectors, with a model and alone.

use super::*;
use crate::support::llama::{F32, float};
use crate::support::model::I32;
use crate::support::verdict_on;

/// A Gemma 3 image encoder of one block, which llama.cpp loads with a model of this width.
pub fn projector(width: u64) -> Model {
    let mut model = Model::new(vec![
        tensor("v.patch_embd.weight", &[4, 4, 3, 16]),
        tensor("v.position_embd.weight", &[16, 64]),
        tensor("v.blk.0.ffn_up.weight", &[16, 24]),
        tensor("v.blk.0.ffn_down.weight", &[24, 16]),
        tensor("mm.soft_emb_norm.weight", &[16]),
        tensor("mm.input_projection.weight", &[width, 16]),
    ])
    .with_architecture("clip")
    .with_key("clip.has_vision_encoder", truth(true))
    .with_key("clip.projector_type", "gemma3")
    .with_key("clip.vision.image_size", 32)
    .with_key("clip.vision.patch_size", 4)
    .with_key("clip.vision.embedding_length", 16)
    .with_key("clip.vision.feed_forward_length", 24)
    .with_key("clip.vision.projection_dim", width as u32)
    .with_key("clip.vision.block_count", 1)
    .with_key("clip.vision.attention.head_count", 2)
    .with_key("clip.vision.attention.layer_norm_epsilon", float(1e-6))
    .with_key("clip.vision.image_mean", Value::Array(F32, vec![float(0.5); 3]))
    .with_key("clip.vision.image_std", Value::Array(F32, vec![float(0.5); 3]));
    for name in ["attn_q", "attn_k", "attn_v", "attn_out"] {
        model.put(&format!("v.blk.0.{name}.weight"), &[16, 16]);
    }
    model
}

/// The same encoder as another type, with these last tensors.
fn of_type(kind: &str, last: &[(&str, &[u64])]) -> Model {
    let mut model = projector(7).with_key("clip.projector_type", kind);
    model.remove_tensors("mm.");
    last.iter().for_each(|(name, dims)| model.put(name, dims));
    model
}

/// The last tensors of LLaVA, and of Qwen's types.
fn two_layers(kind: &str, width: u64) -> Model {
    let (first, second) = (("mm.0.weight", &[16, 20][..]), ("mm.2.weight", &[20, width][..]));
    of_type(kind, &[first, ("mm.0.bias", &[20]), second, ("mm.2.bias", &[width])])
}

/// llama.cpp refuses each of these with any model. `peers.rs` gives them to it.
pub(super) const REFUSED: &[Fault] = &[
    (|m| m.tensors.clear(), &["is a projector with no tensors"]),
    (|m| m.unset("clip.projector_type"), &["has no projector type", "clip.projector_type"]),
    (|m| m.set("clip.projector_type", "gemma9"), &["gemma9", "does not know"]),
    (|m| m.set("clip.projector_type", 3), &["clip.projector_type as a single u32"]),
    (|m| m.set("clip.projector_type", "ultravox"), &["not a type for images"]),
    (|m| m.set("clip.has_audio_encoder", truth(true)), &["not a type for sound"]),
    (|m| m.unset("clip.has_vision_encoder"), &["has no encoder"]),
    (|m| m.set("clip.has_vision_encoder", 1), &["clip.has_vision_encoder as a single u32"]),
    (|m| m.unset("clip.vision.patch_size"), &["lacks the key clip.vision.patch_size"]),
    (|m| m.unset("clip.vision.image_std"), &["lacks the key clip.vision.image_std"]),
    (|m| m.set("clip.vision.image_size", Value::Number(I32, 32)), &["image_size as a single i32"]),
    (|m| m.remove_tensors("input_projection"), &["lacks mm.input_projection.weight"]),
    (|m| m.remove_tensors("attn_out"), &["lacks v.blk.0.attn_out.weight"]),
    (|m| m.remove_tensors("ffn_up"), &["lacks v.blk.0.ffn_up.weight"]),
    (|m| m.set("clip.vision.block_count", 3), &["lacks v.blk.1-2.attn_out.weight"]),
    (
        |m| ["clip.use_gelu", "clip.use_silu"].into_iter().for_each(|it| m.set(it, truth(true))),
        &["both clip.use_gelu and clip.use_silu"],
    ),
];

pub(super) const HARMLESS: &[fn(&mut Model)] = &[
    |_| (),
    |m| m.set("clip.vision.projection_dim", 768),
    |m| m.unset("general.architecture"),
    |m| m.put("mm.unused.weight", &[48]),
    |m| m.set("clip.has_audio_encoder", truth(false)),
    |m| m.set("clip.audio.projector_type", "ultravox"),
    |m| {
        m.unset("clip.projector_type");
        m.set("clip.vision.projector_type", "gemma3");
    },
];

#[test]
fn what_llama_cpp_refuses_is_an_error_with_a_model_and_a_warning_alone() {
    for &(change, words) in REFUSED {
        let faulty = changed(projector(32), change);
        assert_misfit(&llama(), &faulty, "projector-mismatch", words);
        let run = pair(&llama(), &faulty).gguf("verify c.gguf").ok();
        run.says(words[0]).says("but llama.cpp would refuse it");
    }
}

#[test]
fn what_llama_cpp_forgives_draws_no_finding() {
    for &change in HARMLESS {
        assert_fits(&llama(), &changed(projector(32), change));
        assert_eq!(verdict_on(&changed(projector(32), change)), PASS);
    }
    let mut with_experts = projector(32);
    with_experts.remove_tensors("ffn_");
    with_experts.put("v.blk.0.ffn_gate_exps.weight", &[16, 24, 2]);
    assert_fits(&llama(), &with_experts);
}

#[test]
fn the_width_is_one_dim_of_one_tensor_which_the_type_chooses() {
    let of_each_type = |width: u64| {
        let mut yi = two_layers("mlp", 80 - width);
        for name in ["1.weight", "1.bias", "3.weight", "3.bias", "4.weight", "4.bias"] {
            yi.put(&format!("mm.{name}"), &[width]);
        }
        let gemma4 = of_type("gemma4v", &[("mm.input_projection.weight", &[80 - width, width])]);
        let misstated = projector(width).with_key("clip.vision.projection_dim", 80 - width as u32);
        [misstated, gemma4, two_layers("mlp", width), yi, two_layers("qwen2vl_merger", width)]
    };
    for (fitting, wider) in of_each_type(32).iter().zip(&of_each_type(48)) {
        assert_fits(&llama(), fitting);
        let words = ["of length 48", "m.gguf needs length 32"];
        assert_misfit(&llama(), wider, "projector-mismatch", &words);
        assert_eq!(verdict(&pair(&llama(), fitting), "."), PASS);
        assert_eq!(verdict(&pair(&llama(), wider), "."), ["warning projector-mismatch"]);
    }
}

#[test]
fn deepstack_layers_count_on_both_sides() {
    let mut qwen = llama().with_architecture("qwen3vl").with_key("qwen3vl.n_deepstack_layers", 1);
    qwen.set("qwen3vl.rope.dimension_sections", Value::Array(I32, vec![Value::Number(I32, 1); 4]));
    qwen.put_in_blocks("attn_q_norm", &[8]);
    qwen.put_in_blocks("attn_k_norm", &[8]);
    let plain = two_layers("qwen3vl_merger", 32);
    let deep = changed(plain.clone(), |m| m.put("v.deepstack.0.fc1.weight", &[16, 16]));
    assert_fits(&qwen, &deep);
    assert_misfit(&qwen, &plain, "projector-mismatch", &["needs length 64", "1 deepstack layer"]);
    assert_misfit(&llama(), &deep, "projector-mismatch", &["of length 64"]);
    // llama.cpp does not read the key in this architecture.
    assert_fits(&llama().with_key("llama.n_deepstack_layers", 1), &plain);
}

#[test]
fn both_encoders_of_one_file_must_have_the_models_width() {
    let with_sound = |width| {
        let mut model = of_type("", &[("mm.input_projection.weight", &[16, 32])])
            .with_key("clip.vision.projector_type", "gemma4v")
            .with_key("clip.has_audio_encoder", truth(true))
            .with_key("clip.audio.projector_type", "gemma4ua")
            .with_key("clip.audio.block_count", 0)
            .with_key("clip.audio.attention.layer_norm_epsilon", float(1e-6));
        let sizes = "embedding_length feed_forward_length projection_dim attention.head_count";
        for key in sizes.split(' ').chain(["num_mel_bins"]) {
            model.set(&format!("clip.audio.{key}"), 16);
        }
        model.put("mm.a.input_projection.weight", &[16, width]);
        model
    };
    assert_fits(&llama(), &with_sound(32));
    assert_misfit(&llama(), &with_sound(48), "projector-mismatch", &["32 for images and 48"]);
    assert_eq!(verdict_on(&with_sound(48)), ["warning shape-mismatch"]);
}

#[test]
fn the_printed_commands_cure_a_projectors_keys() {
    let mut old_llava = two_layers("mlp", 32).with_key("clip.has_llava_projector", truth(true));
    old_llava.unset("clip.projector_type");
    assert_cured(&llama(), &old_llava);
    assert_cured(&llama(), &projector(32).with_key("clip.projector_type", "Gemma-3"));
    assert_cured(&llama(), &changed(projector(32), |m| m.unset("clip.has_vision_encoder")));
    assert_cured(&llama(), &projector(32).with_key("clip.vision.image_size", "32"));
}

#[test]
fn an_absurd_number_of_blocks_is_one_short_finding() {
    let absurd = projector(32).with_key("clip.vision.block_count", u32::MAX);
    assert_misfit(&llama(), &absurd, "projector-mismatch", &["lacks v.blk.1-"]);
}
