//! Edited models, read by llama.cpp and gguf-py.

use crate::peers::{COMPLETE, with_real_model};

#[test]
#[ignore = "needs llama.cpp and gguf-py"]
fn llama_cpp_gives_the_same_text_and_gguf_py_reads_the_new_keys() {
    let sandbox = with_real_model();
    sandbox.shell("mkdir set && llama-gguf-split --split-max-size 30M q4.gguf set/smol").ok();
    let text = sandbox.shell(&format!("{COMPLETE} q4.gguf")).ok().says("Paris").stdout();
    let own = sandbox.gguf("inspect q4.gguf --get chat_template").ok().stdout();
    sandbox.write("t.jinja", format!("{own}{{#{}#}}", "x".repeat(30_000 - own.len() - 4)));
    let before = sandbox.state();
    for model in ["q4.gguf", "set/smol-00001-*.gguf"] {
        let flags =
            "--chat-template t.jinja --token 'eot=<|im_end|>' --set llama.context_length=512";
        sandbox.shell(&format!("$GGUF edit {model} {flags}")).ok().never_says("warning");
        assert_eq!(sandbox.shell(&format!("{COMPLETE} {model}")).ok().stdout(), text);
        let script = "import gguf, sys; get = gguf.GGUFReader(sys.argv[1]).get_field; \
                      print(len(get('tokenizer.chat_template').contents()), \
                      get('tokenizer.ggml.eot_token_id').contents())";
        assert_eq!(
            sandbox.shell(&format!("python -c \"{script}\" {model}")).ok().stdout(),
            "30000 2\n"
        );
        sandbox.shell(&format!("$GGUF edit {model} --undo")).ok();
    }
    assert_eq!(sandbox.state(), before);
}
