//! The `loader` check: would llama.cpp load this model? It needs only the headers.

pub(super) mod adapter;
pub(super) mod expression;
pub(super) mod findings;
mod header;
mod keys;
mod one_file;
pub(super) mod projector;
mod rules;
mod survey;
mod tensors;
mod tokenizer;

use crate::check::metadata::ModelFacts;
use crate::check::purpose::FilePurpose;
use crate::check::{Check, CheckKind};
use crate::display::Escaped;
use crate::format::Value;
use crate::model::Model;
use crate::{Code, Finding};
use findings::refusal;

pub(super) use header::Loader;
pub(crate) use projector::{LanguageModel, LanguageModels};
pub(super) use rules::{RuleFile, RuleText, Rules, architectures, llama_cpp, types_of};
pub(super) use survey::{Standing, standing_of};

/// Checks a language model. The loader can then be asked about single tensors.
pub(super) fn check(header: &mut Loader<'_>) -> Check {
    let mut findings = keys::check(header);
    findings.extend(tensors::check(header));
    findings.extend(tokenizer::check(header));

    let verdict = if findings.iter().any(|finding| finding.stops_llama_cpp) {
        "would refuse this model"
    } else if findings.is_empty() {
        "accepts its keys, tensor shapes and tokenizer"
    } else {
        "would load it, but may run it wrongly"
    };
    let detail = format!("{} {verdict}", llama_cpp());
    Check::made(CheckKind::Loader, findings, detail)
}

pub(super) fn without_rules(metadata: &ModelFacts<'_>) -> Check {
    if let Some(finding) = lacks_architecture(metadata.model) {
        let detail = format!("{} would refuse this model", llama_cpp());
        return Check::made(CheckKind::Loader, vec![finding], detail);
    }
    let architecture = Escaped::name(metadata.architecture.as_bytes());
    let reason = if is_known(metadata.architecture) {
        format!("there are no rules for the architecture {architecture}")
    } else {
        format!("{} does not know the architecture {architecture}", llama_cpp())
    };
    Check::skipped(CheckKind::Loader, reason)
}

/// Whether llama.cpp knows the architecture.
pub(super) fn is_known(architecture: &str) -> bool {
    architectures().any(|known| known == architecture)
}

/// An unknown architecture is no fault in a published model, which may be newer than our rules. It
/// is one if a change has put it in the place of an architecture that llama.cpp loads.
pub(crate) fn lost_architecture(before: &Model, after: &Model) -> Option<Finding> {
    let (old, new) = (ModelFacts::of(before).architecture, ModelFacts::of(after).architecture);
    let is_projector = |architecture| architecture == "clip";
    let was_loadable = is_known(old) || is_projector(old);
    let is_loadable = is_known(new) && is_projector(old) == is_projector(new);
    if old == new || !was_loadable || is_loadable {
        return None;
    }
    if let Some(finding) = lacks_architecture(after) {
        // The `loader` check reports this itself for a language model.
        return (FilePurpose::of(after) != FilePurpose::LanguageModel).then_some(finding);
    }
    let name = Escaped::name(new.as_bytes());
    let predicate = format!("has the architecture '{name}', with which llama.cpp cannot load it");
    Some(refusal(after, Code::KeyValue, predicate))
}

pub(super) fn is_known_pre_tokenizer(name: &str) -> bool {
    rules::list("pre-tokenizers").any(|known| known == name)
}

fn lacks_architecture(model: &Model) -> Option<Finding> {
    const KEY: &str = "general.architecture";
    match model.get(KEY) {
        None => Some(refusal(
            model,
            Code::KeyMissing,
            format!("lacks the key {KEY}, which llama.cpp needs"),
        )),
        Some(Value::String(_)) => None,
        Some(other) => Some(keys::wrong_type(model, KEY, other, &["string"], &[])),
    }
}

/// The report for a file that is not a language model. `language_models` is called only for a projector.
pub(super) fn check_other_file<'p>(
    metadata: &ModelFacts<'_>,
    purpose: FilePurpose,
    language_models: impl FnOnce() -> Vec<&'p LanguageModel>,
) -> Check {
    let this_is = format!("this is {}", purpose.description());
    let (findings, outcome) = match purpose {
        FilePurpose::Projector => projector::check(metadata.model, &language_models()),
        FilePurpose::Adapter if adapter::is_for_llama_cpp(metadata) => {
            let findings = adapter::faults(metadata.model);
            (findings, "its fit to a model was not checked".into())
        }
        _ => return Check::skipped(CheckKind::Loader, this_is),
    };
    let detail = if findings.iter().any(|finding| finding.stops_llama_cpp) {
        format!("{this_is}, and {} would refuse it", llama_cpp())
    } else {
        format!("{this_is}, with no known reason for {} to refuse it; {outcome}", llama_cpp())
    };
    Check::made(CheckKind::Loader, findings, detail)
}
