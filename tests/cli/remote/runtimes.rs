//! `verify --for` on an address.

use super::*;
use crate::support::llama::llama;

/// Three shards with 18 MiB of weights, in `Q8_0/`.
fn serving_llama(config: Option<&str>) -> (Sandbox, Hub) {
    let mut model = llama().with_key("llama.feed_forward_length", 16_384);
    model.put_in_blocks("ffn_gate", &[32, 16_384]);
    model.put_in_blocks("ffn_up", &[32, 16_384]);
    model.put_in_blocks("ffn_down", &[16_384, 32]);
    serving(|sandbox| {
        put(sandbox, "hub/Q8_0", &files(&model.split(&[0, 24, 6])));
        if let Some(config) = config {
            sandbox.write("hub/config.json", config);
        }
    })
}

#[test]
fn the_weights_are_fetched_only_if_another_option_needs_them() {
    let (sandbox, hub) = serving_llama(None);
    let run = sandbox.gguf("verify hf://user/repo:Q8_0 --for llama.cpp -v").ok();
    run.says("does not download the weights").says("the data was not read");
    assert!(hub.state().bytes_sent < MIB / 2);
    sandbox.gguf("verify hf://user/repo:Q8_0 --for llama.cpp --require-checksums").ok();
    assert!(hub.state().bytes_sent > 18 * MIB);
}

#[test]
fn the_address_of_a_later_shard_is_refused_for_llama_cpp() {
    let (sandbox, _hub) = serving_llama(None);
    let run = sandbox.gguf("verify hf://user/repo/Q8_0/m-00002-of-00003.gguf --for llama.cpp");
    run.exits(1).says("give it hf://user/repo/Q8_0/m-00001-of-00003.gguf");
}

#[cfg(unix)]
#[test]
fn the_printed_merge_works_from_the_address() {
    let (sandbox, _hub) = serving_llama(None);
    let screen = sandbox.gguf("verify hf://user/repo:Q8_0 --for transformers").exits(1).stdout();
    let arguments = screen.lines().find_map(|line| line.split_once("hint: gguf ")).unwrap().1;
    sandbox.shell(&format!("$GGUF {arguments}")).ok();
    sandbox.gguf("verify m.gguf --for transformers").ok();
}

#[test]
fn the_config_for_vllm_is_at_the_top_of_the_repository() {
    for address in ["hf://user/repo:Q8_0", "hf://user/repo/Q8_0/m-00001-of-00003.gguf"] {
        let verify = |config| {
            let (sandbox, _hub) = serving_llama(config);
            sandbox.gguf(&format!("verify {address} --for vllm"))
        };
        verify(None).exits(1).says("has no config.json");
        verify(Some(r#"{"model_type": "llama"}"#)).ok().says("nothing known against it");
        verify(Some(r#"{"model_type": "mistral"}"#)).exits(1).says("model_type mistral");
    }
}

#[test]
fn ollama_takes_the_shards_but_cannot_pull_them() {
    let (sandbox, _hub) = serving_llama(None);
    sandbox.gguf("verify hf://user/repo:Q8_0 --for ollama").ok().says("`ollama pull` cannot fetch");
}
