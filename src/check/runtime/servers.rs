//! What vLLM and SGLang refuse. Both build the model from a `config.json`, find its tensors by the
//! names that gguf-py has for the `model_type` there, and run them with the same kernels.

use std::path::{Path, PathBuf};

use super::lists::List;
use super::reasons::{Reasons, USE_ORIGINAL_WEIGHTS, has_type_in};
use crate::check::metadata::ModelFacts;
use crate::check::purpose::FilePurpose::{DiffusionModel, Projector};
use crate::display::Escaped;
use crate::format::{Tensor, TensorType};

/// What is known of the `config.json` that goes with a model.
#[derive(Clone)]
pub(crate) enum ModelConfig {
    Absent,
    /// It has the cause.
    Unreadable(String),
    Present {
        path: PathBuf,
        model_type: Option<String>,
    },
}

pub(super) fn check_vllm(reasons: &mut Reasons<'_>, config: &ModelConfig) {
    reasons.check_purpose(&[DiffusionModel, Projector]);
    match reasons.purpose {
        Some(DiffusionModel) => return note_other_loader(reasons),
        Some(Projector) => reasons.gap = Some("verify the model that this projector is for".into()),
        _ => {}
    }
    if reasons.is_language_model() {
        check_model_type(reasons, config, List("vllm model-types"), List("vllm architectures"));
        if matches!(config, ModelConfig::Absent) {
            let hint = if List("vllm architectures").has(reasons.architecture) {
                "copy config.json and the tokenizer's files from the original repository into the \
                 model's folder, or give vLLM that repository as its tokenizer"
            } else {
                USE_ORIGINAL_WEIGHTS
            };
            reasons.refuse(format!("has no config.json, which {} needs", reasons.runtime), hint);
        }
        check_fused_layers(reasons);
    }
    check_types(reasons, List("vllm types"));
    reasons.check_encoding();
    reasons.check_raw_parts();
    if reasons.has_shards() && !has_names_for_vllm(reasons) {
        let cause = "finds shards only by names such as X-00001-of-00002.gguf";
        reasons.refuse_until_merged(format!(
            "has shards with other names, and {} {cause}",
            reasons.runtime
        ));
    }
}

pub(super) fn check_sglang(reasons: &mut Reasons<'_>, config: &ModelConfig) {
    let architecture = reasons.architecture;
    if reasons.purpose == Some(DiffusionModel)
        || List("sglang architectures-with-other-loaders").has(architecture)
    {
        return note_other_loader(reasons);
    }
    reasons.check_purpose(&[]);
    if reasons.is_language_model() {
        let needs_config = !List("sglang architectures-without-config").has(architecture);
        let architectures = List("sglang architectures");
        match config {
            ModelConfig::Absent if !needs_config => {
                let hint = "copy the tokenizer's files from the original repository into the model's folder";
                reasons.check_tokenizer(List("sglang tokenizers"), hint);
                reasons.check_template();
            }
            ModelConfig::Absent if architectures.has(architecture) => {
                let refusal = reasons.refusal_of_architecture("reads only with a config.json");
                let hint = "copy config.json and the tokenizer's files from the original \
                            repository into the model's folder";
                reasons.lasting.push(refusal.hint(hint));
            }
            _ => check_model_type(reasons, config, List("sglang model-types"), architectures),
        }
    }
    check_types(reasons, List("sglang types"));
    reasons.check_encoding();
    reasons.check_raw_parts();
    reasons.refuse_shards();
}

fn note_other_loader(reasons: &mut Reasons<'_>) {
    reasons.gap = Some("it has another loader for such models, whose rules are not known".into());
}

/// Without a `model_type`, the architecture shows whether the right config.json could help.
fn check_model_type(
    reasons: &mut Reasons<'_>,
    config: &ModelConfig,
    model_types: List,
    architectures: List,
) {
    if let ModelConfig::Unreadable(cause) = config {
        reasons.gap = Some(cause.clone());
    }
    match config {
        ModelConfig::Present { model_type: Some(kind), .. } if model_types.has(kind) => {}
        ModelConfig::Present { path, model_type: Some(kind) } => {
            let (kind, runtime) = (Escaped::name(kind.as_bytes()), reasons.runtime);
            let predicate =
                format!("has the model_type {kind}, which {runtime} does not read from GGUF");
            let refusal =
                reasons.refusal(predicate).detail(format!("that is in {}", Escaped::path(path)));
            reasons.lasting.push(refusal.hint(USE_ORIGINAL_WEIGHTS));
        }
        _ if architectures.has(reasons.architecture) => {}
        _ => reasons.refuse_architecture(),
    }
}

/// gguf-py has to know every type. A tensor that is no weight may be passed over after that.
fn check_types(reasons: &mut Reasons<'_>, of_kernels: List) {
    let (can_open, can_run) = (has_type_in(List("gguf-py types")), has_type_in(of_kernels));
    let is_quantized = |tensor: &Tensor<'_>| tensor.tensor_type().block_length() != Some(1);
    reasons.check_types(|tensor| can_open(tensor) && (can_run(tensor) || !is_quantized(tensor)));
}

/// vLLM makes one matrix of several, and they must be all quantized or all not.
fn check_fused_layers(reasons: &mut Reasons<'_>) {
    const FUSED: [(&str, &str); 3] =
        [("attn_q", "attn_k"), ("attn_q", "attn_v"), ("ffn_gate", "ffn_up")];
    let facts = ModelFacts::of(reasons.model);
    let is_float = |tensor: &Tensor<'_>| {
        [TensorType::F32, TensorType::F16, TensorType::BF16].contains(&tensor.tensor_type())
    };
    // vLLM does not load the last blocks, which predict further tokens.
    let extra_blocks = facts.number(".nextn_predict_layers").unwrap_or(0);
    let loaded = facts.number(".block_count").unwrap_or(0).saturating_sub(extra_blocks);
    for block in facts.blocks("blk.").into_keys().filter(|&block| block < loaded) {
        let weight = |name| facts.tensor(&format!("blk.{block}.{name}.weight"));
        let mut pairs = FUSED.iter().filter_map(|(a, b)| Some([weight(a)?, weight(b)?]));
        let Some(pair) = pairs.find(|[a, b]| is_float(a) != is_float(b)) else { continue };
        let [a, b] = pair.map(|tensor| {
            format!("'{}' in {}", Escaped::name(tensor.name()), tensor.tensor_type())
        });
        let predicate =
            format!("has {a} and {b}, but {} needs both quantized or neither", reasons.runtime);
        return reasons.refuse(predicate, "choose another quantization, such as Q8_0");
    }
}

/// It takes numbers of any width, and passes over a shard that it does not find.
fn has_names_for_vllm(reasons: &Reasons<'_>) -> bool {
    let model = reasons.model;
    let start_and_width = |path: &Path, number: u64| {
        let name = path.file_name()?.to_string_lossy();
        let (rest, total) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (start, digits) = rest.rsplit_once('-')?;
        let width = digits.len();
        let is_numbered = digits == format!("{number:0width$}")
            && total == format!("{:0width$}", model.expected_files);
        is_numbered.then(|| (path.with_file_name(start), width))
    };
    let mut patterns =
        model.shards.iter().map(|shard| start_and_width(model.path_of(shard), shard.number));
    patterns.next().is_none_or(|first| first.is_some() && patterns.all(|other| other == first))
}
