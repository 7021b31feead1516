//! What Ollama refuses. It has a reader of its own, and then runs the model in a patched llama.cpp.

use super::lists::List;
use super::reasons::{Reasons, has_type_in};
use super::spelling::refuse_unknown_architecture;
use crate::check::loader;
use crate::check::purpose::FilePurpose::{Adapter, Projector};
use crate::model::Model;
use crate::remedy::{phrase, verb};
use crate::source::store_of;
use crate::{Code, Finding};

/// The faults of keys and tensors. Ollama has its own ways with templates and tokenizers.
const STOPS_THE_LOADER: [Code; 6] = [
    Code::KeyMissing,
    Code::KeyType,
    Code::KeyValue,
    Code::ShapeMismatch,
    Code::TensorMissing,
    Code::TensorUnused,
];

/// Whether Ollama changes the keys or the tensors of such a model while it loads it.
pub(super) fn adapts(architecture: &str) -> bool {
    List("ollama adapted-architectures").has(architecture)
}

/// `of_loader` is the findings of the `loader` check.
pub(super) fn check(reasons: &mut Reasons<'_>, of_loader: Vec<Finding>) {
    reasons.check_purpose(&[Adapter, Projector]);
    if reasons.is_language_model() {
        check_language_model(reasons, of_loader);
    }
    reasons.check_types(has_type_in(List("ollama types")));
    reasons.check_encoding();
    reasons.check_nested_arrays();
    reasons.check_raw_parts();
    if reasons.purpose == Some(Projector) && reasons.has_shards() {
        let predicate =
            format!("is a projector in shards, which {} does not read", reasons.runtime);
        reasons.refuse_until_merged(predicate);
    } else if reasons.has_shards() {
        reasons.others.extend(warn_of_pulling(reasons.model));
    }
}

/// The Hub answers Ollama's request for a model in shards with an error.
fn warn_of_pulling(model: &Model) -> Option<Finding> {
    let first = &model.files.first()?.path;
    let is_in_ollamas_store = store_of(first).address_of_set(first).is_some();
    if !model.has_costly_reads() || is_in_ollamas_store {
        return None;
    }
    let predicate = "has shards, which `ollama pull` cannot fetch";
    let hint = phrase!["get them with ", verb("download"), ", and give them to `ollama create`"];
    Some(Finding::about(&model.label, Code::RuntimeRefuses, predicate).hint(hint).into_warning())
}

fn check_language_model(reasons: &mut Reasons<'_>, of_loader: Vec<Finding>) {
    let architecture = reasons.architecture;
    if adapts(architecture) {
        return;
    }
    if !loader::is_known(architecture) || List("llama.cpp unimplemented").has(architecture) {
        return refuse_unknown_architecture(reasons);
    }
    let cause =
        format!("{} loads the model with llama.cpp, and so refuses it too", reasons.runtime);
    let stops = |fault: &Finding| fault.stops_llama_cpp && STOPS_THE_LOADER.contains(&fault.code);
    for fault in of_loader.into_iter().filter(stops) {
        reasons
            .lasting
            .push(Finding { code: Code::RuntimeRefuses, ..fault }.detail(&cause).into_error());
    }
    // The loader has reported a tokenizer that is absent.
    if reasons.model.get("tokenizer.ggml.model").is_some() {
        reasons.check_tokenizer(
            List("llama.cpp tokenizers"),
            "use the program that the publisher names",
        );
    }
}
