//! A command that writes: what it asks for, and the report that it collects.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::engine::{Destination, Engine, TransferSummary};
use crate::error::{IoContext, Result};
use crate::job::{Job, Layout, Nearby, StayingFile, Verb, is_same_place, journal_path};
use crate::model::edits::ChangeFlags;
use crate::ops::report::{Outcome, OutputFile, WriteReport};
use crate::ops::write_options::WriteOptions;
use crate::plan::Plan;
use crate::progress::{Event, Observer};
use crate::storage::{FileKind, FileSystem, folder_of};
use crate::{Error, Finding};

/// Whether `-o` names a folder: one that exists, or by how it is written.
pub(crate) fn is_folder(fs: &dyn FileSystem, path: &Path) -> bool {
    let written = path.as_os_str().as_encoded_bytes();
    written.last().is_some_and(|&last| std::path::is_separator(last.into()))
        || written.ends_with(b"/.")
        || path.file_name().is_none()
        || fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder)
}

#[derive(Clone, Copy)]
pub(crate) struct OutputRequest<'a> {
    pub verb: Verb,
    pub layout: Layout,
    pub change_flags: &'a ChangeFlags,
    /// This says where a model with a given name would go. It is `None` for a stream.
    pub destination: Option<&'a dyn Fn(&OsStr) -> Destination>,
    /// Whether the user said where the outputs go.
    pub names_output: bool,
    pub expect_tensors: Option<u64>,
    /// The verb's own work on the finished files. The job is unfinished until that has succeeded.
    pub last_step: Option<LastStep<'a>>,
}

type LastStep<'a> = &'a dyn Fn(&Job) -> Result<()>;

impl OutputRequest<'_> {
    /// The folder that the outputs go into.
    pub fn folder(&self) -> PathBuf {
        let example = self.destination.map(|destination| destination("model.gguf".as_ref()).name);
        example.as_deref().map_or(Path::new("."), folder_of).into()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Command<'a> {
    pub engine: Engine<'a>,
    pub options: &'a WriteOptions,
    pub output: OutputRequest<'a>,
}

impl Command<'_> {
    /// Whether this command would put a model with this name where `job` puts its outputs.
    pub fn has_destination_of(&self, job: &Job, merged_name: &OsStr) -> Result<bool> {
        let Some(destination) = self.output.destination else { return Ok(false) };
        let journal = journal_path(&destination(merged_name).name);
        is_same_place(self.engine.fs, &journal, &job.journal).or_cannot("check", &journal)
    }
}

pub(crate) struct Reporter<'a> {
    observer: &'a dyn Observer,
    pub report: WriteReport,
    /// These errors wait until all are known.
    pub problems: Vec<Finding>,
    /// The messages of the warnings so far. A run that starts over finds the same ones again.
    warned: HashSet<String>,
}

impl<'a> Reporter<'a> {
    pub fn new(observer: &'a dyn Observer) -> Self {
        Self {
            observer,
            report: WriteReport::default(),
            problems: Vec::new(),
            warned: HashSet::new(),
        }
    }

    /// Warnings go out at once. Errors wait for `refuse_if_problems`.
    pub fn note(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if finding.is_error() {
                self.problems.push(finding);
            } else if self.warned.insert(finding.message.clone()) {
                self.observer.on_event(Event::Warning(&finding));
                self.report.warnings.push(finding);
            }
        }
    }

    pub fn refuse_if_problems(&mut self) -> Result<()> {
        Error::unless_empty(std::mem::take(&mut self.problems))
    }

    pub fn list_outputs(&mut self, plan: &Plan, outcome: Outcome) {
        let outputs =
            plan.model_outputs().iter().map(|o| OutputFile::new(&o.path, o.len, o.tensor_count));
        (self.report.outcome, self.report.outputs) = (outcome, outputs.collect());
    }

    /// Puts the changes of a job into the report.
    pub fn list_changes(&mut self, job: &Job) {
        self.report.changes = job.request.changes.clone();
        self.report.tensors = job.request.tensors.clone();
        let header = |file: &StayingFile| {
            Some((job.path_of_staying(file), file.patch.as_ref()?.after.len()))
        };
        self.report.new_headers = job.request.staying.iter().filter_map(header).collect();
    }

    pub fn record(&mut self, summary: &TransferSummary) {
        self.report.checksums.matched = summary.inputs_matched;
        self.report.checksums.known = self.report.checksums.known.max(summary.inputs_matched);
        self.report.cloning = summary.cloning;
        self.report.scanned = summary.was_scanned;
        self.report.resumed = Some(summary.kept_bytes).filter(|&bytes| bytes > 0);
        self.note(summary.warnings.iter().cloned());
    }
}

/// Where an ordinary run starts from.
pub(super) struct Start {
    pub arguments: Vec<PathBuf>,
    pub nearby: Nearby,
    /// A job that this command has taken back to its start.
    pub cleared: Option<Job>,
}
