//! Where `verify` can tell the right value of a key, its hint is the command that sets it.

use crate::loader::changed;
use crate::support::Sandbox;
use crate::support::llama::{float, numbers};
use crate::support::model::{Model, Value};

#[test]
fn the_hint_can_be_run_and_cures_the_model() {
    let faults: [fn(&mut Model); 8] = [
        |m| m.set("llama.attention.head_count_kv", 4),
        |m| m.set("llama.feed_forward_length", 64),
        |m| m.unset("llama.embedding_length"),
        |m| m.set("llama.block_count", "3"),
        |m| m.set("llama.context_length", Value::Number(10, 256)),
        |m| m.set("llama.context_length", float(256.0)),
        |m| m.set("llama.rope.freq_base", 10_000),
        |m| m.set("llama.attention.head_count_kv", numbers(&[2; 4])),
    ];
    for fault in faults {
        let sandbox = Sandbox::new();
        sandbox.write("it's mine.gguf", changed(fault).bytes());
        let json = sandbox.gguf("verify . --quick --json").json();
        let hint = json["models"][0]["findings"][0]["hint"].as_str().unwrap();
        assert!(hint.starts_with("gguf edit "), "{json:#}");
        assert!(sandbox.in_terminal("verify . --quick", 50, &[]).contains(hint));
        sandbox.shell(&hint.replacen("gguf", "$GGUF", 1)).ok();
        sandbox.gguf("verify . --strict").ok();
    }
}

#[test]
fn no_command_is_offered_that_would_change_a_value_on_a_guess() {
    let faults: [fn(&mut Model); 4] = [
        |m| m.set("llama.context_length", Value::Number(10, 1 << 40)),
        |m| m.set("llama.context_length", float(1.5)),
        |m| m.unset("llama.context_length"),
        |m| m.set("llama.attention.head_count_kv", numbers(&[2, 2, 2, 1])),
    ];
    for fault in faults {
        let (sandbox, _) = super::with_model(&changed(fault));
        sandbox.gguf("verify m.gguf --quick --strict -v").exits(1).never_says("gguf edit");
    }
}
