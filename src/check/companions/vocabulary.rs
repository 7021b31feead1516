//! Whether a draft model's tokens mean the same as its model's.

use super::outcome::differs;
use crate::Finding;
use crate::check::loader::RuleText;
use crate::check::loader::findings::with_edit;
use crate::check::metadata::ModelFacts;
use crate::display::{Count, Escaped};
use crate::format::Array;

/// `scripts/loader-rules learn-companions` writes this file.
const TOKENIZERS: &str = include_str!("tokenizers.txt");

const KIND: &str = "tokenizer.ggml.model";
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
    if ours.assumed.subject != theirs.assumed.subject {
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

pub(super) fn tokens_of<'m>(file: &ModelFacts<'m>) -> Option<Array<'m>> {
    file.value("tokenizer.ggml.tokens")?.as_array()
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

/// A token that may be added at one end of a text.
#[derive(Clone, Copy)]
struct End {
    name: &'static str,
    flag: &'static str,
    id: &'static str,
    /// The fields of `tokenizers.txt` that stand in for those two keys.
    assumed_flag: &'static str,
    assumed_id: &'static str,
}

const BOS: End = End {
    name: "BOS",
    flag: "tokenizer.ggml.add_bos_token",
    id: "tokenizer.ggml.bos_token_id",
    assumed_flag: "adds-bos",
    assumed_id: "bos",
};
const EOS: End = End {
    name: "EOS",
    flag: "tokenizer.ggml.add_eos_token",
    id: "tokenizer.ggml.eos_token_id",
    assumed_flag: "adds-eos",
    assumed_id: "eos",
};

struct Tokenizer<'m> {
    file: &'m ModelFacts<'m>,
    /// What llama.cpp assumes where the keys are silent. Its subject is the family of the tokenizer.
    assumed: RuleText,
}

impl<'m> Tokenizer<'m> {
    /// `None` for a kind that llama.cpp does not know.
    fn of(file: &'m ModelFacts<'m>) -> Option<Self> {
        let rule = |name: &str| RuleText::all_in(TOKENIZERS).find(|rule| rule.is_for(name));
        let (kind, pre) = (file.text(KIND), file.text("tokenizer.ggml.pre"));
        Some(Self { file, assumed: rule(&format!("{kind}/{pre}")).or_else(|| rule(kind))? })
    }

    fn is_forced(&self, end: End) -> bool {
        self.assumed.field(end.assumed_flag) == Some("always")
    }

    /// An id beyond the vocabulary counts for nothing.
    fn id(&self, end: End) -> Option<u64> {
        let tokens = tokens_of(self.file).map_or(0, |tokens| tokens.len() as u64);
        let assumed = self.assumed.field(end.assumed_id).and_then(|id| id.parse().ok());
        [self.file.number(end.id), assumed].into_iter().flatten().find(|&id| id < tokens)
    }

    /// `None` if the token is not added, and otherwise its id.
    fn added(&self, end: End) -> Option<Option<u64>> {
        let stated = self.file.value(end.flag).and_then(|value| value.as_bool());
        let is_added = stated.unwrap_or(self.assumed.field(end.assumed_flag).is_some());
        (is_added || self.is_forced(end)).then(|| self.id(end))
    }
}
