//! The cures of the `chat` check, on the real model in llama.cpp.

use super::Judged;
use crate::peers::with_real_model;

const CHAT: &str = "llama-completion --jinja -st --temp 0 -n 40 -p 'What is the capital of France?' \
                    -m m.gguf 2>/dev/null </dev/null";

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn a_fault_changes_the_chat_and_its_cure_gives_the_sound_one_again() {
    let mut sandbox = with_real_model();
    sandbox.shell("cp q4.gguf m.gguf").ok();
    let sound = sandbox.shell(CHAT).ok().says("Paris").says("[end of text]").stdout();
    sandbox.shell("$GGUF inspect q4.gguf --get chat_template > own.jinja").ok();
    sandbox.shell("sed 's/<|im_end|>/<|over|>/g' own.jinja > over.jinja").ok();
    sandbox.shell("sed 's/</\\\\u003c/g' own.jinja > escaped.jinja").ok();
    sandbox.shell("sed 's/<|im_start|>/<|im-start|>/g' own.jinja > misspelled.jinja").ok();
    let no_stop =
        "--chat-template over.jinja --set 'tokenizer.ggml.tokens[2]=<|over|>' --token eos=0";
    for (fault, code) in [
        ("--set 'tokenizer.ggml.token_type[1]=1'", "marker-split"),
        ("--token eos=ĠParis", "stop-is-text"),
        (no_stop, "stop-missing"),
        ("--set tokenizer.chat_template:string=@escaped.jinja", "bad-template"),
        ("--chat-template misspelled.jinja", "marker-missing"),
    ] {
        sandbox.shell(&format!("rm m.gguf* && $GGUF edit q4.gguf -o m.gguf {fault}")).ok();
        assert_ne!(sandbox.shell(CHAT).stdout(), sound, "{fault}");
        sandbox = Judged::in_sandbox(sandbox).finds(code, &[]).after_its_cure().sandbox;
        assert_eq!(sandbox.shell(CHAT).ok().stdout(), sound, "{fault}");
    }
}
