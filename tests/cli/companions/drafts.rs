//! Draft models of each kind.

use super::*;
use crate::support::llama::{TOKENS, float, numbers, texts};
use crate::support::model::I32;

const MISFIT: &str = "companion-mismatch";

/// A model with the vocabulary of `llama()` and half its width.
pub fn narrow() -> Model {
    let mut model = llama().with_key("llama.embedding_length", 16);
    model.put("output_norm.weight", &[16]);
    for name in ["token_embd.weight", "output.weight"] {
        model.put(name, &[16, TOKENS]);
    }
    let block: [(&[&str], &[u64]); 5] = [
        (&["attn_norm", "ffn_norm"], &[16]),
        (&["attn_q", "attn_output"], &[16, 16]),
        (&["attn_k", "attn_v"], &[16, 8]),
        (&["ffn_gate", "ffn_up"], &[16, 48]),
        (&["ffn_down"], &[48, 16]),
    ];
    for (names, dims) in block {
        names.iter().for_each(|name| model.put_in_blocks(name, dims));
    }
    model
}

fn items<'m>(model: &'m mut Model, key: &str) -> &'m mut Vec<Value> {
    let key = model.keys.iter_mut().find(|it| it.0 == key.as_bytes()).unwrap();
    let Value::Array(_, items) = &mut key.1 else { panic!("the key is no array") };
    items
}

fn set_token(model: &mut Model, id: usize, text: &str) {
    items(model, "tokenizer.ggml.tokens")[id] = text.into();
}

fn add_tokens(draft: &mut Model, count: u64) {
    items(draft, "tokenizer.ggml.tokens")
        .extend((0..count).map(|n| Value::from(&*format!("x{n}"))));
    items(draft, "tokenizer.ggml.scores").extend((0..count).map(|_| float(0.0)));
    items(draft, "tokenizer.ggml.token_type").extend((0..count).map(|_| Value::Number(I32, 1)));
    draft.put("token_embd.weight", &[16, TOKENS + count]);
    draft.put("output.weight", &[16, TOKENS + count]);
}

fn with_bpe(mut model: Model, pre: &str) -> Model {
    // BPE spells a printable byte as itself, and the others as the characters from 256 on.
    let characters = (33..=126).chain(161..=172).chain(174..324).filter_map(char::from_u32);
    let tokens = characters.map(String::from).chain(["aa", "bb", "ab", "cc"].map(String::from));
    for (id, text) in (3..).zip(tokens) {
        set_token(&mut model, id, &text);
        items(&mut model, "tokenizer.ggml.token_type")[id] = Value::Number(I32, 1);
    }
    model.set("tokenizer.ggml.bos_token_id", 1);
    let model = model.with_key("tokenizer.ggml.model", "gpt2").with_key("tokenizer.ggml.pre", pre);
    model.with_key("tokenizer.ggml.merges", texts(&["a b"]))
}

/// `peers.rs` gives both lists to llama.cpp too.
pub(super) const REFUSED: &[Fault] = &[
    (|m| set_token(m, 260, "z"), &["\"z\" as token 260", "m.gguf has \"b\""]),
    (|m| [262, 5].into_iter().for_each(|id| set_token(m, id, &format!("t{id}"))), &["token 5,"]),
    (|m| add_tokens(m, 129), &["392 tokens", "has 263"]),
    (|m| *m = with_bpe(m.clone(), "llama-bpe"), &["kind gpt2", "kind llama"]),
    (|m| m.set("tokenizer.ggml.add_bos_token", truth(false)), &["adds no BOS", "token 1 as BOS"]),
    (|m| m.set("tokenizer.ggml.bos_token_id", 0), &["adds token 0 as BOS"]),
    (|m| m.set("tokenizer.ggml.add_eos_token", truth(true)), &["token 2 as EOS", "adds no EOS"]),
    (|m| m.remove_tensors("output_norm"), &["c.gguf lacks output_norm.weight"]),
    (|m| *m = m.clone().with_architecture("brand-new"), &["architecture brand-new"]),
];

pub(super) const HARMLESS: &[fn(&mut Model)] = &[
    |_| (),
    |m| add_tokens(m, 128),
    |m| set_token(m, 0, "<other>"),
    |m| set_token(m, 260, "b\0z"),
    |m| m.set("tokenizer.ggml.eos_token_id", 0),
    |m| m.set("tokenizer.ggml.add_bos_token", truth(true)),
    |m| m.set("tokenizer.ggml.bos_token_id", 1),
    |m| m.set("tokenizer.ggml.bos_token_id", 9999),
    |m| m.set("tokenizer.chat_template", "{% broken"),
];

#[test]
fn a_plain_draft_needs_the_models_vocabulary() {
    for &(change, words) in REFUSED {
        assert_misfit(&llama(), &changed(narrow(), change), MISFIT, words);
    }
    for &change in HARMLESS {
        assert_fits(&llama(), &changed(narrow(), change));
    }
    assert_fits(&llama(), &changed(narrow(), |m| set_token(m, 4, "not compared")));
}

#[test]
fn an_absent_key_counts_as_what_llama_cpp_assumes_for_that_tokenizer() {
    let (adding, silent) = (with_bpe(llama(), "llama-bpe"), with_bpe(narrow(), "qwen2"));
    assert_misfit(&adding, &silent, MISFIT, &["adds no BOS", "token 1 as BOS"]);
    assert_fits(&adding, &silent.clone().with_key("tokenizer.ggml.add_bos_token", truth(true)));
    assert_fits(&with_bpe(llama(), "smollm"), &silent);

    let gemma = |model: Model| {
        let model = model
            .with_key("tokenizer.ggml.model", "gemma4")
            .with_key("tokenizer.ggml.pre", "gemma4");
        let model = model.with_key("tokenizer.ggml.bos_token_id", 1);
        model.with_key("tokenizer.ggml.merges", texts(&["a b"]))
    };
    let refusing = gemma(narrow()).with_key("tokenizer.ggml.add_bos_token", truth(false));
    assert_fits(&gemma(llama()), &refusing);
}

#[test]
fn the_printed_command_cures_what_a_draft_adds_to_a_text() {
    let draft = narrow()
        .with_key("tokenizer.ggml.add_bos_token", truth(false))
        .with_key("tokenizer.ggml.bos_token_id", 0)
        .with_key("tokenizer.ggml.add_eos_token", truth(true));
    assert_cured(&llama(), &draft);
}

/// A draft with the vocabulary of `llama()`, and only the tensors that decide whether it fits.
fn head(architecture: &str, width: u32, tensors: &[&str]) -> Model {
    let tensors = tensors.iter().map(|name| tensor(name, &[width.into(), TOKENS])).collect();
    let model = Model { tensors, ..llama().with_key("llama.embedding_length", width) };
    model.with_key("llama.block_count", 1).with_architecture(architecture)
}

/// The findings about the fit, without those about the tensors that these drafts lack.
fn about_fit(model: &Model, draft: &Model) -> Vec<String> {
    let json = pair(model, draft).gguf("verify m.gguf --with c.gguf --json").json();
    let findings = json["models"][0]["findings"].as_array().unwrap().iter();
    let line = |it: &serde_json::Value| {
        format!("{} {}", it["severity"].as_str().unwrap(), it["message"].as_str().unwrap())
    };
    findings.map(line).filter(|line| line.contains("c.gguf") && line.contains("m.gguf")).collect()
}

const TOO_NARROW: &str =
    "c.gguf is for a model with embeddings of length 16, but m.gguf has length 32";

#[test]
fn an_mtp_draft_needs_the_models_width() {
    let mtp = |width, more: &str| {
        let draft = head("qwen35", width, &["blk.1.nextn.eh_proj.weight", more]);
        draft.with_key("qwen35.block_count", 2).with_key("qwen35.nextn_predict_layers", 1)
    };
    assert_eq!(about_fit(&llama().with_architecture("qwen35"), &mtp(32, "output.weight")), PASS);
    assert_eq!(
        about_fit(&llama(), &mtp(32, "output.weight")),
        ["warning c.gguf is for the architecture qwen35, but m.gguf has the architecture llama"]
    );
    assert_eq!(about_fit(&llama(), &mtp(16, "output.weight")), [format!("error {TOO_NARROW}")]);
    // With its own trunk, it is a good plain draft, if llama.cpp is told to use it as one.
    assert_eq!(about_fit(&llama(), &mtp(16, "blk.0.x")), [format!("warning {TOO_NARROW}")]);

    let assistant = |width: u32| {
        let draft = head("gemma4-assistant", 8, &["token_embd.weight"]);
        draft.with_key("gemma4-assistant.embedding_length_out", width)
    };
    assert_eq!(about_fit(&llama().with_architecture("gemma4"), &assistant(32)), PASS);
    assert_eq!(about_fit(&llama(), &assistant(16)), [format!("error {TOO_NARROW}")]);
}

#[test]
fn an_eagle3_draft_reads_three_blocks_of_a_model_of_its_width() {
    let eagle = |width, tensors: &[&str]| {
        head("eagle3", width, &[tensors, &["blk.0.attn_norm.weight"]].concat())
            .with_key("eagle3.target_layers", numbers(&[0, 1, 3]))
            .with_key("eagle3.target_hidden_size", 32)
    };
    let good = || eagle(32, &[]);
    assert_fits(&llama(), &good());
    assert_fits(&llama(), &eagle(16, &["token_embd.weight", "output.weight"]));
    for (draft, words) in [
        (eagle(16, &["output.weight"]), "length 16"),
        (good().with_key("eagle3.target_hidden_size", 48), "length 48"),
        (changed(good(), |m| m.unset("eagle3.target_hidden_size")), "target_hidden_size"),
        (good().with_key("eagle3.target_layers", numbers(&[0, 1])), "2 items"),
        (good().with_key("eagle3.target_layers", numbers(&[0, 1, 4])), "only 3 blocks"),
    ] {
        assert_misfit(&llama(), &draft, MISFIT, &[words]);
    }
    let other_tokens = pair(&llama(), &changed(good(), |m| set_token(m, 260, "z")));
    assert_eq!(verdict(&other_tokens, "m.gguf --with c.gguf"), ["warning companion-mismatch"]);
    pair(&good(), &llama())
        .gguf("verify m.gguf --with c.gguf")
        .ok()
        .says("m.gguf fits as an EAGLE");
}

#[test]
fn a_dflash_draft_reads_blocks_of_a_model_of_its_width() {
    let dflash = |width, blocks: &[u32]| {
        head("dflash", width, &["fc.weight"]).with_key("dflash.target_layers", numbers(blocks))
    };
    assert_eq!(about_fit(&llama(), &dflash(32, &[1, 2])), PASS);
    assert_eq!(about_fit(&llama(), &dflash(16, &[1, 2])), [format!("error {TOO_NARROW}")]);
    assert!(about_fit(&llama(), &dflash(32, &[1, 7]))[0].contains("block 7"));
}
