//! Checksums of a model that has been edited.

use super::template;
use crate::support::{SHARDS, Sandbox, fixture, sha256, verdict};

const EDITED: [&str; 1] = ["warning checksum-mismatch"];

/// The set with its `SHA256SUMS`, after an edit that has moved the start of the data.
fn edited_set() -> Sandbox {
    let sandbox = Sandbox::with_set();
    sandbox.write("set/SHA256SUMS", std::fs::read(fixture("tiny/SHA256SUMS")).unwrap());
    sandbox.write("t.jinja", template(9000));
    sandbox.gguf("edit set --chat-template t.jinja").ok().says("`sha256sum -c` will now fail");
    sandbox
}

#[test]
fn the_note_on_checksums_promises_no_verdict() {
    let sandbox = edited_set();
    let run = sandbox.gguf("edit set --rename llama.*=lama.* --allow-unloadable").ok();
    run.says("`sha256sum -c` will now fail").never_says("gguf verify").never_says("passes");
    sandbox.gguf("verify set --require-checksums").ok().says("llama.cpp would refuse it");
}

#[test]
fn the_publishers_checksum_still_covers_the_weights() {
    let sandbox = edited_set();
    let run = sandbox.gguf("verify set --require-checksums").ok();
    run.says("changed keys: tokenizer.chat_template").says("except for the edited keys");
    let json = sandbox.gguf("verify set --json").ok().json();
    assert_eq!(json["models"][0]["edits"][0]["key"], "tokenizer.chat_template");
    sandbox.gguf("hash --check set/SHA256SUMS set").exits(1).says("only the edit differs");
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").exits(1);
    sandbox.gguf("merge set --require-checksums -o good.gguf -v").ok().says("3 of 3 match");

    sandbox.corrupt(SHARDS[0]);
    assert_eq!(verdict(&sandbox, "set"), ["checksum-mismatch"]);
    sandbox.gguf("merge set --delete-splits").exits(1);
    assert!(sandbox.exists(SHARDS[0]));
}

#[test]
fn a_change_to_the_header_by_another_program_is_not_excused() {
    let sandbox = edited_set();
    sandbox.edit(SHARDS[0], |bytes| {
        let at = bytes.windows(4).position(|text| text == b"xxxx").unwrap();
        bytes[at] = b'y';
    });
    assert_eq!(verdict(&sandbox, "set"), ["checksum-mismatch"]);
}

#[test]
fn a_damaged_undo_file_is_named_as_the_cause_of_a_mismatch() {
    let sandbox = edited_set();
    sandbox.corrupt(&format!("{}.undo", SHARDS[0]));
    sandbox.gguf("verify set").exits(1).says(".gguf.undo is damaged");
}

#[test]
fn a_list_is_renewed_and_an_undo_gives_it_back() {
    let sandbox = edited_set();
    let published = sandbox.read("set/SHA256SUMS");
    sandbox.gguf("edit set --write-checksum").ok().says("now has the SHA-256");
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
    sandbox.gguf("edit set --set general.name=again").ok();
    assert_eq!(verdict(&sandbox, "set --require-checksums"), EDITED);
    sandbox.gguf("edit set --undo").ok();
    assert!(sandbox.read("set/SHA256SUMS") == published);
    sandbox.shell("cd set && sha256sum -c SHA256SUMS").ok();
}

#[test]
fn a_new_checksum_never_vouches_for_damage() {
    let sandbox = edited_set();
    sandbox.corrupt(SHARDS[0]);
    sandbox.refuses("edit set --write-checksum", 1, "checksum-mismatch");
}

#[test]
fn a_rewrite_keeps_a_file_that_does_not_match_its_checksum() {
    let sandbox = edited_set();
    sandbox.corrupt(SHARDS[0]);
    sandbox.refuses("edit set --no-padding", 1, "models-differ");

    let sandbox = Sandbox::with_set();
    sandbox.shell("cd set && sha256sum *.gguf >SHA256SUMS").ok();
    sandbox.corrupt(SHARDS[0]);
    let edit = format!("edit set --no-padding --set general.name={}", "x".repeat(100));
    sandbox.refuses(&edit, 1, "checksum-mismatch");
}

#[test]
fn a_file_without_a_list_gets_one() {
    let (sandbox, _) = super::with_llama();
    sandbox.gguf("edit m.gguf --set general.name=x --write-checksum").ok();
    sandbox.shell("sha256sum -c m.gguf.sha256").ok();
}

#[test]
fn the_checksum_does_not_excuse_layers_that_an_edit_has_broken() {
    let (sandbox, _) = super::with_llama();
    sandbox.shell("sha256sum m.gguf > m.gguf.sha256").ok();
    sandbox.gguf("edit m.gguf --set llama.block_count=5").ok();
    sandbox.gguf("verify m.gguf -v").exits(1).never_says("your download is correct");
}

#[test]
fn lists_that_disagreed_before_an_edit_still_do() {
    let (sandbox, _) = super::with_llama();
    for [good, bad] in [["m.gguf.sha256", "SHA256SUMS"], ["SHA256SUMS", "m.gguf.sha256"]] {
        sandbox.shell(&format!("sha256sum m.gguf > {good}")).ok();
        sandbox.corrupt("m.gguf");
        sandbox.shell(&format!("sha256sum m.gguf > {bad}")).ok();
        sandbox.gguf(&format!("edit m.gguf --set general.name={}", &good[..4])).ok();
        sandbox.gguf("verify m.gguf").exits(1).says("two different published checksums");
        sandbox.remove("m.gguf.undo");
    }
}

#[test]
fn only_the_line_of_the_edited_file_is_renewed() {
    let (sandbox, _) = super::with_llama();
    let names = "m.gguf 'old m.gguf' sub/m.gguf";
    sandbox
        .shell(&format!(
            "mkdir sub && cp m.gguf sub && cp m.gguf 'old m.gguf' && sha256sum {names} > SHA256SUMS"
        ))
        .ok();
    for file in ["sub/m.gguf", "m.gguf"] {
        sandbox.gguf(&format!("edit {file} --set general.name=x --write-checksum")).ok();
        sandbox.shell("sha256sum -c SHA256SUMS").ok();
    }
}

#[test]
fn a_new_checksum_respects_a_given_list() {
    let (sandbox, _) = super::with_llama();
    sandbox.shell("sha256sum m.gguf > list").ok();
    sandbox.corrupt("m.gguf");
    sandbox.gguf("edit m.gguf --set general.name=x").ok();
    sandbox.refuses("edit m.gguf --write-checksum --checksums list", 1, "checksum-mismatch");
    sandbox.refuses("edit m.gguf --write-checksum --require-checksums", 1, "checksum-missing");
}

#[test]
fn the_hubs_checksum_may_be_of_the_original_or_of_a_file_that_its_publisher_edited() {
    for is_edited_by_publisher in [false, true] {
        let (sandbox, _) = super::with_llama();
        if is_edited_by_publisher {
            sandbox.gguf("edit m.gguf --set general.name=theirs").ok();
        }
        let record =
            format!("{}\n{}\n9999999999\n", "c".repeat(40), sha256(&sandbox.read("m.gguf")));
        sandbox.write(".cache/huggingface/download/m.gguf.metadata", record);
        for name in ["theirs", "mine", "again"] {
            sandbox.gguf(&format!("edit m.gguf --set general.name={name}")).ok();
            let is_as_published = is_edited_by_publisher && name == "theirs";
            let expected = if is_as_published { &[][..] } else { &EDITED };
            assert_eq!(verdict(&sandbox, "m.gguf --require-checksums"), expected);
        }
    }
}
