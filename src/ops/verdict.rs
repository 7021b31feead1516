//! What `verify` says of one model.

use std::path::{Path, PathBuf};

use crate::storage::Capabilities;
use crate::{Code, Finding};

/// The result of verifying one model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The model's folder or first file, or the argument that led to no model.
    pub path: PathBuf,
    /// What was and was not checked, in order.
    pub checks: Vec<Check>,
    /// Every problem, in the order of the checks.
    pub findings: Vec<Finding>,
    pub(super) strict: bool,
}

/// One of the things that `verify` looks at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// `files`, `tensors`, `layers`, `expected`, `data`, `checksums` or `against`.
    pub name: &'static str,
    /// How it went.
    pub status: CheckStatus,
    /// What it covered, or why it was skipped.
    pub detail: String,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckStatus {
    /// It found nothing.
    Ok,
    /// It found warnings only.
    Warning,
    /// It found no error, but could cover only some of the model.
    Partial,
    /// It found an error.
    Failed,
    /// It was not made.
    Skipped,
}

impl CheckStatus {
    /// The name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Partial => "partial",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

/// Errors that a fresh download of the file may cure.
const BAD_DOWNLOAD: [Code; 13] = [
    Code::ShardMissing,
    Code::ShardDuplicate,
    Code::ShardForeign,
    Code::DownloadUnfinished,
    Code::DownloadRestarted,
    Code::Truncated,
    Code::TrailingBytes,
    Code::NotGguf,
    Code::BadHeader,
    Code::LimitExceeded,
    Code::ChecksumMismatch,
    Code::NotFinite,
    Code::ZeroRun,
];

impl Verdict {
    pub(super) fn new(path: PathBuf, strict: bool) -> Self {
        Self { path, checks: Vec::new(), findings: Vec::new(), strict }
    }

    /// The finding that decides the exit status, if the model fails.
    pub fn failure(&self) -> Option<&Finding> {
        let failing = self.findings.iter().filter(|finding| finding.is_error() || self.strict);
        failing.rev().max_by_key(|finding| (finding.is_error(), finding.code.exit_status()))
    }

    /// The files that are missing or damaged, each once.
    pub fn download_again(&self) -> Vec<&Path> {
        let damaged =
            self.findings.iter().filter(|f| f.is_error() && BAD_DOWNLOAD.contains(&f.code));
        let is_file = |path: &&Path| !path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let mut files: Vec<_> = damaged
            .filter(|finding| !finding.needs_no_download)
            .filter_map(|finding| finding.file.as_deref())
            .filter(is_file)
            .filter(|path| Capabilities::of(path).can_change)
            .collect();
        files.sort();
        files.dedup();
        files
    }

    /// Records a check that was made. `passed` describes it if it found no error.
    pub(super) fn checked(&mut self, name: &'static str, findings: Vec<Finding>, passed: String) {
        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let (status, detail) = match (errors, findings.len()) {
            (0, 0) => (CheckStatus::Ok, passed),
            (0, _) => (CheckStatus::Warning, passed),
            _ => (CheckStatus::Failed, crate::display::Count::from(errors).of("error")),
        };
        self.checks.push(Check { name, status, detail });
        self.findings.extend(findings);
    }

    /// Qualifies the check that was just recorded.
    pub(super) fn covered_all(&mut self, covered_all: bool) {
        if let Some(check) =
            self.checks.last_mut().filter(|c| !covered_all && c.status != CheckStatus::Failed)
        {
            check.status = CheckStatus::Partial;
        }
    }

    pub(super) fn skipped(&mut self, name: &'static str, reason: &str) {
        self.checks.push(Check { name, status: CheckStatus::Skipped, detail: reason.into() });
    }
}
