//! `--take`, from a donor on the disk.

use super::*;
use crate::support::assert_mentions;
use crate::support::llama::{TOKENS, tensor, texts};

fn with_taken(mut model: Model, donor: &Model, names: &[&str]) -> Model {
    for name in names {
        *tensor_of(&mut model, name) = tensor_of(&mut donor.clone(), name).clone();
    }
    model
}

#[test]
fn a_tensor_is_replaced_with_its_type_from_a_donor_of_any_form() {
    let (sandbox, donor) = (holding(&three_blocks()), as_halves(&three_blocks()));
    let bytes = Model { version: 2, ..donor.clone() }.aligned(64).bytes();
    sandbox.add_shards(&files(&donor.split(&[2, 14, 14])));
    sandbox.write("old.gguf", &bytes);
    sandbox.write("parts/d.gguf.part1of2", &bytes[..30_000]);
    sandbox.write("parts/d.gguf.part2of2", &bytes[30_000..]);
    let names = ["output.weight", "blk.2.ffn_up.weight"];
    let expected = with_taken(three_blocks(), &donor, &names);
    let before = sandbox.state();
    for from in ["set", "set/m-00002-of-00003.gguf", "old.gguf", "parts"] {
        let changes = format!("--take {} --take 2.ffn_up --from {from}", names[0]);
        let run = sandbox.gguf(&format!("edit m.gguf {changes} -o out/ --write-checksum")).ok();
        run.says("replaced 2 tensors").says("F32 -> F16").says("SHA-256 was not checked");
        assert_is(&sandbox, "out/m.gguf", &expected);
        sandbox.shell("cd out && sha256sum -c m.gguf.sha256 && rm -r ../out").ok();
    }
    assert_eq!(sandbox.state(), before);
}

#[test]
fn numbers_mean_the_blocks_from_before_a_drop() {
    let (sandbox, donor) = (holding(&three_blocks()), as_halves(&three_blocks()));
    sandbox.write("donor.gguf", donor.bytes());
    sandbox.gguf("edit m.gguf --drop-blocks 1 --take ffn_up --from donor.gguf -o out.gguf").ok();
    let mut expected = three_blocks().with_key("llama.block_count", 2);
    expected = with_taken(expected, &donor, &["blk.0.ffn_up.weight", "blk.2.ffn_up.weight"]);
    expected.remove_tensors("blk.1.");
    rename_tensors(&mut expected, "blk.2.", "blk.1.");
    assert_is(&sandbox, "out.gguf", &expected);
}

#[test]
fn a_whole_new_block_is_grafted_onto_the_last_shard() {
    let (sandbox, mut short) = (Sandbox::new(), three_blocks().with_key("llama.block_count", 2));
    short.remove_tensors("blk.2.");
    sandbox.add_shards(&files(&short.split(&[10, 11])));
    sandbox.write("donor.gguf", three_blocks().bytes());
    let json = sandbox.gguf("edit set --take blk.2. --from donor.gguf -o out/ --json").ok().json();
    assert_eq!(
        json["tensors"][0],
        serde_json::json!({"old": null, "new": "blk.2.attn_norm.weight"})
    );
    assert_set_is(&sandbox, "out", &three_blocks().split(&[10, 20]));
    let stream = sandbox.gguf("merge set --take blk.2. --from donor.gguf -o -").ok();
    assert!(stream.0.stdout == three_blocks().bytes());
    sandbox.refuses_first("edit set --take blk.2.ffn --from donor.gguf -o x/", 3, "would-not-load");
}

#[test]
fn the_scale_of_a_weight_comes_and_goes_with_it() {
    let plain = Model::new(vec![tensor("a.weight", &[8]), tensor("b.weight", &[8])]);
    let mut scaled = as_halves(&plain);
    scaled.put("a.scale", &[1]);
    let sandbox = holding(&plain);
    sandbox.write("scaled.gguf", scaled.bytes());
    sandbox.gguf("edit m.gguf --take a.weight --from scaled.gguf -o a.gguf").ok();
    assert_is(&sandbox, "a.gguf", &with_taken(scaled, &plain, &["b.weight"]));
    sandbox.gguf("edit a.gguf --take a.weight --from m.gguf -o b.gguf").ok();
    assert_is(&sandbox, "b.gguf", &plain);
    sandbox.gguf("edit a.gguf --drop a.weight -o c.gguf").ok().says("a.scale");
}

#[test]
fn a_donor_that_does_not_fit_or_would_be_harmed_is_refused() {
    let model = Model::new(vec![tensor("a.weight", &[256, 128]), tensor("b.weight", &[256, 128])]);
    let sandbox = holding(&model);
    sandbox.write("donor.gguf", as_halves(&model).bytes());
    sandbox.write("shape.gguf", Model::new(vec![tensor("a.weight", &[128, 256])]).bytes());
    sandbox.write("big.gguf", Model { big_endian: true, ..model.clone() }.bytes());
    sandbox.write("short.gguf", &model.bytes()[..9000]);
    sandbox.symlink("link.gguf", "m.gguf");
    for (arguments, status, code, text) in [
        ("shape.gguf -o x.gguf", 3, "would-not-load", "[128, 256] there"),
        ("big.gguf -o x.gguf", 2, "usage", "byte order"),
        ("short.gguf -o x.gguf", 1, "truncated", "to take tensors from"),
        ("absent.gguf -o x.gguf", 3, "no-such-path", "absent.gguf"),
        ("donor.gguf -o donor.gguf --force", 2, "output-is-input", "donor.gguf"),
        ("link.gguf --in-place", 2, "usage", "the model itself"),
    ] {
        let arguments = format!("edit m.gguf --take a.weight --from {arguments}");
        assert_mentions(&sandbox.refuses_first(&arguments, status, code), text);
    }
    sandbox.gguf("edit m.gguf --take a.weight -o x.gguf").exits(2).says("--from");
    sandbox.gguf("merge m.gguf --take a.weight --from donor.gguf -o -").exits(2).says("stream");

    let mut damaged = model.clone();
    damaged.tensors[0].data[50_000..].fill(0);
    sandbox.write("damaged.gguf", damaged.bytes());
    for how in ["-o x.gguf", "--in-place"] {
        let arguments = format!("edit m.gguf --take a.weight --from damaged.gguf {how}");
        sandbox.refuses(&arguments, 1, "zero-run");
    }
    sandbox.gguf("edit m.gguf --take b.weight --from damaged.gguf -o x.gguf").ok();
}

#[test]
fn a_run_that_deletes_its_inputs_leaves_the_donor() {
    let donor = as_halves(&three_blocks());
    let expected = with_taken(three_blocks(), &donor, &["output.weight"]);
    for how in ["--delete-splits", "--in-place"] {
        let sandbox = Sandbox::new();
        sandbox.add_shards(&files(&three_blocks().split(&[10, 10, 10])));
        sandbox.write("donor.gguf", donor.bytes());
        sandbox.gguf(&format!("merge set --take output.weight --from donor.gguf {how}")).ok();
        assert_is(&sandbox, "m.gguf", &expected);
        assert_is(&sandbox, "donor.gguf", &donor);
        assert_eq!(sandbox.files().replace(" m.gguf.origin", ""), "donor.gguf m.gguf");
    }
}

#[test]
fn what_follows_a_tensor_in_the_donor_is_not_taken() {
    let (sandbox, donor) = (holding(&Model::of(3)), as_halves(&Model::of(3)));
    let mut with_gap = donor.clone();
    with_gap.tensors[0].data.extend([7; 200]);
    sandbox.write("donor.gguf", with_gap.bytes());
    sandbox.gguf("edit m.gguf --take t0 --from donor.gguf -o out.gguf").ok();
    assert_is(&sandbox, "out.gguf", &with_taken(Model::of(3), &donor, &["t0"]));
}

#[test]
fn a_take_into_a_dropped_block_is_not_ignored() {
    let sandbox = holding(&three_blocks());
    sandbox.write("donor.gguf", three_blocks().bytes());
    let arguments = "edit m.gguf --drop-blocks 1 --take blk.1.* --from donor.gguf -o out.gguf";
    assert_mentions(&sandbox.refuses_first(arguments, 2, "usage"), "its block is dropped");
}

#[test]
fn a_donor_without_the_named_tensor_gives_no_other_in_its_place() {
    let (sandbox, mut tied) = (holding(&three_blocks()), three_blocks());
    tied.tensors.retain(|tensor| tensor.name != b"output.weight");
    sandbox.write("tied.gguf", tied.bytes());
    sandbox.refuses_first(
        "edit m.gguf --take output.weight --from tied.gguf --in-place",
        2,
        "usage",
    );
    sandbox.refuses_first("edit tied.gguf --drop output.weight --in-place", 2, "usage");
    let arguments = "edit m.gguf --take attn_output.weight --from tied.gguf -o x.gguf";
    sandbox.gguf(arguments).ok().says("replaced 3 tensors");
}

#[test]
fn a_donor_of_another_model_is_noticed_although_the_shapes_fit() {
    let sandbox = holding(&three_blocks());
    let tokens = Vec::from_iter((0..TOKENS).map(|id| format!("t{id}")));
    let tokens = texts(&Vec::from_iter(tokens.iter().map(String::as_str)));
    let other = three_blocks().with_architecture("qwen2").with_key("tokenizer.ggml.tokens", tokens);
    sandbox.write("other.gguf", other.bytes());
    let arguments = "edit m.gguf --take output.weight --from other.gguf -o x.gguf";
    assert_mentions(&sandbox.refuses_first(arguments, 3, "would-not-load"), "has other tokens");
    let run = sandbox.gguf("edit m.gguf --take attn_output --from other.gguf -o x.gguf");
    run.ok().says("has the architecture qwen2");
}
