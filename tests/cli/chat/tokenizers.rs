//! Faults of a tokenizer that need no template.

use super::{CONTROL, FIRST_ADDED, NORMAL, chatml, items, judge, with_template, with_tokens};
use crate::support::llama::texts;
use crate::support::model::{Model, Value};

const TRUE: Value = Value::Number(7, 1);

/// A BPE vocabulary with GPT-2's character for each byte but these, after the usual tokens.
fn bpe_without(lacking: &str) -> Model {
    let characters = ('!'..='~').chain('\u{A1}'..='\u{143}');
    let characters = characters.filter(|c| !lacking.contains(*c) && !"abc".contains(*c));
    let characters: Vec<_> = characters.map(String::from).collect();
    with_tokens(&Vec::from_iter(characters.iter().map(|text| (&**text, NORMAL))), "")
        .with_key("tokenizer.ggml.model", "gpt2")
        .with_key("tokenizer.ggml.pre", "gpt-2")
        .with_key("tokenizer.ggml.merges", texts(&["a b"]))
}

#[test]
fn a_stop_token_that_is_ordinary_text_after_its_cure() {
    let ab = 261;
    let model = with_template(&chatml()).with_key("tokenizer.ggml.eos_token_id", ab);
    let judged = judge(&model).finds("stop-is-text", &["'ab' (token 261)"]).stops_llama_cpp(false);
    assert_eq!(judged.after_its_cure().value("eos_token_id"), "264\n");
    let base_model = with_tokens(&[], "").with_key("tokenizer.ggml.eos_token_id", ab);
    assert_eq!(
        judge(&base_model).finds("stop-is-text", &[]).after_its_cure().value("eos_token_id"),
        "2\n"
    );
    for key in ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.fim_pad_token_id"] {
        judge(&with_template(&chatml()).with_key(key, ab))
            .finds("stop-is-text", &[key])
            .after_its_cure();
    }
    let line_end = with_template(&chatml()).with_key("tokenizer.ggml.eos_token_id", 3 + 0x0A);
    judge(&line_end).finds("stop-is-text", &["<0x0A>"]).after_its_cure();
    let of_type_normal = with_tokens(&[("<|stop|>", NORMAL)], "");
    judge(&of_type_normal.with_key("tokenizer.ggml.eos_token_id", FIRST_ADDED)).passes();
}

#[test]
fn a_bos_with_no_id_after_its_cure() {
    let adding = |model: Model| model.with_key("tokenizer.ggml.add_bos_token", TRUE);
    let glm = bpe_without("").with_key("tokenizer.ggml.pre", "glm4");
    judge(&glm).passes();
    let judged =
        judge(&adding(glm)).finds("bad-tokenizer", &["BOS", "crashes"]).stops_llama_cpp(true);
    assert_eq!(judged.after_its_cure().value("bos_token_id"), "1\n");

    // llama.cpp assumes token 11 for this tokenizer, which is a comma in GPT-2's vocabulary.
    let mut gpt2 = bpe_without("");
    items(&mut gpt2, "tokenizer.ggml.tokens")[11] = "word".into();
    items(&mut gpt2, "tokenizer.ggml.tokens")[1] = "<first>".into();
    judge(&gpt2).passes();
    let judged =
        judge(&adding(gpt2)).finds("bad-tokenizer", &["BOS", "'word'"]).stops_llama_cpp(false);
    assert_eq!(judged.after_its_cure().value("add_bos_token"), "false\n");
}

#[test]
fn a_bos_that_is_text_and_an_eos_after_each_prompt_are_cured() {
    let model = with_template(&chatml());
    let text_as_bos = model.clone().with_key("tokenizer.ggml.bos_token_id", 261);
    judge(&text_as_bos).finds("bad-tokenizer", &["BOS", "'ab'"]).after_its_cure();
    let adds_eos = model.with_key("tokenizer.ggml.add_eos_token", TRUE);
    judge(&adds_eos).finds("bad-tokenizer", &["adds its EOS"]).after_its_cure();
}

#[test]
fn a_byte_that_cannot_be_spelled_is_found() {
    let mut model = with_tokens(&[], "");
    items(&mut model, "tokenizer.ggml.tokens")[3 + 0xE2] = "<0xe2>".into();
    judge(&model).finds("bad-tokenizer", &["the byte 0xE2"]).stops_llama_cpp(true).after_its_cure();
    // The letter itself is a token, and UTF-8 never has the other byte.
    let mut model = with_tokens(&[], "");
    items(&mut model, "tokenizer.ggml.tokens")[3 + 0x61] = "other".into();
    items(&mut model, "tokenizer.ggml.tokens")[3 + 0xFF] = "another".into();
    judge(&model).passes();

    judge(&bpe_without("Ċ~")).finds("bad-tokenizer", &["2 bytes", "0x0A"]).stops_llama_cpp(false);
    judge(&bpe_without("ĄĆÀÁõÿ")).passes();
}

#[test]
fn a_reranker_needs_its_head_and_no_chat() {
    let mut model =
        with_tokens(&[("<|x|>", CONTROL)], "{{ query }}<|x|>").with_key("llama.pooling_type", 4);
    judge(&model).finds("reranker-head-missing", &["cls.output.weight"]).stops_llama_cpp(false);
    model = model.with_architecture("unheard-of");
    model.put("cls.output.weight", &[32, 1]);
    judge(&model).passes().notes("not for chat");
}
