//! Whether a projector gives as many values for each token as a model takes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::rules::{Encoder, applies, has_tensor};
use crate::check::loader::findings::refusal;
use crate::check::loader::rules::reads_key;
use crate::check::metadata::ModelFacts;
use crate::check::purpose::runs_alone;
use crate::display::{Count, Escaped, listed};
use crate::model::Model;
use crate::{Code, Finding};

/// A language model that a projector may belong to.
pub(crate) struct LanguageModel {
    label: PathBuf,
    embedding_length: u64,
    /// How many of its first blocks take an embedding of their own from the projector.
    deepstack_layers: u64,
}

impl LanguageModel {
    /// `None` unless this is a language model that states its width.
    pub fn of(model: &Model) -> Option<Self> {
        let metadata = ModelFacts::of(model);
        let embedding_length = metadata.number(".embedding_length")?;
        runs_alone(model).then(|| Self {
            label: model.label.clone(),
            embedding_length,
            deepstack_layers: deepstack_layers(&metadata),
        })
    }

    /// The number of values that it takes for each token.
    pub fn width(&self) -> u64 {
        self.embedding_length.saturating_mul(self.deepstack_layers.saturating_add(1))
    }
}

fn deepstack_layers(model: &ModelFacts<'_>) -> u64 {
    // llama.cpp ignores these keys in most architectures. Of an unknown one, the keys are believed.
    let is_read = |key: &str| {
        reads_key(key, model.architecture) || !reads_key(".embedding_length", model.architecture)
    };
    let value = |key| model.value(key).filter(|_| is_read(key));
    if let Some(mapping) = value(".deepstack_mapping").and_then(|value| value.as_array()) {
        // A block that takes nothing has -1.
        return BTreeSet::from_iter(mapping.iter().filter_map(|item| item.as_u64())).len() as u64;
    }
    value(".n_deepstack_layers").and_then(|value| value.as_u64()).unwrap_or(0)
}

/// The number of values that an encoder gives, as llama.cpp works it out for that type.
pub(super) fn of_encoder(projector: &ModelFacts<'_>, encoder: Encoder) -> Option<u64> {
    let mut rules = encoder.rules(projector).into_iter();
    let rule = rules.find(|rule| rule.kind == "width" && applies(*rule, projector, 0))?;
    let base = match rule.field("dim") {
        // To ggml, a dim that is absent is 1.
        Some(dim) => projector.tensor(rule.subject)?.dims().nth(dim.parse().ok()?).unwrap_or(1),
        None => projector.number(rule.subject)?,
    };
    let factor = if let Some(key) = rule.field("times-length") {
        projector.length(key)?
    } else if let Some(pattern) = rule.field("again-for-each") {
        let blocks = encoder.blocks(projector);
        1 + blocks.filter(|&block| has_tensor(projector, pattern, block)).count() as u64
    } else {
        1
    };
    base.checked_mul(factor)
}

/// The widths that a projector of an unknown type may have. It is empty if its header does not say.
fn guess(projector: &ModelFacts<'_>) -> Vec<u64> {
    // In a projector that also makes speech, the audio encoder may feed that part and not the model.
    let makes_speech = projector.number("clip.has_gen_audio_encoder") == Some(1);
    let of_audio = projector.number("clip.audio.projection_dim").filter(|_| !makes_speech);
    let Some(stated) = projector.number("clip.vision.projection_dim").or(of_audio) else {
        return Vec::new();
    };
    let is_after_encoder = |name: &[u8]| !name.starts_with(b"v.") && !name.starts_with(b"a.");
    let last_layers = || projector.model.tensors().filter(|it| is_after_encoder(it.name()));
    if last_layers().any(|tensor| tensor.dims().any(|dim| dim == stated)) {
        return vec![stated];
    }
    // Older files have the encoder's own size in that key. One of their last layers has the true one.
    Vec::from_iter(BTreeSet::from_iter(last_layers().filter_map(|tensor| tensor.dims().last())))
}

/// How a projector's output compares with what some models take.
pub(in crate::check) enum Fit<'m> {
    Fits(&'m LanguageModel),
    FitsNone(Box<Finding>),
    Unknown,
}

pub(in crate::check) fn compare<'m>(projector: &Model, models: &[&'m LanguageModel]) -> Fit<'m> {
    let metadata = ModelFacts::of(projector);
    let encoders = Encoder::all_of(&metadata);
    let is_guess = encoders.iter().all(|encoder| encoder.rules(&metadata).is_empty());
    let mut widths = if is_guess {
        guess(&metadata)
    } else {
        encoders.iter().filter_map(|&encoder| of_encoder(&metadata, encoder)).collect()
    };
    let Some(first) = models.first().filter(|_| !widths.is_empty()) else { return Fit::Unknown };
    let fits = |model: &LanguageModel| {
        if is_guess {
            widths.contains(&model.embedding_length) || widths.contains(&model.width())
        } else {
            widths.iter().all(|&width| width == model.width())
        }
    };
    if let Some(model) = models.iter().find(|model| fits(model)) {
        return Fit::Fits(model);
    }
    widths.retain(|&width| width != first.width());
    widths.dedup();
    let widths: Vec<_> = widths.iter().rev().take(4).map(|&it| Count(it).to_string()).collect();
    let predicate = format!(
        "produces embeddings of length {}, but {first} needs length {}",
        listed(&widths, "or"),
        Count(first.width())
    );
    let mut finding = refusal(projector, Code::ProjectorMismatch, predicate)
        .hint("this projector belongs to another model; get the mmproj file that was published with yours");
    if first.deepstack_layers > 0 {
        finding = finding.detail(format!(
            "the model takes {} values for its input, and as many for each of its {}",
            Count(first.embedding_length),
            Count(first.deepstack_layers).of("deepstack layer")
        ));
    }
    if models.len() > 1 {
        finding = finding.detail("it fits none of the other models either");
    }
    Fit::FitsNone(Box::new(finding))
}

impl std::fmt::Display for LanguageModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Escaped::path(&self.label).fmt(f)
    }
}
