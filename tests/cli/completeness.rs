//! `gguf verify`: a model against its own metadata. Each rule is provoked, and narrowly missed.

use crate::support::llama::{TOKENS, llama, numbers, tensor};
use crate::support::model::{Model, Value};
use crate::support::{Sandbox, sha256, verdict};

const PASS: [&str; 0] = [];

fn findings_on(model: &Model) -> Vec<serde_json::Value> {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    sandbox.gguf("verify m.gguf --json").json()["models"][0]["findings"].as_array().unwrap().clone()
}

/// How many findings of either check say that this tensor is missing.
fn times_missed(model: &Model, name: &str) -> usize {
    // The loader names only the first of the tensors that a block lacks, and the others in details.
    let is_it = |finding: &&serde_json::Value| {
        finding["code"] == "tensor-missing"
            && finding.to_string().contains(&format!("lacks {name}"))
    };
    findings_on(model).iter().filter(is_it).count()
}

/// The codes of the check `layers`. These models lack most keys, so `loader` has much to say too.
fn verdict_on(model: &Model) -> Vec<String> {
    let findings = findings_on(model);
    let label = |finding: &serde_json::Value| {
        let severity = if finding["severity"] == "warning" { "warning " } else { "" };
        format!("{severity}{}", finding["code"].as_str().unwrap())
    };
    findings.iter().filter(|finding| finding["stops_llama_cpp"] == false).map(label).collect()
}

const DENSE: &str = "attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_up ffn_down";
const MOE: &str =
    "attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_gate_inp ffn_up_exps ffn_gate_exps";
const NEXTN: &str = "attn_norm attn_q attn_output nextn.eh_proj";

/// A block for each string of names; an empty string leaves that block out.
fn model(architecture: &str, blocks: &[&str]) -> Model {
    let tensors = (0..).zip(blocks).flat_map(|(number, names)| {
        names
            .split_whitespace()
            .map(move |name| tensor(&format!("blk.{number}.{name}.weight"), &[2]))
    });
    Model::new(tensors.collect())
        .with_key("general.architecture", architecture)
        .with_key(&format!("{architecture}.block_count"), blocks.len() as u32)
}

fn renamed(mut model: Model, from: &str, to: &str) -> Model {
    for tensor in &mut model.tensors {
        tensor.name = String::from_utf8_lossy(&tensor.name).replacen(from, to, 1).into();
    }
    model
}

fn without(names: &str, name: &str) -> String {
    names.split(' ').filter(|other| *other != name).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_declared_block_and_no_other() {
    assert_eq!(verdict_on(&model("llama", &[DENSE; 3])), PASS);
    assert_eq!(verdict_on(&model("llama", &[DENSE, "", DENSE])), ["block-missing"]);
    assert_eq!(
        verdict_on(&model("llama", &[DENSE; 3]).with_key("llama.block_count", u32::MAX)),
        ["block-missing"]
    );
    assert_eq!(
        verdict_on(&model("llama", &[DENSE; 3]).with_key("llama.block_count", 2)),
        ["block-unexpected"]
    );
    let mut hollow = model("llama", &["", ""]);
    assert_eq!(verdict_on(&hollow), PASS, "a vocabulary may declare blocks");
    hollow.tensors.push(tensor("token_embd.weight", &[2, 2]));
    assert_eq!(verdict_on(&hollow), ["block-missing"]);
    hollow.tensors.push(tensor("posnet.0.conv1.weight", &[2]));
    assert_eq!(verdict_on(&hollow), PASS, "its blocks have other names");
}

#[test]
fn nextn_blocks_may_come_with_the_trunk_or_apart() {
    let with_nextn = |blocks: &[&str]| {
        verdict_on(&model("glm4moe", blocks).with_key("glm4moe.nextn_predict_layers", 1))
    };
    assert_eq!(with_nextn(&[MOE, MOE, MOE, NEXTN]), PASS);
    assert_eq!(with_nextn(&[MOE, MOE, MOE, ""]), PASS);
    assert_eq!(with_nextn(&["", "", "", NEXTN]), PASS);
    assert_eq!(with_nextn(&["", MOE, MOE, NEXTN]), ["block-missing"]);
    assert_eq!(with_nextn(&[MOE, MOE, "", ""]), ["block-missing"]);
}

#[test]
fn projectors_and_t5_have_series_of_their_own() {
    let projector = |blocks: &[&str], prefix: &str, key: &str, count: u32| {
        verdict_on(&renamed(model("clip", blocks), "blk.", prefix).with_key(key, count))
    };
    for (prefix, key) in
        [("v.blk.", "clip.vision.block_count"), ("a.blk.", "clip.audio.block_count")]
    {
        assert_eq!(projector(&[DENSE; 2], prefix, key, 2), PASS);
        assert_eq!(projector(&[DENSE; 2], prefix, key, 3), ["warning block-missing"]);
        assert_eq!(projector(&["", DENSE, DENSE], prefix, key, 2), PASS, "0 may be the stem");
        assert_eq!(projector(&[DENSE; 2], prefix, key, 1), ["warning block-unexpected"]);
    }
    assert_eq!(projector(&[DENSE; 2], "v.blk.0.", "clip.vision.block_count", 9), PASS);

    let mut t5 = renamed(model("t5", &[DENSE; 3]), "blk.", "enc.blk.");
    t5.tensors.extend(renamed(model("t5", &[DENSE; 2]), "blk.", "dec.blk.").tensors);
    assert_eq!(verdict_on(&t5), ["block-missing"]);
    assert_eq!(verdict_on(&t5.with_key("t5.decoder_block_count", 2)), PASS);
    assert_eq!(verdict_on(&renamed(model("t5encoder", &[DENSE; 3]), "blk.", "enc.blk.")), PASS);
}

#[test]
fn adapters_and_importance_matrices_need_only_whole_pairs() {
    for (kind, [first, second]) in
        [("adapter", ["lora_a", "lora_b"]), ("imatrix", ["in_sum2", "counts"])]
    {
        let mut model = model("llama", &[""; 9]).with_key("general.type", kind);
        model.tensors.push(tensor(&format!("blk.5.attn_q.weight.{first}"), &[2]));
        assert_eq!(verdict_on(&model), ["warning tensor-missing"]);
        model.tensors.push(tensor(&format!("blk.5.attn_q.weight.{second}"), &[2]));
        assert_eq!(verdict_on(&model), PASS);
    }
    let vector = Model::new(vec![tensor("direction.1", &[2])])
        .with_key("general.architecture", "controlvector");
    assert_eq!(verdict_on(&vector.with_key("controlvector.layer_count", 1)), PASS);
}

#[test]
fn deci_and_hrm_store_fewer_blocks() {
    let attention_free = "ffn_norm ffn_up ffn_down";
    let deci = |heads: &[u32]| {
        model("deci", &[DENSE, DENSE, "", attention_free])
            .with_key("deci.attention.head_count", numbers(heads))
            .with_key("deci.feed_forward_length", numbers(&[8, 8, 0, 8]))
    };
    assert_eq!(verdict_on(&deci(&[2, 2, 0, 0])), PASS);
    assert_eq!(verdict_on(&deci(&[2, 2, 2, 0])), ["block-missing"]);

    let hrm = |stack: u32| {
        model("hrm_text", &[DENSE, DENSE, "", "", "", ""])
            .with_key("hrm_text.hrm.layers_per_stack", stack)
    };
    assert_eq!(verdict_on(&hrm(1)), PASS);
    assert_eq!(verdict_on(&hrm(2)), ["block-missing"]);
}

#[test]
fn in_an_unknown_architecture_nothing_in_the_layers_is_an_error() {
    let unknown = || llama().with_architecture("new");
    assert_eq!(verdict_on(&unknown().with_key("new.block_count", 6)), ["warning block-missing"]);
    assert_eq!(verdict_on(&unknown().with_key("new.block_count", 2)), ["warning block-unexpected"]);
    let mut padded = unknown();
    padded.put("token_embd.weight", &[32, 320]);
    assert_eq!(verdict_on(&padded), ["warning vocabulary-mismatch"]);
    assert_eq!(verdict_on(&padded.clone().with_key("new.vocab_size", 320)), PASS);
    let known = Model { keys: llama().with_key("llama.vocab_size", 320).keys, ..padded };
    assert_eq!(verdict_on(&known), ["vocabulary-mismatch"]);
}

#[test]
fn only_the_publishers_checksum_makes_an_error_in_the_layers_a_warning() {
    let mut model = llama();
    model.put("token_embd.weight", &[32, TOKENS - 1]);
    let (sandbox, bytes) = (Sandbox::new(), model.bytes());
    let blob = format!("blobs/sha256-{}", sha256(&bytes));
    sandbox.write(&blob, &bytes);
    assert_eq!(verdict(&sandbox, &blob), ["warning vocabulary-mismatch", "warning shape-mismatch"]);
    sandbox
        .gguf(&format!("verify {blob} -v"))
        .says("layers      has a warning")
        .says("llama.cpp would refuse");
    assert_eq!(verdict(&sandbox, &format!("{blob} --quick"))[0], "vocabulary-mismatch");
    sandbox.write("m.gguf", &bytes);
    sandbox.shell("sha256sum m.gguf > m.gguf.sha256").ok();
    assert_eq!(verdict(&sandbox, "m.gguf")[0], "vocabulary-mismatch");
    sandbox.corrupt(&blob);
    assert_eq!(verdict(&sandbox, &blob)[0], "vocabulary-mismatch");
}

#[test]
fn a_block_that_lacks_what_its_like_have_is_a_warning() {
    const WARNING: [&str; 1] = ["warning tensor-missing"];
    let (no_k, no_v) = (without(DENSE, "attn_k"), without(DENSE, "attn_v"));
    assert_eq!(verdict_on(&model("dense", &[DENSE, &no_v, DENSE])), WARNING);
    assert_eq!(times_missed(&model("llama", &[DENSE, &no_v, DENSE]), "blk.1.attn_v.weight"), 1);
    assert_eq!(
        verdict_on(&model("moe", &[DENSE, MOE, MOE, &without(MOE, "ffn_up_exps")])),
        WARNING
    );

    assert_eq!(verdict_on(&model("moe", &[DENSE, MOE, MOE, MOE])), PASS);
    assert_eq!(verdict_on(&model("moe", &[DENSE, MOE, DENSE, MOE, DENSE])), PASS);
    let fused = "attn_norm attn_qkv attn_output ffn_norm ffn_gate_inp ffn_gate_up_exps";
    assert_eq!(verdict_on(&model("moe", &[MOE, fused, MOE])), PASS);
    assert_eq!(verdict_on(&model("moe", &[fused, MOE, fused])), PASS);

    let (recurrent, bare) = ("attn_norm ssm_in ssm_out", "attn_norm ffn_up ffn_down");
    let hybrid = model("h", &[recurrent, DENSE, bare, DENSE, recurrent]);
    assert_eq!(verdict_on(&hybrid.with_key("h.ssm.state_size", 4)), PASS);

    let shared =
        |blocks: &[&str]| model("gemma4", blocks).with_key("gemma4.attention.shared_kv_layers", 1);
    assert_eq!(verdict_on(&shared(&[DENSE, &no_v, DENSE, &no_k])), PASS);
    assert_eq!(verdict_on(&shared(&[DENSE, &no_k, DENSE, DENSE])), WARNING);
    let unknown = model("x", &[DENSE, &no_k, DENSE, DENSE]);
    assert_eq!(verdict_on(&unknown.with_key("x.attention.shared_kv_layers", 1)), WARNING);

    let indexed = format!("{MOE} indexer.proj");
    let with_types = |types: &[u32]| {
        verdict_on(
            &model("x", &[&indexed, &indexed, MOE])
                .with_key("x.attention.indexer.types", numbers(types)),
        )
    };
    assert_eq!(with_types(&[1, 1, 0]), PASS);
    assert_eq!(with_types(&[1, 1, 1]), WARNING);
}

#[test]
fn where_the_loader_has_rules_only_a_missing_bias_is_suspicious() {
    let lacking_in_one_block = |name: &str, dims: &[u64]| {
        let mut model = llama();
        (0..2).for_each(|block| model.put(&format!("blk.{block}.{name}"), dims));
        verdict_on(&model)
    };
    assert_eq!(lacking_in_one_block("attn_q.bias", &[32]), ["warning tensor-missing"]);
    assert_eq!(lacking_in_one_block("attn_qkv.weight", &[32, 64]), PASS);
}

#[test]
fn token_arrays_must_fit_the_embedding() {
    let with_tokens = |architecture: &str, embedding: &[u64], scores: usize| {
        let mut model = model(architecture, &[DENSE])
            .with_key(&format!("{architecture}.embedding_length"), 4)
            .with_key(&format!("{architecture}.features_length"), 2)
            .with_key("tokenizer.ggml.tokens", Value::Array(8, vec!["t".into(); 3]))
            .with_key("tokenizer.ggml.model", "llama")
            .with_key("tokenizer.ggml.scores", numbers(&vec![0; scores]));
        model
            .tensors
            .extend((!embedding.is_empty()).then(|| tensor("token_embd.weight", embedding)));
        model
    };
    let check = |architecture, embedding: &[u64], scores| {
        verdict_on(&with_tokens(architecture, embedding, scores))
    };
    assert_eq!(check("llama", &[4, 3], 3), PASS);
    assert_eq!(check("llama", &[4, 3, 1], 4), PASS);
    for (embedding, scores) in [([4, 3], 2), ([4, 4], 3), ([5, 3], 3)] {
        assert_eq!(check("llama", &embedding, scores), ["vocabulary-mismatch"]);
    }
    assert_eq!(check("made-up", &[], 3), ["warning tensor-missing"]);
    assert_eq!(times_missed(&with_tokens("llama", &[], 3), "token_embd.weight"), 1);
    assert_eq!(check("codeshell", &[], 3), PASS);
    assert_eq!(check("eagle3", &[4, 9], 3), PASS);
    assert_eq!(check("wavtokenizer-dec", &[2, 3], 3), PASS);

    let unspelled = |size: u32| {
        let model =
            Model::new(vec![tensor("token_embd.weight", &[4, 3])]).with_architecture("llama");
        verdict_on(
            &model.with_key("tokenizer.ggml.model", "none").with_key("llama.vocab_size", size),
        )
    };
    assert_eq!((unspelled(3), unspelled(4)), (vec![], vec!["vocabulary-mismatch".into()]));
}

/// The values are distinct primes, so that no wrong formula can give the right shape.
fn latent(architecture: &str, shapes: &[(&str, &[u64])]) -> Model {
    let keys = [
        ("embedding_length", 2),
        ("attention.head_count", 3),
        ("attention.key_length_mla", 7),
        ("attention.value_length_mla", 11),
        ("rope.dimension_count", 5),
        ("attention.kv_lora_rank", 13),
        ("attention.q_lora_rank", 17),
        ("attention.indexer.head_count", 19),
        ("attention.indexer.key_length", 23),
        ("attention.indexer.top_k", 29),
        ("attention.key_length", 31),
        ("attention.value_length", 37),
    ];
    let mut model = model(architecture, &[""]);
    keys.iter().for_each(|(key, value)| model.set(&format!("{architecture}.{key}"), *value));
    model.tensors =
        shapes.iter().map(|(name, dims)| tensor(&format!("blk.0.{name}"), dims)).collect();
    model
}

const LATENT: [(&str, &[u64]); 12] = [
    ("attn_k_b.weight", &[2, 13, 3]),
    ("attn_v_b.weight", &[13, 11, 3]),
    ("attn_kv_a_mqa.weight", &[2, 18]),
    ("attn_q.weight", &[2, 21]),
    ("attn_q_a.weight", &[2, 17]),
    ("attn_q_b.weight", &[17, 21]),
    ("attn_output.weight", &[33, 2]),
    ("indexer.k_norm.weight", &[23]),
    ("indexer.k_norm.bias", &[23]),
    ("indexer.proj.weight", &[2, 19]),
    ("indexer.attn_k.weight", &[2, 23]),
    ("indexer.attn_q_b.weight", &[17, 437]),
];

#[test]
fn latent_attention_shapes_follow_their_keys() {
    for architecture in ["deepseek2", "deepseek32", "glm-dsa"] {
        assert_eq!(verdict_on(&latent(architecture, &LATENT)), PASS);
    }
    for (name, dims) in LATENT {
        let wrong = [&[dims[0] + 1], &dims[1..]].concat();
        assert_eq!(verdict_on(&latent("glm-dsa", &[(name, &wrong)])), ["shape-mismatch"], "{name}");
        assert_eq!(verdict_on(&latent("llama", &[(name, &wrong)])), PASS);
    }
    assert_eq!(verdict_on(&latent("deepseek2", &[("attn_k_b.weight", &[2, 39])])), PASS);
    assert_eq!(verdict_on(&latent("deepseek32", &LATENT[..11])), ["tensor-missing"]);
    assert_eq!(verdict_on(&latent("glm-dsa", &LATENT[..7])), PASS);

    let older = |architecture: &str, rows| {
        let mut model = latent(architecture, &[("attn_kv_b.weight", &[13, rows])]);
        model.unset(&format!("{architecture}.attention.key_length_mla"));
        verdict_on(&model)
    };
    assert_eq!(older("deepseek2", 189), PASS);
    assert_eq!(older("deepseek2", 190), ["shape-mismatch"]);
    assert_eq!(older("glm-dsa", 189), ["key-missing"]);
}
