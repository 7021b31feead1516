//! `gguf verify`: which zeros real models have, and which only a failed download leaves.

use std::ops::Range;

use crate::support::llama::{llama, tensor};
use crate::support::model::{Model, files};
use crate::support::{Sandbox, verdict_on};

const PASS: [&str; 0] = [];
const DAMAGE: [&str; 1] = ["zero-run"];
const HARMLESS: [&str; 1] = ["warning zero-run"];
const ROW: usize = 400;

/// The first tensor has these zeros. Its rows are `ROW` bytes long, and a slice is 200 rows.
fn with_zeros(name: &str, dims: &[u64], zeros: Range<usize>) -> Model {
    let mut model = Model::new(vec![tensor(name, dims), tensor("blk.9.last.weight", &[8])]);
    model.tensors[0].data[zeros].fill(0);
    model
}

#[test]
fn whole_rows_are_harmless_only_where_real_models_have_them() {
    let rows = |name: &str| with_zeros(name, &[100, 600], 10 * ROW..400 * ROW);
    for name in [
        "token_embd.weight",
        "per_layer_token_embd.weight",
        "output.weight",
        "blk.9.nextn.shared_head_head.weight",
    ] {
        assert_eq!(verdict_on(&rows(name)), HARMLESS, "{name}");
    }
    for name in ["blk.0.ffn_up.weight", "blk.0.attn_output.weight", "blk.0.ffn_up_exps.weight"] {
        assert_eq!(verdict_on(&rows(name)), DAMAGE, "{name}");
    }
    assert_eq!(verdict_on(&with_zeros("blk.0.attn_q.weight", &[100, 600], 0..600 * ROW)), DAMAGE);
    assert_eq!(verdict_on(&rows("up.weight").with_key("general.type", "adapter")), HARMLESS);
    assert_eq!(verdict_on(&rows("double_blocks.0.img_mod.lin.weight")), HARMLESS);
}

#[test]
fn an_unused_expert_is_zero_from_its_first_row_to_its_last() {
    let experts = |rows: Range<usize>| {
        verdict_on(&with_zeros(
            "blk.0.ffn_up_exps.weight",
            &[100, 200, 4],
            rows.start * ROW..rows.end * ROW,
        ))
    };
    assert_eq!(experts(200..400), HARMLESS);
    assert_eq!(experts(200..800), HARMLESS);
    assert_eq!(experts(201..400), DAMAGE);
    assert_eq!(experts(200..599), DAMAGE);
}

#[test]
fn a_run_that_leaves_the_embedding_is_damage() {
    let mut model = with_zeros("token_embd.weight", &[100, 600], 400 * ROW..600 * ROW);
    assert_eq!(verdict_on(&model), HARMLESS);
    model.tensors[1].data.fill(0);
    assert_eq!(verdict_on(&model), DAMAGE);
}

#[test]
fn any_stretch_of_a_bias_may_be_zero() {
    for zeros in [0..200_004, 20_004..240_000, 12..100_004] {
        assert_eq!(verdict_on(&with_zeros("output.bias", &[60_000], zeros.clone())), PASS);
        assert_eq!(verdict_on(&with_zeros("blk.0.table", &[60_000], zeros)), DAMAGE);
    }
}

/// Rows of 12 bytes put the edge of a row within a few bytes of any offset.
#[test]
fn a_gap_at_the_edges_of_pages_is_damage_however_short_the_rows_are() {
    for (name, dims) in [("token_embd.weight", &[3, 30_000][..]), ("output.bias", &[90_000])] {
        let sandbox = Sandbox::new();
        let mut bytes = with_zeros(name, dims, 0..0).bytes();
        bytes[8192..8192 + (128 << 10)].fill(0);
        sandbox.write("m.gguf", bytes);
        assert_eq!(crate::support::verdict(&sandbox, "m.gguf"), DAMAGE, "{name}");
    }
}

#[test]
fn merge_keeps_the_shards_for_the_same_zeros_as_verify_fails() {
    let with_set = |model: Model| {
        let sandbox = Sandbox::new();
        sandbox.add_shards(&files(&model.split(&[1, 1])));
        sandbox
    };
    let rows = with_set(with_zeros("blk.0.ffn_up.weight", &[100, 600], 10 * ROW..400 * ROW));
    rows.refuses("merge set --delete-splits", 1, "zero-run");
    rows.refuses("merge set --in-place", 1, "zero-run");
    let bias = with_set(with_zeros("output.bias", &[60_000], 0..200_004));
    bias.gguf("merge set --delete-splits -v").ok().never_says("warning");
}

#[test]
fn a_norm_of_zeros_is_a_warning() {
    let zeroed = |name: &str, but_last: usize| {
        let mut model = llama();
        let data = &mut model.tensors.iter_mut().find(|t| t.name == name.as_bytes()).unwrap().data;
        let end = data.len() - but_last;
        data[..end].fill(0);
        model
    };
    assert_eq!(verdict_on(&zeroed("blk.1.ffn_norm.weight", 0)), ["warning zero-norm"]);
    assert_eq!(verdict_on(&zeroed("blk.1.ffn_norm.weight", 4)), PASS);
    assert_eq!(verdict_on(&with_zeros("output_norm.bias", &[32], 0..128)), PASS);
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", zeroed("output_norm.weight", 0).bytes());
    sandbox.gguf("verify m.gguf --strict").exits(1).says("only zeros in output_norm.weight");
}

#[test]
fn a_norm_across_two_chunks_is_judged_as_a_whole() {
    let tensors = vec![tensor("first", &[(1 << 20) - 1000]), tensor("output_norm.weight", &[2000])];
    for (zeros, expected) in [(0..8000, &["warning zero-norm"][..]), (4..8000, &[]), (0..7996, &[])]
    {
        let mut model = Model::new(tensors.clone());
        model.tensors[1].data[zeros].fill(0);
        assert_eq!(verdict_on(&model), expected);
    }
}
