//! Chat templates that are taken from a repository.

use serde_json::json;

use super::*;
use crate::edit::value_of;

const KEY: &str = "tokenizer.chat_template";

/// The first commit has only a config. The second has Jinja files too, and an older template below.
fn serving_templates() -> (Sandbox, Hub) {
    let config = |text: &str| json!({ "chat_template": text }).to_string();
    let (sandbox, hub) = serving(|sandbox| {
        sandbox.write("hub/tokenizer_config.json", config("{{ 1 }}"));
        sandbox.write("hub/model.safetensors", [0; 1000]);
        sandbox.write("hub/a-F16.gguf", whole());
        sandbox.write("hub/a-Q8_0.gguf", whole());
    });
    sandbox.write("hub/chat_template.jinja", "{{ 2 }}\r\n");
    sandbox.write("hub/additional_chat_templates/tool_use.jinja", "{{ 3 }}");
    sandbox.write("hub/old/chat_template.json", config("{{ 4 }}"));
    sandbox.write("hub/fixed.txt", "{{ 5 }}");
    hub.publish(&sandbox.path("hub"));
    sandbox.write("m.gguf", whole());
    (sandbox, hub)
}

fn templates(sandbox: &Sandbox, model: &str) -> serde_json::Value {
    json!([value_of(sandbox, model, KEY), value_of(sandbox, model, &format!("{KEY}.tool_use"))])
}

#[test]
fn every_form_of_address_gives_its_templates_and_nothing_else_is_fetched() {
    let (sandbox, hub) = serving_templates();
    let newest = json!(["{{ 2 }}\n", "{{ 3 }}"]);
    for (address, expected) in [
        ("hf://user/repo".into(), newest.clone()),
        (format!("hf://user/repo@{}", commit_id(0)), json!(["{{ 1 }}", null])),
        ("https://huggingface.co/user/repo/blob/main/chat_template.jinja".into(), newest),
        ("hf://user/repo/tokenizer_config.json".into(), json!(["{{ 1 }}", null])),
        ("hf://user/repo/old/".into(), json!(["{{ 4 }}", null])),
        ("hf://user/repo/fixed.txt".into(), json!(["{{ 5 }}", null])),
        (format!("{}/plain/old/chat_template.json", hub.files_url), json!(["{{ 4 }}", null])),
    ] {
        hub.play(|_| None);
        sandbox.gguf(&format!("edit m.gguf --chat-template {address}")).ok();
        assert_eq!(templates(&sandbox, "m.gguf"), expected, "{address}");
        assert!(hub.state().bytes_sent < 40, "{address}");
    }
    sandbox.refuses_first("edit m.gguf --chat-template hf://user/repo/no.jinja", 3, "no-such-path");
}

#[test]
fn merge_and_split_take_a_repository_too() {
    let (sandbox, _hub) = serving_templates();
    sandbox.gguf("split m.gguf --shards 2 -o set/ --chat-template hf://user/repo/old").ok();
    assert_eq!(templates(&sandbox, "set"), json!(["{{ 4 }}", null]));
    sandbox.gguf("merge set -o one.gguf --chat-template hf://user/repo").ok();
    assert_eq!(templates(&sandbox, "one.gguf"), json!(["{{ 2 }}\n", "{{ 3 }}"]));
}

#[test]
fn a_published_template_is_not_taken_for_pasted_text() {
    let text = "- {{ first }}\n- {{ second }}\n- {{ 1 &lt; 2 }}\n";
    let (sandbox, _hub) = serving(|sandbox| sandbox.write("hub/chat_template.jinja", text));
    sandbox.write("m.gguf", whole());
    sandbox.refuses_first("edit m.gguf --chat-template hub", 2, "usage");
    sandbox.gguf("edit m.gguf --chat-template hf://user/repo").ok();
    assert_eq!(value_of(&sandbox, "m.gguf", KEY), text);
}

#[test]
fn a_template_that_arrives_damaged_is_not_stored() {
    let (sandbox, hub) = serving_templates();
    hub.play(|request| request.is_for_files.then_some(Fault::FlipLastByte));
    sandbox.refuses_first("edit m.gguf --chat-template hf://user/repo", 1, "checksum-mismatch");
}

#[test]
fn a_resumed_job_keeps_its_template_and_does_not_ask_for_it_again() {
    let (sandbox, hub) = serving_templates();
    let merge = |repo: &str| {
        let source = format!("hf://{repo}/old/chat_template.json");
        sandbox.gguf(&format!("merge hf://user/repo:F16 -o n.gguf --chat-template {source}"))
    };
    let is_for_model = |request: &Request| request.range().is_some_and(|range| range.end > 1000);
    hub.play(move |request| is_for_model(request).then_some(Fault::FlipLastByte));
    merge("user/repo").exits(1);
    assert!(sandbox.exists("n.gguf.journal"));

    sandbox.write("hub/old/chat_template.json", json!({ "chat_template": "{{ 6 }}" }).to_string());
    hub.publish(&sandbox.path("hub"));
    hub.play(|_| None);
    merge("user/repo").ok();
    assert!(hub.state().requests.iter().all(|request| !request.path.contains("old")));
    assert_eq!(templates(&sandbox, "n.gguf"), json!(["{{ 4 }}", null]));

    // A file of the same name in another repository is another change.
    sandbox.shell("rm n.gguf*").ok();
    hub.play(move |request| is_for_model(request).then_some(Fault::FlipLastByte));
    merge("user/repo").exits(1);
    hub.play(|_| None);
    merge("other/repo").exits(3).says("hf://other/repo does not exist");
}
