//! Templates that do not parse, fail, lose a message or never end.

use super::{TEMPLATE, chatml, judge, with_template};

#[test]
fn each_snippet_has_the_outcome_that_it_has_in_llama_cpp() {
    let snippets =
        include_str!("snippets.txt").lines().filter_map(|line| line.rsplit_once("  => "));
    assert!(snippets.clone().count() > 80);
    for (snippet, expected) in snippets {
        let template =
            format!("{{% for m in messages %}}{{{{ m.content }}}}{{% endfor %}}={snippet}");
        let judged = judge(&with_template(&template));
        if expected == "fails" {
            assert_eq!(judged.report["findings"][0]["stops_llama_cpp"], true, "{snippet}");
        } else {
            let chat = judged.passes().chat();
            let (_, output) =
                chat["conversations"][0]["prompt"].as_str().unwrap().split_once('=').unwrap();
            assert_eq!(output, serde_json::from_str::<String>(expected).unwrap(), "{snippet}");
        }
    }
}

#[test]
fn a_fault_is_shown_with_its_cause_and_its_line() {
    let in_second_round = "{% if messages | length > 2 %}{{ messages | batch(2) }}{% endif %}";
    for (addition, words) in [
        ("{%- generation -%}{% endfxr %}", &["syntax error in line 5", "line 5 is: {%- gen"][..]),
        ("{{ 2 ** 3 }}", &["the operator **", "line 5 is: {{ 2 ** 3 }}"]),
        ("{{ tidy_up(1) }}", &["tidy_up", "first message", "line 5 is"]),
        ("{% for m in none %}{% endfor %}", &["a loop cannot go over none", "line 5 is"]),
        ("{{ raise_exception('Not today') }}", &["refuses the first message", "Not today"]),
        (in_second_round, &["'batch' for a list", "second round"]),
    ] {
        let model = with_template(&format!("{}\n{addition}", chatml()));
        judge(&model).finds("bad-template", words).stops_llama_cpp(true);
    }
}

#[test]
fn a_fault_that_only_tools_or_other_tasks_meet_does_not_stop_a_chat() {
    let with_tools = chatml() + "{% if tools %}{{ tools | to_yaml }}{% endif %}";
    let named =
        |name: &str, text| with_template(&chatml()).with_key(&format!("{TEMPLATE}.{name}"), text);
    for (model, words) in [
        (with_template(&with_tools), &["to_yaml", "with tools"]),
        (named("tool_use", &*with_tools), &["to_yaml", "tool_use"]),
        (named("tool_use", "{% with %}{% endwith %}"), &["'with'", "tool_use"]),
        (named("rag", "{{ 1 + }}"), &["syntax error", "rag"]),
    ] {
        judge(&model).finds("bad-template", words).stops_llama_cpp(false);
    }
    judge(&named("rerank", "{{query} {document}")).passes();
    judge(&named("rag", "{{ documents | first }}")).passes();
}

#[test]
fn an_escaped_template_is_called_so_and_after_its_cure() {
    let quoted = |text: &str| serde_json::to_string(text).unwrap();
    let escaped = |text: &str| quoted(text).trim_matches('"').to_owned();
    let as_go_writes = |text: &str| text.replace('<', "\\u003c").replace('>', "\\u003e");
    // Without double quotes, the escaped text still parses.
    let plain = "{% for m in messages %}\n<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}";
    for (sound, broken, stops) in [
        (&*chatml(), as_go_writes(&escaped(&chatml())), true),
        (&*chatml(), quoted(&chatml()), true),
        (&*chatml(), escaped(&escaped(&chatml())), true),
        (&*chatml(), as_go_writes(&chatml()), true),
        (plain, escaped(plain), false),
        (plain, quoted(plain), false),
        (plain, as_go_writes(plain), false),
    ] {
        let judged = judge(&with_template(&broken)).finds("bad-template", &["escaped"]);
        assert_eq!(judged.stops_llama_cpp(stops).after_its_cure().value(TEMPLATE), sound);
    }
    let accent = chatml() + "{{ 'caf\\u00e9\\'s\\n' }}";
    let judged = judge(&with_template(&accent)).finds("bad-template", &["escape \\u00e9"]);
    assert_eq!(judged.after_its_cure().value(TEMPLATE), chatml() + "{{ 'café\\'s\\n' }}");
    judge(&with_template(&format!("Write \\n for a new line.\n{}", chatml()))).passes();
}

#[test]
fn a_dropped_message_is_named() {
    let parts_only_from_the_user = "{% for m in messages if m.role == 'user' %}\
        {% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}";
    let only =
        |condition: &str| chatml().replace("in messages", &format!("in messages if {condition}"));
    for (template, words) in [
        (chatml().replace("turn.content", "turn.text"), "the user's message"),
        (only("turn.role != 'user'"), "the user's message"),
        (only("turn.role != 'assistant'"), "earlier answers"),
        (only("turn.content and turn.role != 'system'"), "the system message"),
        (chatml().replace("in messages", "in messages[-1:]"), "earlier messages"),
        (chatml().replace("in messages", "in messages[:2]"), "second message"),
        (parts_only_from_the_user.into(), "earlier answers"),
        ("mistral-v7".into(), "the user's message"),
    ] {
        judge(&with_template(&template)).finds("message-dropped", &[words]).stops_llama_cpp(false);
    }
}

#[test]
fn what_llama_server_adapts_to_passes() {
    let before = |check: &str| chatml().replacen('\n', check, 1);
    let no_system = "{% if turn.role == 'system' %}{{ raise_exception('no') }}{% endif %}";
    let judged = judge(&with_template(&before(no_system))).passes();
    let prompt = judged.chat()["conversations"][0]["prompt"].to_string();
    assert!(prompt.contains("user\\nAnswer in a few words.\\nWhat is"), "{prompt}");
    let reads_first = format!("{{% set text = turn.content %}}{no_system}");
    judge(&with_template(&before(&reads_first))).passes().notes("takes no system message");
    for template in [
        before("{% if turn.role == 'tool' %}{{ raise_exception('no') }}{% endif %}"),
        before(
            "{% if turn.role == 'assistant' %}{{ turn.reasoning_content.split() | length }}{% endif %}",
        ),
        chatml().replace("turn.content", "(turn.content | map(attribute='text') | join)"),
        chatml().replace("turn.content", "(turn.content | upper)"),
        chatml().replace('\n', "\r\n"),
        "chatml".into(),
    ] {
        judge(&with_template(&template)).passes();
    }
    judge(&with_template("")).passes().notes("no chat template");
}

#[test]
fn a_template_that_loops_or_grows_is_stopped() {
    let repeated = |body: &str| {
        format!(
            "{{% set n = namespace(a='ab', l=[1]) %}}{{% for i in range(90000) %}}{body}{{% endfor %}}"
        )
    };
    for endless in [
        "{% for i in range(1000000000000) %}{% endfor %}".into(),
        "{{ 'a' * 90000000 }}".into(),
        "{% macro f() %}{{ f() }}{{ f() }}{% endmacro %}{{ f() }}".into(),
        "{{ [1] | tojson(indent=1000000000000) }}".into(),
        repeated("{% for j in range(90000) %}{% endfor %}"),
        repeated("{% set n.a = n.a ~ n.a %}"),
        repeated("{% set n.a = n.a.replace('a', n.a ~ 'a') %}"),
        repeated("{% set n.l = n.l + n.l %}"),
        repeated("{% set n.l = [n.l] %}"),
        repeated("{% set n.l = [n.l, n.l] %}{{ n.l }}"),
        repeated("{% set n.l = [n.l, n.l] %}{% set _ = n.l | tojson %}"),
        repeated("{% set n.l = [n.l, n.l] %}{% set _ = n.l | string %}"),
        repeated("{% set n.l = [n.l, n.l] %}{{ n.l == [n.l] }}"),
        repeated("{% set n.a = 'a' * 200000 %}{{ n.a.strip(n.a) }}"),
        "{% set a, b = [1] * 90000000 %}".into(),
        "{{ [1] * 90000000 == [1] * 90000000 }}".into(),
        "{{ ('a ' * 9000000).split(' ') }}".into(),
        repeated("0123456789"),
    ] {
        judge(&with_template(&(chatml() + &endless))).finds("bad-template", &["does not end"]);
    }
}

#[test]
fn what_gguf_cannot_run_is_reported_as_not_checked() {
    for template in [
        chatml() + "{% set list = [] %}{% set _ = list.append(1) %}",
        format!("{{{{ a{} }}}}", "+a".repeat(130_000)),
        format!("{{{{ a{} }}}}", ".a".repeat(130_000)),
        chatml() + "{% set n = namespace() %}{% set n.a = [n] %}{{ n | string }}",
        chatml() + "{{ +1 }}",
        chatml() + "{{ messages[] }}",
        "{".repeat(300_000),
    ] {
        let judged = judge(&with_template(&template)).notes("not checked");
        assert_eq!(judged.check()["status"], "partial");
        judged.sandbox.gguf("verify m.gguf --strict").ok();
    }
}
