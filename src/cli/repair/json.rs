//! `repair --json` and `update --json`.

use std::borrow::Cow;
use std::path::PathBuf;

use crate::Error;
use crate::display::path_text;
use crate::ops::{EditMethod, FileRepair, Outcome, RepairReport};
use serde::Serialize;

use crate::cli::differences::{self, DifferencesJson};
use crate::cli::json::{self, Findings};
use crate::cli::key_changes::{self, ChangeJson};

#[derive(Serialize)]
struct RepairJson<'a> {
    model: Option<Cow<'a, str>>,
    source: Option<Cow<'a, str>>,
    commit: Option<&'a str>,
    dry_run: bool,
    aborted: bool,
    undone: bool,
    resumed: bool,
    up_to_date: bool,
    changed: Vec<Cow<'a, str>>,
    deleted: Vec<Cow<'a, str>>,
    kept: Vec<Cow<'a, str>>,
    kept_bytes: u64,
    fetched_bytes: u64,
    needed_bytes: u64,
    doubtful_bytes: u64,
    source_bytes: u64,
    source_files: usize,
    matched_files: usize,
    compared_files: usize,
    files: Vec<FileJson<'a>>,
    #[serde(flatten)]
    differences: DifferencesJson<'a>,
    kept_edits: Vec<ChangeJson<'a>>,
    method: Option<&'static str>,
    renewed_lists: Vec<Cow<'a, str>>,
    findings: Findings<'a>,
}

#[derive(Serialize)]
struct FileJson<'a> {
    path: Cow<'a, str>,
    new: bool,
    wrong_header: bool,
    missing_bytes: u64,
    extra_bytes: u64,
    damaged_bytes: u64,
    in_doubt: bool,
    not_gguf: bool,
    reused_bytes: u64,
    unfinished_download: Option<Cow<'a, str>>,
    fetched_bytes: u64,
}

fn file_json(file: &FileRepair) -> FileJson<'_> {
    FileJson {
        path: path_text(&file.path),
        new: file.is_new,
        wrong_header: file.has_wrong_header,
        missing_bytes: file.missing_bytes,
        extra_bytes: file.extra_bytes,
        damaged_bytes: file.damaged_bytes,
        in_doubt: file.is_in_doubt,
        not_gguf: file.is_not_gguf,
        reused_bytes: file.reused_bytes,
        unfinished_download: file.unfinished_download.as_deref().map(path_text),
        fetched_bytes: file.fetched_bytes,
    }
}

pub fn report<'a>(
    report: &'a RepairReport,
    error: Option<&'a Error>,
    dry_run: bool,
    is_undo: bool,
) -> impl Serialize + use<'a> {
    let names = |paths: &'a [PathBuf]| paths.iter().map(|path| path_text(path)).collect();
    let fields = RepairJson {
        model: report.model.as_deref().map(path_text),
        source: report.source.as_deref().map(path_text),
        commit: report.commit.as_deref(),
        dry_run,
        aborted: report.outcome == Outcome::Undone && !is_undo,
        undone: report.outcome == Outcome::Undone && is_undo,
        resumed: report.resumed,
        up_to_date: report.outcome == Outcome::AlreadyThere,
        changed: names(&report.changed),
        deleted: names(&report.deleted),
        kept: names(&report.kept),
        kept_bytes: report.kept_bytes,
        fetched_bytes: report.fetched_bytes,
        needed_bytes: report.needed_bytes,
        doubtful_bytes: report.doubtful_bytes,
        source_bytes: report.source_bytes,
        source_files: report.source_files,
        matched_files: report.matched_files,
        compared_files: report.compared_files,
        files: report.files.iter().map(file_json).collect(),
        differences: differences::to_json(&report.differences),
        kept_edits: key_changes::to_json(&report.kept_edits),
        method: report.method.map(EditMethod::name),
        renewed_lists: names(&report.renewed_lists),
        findings: Findings::of(error, &report.warnings),
    };
    json::output(error.map(Error::principal), fields)
}
