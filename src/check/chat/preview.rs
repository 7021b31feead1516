//! Conversations as the model would see them, for `inspect --chat`.

use super::conversations::Conversation;
use super::jinja::{ENGINE_STOPPED, Failure, with_enough_stack};
use super::markers::markers_of;
use super::templates::{CHATML, Source, TEMPLATE_KEY, TOOL_USE_KEY, Trial};
use super::vocabulary::{Token, Vocabulary};
use crate::display::Escaped;
use crate::model::Model;
use crate::remedy::{Flag, phrase};
use crate::{Code, Finding};

/// The most telling conversation is first.
const SHOWN: [Conversation; 4] = [
    Conversation::WithSystem,
    Conversation::TwoRounds,
    Conversation::FirstMessage,
    Conversation::WithTools,
];

pub(crate) struct Preview<'m> {
    /// Without a template, llama.cpp uses ChatML.
    pub has_template: bool,
    /// The special tokens of the prompts, in their order, and then the other stop tokens.
    pub tokens: Vec<Token<'m>>,
    /// The tokens that llama.cpp puts before and after each prompt.
    pub added_bos: Option<Token<'m>>,
    pub added_eos: Option<Token<'m>>,
    /// Each prompt is without the added tokens. A conversation that has none is left out.
    pub prompts: Vec<(Conversation, String)>,
}

pub(crate) fn preview(model: &Model) -> Result<Preview<'_>, Finding> {
    let (vocabulary, source) = (Vocabulary::of(model), Source::for_chat(model));
    if vocabulary.len() == 0 && source.is_none() {
        let predicate = "has no chat template and no vocabulary";
        let hint = "give a language model; in a set of shards, only the first has these keys";
        return Err(Finding::about(&model.label, Code::KeyMissing, predicate).hint(hint));
    }
    let text = source.as_ref().map_or(CHATML, |source| &source.text);
    let outcomes = with_enough_stack(|| {
        if source.as_ref().is_some_and(Source::needs_special_messages) {
            return Err(Failure::Unsure("llama.cpp has special code for this template".into()));
        }
        let mut outcomes = Trial::of(text, &vocabulary, &SHOWN)?.outcomes;
        if let Some(source) = Source::at(model, TOOL_USE_KEY)
            && let Ok(trial) = Trial::of(&source.text, &vocabulary, &[Conversation::WithTools])
        {
            outcomes.retain(|(conversation, _)| *conversation != Conversation::WithTools);
            outcomes.extend(trial.outcomes);
        }
        Ok(outcomes)
    });
    let (mut prompts, mut why_not_shown) = (Vec::new(), None);
    let outcomes = outcomes.unwrap_or_else(|| Err(Failure::Unsure(ENGINE_STOPPED.into())));
    for (conversation, outcome) in outcomes.unwrap_or_else(|failure| vec![(SHOWN[0], Err(failure))])
    {
        match outcome {
            Ok(output) => {
                prompts.push((conversation, vocabulary.without_added(&output).to_owned()))
            }
            Err(Failure::Unsure(reason)) => why_not_shown = Some(reason),
            Err(_) => {}
        }
    }
    if prompts.is_empty() {
        let predicate = "has a chat template for which gguf can show no prompt";
        let mut problem = Finding::about(&model.label, Code::BadTemplate, predicate);
        problem.details.extend(why_not_shown.map(|why| Escaped::name(why.as_bytes()).to_string()));
        return Err(problem.hint(phrase!["to read it, use ", Flag::Get.with(TEMPLATE_KEY)]));
    }
    let markers = markers_of(prompts.iter().map(|(_, prompt)| &**prompt), &vocabulary);
    let used = markers.iter().filter_map(|marker| vocabulary.find(marker.text));
    let mut tokens: Vec<_> = used.filter(|token| token.is_special).collect();
    let mut other_stops = vocabulary.tokens.clone();
    other_stops.retain(|token| token.stops && !tokens.contains(token));
    other_stops.sort_by_key(|token| token.id);
    tokens.extend(other_stops);
    Ok(Preview {
        has_template: source.is_some(),
        tokens,
        added_bos: vocabulary.with_role("bos").filter(|_| vocabulary.adds_bos),
        added_eos: vocabulary.with_role("eos").filter(|_| vocabulary.adds_eos),
        prompts,
    })
}
