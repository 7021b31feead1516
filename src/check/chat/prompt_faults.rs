//! The findings about a prompt and a vocabulary that do not go together.

use super::conversations::Conversation;
use super::corrections::{self, with_fix};
use super::markers::{
    TurnEnd, markers_of, misspelled_markers, split_markers, turn_end, unused_family,
};
use super::template_faults::how_to_replace;
use super::templates::{Source, Trial};
use super::tokenizer_faults::token_change;
use super::vocabulary::{Marker, Token, Vocabulary, has_stop_text};
use crate::check::loader::findings::{warning, with_cure, with_edit};
use crate::check::tokenizer::{CONTROL, TOKEN_TYPES, USER_DEFINED};
use crate::display::{Count, Escaped, listed};
use crate::{Code, Finding};

/// A message names this many markers, and counts the others.
const MOST_NAMES: usize = 4;

fn names_of<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = texts.map(|text| Escaped::name(text.as_bytes()).to_string()).collect();
    if names.len() > MOST_NAMES {
        let more = Count::from(names.len() - MOST_NAMES).of("more marker");
        names.splice(MOST_NAMES.., [more]);
    }
    listed(&names, "and")
}

/// The template for a chat without tools, and its prompts.
pub(super) struct Prompts<'a> {
    pub source: &'a Source<'a>,
    pub vocabulary: &'a Vocabulary<'a>,
    pub plain: &'a Trial,
    pub with_tools: &'a Trial,
}

impl Prompts<'_> {
    fn warning(&self, code: Code, predicate: String) -> Finding {
        warning(self.vocabulary.keys.model, code, predicate)
    }

    pub fn faults(&self) -> Vec<Finding> {
        let end = turn_end(self.plain, self.vocabulary);
        let misspelled = misspelled_markers(self.plain, self.vocabulary);
        // Each of these faults would also look like the ones after it.
        let of_markers = self
            .foreign_template(&end, &misspelled)
            .or_else(|| self.misspelled_markers(&misspelled))
            .or_else(|| self.missing_stop(&end));
        [self.split_markers(), of_markers, self.double_bos()].into_iter().flatten().collect()
    }

    fn split_markers(&self) -> Option<Finding> {
        let prompts = self.plain.prompts().chain(self.with_tools.prompts());
        let tokens = split_markers(&Vec::from_iter(prompts), self.vocabulary);
        let (markers, them) = match tokens.len() {
            0 => return None,
            1 => ("the marker", "it"),
            _ => ("the markers", "them"),
        };
        let names = names_of(tokens.iter().map(|token| token.text));
        let predicate = format!("has {markers} {names} with a type that is not special");
        let finding = self.warning(Code::MarkerSplit, predicate).detail(format!(
            "the chat template uses {them}, and llama.cpp would split {them} into plain tokens"
        ));
        if self.vocabulary.keys.length(TOKEN_TYPES) < Some(self.vocabulary.len()) {
            return Some(finding);
        }
        let setting =
            |token: &Token<'_>| format!("{TOKEN_TYPES}[{}]={}", token.id, right_type(token));
        let settings: Vec<_> = tokens.iter().map(setting).collect();
        Some(with_edit(finding, self.vocabulary.keys.model, &settings))
    }

    fn lacks<'t>(&self, markers: impl Iterator<Item = &'t str>) -> Finding {
        let predicate = format!("lacks {}, which its chat template uses", names_of(markers));
        self.warning(Code::MarkerMissing, predicate).hint(how_to_replace())
    }

    /// Markers in plain text are normal in some families, so this needs evidence that a wrong spelling
    /// does not explain.
    fn foreign_template(
        &self,
        end: &TurnEnd<'_>,
        misspelled: &[(&str, Token<'_>)],
    ) -> Option<Finding> {
        let mut evidence = Vec::new();
        if let TurnEnd::GoesOn(Marker { text, token: None }) = end
            && !misspelled.iter().any(|(wrong, _)| wrong == text)
        {
            let end = Escaped::name(text.as_bytes());
            evidence.push(format!(
                "{end} ends a turn, but it is no token, so llama.cpp cannot stop there"
            ));
        }
        if let Some(start) = unused_family(self.plain, self.vocabulary)
            && !misspelled.iter().any(|(_, right)| *right == start)
        {
            evidence.push(format!(
                "the model has {} to start a turn, but no turn starts with it",
                start.text
            ));
        }
        if evidence.is_empty() {
            return None;
        }
        let markers = markers_of(self.plain.prompts(), self.vocabulary);
        let lacking = markers.iter().filter(|marker| marker.token.is_none());
        let mut finding = self.lacks(lacking.map(|marker| marker.text));
        finding.details = evidence;
        Some(finding.detail("the template is probably another model's"))
    }

    fn misspelled_markers(&self, misspelled: &[(&str, Token<'_>)]) -> Option<Finding> {
        if misspelled.is_empty() {
            return None;
        }
        let right = names_of(misspelled.iter().map(|(_, token)| token.text));
        let finding = self.lacks(misspelled.iter().map(|(wrong, _)| *wrong));
        let finding = finding.detail(format!("the vocabulary has another spelling: {right}"));
        match corrections::with_markers_respelled(&self.source.text, self.vocabulary) {
            Some(_) => Some(with_fix(finding, self.vocabulary)),
            None => Some(finding),
        }
    }

    fn missing_stop(&self, end: &TurnEnd<'_>) -> Option<Finding> {
        let TurnEnd::GoesOn(Marker { token: Some(token), .. }) = end else { return None };
        let (text, id) = (Escaped::name(token.text.as_bytes()), token.id);
        let predicate =
            format!("ends a turn with {text} (token {id}), but llama.cpp does not stop there");
        let finding = self.warning(Code::StopMissing, predicate);
        let finding = finding.detail("the model will go on, and write the next turns too");
        // llama.cpp never stops at this text in a vocabulary that has those for the other channels.
        if has_stop_text(token) {
            return Some(finding);
        }
        // A role is free if llama.cpp would stop at its present token anyway.
        let is_free =
            |role: &&str| self.vocabulary.with_role(role).is_none_or(|old| has_stop_text(&old));
        let role = ["eot", "eom"].into_iter().find(is_free).unwrap_or("eos");
        Some(with_cure(finding, self.vocabulary.keys.model, token_change(role, token)))
    }

    fn double_bos(&self) -> Option<Finding> {
        let prompt = self.plain.prompt(Conversation::FirstMessage)?;
        if self.vocabulary.bos_count(prompt) < 2 {
            return None;
        }
        let bos = Escaped::name(self.vocabulary.text_of_role("bos").as_bytes());
        let cause = if self.vocabulary.adds_bos {
            "llama.cpp adds one, and removes the template's only from the very start of the prompt"
        } else {
            "the chat template writes it twice"
        };
        let predicate = format!("starts each chat with its BOS token {bos} twice");
        let finding = self.warning(Code::DoubleBos, predicate).detail(cause);
        match corrections::with_one_bos(&self.source.text, self.vocabulary) {
            Some(_) => Some(with_fix(finding, self.vocabulary)),
            None => Some(finding.hint(how_to_replace())),
        }
    }
}

/// llama.cpp leaves control tokens out of an answer. So the markers that a client has to see in the
/// answer get the other special type, as they do from llama.cpp's converter.
fn right_type(token: &Token<'_>) -> u64 {
    let is_in_answers = ["think", "tool"].iter().any(|word| token.text.contains(word));
    if is_in_answers && !token.text.starts_with("<|") { USER_DEFINED } else { CONTROL }
}
