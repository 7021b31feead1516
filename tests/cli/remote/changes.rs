//! Changes to a model on a server, and templates from one.

use super::{serving, serving_tiny};
use crate::edit::{template, value_of};
use crate::support::llama::llama;
use crate::support::{assert_mentions, whole};

#[test]
fn a_download_takes_changes_and_is_still_checked_against_the_hub() {
    let (sandbox, _hub) = serving_tiny();
    sandbox.gguf("merge hf://user/repo --set general.name=x -v").ok().says("3 of 3 match");
    assert_eq!(value_of(&sandbox, "tiny.gguf", "general.name"), "x");
    sandbox.gguf("edit hf://user/repo --set general.name=x -o new/ -v").ok().says("3 of 3 match");
    sandbox.gguf("verify new --against tiny.gguf").ok();
    let json = sandbox.refuses_first("edit hf://user/repo --set general.name=x", 2, "usage");
    assert_mentions(&json, "-o");
}

#[test]
fn a_template_is_taken_from_a_model_on_the_hub() {
    let source = llama().with_key("tokenizer.chat_template", &*template(700));
    let (sandbox, _hub) = serving(|sandbox| sandbox.write("hub/m.gguf", source.bytes()));
    sandbox.write("mine.gguf", whole());
    sandbox.gguf("edit mine.gguf --chat-template hf://user/repo").ok();
    assert_eq!(value_of(&sandbox, "mine.gguf", "tokenizer.chat_template"), template(700));
}

#[test]
fn the_hint_for_a_model_on_the_hub_downloads_a_corrected_copy() {
    let faulty = llama().with_key("llama.attention.head_count_kv", 4);
    let (sandbox, _hub) = serving(|sandbox| sandbox.write("hub/m.gguf", faulty.bytes()));
    let json = sandbox.gguf("verify hf://user/repo --quick --json").ok().json();
    let hint = json["models"][0]["findings"][0]["hint"].as_str().unwrap();
    sandbox.shell(&hint.replacen("gguf", "$GGUF", 1)).ok();
    sandbox.gguf("verify m.gguf --strict").ok();
}
