//! `--rename` in a new model, and the keys that list names of tensors.

use super::*;
use crate::support::assert_mentions;
use crate::support::llama::texts;
use crate::support::model::Value;

#[test]
fn tensors_and_keys_keep_their_places_under_new_names() {
    let mut misnamed = three_blocks().with_architecture("lama");
    rename_tensors(&mut misnamed, "attn_output", "attn_out");
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&misnamed.split(&[10, 10, 10])));
    let changes = "--rename lama.*=llama.* --set general.architecture=llama \
                   --rename *.attn_out.*=*.attn_output.*";
    let run = sandbox.gguf(&format!("merge set {changes} -o a.gguf")).ok();
    run.says("renamed 3 tensors").says("renamed to llama.block_count");
    assert_is(&sandbox, "a.gguf", &three_blocks());
    sandbox.gguf(&format!("edit set {changes} -o b/")).ok();
    assert_set_is(&sandbox, "b", &three_blocks().split(&[10, 10, 10]));
    sandbox.gguf(&format!("merge set {changes} --drop-blocks 1 -o c.gguf")).ok();
    sandbox.write("expected.gguf", without_middle_block().bytes());
    sandbox.gguf("diff c.gguf expected.gguf --data").ok();
}

#[test]
fn a_name_is_free_once_its_holder_is_renamed_or_dropped() {
    let model = Model::of(2).with_key("a", 1).with_key("b", 2);
    let sandbox = holding(&model);
    for (rename, text) in [
        ("t0=t1", "two tensors with the name 't1'"),
        ("a=b", "two keys with the name 'b'"),
        ("a=split.no", "cannot be changed"),
        ("t*=u", "as many *"),
        ("t0=", "lacks a name"),
        ("t=u", "no tensor or key"),
    ] {
        let arguments = format!("edit m.gguf --rename {rename} -o x.gguf --allow-unloadable");
        assert_mentions(&sandbox.refuses_first(&arguments, 2, "usage"), text);
    }
    let swaps = "--rename t0=t1 --rename t1=t0 --rename a=b --rename b=a";
    sandbox.gguf(&format!("edit m.gguf {swaps} -o x.gguf")).ok();
    let mut expected = model.clone().with_key("a", 2).with_key("b", 1);
    (expected.tensors[0].name, expected.tensors[1].name) = ("t1".into(), "t0".into());
    assert_is(&sandbox, "x.gguf", &expected);

    sandbox.gguf("edit m.gguf --rename t0=t1 --drop t1 --rename a=b --remove b -o y.gguf").ok();
    expected = model.with_key("b", 1);
    expected.unset("a");
    expected.tensors.truncate(1);
    expected.tensors[0].name = "t1".into();
    assert_is(&sandbox, "y.gguf", &expected);
}

#[test]
fn a_prefix_for_every_tensor_leaves_the_keys_alone() {
    let mut model = Model::of(2);
    let sandbox = holding(&model);
    sandbox.gguf("edit m.gguf --rename *=model.* -o x.gguf").ok();
    rename_tensors(&mut model, "t", "model.t");
    assert_is(&sandbox, "x.gguf", &model);
}

#[test]
fn a_rename_that_llama_cpp_would_refuse_needs_the_flag() {
    let sandbox = holding(&three_blocks());
    for rename in ["output.weight=lm_head.weight", "llama.block_count=llama.layers"] {
        let arguments = format!("edit m.gguf --rename {rename} -o x.gguf --force");
        sandbox.refuses_first(&arguments, 3, "would-not-load");
        sandbox.gguf(&format!("{arguments} --allow-unloadable")).ok().says("warning");
    }
}

fn with_extras(model: Model, extras: &[(&str, u64)]) -> Model {
    let (names, flags): (Vec<_>, Vec<_>) =
        extras.iter().map(|&(name, flag)| (name, Value::Number(7, flag))).unzip();
    model
        .with_key("general.tensor_extra.name", texts(&names))
        .with_key("general.tensor_extra.prec_a4", Value::Array(7, flags))
}

#[test]
fn a_list_of_names_follows_with_its_values() {
    let [first, second, third] = [0, 1, 2].map(|block| format!("blk.{block}.ffn_up.weight"));
    let sandbox = holding(&with_extras(three_blocks(), &[(&first, 1), (&second, 1), (&third, 0)]));
    sandbox.gguf("edit m.gguf --drop-blocks 1 -o a.gguf").ok();
    assert_is(
        &sandbox,
        "a.gguf",
        &with_extras(without_middle_block(), &[(&first, 1), (&second, 0)]),
    );

    let (down, up) = ("blk.0.ffn_down.weight", "blk.1.ffn_up.weight");
    sandbox.write("donor.gguf", with_extras(three_blocks(), &[(down, 1), (up, 0)]).bytes());
    sandbox.gguf("edit m.gguf --take blk.[01].ffn_* --from donor.gguf -o b.gguf").ok();
    assert_is(&sandbox, "b.gguf", &with_extras(three_blocks(), &[(up, 0), (&third, 0), (down, 1)]));
}

#[test]
fn a_rotated_tensor_is_taken_only_from_a_model_with_the_same_rotation() {
    let rotated = |size: u32| {
        let model = Model::of(2).with_key("prism.hadamard.weight_names", texts(&["t0"]));
        model.with_key("prism.hadamard.block_size", size)
    };
    let sandbox = holding(&rotated(64));
    sandbox.write("same.gguf", rotated(64).bytes());
    sandbox.write("other.gguf", rotated(128).bytes());
    sandbox.gguf("edit m.gguf --take t0 --from same.gguf -o a.gguf").ok();
    sandbox.gguf("edit m.gguf --take t1 --from other.gguf -o b.gguf").ok();
    sandbox.refuses_first("edit m.gguf --take t0 --from other.gguf -o c.gguf", 3, "would-not-load");
}

#[test]
fn a_list_that_is_removed_stays_away_and_other_arrays_stay_whole() {
    let notes = texts(&["a", "b", "c"]);
    let plain = |model: Model| model.with_key("general.tensor_extra.notes", notes.clone());
    let extras = [("blk.0.ffn_up.weight", 1), ("blk.1.ffn_up.weight", 1)];
    let sandbox = holding(&with_extras(plain(three_blocks()), &extras));
    sandbox
        .gguf("edit m.gguf --drop-blocks 1 --remove general.tensor_extra.[np][ar]* -o a.gguf")
        .ok();
    assert_is(&sandbox, "a.gguf", &plain(without_middle_block()));
}
