//! `gguf verify`: the `loader` check, which says whether llama.cpp would load a model.

use serde_json::Value as Json;

use crate::companions::projectors::projector;
use crate::support::llama::{F32, TOKENS, float, llama, mixtral, numbers, tensor, texts};
use crate::support::model::{I32, Model, Value, files};
use crate::support::{Sandbox, verdict, verdict_on};

const PASS: [&str; 0] = [];

/// A change to a good model, the code of the warning that it draws, and words of that warning.
type Fault = (fn(&mut Model), &'static str, &'static [&'static str]);

fn set_token(model: &mut Model, id: usize, text: &str) {
    let tokens = model.keys.iter_mut().find(|key| key.0 == b"tokenizer.ggml.tokens").unwrap();
    let Value::Array(_, items) = &mut tokens.1 else { panic!("tokens are an array") };
    items[id] = text.into();
}

fn use_bpe(model: &mut Model) {
    model.set("tokenizer.ggml.model", "gpt2");
    model.set("tokenizer.ggml.pre", "gemma4");
    model.set("tokenizer.ggml.bos_token_id", 1);
    model.set("tokenizer.ggml.merges", texts(&["a b"]));
}

/// `peers.rs` gives each of these to llama.cpp too.
pub const REFUSED: &[Fault] = &[
    (
        |m| m.unset("llama.attention.layer_norm_rms_epsilon"),
        "key-missing",
        &["llama.attention.layer_norm_rms_epsilon"],
    ),
    (|m| m.unset("general.architecture"), "key-missing", &["general.architecture"]),
    (|m| m.set("general.architecture", 1), "key-type", &["general.architecture", "string"]),
    (|m| m.unset("llama.embedding_length"), "key-missing", &["llama.embedding_length"]),
    (|m| m.set("llama.block_count", "3"), "key-type", &["llama.block_count", "string", "u32"]),
    (|m| m.set("llama.context_length", Value::Number(10, 256)), "key-type", &["u64", "u32"]),
    (|m| m.set("llama.rope.freq_base", 10_000), "key-type", &["u32", "f32"]),
    (
        |m| m.set("llama.attention.head_count_kv", numbers(&[2; 4])),
        "key-type",
        &["4 items in llama.attention.head_count_kv", "needs 3", "llama.block_count = 3"],
    ),
    (
        |m| m.set("llama.attention.layer_norm_rms_epsilon", float(f32::NAN)),
        "key-value",
        &["epsilon = NaN"],
    ),
    (|m| m.set("llama.rope.scaling.type", "cubic"), "key-value", &["cubic", "yarn"]),
    (
        |m| m.set("llama.expert_used_count", 2),
        "key-value",
        &["llama.expert_used_count = 2", "no llama.expert_count"],
    ),
    (|m| m.set("llama.rope.dimension_count", 4), "key-value", &["dimension_count = 4"]),
    (|m| m.remove_tensors("output_norm"), "tensor-missing", &["lacks output_norm.weight"]),
    (|m| m.remove_tensors("ffn_norm"), "tensor-missing", &["lacks blk.0-2.ffn_norm.weight"]),
    (|m| m.remove_tensors("1.attn_v"), "tensor-missing", &["lacks blk.1.attn_v.weight"]),
    (|m| m.put_in_blocks("attn_q_norm", &[8]), "tensor-unused", &["blk.0-2.attn_q_norm.weight"]),
    (|m| m.put_in_blocks("ffn_gate_inp", &[32, 4]), "tensor-unused", &["ffn_gate_inp"]),
    (|m| m.put("v.blk.0.attn_q.weight", &[4, 4]), "tensor-unused", &["Ollama", "mmproj"]),
    (|m| m.put("blk.01.attn_q.bias", &[32]), "tensor-unused", &["blk.01.attn_q.bias"]),
    (
        |m| m.set("llama.attention.head_count_kv", 4),
        "shape-mismatch",
        &[
            "blk.0-2.attn_k.weight with shape [32, 16], but its keys require [32, 32]",
            "llama.attention.head_count_kv = 4",
            "also has blk.0-2.attn_v.weight",
            "would fit llama.attention.head_count_kv = 2",
        ],
    ),
    (
        |m| m.unset("llama.attention.head_count_kv"),
        "shape-mismatch",
        &["would fit llama.attention.head_count_kv = 2"],
    ),
    (
        |m| {
            m.put_in_blocks("attn_q", &[32, 48]);
            m.put_in_blocks("attn_k", &[32, 24]);
            m.put_in_blocks("attn_v", &[32, 24]);
            m.put_in_blocks("attn_output", &[48, 32]);
        },
        "shape-mismatch",
        &["key_length = 12 and llama.attention.value_length = 12"],
    ),
    (
        |m| {
            m.put_in_blocks("ffn_gate", &[32, 1000]);
            m.put_in_blocks("ffn_up", &[32, 1000]);
            m.put_in_blocks("ffn_down", &[1000, 32]);
        },
        "shape-mismatch",
        &["would fit llama.feed_forward_length = 1000"],
    ),
    (|m| m.put("blk.2.ffn_up.weight", &[48, 32]), "shape-mismatch", &["blk.2.ffn_up.weight"]),
    (|m| m.put("blk.0.attn_norm.weight", &[32, 2]), "shape-mismatch", &["require [32]"]),
    (|m| m.put("output.weight", &[32, TOKENS + 1]), "shape-mismatch", &["the 263 items"]),
    (
        |m| *m = mixtral().with_key("llama.expert_count", 8),
        "shape-mismatch",
        &["would fit llama.expert_count = 4"],
    ),
    (|m| m.unset("tokenizer.ggml.model"), "key-missing", &["tokenizer.ggml.model"]),
    (|m| m.unset("tokenizer.ggml.tokens"), "key-missing", &["tokenizer.ggml.tokens"]),
    (|m| m.set("tokenizer.ggml.model", "tiktoken"), "bad-tokenizer", &["tiktoken", "gpt2"]),
    (|m| set_token(m, 262, "ab"), "bad-tokenizer", &["\"ab\" twice", "261 and 262"]),
    (|m| set_token(m, 262, "ab\0c"), "bad-tokenizer", &["261 and 262"]),
    (
        |m| {
            use_bpe(m);
            m.unset("tokenizer.ggml.merges");
        },
        "key-missing",
        &["tokenizer.ggml.merges"],
    ),
    (
        |m| {
            use_bpe(m);
            m.set("tokenizer.ggml.pre", "next-year");
        },
        "bad-tokenizer",
        &["tokenizer.ggml.pre = next-year", "newer"],
    ),
    (
        |m| {
            m.set("tokenizer.ggml.model", "t5");
            let items = vec![Value::Number(I32, 0); 8];
            m.set("tokenizer.ggml.precompiled_charsmap", Value::Array(I32, items));
        },
        "key-type",
        &["precompiled_charsmap", "array of i32", "array of u8"],
    ),
];

/// llama.cpp loads these.
pub const RUN_WRONGLY: &[Fault] = &[
    (|m| m.set("llama.attention.layer_norm_rms_epsilon", float(0.0)), "key-value", &["= 0.0"]),
    (|m| m.set("llama.rope.freq_base", float(0.0)), "key-value", &["freq_base = 0.0"]),
    (|m| m.set("llama.rope.freq_base", float(f32::NAN)), "key-value", &["freq_base = NaN"]),
    (|m| m.set("llama.context_length", 0), "key-value", &["context_length = 0"]),
    (|m| m.set("tokenizer.ggml.eos_token_id", 263), "bad-tokenizer", &["eos_token_id = 263"]),
    (
        |m| {
            use_bpe(m);
            m.unset("tokenizer.ggml.pre");
        },
        "bad-tokenizer",
        &["tokenizer.ggml.pre"],
    ),
];

pub const HARMLESS: &[fn(&mut Model)] = &[
    |_| {},
    |m| *m = mixtral(),
    use_bpe,
    |m| m.tensors.retain(|tensor| tensor.name != b"output.weight"),
    |m| m.put("blk.1.attn_q.bias", &[32]),
    |m| m.put("rope_freqs.weight", &[4]),
    |m| m.put("output_norm.weight", &[32, 1]),
    |m| m.set("llama.attention.head_count_kv", numbers(&[2; 3])),
    |m| m.set("llama.ssm.state_size", "not read for this architecture"),
    |m| m.set("tokenizer.ggml.padding_token_id", 262),
    |m| (260..262).for_each(|id| set_token(m, id, "")),
    |m| {
        ["attn_q", "attn_k", "attn_v"].into_iter().for_each(|name| m.remove_tensors(name));
        m.put_in_blocks("attn_qkv", &[32, 64]);
    },
];

pub fn changed(change: fn(&mut Model)) -> Model {
    let mut model = llama();
    change(&mut model);
    model
}

fn report_on(model: &Model) -> Json {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox.gguf("verify m.gguf --quick --json").ok().json()["models"][0].take()
}

fn loader_check(report: &Json) -> (&str, &str) {
    let checks = report["checks"].as_array().unwrap();
    let check = checks.iter().find(|check| check["name"] == "loader").unwrap();
    (check["status"].as_str().unwrap(), check["detail"].as_str().unwrap())
}

#[track_caller]
fn assert_one_warning((change, code, words): &Fault, is_refused: bool) {
    let report = report_on(&changed(*change));
    let [finding] = &report["findings"].as_array().unwrap()[..] else {
        panic!("{words:?}: {report:#}")
    };
    assert_eq!(
        (&finding["severity"], &finding["code"]),
        (&"warning".into(), &(*code).into()),
        "{finding:#}"
    );
    assert_eq!(finding["stops_llama_cpp"], is_refused, "{finding:#}");
    assert_eq!(loader_check(&report).0, "warning");
    let text = finding.to_string().replace("\\\"", "\"");
    for word in *words {
        assert!(text.contains(word), "no {word:?} in {finding:#}");
    }
}

#[test]
fn each_fault_that_llama_cpp_refuses_is_one_warning_that_says_why() {
    REFUSED.iter().for_each(|fault| assert_one_warning(fault, true));
}

#[test]
fn what_loads_and_cannot_work_is_a_warning_too() {
    RUN_WRONGLY.iter().for_each(|fault| assert_one_warning(fault, false));
}

#[test]
fn good_variants_have_no_finding() {
    for (index, change) in HARMLESS.iter().enumerate() {
        let report = report_on(&changed(*change));
        assert_eq!(report["findings"], Json::Array(vec![]), "variant {index}");
        assert_eq!(loader_check(&report).0, "ok");
    }
}

#[test]
fn the_last_line_gives_the_verdict_and_only_strict_fails() {
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&changed(|m| m.remove_tensors("output_norm")).split(&[0, 10, 19])));
    for (flags, status) in [("--color=never", 0), ("--quick", 0), ("--strict", 1)] {
        let screen = sandbox.gguf(&format!("verify set {flags}")).exits(status).stdout();
        assert!(screen.lines().last().unwrap().contains("llama.cpp would refuse"), "{screen}");
    }
    sandbox.write("m.gguf", changed(|m| m.set("llama.context_length", 0)).bytes());
    sandbox.gguf("verify m.gguf -v").ok().never_says("refuse");
}

#[test]
fn no_value_is_offered_that_only_some_tensors_fit() {
    let report = report_on(&changed(|m| m.put_in_blocks("attn_k", &[32, 32])));
    assert_eq!(report["findings"][0]["code"], "shape-mismatch");
    assert!(!report.to_string().contains("would fit"), "{report:#}");
}

#[test]
fn token_arrays_need_their_types() {
    let types = Value::Array(F32, vec![float(1.0); TOKENS as usize]);
    assert_eq!(
        verdict_on(&llama().with_key("tokenizer.ggml.token_type", types)),
        ["warning key-type"]
    );
    let short = llama().with_key("tokenizer.ggml.scores", Value::Array(F32, vec![float(0.0); 9]));
    assert_eq!(verdict_on(&short), ["vocabulary-mismatch", "warning key-type"]);
}

#[test]
fn other_files_are_named_and_not_judged() {
    let with_tensors = |names: &[&str]| Model {
        tensors: names.iter().map(|name| tensor(name, &[2])).collect(),
        ..llama()
    };
    let adapter = with_tensors(&["a.lora_a", "a.lora_b"]).with_key("general.type", "adapter");
    let diffusion = Model::new(vec![tensor("double_blocks.0.img_mod.lin.weight", &[2])]);
    for (model, words) in [
        (llama().with_architecture("brand-new"), "does not know the architecture brand-new"),
        (with_tensors(&[]), "a vocabulary with no weights"),
        (adapter.with_architecture("flux"), "an adapter"),
        (
            with_tensors(&["a.in_sum2", "a.counts"]).with_key("general.type", "imatrix"),
            "importance",
        ),
        (with_tensors(&["direction.1"]).with_architecture("controlvector"), "a control vector"),
        (diffusion.clone().with_architecture("flux"), "a diffusion model"),
        (diffusion.with_architecture("llama"), "a diffusion model"),
    ] {
        let report = report_on(&model);
        let (status, detail) = loader_check(&report);
        assert!(status == "skipped" && detail.contains(words), "{detail}");
        assert_eq!(report["findings"], Json::Array(vec![]));
    }
}

#[test]
fn a_projector_must_fit_a_model_that_is_verified_with_it() {
    const MISFIT: [&str; 1] = ["warning projector-mismatch"];
    let sandbox = Sandbox::new();
    sandbox.write("a/m.gguf", llama().bytes());
    sandbox.write("a/mmproj.gguf", projector(48).bytes());
    assert_eq!(verdict(&sandbox, "a"), MISFIT);
    sandbox.gguf("verify a").says("of length 48").says("a/m.gguf needs length 32");
    sandbox.gguf("verify a/mmproj.gguf -v").ok().says("together with its model");
    sandbox.write("b/mmproj.gguf", projector(48).bytes());
    assert_eq!(verdict(&sandbox, "a/m.gguf b/mmproj.gguf"), MISFIT);
    assert_eq!(verdict(&sandbox, "-r ."), MISFIT, "b has no model for its projector");

    // It is enough to fit one of the models.
    let wider = llama().with_architecture("other").with_key("other.embedding_length", 48);
    sandbox.write("a/wide.gguf", Model { tensors: vec![tensor("t", &[2])], ..wider }.bytes());
    assert_eq!(verdict(&sandbox, "a"), PASS);

    // Repositories keep models in subfolders.
    sandbox.write("b/Q8/m.gguf", llama().bytes());
    assert_eq!(verdict(&sandbox, "-r b"), MISFIT);
    sandbox.write("b/mmproj.gguf", projector(32).bytes());
    assert_eq!(verdict(&sandbox, "-r b"), PASS);
}

#[test]
fn the_width_of_a_projector_of_an_unknown_type_is_guessed() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", llama().bytes());
    // Older projectors state the size of their encoder.
    for (stated, width, fits) in
        [(32, 32, true), (48, 48, false), (768, 32, true), (768, 48, false)]
    {
        let mut projector = projector(width).with_key("clip.projector_type", "brand-new");
        projector.set("clip.vision.projection_dim", stated);
        projector.put("mm.input_projection.weight", &[16, width]);
        sandbox.write("mmproj.gguf", projector.bytes());
        let expected = ["warning key-value", "warning projector-mismatch"];
        assert_eq!(verdict(&sandbox, "."), expected[..if fits { 1 } else { 2 }]);
    }
}

#[test]
fn extreme_values_are_findings_and_never_crash() {
    let keys = llama().keys.into_iter().filter(|(_, value)| value.type_id() == 4);
    for (name, _) in keys {
        for value in [0, u32::MAX] {
            let name = String::from_utf8_lossy(&name);
            let sandbox = Sandbox::new();
            sandbox.write("m.gguf", mixtral().with_key(&name, value).bytes());
            let is_fine = matches!(
                (&*name, value),
                ("llama.context_length", 1..) | ("tokenizer.ggml.eos_token_id", 0)
            );
            assert_eq!(verdict(&sandbox, "m.gguf --quick").is_empty(), is_fine, "{name} = {value}");
        }
    }
}
