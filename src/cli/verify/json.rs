//! The JSON of `verify`.

use std::borrow::Cow;

use serde::Serialize;

use crate::cli::json::Findings;
use crate::cli::key_changes::{self, ChangeJson};
use crate::cli::unchecked::{self, UncheckedJson};
use crate::cli::wording;
use crate::display::path_text;
use crate::ops::{CheckKind, CheckStatus, Unchecked, Verdict};

pub fn fields<'a>(verdicts: &'a [Verdict], unchecked: &'a [Unchecked]) -> impl Serialize {
    let models = verdicts.iter().map(to_json).collect();
    VerifyJson { models, not_checked: unchecked::to_json(unchecked) }
}

#[derive(Serialize)]
struct VerifyJson<'a> {
    models: Vec<VerdictJson<'a>>,
    not_checked: Vec<UncheckedJson<'a>>,
}

#[derive(Serialize)]
struct VerdictJson<'a> {
    path: Cow<'a, str>,
    name: Option<&'a str>,
    ok: bool,
    checks: Vec<CheckJson>,
    findings: Findings<'a>,
    download_again: Vec<Cow<'a, str>>,
    possibly_edited: Vec<Cow<'a, str>>,
    repair_command: Option<&'a str>,
    edits: Vec<ChangeJson<'a>>,
    summary: String,
}

#[derive(Serialize)]
struct CheckJson {
    name: &'static str,
    status: &'static str,
    detail: String,
}

fn to_json(verdict: &Verdict) -> VerdictJson<'_> {
    let checks = verdict.checks.iter().map(|check| CheckJson {
        name: check_name(check.kind),
        status: status_name(check.status),
        detail: wording::text(&check.detail),
    });
    VerdictJson {
        path: path_text(&verdict.path),
        name: verdict.name.as_deref(),
        ok: verdict.failure().is_none(),
        checks: checks.collect(),
        findings: Findings::of(None, &verdict.findings),
        download_again: verdict.download_again().into_iter().map(path_text).collect(),
        possibly_edited: verdict.possibly_edited().into_iter().map(path_text).collect(),
        repair_command: verdict.repair_command.as_deref(),
        edits: key_changes::to_json(&verdict.edits),
        summary: verdict.summary(),
    }
}

pub fn check_name(kind: CheckKind) -> &'static str {
    match kind {
        CheckKind::Files => "files",
        CheckKind::Edits => "edits",
        CheckKind::Tensors => "tensors",
        CheckKind::Layers => "layers",
        CheckKind::Loader => "loader",
        CheckKind::Expected => "expected",
        CheckKind::Data => "data",
        CheckKind::Checksums => "checksums",
        CheckKind::Against => "against",
    }
}

fn status_name(status: CheckStatus) -> &'static str {
    match status {
        CheckStatus::Ok => "ok",
        CheckStatus::Warning => "warning",
        CheckStatus::Partial => "partial",
        CheckStatus::Failed => "failed",
        CheckStatus::Skipped => "skipped",
    }
}
