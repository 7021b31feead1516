//! The `loader` check on an address.

use super::*;
use crate::support::llama::llama;

#[test]
fn the_verdict_comes_before_the_weights_are_downloaded() {
    let mut model = llama().with_key("llama.feed_forward_length", 16_384);
    model.put_in_blocks("ffn_gate", &[32, 16_384]);
    model.put_in_blocks("ffn_up", &[32, 16_384]);
    model.put_in_blocks("ffn_down", &[16_384, 32]);
    model.remove_tensors("output_norm");
    let (sandbox, hub) = serving(|sandbox| put(sandbox, "hub", &files(&model.split(&[0, 23, 6]))));
    let run = sandbox.gguf("verify --quick hf://user/repo").ok();
    run.says("lacks output_norm.weight").says("llama.cpp would refuse it");
    assert!(hub.state().bytes_sent < MIB / 2, "the weights are 18 MiB");
}

#[test]
fn a_model_and_its_companions_are_compared_by_their_headers() {
    let (mut model, mut adapter) = (llama(), crate::companions::adapters::lora());
    model.put("blk.0.attn_q.weight", &[32, 32_768]);
    adapter.put("blk.0.attn_q.weight.lora_b", &[4, 262_144]);
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.write("hub/m.gguf", model.bytes());
        sandbox.write("hub/lora.gguf", adapter.bytes());
    });
    let run = sandbox.gguf("verify --quick hf://user/repo/m.gguf --with hf://user/repo/lora.gguf");
    run.exits(1).says("with shape [32, 262144]").says("with shape [32, 32768]");
    assert!(hub.state().bytes_sent < MIB / 2, "each file has 4 MiB of weights");

    sandbox.write("m.gguf", llama().bytes());
    sandbox.gguf("verify m.gguf --with hf://user/repo/lora.gguf").exits(1).says("[32, 262144]");
    assert!(hub.state().bytes_sent < MIB, "a full run does not read a companion's data either");
}
