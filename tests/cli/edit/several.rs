//! One edit of several models.

use serde_json::{Value as Json, json};

use super::{template, value_of};
use crate::support::llama::{llama, tensor};
use crate::support::model::{Model, files};
use crate::support::{Sandbox, findings, fixture};

const KEY: &str = "tokenizer.chat_template";
pub const MODELS: [&str; 3] = ["r/Q2.gguf", "r/Q4.gguf", "r/set/m-00001-of-00002.gguf"];

fn other_file(architecture: &str, kind: &str) -> Vec<u8> {
    let model = Model::new(vec![tensor("x.weight", &[32, 2])]);
    model.with_key("general.architecture", architecture).with_key("general.type", kind).bytes()
}

/// The folder `r` has [`MODELS`], their companions and a README. `t.jinja` is beside it.
pub fn repository() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(MODELS[0], llama().bytes());
    sandbox.write(MODELS[1], llama().with_key("quantize.imatrix.file", "/home/me/i").bytes());
    sandbox.add_shards(&files(&llama().split(&[10, 20])));
    sandbox.rename("set", "r/set");
    sandbox.write("r/mmproj.gguf", other_file("clip", "mmproj"));
    sandbox.write("r/imatrix.gguf", other_file("none", "imatrix"));
    sandbox.write("r/lora.gguf", other_file("llama", "adapter"));
    sandbox.write("r/README.md", "A model.\n");
    sandbox.write("t.jinja", template(5000));
    sandbox
}

#[test]
fn a_tree_is_edited_and_undone_and_the_change_is_said_once() {
    let sandbox = repository();
    let (before, edit) = (sandbox.state(), "edit -r r --chat-template t.jinja --token bos=<s>");
    sandbox.gguf(&format!("{edit} -n")).ok().says("3 models would be changed");
    assert_eq!(sandbox.state(), before);
    let run =
        sandbox.gguf(edit).ok().says("edited 3 models").says("to undo: gguf edit -r r --undo");
    let run = run.says("skipped r/mmproj.gguf: it is a multimodal projector");
    assert_eq!(run.stdout().matches(KEY).count(), 1);
    for model in MODELS {
        assert_eq!(value_of(&sandbox, model, KEY), template(5000));
    }
    assert_eq!(sandbox.files().matches(".undo").count(), 3);

    let edited = sandbox.state();
    sandbox.gguf(edit).ok().says("3 models have these values already");
    assert_eq!(sandbox.state(), edited);
    sandbox.gguf("edit -r r --undo").ok().says("undid the edits of 3 models");
    assert_eq!(sandbox.state(), before);
}

#[test]
fn shards_links_and_repeats_count_as_one_model() {
    let sandbox = repository();
    let one = sandbox.shell("$GGUF edit r/set/*.gguf --set general.name=a --json").ok().json();
    assert_eq!((&one["changed"], &one["models"]), (&json!([MODELS[2]]), &Json::Null));
    sandbox.symlink("r/A.gguf", "Q4.gguf");
    let command = "$GGUF edit r/[AQ]*.gguf ./r/Q2.gguf r/set/* --set general.name=b --json";
    let all = sandbox.shell(command).ok().json();
    assert_eq!(all["changed"], json!([MODELS[1], MODELS[0], MODELS[2]]));
    assert_eq!(all["models"][2]["changes"][0]["old"], "a");
    sandbox.gguf("edit r --set general.name=c").ok().says("r/set/ was not edited");
}

#[test]
fn every_refusal_comes_at_once_and_nothing_is_written() {
    let sandbox = repository();
    let model = llama().bytes();
    for name in ["linked", "open", "linked2"] {
        sandbox.write(format!("r/{name}.gguf"), &model);
    }
    sandbox.write("r/short.gguf", &model[..model.len() - 500]);
    sandbox.write("r/bare.gguf", Model::of(2).with_key(KEY, "{{ 1 }}").bytes());
    let unfinished = fixture("edit-v1/unfinished");
    sandbox.shell(&format!("ln r/linked*.gguf . && cp '{}'/* r", unfinished.display())).ok();
    let _open = std::fs::File::open(sandbox.path("r/open.gguf")).unwrap();
    let json = sandbox.refuses_first("edit -r r --token bos=<s>", 3, "not-editable");
    let expected = [
        ("usage", "r/bare.gguf"),
        ("not-editable", "r/linked.gguf"),
        ("in-use", "r/open.gguf"),
        ("truncated", "r/short.gguf"),
        ("job-conflict", "r/tiny.gguf.edit-journal"),
    ];
    assert_eq!(findings(&json)[..5], expected);
    let run = sandbox.gguf("edit -r r --token bos=<s>").exits(3);
    run.says("  r/linked2.gguf\n").says("nothing was changed");
    sandbox.refuses_first("edit r/Q2.gguf r/Q4.gguf r/Q5.gguf --token bos=<s>", 3, "no-such-path");
}

#[test]
fn a_finding_that_all_models_share_is_shown_once() {
    let sandbox = repository();
    let run = sandbox.gguf("edit -r r --token eos=nothing").exits(2).says("true of 2 other models");
    assert_eq!(run.stderr().matches("error: ").count(), 1);
    let run = sandbox.gguf("edit -r r --chat-template no.jinja").exits(3);
    assert_eq!(run.stderr().matches("error: ").count(), 1);
    let run = sandbox.gguf("edit -r r --set llama.block_count=4").ok();
    assert_eq!(run.stderr().matches("has no tensors for blk.3").count(), 1, "{}", run.stderr());
}

#[test]
fn a_companion_gets_only_the_changes_that_apply_to_it() {
    let sandbox = repository();
    let changes = "--set general.license=mit --set my.note:u8=1 --set llama.context_length:u32=9 \
                   --set llama.block_count=3 --set tokenizer.chat_template:string=@t.jinja";
    sandbox.gguf(&format!("edit -r r {changes} --set general.architecture=llama")).ok();
    for file in ["r/mmproj.gguf", "r/imatrix.gguf", "r/lora.gguf"] {
        let json = sandbox.gguf(&format!("inspect {file} --json")).ok().json();
        let mut keys = Vec::from_iter(json["metadata"].as_object().unwrap().keys());
        keys.retain(|key| !key.ends_with("padding"));
        keys.sort();
        assert_eq!(keys, ["general.architecture", "general.license", "general.type", "my.note"]);
    }
    assert_eq!(value_of(&sandbox, "r/mmproj.gguf", "general.architecture"), "clip");
    sandbox.refuses_first("edit r/mmproj.gguf r/lora.gguf --chat-template t.jinja", 2, "usage");
}

#[test]
fn a_companion_keeps_the_keys_that_say_what_it_is() {
    let sandbox = repository();
    sandbox.gguf("edit r --set general.tag:u8=1").ok();
    for removal in ["general.type", "general.t*", "general.t*"] {
        sandbox.gguf(&format!("edit r --remove {removal}")).ok().says("r/mmproj.gguf: it is a");
        assert_eq!(value_of(&sandbox, "r/mmproj.gguf", "general.type"), "mmproj");
    }
    assert_eq!(value_of(&sandbox, "r/mmproj.gguf", "general.tag"), Json::Null);
}

#[test]
fn a_file_without_tokens_gets_no_template() {
    let sandbox = repository();
    sandbox.write("r/bare.gguf", Model::of(1).bytes());
    sandbox.write("r/whisper.gguf", other_file("whisper", "model"));
    let run = sandbox.gguf("edit r --chat-template t.jinja --token bos=<s>").ok();
    run.says("edited 2 models").says("skipped r/bare.gguf").says("skipped r/whisper.gguf");
}

#[test]
fn a_removal_must_fit_some_model() {
    let sandbox = repository();
    sandbox.refuses_first("edit -r r --remove quantise.*", 2, "usage");
    for changed in [json!([MODELS[1]]), json!([])] {
        assert_eq!(
            sandbox.gguf("edit -r r --remove quantize.* --json").ok().json()["changed"],
            changed
        );
    }
}

#[test]
fn a_pipe_serves_every_model() {
    for (change, key) in [("--chat-template ", KEY), ("--set general.name=@", "general.name")] {
        let sandbox = repository();
        sandbox.shell(&format!("cat t.jinja | $GGUF edit -r r {change}/dev/stdin")).ok();
        for model in MODELS {
            assert_eq!(value_of(&sandbox, model, key), template(5000));
        }
    }
}

#[test]
fn one_output_is_refused_for_several_models() {
    let sandbox = repository();
    sandbox.refuses_first("edit r --set general.name=x -o out/", 2, "ambiguous-model");
    sandbox.refuses_first("edit -r r --set general.name=x -o out/", 2, "usage");
}

#[test]
fn the_same_command_finishes_an_interrupted_model_and_the_rest() {
    let sandbox = repository();
    sandbox.shell(&format!("cp '{}'/* r", fixture("edit-v1/unfinished").display())).ok();
    sandbox.gguf("edit r/Q2.gguf --set general.name=mine").ok();
    let json = sandbox.gguf("edit -r r --set general.name=mine --json").ok().json();
    assert!(
        !json["changed"].to_string().contains("Q2") && json["findings"] == json!([]),
        "{json:#}"
    );
    for model in MODELS.into_iter().chain(["r/tiny.gguf"]) {
        assert_eq!(value_of(&sandbox, model, "general.name"), "mine");
    }
}

#[test]
fn a_list_is_renewed_for_all_models_and_an_undo_gives_it_back() {
    let sandbox = repository();
    sandbox.shell("cd r && sha256sum Q2.gguf > Q2.sha256 && $GGUF hash -ra . > SHA256SUMS").ok();
    let before = sandbox.state();
    sandbox.gguf("edit -r r --chat-template t.jinja --write-checksum").ok().says("in 2 lists");
    sandbox.shell("cd r && sha256sum -c SHA256SUMS Q2.sha256").ok();
    sandbox.gguf("edit -r r --undo").ok();
    assert_eq!(sandbox.state(), before);
}

#[test]
#[cfg(feature = "network")]
fn a_server_is_asked_as_often_for_all_models_as_for_one() {
    let (mut sandbox, hub) = (repository(), crate::support::hub::Hub::start());
    sandbox.write("hub/chat_template.jinja", template(700));
    hub.publish(&sandbox.path("hub"));
    sandbox.set_env("HF_ENDPOINT", &hub.url);
    let requests = [MODELS[0], "-r r"].map(|models| {
        hub.play(|_| None);
        sandbox.gguf(&format!("edit {models} --chat-template hf://user/repo")).ok();
        hub.state().requests.len()
    });
    assert_eq!(requests[0], requests[1]);
    assert_eq!(value_of(&sandbox, MODELS[2], KEY), template(700));
}
