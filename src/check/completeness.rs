//! Whether a model has the tensors that its own metadata calls for, and whether it would load.

use super::loader::{self, Loader, LoaderReport, Partner, Rules, Standing};
use super::metadata::{Completeness, Metadata};
use super::purpose::Purpose;
use super::{blocks, missing_tensors, shapes};
use crate::model::Model;
use crate::{Code, Finding};

/// Makes the checks `layers` and `loader`. Every header of `model` must be readable.
///
/// `partners` gives the models that it may belong to, and is called only if it is a projector.
pub(crate) fn layers_and_loader<'p>(
    model: &Model,
    partners: impl FnOnce() -> Vec<&'p Partner>,
) -> (Completeness, LoaderReport) {
    let (metadata, purpose) = (Metadata::of(model), Purpose::of(model));
    let rules = Rules::of(metadata.architecture);
    let (loader, report) = match (purpose, &rules) {
        (Purpose::LanguageModel, Some(rules)) => {
            let (loader, report) = Loader::check(&metadata, rules);
            (Some(loader), report)
        }
        (Purpose::LanguageModel, None) => (None, loader::without_rules(&metadata)),
        _ => (None, loader::check_other_file(&metadata, purpose, partners)),
    };

    let mut layers = Completeness::default();
    match purpose {
        // These name a model's tensors, but only some of them, and in other shapes.
        Purpose::Adapter | Purpose::ImportanceMatrix => {
            missing_tensors::check_pairs(&metadata, &mut layers);
        }
        Purpose::ControlVector | Purpose::DiffusionModel => {}
        _ => {
            blocks::check(&metadata, loader.as_ref(), &mut layers);
            shapes::check(&metadata, rules.is_some(), &mut layers);
        }
    }
    if let Some(loader) = &loader {
        layers.findings.retain(|finding| !is_overruled(finding, loader));
    } else if rules.is_none() {
        layers.findings = layers.findings.into_iter().map(as_a_guess).collect();
    }
    (layers, report)
}

/// The `layers` check goes by what most models are like. The loader knows this architecture.
fn is_overruled(finding: &Finding, loader: &Loader<'_>) -> bool {
    let Some(name) = finding.tensor.as_deref().and_then(|name| str::from_utf8(name).ok()) else {
        return false;
    };
    match loader.standing_of(name) {
        Standing::Fits => matches!(finding.code, Code::ShapeMismatch | Code::VocabularyMismatch),
        Standing::NotWanted => finding.code == Code::TensorMissing,
        // The loader has a warning of its own for this tensor.
        Standing::Missing => !finding.is_error(),
        // Blocks differ for reasons that the loader knows. It takes a model that lacks one bias or
        // the first norm of a block, but no real model is like that.
        Standing::Undecided if finding.code == Code::TensorMissing && !finding.is_error() => {
            !name.ends_with(".bias") && !name.ends_with(".attn_norm.weight")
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
