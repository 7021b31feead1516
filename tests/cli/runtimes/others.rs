//! `--for` transformers, vLLM, SGLang and Ollama.

use super::*;

/// The model with one matrix in another type, which has `block_bytes` for each 32 values.
fn with_type(mut model: Model, name: &str, type_id: u32, block_bytes: usize) -> Model {
    let tensor = model.tensors.iter_mut().find(|tensor| tensor.name == name.as_bytes()).unwrap();
    let blocks = tensor.data.len() / 4 / 32;
    *tensor = Tensor::new(name, &tensor.dims, type_id, blocks * block_bytes);
    model
}

#[cfg(unix)]
#[test]
fn a_merge_is_advised_only_if_it_would_cure_everything() {
    for runtime in ["transformers", "sglang"] {
        let sandbox = sandbox_with_shards(&llama());
        follow_hint(&sandbox, &refused(&sandbox, "set", runtime).says("until it is merged"));
        let merged = if sandbox.exists("m.gguf") { "m.gguf" } else { "set/m.gguf" };
        passed(&sandbox, merged, runtime);

        let sandbox = sandbox_with_shards(&llama().with_architecture("glm-dsa"));
        let run = refused(&sandbox, "set", runtime).says("architecture glm-dsa").says("3 shards");
        let run =
            run.says("would cure this, but not the other errors").says("merging will not help");
        run.never_says("gguf merge").never_says("llama.cpp");

        // The answer must come before the missing shard is downloaded.
        sandbox.remove("set/m-00002-of-00003.gguf");
        refused(&sandbox, "set", runtime).says("is missing").says("merging will not help");
    }
}

#[test]
fn vllm_and_ollama_take_shards() {
    let sandbox = sandbox_with_shards(&llama());
    sandbox.write("set/config.json", LLAMA_CONFIG);
    for runtime in ["vllm", "ollama"] {
        passed(&sandbox, "set/m-00002-of-00003.gguf", runtime);
    }
    sandbox.rename("set/m-00003-of-00003.gguf", "set/m-3-of-3.gguf");
    refused(&sandbox, "set", "vllm").says("only by names");
    for n in 1..3 {
        sandbox.rename(&format!("set/m-0000{n}-of-00003.gguf"), &format!("set/m-{n}-of-3.gguf"));
    }
    passed(&sandbox, "set --strict", "vllm").never_says("llama.cpp");
}

#[test]
fn each_runtime_has_its_own_tensor_types() {
    let cases = [
        (6, 22, "Q5_0", &[][..]),
        (39, 17, "MXFP4", &["vllm", "sglang"]),
        (9, 36, "Q8_1", &["transformers"]),
        (42, 9, "Q2_0", &["vllm", "sglang", "transformers", "ollama"]),
    ];
    for (type_id, block_bytes, name, refusing) in cases {
        let mut model = llama();
        model.put("extra.weight", &[64, 8]);
        // Ollama takes what it does not know only in the architectures that it adapts.
        let sandbox = sandbox_with(&with_type(
            model.with_architecture("gemma3"),
            "extra.weight",
            type_id,
            block_bytes,
        ));
        sandbox.write("config.json", LLAMA_CONFIG);
        for runtime in &RUNTIMES[1..] {
            if refusing.contains(runtime) {
                refused(&sandbox, "m.gguf", runtime).says(&format!("1 tensor in {name}"));
            } else {
                passed(&sandbox, "m.gguf", runtime);
            }
        }
    }
    // For this architecture, transformers has another reader.
    let model = with_type(llama().with_architecture("lfm2"), "output.weight", 6, 22);
    refused(&sandbox_with(&model), "m.gguf", "transformers").says("Q5_0");
}

#[test]
fn transformers_refuses_what_it_cannot_turn_into_python() {
    let nested = Value::Array(9, vec![Value::Array(4, vec![1.into()])]);
    for (model, cause) in [
        (llama().with_key("tokenizer.ggml.model", "rwkv"), "tokenizer of the kind rwkv"),
        (llama().with_key("my.note", nested), "a nested array in the key 'my.note'"),
        (llama().with_key("my.note", Value::String(vec![0xff])), "not UTF-8"),
        (llama().with_key("tokenizer.chat_template", "{% if %}"), "not valid Jinja"),
    ] {
        refused(&sandbox_with(&model), "m.gguf", "transformers")
            .says(cause)
            .never_says("llama.cpp");
    }
}

#[test]
fn what_only_llama_cpp_refuses_is_left_out() {
    let mut model = llama();
    model.put(&"long".repeat(20), &[8]);
    let sandbox = sandbox_with(&model);
    refused(&sandbox, "m.gguf", "llama.cpp");
    passed(&sandbox, "m.gguf --strict", "transformers").never_says("llama.cpp").says("PASS");
}

#[test]
fn a_missing_tensor_is_a_warning_where_it_is_not_known_to_be_refused() {
    let mut model = llama();
    model.remove_tensors("output_norm");
    let sandbox = sandbox_with(&model);
    passed(&sandbox, "m.gguf", "transformers").says("'output_norm.weight'").never_says("llama.cpp");
    refused(&sandbox, "m.gguf", "ollama").says("output_norm.weight");
}

#[test]
fn vllm_goes_by_the_config_beside_the_file() {
    let sandbox = sandbox_with(&llama());
    refused(&sandbox, "m.gguf", "vllm").says("has no config.json").never_says("architecture");
    sandbox.write("config.json", r#"{"model_type": "mistral", "limit": [0.0, Infinity]}"#);
    refused(&sandbox, "m.gguf", "vllm").says("model_type mistral");
    sandbox.write("config.json", "{ not JSON");
    passed(&sandbox, "m.gguf", "vllm").says("is not valid JSON").says("only partly judged");

    let sandbox = sandbox_with(&llama().with_architecture("glm-dsa"));
    refused(&sandbox, "m.gguf", "vllm").says("has no config.json").says("architecture glm-dsa");
}

#[test]
fn vllm_needs_the_parts_of_a_fused_layer_all_quantized_or_none() {
    let sandbox = sandbox_with(&with_type(llama(), "blk.1.attn_v.weight", 8, 34));
    sandbox.write("config.json", LLAMA_CONFIG);
    refused(&sandbox, "m.gguf", "vllm").says("'blk.1.attn_v.weight' in Q8_0");
    passed(&sandbox, "m.gguf", "sglang");
}

#[test]
fn sglang_needs_a_config_only_for_some_architectures() {
    passed(&sandbox_with(&llama()), "m.gguf", "sglang");
    let sandbox = sandbox_with(&llama().with_architecture("granite"));
    refused(&sandbox, "m.gguf", "sglang").says("only with a config.json");
    sandbox.write("config.json", r#"{"model_type": "granite"}"#);
    passed(&sandbox, "m.gguf", "sglang");
}

#[test]
fn ollama_takes_its_own_forms_of_models() {
    passed(&sandbox_with(&llama().with_architecture("gptoss")), "m.gguf", "ollama");
    let mut bundled = llama().with_architecture("gemma3");
    bundled.put("v.patch_embd.weight", &[8]);
    bundled.put("token_embd.weight", &[32, 262]);
    passed(&sandbox_with(&bundled), "m.gguf", "ollama").never_says("llama.cpp");
    refused(&sandbox_with(&llama().with_architecture("made-up")), "m.gguf", "ollama")
        .says("made-up");
}

#[test]
fn a_file_that_the_runtime_does_not_use_fails_only_if_it_is_asked_about_alone() {
    let sandbox = sandbox_with(&llama());
    sandbox.write("imatrix.gguf", Model::of(2).with_key("general.type", "imatrix").bytes());
    passed(&sandbox, ".", "transformers").says("does not use this file");
    refused(&sandbox, "imatrix.gguf", "transformers").says("is an importance matrix");
}
