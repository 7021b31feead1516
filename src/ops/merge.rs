//! `merge`: shards or raw parts to one file.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::changes::spell;
use super::repair::suggest_repair;
use super::write::{self, Command, OutputRequest, Planned, Reporter, is_folder};
use super::{ModelKind, WriteOptions, WriteReport};
use crate::engine::{Destination, Tuning};
use crate::job::{Layout, Verb};
use crate::model::Model;
use crate::plan::{self, PlanOptions};
use crate::progress::Observer;
use crate::remedy::{Flag, phrase, verb};
use crate::storage::{FileSystem, LocalFileSystem};
use crate::{Code, Failure, Finding};

/// What to merge, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MergeOptions {
    /// Any one shard or raw part, their folder, or all of them in any order.
    pub model: Vec<PathBuf>,
    /// Where the merged file goes.
    pub output: MergeOutput,
    /// Refuse unless the model has this many tensors.
    pub expect_tensors: Option<u64>,
    /// Leave the `split.*` keys in, as llama-gguf-split does.
    pub keep_split_keys: bool,
    /// Checking, replacing and deleting.
    pub write: WriteOptions,
}

impl MergeOptions {
    /// A verified merge into the current folder that deletes nothing.
    pub fn new(model: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { model: model.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// Where a merged file goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MergeOutput {
    /// The current folder: `X-00001-of-00010.gguf` becomes `X.gguf`.
    #[default]
    CurrentFolder,
    /// A file, or a folder to put `X.gguf` in. A path that ends in `/` is created as a folder.
    Path(PathBuf),
    /// Standard output.
    Stdout,
}

/// Merges a set into one file, which gets its name only when it is complete, synced and verified.
///
/// Everything that headers and sizes can show is checked first, and reported in one error.
///
/// ```
/// use gguf_toolkit::ops::{MergeOptions, MergeOutput, merge};
///
/// let folder = tempfile::tempdir()?;
/// let mut options = MergeOptions::new(["fixtures/tiny"]);
/// options.output = MergeOutput::Path(folder.path().into());
///
/// let report = merge(&options, &())?;
/// assert_eq!(report.outputs[0].path, folder.path().join("tiny.gguf"));
/// assert!(report.read_back.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn merge(
    options: &MergeOptions,
    observer: &dyn Observer,
) -> Result<WriteReport, Failure<WriteReport>> {
    merge_on(&LocalFileSystem, Tuning::default(), options, observer)
}

pub(super) fn merge_on(
    fs: &dyn FileSystem,
    tuning: Tuning,
    options: &MergeOptions,
    observer: &dyn Observer,
) -> Result<WriteReport, Failure<WriteReport>> {
    let destination = |merged_name: &OsStr| match &options.output {
        MergeOutput::Path(path) if is_folder(fs, path) => {
            Destination { name: path.join(merged_name), may_create_folder: true }
        }
        MergeOutput::Path(path) => Destination { name: path.clone(), may_create_folder: false },
        _ => Destination { name: merged_name.into(), may_create_folder: false },
    };
    let is_stream = options.output == MergeOutput::Stdout;
    let output = OutputRequest {
        verb: Verb::Merge,
        layout: Layout {
            keep_split_keys: options.keep_split_keys,
            reflink: options.write.reflink,
            ..Layout::default()
        },
        change_flags: &spell(&options.write.changes),
        destination: if is_stream { None } else { Some(&destination) },
        names_output: options.output != MergeOutput::CurrentFolder,
        expect_tensors: options.expect_tensors,
        last_step: None,
    };
    write::run((fs, observer, tuning), &options.model, &options.write, output, &plan_merge)
        .map_err(|failure| suggest_repair(fs, failure))
}

fn plan_merge(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    model: &Model,
    options: PlanOptions<'_>,
) -> Result<Planned, crate::Error> {
    let output = command.output;
    let needs_no_merge = model.kind == ModelKind::Single && !model.is_badly_merged();
    if needs_no_merge && !output.names_output && !model.has_costly_reads() {
        // With no output there is nothing more to check, but a damaged file still says why.
        if !model.is_sound() {
            return Ok(Planned { plan: None, destination: None });
        }
        let problem = Finding::about(&model.label, Code::NotSplit, "is already a whole model");
        let hint = if command.options.changes.is_empty() {
            phrase!["there is nothing to merge; to make a verified copy, add ", Flag::Output]
        } else {
            phrase!["there is nothing to merge; to change it, use ", verb("edit")]
        };
        return Err(problem.hint(hint).into());
    }
    let destination = output.destination.map(|destination| destination(&model.merged_name));
    if !model.is_sound() {
        return Ok(Planned { plan: None, destination });
    }
    let path = destination.as_ref().map_or("-".into(), |destination| destination.name.clone());
    let plan = plan::merge(model, path, output.layout.keep_split_keys, options);
    let plan = plan.and_then(|plan| {
        if destination.is_some() || plan.keeps_order() {
            return Ok(plan);
        }
        if !plan.donor_files().is_empty() {
            let message = phrase!["tensors cannot be replaced in a stream, as with ", Flag::Stdout];
            let hint = phrase!["write to a file with ", Flag::Output, " FILE"];
            return Err(Finding::error(Code::Usage, message).hint(hint));
        }
        let why = "holds its shards in the wrong order, so it cannot be merged with ";
        let predicate = phrase![why, Flag::Stdout];
        let problem = Finding::about(&model.files[0].path, Code::Usage, predicate);
        Err(problem.hint(phrase!["write to a file with ", Flag::Output, " FILE"]))
    });
    Ok(Planned { plan: plan.map_err(|problem| reporter.note([problem])).ok(), destination })
}
