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
fn a_config_or_a_model_gives_the_whole_set_and_a_jinja_file_only_the_default() {
    const SHORTEST: &str = "{{ messages | map(attribute='content') }}";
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
    let list = [named("default", SHORTEST), named("tool_use", "{{ 3 }}"), named("rag", "{{ 4 }}")];
    sandbox.write("c.json", json!({ "chat_template": list }).to_string());
    sandbox.gguf("edit m.gguf --chat-template c.json").ok().never_says("warning");
    assert_eq!([value(""), value(".tool_use"), value(".rag")], [SHORTEST, "{{ 3 }}", "{{ 4 }}"]);
    assert_eq!(value("s"), json!(["tool_use", "rag"]));

    let source = llama().with_key(KEY, TEXT).with_key("tokenizer.chat_template.rag", "{{ 5 }}");
    sandbox.write("other.gguf", source.bytes());
    sandbox.gguf("edit m.gguf --chat-template other.gguf").ok().never_says("warning");
    assert_eq!([value(".tool_use"), value("s")], [json!(null), json!(["rag"])]);

    sandbox.write("repo/chat_template.jinja", TEXT);
    sandbox.write("repo/additional_chat_templates/tool_use.jinja", "{{ 6 }}");
    sandbox.gguf("edit m.gguf --chat-template repo/chat_template.jinja").ok();
    assert_eq!([value(".tool_use"), value(".rag")], [json!("{{ 6 }}"), json!(null)]);

    sandbox.write("c.json", json!({ "chat_template": TEXT }).to_string());
    sandbox.gguf("edit m.gguf --chat-template c.json").ok().never_says("warning");
    super::assert_is(&sandbox, "m.gguf", &llama().with_key(KEY, TEXT));
}

#[test]
fn a_pasted_template_gives_the_template_that_was_meant() {
    let quoted = json!(TEXT).to_string();
    let pasted = [
        format!("```jinja\n{TEXT}\n```\n"),
        format!("\n~~~~\n{TEXT}\n~~~~").replace('\n', "\r\n"),
        TEXT.replace('\n', "\r"),
        format!("{quoted}\n"),
        quoted.replace('"', "'"),
        format!("  \"chat_template\": {quoted},\n"),
        format!("\"bos_token\": null,\n\"chat_template\": {quoted}"),
        format!("```json\n\"chat_template\": {quoted},\n```"),
        format!("tokenizer.chat_template = {quoted}"),
        format!("[{{\"name\": \"default\", \"template\": {quoted}}}]"),
    ];
    for text in pasted {
        let (sandbox, _) = with_llama();
        sandbox.write("t.jinja", &text);
        sandbox.gguf("edit m.gguf --chat-template t.jinja").ok().never_says("warning");
        assert_eq!(value_of(&sandbox, "m.gguf", KEY), TEXT, "{text}");
    }
}

#[test]
fn a_template_that_only_resembles_pasted_text_is_stored_as_it_is() {
    for text in [
        "{% if tools %}Answer so:\n```json\n{}\n```\n{% endif %}",
        r#"{{ '}}\n' + "\"" }}"#,
        "[INST] {{ x | replace('<', '&lt;') }} [/INST]",
        "Template: {{ x }}",
        "It’s\u{a0}{{ '“so”' }}",
    ] {
        let (sandbox, _) = with_llama();
        sandbox.write("t.jinja", text);
        sandbox.gguf("edit m.gguf --chat-template t.jinja").ok();
        assert_eq!(value_of(&sandbox, "m.gguf", KEY), text);
    }
}

#[test]
fn pasted_text_whose_template_cannot_be_told_is_refused() {
    let (sandbox, _) = with_llama();
    for (text, words) in [
        ("Try this:\n```\n{{ 1 }}\n```\nIt works.", "Markdown code block"),
        ("```jinja\n{{ 1 }}\n", "Markdown code block"),
        ("{{ 1 }}\n```\n", "Markdown code block"),
        ("```\n{{ 1 }}\n```\nor\n```\n{{ 2 }}\n```", "Markdown code block"),
        ("\"\"\"{{ 1 }}\n\"\"\"", "has quotes around"),
        ("`{{ 1 }}`", "has quotes around"),
        (r"{% if x %}\n{{ 1 }}{% endif %}", "inside of a JSON string"),
        (r#"{{ \"a\" }}"#, "inside of a JSON string"),
        ("chat_template: |\n  {{ 1 }}", "name of a setting"),
        ("TEMPLATE \"\"\"{{ .Prompt }}\"\"\"", "name of a setting"),
        ("{{ ‘a’ }}", "curly quote"),
        ("é {% if\u{a0}x %}{% endif %}", "unusual space"),
        ("&lt;s&gt;{{ 1 }}", "HTML entities"),
        ("1  {{ 1 }}\n2  {{ 2 }}\n", "a line number"),
        ("\"chat_template\": \"{{ 1 }}", "is not valid JSON"),
    ] {
        sandbox.write("t.jinja", text);
        assert_mentions(&sandbox.refuses("edit m.gguf --chat-template t.jinja", 2, "usage"), words);
    }
}

#[test]
fn a_folder_gives_its_templates_in_the_order_of_the_hub() {
    let (sandbox, _) = with_llama();
    let value = |name: &str| value_of(&sandbox, "m.gguf", &format!("{KEY}{name}"));
    let edit = || sandbox.gguf("edit m.gguf --chat-template repo");
    sandbox.write("repo/tokenizer_config.json", "{}");
    edit().exits(2).says("has no chat template").says("chat_template.jinja");
    sandbox.write("repo/other.gguf", llama().with_key(KEY, "{{ 0 }}").bytes());
    edit().ok();
    assert_eq!(value(""), "{{ 0 }}");

    let named = json!({ "default": "{{ 1 }}", "rag": "{{ 2 }}" });
    sandbox.write("repo/tokenizer_config.json", json!({ "chat_template": named }).to_string());
    sandbox.write("repo/chat_template.json", "{}");
    edit().ok();
    assert_eq!([value(""), value(".rag")], ["{{ 1 }}", "{{ 2 }}"]);

    sandbox.write("repo/chat_template.jinja", "{{ 3 }}");
    edit().ok();
    assert_eq!([value(""), value(".rag")], [json!("{{ 3 }}"), json!(null)]);
    sandbox.write("repo/additional_chat_templates/tool_use.jinja", "{{ 4 }}");
    edit().ok();
    assert_eq!([value(""), value(".tool_use")], ["{{ 3 }}", "{{ 4 }}"]);

    // A damaged file must not make way for an older template.
    for name in ["additional_chat_templates/tool_use.jinja", "chat_template.jinja"] {
        sandbox.write(format!("repo/{name}"), "");
        let json = sandbox.refuses_first("edit m.gguf --chat-template repo", 2, "usage");
        assert_mentions(&json, "is empty");
    }
    sandbox.remove("repo/chat_template.jinja");
    sandbox.write("repo/chat_template.json", json!({ "chat_template": "{{ 5 }}" }).to_string());
    edit().ok().says("additional_chat_templates is not used");
    assert_eq!([value(""), value(".tool_use")], [json!("{{ 5 }}"), json!(null)]);
}
