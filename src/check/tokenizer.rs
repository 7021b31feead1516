//! The keys of a tokenizer, the tokens that llama.cpp takes for BOS and EOS, and whether it adds them
//! to a prompt.

use super::loader::{RuleFile, RuleText};
use super::metadata::ModelFacts;
use crate::format::Array;

/// `scripts/loader-rules learn-companions` writes this file.
static TOKENIZERS: RuleFile = RuleFile::new(include_str!("tokenizers.txt"));

pub(super) const KIND: &str = "tokenizer.ggml.model";
pub(crate) const TOKENS: &str = "tokenizer.ggml.tokens";
pub(crate) const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";

/// The values of `token_type`.
pub(super) const NORMAL: u64 = 1;
pub(super) const UNKNOWN: u64 = 2;
pub(crate) const CONTROL: u64 = 3;
pub(super) const USER_DEFINED: u64 = 4;
pub(super) const BYTE: u64 = 6;

pub(super) fn tokens_of<'m>(file: &ModelFacts<'m>) -> Option<Array<'m>> {
    file.value(TOKENS)?.as_array()
}

/// A token that may be added at one end of a text.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub name: &'static str,
    pub flag: &'static str,
    pub id: &'static str,
    /// The fields of `tokenizers.txt` that stand in for those two keys.
    assumed_flag: &'static str,
    assumed_id: &'static str,
}

pub(super) const BOS: End = End {
    name: "BOS",
    flag: "tokenizer.ggml.add_bos_token",
    id: "tokenizer.ggml.bos_token_id",
    assumed_flag: "adds-bos",
    assumed_id: "bos",
};
pub(super) const EOS: End = End {
    name: "EOS",
    flag: "tokenizer.ggml.add_eos_token",
    id: "tokenizer.ggml.eos_token_id",
    assumed_flag: "adds-eos",
    assumed_id: "eos",
};

pub(super) struct Tokenizer<'m> {
    pub file: &'m ModelFacts<'m>,
    /// What llama.cpp assumes where the keys are silent.
    assumed: RuleText,
}

impl<'m> Tokenizer<'m> {
    /// `None` for a kind that llama.cpp does not know.
    pub fn of(file: &'m ModelFacts<'m>) -> Option<Self> {
        let rule = |name: &str| TOKENIZERS.paragraphs_for(name).first().copied();
        let (kind, pre) = (file.text(KIND), file.text("tokenizer.ggml.pre"));
        Some(Self { file, assumed: rule(&format!("{kind}/{pre}")).or_else(|| rule(kind))? })
    }

    /// Kinds that split text by the same method have the same family.
    pub fn family(&self) -> &'static str {
        self.assumed.subject
    }

    pub fn is_forced(&self, end: End) -> bool {
        self.assumed.field(end.assumed_flag) == Some("always")
    }

    /// An id beyond the vocabulary counts for nothing.
    pub fn id(&self, end: End) -> Option<u64> {
        let tokens = tokens_of(self.file).map_or(0, |tokens| tokens.len() as u64);
        let assumed = self.assumed.field(end.assumed_id).and_then(|id| id.parse().ok());
        [self.file.number(end.id), assumed].into_iter().flatten().find(|&id| id < tokens)
    }

    /// `None` if the token is not added, and otherwise its id.
    pub fn added(&self, end: End) -> Option<Option<u64>> {
        let stated = self.file.value(end.flag).and_then(|value| value.as_bool());
        let is_added = stated.unwrap_or(self.assumed.field(end.assumed_flag).is_some());
        (is_added || self.is_forced(end)).then(|| self.id(end))
    }
}
