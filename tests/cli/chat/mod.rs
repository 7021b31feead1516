//! The `chat` check of `gguf verify`, its cures, and `gguf inspect --chat`.

mod inspecting;
mod markers;
mod peers;
mod templates;
mod tokenizers;

use serde_json::Value as Json;

use crate::support::Sandbox;
use crate::support::llama::{F32, STRING, float, llama};
use crate::support::model::{I32, Model, Value};

const TEMPLATE: &str = "tokenizer.chat_template";
const NORMAL: u64 = 1;
const CONTROL: u64 = 3;
/// The id of the first token that [`with_tokens`] adds.
const FIRST_ADDED: u32 = 263;

/// A template with one marker before each turn, and one after it.
fn template(start: &str, end: &str) -> String {
    format!(
        "{{% for turn in messages %}}\n{{{{- \"{start}\" + turn.role + \"\\n\" + turn.content + \"{end}\\n\" -}}}}\n\
         {{% endfor %}}\n{{% if add_generation_prompt %}}{{{{ \"{start}assistant\\n\" }}}}{{% endif %}}"
    )
}

fn chatml() -> String {
    template("<|im_start|>", "<|im_end|>")
}

fn items<'m>(model: &'m mut Model, key: &str) -> &'m mut Vec<Value> {
    let key = model.keys.iter_mut().find(|(name, _)| name == key.as_bytes()).unwrap();
    let Value::Array(STRING | I32 | F32, items) = &mut key.1 else { panic!("it is no array") };
    items
}

/// A model that llama.cpp loads, with these tokens after its own, and this template.
fn with_tokens(tokens: &[(&str, u64)], template: &str) -> Model {
    let mut model = llama().with_key(TEMPLATE, template);
    for &(text, kind) in tokens {
        items(&mut model, "tokenizer.ggml.tokens").push(text.into());
        items(&mut model, "tokenizer.ggml.token_type").push(Value::Number(I32, kind));
        items(&mut model, "tokenizer.ggml.scores").push(float(0.0));
    }
    for name in ["token_embd.weight", "output.weight"] {
        model.put(name, &[32, u64::from(FIRST_ADDED) + tokens.len() as u64]);
    }
    model
}

/// A model of the ChatML family, whose EOS is `<|im_end|>`.
fn with_template(template: &str) -> Model {
    with_tokens(&[("<|im_start|>", CONTROL), ("<|im_end|>", CONTROL)], template)
        .with_key("tokenizer.ggml.eos_token_id", FIRST_ADDED + 1)
}

/// A model in a sandbox, as `m.gguf`, and what `verify` says of it.
struct Judged {
    sandbox: Sandbox,
    report: Json,
}

fn judge(model: &Model) -> Judged {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model.bytes());
    Judged::in_sandbox(sandbox)
}

impl Judged {
    /// No finding of this check fails a run that is not strict.
    #[track_caller]
    fn in_sandbox(sandbox: Sandbox) -> Self {
        let report = sandbox.gguf("verify m.gguf --quick --json").ok().json()["models"][0].clone();
        Self { sandbox, report }
    }

    fn check(&self) -> &Json {
        let mut checks = self.report["checks"].as_array().unwrap().iter();
        checks.find(|check| check["name"] == "chat").unwrap()
    }

    #[track_caller]
    fn passes(self) -> Self {
        assert_eq!(self.report["findings"], Json::Array(Vec::new()));
        assert_eq!(self.check()["status"], "ok", "{:#}", self.check());
        self
    }

    /// There is one finding, which has this code and these words.
    #[track_caller]
    fn finds(self, code: &str, words: &[&str]) -> Self {
        let [finding] = &self.report["findings"].as_array().unwrap()[..] else {
            panic!("not one finding, for {words:?}: {:#}", self.report);
        };
        assert_eq!(finding["code"], code, "{finding:#}");
        let text = format!("{} {}", finding["message"].as_str().unwrap(), finding["details"]);
        words.iter().for_each(|word| assert!(text.contains(word), "no {word} in {finding:#}"));
        assert_eq!(self.check()["status"], "warning");
        self.sandbox.gguf("verify m.gguf --quick --strict").exits(1);
        self
    }

    #[track_caller]
    fn stops_llama_cpp(self, expected: bool) -> Self {
        let finding = &self.report["findings"][0];
        assert_eq!(finding["stops_llama_cpp"] == true, expected, "{finding:#}");
        self
    }

    #[track_caller]
    fn notes(self, words: &str) -> Self {
        assert!(self.check()["detail"].as_str().unwrap().contains(words), "{:#}", self.check());
        self
    }

    /// Pastes the hint into a shell. The model has to be sound afterwards.
    #[track_caller]
    fn after_its_cure(self) -> Self {
        let hint = self.report["findings"][0]["hint"].as_str().unwrap();
        let arguments = hint.strip_prefix("gguf edit ").unwrap_or_else(|| panic!("{hint}"));
        self.sandbox.shell(&format!("$GGUF edit {arguments}")).ok().never_says("warning");
        Self::in_sandbox(self.sandbox).passes()
    }

    /// What `inspect --chat` gives.
    fn chat(&self) -> Json {
        self.sandbox.gguf("inspect m.gguf --chat --json").ok().json()["chat"].clone()
    }

    fn value(&self, key: &str) -> String {
        self.sandbox.shell(&format!("$GGUF inspect m.gguf --get '{key}'")).ok().stdout()
    }
}

#[test]
fn an_edit_says_which_findings_it_would_bring_and_is_not_refused() {
    let sandbox = judge(&with_template(&chatml())).passes().sandbox;
    sandbox.write("other.jinja", template("<|speaker|>", "<|done|>"));
    sandbox.write("broken.jinja", chatml().replace("turn.content", "tidy(turn.content)"));
    for (change, words) in [
        ("--token eos=a", "with this change, m.gguf stops at 'a'"),
        ("--chat-template other.jinja", "with this change, m.gguf lacks <|speaker|>"),
        ("--chat-template broken.jinja", "the function tidy is unknown"),
    ] {
        sandbox.gguf(&format!("edit m.gguf {change} -n")).ok().says(words);
        sandbox.gguf(&format!("edit m.gguf {change}")).ok().says(words);
        sandbox.gguf("edit m.gguf --set general.name=other").ok().never_says("warning");
        sandbox.gguf("edit m.gguf --undo").ok();
    }
}

#[test]
fn fixing_a_sound_template_changes_nothing() {
    let sandbox = judge(&with_template(&chatml())).sandbox;
    let before = sandbox.state();
    sandbox.gguf("edit m.gguf --fix-template").ok().says("no fault that --fix-template corrects");
    assert_eq!(sandbox.state(), before);
}

#[test]
fn fixing_a_template_changes_no_prose_and_loses_no_part_of_a_prompt() {
    let tokens = [("<|im_start|>", CONTROL), ("<|im_end|>", CONTROL), ("<filename>", CONTROL)];
    let one_line = chatml().replace('\n', "");
    for template in [
        format!("Save it as <file_name>.\n{}", chatml()),
        format!("In JSON, write < as \\u003c.\n{}", chatml()),
        format!("{{{{ 'Write \\\\n for a new line.' }}}}{}", one_line.replace('"', "'")),
        format!(
            "{{{{ bos_token ~ (tools | tojson if tools else '') }}}}{{{{ bos_token ~ '' }}}}{one_line}"
        ),
        one_line.replacen("%}", "%}{{ bos_token }}{{ bos_token if loop.first }}", 1),
    ] {
        let sandbox = judge(&with_tokens(&tokens, &template)).sandbox;
        let before = sandbox.state();
        sandbox.gguf("edit m.gguf --fix-template").ok();
        assert_eq!(sandbox.state(), before, "{template}");
    }
    let sandbox = judge(&with_template(&format!(" {{{{ bos_token }}}}{one_line}"))).sandbox;
    sandbox.gguf("edit m.gguf --fix-template --remove tokenizer.chat_template").ok();
    sandbox.refuses("inspect m.gguf --get chat_template", 1, "key-missing");
}
