//! Templates and vocabularies that do not go together.

use super::{
    CONTROL, FIRST_ADDED, NORMAL, TEMPLATE, chatml, judge, template, with_template, with_tokens,
};
use crate::support::llama::texts;

const UNUSED: u64 = 5;

const ZEPHYR: &str = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{{ eos_token }}\n{% endfor %}\
                      {% if add_generation_prompt %}<|assistant|>{% endif %}";

#[test]
fn a_marker_that_would_be_split_after_its_cure() {
    for kind in [NORMAL, UNUSED] {
        // llama.cpp knows the end marker by its text, whatever its type.
        let model = with_tokens(&[("<|im_start|>", kind), ("<|im_end|>", kind)], &chatml());
        let judged = judge(&model).finds("marker-split", &["the marker <|im_start|> with"]);
        let types = judged.stops_llama_cpp(false).after_its_cure().value("token_type[263]");
        assert_eq!(types, "3\n");
    }
    // A client has to see this one in the answer, so it does not become a control token.
    let tokens = [("<|im_start|>", CONTROL), ("<|im_end|>", CONTROL), ("<tool_call>", NORMAL)];
    let model = with_tokens(&tokens, &(chatml() + "{% if tools %}<tool_call>{% endif %}"));
    let judged = judge(&model).finds("marker-split", &["<tool_call>"]).after_its_cure();
    assert_eq!(judged.value("token_type[265]"), "4\n");
}

#[test]
fn a_normal_token_that_the_tokenizer_can_build_passes() {
    let tokens = [("<|im_end|>", CONTROL), ("<br", NORMAL), (">", NORMAL), ("<br>", NORMAL)];
    let model = with_tokens(&tokens, &template("<br>", "<|im_end|>"));
    judge(&model).passes();
    let bpe =
        model.with_key("tokenizer.ggml.model", "gpt2").with_key("tokenizer.ggml.pre", "mmbert");
    judge(&bpe.clone().with_key("tokenizer.ggml.merges", texts(&["<br >"]))).passes();
    judge(&bpe.with_key("tokenizer.ggml.merges", texts(&["a b"]))).finds("marker-split", &["<br>"]);
}

#[test]
fn a_template_of_another_family_is_found() {
    let llama3 = template("<|start_header_id|>", "<|eot_id|>");
    for (model, words) in [
        (with_template(&llama3), &["<|eot_id|> ends a turn", "<|im_start|> to start a turn"][..]),
        (with_tokens(&[], &llama3), &["lacks <|start_header_id|> and <|eot_id|>"]),
        (with_template(ZEPHYR), &["lacks <|user|>", "<|im_start|> to start a turn"]),
        (
            with_template(&format!("<|im_start|>{ZEPHYR}"))
                .with_key("tokenizer.ggml.bos_token_id", FIRST_ADDED),
            &["<|user|>"],
        ),
        (with_template(&template("<|speaker|>", "<|im_end|>")), &["lacks <|speaker|>,"]),
    ] {
        judge(&model).finds("marker-missing", words).stops_llama_cpp(false);
    }
}

#[test]
fn a_misspelled_marker_after_its_cure() {
    let tokens = [("<｜User｜>", CONTROL), ("<｜end▁of▁sentence｜>", CONTROL)];
    let model = with_tokens(&tokens, &template("<|User|>", "<|end_of_sentence|>"));
    let judged =
        judge(&model).finds("marker-missing", &["<|User|>", "<｜User｜>"]).after_its_cure();
    assert_eq!(judged.value(TEMPLATE), template(tokens[0].0, tokens[1].0));
    let model = with_template(&template("<|im_strat|>", "<im_end>"));
    let judged =
        judge(&model).finds("marker-missing", &["<|im_strat|> and <im_end>"]).after_its_cure();
    assert_eq!(judged.value(TEMPLATE), chatml());
    let only_once =
        with_template(&chatml().replace("<|im_start|>assistant", "<|im_start>assistant"));
    assert_eq!(
        judge(&only_once).finds("marker-missing", &[]).after_its_cure().value(TEMPLATE),
        chatml()
    );
}

#[test]
fn markers_in_plain_text_are_sound() {
    let llama2 = "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token }}[INST] {{ m.content }} [/INST]\
                  {% elif m.role == 'system' %}<<SYS>>{{ m.content }}<</SYS>>\
                  {% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}";
    let with_no_end = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>";
    let alpaca = "{% for m in messages %}### {{ m.role }}: {{ m.content }}\n{% endfor %}";
    // A base model's vocabulary often has the tokens of a family that a fine-tune does not use.
    let unused = [("<|im_start|>", CONTROL), ("<|im_end|>", CONTROL), ("<extra_id_1>", CONTROL)];
    for template in [ZEPHYR, llama2, with_no_end, alpaca, &template("<extra_id_2>", "</s>")] {
        judge(&with_tokens(&[], template)).passes();
        judge(&with_tokens(&unused, template)).passes();
    }
    judge(&with_tokens(&[("<|im_end|>", CONTROL)], &chatml())).passes();
    let others = [("<|im_end|>", CONTROL), ("<|think|>", CONTROL), ("<table>", NORMAL)];
    judge(&with_tokens(&others, &format!("Use <table>.{}<think>", chatml()))).passes();
}

#[test]
fn a_turn_that_does_not_stop_after_its_cure() {
    let tokens = [("<|go|>", CONTROL), ("<|over|>", CONTROL), ("</answer>", CONTROL)];
    let usual = template("<|go|>", "<|over|>");
    let always_prompts = usual.replace("add_generation_prompt", "true");
    let with_own_system = format!("<|go|>system\nBe kind.<|over|>{usual}");
    for template in
        [&usual, &always_prompts, &with_own_system, &template("<|go|>", "</answer><|over|>")]
    {
        for bos in [1, FIRST_ADDED] {
            let model = with_tokens(&tokens, template).with_key("tokenizer.ggml.bos_token_id", bos);
            let judged = judge(&model).finds("stop-missing", &["<|over|> (token 264)"]);
            assert_eq!(
                judged.stops_llama_cpp(false).after_its_cure().value("eot_token_id"),
                "264\n"
            );
        }
    }
    // The cure takes no role from a token that has to stop too.
    let model =
        with_tokens(&tokens, &usual).with_key("tokenizer.ggml.eot_token_id", FIRST_ADDED + 2);
    let judged = judge(&model).finds("stop-missing", &[]).after_its_cure();
    assert_eq!([judged.value("eot_token_id"), judged.value("eom_token_id")], ["265\n", "264\n"]);
}

#[test]
fn a_turn_that_ends_with_the_next_start_needs_a_stop_only_in_glm() {
    let template = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}";
    let tokens = [("<|user|>", CONTROL), ("<|assistant|>", CONTROL), ("<|observation|>", CONTROL)];
    judge(&with_tokens(&tokens[..2], template)).passes();
    judge(&with_tokens(&tokens, template)).finds("stop-missing", &["<|user|>"]).after_its_cure();
}

#[test]
fn the_end_of_a_harmony_turn_is_its_return_token() {
    let tokens = ["<|start|>", "<|end|>", "<|return|>", "<|call|>"].map(|text| (text, NORMAL));
    let never_returns = template("<|start|>", "<|end|>");
    judge(&with_tokens(&tokens[..2], &never_returns)).passes();
    judge(&with_tokens(&tokens, &never_returns)).finds("stop-missing", &["<|end|>"]);
    let returns = never_returns.replace("{% endif %}", "{% else %}<|return|>{% endif %}");
    judge(&with_tokens(&tokens, &returns)).passes().notes("stops at <|return|>");
}

#[test]
fn a_second_bos_is_a_note_if_a_chat_removes_it_and_else_a_warning() {
    let starting = |start: &str| with_template(&format!("{start}{}", chatml()));
    judge(&starting("{{ bos_token }}")).passes().notes("BOS");
    let not_added = |start| {
        starting(start).with_key("tokenizer.ggml.add_bos_token", super::Value::Number(7, 0))
    };
    judge(&not_added(" {{ bos_token }}")).passes();
    for model in [
        starting(" {{ bos_token }}"),
        starting("\u{FEFF}{{ bos_token }}"),
        starting("{# note #}\n\n{{ bos_token }}"),
        starting("{{ '\\n' }}<s>"),
        starting("{{ bos_token }}{{- bos_token -}}"),
        not_added("{{ bos_token }}<s>"),
    ] {
        judge(&model).finds("double-bos", &["<s> twice"]).stops_llama_cpp(false).after_its_cure();
    }
}
