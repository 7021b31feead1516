//! `--chat-template`.

use serde_json::json;

use super::{value_of, with_llama, with_model};
use crate::support::assert_mentions;
use crate::support::llama::{llama, texts};

const KEY: &str = "tokenizer.chat_template";
const TEXT: &str = "{% for m in messages %}\n{{ m.content }} é\n{% endfor %}\n";

#[test]
fn every_kind_of_source_gives_the_same_template() {
    let utf16: Vec<_> =
        format!("\u{feff}{TEXT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let in_json = json!({ "chat_template": TEXT, "other": 1 }).to_string();
    let sources: [(&str, Vec<u8>); 7] = [
        ("t.jinja", TEXT.into()),
        ("bom.jinja", format!("\u{feff}{TEXT}").into()),
        ("windows.txt", TEXT.replace('\n', "\r\n").into()),
        ("powershell.jinja", utf16),
        ("tokenizer_config.json", in_json.clone().into()),
        ("chat_template.json.txt", in_json.into()),
        ("other.gguf", llama().with_key(KEY, TEXT).bytes()),
    ];
    for (name, content) in sources {
        let (sandbox, _) = with_llama();
        sandbox.write(name, content);
        sandbox.gguf(&format!("edit m.gguf --chat-template {name}")).ok();
        assert_eq!(value_of(&sandbox, "m.gguf", KEY), TEXT, "{name}");
    }
    let (sandbox, _) = with_llama();
    sandbox.write("t.jinja", TEXT);
    sandbox.shell("cat t.jinja | $GGUF edit m.gguf --chat-template /dev/stdin").ok();
    assert_eq!(value_of(&sandbox, "m.gguf", KEY), TEXT);
}

#[test]
fn a_source_without_a_template_is_refused() {
    let (sandbox, _) = with_llama();
    let sources: [(&str, &[u8], &str); 6] = [
        ("empty.jinja", b"\n", "is empty"),
        ("page.jinja", b"<!DOCTYPE html><p>{{ x }}", "is a web page"),
        ("error.jinja", b"Entry not found", "is not a Jinja template"),
        ("latin1.jinja", b"{{ '\xe9' }}", "UTF-8"),
        ("config.json", b"{\"eos_token\": \"x\"}", "has no chat_template"),
        ("cut.json", b"{\"chat_template\": \"{{", "is not valid JSON"),
    ];
    for (name, content, words) in sources {
        sandbox.write(name, content);
        let json =
            sandbox.refuses_first(&format!("edit m.gguf --chat-template {name}"), 2, "usage");
        assert_mentions(&json, words);
    }
    let json = sandbox.refuses_first("edit m.gguf --chat-template m.gguf", 2, "usage");
    assert_mentions(&json, "has no chat template");
}

#[test]
fn a_template_that_does_not_parse_draws_a_warning() {
    let (sandbox, _) = with_llama();
    sandbox.write("t.jinja", "{% if x %}");
    sandbox.gguf("edit m.gguf --chat-template t.jinja -n").ok().says("syntax error");
}

#[test]
fn named_templates_are_set_if_the_source_has_them_and_are_kept_otherwise() {
    let model = llama()
        .with_key(KEY, "{{ 0 }}")
        .with_key("tokenizer.chat_template.tool_use", "{{ 1 }}")
        .with_key("tokenizer.chat_templates", texts(&["tool_use"]));
    let (sandbox, _) = with_model(&model);
    let value = |name: &str| value_of(&sandbox, "m.gguf", &format!("{KEY}{name}"));
    sandbox.write("t.jinja", TEXT);
    sandbox.gguf("edit m.gguf --chat-template t.jinja").ok().says("keeps its template tool_use");
    assert_eq!([value(""), value(".tool_use")], [TEXT, "{{ 1 }}"]);

    let named = |name, template| json!({ "name": name, "template": template });
    let list = [named("default", "{{ 2 }}"), named("tool_use", "{{ 3 }}"), named("rag", "{{ 4 }}")];
    sandbox.write("c.json", json!({ "chat_template": list }).to_string());
    sandbox.gguf("edit m.gguf --chat-template c.json").ok().never_says("warning");
    assert_eq!([value(""), value(".tool_use"), value(".rag")], ["{{ 2 }}", "{{ 3 }}", "{{ 4 }}"]);
    assert_eq!(value("s"), json!(["tool_use", "rag"]));
}
