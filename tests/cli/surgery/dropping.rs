//! `--drop` and `--drop-blocks`, with each verb that writes a new model.

use serde_json::json;

use super::*;
use crate::support::llama::tensor;
use crate::support::{assert_mentions, assert_snapshot};

#[test]
fn a_dropped_block_goes_and_the_later_ones_take_its_place() {
    let sandbox = holding(&three_blocks());
    let dry = sandbox.gguf("edit m.gguf --drop-blocks 1 -o out.gguf -n").ok();
    assert_snapshot("surgery-dry-run", dry.stdout().split("this needs").next().unwrap());
    assert_eq!(sandbox.files(), "m.gguf");

    let run = sandbox.gguf("edit m.gguf --drop-blocks 1 -o out.gguf").ok();
    run.says("dropped block 1: 9 tensors, 31.0 kB. Block 2 is now 1.")
        .says("llama.block_count  3 -> 2")
        .says("every tensor matches its source");
    assert_is(&sandbox, "out.gguf", &without_middle_block());
    assert_is(&sandbox, "m.gguf", &three_blocks());
    sandbox.gguf("edit out.gguf --undo").ok().says("nothing to undo");

    let json = sandbox.gguf("edit m.gguf --drop-blocks 1 -o out.gguf --json").ok().json();
    assert_eq!(json["already_present"], true);
    let tensors = json["tensors"].as_array().unwrap();
    assert_eq!(tensors.len(), 18);
    assert_eq!(tensors[0], json!({"old": "blk.1.attn_norm.weight", "new": null}));
    assert_eq!(
        tensors[9],
        json!({"old": "blk.2.attn_norm.weight", "new": "blk.1.attn_norm.weight"})
    );
}

#[test]
fn every_verb_gives_each_shard_the_new_number_of_tensors() {
    let (sandbox, expected) = (Sandbox::new(), without_middle_block());
    sandbox.add_shards(&files(&three_blocks().split(&[12, 9, 9])));
    sandbox.gguf("edit set --drop-blocks 1 -o edited/").ok();
    assert_set_is(&sandbox, "edited", &expected.split(&[12, 0, 9]));
    sandbox.gguf("split set --drop-blocks 1 --max-tensors 8 -o cut/").ok();
    assert_set_is(&sandbox, "cut", &expected.split(&[8, 8, 5]));
    sandbox.gguf("merge set --drop-blocks 1 -o merged.gguf").ok();
    assert_is(&sandbox, "merged.gguf", &expected);
    assert!(sandbox.gguf("merge set --drop-blocks 1 -o -").ok().0.stdout == expected.bytes());
    sandbox.gguf("merge set --drop-blocks 1 --keep-split-keys -o keys.gguf").ok();
    assert_eq!(sandbox.gguf("inspect keys.gguf --get split.tensors.count").stdout().trim(), "21");
    sandbox.gguf("verify edited cut merged.gguf").ok();
}

#[test]
fn a_pattern_is_a_name_a_part_of_one_or_a_glob() {
    let names = ["output.weight", "blk.0.attn_output.weight", "v.blk.0.w", "v.post", "conv.w"];
    let model = Model::new(names.map(|name| tensor(name, &[9])).into());
    let sandbox = holding(&model);
    for (pattern, kept) in [("v.post", &[0, 1, 2, 4][..]), ("v.", &[0, 1]), ("v.*", &[0, 1, 4])] {
        sandbox
            .gguf(&format!("edit m.gguf --drop {pattern} -o out.gguf -f --allow-unloadable"))
            .ok();
        let tensors = kept.iter().map(|&index| model.tensors[index].clone()).collect();
        assert_is(&sandbox, "out.gguf", &Model::new(tensors));
    }
    let arguments = "edit m.gguf --drop output.weight -o out.gguf -f --allow-unloadable --json";
    assert_eq!(sandbox.gguf(arguments).ok().json()["tensors"].as_array().unwrap().len(), 1);
}

#[test]
fn a_pattern_that_empties_the_last_block_drops_it_but_leaves_no_hole() {
    let sandbox = holding(&three_blocks());
    sandbox.gguf("edit m.gguf --drop blk.2.* -o out.gguf").ok();
    let mut expected = three_blocks().with_key("llama.block_count", 2);
    expected.remove_tensors("blk.2.");
    assert_is(&sandbox, "out.gguf", &expected);
    sandbox.refuses_first("edit m.gguf --drop blk.1.* -o x.gguf", 3, "would-not-load");
    sandbox.gguf("edit m.gguf --drop blk.1.* -o x.gguf").says("--drop-blocks 1");
}

#[test]
fn a_change_that_cannot_be_made_is_refused_before_anything_is_written() {
    let sandbox = holding(&three_blocks());
    for (changes, status, code, text) in [
        ("--drop nothing -o x.gguf", 2, "usage", "no tensor in m.gguf matches 'nothing'"),
        ("--drop nothing -o x.gguf --allow-unloadable", 2, "usage", "matches 'nothing'"),
        ("--drop= -o x.gguf", 2, "usage", "matches ''"),
        ("--drop mtp -o x.gguf", 2, "usage", "has no MTP head"),
        ("--drop-blocks 1,3 -o x.gguf", 2, "usage", "has no block 3"),
        ("--drop-blocks 0-4294967295 -o x.gguf", 2, "usage", "0 to 2"),
        ("--drop-blocks 2 --rename blk.2.*=blk.7.* -o x.gguf", 2, "usage", "two runs"),
        ("--drop MTP -o x.gguf", 2, "usage", "has no MTP head"),
        ("--drop llama.block_count -o x.gguf", 2, "usage", "that is a key"),
        ("--drop-blocks 1 --in-place -o x.gguf", 2, "usage", "choose one"),
        ("--drop-blocks 1 --in-place -r", 2, "usage", "one model at a time"),
        ("--drop token_embd.weight -o x.gguf --force", 3, "would-not-load", "token_embd.weight"),
        ("--drop blk.0.ffn_up.weight --in-place", 3, "would-not-load", "--allow-unloadable"),
    ] {
        let json = sandbox.refuses_first(&format!("edit m.gguf {changes}"), status, code);
        assert_mentions(&json, text);
    }
    assert_mentions(&sandbox.refuses("edit m.gguf --drop-blocks 1", 2, "usage"), "--in-place");
    sandbox.gguf("edit m.gguf --drop-blocks 1 -n").ok().says("add --in-place or -o");
    assert_is(&sandbox, "m.gguf", &three_blocks());
    for list in ["2-1", "1,", "a", "-1", "1-2-3"] {
        sandbox
            .gguf(&format!("edit m.gguf --drop-blocks={list} -o x.gguf"))
            .exits(2)
            .says("3,24-27");
    }
    let run = sandbox.gguf("edit m.gguf --drop token_embd.weight -o x.gguf --allow-unloadable");
    run.ok().says("warning");
}

#[test]
fn an_output_that_is_a_copy_of_the_embedding_may_go() {
    let mut model = three_blocks();
    let sandbox = holding(&model);
    sandbox.refuses_first("edit m.gguf --drop output.weight -o x.gguf", 3, "would-not-load");
    tensor_of(&mut model, "output.weight").data = model.tensors[0].data.clone();
    sandbox.write("m.gguf", model.bytes());
    sandbox.gguf("edit m.gguf --drop output.weight -o x.gguf").ok();
}

#[test]
fn damage_counts_only_in_the_tensors_that_stay() {
    let mut model =
        Model::new(["a.weight", "b.weight", "c.weight"].map(|n| tensor(n, &[256, 128])).into());
    tensor_of(&mut model, "b.weight").data.fill(0);
    tensor_of(&mut model, "b.weight").data[..4].copy_from_slice(&f32::NAN.to_le_bytes());
    let sandbox = holding(&model);
    sandbox.gguf("edit m.gguf --drop c.weight -o x.gguf").exits(1);
    sandbox.gguf("edit m.gguf --drop b.weight -o x.gguf").ok().never_says("zeros");

    // A gap that starts in the dropped tensor has taken some weights of the next one too.
    tensor_of(&mut model, "c.weight").data[..3000].fill(0);
    sandbox.write("m.gguf", model.bytes());
    sandbox.refuses("edit m.gguf --drop b.weight -o y.gguf", 1, "zero-run");
}

#[test]
fn a_value_that_the_user_sets_has_the_last_word() {
    let sandbox = holding(&three_blocks());
    sandbox.gguf("edit m.gguf --set llama.block_count=2 --drop-blocks 1 -o a.gguf").ok();
    assert_is(&sandbox, "a.gguf", &without_middle_block());
    let arguments = "edit m.gguf --set llama.block_count=3 --drop-blocks 1 -o b.gguf";
    sandbox.refuses_first(arguments, 3, "would-not-load");
}

#[test]
fn the_loader_says_what_is_still_wrong_with_a_model_that_it_refused_before() {
    let mut model = three_blocks();
    model.put("v.blk.0.attn_q.weight", &[8, 8]);
    model.put("mm.0.weight", &[8, 8]);
    let sandbox = holding(&model);
    sandbox.gguf("edit m.gguf --drop vision -o out.gguf").ok().never_says("warning");
    assert_is(&sandbox, "out.gguf", &three_blocks());

    model.unset("llama.attention.layer_norm_rms_epsilon");
    sandbox.write("m.gguf", model.bytes());
    let run = sandbox.gguf("edit m.gguf --drop vision -o out.gguf -f").ok();
    run.says("will still refuse").says("layer_norm_rms_epsilon");

    model = three_blocks();
    ["v.a", "v.b", "x"].into_iter().for_each(|name| model.put(name, &[8]));
    sandbox.write("m.gguf", model.bytes());
    sandbox.gguf("edit m.gguf --drop vision --in-place").ok().says("does not use");
}
