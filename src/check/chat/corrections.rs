//! The faults of a template that have only one cure. Each correction tries its own result, and gives
//! `None` unless the template has that fault and no longer has it afterwards.

use super::conversations::Conversation;
use super::jinja::{Failure, text_outside_tags, without_unknown_escapes};
use super::markers::misspelled_markers;
use super::templates::{PLAIN, Trial};
use super::vocabulary::{Token, Vocabulary, without_leading_blanks};
use crate::Finding;
use crate::check::loader::findings::with_cure;
use crate::remedy::Flag;

/// Makes the command that applies these corrections the hint.
pub(super) fn with_fix(finding: Finding, vocabulary: &Vocabulary<'_>) -> Finding {
    with_cure(finding, vocabulary.keys.model, vec![Flag::FixTemplate.into()])
}

/// The text after all corrections, if there is any.
pub(super) fn corrected(text: &str, vocabulary: &Vocabulary<'_>) -> Option<String> {
    let mut result: Option<String> = None;
    for correction in [unescaped, with_known_escapes, with_markers_respelled, with_one_bos] {
        result = correction(result.as_deref().unwrap_or(text), vocabulary).or(result);
    }
    result
}

fn two_rounds(text: &str, vocabulary: &Vocabulary<'_>) -> Result<String, Failure> {
    let mut trial = Trial::of(text, vocabulary, &[Conversation::TwoRounds])?;
    trial.outcomes.remove(0).1
}

/// JSON as Go and Ollama write it has these escapes too.
const HTML_ESCAPES: [(&str, &str); 3] = [("\\u003c", "<"), ("\\u003e", ">"), ("\\u0026", "&")];

/// The template without the escapes, and perhaps the quotes, of a JSON string.
pub(super) fn unescaped(text: &str, vocabulary: &Vocabulary<'_>) -> Option<String> {
    let whole = text.trim().trim_end_matches(',');
    let is_quoted = whole.starts_with('"') && whole.ends_with('"');
    if !is_quoted && !whole.contains('\\') {
        return None;
    }
    // Such a writer of JSON leaves no plain bracket.
    let has_html_escapes = whole.contains("\\u003c") && !whole.contains('<');
    let has_escape = |text: &str| text.contains("\\n") || text.contains("\\\"");
    // A JSON string is one line. A sound template may show `\n` to its model on purpose, but it
    // then has real line ends too.
    let has_json_escapes = |text: &str, prompt: &str| {
        let is_in_prompt = has_escape(prompt) && !prompt.contains('\n');
        let has_quotes = is_quoted && prompt.starts_with('"');
        !whole.contains('\n')
            && (is_in_prompt || has_quotes || text_outside_tags(text).any(has_escape))
    };
    let is_sound = |text: &str| match two_rounds(text, vocabulary) {
        Ok(prompt) if has_html_escapes && prompt.contains("\\u003c") => false,
        Ok(prompt) => !has_json_escapes(text, &prompt),
        Err(failure) => !matches!(failure, Failure::Syntax { .. } | Failure::Unsupported { .. }),
    };
    if is_sound(text) {
        return None;
    }
    let once = from_json_string(text);
    let twice = once.as_deref().and_then(from_json_string);
    let replace = |text: String, (escape, plain): &(&str, &str)| text.replace(escape, plain);
    let only_html = has_html_escapes.then(|| HTML_ESCAPES.iter().fold(text.to_owned(), replace));
    [once, twice, only_html].into_iter().flatten().find(|candidate| is_sound(candidate))
}

fn from_json_string(text: &str) -> Option<String> {
    let text = text.trim_end_matches(['\r', '\n']);
    let with_quotes = serde_json::from_str(text.trim_end_matches(','));
    with_quotes.or_else(|_| serde_json::from_str(&format!("\"{text}\""))).ok()
}

/// The template with no escape in a string that Jinja knows and llama.cpp does not.
pub(super) fn with_known_escapes(text: &str, vocabulary: &Vocabulary<'_>) -> Option<String> {
    let candidate = without_unknown_escapes(text);
    (candidate != text && Trial::of(&candidate, vocabulary, &[]).is_ok()).then_some(candidate)
}

pub(super) fn with_markers_respelled(text: &str, vocabulary: &Vocabulary<'_>) -> Option<String> {
    let trial = Trial::of(text, vocabulary, &PLAIN).ok()?;
    let misspelled = misspelled_markers(&trial, vocabulary);
    if misspelled.is_empty() {
        return None;
    }
    let respell =
        |text: String, (wrong, token): &(&str, Token<'_>)| text.replace(wrong, token.text);
    let candidate = misspelled.iter().fold(text.to_owned(), respell);
    let trial = Trial::of(&candidate, vocabulary, &PLAIN).ok()?;
    let is_cured =
        trial.prompts().next().is_some() && misspelled_markers(&trial, vocabulary).is_empty();
    is_cured.then_some(candidate)
}

/// The template with which a chat starts with one BOS, and not with two. Nothing else may change in
/// any prompt.
pub(super) fn with_one_bos(text: &str, vocabulary: &Vocabulary<'_>) -> Option<String> {
    let bos = vocabulary.with_role("bos")?.text;
    let try_all = |text: &str| {
        Trial::of(text, vocabulary, &[&PLAIN[..], &[Conversation::WithTools]].concat()).ok()
    };
    let old = try_all(text)?;
    if !old.prompts().any(|prompt| vocabulary.bos_count(prompt) > 1) {
        return None;
    }
    let without_tag = |(name, _): (usize, &str)| {
        let (start, end) = (text[..name].rfind("{{")?, name + text[name..].find("}}")? + 2);
        let is_only_bos = text[start..end].trim_matches(['{', '}', '-', ' ']) == "bos_token";
        is_only_bos.then(|| [&text[..start], &text[end..]].concat())
    };
    let mut candidates = vec![
        without_leading_blanks(text).to_owned(),
        text.replacen("{{ bos_token", "{{- bos_token", 1),
        text.replacen(bos, "", 1),
    ];
    candidates.extend(text.match_indices("bos_token").take(2).filter_map(without_tag));
    let old_rests: Vec<_> = old.prompts().map(|prompt| vocabulary.after_bos(prompt).1).collect();
    candidates.into_iter().find(|candidate| {
        let Some(new) = try_all(candidate) else { return false };
        new.prompts().all(|prompt| vocabulary.bos_count(prompt) == 1)
            && new
                .prompts()
                .map(|prompt| vocabulary.after_bos(prompt).1)
                .eq(old_rests.iter().copied())
    })
}
