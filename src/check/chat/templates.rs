//! The templates of a model, and what each makes of the conversations.

use std::borrow::Cow;

use super::conversations::{Conversation, Renderer};
use super::jinja::{Failure, Template, as_engine_reads};
use super::vocabulary::Vocabulary;
use crate::model::Model;

/// The key of the default template.
pub(crate) const TEMPLATE_KEY: &str = "tokenizer.chat_template";
/// llama.cpp uses this one for a chat with tools.
pub(super) const TOOL_USE_KEY: &str = "tokenizer.chat_template.tool_use";

/// Real models have up to four templates.
pub(super) const MOST_TEMPLATES: usize = 100;

/// What llama.cpp uses if a model has no template, or has only the word `chatml`.
pub(super) const CHATML: &str = "\
    {% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// The name in the key of a template that is not the default one.
pub(crate) fn template_name(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(TEMPLATE_KEY.as_bytes())?.strip_prefix(b".")
}

pub(crate) fn is_template_key(key: &[u8]) -> bool {
    key == TEMPLATE_KEY.as_bytes() || template_name(key).is_some()
}

/// A template and its key.
pub(super) struct Source<'m> {
    pub key: &'m [u8],
    pub text: Cow<'m, str>,
}

impl<'m> Source<'m> {
    /// Every template of the model that is in Jinja. A reranker's is plain text.
    pub fn all(model: &'m Model) -> impl Iterator<Item = Self> {
        model.keys().into_iter().filter_map(|key| {
            let is_jinja =
                is_template_key(key.name()) && template_name(key.name()) != Some(b"rerank");
            let text = key.value().as_bytes().filter(|_| is_jinja)?;
            Some(Self { key: key.name(), text: String::from_utf8_lossy(text) })
        })
    }

    pub fn at(model: &'m Model, key: &'static str) -> Option<Self> {
        let text = model.get(key)?.as_bytes().filter(|text| !text.is_empty())?;
        Some(Self { key: key.as_bytes(), text: String::from_utf8_lossy(text) })
    }

    /// The template that llama.cpp uses for a chat without tools, if the model gives one.
    pub fn for_chat(model: &'m Model) -> Option<Self> {
        match Self::at(model, TEMPLATE_KEY) {
            Some(source) if source.text == "chatml" => {
                Self::at(model, TOOL_USE_KEY).or(Some(Self { text: CHATML.into(), ..source }))
            }
            None => Self::at(model, TOOL_USE_KEY),
            default => default,
        }
    }

    /// Whether it takes messages with the roles of a reranker.
    pub fn is_for_ranking(&self) -> bool {
        let has_word = |word| {
            ['"', '\''].iter().any(|quote| self.text.contains(&format!("{quote}{word}{quote}")))
        };
        has_word("query") && has_word("document") && !has_word("user")
    }

    /// Whether llama.cpp has code of its own for this template, which rewrites the messages.
    pub fn needs_special_messages(&self) -> bool {
        self.text.contains("[source_lang_code]") && self.text.contains("[target_lang_code]")
    }
}

/// The conversations that need no tools, in the order in which a user would meet their faults.
pub(super) const PLAIN: [Conversation; 4] = [
    Conversation::FirstMessage,
    Conversation::TwoRounds,
    Conversation::WithSystem,
    Conversation::Finished,
];

/// What a template has made of some conversations.
#[derive(Default)]
pub(super) struct Trial {
    pub outcomes: Vec<(Conversation, Result<String, Failure>)>,
}

impl Trial {
    /// It fails if the template cannot be parsed.
    pub fn of(
        text: &str,
        vocabulary: &Vocabulary<'_>,
        conversations: &[Conversation],
    ) -> Result<Self, Failure> {
        let text = as_engine_reads(text)?;
        let renderer = Renderer { template: &Template::compile(&text)?, vocabulary };
        let mut outcomes = Vec::new();
        for &conversation in conversations {
            outcomes.push((conversation, renderer.render(conversation)));
            // Each further conversation would use up the whole budget again.
            if let Some((_, Err(Failure::Endless))) = outcomes.last() {
                break;
            }
        }
        Ok(Self { outcomes })
    }

    pub fn prompt(&self, conversation: Conversation) -> Option<&str> {
        let (_, outcome) = self.outcomes.iter().find(|(tried, _)| *tried == conversation)?;
        outcome.as_deref().ok()
    }

    pub fn prompts(&self) -> impl Iterator<Item = &str> {
        self.outcomes.iter().filter_map(|(_, outcome)| outcome.as_deref().ok())
    }
}
