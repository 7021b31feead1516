//! `gguf inspect --chat`.

use super::{chatml, judge, with_template, with_tokens};
use crate::support::{Sandbox, assert_snapshot};

#[test]
fn it_shows_the_special_tokens_and_the_prompt_with_its_bos() {
    let judged = judge(&with_template(&format!("{{{{ bos_token }}}}{}", chatml())));
    assert_snapshot("inspect-chat", &judged.sandbox.gguf("inspect m.gguf --chat").ok().stdout());
    judged.sandbox.gguf("inspect m.gguf --chat --full").ok().says("<|im_start|>tool\n");
    let chat = judged.chat();
    assert_eq!(chat["added_bos"]["id"], 1);
    assert!(chat["conversations"][0]["prompt"].as_str().unwrap().starts_with("<|im_start|>system"));
}

#[test]
fn it_warns_as_verify_does_and_keeps_control_codes_from_the_terminal() {
    let sandbox = judge(&with_template("\x1b[2J")).sandbox;
    let run = sandbox.gguf("inspect m.gguf --chat").ok();
    run.says("drops the user's message").says("\\u{1b}[2J").never_says("\x1b");
}

#[test]
fn it_says_what_llama_cpp_does_without_a_template_and_fails_without_a_prompt() {
    judge(&with_tokens(&[], "")).sandbox.gguf("inspect m.gguf --chat").ok().says("uses ChatML");
    let broken = judge(&with_template("{{ tidy() }}")).sandbox;
    broken.gguf("inspect m.gguf --chat").exits(1).says("tidy is unknown");
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", crate::support::model::Model::of(1).bytes());
    sandbox.refuses("inspect m.gguf --chat", 1, "key-missing");
}
