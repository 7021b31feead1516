//! Whether each marker in a prompt reaches the model as one token, and whether a turn ends.

use std::collections::HashSet;

use super::conversations::{Conversation, Message};
use super::templates::Trial;
use super::vocabulary::{Marker, Token, Vocabulary};
use crate::check::tokenizer::BYTE;

/// A prompt has about a dozen different markers. Each of them costs a search of the vocabulary.
const MOST_MARKERS: usize = 32;

/// The tokens that start and end a turn, in families that use both only for that.
const FAMILIES: [(&str, &str); 7] = [
    ("<|im_start|>", "<|im_end|>"),
    ("<|start_header_id|>", "<|eot_id|>"),
    ("<|header_start|>", "<|eot|>"),
    ("<start_of_turn>", "<end_of_turn>"),
    ("<|turn>", "<turn|>"),
    ("<|START_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"),
    ("<|assistant|>", "<|end|>"),
];

/// The different markers of these prompts, in the order in which they first appear.
pub(super) fn markers_of<'a>(
    prompts: impl Iterator<Item = &'a str>,
    vocabulary: &Vocabulary<'a>,
) -> Vec<Marker<'a>> {
    let mut seen = HashSet::new();
    let all = prompts.flat_map(|prompt| vocabulary.markers_in(prompt));
    all.filter(|marker| seen.insert(marker.text)).collect()
}

/// The markers that start and end the turns. A built-in system prompt may have any other text in
/// brackets, but that comes before the first question.
fn markers_of_turns<'a>(prompts: &[&'a str], vocabulary: &Vocabulary<'a>) -> HashSet<&'a str> {
    let turns = prompts.iter().filter_map(|prompt| Some(Message::Question.split(prompt)?.1));
    let mut markers = markers_of(turns, vocabulary);
    markers.extend(prompts.iter().filter_map(|prompt| opening_marker(prompt, vocabulary)));
    markers.iter().map(|marker| marker.text).collect()
}

/// Whether the marker could be a tag of HTML or a word of prose, such as `<table>` or `[name]`.
fn is_one_word(marker: &str) -> bool {
    marker
        .trim_matches(['<', '/', '>', '[', ']'])
        .bytes()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
}

/// The markers that are in the vocabulary, and that llama.cpp would split all the same.
pub(super) fn split_markers<'a>(
    prompts: &[&'a str],
    vocabulary: &Vocabulary<'a>,
) -> Vec<Token<'a>> {
    // The other tokenizers look for the longest token, and so find such a marker.
    if !matches!(vocabulary.kind, "llama" | "gpt2" | "gemma4") {
        return Vec::new();
    }
    let of_turns = markers_of_turns(prompts, vocabulary);
    let mut markers = markers_of(prompts.iter().copied(), vocabulary);
    markers.retain(|marker| !is_one_word(marker.text) || of_turns.contains(marker.text));
    let tokens = markers.iter().filter_map(|marker| marker.token);
    let normal = tokens.filter(|token| !token.is_special && token.kind != BYTE);
    let mut tokens: Vec<_> = normal.take(MOST_MARKERS).collect();
    if !tokens.is_empty() {
        let merged = merged_texts(&tokens, vocabulary);
        tokens.retain(|token| !merged.contains(token.text));
    }
    tokens
}

/// The texts of those tokens that the tokenizer can build from two smaller ones, such as `<br>`.
fn merged_texts<'a>(tokens: &[Token<'a>], vocabulary: &Vocabulary<'a>) -> HashSet<&'a str> {
    let halves = tokens.iter().flat_map(|token| {
        let text = token.text;
        text.char_indices().skip(1).map(move |(place, _)| (text, text.split_at(place)))
    });
    // SentencePiece joins any two tokens. BPE joins only those that its list of merges names.
    if vocabulary.kind == "llama" {
        let parts: HashSet<_> =
            halves.clone().flat_map(|(_, (a, b))| [a.as_bytes(), b.as_bytes()]).collect();
        let found: HashSet<_> =
            vocabulary.all().map(|(_, text, _)| text).filter(|text| parts.contains(text)).collect();
        let has = |part: &str| found.contains(part.as_bytes());
        return halves.filter(|(_, (a, b))| has(a) && has(b)).map(|(text, _)| text).collect();
    }
    let merges = vocabulary.keys.value("tokenizer.ggml.merges").and_then(|value| value.as_array());
    let merges = merges.into_iter().flatten().filter_map(|merge| merge.as_str());
    let of_brackets: HashSet<_> = merges.filter(|merge| merge.starts_with(['<', '['])).collect();
    halves
        .filter(|(_, (a, b))| of_brackets.contains(&*format!("{a} {b}")))
        .map(|(text, _)| text)
        .collect()
}

/// The markers that the vocabulary lacks, each with a special token that has nearly its text.
pub(super) fn misspelled_markers<'a>(
    trial: &'a Trial,
    vocabulary: &Vocabulary<'a>,
) -> Vec<(&'a str, Token<'a>)> {
    let prompts: Vec<_> = trial.prompts().collect();
    let of_turns = markers_of_turns(&prompts, vocabulary);
    let with_token = |marker: &Marker<'a>| {
        let letters = letters_of(marker.text);
        let has_bar = |text: &str| text.contains(['|', '｜']);
        // A template may have `<tool_call>` as text beside the token `<|tool_call|>`.
        let is_free = |token: &Token<'_>| {
            has_bar(marker.text) || !prompts.iter().any(|prompt| prompt.contains(token.text))
        };
        let token = vocabulary.tokens.iter().find(|token| {
            token.is_special
                && token.text.starts_with(&marker.text[..1])
                && are_nearly_equal(&letters_of(token.text), &letters)
                && is_free(token)
        })?;
        Some((marker.text, *token))
    };
    let mut lacking = markers_of(prompts.iter().copied(), vocabulary);
    lacking.retain(|marker| marker.token.is_none() && !is_one_word(marker.text));
    lacking
        .iter()
        .take(MOST_MARKERS)
        .filter(|marker| of_turns.contains(marker.text))
        .filter_map(with_token)
        .collect()
}

/// The kinds of bar and of space are what goes wrong when a marker is copied. A slash has a meaning.
fn letters_of(marker: &str) -> String {
    marker
        .chars()
        .filter(|&c| c.is_alphanumeric() || c == '/')
        .flat_map(char::to_lowercase)
        .collect()
}

/// Short names and numbered ones are different tokens even if only one character differs.
fn are_nearly_equal(a: &str, b: &str) -> bool {
    let is_long_word = |text: &str| text.len() >= 7 && text.bytes().all(|c| c.is_ascii_lowercase());
    a == b || is_long_word(a) && is_long_word(b) && strsim::damerau_levenshtein(a, b) == 1
}

/// The marker with which a prompt starts. BOS counts only if no other marker follows it directly,
/// because some models use it to start each turn.
fn opening_marker<'a>(prompt: &'a str, vocabulary: &Vocabulary<'a>) -> Option<Marker<'a>> {
    let at_start = |text: &'a str| {
        let first = *vocabulary.markers_in(text).first()?;
        text.trim_start().starts_with(first.text).then_some(first)
    };
    let (before, _) = Message::Question.split(prompt)?;
    before.strip_prefix(vocabulary.text_of_role("bos")).and_then(at_start).or(at_start(before))
}

/// If the template is another family's, the token with which the model's own family starts a turn.
///
/// Many sound models write their markers as plain text, even with such a token in their vocabulary.
/// But their EOS is then not the token with which that family ends a turn.
pub(super) fn unused_family<'a>(
    trial: &'a Trial,
    vocabulary: &Vocabulary<'a>,
) -> Option<Token<'a>> {
    if opening_marker(trial.prompt(Conversation::FirstMessage)?, vocabulary)?.token.is_some() {
        return None;
    }
    let (start, _) = FAMILIES.iter().find(|(_, end)| *end == vocabulary.text_of_role("eos"))?;
    // This leaves out the start of the prompt, where the same token may be BOS.
    let (_, before_answer) = Message::Question.split(trial.prompt(Conversation::FirstMessage)?)?;
    let is_used = before_answer.contains(start);
    vocabulary.find(start).filter(|_| !is_used)
}

/// How a template ends the model's turn.
pub(super) enum TurnEnd<'a> {
    Stops(Token<'a>),
    /// llama.cpp would go on after this marker.
    GoesOn(Marker<'a>),
    /// The template writes no end. The model may have learned to write EOS all the same.
    Unknown,
}

pub(super) fn turn_end<'a>(trial: &'a Trial, vocabulary: &Vocabulary<'a>) -> TurnEnd<'a> {
    let after_answer = |conversation| Some(Message::Answer.split(trial.prompt(conversation)?)?.1);
    let between =
        after_answer(Conversation::TwoRounds).and_then(|rest| Message::NextQuestion.split(rest));
    let between = vocabulary.markers_in(between.map_or("", |(before, _)| before));
    let at_end = vocabulary.markers_in(after_answer(Conversation::Finished).unwrap_or(""));
    let tokens = at_end.iter().chain(&between).filter_map(|marker| marker.token);
    if let Some(token) = tokens.into_iter().find(|token| token.stops) {
        return TurnEnd::Stops(token);
    }
    let Some(&first) = between.first() else { return TurnEnd::Unknown };
    // A GLM model ends its turn by starting the next one.
    if first.text == "<|user|>" && vocabulary.find("<|observation|>").is_some() {
        return TurnEnd::GoesOn(first);
    }
    // What follows the answer whether or not the chat goes on is its end, and not the next start.
    let opening = trial
        .prompt(Conversation::FirstMessage)
        .and_then(|prompt| opening_marker(prompt, vocabulary));
    let shared = between.iter().zip(&at_end).take_while(|(a, b)| a == b && Some(**a) != opening);
    let shared: Vec<_> = shared.map(|(marker, _)| *marker).collect();
    let is_named_as_end = |marker: &&Marker<'_>| {
        ["end", "eom", "eos", "eot"].iter().any(|word| letters_of(marker.text).contains(word))
    };
    let end = shared
        .iter()
        .rfind(is_named_as_end)
        .or(shared.iter().find(|marker| !marker.text.starts_with("</")))
        .or(shared.last())
        // Some templates leave the last answer open, so that the model can continue it.
        .or(Some(&first).filter(|first| is_named_as_end(first) && Some(**first) != opening));
    match end {
        // ERNIE has this marker in its history, but has learned to write its EOS instead.
        Some(end)
            if end.text == "<|end_of_sentence|>"
                && end.token.is_some()
                && vocabulary.text_of_role("eos") == "</s>" =>
        {
            TurnEnd::Unknown
        }
        Some(end) => TurnEnd::GoesOn(*end),
        None => TurnEnd::Unknown,
    }
}
