//! What `verify` and `hash` share as they go through many models: a list of what the run leaves out,
//! and the unfinished jobs nearby.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::choose::jobs_near;
use crate::Finding;
use crate::discover::Candidate;
use crate::job::{self, Nearby};
use crate::model::edits::explain_unfinished_edits;
use crate::storage::{Capabilities, FileSystem, folder_of};

/// A folder or a file that was not read. It does not change the exit status.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unchecked {
    /// The folder or the file.
    pub path: PathBuf,
    /// Why it was left out.
    pub reason: UncheckedReason,
}

/// Why something was left out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UncheckedReason {
    /// This subfolder has a model, and the run was not recursive.
    Subfolder,
    /// This folder has a model, but it is hidden or lies in a hidden folder.
    Hidden,
    /// This folder was not asked for, and cannot be read. It may have models.
    Unreadable,
    /// This folder was not asked for, and has too many files for a quick search. It may have models.
    TooLarge,
    /// This link leads nowhere. It may have led to a folder of models.
    BrokenLink,
    /// This folder has a GGUF file, but under a name that is not taken for a model's.
    OddName,
    /// This model consists of the same files as that one, which was read.
    SameAs(PathBuf),
    /// A list of checksums has this file, but there is no such file.
    NotFound,
    /// A list of checksums has this file, but it belongs to none of the models that were read.
    OnlyListed,
    /// gguf keeps this file beside a model, as it does an undo file.
    OwnFile,
    /// This is the list of checksums that is being made, or the one that it will replace.
    OwnList,
    /// This subfolder has no model, but its files would be listed if the run were recursive.
    OtherFolder,
    /// This link leads to a folder that is read by another path, or that lies above the link.
    FolderLink,
    /// A link leads to this model, which lies outside all the paths that were given.
    Outside,
}

impl Unchecked {
    pub(super) fn new(path: &Path, reason: UncheckedReason) -> Self {
        Self { path: path.to_owned(), reason }
    }
}

impl UncheckedReason {
    /// The name used in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Subfolder => "subfolder",
            Self::Hidden => "hidden",
            Self::Unreadable => "unreadable",
            Self::TooLarge => "too-large",
            Self::BrokenLink => "broken-link",
            Self::OddName => "odd-name",
            Self::SameAs(_) => "duplicate",
            Self::NotFound => "not-found",
            Self::OnlyListed => "only-listed",
            Self::OwnFile => "own-file",
            Self::OwnList => "own-list",
            Self::OtherFolder => "other-folder",
            Self::FolderLink => "folder-link",
            Self::Outside => "outside",
        }
    }
}

/// The unfinished jobs near the models of a run, indexed so that no model has to ask every job.
pub(super) struct NearbyJobs {
    near_arguments: JobIndex,
    is_recursive: bool,
    /// The jobs of the last model's folder. The models of a tree come folder by folder.
    in_folder: Option<(PathBuf, JobIndex)>,
}

impl NearbyJobs {
    pub fn find(fs: &dyn FileSystem, arguments: &[PathBuf], is_recursive: bool) -> Self {
        let near_arguments = JobIndex::new(jobs_near(fs, arguments));
        Self { near_arguments, is_recursive, in_folder: None }
    }

    /// Puts the jobs that the model's files belong to among its findings.
    pub fn explain_model(
        &mut self,
        fs: &dyn FileSystem,
        model: &Candidate,
        findings: &mut Vec<Finding>,
    ) {
        let folder = folder_of(&model.paths[0]);
        let is_known = self.in_folder.as_ref().is_some_and(|(known, _)| known == folder);
        if self.is_recursive && !is_known && Capabilities::of(folder).has_neighbours {
            self.in_folder = Some((folder.to_owned(), JobIndex::new(jobs_in(fs, folder))));
        }
        let index = match &self.in_folder {
            Some((known, index)) if known == folder && index.may_explain(&model.paths) => index,
            _ => &self.near_arguments,
        };
        let jobs = index.named_like(&model.paths).into_iter().map(|job| &index.nearby.jobs[job]);
        index.nearby.explain_model_by(fs, &jobs.collect::<Vec<_>>(), &model.paths, findings);
    }

    /// The same for a path that leads to no model.
    pub fn explain_failure(&self, fs: &dyn FileSystem, path: &Path, findings: &mut Vec<Finding>) {
        // A search lists whole folders, which is too slow to do in vain for each of many files.
        if !self.near_arguments.nearby.is_empty() {
            jobs_near(fs, &[path.to_owned()]).explain_failure(fs, findings);
        } else if self.is_recursive {
            jobs_in(fs, path).explain_failure(fs, findings);
        } else {
            explain_unfinished_edits(fs, None, findings);
        }
    }
}

/// Not being able to look for jobs is no reason to refuse a verb that only reads.
pub(super) fn jobs_in(fs: &dyn FileSystem, folder: &Path) -> Nearby {
    job::find(fs, &[folder.to_owned()], folder).unwrap_or_default()
}

struct JobIndex {
    nearby: Nearby,
    /// Indexes into the jobs, by the name of each of their files.
    by_name: HashMap<OsString, Vec<usize>>,
}

impl JobIndex {
    fn new(nearby: Nearby) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (index, found) in nearby.jobs.iter().enumerate() {
            for name in found.file_names() {
                by_name.entry(name.to_owned()).or_default().push(index);
            }
        }
        Self { nearby, by_name }
    }

    /// The jobs that have a file with the name of one of these. No other job can explain them.
    fn named_like(&self, paths: &[PathBuf]) -> BTreeSet<usize> {
        let jobs = paths.iter().filter_map(|path| self.by_name.get(path.file_name()?));
        jobs.flatten().copied().collect()
    }

    fn may_explain(&self, paths: &[PathBuf]) -> bool {
        let Nearby { bad_journals, in_place_jobs, .. } = &self.nearby;
        !bad_journals.is_empty() || !in_place_jobs.is_empty() || !self.named_like(paths).is_empty()
    }
}
