//! A model's tensors against a llama-gguf-hash manifest.

use super::reader::DataReport;
use crate::check::result::Shortlist;
use crate::checksums::{Claims, DAMAGED_OR_CHANGED, Manifest};
use crate::display::{Count, Escaped};
use crate::model::Model;
use crate::{Code, Finding};

/// What can be said before any data is read.
pub(super) fn coverage(model: &Model, manifest: &Manifest, claims: &Claims<'_>) -> Vec<Finding> {
    let list = Escaped::path(&manifest.path);
    if claims.tensors.is_empty() && claims.whole.is_empty() {
        let problem = Finding::about(
            &manifest.path,
            Code::BadChecksumList,
            "has no digest of a tensor or of the whole model",
        );
        return vec![
            problem.hint("it has only digests of single shards: make it again without --no-layer"),
        ];
    }
    let mut findings = Vec::new();
    if let [first, more @ ..] = &claims.absent[..] {
        let predicate = format!("lacks tensor '{}', which {list} lists", Escaped::name(first));
        let problem = Finding::about(&model.label, Code::ChecksumMismatch, predicate);
        let problem = problem.hint("check that the list was made for this model");
        findings.push(problem.in_tensor(first).and_more(more.len() as u64));
    }
    let mut unlisted = model.tensors().filter(|tensor| !claims.tensors.contains_key(tensor.name()));
    if let Some(first) = unlisted.next().filter(|_| claims.whole.is_empty()) {
        let predicate =
            format!("has tensor '{}', which {list} does not list", Escaped::name(first.name()));
        let warning = Finding::about(&model.label, Code::ChecksumMissing, predicate).into_warning();
        findings.push(warning.in_tensor(first.name()).and_more(unlisted.count() as u64));
    }
    findings
}

pub(super) fn mismatches(
    model: &Model,
    manifest: &Manifest,
    claims: &Claims<'_>,
    read: &DataReport<'_>,
) -> Vec<Finding> {
    let (list, algorithm) = (Escaped::path(&manifest.path), manifest.algorithm);
    let empty = algorithm.digest_of_nothing();
    let mut wrong = Shortlist::default();
    for tensor in model.placed_tensors() {
        let name = tensor.entry.name();
        let actual = read.tensor_digests.get(name).or((tensor.slot.bytes() == 0).then_some(&empty));
        if let (Some(actual), Some(listed)) = (actual, claims.tensors.get(name))
            && !listed.contains(&&actual[..])
        {
            let (name, algorithm) = (Escaped::name(name), algorithm.name());
            let predicate =
                format!("has tensor {name} with a different {algorithm} than in {list}");
            let problem = tensor.fault(model, tensor.slot.start, Code::ChecksumMismatch, predicate);
            wrong.add(problem.hint(DAMAGED_OR_CHANGED));
        }
    }
    let mut findings = wrong.take("more tensor");
    // A wrong tensor explains a wrong whole, and says more.
    if let Some(actual) = read.model_digest.as_ref().filter(|_| findings.is_empty())
        && !claims.whole.contains(&&actual[..])
    {
        let tensors = Count(model.tensor_count()).of("tensor");
        let predicate =
            format!("has a different {} over its {tensors} than in {list}", algorithm.name());
        let problem = Finding::about(&model.label, Code::ChecksumMismatch, predicate);
        findings.push(
            problem.detail(format!("found {}", hex::encode(actual))).hint(DAMAGED_OR_CHANGED),
        );
    }
    findings
}
