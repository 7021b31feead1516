//! Decides which one model the arguments mean.

use std::path::{Path, PathBuf};

use crate::discover::{Candidate, Discovery, is_named_as_member, model_folders_only_below};
use crate::error::Result;
use crate::job::journal::journal_path;
use crate::job::{self, Nearby};
use crate::model::Model;
use crate::remedy::{phrase, verb};
use crate::source::{DirCache, Mounted, Overlay, Pin, adapt_to_stored_copy, mount_all};
use crate::storage::{Capabilities, FileSystem, LocalFileSystem, if_exists};
use crate::{Code, Error, Finding};

/// Takes the output from llama-gguf-split's `FIRST OUT` form, if `arguments` are in that form.
///
/// They are when there are exactly two, and the second neither exists nor is named like a shard or
/// a raw part. So a glob or a typing slip cannot make an output of a shard.
pub fn take_positional_output(arguments: &mut Vec<PathBuf>) -> Option<PathBuf> {
    let [_, second] = &arguments[..] else { return None };
    let is_absent = |path: &Path| matches!(if_exists(LocalFileSystem.stat_link(path)), Ok(None));
    // An unfinished job may have named its output already.
    let is_free = Capabilities::of(second).can_change
        && (is_absent(second) || !is_absent(&journal_path(second)));
    arguments.pop_if(|second| is_free && !is_named_as_member(second))
}

/// The one model that the arguments mean, and warnings, for a verb that only reads.
pub(super) fn open_one(fs: &Overlay<'_>, arguments: &[PathBuf]) -> Result<(Model, Vec<Finding>)> {
    open_pinned(fs, arguments, &[]).map(|(model, warnings, _)| (model, warnings))
}

/// The same at a pinned commit, if one fits. It also gives the commit of a model on the Hub.
pub(super) fn open_pinned(
    fs: &Overlay<'_>,
    arguments: &[PathBuf],
    pins: &[Pin],
) -> Result<(Model, Vec<Finding>, Option<String>)> {
    let Mounted { paths: arguments, commit } = mount_all(fs, arguments, pins)?;
    open_mounted(fs, &arguments).map(|(model, warnings)| (model, warnings, commit))
}

/// The same for arguments that have been mounted.
pub(super) fn open_mounted(
    fs: &Overlay<'_>,
    arguments: &[PathBuf],
) -> Result<(Model, Vec<Finding>)> {
    let below = match arguments {
        [only] => model_folders_only_below(fs, only),
        _ => Vec::new(),
    };
    let arguments = if below.len() == 1 { &below[..] } else { arguments };
    let nearby = jobs_near(fs, arguments);
    let found = Discovery::of(fs, arguments).with_siblings(fs);
    let (candidate, mut warnings) = choose_among(fs, found, arguments, false, &nearby)?;
    let mut model = Model::open(&DirCache::new(fs), &candidate);
    nearby.explain_model(fs, &candidate.paths, &mut model.findings);
    model.findings = model.findings.into_iter().map(|f| adapt_to_stored_copy(fs, f)).collect();
    warnings.extend(fs.take_warnings(|path| model.has_file(path)));
    Ok((model, warnings))
}

/// The one candidate, and warnings. With `sets_only`, single files and stray shards in a folder do
/// not count.
pub(super) fn one_model(
    fs: &dyn FileSystem,
    arguments: &[PathBuf],
    sets_only: bool,
    nearby: &Nearby,
) -> Result<(Candidate, Vec<Finding>)> {
    choose_among(fs, Discovery::of(fs, arguments), arguments, sets_only, nearby)
}

fn choose_among(
    fs: &dyn FileSystem,
    found: Discovery,
    arguments: &[PathBuf],
    sets_only: bool,
    nearby: &Nearby,
) -> Result<(Candidate, Vec<Finding>)> {
    only_candidate(found, arguments, sets_only).or_else(|error| {
        let mut problems = error.clone().into_problems();
        nearby.explain_failure(fs, &mut problems);
        Error::unless_empty(problems).and(Err(error))
    })
}

/// For verbs that only read. Not being able to look for jobs is no reason to refuse those.
pub(super) fn jobs_near(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Nearby {
    job::find(fs, arguments, Path::new(".")).unwrap_or_default()
}

fn only_candidate(
    found: Discovery,
    arguments: &[PathBuf],
    sets_only: bool,
) -> Result<(Candidate, Vec<Finding>)> {
    let Discovery { candidates, findings: mut problems, mut bystanders } = found;
    if candidates.is_empty() {
        // Then these files are all that the user gave, so they cannot be skipped.
        problems.append(&mut bystanders);
    }
    let warnings = bystanders
        .into_iter()
        .map(|file| file.detail("this file was skipped").into_warning())
        .collect();
    let (ignored, mut candidates): (Vec<_>, Vec<_>) = candidates
        .into_iter()
        .partition(|c| sets_only && c.from_folder && (!c.is_set || c.is_stray));
    if candidates.len() > 1 {
        let mut problem =
            Finding::error(Code::AmbiguousModel, "the arguments hold more than one model");
        problem.details = candidates.iter().map(Candidate::describe).collect();
        problems.push(problem.hint("give one of them"));
    }
    Error::unless_empty(problems)?;
    let nothing = || match arguments.first() {
        None => Finding::error(Code::Usage, "no model was given"),
        Some(first) => {
            let mut problem =
                Finding::about(first, Code::NoModel, "holds no set of shards or parts");
            problem.details = ignored.iter().map(Candidate::describe).collect();
            let advice = "a single file does not need to be merged; to check it, run ";
            problem.hint(phrase![advice, verb("verify")])
        }
    };
    Ok((candidates.pop().ok_or_else(nothing)?, warnings))
}
