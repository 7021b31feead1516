//! What a GGUF file is for. Only a language model is held to a language model's rules.

use super::metadata::ModelFacts;
use crate::format::Header;
use crate::model::Model;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FilePurpose {
    LanguageModel,
    Projector,
    Adapter,
    ImportanceMatrix,
    ControlVector,
    Vocabulary,
    DiffusionModel,
    /// The file has no tensors and no tokens, or names no architecture.
    Unstated,
}

/// Diffusion files often name no architecture, or a made-up one, so they are known by their tensors.
const DIFFUSION_PARTS: [&str; 13] = [
    "diffusion_model.",
    "double_blocks.",
    "single_blocks.",
    "joint_blocks.",
    "transformer_blocks.",
    "input_blocks.",
    "down_blocks.",
    "up_blocks.",
    "first_stage_model.",
    "decoder.mid.",
    "time_embedding.",
    "t_embedder.",
    "adaLN_modulation.",
];

const ENCODER_FLAGS: [&str; 2] = ["clip.has_vision_encoder", "clip.has_audio_encoder"];

impl FilePurpose {
    pub fn of(model: &Model) -> Self {
        Self::of_headers(&Vec::from_iter(model.shards.iter().map(|shard| &shard.header)))
    }

    /// The same from the headers of a model's shards.
    pub fn of_headers(headers: &[&Header]) -> Self {
        let get = |key: &str| headers.iter().find_map(|header| header.get(key));
        let text = |key: &str| get(key).and_then(|value| value.as_str());
        let has_tensors = headers.iter().any(|header| header.tensors().len() > 0);
        let has_tokens = get("tokenizer.ggml.tokens").is_some();
        let has_tokenizer = has_tokens || get("tokenizer.ggml.model").is_some();
        match (text("general.type"), text("general.architecture")) {
            (Some("adapter"), _) => Self::Adapter,
            (Some("imatrix"), _) => Self::ImportanceMatrix,
            (Some("mmproj"), _) | (_, Some("clip")) => Self::Projector,
            (_, Some("controlvector")) => Self::ControlVector,
            _ if !has_tensors && has_tokens => Self::Vocabulary,
            _ if !has_tensors => Self::Unstated,
            _ if has_tokenizer => Self::LanguageModel,
            // llama.cpp does not ask these two for an architecture.
            (_, None) if ENCODER_FLAGS.iter().any(|key| get(key).is_some()) => Self::Projector,
            (_, None) if any_tensor_has(headers, &["direction."]) => Self::ControlVector,
            _ if any_tensor_has(headers, &[".lora_a", ".lora_A", ".lora_down"]) => Self::Adapter,
            _ if any_tensor_has(headers, &DIFFUSION_PARTS) => Self::DiffusionModel,
            (_, Some(_)) => Self::LanguageModel,
            (_, None) => Self::Unstated,
        }
    }

    /// The words that complete "this is".
    pub fn description(self) -> &'static str {
        match self {
            Self::LanguageModel => "a language model",
            Self::Projector => "a multimodal projector",
            Self::Adapter => "an adapter",
            Self::ImportanceMatrix => "an importance matrix",
            Self::ControlVector => "a control vector",
            Self::Vocabulary => "a vocabulary with no weights",
            Self::DiffusionModel => "a diffusion model",
            Self::Unstated => "a file with no architecture or no tensors",
        }
    }
}

/// How a language model would guess the next tokens for a larger one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DraftKind {
    /// A whole model, which runs by itself.
    Plain,
    /// A whole model that has MTP (multi-token prediction) blocks too.
    PlainOrMtp,
    /// MTP blocks alone. This kind and the next two work on the inner values of their model.
    Mtp,
    Eagle3,
    DFlash,
}

impl DraftKind {
    pub fn of(metadata: &ModelFacts<'_>) -> Self {
        let last = metadata.number(".block_count").unwrap_or(0).saturating_sub(1);
        // This is the tensor by which llama.cpp knows an MTP draft.
        let has_mtp = metadata.tensor(&format!("blk.{last}.nextn.eh_proj.weight")).is_some();
        let has_trunk = || last > 0 && metadata.tensor_names().any(|n| n.starts_with("blk.0."));
        match metadata.architecture {
            "eagle3" => Self::Eagle3,
            "dflash" => Self::DFlash,
            "gemma4-assistant" => Self::Mtp,
            _ if !has_mtp => Self::Plain,
            _ if has_trunk() => Self::PlainOrMtp,
            _ => Self::Mtp,
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Plain | Self::PlainOrMtp => "a draft model",
            Self::Mtp => "an MTP draft",
            Self::Eagle3 => "an EAGLE-3 draft",
            Self::DFlash => "a DFlash draft",
        }
    }
}

/// Whether this is a language model that runs by itself, and so can have companions.
pub(super) fn runs_alone(model: &Model) -> bool {
    FilePurpose::of(model) == FilePurpose::LanguageModel
        && matches!(DraftKind::of(&ModelFacts::of(model)), DraftKind::Plain | DraftKind::PlainOrMtp)
}

fn any_tensor_has(headers: &[&Header], parts: &[&str]) -> bool {
    let tensors = headers.iter().flat_map(|header| header.tensors());
    let mut names = tensors.filter_map(|tensor| str::from_utf8(tensor.name()).ok());
    names.any(|name| parts.iter().any(|part| name.contains(part)))
}
