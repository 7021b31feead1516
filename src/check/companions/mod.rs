//! The `companions` check: do the files that are to run with a model fit it?
//!
//! The rules are llama.cpp's, and need only the headers. What a companion needs with any model is
//! in `loader`, which also checks a projector or an adapter alone.

mod control_vector;
mod draft;
mod lora;
mod outcome;
mod vocabulary;

use super::layers::layers_and_loader;
use super::loader::projector::{self, Fit};
use super::loader::{LanguageModel, adapter, llama_cpp};
use super::metadata::ModelFacts;
use super::purpose::{DraftKind, FilePurpose, runs_alone};
use super::structure::{self, why_headers_are_lacking};
use super::{Check, CheckKind};
use crate::display::{Count, Escaped};
use crate::model::Model;
use crate::remedy::{Flag, Invocation, phrase};
use crate::source::without_secrets;
use crate::{Code, Finding};
use outcome::Outcome;

/// `None` if no companion was named. `has_other_model` tells whether the run has a language model
/// other than this one, to which the companions could belong.
pub(crate) fn check(
    model: &Model,
    companions: &[Model],
    has_other_model: impl FnOnce() -> bool,
) -> Option<Check> {
    if companions.is_empty() {
        return None;
    }
    let skipped = |reason: String| Some(Check::skipped(CheckKind::Companions, reason));
    if !model.has_every_header() {
        return skipped(why_headers_are_lacking(model).into());
    }
    // A folder holds a model together with its companions, and each of them gets a verdict.
    let is_companion = companions.iter().any(|companion| is_same(model, companion));
    if (is_companion || !runs_alone(model)) && has_other_model() {
        let this = if is_companion { "one of the companions" } else { description(model) };
        return skipped(format!("this is {this}"));
    }
    let (mut findings, mut lines) = (Vec::new(), Vec::new());
    for companion in companions {
        let (outcome, name) = judge_pair(model, companion);
        findings.extend(outcome.findings);
        lines.push(format!("{name} {}", outcome.passed));
    }
    let limit = "Only headers were compared, which cannot prove that the files belong together";
    Some(Check::made(CheckKind::Companions, findings, format!("{}. {limit}", lines.join("; "))))
}

fn is_same(model: &Model, other: &Model) -> bool {
    let (Some(ours), Some(theirs)) = (model.files.first(), other.files.first()) else {
        return false;
    };
    ours.path == theirs.path || ours.stat.is_same_file(&theirs.stat)
}

fn description(model: &Model) -> &'static str {
    match FilePurpose::of(model) {
        FilePurpose::LanguageModel => DraftKind::of(&ModelFacts::of(model)).description(),
        purpose => purpose.description(),
    }
}

/// The outcome, and the name of the file that was judged as the companion.
fn judge_pair<'m>(model: &'m Model, companion: &'m Model) -> (Outcome, Escaped<'m>) {
    let name = Escaped::path(&companion.label);
    let (errors, warnings): (Vec<_>, Vec<_>) = (structure::check(companion).into_iter())
        .flat_map(|check| check.findings)
        .partition(Finding::is_error);
    if let Some(finding) = damage(companion, errors) {
        return (Outcome::misfit(finding), name);
    }
    let (mut outcome, name) = if runs_alone(model) {
        (judge(model, companion), name)
    } else if runs_alone(companion) {
        // The user has swapped the two, and the question is still clear.
        (judge(companion, model), Escaped::path(&model.label))
    } else {
        let predicate = format!("is {}, and not a model that has companions", description(model));
        let finding = Finding::about(&model.label, Code::CompanionMismatch, predicate)
            .hint(phrase!["name the language model first, and its companions with ", Flag::With]);
        return (Outcome::misfit(finding), name);
    };
    outcome.add_refusals(warnings, code_for(companion));
    (outcome, name)
}

/// One finding for all the damage. With their own codes, the errors would be taken for the model's,
/// and the report would advise repairing that.
fn damage(companion: &Model, errors: Vec<Finding>) -> Option<Finding> {
    let others = errors.len().saturating_sub(1) as u64;
    let first = errors.into_iter().next()?;
    // A file that cannot be read, or has an unfinished job, may well fit.
    if first.code.exit_status() != Code::CompanionMismatch.exit_status() {
        return Some(first);
    }
    let is_gguf = first.code != Code::NotGguf;
    let mut finding = Finding { code: Code::CompanionMismatch, ..first };
    if !is_gguf {
        return Some(finding);
    }
    finding = finding.detail("this companion is damaged or incomplete, so it was not compared");
    if others > 0 {
        finding = finding.detail(format!("it has {}", Count(others).of("more error")));
    }
    let verify = Invocation::new("verify", [&*without_secrets(&companion.label)]);
    Some(finding.hint(phrase!["to see how to mend it, run ", verify]))
}

fn code_for(companion: &Model) -> Code {
    match FilePurpose::of(companion) {
        FilePurpose::Projector => Code::ProjectorMismatch,
        _ => Code::CompanionMismatch,
    }
}

fn judge(model: &Model, companion: &Model) -> Outcome {
    let (ours, theirs) = (&ModelFacts::of(model), &ModelFacts::of(companion));
    let (faults, mut outcome) = match FilePurpose::of(companion) {
        FilePurpose::Projector => (projector::faults(companion), fit_projector(model, companion)),
        FilePurpose::Adapter => (adapter::faults(companion), lora::fit(ours, theirs)),
        FilePurpose::ControlVector => (Vec::new(), control_vector::fit(ours, theirs)),
        FilePurpose::LanguageModel => (faults_of_draft(companion), draft::fit(ours, theirs)),
        other => {
            let predicate = format!("is {}, which is no kind of companion", other.description());
            let kinds = "projector, a LoRA adapter, a control vector or a draft model";
            let finding = Finding::about(&companion.label, Code::CompanionMismatch, predicate);
            (Vec::new(), Outcome::misfit(finding.hint(phrase![Flag::With, " takes a ", kinds])))
        }
    };
    let (refusals, warnings) = faults.into_iter().partition(Finding::prevents_loading);
    outcome.add_refusals(refusals, code_for(companion));
    outcome.findings.extend::<Vec<_>>(warnings);
    outcome
}

fn fit_projector(model: &Model, companion: &Model) -> Outcome {
    let model = LanguageModel::of(model);
    match projector::compare(companion, model.as_ref().as_slice()) {
        Fit::Fits(model) => {
            Outcome::fits(format!("fits as a projector, with the width {}", Count(model.width())))
        }
        Fit::FitsNone(finding) => Outcome::misfit(finding.into_error()),
        Fit::Unknown => Outcome::fits(format!(
            "is a projector for {}, whose width was not compared",
            llama_cpp()
        )),
    }
}

/// The reasons for which llama.cpp would not load the draft.
fn faults_of_draft(draft: &Model) -> Vec<Finding> {
    let findings = layers_and_loader(draft, Vec::new).into_iter().flat_map(|check| check.findings);
    findings.filter(Finding::prevents_loading).collect()
}
