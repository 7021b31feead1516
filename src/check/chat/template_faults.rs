//! The findings about a template that does not parse, fails when it runs, or loses a message.

use super::conversations::{Conversation, Message, lost_message};
use super::corrections::{self, with_fix};
use super::jinja::Failure;
use super::templates::{Source, Trial};
use super::vocabulary::Vocabulary;
use crate::display::Escaped;
use crate::remedy::{Flag, Phrase, phrase, verb};
use crate::{Code, Finding};

/// The hint for a template that gguf cannot correct.
pub(super) fn how_to_replace() -> Phrase {
    let advice = "to take the template from the model's original repository, use ";
    phrase![advice, verb("edit"), " with ", Flag::ChatTemplate, " hf://USER/REPO"]
}

/// One template of a model.
pub(super) struct Faults<'a> {
    pub source: &'a Source<'a>,
    pub vocabulary: &'a Vocabulary<'a>,
    /// Whether every chat depends on this template.
    pub is_for_chat: bool,
}

impl Faults<'_> {
    fn finding(&self, code: Code, predicate: String) -> Finding {
        let label = &self.vocabulary.keys.model.label;
        Finding::about(label, code, predicate).hint(how_to_replace()).into_warning()
    }

    /// `a chat template`, or the key of one that is not the default.
    fn name(&self) -> String {
        if self.is_for_chat {
            return "a chat template".into();
        }
        format!("a template in {}", Escaped::name(self.source.key))
    }

    fn with_line(&self, finding: Finding, line: usize) -> Finding {
        let Some(text) = self.source.text.lines().nth(line.saturating_sub(1)) else {
            return finding;
        };
        finding.detail(format!("line {line} is: {}", Escaped::name(text.trim().as_bytes())))
    }

    /// The finding for a template that still has the escapes of the JSON file that it came from.
    pub fn json_escapes(&self, can_be_parsed: bool) -> Option<Finding> {
        corrections::unescaped(&self.source.text, self.vocabulary)?;
        let predicate = format!("has {} that is still escaped, as in a JSON file", self.name());
        let finding = with_fix(self.finding(Code::BadTemplate, predicate), self.vocabulary);
        if can_be_parsed {
            return Some(finding.detail("the model gets escapes such as \\n as plain text"));
        }
        Some(self.stopping_chat(finding))
    }

    fn stopping_chat(&self, finding: Finding) -> Finding {
        if !self.is_for_chat {
            return finding;
        }
        finding.detail("llama.cpp cannot start a chat with it").refused_by_llama_cpp()
    }

    /// `None` if the failure says nothing about llama.cpp.
    pub fn of_parsing(&self, failure: &Failure) -> Option<Finding> {
        let key = Escaped::name(self.source.key);
        let (line, predicate) = match failure {
            Failure::Syntax { line, cause } => {
                let cause = Escaped::name(cause.as_bytes());
                (line, format!("has a syntax error in line {line} of {key}: {cause}"))
            }
            Failure::Unsupported { line, feature } => {
                let feature = Escaped::name(feature.as_bytes());
                (line, format!("has {} with {feature}, which llama.cpp cannot read", self.name()))
            }
            _ => return None,
        };
        if let Some(finding) = self.json_escapes(false) {
            return Some(finding);
        }
        let finding = self.with_line(self.finding(Code::BadTemplate, predicate), *line);
        let finding = self.stopping_chat(finding);
        if corrections::with_known_escapes(&self.source.text, self.vocabulary).is_some() {
            return Some(with_fix(finding, self.vocabulary));
        }
        Some(finding)
    }

    /// The first conversation for which the template gives no prompt, although it should.
    pub fn of_running(&self, trial: &Trial) -> Option<Finding> {
        trial.outcomes.iter().find_map(|(conversation, outcome)| {
            let finding = self.of_failure(*conversation, outcome.as_ref().err()?)?;
            // A user who has no tools can chat with such a model.
            if *conversation == Conversation::WithTools {
                return Some(finding);
            }
            Some(finding.refused_by_llama_cpp())
        })
    }

    fn of_failure(&self, conversation: Conversation, failure: &Failure) -> Option<Finding> {
        use Conversation::*;
        let (name, when) = (self.name(), conversation.description());
        let bad_template = |predicate| self.finding(Code::BadTemplate, predicate);
        match (failure, conversation) {
            // llama-server never renders a finished chat, and a model may lack a system role or tools.
            (_, Finished) | (Failure::Raised(_), WithSystem | WithTools) => None,
            (Failure::Raised(message), _) => {
                let message = format!("its message is: {}", Escaped::name(message.as_bytes()));
                Some(bad_template(format!("has {name} that refuses {when}")).detail(message))
            }
            (Failure::Broken { line, cause }, _) => {
                let cause = Escaped::name(cause.as_bytes());
                let finding = bad_template(format!("has {name} that fails in {when}: {cause}"));
                Some(self.with_line(finding, *line))
            }
            (Failure::Endless, _) => {
                let finding = bad_template(format!("has {name} that does not end in {when}"));
                Some(finding.detail("gguf stopped it, because it went on looping or growing"))
            }
            _ => None,
        }
    }

    pub fn lost_message(&self, trial: &Trial) -> Option<Finding> {
        let (conversation, message) =
            trial.outcomes.iter().find_map(|(conversation, outcome)| {
                let is_sent =
                    !matches!(conversation, Conversation::Finished | Conversation::WithTools);
                let prompt = outcome.as_ref().ok().filter(|_| is_sent)?;
                Some((conversation, lost_message(*conversation, prompt)?))
            })?;
        let which = match (conversation, message) {
            (_, Message::System) => "the system message",
            (_, Message::Answer) => "the model's earlier answers",
            (Conversation::FirstMessage, _) => "the user's message",
            (Conversation::WithSystem, _) => "a user's message, in a chat with a system message",
            (_, Message::Question) => "the user's earlier messages",
            _ => "the user's second message",
        };
        let predicate = format!("has {} that drops {which}", self.name());
        let see =
            phrase!["to see what the model gets, use ", verb("inspect"), " with ", Flag::Chat];
        Some(self.finding(Code::MessageDropped, predicate).detail(see))
    }
}
