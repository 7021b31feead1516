//! The `layers` check: does a model have the tensors that its own metadata calls for?
//!
//! It adds two things to the `loader` check. For an architecture that has no rules there, it goes
//! by what most models are like, and only warns. For the others it raises the few faults that no
//! runtime accepts to errors, because the findings of `loader` are only warnings.

mod blocks;
mod missing_tensors;
mod shapes;

use crate::check::loader::{self, LanguageModel, Loader, Rules, Standing};
use crate::check::metadata::{Completeness, ModelFacts};
use crate::check::purpose::FilePurpose;
use crate::check::structure::why_headers_are_lacking;
use crate::check::{Check, CheckKind, CheckStatus};
use crate::model::Model;
use crate::{Code, Finding};

const HAS_WARNINGS: &str = "the tensors are not as the metadata suggests; see the warnings";

/// Makes the checks `layers` and `loader`.
///
/// `language_models` gives the models that it may belong to, and is called only if it is a projector.
pub(crate) fn layers_and_loader<'p>(
    model: &Model,
    language_models: impl FnOnce() -> Vec<&'p LanguageModel>,
) -> [Check; 2] {
    if !model.has_every_header() {
        return [CheckKind::Layers, CheckKind::Loader]
            .map(|kind| Check::skipped(kind, why_headers_are_lacking(model)));
    }
    let (metadata, purpose) = (ModelFacts::of(model), FilePurpose::of(model));
    let rules = Rules::of(metadata.architecture);
    let of_language_model = rules.as_ref().filter(|_| purpose == FilePurpose::LanguageModel);
    let mut loader = of_language_model.map(|rules| Loader::new(&metadata, rules));
    let report = match &mut loader {
        Some(loader) => loader::check(loader),
        None if purpose == FilePurpose::LanguageModel => loader::without_rules(&metadata),
        None => loader::check_other_file(&metadata, purpose, language_models),
    };

    let mut layers = Completeness::default();
    match purpose {
        // The loader has named the half of a pair that is missing.
        FilePurpose::Adapter if report.findings.iter().any(|f| f.code == Code::TensorMissing) => {}
        // These name a model's tensors, but only some of them, and in other shapes.
        FilePurpose::Adapter | FilePurpose::ImportanceMatrix => {
            missing_tensors::check_pairs(&metadata, &mut layers);
        }
        FilePurpose::ControlVector | FilePurpose::DiffusionModel => {}
        _ => {
            blocks::check(&metadata, loader.as_ref(), &mut layers);
            shapes::check(&metadata, rules.is_some(), &mut layers);
        }
    }
    if let Some(loader) = &loader {
        layers.findings.retain(|finding| !is_overruled(finding, &metadata, loader));
    } else if rules.is_none() {
        layers.findings = layers.findings.into_iter().map(as_a_guess).collect();
    }
    let layers = if !layers.findings.is_empty() {
        Check::made(CheckKind::Layers, layers.findings, HAS_WARNINGS)
    } else if layers.checked.is_empty() {
        Check::skipped(CheckKind::Layers, "the metadata declares no blocks or shapes to check")
    } else {
        Check::made(CheckKind::Layers, Vec::new(), layers.checked.join("; "))
    };
    [layers, report]
}

/// For a model that is exactly as it was published. Whatever is odd in its layers is then no
/// damage, and may be something that its own runtime expects.
pub(super) fn excuse(layers: &mut Check) {
    for finding in layers.findings.iter_mut().filter(|finding| finding.is_error()) {
        let hint = "the file matches the publisher's checksum, so your download is correct";
        *finding = finding.clone().hint(hint).into_warning();
        (layers.status, layers.detail) = (CheckStatus::Warning, HAS_WARNINGS.into());
    }
}

/// The `layers` check goes by what most models are like. The loader knows this architecture.
fn is_overruled(finding: &Finding, metadata: &ModelFacts<'_>, loader: &Loader<'_>) -> bool {
    let Some(name) = finding.tensor.as_deref().and_then(|name| str::from_utf8(name).ok()) else {
        return false;
    };
    match loader::standing_of(loader, name) {
        Standing::Fits => matches!(finding.code, Code::ShapeMismatch | Code::VocabularyMismatch),
        Standing::NotWanted => finding.code == Code::TensorMissing,
        // The loader has a warning of its own for this tensor.
        Standing::Missing => !finding.is_error(),
        // Blocks differ for reasons that the loader knows. It takes a model that lacks one bias or
        // the first norm of a block, but no real model is like that.
        Standing::Undecided if finding.code == Code::TensorMissing && !finding.is_error() => {
            // Its rules also do not say which blocks need their own keys, if some blocks share them.
            let lacks_own_keys = name.ends_with(".attn_k.weight")
                && metadata.number(".attention.shared_kv_layers") > Some(0);
            !(name.ends_with(".bias") || name.ends_with(".attn_norm.weight") || lacks_own_keys)
        }
        _ => false,
    }
}

/// A good model must never fail because its architecture does something that we have not seen.
fn as_a_guess(finding: Finding) -> Finding {
    if !finding.is_error() {
        return finding;
    }
    finding
        .detail("this may be normal for its architecture, whose rules are not known")
        .into_warning()
}
