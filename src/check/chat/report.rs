//! Tries the templates of a model, and gathers the findings and the notes.

use super::conversations::Conversation;
use super::jinja::{Failure, check_syntax};
use super::markers::{TurnEnd, turn_end};
use super::prompt_faults::Prompts;
use super::template_faults::Faults;
use super::templates::{MOST_TEMPLATES, PLAIN, Source, TEMPLATE_KEY, TOOL_USE_KEY, Trial};
use super::tokenizer_faults;
use super::vocabulary::Vocabulary;
use crate::Finding;
use crate::check::{Check, CheckKind};
use crate::display::{Count, Escaped};

#[derive(Default)]
pub(super) struct Report {
    findings: Vec<Finding>,
    /// What a user may want to know, although it is no fault.
    notes: Vec<String>,
    /// What could not be checked, and why.
    gaps: Vec<String>,
}

impl Report {
    pub fn on(vocabulary: &Vocabulary<'_>) -> Self {
        let mut report = Self::default();
        let source = Source::for_chat(vocabulary.keys.model);
        let (plain, with_tools) = match &source {
            Some(source) => report.try_chat_templates(source, vocabulary),
            None => Default::default(),
        };
        let is_tried =
            |key: &[u8]| key == TOOL_USE_KEY.as_bytes() || key == TEMPLATE_KEY.as_bytes();
        let others = Source::all(vocabulary.keys.model).filter(|other| !is_tried(other.key));
        report.parse_others(others, vocabulary);
        if vocabulary.why_not_usable().is_none() {
            report.check_tokenizer(vocabulary, source.as_ref(), &plain);
        }
        report.findings.extend(tokenizer_faults::reranker_faults(vocabulary));

        if !vocabulary.is_for_writing() || source.as_ref().is_some_and(Source::is_for_ranking) {
            report.notes.push("this model is not for chat".into());
        } else if let Some(source) = &source {
            let (plain, with_tools) = (&plain, &with_tools);
            report.check_prompts(&Prompts { source, vocabulary, plain, with_tools });
        } else {
            let note = "it has no chat template, like a base model; llama.cpp would use ChatML";
            report.notes.push(note.into());
        }
        report
    }

    /// The trial without tools, and the one with tools, for which a model may have another template.
    fn try_chat_templates(
        &mut self,
        source: &Source<'_>,
        vocabulary: &Vocabulary<'_>,
    ) -> (Trial, Trial) {
        const WITH_TOOLS: &[Conversation] = &[Conversation::WithTools];
        let plain = self.try_template(source, vocabulary, true, &PLAIN);
        let for_tools = Source::at(vocabulary.keys.model, TOOL_USE_KEY);
        let with_tools = if let Some(other) = for_tools.filter(|other| other.key != source.key) {
            self.try_template(&other, vocabulary, false, WITH_TOOLS)
        } else if self.findings.is_empty() && self.gaps.is_empty() {
            self.try_template(source, vocabulary, true, WITH_TOOLS)
        } else {
            // The same template would only show the same fault again.
            Trial::default()
        };
        (plain, with_tools)
    }

    /// The trial is empty if the template cannot be used at all.
    fn try_template(
        &mut self,
        source: &Source<'_>,
        vocabulary: &Vocabulary<'_>,
        is_for_chat: bool,
        conversations: &[Conversation],
    ) -> Trial {
        let faults = Faults { source, vocabulary, is_for_chat };
        let trial = match Trial::of(&source.text, vocabulary, conversations) {
            Ok(_) if source.needs_special_messages() => {
                self.gaps.push("the template, for which llama.cpp has special code".into());
                return Trial::default();
            }
            Ok(trial) => trial,
            Err(failure) => {
                self.add_parsing_failure(&faults, &failure);
                return Trial::default();
            }
        };
        if let Some(finding) = faults.json_escapes(true) {
            self.findings.push(finding);
            return Trial::default();
        }
        self.findings.extend(faults.of_running(&trial));
        let unsure = trial.outcomes.iter().find_map(|(conversation, outcome)| match outcome {
            Err(Failure::Unsure(reason)) => Some((conversation.description(), reason)),
            _ => None,
        });
        if let Some((conversation, reason)) = unsure {
            self.gaps.push(format!("{conversation} ({})", Escaped::name(reason.as_bytes())));
        }
        trial
    }

    fn add_parsing_failure(&mut self, faults: &Faults<'_>, failure: &Failure) {
        self.findings.extend(faults.of_parsing(failure));
        if let Failure::Unsure(reason) = failure {
            self.gaps.push(format!("{} ({reason})", Escaped::name(faults.source.key)));
        }
    }

    /// These templates are for other tasks, so no conversation suits them.
    fn parse_others<'m>(
        &mut self,
        mut others: impl Iterator<Item = Source<'m>>,
        vocabulary: &Vocabulary<'_>,
    ) {
        for source in others.by_ref().take(MOST_TEMPLATES) {
            if let Err(failure) = check_syntax(&source.text) {
                self.add_parsing_failure(
                    &Faults { source: &source, vocabulary, is_for_chat: false },
                    &failure,
                );
            }
        }
        if let more @ 1.. = others.count() {
            self.gaps.push(Count::from(more).of("more template"));
        }
    }

    fn check_tokenizer(
        &mut self,
        vocabulary: &Vocabulary<'_>,
        source: Option<&Source<'_>>,
        plain: &Trial,
    ) {
        let writes_bos = source.is_some_and(|source| source.text.contains("bos_token"));
        self.findings.extend(tokenizer_faults::wrong_bos(vocabulary, writes_bos));
        self.findings.extend(tokenizer_faults::missing_bytes(vocabulary));
        if vocabulary.is_for_writing() {
            let end = match turn_end(plain, vocabulary) {
                TurnEnd::Stops(token) => Some(token),
                TurnEnd::GoesOn(marker) => marker.token,
                TurnEnd::Unknown => None,
            };
            self.findings.extend(tokenizer_faults::ordinary_stops(vocabulary, end));
        }
    }

    fn check_prompts(&mut self, prompts: &Prompts<'_>) {
        let Prompts { source, vocabulary, plain, .. } = *prompts;
        let Some(first) = plain.prompt(Conversation::FirstMessage) else { return };
        if let Some(reason) = vocabulary.why_not_usable() {
            return self.gaps.push(format!("whether the template fits the tokenizer ({reason})"));
        }
        self.findings.extend(Faults { source, vocabulary, is_for_chat: true }.lost_message(plain));
        self.findings.extend(prompts.faults());
        self.findings.extend(tokenizer_faults::added_eos(vocabulary));
        self.notes.push(match turn_end(plain, vocabulary) {
            TurnEnd::Stops(token) => {
                format!(
                    "the template works, and a turn stops at {}",
                    Escaped::name(token.text.as_bytes())
                )
            }
            _ => "the template works; it writes no token at the end of a turn".into(),
        });
        let refuses_system = |(conversation, outcome): &(_, Result<_, _>)| {
            *conversation == Conversation::WithSystem && matches!(outcome, Err(Failure::Raised(_)))
        };
        if plain.outcomes.iter().any(refuses_system) {
            self.notes.push("it takes no system message".into());
        }
        if vocabulary.writes_added_bos(first) && vocabulary.bos_count(first) == 1 {
            let note =
                "the template writes BOS and the tokenizer adds it too, but a chat removes one";
            self.notes.push(note.into());
        }
    }

    pub fn into_check(mut self) -> Check {
        if self.findings.iter().any(|finding| finding.stops_llama_cpp) {
            self.notes = vec!["a chat in llama.cpp would fail".into()];
        } else if !self.findings.is_empty() {
            self.notes = vec!["the model may answer badly".into()];
        }
        if !self.gaps.is_empty() {
            self.notes.push(format!("not checked: {}", self.gaps.join(", ")));
        }
        let has_covered_all = self.gaps.is_empty() || !self.findings.is_empty();
        Check::made(CheckKind::Chat, self.findings, self.notes.join("; "))
            .partial_unless(has_covered_all)
    }
}
