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
