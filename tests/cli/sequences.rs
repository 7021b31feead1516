//! One verb after another.

use serde_json::json;

use crate::support::llama::llama;
use crate::support::model::{Model, Tensor, files};
use crate::support::{SHARDS, Sandbox, assert_mentions, fixture};

/// Four tensors of 8 KiB, with weights that depend on the seed.
fn model(seed: u8, template: &str) -> Model {
    let tensor = |number: u8| {
        let values = Vec::from_iter((0..2048).map(|at| f32::from(seed + number) + at as f32 / 7.0));
        Tensor::of_values(&format!("t{number}"), &values)
    };
    Model::new((0..4).map(tensor).collect())
        .with_key("general.name", "m")
        .with_key("general.license", "mit")
        .with_key("tokenizer.chat_template", template)
}

/// Puts the model into a folder as two shards, with their checksums.
fn publish(sandbox: &Sandbox, folder: &str, model: &Model) {
    for (number, shard) in (1..).zip(files(&model.split(&[2, 2]))) {
        sandbox.write(format!("{folder}/m-0000{number}-of-00002.gguf"), shard);
    }
    sandbox.shell(&format!("cd {folder} && sha256sum *.gguf >SHA256SUMS")).ok();
}

fn value(sandbox: &Sandbox, model: &str, key: &str) -> String {
    sandbox.gguf(&format!("inspect {model} --get {key}")).ok().stdout().trim().into()
}

#[test]
fn edits_survive_every_verb_and_then_an_update() {
    const CHANGES: &str = "--set general.name=mine --remove general.license";
    for steps in [
        format!("edit set {CHANGES} && $GGUF merge set -o out/ --delete-splits"),
        format!("edit set {CHANGES} && $GGUF split set --shards 3 -o out/ --in-place"),
        format!("merge set {CHANGES} -o out/"),
        format!("split set {CHANGES} --shards 2 -o out/"),
        format!("edit set {CHANGES} -o out/"),
        "edit set --remove general.license && $GGUF merge set --set general.name=mine -o out/"
            .into(),
    ] {
        let sandbox = Sandbox::new();
        publish(&sandbox, "set", &model(1, "old"));
        publish(&sandbox, "new", &model(1, "a new template, which is longer than the old one"));
        sandbox.shell(&format!("$GGUF {steps}")).ok();
        let json = sandbox.gguf("update out --from new --json").ok().json();
        assert_eq!(json["kept_edits"].as_array().unwrap().len(), 2, "{steps}: {json:#}");
        assert_eq!(value(&sandbox, "out", "general.name"), "mine");
        assert!(value(&sandbox, "out", "tokenizer.chat_template").contains("new"));
        sandbox.gguf("inspect out --get general.license").exits(1);
        sandbox.gguf("edit out --undo").ok();
        sandbox.gguf("diff out new --data").ok();
    }
}

#[test]
fn keys_that_another_program_has_changed_in_a_merged_file_can_be_brought_back() {
    let sandbox = Sandbox::new();
    publish(&sandbox, "new", &model(1, "new"));
    sandbox.write("m.gguf", model(1, "old").with_key("general.name", "mine").bytes());
    sandbox.gguf("update m.gguf --from new").ok().says("gguf update m.gguf --undo");
    assert_eq!(value(&sandbox, "m.gguf", "general.name"), "m");
    sandbox.gguf("update m.gguf --undo").ok();
    assert!(sandbox.read("m.gguf") == model(1, "old").with_key("general.name", "mine").bytes());

    sandbox.gguf("split m.gguf --shards 3 -o three/").ok();
    let before = sandbox.state();
    sandbox.gguf("update three --from new").ok();
    sandbox.gguf("update three --undo").ok();
    assert_eq!(sandbox.state(), before);
}

#[test]
fn the_undo_file_of_another_fine_tune_is_refused() {
    let sandbox = Sandbox::new();
    let mut other = model(1, "b");
    other.tensors[2] = model(9, "").tensors.swap_remove(2);
    sandbox.write("a.gguf", model(1, "a").bytes());
    sandbox.write("b.gguf", other.bytes());
    for name in ["a.gguf", "b.gguf"] {
        sandbox.gguf(&format!("edit {name} --set tokenizer.chat_template=c")).ok();
    }
    sandbox.rename("b.gguf", "a.gguf");
    publish(&sandbox, "new", &model(1, "d"));
    for command in
        ["edit a.gguf --undo", "edit a.gguf --set general.name=x", "update a.gguf --from new"]
    {
        sandbox.refuses_first(command, 1, "models-differ");
    }
}

#[test]
fn a_fine_tune_of_one_tensor_in_many_is_told_from_its_base() {
    let tensors = (0..200).map(|number| Tensor::floats(&format!("t{number}"), 2048));
    let base = Model::new(tensors.collect()).with_key("general.name", "base");
    for tuned in [7, 100, 198] {
        let (sandbox, mut other) = (Sandbox::new(), base.clone().with_key("general.name", "tune"));
        other.tensors[tuned].data.iter_mut().step_by(4).for_each(|byte| *byte ^= 1);
        sandbox.write("a.gguf", base.bytes());
        sandbox.write("b.gguf", other.bytes());
        sandbox.shell("for m in a b; do $GGUF edit $m.gguf --set general.name=same; done").ok();
        sandbox.rename("b.gguf", "a.gguf");
        sandbox.refuses("edit a.gguf --undo", 1, "models-differ");
        sandbox.refuses("split a.gguf --delete-input", 1, "models-differ");
    }
}

#[test]
fn an_undo_file_follows_its_model_through_a_split_and_back() {
    for is_left_behind in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.write("m.gguf", model(1, "old").bytes());
        sandbox.gguf(&format!("edit m.gguf --set general.name={}", "x".repeat(100))).ok();
        let undo = sandbox.read("m.gguf.undo");
        sandbox.gguf("split m.gguf --shards 2 -o set/ --delete-input").ok();
        sandbox.gguf("merge set -o m.gguf --delete-splits").ok();
        assert_eq!(sandbox.files(), "m.gguf m.gguf.undo");
        // An earlier release left the first undo file where it was.
        if is_left_behind {
            sandbox.write("m.gguf.undo", undo);
        }
        sandbox.gguf("edit m.gguf --set general.license=none").ok();
        sandbox.gguf("edit m.gguf --undo").ok();
        assert!(sandbox.read("m.gguf") == model(1, "old").bytes());
    }
}

#[test]
fn the_undo_file_of_a_replaced_output_is_kept_under_another_name() {
    let sandbox = Sandbox::new();
    publish(&sandbox, "set", &model(2, "other"));
    sandbox.write("m.gguf", model(1, "old").bytes());
    sandbox.gguf("edit m.gguf --set general.name=x").ok();
    let undo = sandbox.read("m.gguf.undo");
    sandbox.gguf("merge set -o m.gguf --force").ok().says("m.gguf.2.undo");
    assert!(sandbox.read("m.gguf.2.undo") == undo);
    sandbox.gguf("edit m.gguf --set general.name=y").ok();
}

#[test]
fn an_undo_after_a_new_download_says_what_it_has_found() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model(1, "old").bytes());
    sandbox.gguf("edit m.gguf --set general.name=x").ok();
    sandbox.write("m.gguf", model(1, "old").bytes());
    sandbox.gguf("edit m.gguf --undo").ok().says("original header already").never_says("not exist");
}

#[test]
fn a_shard_that_was_split_with_changes_gets_its_own_header_back() {
    let sandbox = Sandbox::new();
    publish(&sandbox, "set", &model(1, "old"));
    sandbox
        .gguf(&format!("split set --shards 4 --set general.name={} -o out/", "x".repeat(99)))
        .ok();
    let (good, first) = (sandbox.state(), "out/m-00001-of-00004.gguf");
    sandbox.edit(first, |bytes| bytes[..64].fill(0));
    sandbox.gguf("repair out --from set").ok();
    assert_eq!(sandbox.state(), good);

    // Without the undo file the changes are lost, but the advice must not go in a circle.
    sandbox.remove(&format!("{first}.undo"));
    sandbox.edit(first, |bytes| bytes[..64].fill(0));
    sandbox
        .gguf("repair out --from set")
        .exits(1)
        .says("move its first file away")
        .never_says("gguf update");
    sandbox.rename(first, "damaged");
    sandbox.gguf("repair out --from set").ok();
    sandbox.gguf("diff out set --data").ok();
}

#[test]
fn the_input_of_an_unfinished_copy_is_neither_edited_nor_deleted() {
    let sandbox = Sandbox::with_set();
    sandbox.interrupt_copy("--delete-splits", 1);
    for command in [
        "edit set --set general.name=x",
        "split set -o other --delete-input",
        "merge set -o b --in-place",
    ] {
        assert_mentions(&sandbox.refuses_first(command, 3, "job-conflict"), "to finish:");
    }
}

#[test]
fn the_only_copy_of_a_model_that_loads_is_not_made_into_one_that_does_not() {
    let sandbox = Sandbox::new();
    sandbox.add_shards(&files(&llama().split(&[3, llama().tensors.len() - 3])));
    let merge = "merge set --remove llama.block_count -o out/";
    for flag in ["--delete-splits", "--in-place"] {
        let json = sandbox.refuses_first(&format!("{merge} {flag}"), 3, "would-not-load");
        assert_mentions(&json, "--allow-unloadable");
    }
    sandbox.gguf(&format!("{merge} -n")).ok().says("warning");
    sandbox.gguf(&format!("{merge} --delete-splits --allow-unloadable")).ok();
}

#[test]
fn the_printed_command_has_no_text_from_the_record() {
    let sandbox = Sandbox::new();
    let (sample, journal) = (fixture("edit-v1/unfinished"), "tiny.gguf.edit-journal");
    sandbox.shell(&format!("cp '{}'/* .", sample.display())).ok();
    sandbox.edit(journal, |bytes| {
        let at = bytes.windows(23).position(|text| text == b"--set general.name=mine").unwrap();
        bytes[at..at + 23].copy_from_slice(b"; touch $HOME/was-run #");
        let end = bytes.len() - 16;
        let digest = twox_hash::XxHash3_128::oneshot(&bytes[..end]);
        bytes[end..].copy_from_slice(&digest.to_le_bytes());
    });
    sandbox.gguf("verify . -v").exits(1).says("tiny.gguf --resume").never_says("touch");
    let json = sandbox.gguf("edit tiny.gguf --resume --json").ok().json();
    assert_eq!(json["changed"], json!(["tiny.gguf"]));
    assert_eq!(value(&sandbox, "tiny.gguf", "general.name"), "mine");
    sandbox.gguf("edit tiny.gguf --resume").ok().says("no unfinished edit");
}

#[test]
#[ignore = "needs strace"]
fn a_set_with_the_same_names_does_not_take_over_a_merge_that_was_deleting() {
    let sandbox = Sandbox::with_set();
    sandbox.gguf(&format!("edit set -o other/ --set general.name={}", "x".repeat(99))).ok();
    let kill = "strace -f -o /dev/null -e inject=unlink:signal=KILL:when=4";
    sandbox.shell(&format!("! {kill} $GGUF merge set -o out.gguf --delete-splits")).ok();
    assert!(SHARDS.iter().all(|shard| !sandbox.exists(shard)));
    sandbox.refuses_first("merge other -o out.gguf --force", 3, "job-conflict");
    sandbox.gguf(&format!("merge {} -o out.gguf --delete-splits", SHARDS[0])).ok();
    assert!(!sandbox.exists("out.gguf.journal"));
}
