//! The tokenizer: its kind, its arrays, and the ids of its special tokens.

use std::collections::HashMap;

use twox_hash::XxHash64;

use super::findings::{refusal, warning};
use super::header::{Loader, Setting, TOKENS};
use super::keys::wrong_type;
use super::rules;
use crate::display::{Count, Escaped, listed};
use crate::format::{Array, Value};
use crate::{Code, Finding};

const KIND: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";
const MERGES: &str = "tokenizer.ggml.merges";
const PER_TOKEN: [(&str, &[&str]); 2] =
    [("tokenizer.ggml.scores", &["f32", "i32"]), ("tokenizer.ggml.token_type", &["i32"])];

/// The keys that are single values have been checked with all the others.
pub(super) fn check(header: &Loader<'_>) -> Vec<Finding> {
    let model = header.metadata.model;
    let Some(kind) = model.get(KIND).and_then(|value| value.as_bytes()) else { return Vec::new() };
    if !is_listed(kind, "tokenizers") {
        let predicate =
            format!("has {KIND} = {}, which llama.cpp does not know", Value::String(kind));
        let known =
            format!("it knows {}", listed(&Vec::from_iter(rules::list("tokenizers")), "and"));
        return vec![refusal(model, Code::BadTokenizer, predicate).detail(known)];
    }
    if matches!(kind, b"none" | b"no_vocab") {
        return Vec::new();
    }
    let mut tokenizer = Tokenizer { header, kind, findings: Vec::new() };
    tokenizer.check_pre_and_merges();
    if kind == b"t5" {
        tokenizer.array("tokenizer.ggml.precompiled_charsmap", &["u8", "i8"]);
    }
    tokenizer.array("tokenizer.ggml.suppress_tokens", &["i32"]);
    tokenizer.require(TOKENS);
    if let Some(tokens) = tokenizer.array(TOKENS, &["string"]) {
        tokenizer.check_lengths(tokens.len());
        tokenizer.check_repeats(tokens);
        tokenizer.check_special_ids(tokens.len());
    }
    tokenizer.findings
}

fn is_listed(word: &[u8], list: &str) -> bool {
    rules::list(list).any(|listed| listed.as_bytes() == word)
}

struct Tokenizer<'h> {
    header: &'h Loader<'h>,
    kind: &'h [u8],
    findings: Vec<Finding>,
}

impl<'h> Tokenizer<'h> {
    fn refuse(&mut self, code: Code, predicate: String) {
        self.findings.push(refusal(self.header.metadata.model, code, predicate));
    }

    fn require(&mut self, key: &str) {
        if self.header.metadata.value(key).is_none() {
            let kind = Escaped::name(self.kind);
            let predicate =
                format!("lacks the key {key}, which llama.cpp needs for a {kind} tokenizer");
            self.refuse(Code::KeyMissing, predicate);
        }
    }

    /// The key's array, if it has one of these types. Any other value is a finding.
    fn array(&mut self, key: &str, item_types: &[&str]) -> Option<Array<'h>> {
        let value = self.header.metadata.value(key)?;
        let array = value.as_array().filter(|array| item_types.contains(&array.item_type().name()));
        if array.is_none() {
            self.findings.push(wrong_type(self.header.metadata.model, key, value, &[], item_types));
        }
        array
    }

    fn check_pre_and_merges(&mut self) {
        let model = self.header.metadata.model;
        let pre = model.get(PRE).map_or(Some(&b""[..]), |value| value.as_bytes());
        if is_listed(self.kind, "tokenizers-with-merges") {
            if !pre.is_some_and(|pre| is_listed(pre, "pre-tokenizers-without-merges")) {
                self.require(MERGES);
            }
            self.array(MERGES, &["string"]);
        }
        match pre.filter(|_| is_listed(self.kind, "tokenizers-with-pre")) {
            Some(b"") => {
                let predicate = format!("lacks the key {PRE}, so llama.cpp may split text wrongly");
                let remark = "the model loads, but its answers can be worse";
                self.findings.push(warning(model, Code::BadTokenizer, predicate).detail(remark));
            }
            Some(pre) if !is_listed(pre, "pre-tokenizers") => {
                let pre = Escaped::name(pre);
                let predicate = format!("has {PRE} = {pre}, which llama.cpp does not know");
                let hint = format!("a version newer than {} may know it", rules::llama_cpp());
                self.findings.push(refusal(model, Code::BadTokenizer, predicate).hint(hint));
            }
            _ => {}
        }
    }

    fn check_lengths(&mut self, tokens: usize) {
        for (key, item_types) in PER_TOKEN {
            if let Some(short) = self.array(key, item_types).filter(|array| array.len() < tokens) {
                let (items, tokens) = (Count::from(short.len()).of("item"), Count::from(tokens));
                let predicate = format!(
                    "has {items} in {key}, but llama.cpp needs {tokens}, one for each token"
                );
                self.refuse(Code::KeyType, predicate);
            }
        }
    }

    /// A set of the texts would take several times the memory of the header, so this sorts hashes.
    fn check_repeats(&mut self, tokens: Array<'_>) {
        // llama.cpp reads a token up to its first NUL, and gives each empty one a name of its own.
        let texts = || {
            let all = tokens.iter().filter_map(|token| token.as_bytes()).enumerate();
            let cut =
                all.map(|(id, text)| (id, &text[..memchr::memchr(0, text).unwrap_or(text.len())]));
            cut.filter(|(_, text)| !text.is_empty())
        };
        let hash = |text: &[u8]| XxHash64::oneshot(0, text);
        let mut hashes: Vec<_> = texts().map(|(_, text)| hash(text)).collect();
        hashes.sort_unstable();
        let repeats = hashes.windows(2).filter(|pair| pair[0] == pair[1]).count();
        let Some(repeated) = hashes.windows(2).find(|pair| pair[0] == pair[1]) else { return };
        let mut first_ids = HashMap::new();
        for (id, text) in texts().filter(|(_, text)| hash(text) == repeated[0]) {
            if let Some(first) = first_ids.insert(text, id) {
                let token = Escaped::name(text);
                let predicate =
                    format!("has the token \"{token}\" twice, with the ids {first} and {id}");
                let mut finding =
                    refusal(self.header.metadata.model, Code::BadTokenizer, predicate);
                if repeats > 1 {
                    finding = finding.detail(format!(
                        "it has {} like it",
                        Count::from(repeats - 1).of("more token")
                    ));
                }
                return self.findings.push(finding);
            }
        }
    }

    fn check_special_ids(&mut self, tokens: usize) {
        let header = self.header;
        for rule in &header.rules.keys {
            let name = header.rules.key_names[rule.key];
            if name.starts_with("tokenizer.")
                && name.ends_with("_token_id")
                && let Setting::Single(Value::U32(id)) = header.settings[rule.key]
                && id as usize >= tokens
            {
                let predicate =
                    format!("has {name} = {id}, but only {}", Count::from(tokens).of("token"));
                let remark =
                    "ids start at 0; llama.cpp loads the model, and uses another token or none";
                let finding = warning(header.metadata.model, Code::BadTokenizer, predicate);
                self.findings.push(finding.detail(remark));
            }
        }
    }
}
