//! Whether a draft model can guess the next tokens for a model.
//!
//! A plain draft shares only the tokens with its model. The other kinds read the model's inner
//! values, so they must have its width.

use super::outcome::{Outcome, differs, trunk_length};
use super::vocabulary;
use crate::check::loader::findings::refusal;
use crate::check::loader::{is_known, llama_cpp};
use crate::check::metadata::ModelFacts;
use crate::check::purpose::DraftKind;
use crate::display::{Count, Escaped};
use crate::{Code, Finding};

const ANOTHER_MODEL: &str =
    "this draft belongs to another model; get the one that was made for yours";
const NOT_TESTED: &str = "llama.cpp does not test this, but the draft is unlikely to work";

pub(super) fn fit(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Outcome {
    let mut outcome = match DraftKind::of(draft) {
        DraftKind::Plain => plain(model, draft),
        DraftKind::PlainOrMtp => plain_or_mtp(model, draft),
        DraftKind::Mtp => mtp(model, draft),
        kind @ DraftKind::Eagle3 => head(model, draft, kind, eagle3(model, draft)),
        kind @ DraftKind::DFlash => head(model, draft, kind, dflash(model, draft)),
    };
    outcome.findings.extend(unknown_architecture(model, draft));
    outcome
}

/// If the model's architecture is unknown too, the user needs a newer llama.cpp in any case.
fn unknown_architecture(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Option<Finding> {
    if draft.architecture.is_empty()
        || is_known(draft.architecture)
        || !is_known(model.architecture)
    {
        return None;
    }
    let name = Escaped::name(draft.architecture.as_bytes());
    let predicate = format!("has the architecture {name}, which llama.cpp does not know");
    let finding = refusal(draft.model, Code::CompanionMismatch, predicate).into_error();
    Some(finding.hint(format!("a version newer than {} may know it", llama_cpp())))
}

fn plain(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Outcome {
    match vocabulary::difference(model, draft) {
        Some(finding) => Outcome::misfit(finding.detail("llama.cpp would not use this draft")),
        None => Outcome::fits("fits as a draft model, with a vocabulary that agrees".into()),
    }
}

/// A small model of a family may have MTP blocks of its own, and still be a good plain draft.
fn plain_or_mtp(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Outcome {
    let mut outcome = plain(model, draft);
    if let Some(finding) = mtp_width(model, draft).filter(|_| outcome.findings.is_empty()) {
        let finding = finding
            .detail(
                "llama.cpp takes it for an MTP draft unless it is told otherwise, and then stops",
            )
            .hint("it fits as a plain draft: choose the speculative type draft-simple");
        outcome.findings.push(finding.into_warning());
    }
    outcome
}

fn mtp(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Outcome {
    let mut outcome = head(model, draft, DraftKind::Mtp, Vec::from_iter(mtp_width(model, draft)));
    let family = draft.architecture.strip_suffix("-assistant").unwrap_or(draft.architecture);
    if outcome.findings.is_empty() && family != model.architecture {
        let [theirs, ours] = [family, model.architecture].map(|it| Escaped::name(it.as_bytes()));
        let is_for = format!("is for the architecture {theirs}");
        let finding = differs(draft, is_for, model, format!("has the architecture {ours}"));
        outcome.findings.push(finding.detail(NOT_TESTED).hint(ANOTHER_MODEL).into_warning());
    }
    outcome
}

/// The outcome for a kind that reads the model's inner values.
fn head(
    model: &ModelFacts<'_>,
    draft: &ModelFacts<'_>,
    kind: DraftKind,
    misfits: Vec<Finding>,
) -> Outcome {
    let mut findings = Vec::from_iter(misfits.into_iter().map(Finding::refused_by_llama_cpp));
    if findings.is_empty()
        && let Some(finding) = vocabulary::different_tokens(model, draft)
    {
        findings.push(finding.detail(NOT_TESTED).hint(ANOTHER_MODEL).into_warning());
    }
    Outcome { findings, passed: format!("fits as {}, with the model's width", kind.description()) }
}

fn different_widths(
    model: &ModelFacts<'_>,
    ours: Option<u64>,
    draft: &ModelFacts<'_>,
    theirs: Option<u64>,
) -> Option<Finding> {
    let (ours, theirs) = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs)?;
    let is_for = format!("is for a model with embeddings of length {}", Count(theirs));
    Some(differs(draft, is_for, model, format!("has length {}", Count(ours))).hint(ANOTHER_MODEL))
}

fn mtp_width(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Option<Finding> {
    // With hyper-connections, some architectures hand on several embeddings, whatever the keys say.
    let has_several =
        [model, draft].iter().any(|it| it.number(".hyper_connection.count") > Some(1));
    if has_several && model.architecture != draft.architecture {
        return None;
    }
    let width = |file: &ModelFacts<'_>| {
        let of_output = file.number(".embedding_length_out").filter(|&it| it > 0 && !has_several);
        of_output.or(file.number(".embedding_length"))
    };
    different_widths(model, width(model), draft, width(draft))
}

fn eagle3(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Vec<Finding> {
    let own_fault =
        |predicate| refusal(draft.model, Code::CompanionMismatch, predicate).into_error();
    let mut findings = Vec::new();
    let (count, stated) = (draft.length(".target_layers"), draft.number(".target_hidden_size"));
    if count != Some(3) {
        let (items, key) = (Count(count.unwrap_or(0)).of("item"), draft.key(".target_layers"));
        findings.push(own_fault(format!("has {items} in {key}, but llama.cpp needs 3")));
    }
    if stated.is_none() {
        let key = draft.key(".target_hidden_size");
        findings.push(own_fault(format!("has no number in {key}, which llama.cpp needs")));
    }
    // A draft that lacks one of these uses the model's, so it must be as wide as the model itself.
    let borrows =
        ["token_embd.weight", "output.weight"].iter().any(|it| draft.tensor(it).is_none());
    let (ours, own) = (model.number(".embedding_length"), draft.number(".embedding_length"));
    let widths = [stated, own.filter(|_| borrows)];
    findings.extend(widths.iter().find_map(|&it| different_widths(model, ours, draft, it)));
    findings.extend(absent_block(model, draft));
    findings
}

fn dflash(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Vec<Finding> {
    let [ours, theirs] = [model, draft].map(|file| file.number(".embedding_length"));
    let mut findings = Vec::from_iter(different_widths(model, ours, draft, theirs));
    if draft.length(".target_layers").unwrap_or(0) == 0 {
        let predicate =
            format!("names no blocks in {}, which llama.cpp needs", draft.key(".target_layers"));
        findings.push(refusal(draft.model, Code::CompanionMismatch, predicate).into_error());
    }
    findings.extend(absent_block(model, draft));
    findings
}

/// A draft reads the inputs of some blocks. The number after the last block stands for the output.
fn absent_block(model: &ModelFacts<'_>, draft: &ModelFacts<'_>) -> Option<Finding> {
    let (blocks, read) = (trunk_length(model)?, draft.value(".target_layers")?.as_array()?);
    let block = read.iter().filter_map(|item| item.as_u64()).find(|&block| block > blocks)?;
    let has_only = format!("has only {}", Count(blocks).of("block"));
    Some(
        differs(draft, format!("reads the input of block {block}"), model, has_only)
            .hint(ANOTHER_MODEL),
    )
}
