//! The findings about a tokenizer that need no template.

use super::vocabulary::{
    STOP_ROLES, Token, Vocabulary, has_stop_text, is_in_brackets, key_of_role,
};
use crate::check::loader::findings::{refusal, warning, with_cure, with_edit};
use crate::check::loader::is_known_pre_tokenizer;
use crate::check::tokenizer::{BOS, BYTE, CONTROL, EOS, TOKENS};
use crate::display::{Count, Escaped};
use crate::remedy::{Flag, Term};
use crate::{Code, Finding};

/// What the families call their BOS token.
const BOS_TEXTS: [&str; 7] = [
    "<|begin_of_text|>",
    "<｜begin▁of▁sentence｜>",
    "<BOS_TOKEN>",
    "<|startoftext|>",
    "<bos>",
    "<s>",
    "[CLS]",
];

/// The arguments of `edit` that give this token the role.
pub(super) fn token_change(role: &str, token: &Token<'_>) -> Vec<Term> {
    // `--token` takes a text of digits for an id, and a shell may lose a control character.
    let is_plain = is_in_brackets(token.text) && !token.text.contains(char::is_control);
    let value = if is_plain { token.text.to_owned() } else { token.id.to_string() };
    vec![Flag::Token.into(), Term::Argument(format!("{role}={value}"))]
}

/// Some converters give the type "normal" to every token, so the spelling counts too.
fn is_ordinary_text(token: &Token<'_>) -> bool {
    let text = token.text.trim_start_matches('▁');
    let is_like_a_marker =
        text.starts_with(['<', '[']) && text.ends_with(['>', ']']) && text.len() > 2;
    !token.is_special && (!is_like_a_marker || token.kind == BYTE)
}

/// Stop tokens that a model writes in ordinary answers. `turn_end` ends a turn in its template.
pub(super) fn ordinary_stops(
    vocabulary: &Vocabulary<'_>,
    turn_end: Option<Token<'_>>,
) -> Vec<Finding> {
    // An RWKV model really ends its turn with an empty line.
    if vocabulary.kind == "rwkv" {
        return Vec::new();
    }
    let by_text = || {
        vocabulary
            .tokens
            .iter()
            .copied()
            .filter(|t| t.stops && t.kind == CONTROL && has_stop_text(t))
    };
    let first_by_text = by_text().min_by_key(|token| token.id);
    let mut findings = Vec::new();
    for (role, _) in STOP_ROLES {
        let Some(token) = vocabulary.with_role(role).filter(is_ordinary_text) else { continue };
        let (key, text) = (key_of_role(role), Escaped::name(token.text.as_bytes()));
        let predicate = format!("stops at '{text}' (token {}), which is ordinary text", token.id);
        let cause = match vocabulary.stated_id_of(role) {
            Some(_) => format!("{key} names that token, so answers will break off there"),
            None => format!("llama.cpp assumes that token, because {key} names none"),
        };
        let finding = warning(vocabulary.keys.model, Code::StopIsText, predicate).detail(cause);
        let right = turn_end.filter(|end| !is_ordinary_text(end)).or(first_by_text);
        let change = match right {
            _ if role != "eos" => vec![Flag::Remove.into(), Term::Argument(key)],
            Some(right) => token_change(role, &right),
            None => Vec::new(),
        };
        findings.push(with_cure(finding, vocabulary.keys.model, change));
    }
    findings
}

/// `is_in_template` says that the chat template writes `bos_token`.
pub(super) fn wrong_bos(vocabulary: &Vocabulary<'_>, is_in_template: bool) -> Option<Finding> {
    let (model, key) = (vocabulary.keys.model, key_of_role("bos"));
    let is_stated = vocabulary.stated_id_of("bos").is_some();
    let without_id = format!("asks for a BOS token, but {key} names none");
    let finding = match vocabulary.with_role("bos") {
        None if vocabulary.adds_bos && !is_stated => refusal(model, Code::BadTokenizer, without_id)
            .detail("llama.cpp crashes on the first prompt"),
        Some(token)
            if is_ordinary_text(&token)
                && (vocabulary.adds_bos || is_in_template && !is_stated) =>
        {
            let predicate =
                if is_stated { "has a BOS token that is ordinary text".into() } else { without_id };
            let (text, id) = (Escaped::name(token.text.as_bytes()), token.id);
            let detail = format!("llama.cpp starts each prompt with '{text}' (token {id})");
            warning(model, Code::BadTokenizer, predicate).detail(detail)
        }
        _ => return None,
    };
    // Qwen's vocabulary has `<s>` as a normal token.
    let by_text = |text: &&str| vocabulary.find(text).filter(|token| token.kind == CONTROL);
    Some(match BOS_TEXTS.iter().find_map(by_text) {
        Some(token) => with_cure(finding, model, token_change("bos", &token)),
        None if vocabulary.adds_bos => with_edit(finding, model, &[format!("{}=false", BOS.flag)]),
        None => finding,
    })
}

/// A tokenizer for training or for embeddings adds EOS. In a chat, that ends the answer before it starts.
pub(super) fn added_eos(vocabulary: &Vocabulary<'_>) -> Option<Finding> {
    let (model, eos) = (vocabulary.keys.model, vocabulary.with_role("eos")?);
    if !vocabulary.adds_eos || vocabulary.kind == "t5" {
        return None;
    }
    let text = Escaped::name(eos.text.as_bytes());
    let predicate =
        format!("adds its EOS token {text} to each prompt, just where its answer should start");
    let setting = format!("{}=false", EOS.flag);
    Some(with_edit(warning(model, Code::BadTokenizer, predicate), model, &[setting]))
}

pub(super) fn missing_bytes(vocabulary: &Vocabulary<'_>) -> Option<Finding> {
    match vocabulary.kind {
        "llama" => missing_byte_tokens(vocabulary),
        "gpt2" => missing_byte_characters(vocabulary),
        _ => None,
    }
}

/// Whether text in UTF-8 can hold this byte. llama.cpp cannot take a NUL in any case.
fn is_in_utf8(byte: u8) -> bool {
    matches!(byte, 0x01..=0xBF | 0xC2..=0xF4)
}

fn describe_bytes(bytes: &[u8]) -> String {
    let shown = |byte: u8| match byte {
        b'\n' => "0x0A (a line end)".to_owned(),
        b'!'..=b'~' => format!("0x{byte:02X} ({})", char::from(byte)),
        _ => format!("0x{byte:02X}"),
    };
    let example = bytes.iter().find(|&&byte| byte == b'\n' || byte > b' ').unwrap_or(&bytes[0]);
    match bytes {
        [byte] => format!("has no token for the byte {}", shown(*byte)),
        _ => format!(
            "has no token for {}, such as {}",
            Count::from(bytes.len()).of("byte"),
            shown(*example)
        ),
    }
}

/// SentencePiece spells a character that has no token with tokens such as `<0xE2>`.
fn missing_byte_tokens(vocabulary: &Vocabulary<'_>) -> Option<Finding> {
    let mut is_there = [false; 256];
    let mut byte_tokens = Vec::new();
    for (id, text, kind) in vocabulary.all() {
        if let [byte] = text {
            is_there[usize::from(*byte)] = true;
        }
        if kind == BYTE && byte_tokens.len() <= 256 {
            byte_tokens.push(id);
        }
    }
    let text_of = |byte: u8| format!("<0x{byte:02X}>");
    // A space becomes the character ▁ before it is looked up.
    let is_missing = |&byte: &u8| {
        is_in_utf8(byte)
            && byte != b' '
            && !is_there[usize::from(byte)]
            && vocabulary.find(&text_of(byte)).is_none()
    };
    let missing: Vec<_> = (0..=u8::MAX).filter(is_missing).collect();
    if missing.is_empty() {
        return None;
    }
    let finding = refusal(vocabulary.keys.model, Code::BadTokenizer, describe_bytes(&missing))
        .detail("llama.cpp crashes on the first character that it cannot spell");
    // If there are 256 tokens of that type, their order says which one has the wrong text.
    let Ok(ids) = <[u32; 256]>::try_from(byte_tokens) else { return Some(finding) };
    let setting = |&byte: &u8| format!("{TOKENS}[{}]={}", ids[usize::from(byte)], text_of(byte));
    Some(with_edit(finding, vocabulary.keys.model, &Vec::from_iter(missing.iter().map(setting))))
}

/// These pre-tokenizers work on characters, and not on GPT-2's spelling of bytes.
const PRE_WITHOUT_BYTES: [&str; 7] = [
    "domyn-small",
    "gemma4",
    "granite-embed-multi-311m",
    "mmbert",
    "sarvam-moe",
    "soprano",
    "whitespace",
];

/// GPT-2's BPE has one character for each byte. The bytes that cannot be printed get the characters
/// from U+0100 on, in their order.
fn missing_byte_characters(vocabulary: &Vocabulary<'_>) -> Option<Finding> {
    let (keys, pre) = (&vocabulary.keys, vocabulary.keys.text("tokenizer.ggml.pre"));
    // The `loader` check reports a tokenizer of which it is not known how it spells bytes.
    let is_known = is_known_pre_tokenizer(pre) && keys.value("tokenizer.ggml.merges").is_some();
    if !is_known || PRE_WITHOUT_BYTES.contains(&pre) {
        return None;
    }
    let mut is_there = [false; 0x144];
    for (_, text, _) in vocabulary.all().filter(|(_, text, _)| text.len() <= 2) {
        let mut chars = str::from_utf8(text).unwrap_or_default().chars();
        if let (Some(only), None) = (chars.next(), chars.next())
            && let Some(flag) = is_there.get_mut(only as usize)
        {
            *flag = true;
        }
    }
    let is_printable = |byte: u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
    let character_of = |byte: u8| match is_printable(byte) {
        true => usize::from(byte),
        false => 0x100 + (0..byte).filter(|&earlier| !is_printable(earlier)).count(),
    };
    // Sound vocabularies lack bytes that their training text did not have, such as control codes.
    let is_in_usual_text =
        |byte: u8| matches!(byte, b'\n' | b' '..=b'~' | 0x80..=0xBF | 0xC2..=0xC3 | 0xE2);
    let missing: Vec<_> = (0..=u8::MAX)
        .filter(|&byte| is_in_usual_text(byte) && !is_there[character_of(byte)])
        .collect();
    if missing.is_empty() {
        return None;
    }
    let finding = warning(vocabulary.keys.model, Code::BadTokenizer, describe_bytes(&missing));
    Some(finding.detail("llama.cpp leaves such a byte out of the prompt, without a word"))
}

pub(super) fn reranker_faults(vocabulary: &Vocabulary<'_>) -> Vec<Finding> {
    let (keys, model) = (&vocabulary.keys, vocabulary.keys.model);
    let mut findings = Vec::new();
    if !vocabulary.is_for_reranking() {
        return findings;
    }
    let has_head =
        ["cls.weight", "cls.output.weight"].iter().any(|name| keys.tensor(name).is_some());
    if !has_head && model.has_every_header() && model.tensor_count() > 0 {
        let predicate =
            "is a reranker without its head: it has no cls.weight and no cls.output.weight";
        let finding = warning(model, Code::RerankerHeadMissing, predicate);
        findings.push(finding.detail("llama.cpp runs it, but its scores mean nothing"));
    }
    if vocabulary.len() > 0 && !vocabulary.adds_bos && vocabulary.with_role("bos").is_none() {
        let predicate = format!("is a reranker, but {} names no token", key_of_role("bos"));
        findings.push(
            refusal(model, Code::BadTokenizer, predicate).detail("llama.cpp needs one to rerank"),
        );
    }
    findings
}
