//! `edit --finalize`.

use serde_json::json;

use super::several::{MODELS, repository};
use super::{value_of, with_llama};
use crate::support::{SHARDS, Sandbox, sha256, verdict};

const PASS: [&str; 0] = [];
const SOUND_TEMPLATE: &str = "{% for m in messages %}{{ m.content }}</s>{% endfor %}";

fn listed_repository() -> Sandbox {
    let sandbox = repository();
    sandbox.shell("cd r && $GGUF hash -r . --all-files > SHA256SUMS").ok();
    sandbox
}

#[test]
fn the_folder_ends_with_its_own_files_and_a_true_list() {
    let edit = "edit -r r --chat-template t.jinja";
    for is_one_command in [false, true] {
        let sandbox = listed_repository();
        sandbox.write("t.jinja", SOUND_TEMPLATE);
        let (files, mut command) = (sandbox.files(), format!("{edit} --finalize"));
        if !is_one_command {
            sandbox.gguf(edit).ok().says("gguf edit -r r --finalize");
            command = "edit -r r --finalize".into();
        }
        let before = sandbox.state();
        sandbox.gguf(&format!("{command} -n")).ok().says("would remove 3 undo files");
        assert_eq!(sandbox.state(), before);
        sandbox.gguf(&command).ok().says("the edits of 3 models are final").never_says("to undo");
        assert_eq!(sandbox.files(), files);
        sandbox.shell("cd r && sha256sum --strict -c SHA256SUMS").ok();
        let done = sandbox.state();
        sandbox.gguf(&command).ok().says("no edits to make final");
        assert_eq!(sandbox.state(), done);
    }
}

#[test]
fn damage_in_one_model_stops_all() {
    for file in [MODELS[1], "r/set/m-00002-of-00002.gguf"] {
        let sandbox = listed_repository();
        sandbox.corrupt(file);
        sandbox.refuses("edit -r r --set general.name=x --finalize", 1, "checksum-mismatch");
        sandbox.gguf("edit -r r --set general.name=x").ok();
        sandbox.refuses("edit -r r --finalize", 1, "checksum-mismatch");
    }
}

#[test]
fn a_change_that_breaks_the_model_is_not_made_final_in_one_step() {
    let (sandbox, _) = with_llama();
    sandbox.refuses_first("edit m.gguf --set llama.block_count=4 --finalize", 3, "would-not-load");
    sandbox.gguf("edit m.gguf --set llama.block_count=4").ok();
    sandbox.gguf("edit m.gguf --finalize").ok();
}

#[test]
fn a_change_that_harms_the_chat_is_not_made_final_in_one_step() {
    let sandbox = repository();
    sandbox.refuses_first("edit -r r --chat-template t.jinja --finalize", 3, "would-not-load");
    sandbox.gguf("edit -r r --chat-template t.jinja").ok().says("a chat may not work");
    sandbox.gguf("edit -r r --set general.name=x --finalize").ok();
}

#[test]
fn the_same_removals_finish_after_one_model_has_become_final() {
    let sandbox = repository();
    sandbox.gguf("edit r/Q2.gguf --set x.a:u8=1 --finalize").ok();
    let edit = "edit r --remove x.a --remove quantize.*";
    sandbox.shell(&format!("set -f; $GGUF {edit} && $GGUF edit r/Q2.gguf --finalize")).ok();
    sandbox.gguf(&format!("{edit} --finalize")).ok().says("warning: none of the models has");
    assert!(!sandbox.files().contains("undo"));
}

/// `a.gguf` has its checksums only in its origin record.
fn merged(flags: &str) -> Sandbox {
    let sandbox = Sandbox::with_set();
    let merge = format!("$GGUF merge set -o a.gguf {flags}");
    sandbox.shell(&format!("sha256sum set/* > set/SHA256SUMS && {merge} && rm -r set")).ok();
    sandbox
}

#[test]
fn an_origin_record_under_another_name_stays() {
    for (flags, change) in [("", "--set general.name=x"), ("--set general.name=x", "")] {
        let sandbox = merged(flags);
        sandbox.shell("cp a.gguf b.gguf; mv a.gguf c.gguf; mv a.gguf.undo c.gguf.undo");
        let json =
            sandbox.shell(&format!("$GGUF edit c.gguf --finalize --json {change}")).ok().json();
        assert_eq!(json["other_own_files"], json!(["a.gguf.origin"]));
        assert_eq!(verdict(&sandbox, "c.gguf"), PASS);
        assert_eq!(verdict(&sandbox, "b.gguf --require-checksums"), PASS);
    }
}

#[test]
fn a_damaged_origin_record_is_not_passed_over() {
    let sandbox = merged("");
    sandbox.edit("a.gguf.origin", |bytes| bytes.truncate(bytes.len() - 9));
    sandbox.refuses_first("edit a.gguf --set general.name=x --finalize", 1, "bad-checksum-list");
    sandbox.refuses("edit a.gguf --write-checksum", 1, "bad-checksum-list");
    sandbox.remove("a.gguf.origin");
    sandbox.write("SHA256SUMS", format!("{}  other.gguf\n", sha256(b"")));
    sandbox.gguf("edit a.gguf --set general.name=x --finalize").ok();
}

#[test]
fn a_list_that_may_not_be_read_is_not_passed_over() {
    let (sandbox, _) = with_llama();
    let script = "sha256sum m.gguf > SHA256SUMS; chmod 0 SHA256SUMS; cp $GGUF gguf
        chmod 777 .; chmod 666 m.gguf
        [ $(id -u) = 0 ] && user='setpriv --reuid 4242 --regid 4242 --clear-groups'
        $user ./gguf edit m.gguf --set general.name=x --finalize --write-checksum";
    sandbox.shell(script).exits(3).says("SHA256SUMS");
    assert_eq!(sandbox.files(), "SHA256SUMS gguf m.gguf");
}

#[test]
fn each_download_that_has_a_record_loses_it() {
    for has_inner_record in [false, true] {
        let (sandbox, bytes) = with_llama();
        sandbox.shell("mkdir -p q/.cache/huggingface/download && mv m.gguf q").ok();
        let record = format!("{}\n{}\n9999999999\n", "c".repeat(40), sha256(&bytes));
        sandbox.write(".cache/huggingface/download/q/m.gguf.metadata", &record);
        if has_inner_record {
            sandbox.write("q/.cache/huggingface/download/m.gguf.metadata", &record);
        }
        sandbox.gguf("edit q --set general.name=x --finalize").ok();
        assert_eq!(verdict(&sandbox, "q"), PASS);
    }
}

#[test]
fn without_a_checksum_the_data_is_scanned() {
    let (sandbox, _) = with_llama();
    sandbox.edit("m.gguf", |bytes| bytes.last_chunk_mut::<4>().unwrap().fill(0xFF));
    sandbox.gguf("edit m.gguf --set general.name=x").ok();
    sandbox.refuses("edit m.gguf --finalize", 1, "not-finite");
    sandbox.refuses_first("edit m.gguf --finalize --require-checksums", 1, "checksum-missing");
    let json = sandbox.gguf("edit m.gguf --finalize --no-scan --write-checksum --json").ok().json();
    assert_eq!(json["removed_files"], json!(["m.gguf.undo"]));
    sandbox.shell("sha256sum -c m.gguf.sha256").ok();
}

#[test]
fn only_this_models_own_undo_file_is_removed() {
    let sandbox = repository();
    sandbox.gguf("edit -r r --chat-template t.jinja").ok();
    sandbox.shell("cp r/Q4.gguf.undo r/gone.gguf.undo && cp r/Q4.gguf.undo r/lora.gguf.undo").ok();
    sandbox.refuses_first("edit -r r --finalize", 3, "output-exists");
    sandbox.write("r/lora.gguf.undo", "my notes");
    sandbox.refuses_first("edit -r r --finalize", 3, "output-exists");
    sandbox.rename("r/lora.gguf.undo", "r/notes.undo");
    sandbox.write("r/Q2.gguf.repair-undo", "kept bytes");
    let json = sandbox.gguf("edit -r r --finalize --json").ok().json();
    assert_eq!(json["other_own_files"], json!(["r/Q2.gguf.repair-undo", "r/gone.gguf.undo"]));
    assert_eq!(sandbox.files().matches("undo").count(), 3);
}

#[test]
fn an_undo_file_beside_a_new_download_goes_too() {
    let (sandbox, original) = with_llama();
    sandbox.gguf("edit m.gguf --set general.name=x").ok();
    sandbox.write("m.gguf", original);
    sandbox.gguf("edit m.gguf --finalize").ok();
    assert_eq!(sandbox.files(), "m.gguf");
}

#[test]
fn a_list_loses_the_line_of_an_undo_file() {
    let (sandbox, _) = with_llama();
    sandbox.shell("$GGUF edit m.gguf --set general.name=x && sha256sum m* > SHA256SUMS").ok();
    sandbox.gguf("edit . --finalize").ok();
    sandbox.shell("sha256sum -c SHA256SUMS").ok().never_says("undo");
}

#[test]
fn the_origin_record_is_checked_and_then_removed() {
    let sandbox = Sandbox::with_set();
    sandbox.shell("sha256sum set/* > SHA256SUMS && $GGUF split set --shards 2 -o new/").ok();
    sandbox.gguf("edit new --finalize").ok().says("new/.tiny-00001-of-00002.gguf.origin");
    sandbox.gguf("edit new --set general.name=x").ok();
    sandbox.corrupt("new/tiny-00002-of-00002.gguf");
    sandbox.refuses("edit new --finalize", 1, "checksum-mismatch");
    sandbox.corrupt("new/tiny-00002-of-00002.gguf");
    sandbox.gguf("edit new --finalize").ok();
    assert!(!sandbox.files().contains("origin") && sandbox.exists(SHARDS[0]));
    assert!(!verdict(&sandbox, "new").iter().any(|code| code.contains("checksum")));
}

#[test]
fn the_records_of_hf_download_do_not_call_the_file_damaged() {
    for has_sidecar in [true, false] {
        let (sandbox, bytes) = with_llama();
        let (commit, sha256) = ("c".repeat(40), sha256(&bytes));
        let entry = json!({"size": bytes.len(), "lfs_sha256": sha256, "lfs_size": bytes.len()});
        let tree = json!({"format_version": 1, "files": {"m.gguf": entry}});
        sandbox.write(format!(".cache/huggingface/trees/{commit}.json"), tree.to_string());
        if has_sidecar {
            let record = format!("{commit}\n{sha256}\n9999999999\n");
            sandbox.write(".cache/huggingface/download/m.gguf.metadata", record);
        }
        let run = sandbox.gguf("edit m.gguf --set general.name=x --finalize --require-checksums");
        run.ok().says("withdrew 1 old checksum");
        assert_eq!(verdict(&sandbox, "m.gguf"), PASS);
        assert_eq!(value_of(&sandbox, "m.gguf", "general.name"), "x");
    }
}

#[test]
fn a_list_that_is_only_given_is_read_once_and_is_not_changed() {
    let sandbox = repository();
    sandbox.shell("$GGUF hash -r r > sums && $GGUF edit -r r --chat-template t.jinja").ok();
    let command =
        "cat sums | $GGUF edit -r r --finalize --checksums /dev/stdin --require-checksums";
    sandbox.shell(command).ok().says("checked 4 files").says("still has the checksums from before");
}

#[test]
fn a_link_and_other_flags_are_refused() {
    let (sandbox, _) = with_llama();
    sandbox.gguf("edit m.gguf --set general.name=x").ok();
    sandbox.symlink("link.gguf", "m.gguf");
    sandbox.refuses_first("edit link.gguf --finalize", 3, "not-editable");
    for flags in ["--undo", "--abort", "-o copy.gguf"] {
        sandbox.refuses_first(&format!("edit m.gguf --finalize {flags}"), 2, "usage");
    }
    sandbox.shell("sha256sum *.gguf > SHA256SUMS && $GGUF edit m.gguf --set general.name=y").ok();
    sandbox.shell("$GGUF edit . --finalize && sha256sum -c SHA256SUMS").ok();
}
