//! The `chat` check: would a chat with this model work in llama.cpp? It needs only the headers.
//!
//! It does what llama-server does: it renders a few conversations, and cuts the prompts at the
//! special tokens. It judges those prompts, and not the text of the template.

mod conversations;
mod corrections;
mod jinja;
mod markers;
mod preview;
mod prompt_faults;
mod report;
mod template_faults;
mod templates;
mod tokenizer_faults;
mod vocabulary;

use std::borrow::Cow;

use super::purpose::FilePurpose;
use super::structure::why_headers_are_lacking;
use super::{Check, CheckKind};
use crate::Finding;
use crate::model::Model;
use jinja::{Failure, check_syntax, with_enough_stack};
use report::Report;
use template_faults::Faults;
use templates::{MOST_TEMPLATES, Source};
use vocabulary::Vocabulary;

pub(crate) use conversations::Conversation;
pub(crate) use preview::{Preview, preview};
pub(crate) use templates::{TEMPLATE_KEY, is_template_key, template_name};
pub(crate) use vocabulary::Token;

pub(crate) fn check(model: &Model) -> Check {
    let skipped = |reason: &str| Check::skipped(CheckKind::Chat, reason);
    let vocabulary = Vocabulary::of(model);
    let purpose = FilePurpose::of(model);
    let has_template = Source::all(model).next().is_some();
    let nothing_to_check = vocabulary.why_not_usable().filter(|_| !has_template);
    if nothing_to_check.is_some() && !model.has_every_header() {
        return skipped(why_headers_are_lacking(model));
    }
    use FilePurpose::{LanguageModel, Unstated, Vocabulary as OnlyVocabulary};
    if !matches!(purpose, LanguageModel | OnlyVocabulary | Unstated) {
        return skipped(&format!("this is {}", purpose.description()));
    }
    if let Some(reason) = nothing_to_check
        && !vocabulary.is_for_reranking()
    {
        return skipped(reason);
    }
    let judge = || Report::on(&vocabulary).into_check();
    with_enough_stack(judge).unwrap_or_else(|| skipped(jinja::ENGINE_STOPPED))
}

/// The finding if the template for chats is not even valid Jinja.
pub(super) fn syntax_error(model: &Model) -> Option<Finding> {
    let source = Source::at(model, TEMPLATE_KEY)?;
    let find = || {
        let failure = check_syntax(&source.text).err()?;
        let faults =
            Faults { source: &source, vocabulary: &Vocabulary::of(model), is_for_chat: true };
        faults.of_parsing(&failure).filter(|_| matches!(failure, Failure::Syntax { .. }))
    };
    with_enough_stack(find)?
}

/// The key and the new text of each template that has a fault with only one cure.
pub(crate) fn corrected_templates(model: &Model) -> Vec<(String, String)> {
    let vocabulary = Vocabulary::of(model);
    // A template that is not valid UTF-8 would lose those bytes.
    let sources = Source::all(model).filter(|source| matches!(source.text, Cow::Borrowed(_)));
    let correct = |source: Source<'_>| {
        Some((
            str::from_utf8(source.key).ok()?.to_owned(),
            corrections::corrected(&source.text, &vocabulary)?,
        ))
    };
    let sources: Vec<_> = sources.take(MOST_TEMPLATES).collect();
    with_enough_stack(|| sources.into_iter().filter_map(correct).collect()).unwrap_or_default()
}
