//! The `runtime` check: would the program that the user names refuse this model?
//!
//! It claims only refusals, and needs only the headers. The other checks speak for llama.cpp, so
//! their findings become errors if that is the runtime, and are left out if it is another one.

mod lists;
mod llama_cpp;
mod name;
mod ollama;
mod reasons;
mod servers;
mod spelling;
mod transformers;

use std::path::Path;

use super::{Check, CheckKind, CheckStatus};
use crate::display::{Count, Escaped};
use crate::model::{Model, ModelKind};
use crate::remedy::{Flag, Invocation, ShellCommand, phrase};
use crate::source::without_secrets;
use crate::{Code, Finding};
use lists::List;
use reasons::Reasons;

pub use name::Runtime;
pub(crate) use servers::ModelConfig;

/// What merging would do for a model of several files that a runtime refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Merging {
    Cures,
    DoesNotHelp,
}

/// Whether the finding is a reason for which the runtime would refuse the model.
pub(crate) fn is_refusal(runtime: Runtime, finding: &Finding) -> bool {
    let stops_it = runtime == Runtime::LlamaCpp && finding.stops_llama_cpp;
    finding.is_error() && (finding.code == Code::RuntimeRefuses || stops_it)
}

/// What the user has asked about one model.
pub(crate) struct Question<'m> {
    pub runtime: Runtime,
    /// The files of the model that the user has named.
    pub named: Vec<&'m Path>,
    /// Whether the run has other models too.
    pub is_one_of_several: bool,
}

/// Adds the check to those of the headers, and adapts them to the runtime. `config` is called only
/// if the runtime needs a `config.json`.
pub(crate) fn check(
    model: &Model,
    question: &Question<'_>,
    config: impl FnOnce() -> ModelConfig,
    checks: &mut Vec<Check>,
) -> Option<Merging> {
    let runtime = question.runtime;
    let mut reasons = Reasons::new(model, runtime, question.is_one_of_several);
    let mut of_loader = Vec::new();
    if runtime == Runtime::LlamaCpp {
        checks.iter_mut().for_each(fail_if_llama_cpp_stops);
    } else {
        of_loader = leave_out_llama_cpp(checks);
    }
    if !matches!(runtime, Runtime::LlamaCpp | Runtime::Ollama) {
        reasons.others.extend(warn_of_tensors(model, &of_loader));
    }
    match runtime {
        Runtime::LlamaCpp => llama_cpp::check(&mut reasons, &question.named),
        Runtime::Ollama => ollama::check(&mut reasons, of_loader),
        Runtime::Transformers => transformers::check(&mut reasons),
        Runtime::Vllm => servers::check_vllm(&mut reasons, &config()),
        Runtime::Sglang => servers::check_sglang(&mut reasons, &config()),
    }
    if runtime == Runtime::Ollama && ollama::adapts(reasons.architecture) {
        checks.iter_mut().for_each(allow_other_vocabulary_size);
    }
    if reasons.is_unused {
        checks
            .push(Check::skipped(CheckKind::Runtime, format!("{runtime} does not use this file")));
        return None;
    }
    conclude(reasons, checks)
}

/// Adds the check, whose line has to take the other checks into account.
fn conclude(mut reasons: Reasons<'_>, checks: &mut Vec<Check>) -> Option<Merging> {
    let runtime = reasons.runtime;
    let found_elsewhere = checks.iter().filter(|check| check.kind != CheckKind::Companions);
    let mut found_elsewhere = found_elsewhere.flat_map(|check| &check.findings);
    let is_refused_elsewhere = found_elsewhere.any(|finding| is_refusal(runtime, finding));
    let gap = reasons.gap.take();
    let (findings, merging) = with_advice_on_merging(reasons, is_refused_elsewhere);
    let has_failed =
        |kind| checks.iter().any(|c| c.kind == kind && c.status == CheckStatus::Failed);

    let mut check = Check::made(CheckKind::Runtime, findings, describe_pass(runtime));
    if is_refused_elsewhere || check.status == CheckStatus::Failed {
        (check.status, check.detail) =
            (CheckStatus::Failed, format!("{runtime} would refuse it").into());
    } else if has_failed(CheckKind::Files) || has_failed(CheckKind::Tensors) {
        (check.status, check.detail) =
            (CheckStatus::Skipped, "the files must be repaired first".into());
    } else if has_failed(CheckKind::Layers) {
        let detail = format!("{runtime} may refuse it because of its layers");
        (check.status, check.detail) = (CheckStatus::Partial, detail.into());
    } else if has_failed(CheckKind::Companions) {
        check.detail = format!("nothing known against the model alone in {runtime}").into();
    } else if let Some(gap) = gap {
        let detail = format!("nothing known against it in {runtime}, but {gap}");
        (check.status, check.detail) = (CheckStatus::Partial, detail.into());
    } else if check.status == CheckStatus::Warning {
        check.detail = format!("nothing known against it in {runtime}, except the warning").into();
    }
    checks.push(check);
    merging
}

fn describe_pass(runtime: Runtime) -> String {
    let mut text = format!("nothing known against it in {runtime}");
    if runtime == Runtime::Vllm {
        text += &format!(" with vllm-gguf-plugin {}", List("vllm plugin-version").only_item());
    }
    text
}

/// A merge can take a day, so its command is given only if nothing else stands in the way.
fn with_advice_on_merging(
    reasons: Reasons<'_>,
    is_refused_elsewhere: bool,
) -> (Vec<Finding>, Option<Merging>) {
    let Reasons { model, lasting: mut findings, until_merged, others, .. } = reasons;
    let mut merging = None;
    if model.kind != ModelKind::Single && model.expected_files > 1 && !findings.is_empty() {
        findings = findings.into_iter().map(|f| f.detail("merging would not cure this")).collect();
        merging = Some(Merging::DoesNotHelp);
    }
    if let Some(refusal) = until_merged {
        if findings.is_empty() && !is_refused_elsewhere {
            let merge = Invocation::new("merge", [&*without_secrets(&model.label)]);
            findings
                .push(refusal.detail("merging would cure this").hint(ShellCommand::Gguf(merge)));
            merging = Some(Merging::Cures);
        } else {
            findings.push(refusal.detail("merging would cure this, but not the other errors"));
            merging = Some(Merging::DoesNotHelp);
        }
    }
    findings.extend(others);
    (findings, merging)
}

fn fail_if_llama_cpp_stops(check: &mut Check) {
    if !check.findings.iter().any(|finding| finding.stops_llama_cpp) {
        return;
    }
    let promote =
        |finding: Finding| if finding.stops_llama_cpp { finding.into_error() } else { finding };
    check.findings = std::mem::take(&mut check.findings).into_iter().map(promote).collect();
    check.status = CheckStatus::Failed;
    // The others say in their own words what llama.cpp would do.
    if matches!(check.kind, CheckKind::Files | CheckKind::Tensors) {
        let errors = check.findings.iter().filter(|finding| finding.is_error());
        check.detail = Count::from(errors.count()).of("error").into();
    }
}

/// Returns the findings of the `loader` check.
fn leave_out_llama_cpp(checks: &mut Vec<Check>) -> Vec<Finding> {
    for check in checks.iter_mut() {
        match check.kind {
            CheckKind::Chat => {
                *check =
                    Check::skipped(CheckKind::Chat, phrase!["to check it, leave out ", Flag::For]);
            }
            CheckKind::Files | CheckKind::Tensors => {
                check.findings.retain(|finding| finding.is_error() || !finding.stops_llama_cpp);
                if check.findings.is_empty() && check.status == CheckStatus::Warning {
                    check.status = CheckStatus::Ok;
                }
            }
            _ => {}
        }
    }
    checks
        .extract_if(.., |check| check.kind == CheckKind::Loader)
        .flat_map(|check| check.findings)
        .collect()
}

/// Such a model is broken in any runtime, but some load it all the same and make up the weights.
fn warn_of_tensors(model: &Model, of_loader: &[Finding]) -> Option<Finding> {
    let is_about_tensor =
        |fault: &&Finding| matches!(fault.code, Code::TensorMissing | Code::ShapeMismatch);
    let (fault, name) =
        of_loader.iter().filter(is_about_tensor).find_map(|f| Some((f, f.tensor.as_ref()?)))?;
    let predicate = format!("does not have '{}' as its keys describe it", Escaped::name(name));
    let hint =
        phrase!["the model will probably not work; to see all such tensors, leave out ", Flag::For];
    Some(
        Finding::about(&model.label, fault.code, predicate)
            .in_tensor(name)
            .hint(hint)
            .into_warning(),
    )
}

/// Some of Ollama's own models have more tokens than embeddings, and it cuts the list as it loads them.
fn allow_other_vocabulary_size(check: &mut Check) {
    let has_only_that =
        check.findings.iter().all(|finding| finding.code == Code::VocabularyMismatch);
    if check.kind == CheckKind::Layers && !check.findings.is_empty() && has_only_that {
        *check = Check::skipped(CheckKind::Layers, "Ollama adapts this model while it loads it");
    }
}
