//! What `verify` says of one model.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::options::{Depth, VerifyOptions};
use crate::check::runtime::{Merging, Runtime};
use crate::check::{Check, CheckKind, CheckStatus, FilePurpose};
use crate::model::edits::{KeyChange, TensorChange};
use crate::model::{Model, ModelKind};
use crate::remedy::ShellCommand;
use crate::storage::{Capabilities, with_forward_slashes};
use crate::{Code, Finding};

/// The result of verifying one model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The model's folder or first file, or the argument that led to no model.
    pub path: PathBuf,
    /// In a recursive run, the address of a model that lies in Hugging Face's cache or Ollama's store.
    pub name: Option<String>,
    /// What was and was not checked, in order.
    pub checks: Vec<Check>,
    /// Every problem, in the order of the checks.
    pub findings: Vec<Finding>,
    /// The keys that `edit` has changed, with the values that they had in the original.
    pub edits: Vec<KeyChange>,
    /// The tensors that `edit` has renamed, with the names that they had in the original.
    pub renames: Vec<TensorChange>,
    /// The runtime that the model was judged for, if one was named.
    pub runtime: Option<Runtime>,
    /// The command that fetches only what is missing or damaged, if anything is. Unless the model is
    /// in the Hub's cache, the user has to put its address in the place of `hf://USER/REPO`.
    pub(crate) repair_command: Option<ShellCommand>,
    /// The command that replaces each file to download again that lies in Hugging Face's cache.
    /// Deleting the file would not help there, because it is only a link.
    pub(crate) download_commands: HashMap<PathBuf, ShellCommand>,
    pub(super) merging: Option<Merging>,
    /// Where the findings of the `chat` check are in `findings`.
    pub(super) about_chat: Range<usize>,
    pub(super) strict: bool,
    pub(super) depth: Depth,
    /// `None` if the path led to no model.
    pub(super) files: Option<FileFacts>,
    /// The files at fault in the model that this one was compared with.
    pub(super) bad_files_of_other: HashSet<PathBuf>,
}

/// What a summary needs to know of a model's files.
#[derive(Clone, Debug)]
pub(super) struct FileFacts {
    pub kind: ModelKind,
    pub present: HashSet<PathBuf>,
    pub expected: usize,
    pub bytes: u64,
    /// `None` unless every header can be read.
    pub purpose: Option<FilePurpose>,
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

/// The local file that this finding is about, if it is missing or damaged.
pub(crate) fn bad_download(finding: &Finding) -> Option<&Path> {
    let is_curable =
        finding.is_error() && BAD_DOWNLOAD.contains(&finding.code) && !finding.needs_no_download;
    finding.file.as_deref().filter(|file| is_curable && Capabilities::of(file).can_change)
}

impl Verdict {
    pub(super) fn new(path: PathBuf, options: &VerifyOptions) -> Self {
        Self {
            path,
            name: None,
            checks: Vec::new(),
            findings: Vec::new(),
            edits: Vec::new(),
            renames: Vec::new(),
            repair_command: None,
            download_commands: HashMap::new(),
            runtime: options.runtime,
            merging: None,
            about_chat: 0..0,
            strict: options.strict,
            depth: options.depth,
            files: None,
            bad_files_of_other: HashSet::new(),
        }
    }

    pub(super) fn on(model: &Model, options: &VerifyOptions) -> Self {
        let files = FileFacts {
            kind: model.kind,
            present: model.files.iter().map(|file| file.path.clone()).collect(),
            expected: model.expected_files,
            bytes: model.files.iter().map(|file| file.stat.len).fold(0, u64::saturating_add),
            purpose: model.has_every_header().then(|| FilePurpose::of(model)),
        };
        Self { files: Some(files), ..Self::new(model.label.clone(), options) }
    }

    /// Whether the path led to a model, however damaged.
    pub fn is_model(&self) -> bool {
        self.files.is_some()
    }

    /// Whether no error was found, and yet llama.cpp would not load the model.
    pub fn llama_cpp_would_refuse(&self) -> bool {
        self.findings.iter().any(|finding| finding.stops_llama_cpp)
            && !self.findings.iter().any(Finding::is_error)
    }

    /// Whether the runtime that was named would refuse the model.
    pub fn runtime_would_refuse(&self) -> bool {
        self.status_of(CheckKind::Runtime) == Some(CheckStatus::Failed)
    }

    /// The warning that says most clearly that the model will work badly, if there is such a one.
    pub(crate) fn sign_of_bad_output(&self) -> Option<&Finding> {
        let is_serious =
            |f: &&Finding| matches!(f.code, Code::OutlierWeight | Code::RuntimeRefuses);
        let other = self.findings.iter().find(is_serious);
        self.findings.get(self.about_chat.clone()).and_then(<[_]>::first).or(other)
    }

    /// How this check went, if it was part of the run.
    pub fn status_of(&self, kind: CheckKind) -> Option<CheckStatus> {
        self.checks.iter().find(|check| check.kind == kind).map(|check| check.status)
    }

    /// The finding that decides the exit status, if the model fails.
    pub fn failure(&self) -> Option<&Finding> {
        let failing = self.findings.iter().filter(|finding| finding.is_error() || self.strict);
        failing.rev().max_by_key(|finding| (finding.is_error(), finding.code.exit_status()))
    }

    /// What to call the model: its name if it has one, and otherwise its path.
    pub fn label(&self) -> &Path {
        self.name.as_ref().map_or(&self.path, Path::new)
    }

    /// The files that are missing or damaged, each once.
    pub fn download_again(&self) -> Vec<&Path> {
        let is_file = |path: &&Path| !with_forward_slashes(path).ends_with(b"/");
        let mut files: Vec<_> =
            self.findings.iter().filter_map(bad_download).filter(is_file).collect();
        files.sort();
        files.dedup();
        files
    }

    /// Those of [`download_again`](Self::download_again) whose only fault is that they do not match
    /// a checksum. Someone may have changed them on purpose, and a download would undo that.
    pub fn possibly_edited(&self) -> Vec<&Path> {
        let shows_damage = |finding: &&Finding| {
            finding.is_error()
                && finding.code != Code::ChecksumMismatch
                && BAD_DOWNLOAD.contains(&finding.code)
        };
        let damaged: HashSet<_> =
            self.findings.iter().filter(shows_damage).filter_map(|f| f.file.as_deref()).collect();
        self.download_again().into_iter().filter(|file| !damaged.contains(file)).collect()
    }

    pub(super) fn add(&mut self, checks: impl IntoIterator<Item = Check>) {
        for mut check in checks {
            if check.kind == CheckKind::Chat {
                self.about_chat = self.findings.len()..self.findings.len() + check.findings.len();
            }
            self.findings.append(&mut check.findings);
            self.checks.push(check);
        }
    }
}
