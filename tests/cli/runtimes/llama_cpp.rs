//! `--for llama.cpp`.

use super::*;
use crate::support::llama::{float, numbers, texts};

#[test]
fn a_warning_that_stops_llama_cpp_becomes_an_error_and_no_other_does() {
    let mut model = llama();
    model.remove_tensors("output_norm");
    let sandbox = sandbox_with(&model);
    sandbox.gguf("verify m.gguf").ok();
    let json = sandbox.gguf("verify m.gguf --for llama.cpp --json").exits(1).json();
    assert_eq!(json["models"][0]["findings"][0]["severity"], "error");
    assert_eq!(json["models"][0]["runtime"]["refuses"], true);
    refused(&sandbox, "m.gguf", "llama.cpp").says("output_norm.weight").never_says("repair");

    sandbox.write("m.gguf", llama().with_key("tokenizer.chat_template", "{% if %}").bytes());
    refused(&sandbox, "m.gguf", "llama.cpp").says("because of its chat template");

    sandbox.write("m.gguf", [&llama().bytes()[..], &[1; 64]].concat());
    passed(&sandbox, "m.gguf", "llama.cpp").says("extra bytes");
}

#[cfg(unix)]
#[test]
fn another_spelling_of_an_architecture_is_cured_by_the_printed_command() {
    let only_the_name = ["lama", "LLaMA", "mistral", ""];
    let only_the_name = only_the_name.map(|name| llama().with_key("general.architecture", name));
    let with_array = llama()
        .with_key("llama.attention.head_count_kv", numbers(&[2, 2, 2]))
        .with_key("llama.classifier.output_labels", texts(&["yes", "no"]))
        .with_key("llama.kda.gate_lower_bound", float(f32::NEG_INFINITY))
        .with_key("llama.rope.scaling.type", "none");
    let with_keys =
        ["Llama", "lama", "l-lama"].map(|name| with_array.clone().with_architecture(name));
    let with_both = with_keys[1].clone().with_key("llama.block_count", 3);
    for model in only_the_name.iter().chain(&with_keys).chain([&with_both]) {
        let sandbox = sandbox_with(model);
        sandbox.gguf("verify m.gguf").ok();
        follow_hint(
            &sandbox,
            &refused(&sandbox, "m.gguf", "llama.cpp").says("the usual name is llama"),
        );
        passed(&sandbox, "m.gguf", "llama.cpp").says("accepts");
        let epsilon = sandbox.gguf("inspect m.gguf --get llama.attention.layer_norm_rms_epsilon");
        assert_eq!(epsilon.ok().stdout().trim().parse(), Ok(1e-5_f32));
    }
}

#[test]
fn no_command_is_printed_that_would_not_cure() {
    let mut incomplete = llama().with_key("general.architecture", "lama");
    incomplete.remove_tensors("output_norm");
    for (model, advice) in [
        (incomplete, "it may be llama"),
        (llama().with_architecture("gptoss"), "Ollama's own form of gpt-oss"),
        (llama().with_architecture("llama9"), "a newer version"),
        (llama().with_architecture("gptj"), "has no code for"),
    ] {
        refused(&sandbox_with(&model), "m.gguf", "llama.cpp").says(advice).never_says("gguf edit");
    }
}

#[test]
fn a_later_shard_is_refused_with_the_path_of_the_first() {
    let sandbox = sandbox_with_shards(&llama());
    let [first, second, third] = [1, 2, 3].map(|n| format!("set/m-0000{n}-of-00003.gguf"));
    sandbox.gguf(&format!("verify {second}")).ok();
    let run = refused(&sandbox, &second, "llama.cpp").says("is shard 2 of 3");
    run.says(&format!("give it {first}")).says("if it is given a later shard");
    for path in [first.clone(), "set".into(), format!("{first} {second} {third}")] {
        passed(&sandbox, &path, "llama.cpp");
    }
    sandbox.rename(&third, "set/m-3-of-3.gguf");
    refused(&sandbox, "set", "llama.cpp").says("because of its file names");
}

#[test]
fn a_diffusion_model_is_told_that_it_is_for_another_program() {
    let by_tensors = Model::new(vec![Tensor::floats("double_blocks.0.weight", 8)]);
    let by_name = Model::of(2).with_key("general.architecture", "wan");
    for model in [by_tensors, by_name] {
        let run = refused(&sandbox_with(&model), "m.gguf", "llama.cpp");
        run.says("is a diffusion model").says("another program").never_says("newer");
    }
    let for_text = sandbox_with(&llama().with_architecture("dream"));
    for_text.gguf("verify m.gguf --for llama.cpp").says("llama-diffusion-cli");
}

#[test]
fn a_vocabulary_without_weights_is_refused() {
    let sandbox = sandbox_with(&Model { tensors: Vec::new(), ..llama() });
    refused(&sandbox, "m.gguf", "llama.cpp").says("a vocabulary with no weights");
}

#[test]
fn an_adapter_for_an_unknown_architecture_is_refused() {
    let halves = ["w.lora_a", "w.lora_b"].map(|name| Tensor::floats(name, 8));
    let adapter = Model::new(halves.into()).with_key("general.type", "adapter");
    refused(&sandbox_with(&adapter), "m.gguf", "llama.cpp").says("architecture made-up");
}
