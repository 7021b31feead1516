//! Words the checks of a verdict: each on a line, or only those that were left out.

use std::collections::BTreeMap;

use crate::cli::page::Page;
use crate::cli::styles::{BAD, CAUTION, GOOD};
use crate::cli::wording;
use crate::display::{Count, listed};
use crate::ops::{Check, CheckKind, CheckStatus, Verdict};

/// The width of the column of the checks' names.
const NAME_WIDTH: usize = 12;

/// The name in JSON, which never changes.
pub fn json_name(kind: CheckKind) -> &'static str {
    match kind {
        CheckKind::Files => "files",
        CheckKind::Edits => "edits",
        CheckKind::Tensors => "tensors",
        CheckKind::Layers => "layers",
        CheckKind::Loader => "loader",
        CheckKind::Chat => "chat",
        CheckKind::Companions => "companions",
        CheckKind::Runtime => "runtime",
        CheckKind::Expected => "expected",
        CheckKind::Data => "data",
        CheckKind::Checksums => "checksums",
        CheckKind::Against => "against",
    }
}

fn name(kind: CheckKind) -> &'static str {
    if kind == CheckKind::Against { "comparison" } else { json_name(kind) }
}

/// Whether only a flag makes gguf do this check, so that the user is waiting for its answer.
pub fn is_asked_for(kind: CheckKind) -> bool {
    use CheckKind::{Against, Companions, Expected, Runtime};
    matches!(kind, Against | Companions | Expected | Runtime)
}

pub fn show(page: &mut Page<'_>, indent: usize, Check { kind, status, detail, .. }: &Check) {
    let (style, result) = match status {
        // This only says what was edited, and cannot fail.
        CheckStatus::Ok if *kind == CheckKind::Edits => {
            let label = format!("{:indent$}{:<NAME_WIDTH$}", "", name(*kind));
            return page.styled(GOOD, &label, &wording::text(detail), indent + NAME_WIDTH);
        }
        CheckStatus::Ok => (GOOD, "ok"),
        CheckStatus::Warning => (CAUTION, "has a warning"),
        CheckStatus::Partial => (CAUTION, "only partly checked"),
        CheckStatus::Failed => (BAD, "failed"),
        CheckStatus::Skipped => (CAUTION, "not checked"),
    };
    let label = format!("{:indent$}{:<NAME_WIDTH$}{result}:", "", name(*kind));
    page.styled(style, &label, &format!(" {}", wording::text(detail)), indent + NAME_WIDTH);
}

/// Those of these checks that were skipped or cover only some of the model.
pub fn describe_gaps<'c>(
    checks: impl Iterator<Item = &'c Check> + Clone,
    needs_reason: impl Fn(&Check) -> bool,
) -> Option<String> {
    let describe = |status, start: &str| {
        let chosen = checks.clone().filter(|check| check.status == status);
        let (explained, named): (Vec<_>, Vec<_>) = chosen.partition(|check| needs_reason(check));
        let mut parts: Vec<String> = named.iter().map(|check| name(check.kind).into()).collect();
        for alike in explained.chunk_by(|a, b| a.detail == b.detail) {
            let names: Vec<_> = alike.iter().map(|check| name(check.kind)).collect();
            parts.push(format!("{} ({})", listed(&names, "and"), wording::text(&alike[0].detail)));
        }
        (!parts.is_empty()).then(|| format!("{start}: {}", parts.join(", ")))
    };
    let skipped = describe(CheckStatus::Skipped, "not checked");
    let partial = describe(CheckStatus::Partial, "only partly checked");
    skipped.into_iter().chain(partial).reduce(|skipped, partial| skipped + "; " + &partial)
}

fn is_gap(check: &&Check) -> bool {
    matches!(check.status, CheckStatus::Skipped | CheckStatus::Partial)
}

/// One line for the gaps of all models. `is_shown` says which checks a model's own line has covered.
pub fn count_gaps(
    models: &[&Verdict],
    is_shown: impl Fn(&Verdict, &Check) -> bool,
) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for verdict in models {
        for check in verdict.checks.iter().filter(is_gap).filter(|it| !is_shown(verdict, it)) {
            *counts.entry(name(check.kind)).or_default() += 1;
        }
    }
    let mut by_count = BTreeMap::<_, Vec<_>>::new();
    for (name, count) in counts {
        by_count.entry(count).or_default().push(name);
    }
    let describe = |(count, names): (usize, Vec<&str>)| {
        format!("{} of {}", listed(&names, "and"), Count::from(count).of("model"))
    };
    let parts: Vec<_> = by_count.into_iter().rev().map(describe).collect();
    (!parts.is_empty()).then(|| format!("not checked: {} (-v says why)", parts.join("; ")))
}
