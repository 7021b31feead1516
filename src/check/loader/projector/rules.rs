//! Reads `projectors.txt`, which says what llama.cpp asks of each type of projector.
//!
//! `scripts/loader-rules learn-companions` writes that file.
//! docs/contributing/loader-rules.md describes its format.

use crate::check::loader::rules::{RuleFile, RuleText};
use crate::check::metadata::ModelFacts;

static RULES: RuleFile = RuleFile::new(include_str!("projectors.txt"));

pub(super) const TYPE_KEY: &str = "clip.projector_type";

/// A file may declare any number of blocks. No real encoder has this many.
const MOST_BLOCKS: u64 = 1000;

/// One of the parts that a projector may have. Each has its own type, keys and tensors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Encoder {
    /// The word that its keys have after `clip.`.
    pub name: &'static str,
    /// The key that says whether the file has it.
    pub flag: &'static str,
    /// What it is for, after "for".
    pub purpose: &'static str,
}

pub(super) const VISION: Encoder =
    Encoder { name: "vision", flag: "clip.has_vision_encoder", purpose: "images" };
pub(super) const AUDIO: Encoder =
    Encoder { name: "audio", flag: "clip.has_audio_encoder", purpose: "sound" };
pub(super) const SPEECH: Encoder =
    Encoder { name: "gen.audio", flag: "clip.has_gen_audio_encoder", purpose: "making sound" };
pub(super) const ENCODERS: [Encoder; 3] = [VISION, AUDIO, SPEECH];

impl Encoder {
    /// Those that llama.cpp would load from this projector.
    pub fn all_of(projector: &ModelFacts<'_>) -> Vec<Self> {
        let has = |encoder: &Self| projector.number(encoder.flag) == Some(1);
        // Gemma 3n's projector has an audio encoder, which llama.cpp passes over.
        let skips_audio = has(&VISION) && VISION.type_in(projector) == "gemma3nv";
        ENCODERS.into_iter().filter(has).filter(|it| !(skips_audio && *it == AUDIO)).collect()
    }

    /// The key that holds its type. The common one comes first.
    pub fn type_key(self, projector: &ModelFacts<'_>) -> String {
        match projector.value(TYPE_KEY).map(|value| value.as_bytes()) {
            None | Some(Some(b"")) => format!("clip.{}.projector_type", self.name),
            Some(_) => TYPE_KEY.into(),
        }
    }

    /// Empty if the projector names none.
    pub fn type_in<'m>(self, projector: &ModelFacts<'m>) -> &'m str {
        projector.text(&self.type_key(projector))
    }

    /// The types that llama.cpp knows for it.
    pub fn types(self) -> impl Iterator<Item = &'static str> {
        let lists = RULES.paragraphs().filter(|rule| rule.kind == "list");
        let names = lists.flat_map(|list| list.words("in"));
        names.filter_map(move |name| name.strip_prefix(self.name)?.strip_prefix('/'))
    }

    /// Its rules in this projector. There are none if llama.cpp does not know the type.
    pub fn rules(self, projector: &ModelFacts<'_>) -> Vec<RuleText> {
        let name = format!("{}/{}", self.name, self.type_in(projector));
        RULES.paragraphs_for(&name)
    }

    /// The numbers that `#` stands for in a tensor's name.
    pub fn blocks(self, projector: &ModelFacts<'_>) -> impl Iterator<Item = u64> + use<> {
        let declared = projector.number(&format!("clip.{}.block_count", self.name));
        0..declared.unwrap_or(0).min(MOST_BLOCKS)
    }
}

pub(super) fn has_tensor(projector: &ModelFacts<'_>, pattern: &str, block: u64) -> bool {
    projector.tensor(&pattern.replacen('#', &block.to_string(), 1)).is_some()
}

/// Whether the conditions of a rule hold in this block.
pub(super) fn applies(rule: RuleText, projector: &ModelFacts<'_>, block: u64) -> bool {
    let has = |pattern| has_tensor(projector, pattern, block);
    rule.field("if").is_none_or(has) && !rule.field("unless").is_some_and(has)
}
