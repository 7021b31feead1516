//! Whether a draft model's tokens mean the same as its model's.

use super::outcome::differs;
use crate::Finding;
use crate::check::loader::findings::with_edit;
use crate::check::metadata::ModelFacts;
use crate::check::tokenizer::{BOS, EOS, KIND, Tokenizer, tokens_of};
use crate::display::{Count, Escaped};
use crate::format::Array;

/// The sizes of one family pad their vocabularies differently.
const MOST_EXTRA_TOKENS: usize = 128;
/// llama.cpp does not compare the texts of the tokens before this one.
const FIRST_COMPARED_TOKEN: usize = 5;

const ANOTHER_FAMILY: &str = "use a draft model of the same family and version as the model";

/// The first difference for which llama.cpp would not use a plain draft.
pub(super) fn difference(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Option<Finding> {
    let (Some(ours), Some(theirs)) = (Tokenizer::of(model), Tokenizer::of(draft)) else {
        return different_tokens(model, draft);
    };
    if ours.family() != theirs.family() {
        let kind = |file: &ModelFacts<'_>| Escaped::name(file.text(KIND).as_bytes()).to_string();
        let has = format!("has a tokenizer of the kind {}", kind(draft));
        let finding = differs(draft, has, model, format!("has one of the kind {}", kind(model)));
        return Some(finding.hint(ANOTHER_FAMILY));
    }
    different_tokens(model, draft).or_else(|| different_ends(&ours, &theirs))
}

/// A difference in the number of tokens or in their texts.
pub(super) fn different_tokens(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Option<Finding> {
    let (ours, theirs) = (tokens_of(model)?, tokens_of(draft)?);
    let pairs = texts(ours).zip(texts(theirs)).enumerate().skip(FIRST_COMPARED_TOKEN);
    let mut unequal = pairs.filter(|(_, (ours, theirs))| ours != theirs);
    let sizes = (ours.len().abs_diff(theirs.len()) > MOST_EXTRA_TOKENS).then(|| {
        let [ours, theirs] = [ours, theirs].map(|tokens| Count::from(tokens.len()));
        (format!("has {}", theirs.of("token")), format!("has {ours}"))
    });
    let finding = match (unequal.next(), sizes) {
        (Some((id, (ours, theirs))), sizes) => {
            let has = format!("has \"{}\" as token {id}", Escaped::name(theirs));
            let mut finding =
                differs(draft, has, model, format!("has \"{}\"", Escaped::name(ours)))
                    .and_others(unequal.count() as u64, "more token");
            if let Some((theirs, ours)) = sizes {
                finding = finding.detail(format!("the draft {theirs}, and the model {ours}"));
            }
            finding
        }
        (None, Some((theirs, ours))) => differs(draft, theirs, model, ours)
            .detail(format!("llama.cpp allows a difference of {MOST_EXTRA_TOKENS}")),
        (None, None) => return None,
    };
    Some(finding.hint(ANOTHER_FAMILY))
}

/// llama.cpp reads a token up to its first NUL.
fn texts(tokens: Array<'_>) -> impl Iterator<Item = &[u8]> {
    let whole = tokens.iter().map(|token| token.as_bytes().unwrap_or_default());
    whole.map(|text| &text[..memchr::memchr(0, text).unwrap_or(text.len())])
}

/// The two have the same tokens, so the draft's keys can simply be made equal to the model's.
fn different_ends(ours: &Tokenizer<'_>, theirs: &Tokenizer<'_>) -> Option<Finding> {
    let unequal = [BOS, EOS].into_iter().filter(|&end| ours.added(end) != theirs.added(end));
    let mut settings = Vec::new();
    for end in unequal.clone() {
        let added = ours.added(end);
        if added.is_some() != theirs.added(end).is_some() {
            settings.push(format!("{}:bool={}", end.flag, added.is_some()));
        }
        if let Some(Some(id)) = added.filter(|&id| id != theirs.id(end)) {
            settings.push(format!("{}:u32={id}", end.id));
        }
    }
    let end = unequal.clone().next()?;
    let [adds, model_adds] = [theirs, ours].map(|tokenizer| match tokenizer.added(end) {
        Some(Some(id)) => format!("adds token {id} as {}", end.name),
        Some(None) => format!("asks for {} and has no id for it", end.name),
        None => format!("adds no {}", end.name),
    });
    let finding = differs(theirs.file, adds, ours.file, model_adds).hint(ANOTHER_FAMILY);
    let lacks_id = unequal.clone().any(|end| ours.added(end) == Some(None));
    let is_forced = unequal.clone().any(|end| theirs.is_forced(end) && ours.added(end).is_none());
    if lacks_id || is_forced {
        return Some(finding);
    }
    Some(with_edit(finding, theirs.file.model, &settings))
}
