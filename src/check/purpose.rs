//! What a GGUF file is for. Only a language model is held to a language model's rules.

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

impl FilePurpose {
    pub fn of(model: &Model) -> Self {
        let text = |key: &str| model.get(key).and_then(|value| value.as_str());
        let has_tokens = model.get("tokenizer.ggml.tokens").is_some();
        let has_tokenizer = has_tokens || model.get("tokenizer.ggml.model").is_some();
        match (text("general.type"), text("general.architecture")) {
            (Some("adapter"), _) => Self::Adapter,
            (Some("imatrix"), _) => Self::ImportanceMatrix,
            (Some("mmproj"), _) | (_, Some("clip")) => Self::Projector,
            (_, Some("controlvector")) => Self::ControlVector,
            _ if model.tensor_count() == 0 && has_tokens => Self::Vocabulary,
            _ if model.tensor_count() == 0 => Self::Unstated,
            _ if has_tokenizer => Self::LanguageModel,
            _ if any_tensor_has(model, &[".lora_a", ".lora_A", ".lora_down"]) => Self::Adapter,
            _ if any_tensor_has(model, &DIFFUSION_PARTS) => Self::DiffusionModel,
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

fn any_tensor_has(model: &Model, parts: &[&str]) -> bool {
    let mut names = model.tensors().filter_map(|tensor| str::from_utf8(tensor.name()).ok());
    names.any(|name| parts.iter().any(|part| name.contains(part)))
}
