//! `--token`: the keys of the special tokens, and the id of a token by its text.

use crate::check::tokenizer::{CONTROL, TOKENS};
use crate::display::{Count, Escaped};
use crate::format::{Array, Value};
use crate::model::Model;
use crate::model::edits::KeyChange;
use crate::remedy::{Flag, phrase};
use crate::{Code, Finding};

const MOST_SUGGESTIONS: usize = 5;

/// What the user calls a token, and what its key does. The format misspells "separator".
const NAMES: [(&[&str], &str); 15] = [
    (&["bos"], "bos"),
    (&["eos"], "eos"),
    (&["eot"], "eot"),
    (&["eom"], "eom"),
    (&["unk", "unknown"], "unknown"),
    (&["sep", "separator", "seperator"], "seperator"),
    (&["pad", "padding"], "padding"),
    (&["mask"], "mask"),
    (&["cls"], "cls"),
    (&["fim_pre"], "fim_pre"),
    (&["fim_suf"], "fim_suf"),
    (&["fim_mid"], "fim_mid"),
    (&["fim_pad"], "fim_pad"),
    (&["fim_rep"], "fim_rep"),
    (&["fim_sep"], "fim_sep"),
];

pub(super) fn key_of_token(name: &str) -> Result<String, Finding> {
    let lower = name.to_ascii_lowercase();
    let short = lower.trim_end_matches("_id").trim_end_matches("_token");
    if let Some((_, in_key)) = NAMES.iter().find(|(names, _)| names.contains(&short)) {
        return Ok(format!("tokenizer.ggml.{in_key}_token_id"));
    }
    let known: Vec<_> = NAMES.iter().map(|(names, _)| names[0]).collect();
    let message =
        format!("'{}' is not the name of a special token", Escaped::name(name.as_bytes()));
    Err(Finding::error(Code::Usage, message)
        .hint(format!("use one of these: {}", known.join(", "))))
}

/// A text that is only digits is an id. The arrays are those that the model is going to have.
pub(super) fn id_of_token(
    model: &Model,
    tokens: Option<Array<'_>>,
    types: Option<Array<'_>>,
    text: &str,
) -> Result<u32, Finding> {
    let refusal = |predicate: String| Finding::about(&model.label, Code::Usage, predicate);
    let Some(tokens) = tokens else {
        let problem = refusal(format!("has no vocabulary: it lacks the key {TOKENS}"));
        return Err(problem.hint("check that it is the right model"));
    };
    if text.is_empty() {
        let problem = Finding::error(Code::Usage, phrase![Flag::Token, " has no text after the ="]);
        return Err(problem.hint("give the exact text of one token, or its id"));
    }
    let quoted = Escaped::name(text.as_bytes());
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().ok().filter(|&id| (id as usize) < tokens.len()).ok_or_else(|| {
            refusal(format!("has no token with the id {quoted}")).hint(format!(
                "it has {}, and the first has the id 0",
                Count::from(tokens.len()).of("token")
            ))
        });
    }
    let texts = || (0..).zip(tokens).filter_map(|(id, token)| Some((id, token.as_bytes()?)));
    let ids: Vec<u32> =
        texts().filter(|(_, token)| *token == text.as_bytes()).map(|(id, _)| id).collect();
    let is_control = |id: &&u32| {
        let kind = types.and_then(|types| types.iter().nth(**id as usize));
        kind.and_then(|kind| kind.as_u64()) == Some(CONTROL)
    };
    let controls: Vec<_> = ids.iter().filter(is_control).collect();
    match (&ids[..], &controls[..]) {
        ([id], _) | (_, &[id]) => Ok(*id),
        ([], _) => {
            let mut problem = refusal(format!("has no token '{quoted}'"));
            let similar =
                texts().filter(|(_, token)| is_similar(&String::from_utf8_lossy(token), text));
            let describe =
                |(id, token)| format!("did you mean '{}' (id {id})?", Escaped::name(token));
            problem.details = similar.take(MOST_SUGGESTIONS).map(describe).collect();
            Err(problem.hint("give the exact text of one token, or its id"))
        }
        _ => {
            let ids: Vec<_> = ids.iter().take(MOST_SUGGESTIONS).map(u32::to_string).collect();
            Err(refusal(format!("has the token '{quoted}' more than once"))
                .hint(format!("give one of its ids instead: {}", ids.join(", "))))
        }
    }
}

/// Special tokens are often typed without their brackets, or with the wrong kind of bar.
fn is_similar(token: &str, wanted: &str) -> bool {
    let letters =
        |text: &str| -> String { text.chars().filter(char::is_ascii_alphanumeric).collect() };
    let is_special = token.starts_with(['<', '[']) && token.len() > 2;
    is_special
        && strsim::damerau_levenshtein(
            &letters(token).to_lowercase(),
            &letters(wanted).to_lowercase(),
        ) <= 1
}

/// Adds the texts of the tokens to each change of a token's id.
pub(crate) fn with_token_texts(model: &Model, mut changes: Vec<KeyChange>) -> Vec<KeyChange> {
    let old_tokens = model.get(TOKENS).and_then(|value| value.as_array());
    let new_key = changes.iter().find(|change| change.name() == TOKENS.as_bytes()).cloned();
    let new_tokens = new_key.as_ref().map_or(old_tokens, |change| change.new_value()?.as_array());
    let text_of = |tokens: Option<Array<'_>>, value: Option<Value<'_>>| {
        let id = usize::try_from(value?.as_u64()?).ok()?;
        Some(tokens?.iter().nth(id)?.as_bytes()?.to_vec())
    };
    for change in changes.iter_mut().filter(|change| change.name().ends_with(b"_token_id")) {
        change.tokens =
            [text_of(old_tokens, change.old_value()), text_of(new_tokens, change.new_value())];
    }
    changes
}
