//! The unfinished jobs near a model, and how they explain what is wrong with it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::in_place_jobs::InPlaceJob;
use super::journal::{Job, JobProgress, JobStage, PathSet, explain};
use crate::display::Escaped;
use crate::model::edits::explain_unfinished_edits;
use crate::record::OwnFile;
use crate::storage::FileSystem;
use crate::{Code, Finding};

/// An unfinished merge, split or copy. Its paths are as the user would write them.
pub(crate) struct Found {
    pub job: Job,
    /// The error is what is wrong with the journal after its plan.
    pub progress: Result<JobProgress, Finding>,
    /// Whether the arguments name its inputs, and every folder that those are in.
    pub has_these_inputs: bool,
    /// Whether they name any of its files, or the folder of one.
    pub is_pointed_at: bool,
    /// The absolute paths of its inputs, its outputs and its own files.
    pub(super) files: PathSet,
}

impl Found {
    /// Whether the inputs may have been cut short or deleted.
    pub fn may_have_released(&self) -> bool {
        self.job.is_in_place()
            || !self.progress.as_ref().is_ok_and(|p| p.stage == JobStage::Writing)
    }

    fn is_replacing_its_inputs(&self) -> bool {
        self.job.replaces_inputs()
            && self.progress.as_ref().is_ok_and(|progress| progress.stage == JobStage::Committed)
    }

    /// Whether this is one of the files that the job has made, and not an input or an output.
    pub fn has_made(&self, fs: &dyn FileSystem, path: &Path) -> bool {
        use OwnFile::{Dropped, Journal, Partial, Pointer, Reserve};
        matches!(OwnFile::named(path), Some(Partial | Journal | Reserve | Pointer | Dropped))
            && !self.job.inputs().iter().any(|file| file.path.file_name() == path.file_name())
            && self.involves(fs, path)
    }

    pub fn file_names(&self) -> impl Iterator<Item = &OsStr> {
        self.files.iter().filter_map(|path| path.file_name())
    }

    pub fn involves(&self, fs: &dyn FileSystem, path: &Path) -> bool {
        self.files.contains(fs, path)
    }

    pub fn explain(&self, fs: &dyn FileSystem) -> Finding {
        self.progress.as_ref().map_or_else(Finding::clone, |done| explain(fs, &self.job, done))
    }

    /// Whether every error is about a file that has the name of an input which this job has cut.
    fn has_cut_namesakes(&self, findings: &[Finding]) -> bool {
        let Ok(progress) = &self.progress else { return false };
        let cut =
            progress.moved_from.keys().map(|&input| self.job.inputs()[input].path.file_name());
        let names: HashSet<_> = cut.collect();
        let is_explained = |error: &Finding| {
            matches!(error.code, Code::Truncated | Code::NotGguf)
                && error.file.as_ref().is_some_and(|file| names.contains(&file.file_name()))
        };
        let mut errors = findings.iter().filter(|finding| finding.is_error()).peekable();
        errors.peek().is_some() && errors.all(is_explained)
    }
}

#[derive(Default)]
pub(crate) struct Nearby {
    pub jobs: Vec<Found>,
    pub in_place_jobs: Vec<InPlaceJob>,
    /// Journals that are lost or unreadable. They may explain why a model does not open.
    pub bad_journals: Vec<Finding>,
}

impl Nearby {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.in_place_jobs.is_empty() && self.bad_journals.is_empty()
    }

    /// Puts the jobs that a model's files belong to among its findings. Where a job is the reason
    /// for the errors, it takes their place: their advice to download again would be wrong.
    pub fn explain_model(
        &self,
        fs: &dyn FileSystem,
        paths: &[PathBuf],
        findings: &mut Vec<Finding>,
    ) {
        self.explain_model_by(fs, &Vec::from_iter(&self.jobs), paths, findings);
    }

    /// The same, where only the `suspects` among the jobs can have to do with the model.
    pub fn explain_model_by(
        &self,
        fs: &dyn FileSystem,
        suspects: &[&Found],
        paths: &[PathBuf],
        findings: &mut Vec<Finding>,
    ) {
        let is_input = |found: &Found, path: &PathBuf| {
            found.job.inputs().iter().any(|file| file.path.file_name() == path.file_name())
        };
        let jobs =
            suspects.iter().copied().filter(|found| paths.iter().any(|p| found.involves(fs, p)));
        let is_cause = |found: &Found| found.may_have_released() || !is_input(found, &paths[0]);
        let jobs: Vec<_> = jobs.collect();
        if jobs.is_empty()
            && let Some(found) = suspects.iter().find(|found| found.has_cut_namesakes(findings))
        {
            let remark = format!(
                "{} looks like a copy of an input that this job had shortened",
                Escaped::path(&paths[0])
            );
            let hint = format!("{remark}; finish or undo the job where it began");
            *findings = vec![found.explain(fs).hint(hint)];
            return;
        }
        // Until such a job has written its record, the new files would be taken for damaged ones.
        if let Some(found) = jobs.iter().find(|found| found.is_replacing_its_inputs()) {
            *findings = vec![found.explain(fs)];
            return;
        }
        self.add_explanations(fs, jobs, is_cause, findings);
        self.explain_repairs(fs, paths, findings);
    }

    /// Puts only the repairs and updates of these files among their findings.
    pub fn explain_repairs(
        &self,
        fs: &dyn FileSystem,
        paths: &[PathBuf],
        findings: &mut Vec<Finding>,
    ) {
        let is_involved = |job: &&InPlaceJob| paths.iter().any(|path| job.involves(fs, path));
        self.in_place_jobs.iter().filter(is_involved).for_each(|job| job.add_to(findings));
    }

    /// The same as `explain_model`, for arguments that lead to no one model.
    pub fn explain_failure(&self, fs: &dyn FileSystem, findings: &mut Vec<Finding>) {
        let jobs = self.jobs.iter().filter(|found| found.is_pointed_at);
        explain_unfinished_edits(fs, None, findings);
        self.add_explanations(fs, jobs.collect(), |_| true, findings);
        for job in self.in_place_jobs.iter().filter(|job| job.is_pointed_at) {
            job.add_to(findings);
        }
    }

    fn add_explanations(
        &self,
        fs: &dyn FileSystem,
        jobs: Vec<&Found>,
        is_cause: impl Fn(&Found) -> bool,
        findings: &mut Vec<Finding>,
    ) {
        let errors = || findings.iter().filter(|finding| finding.is_error());
        let has_errors = errors().next().is_some();
        let could_be_a_job =
            errors().all(|e| e.code.exit_status() == 1 || e.code == Code::NoSuchPath);
        let explanations = jobs.iter().map(|found| found.explain(fs));
        if has_errors && could_be_a_job && jobs.iter().any(|found| is_cause(found)) {
            *findings = explanations.collect();
            return;
        }
        findings.splice(..0, self.bad_journals.iter().filter(|_| has_errors).cloned());
        for explanation in explanations {
            // An edit that writes a new file has a job too, and one account is enough for both.
            findings
                .retain(|other| (other.code, &other.file) != (explanation.code, &explanation.file));
            findings.push(explanation.into_warning());
        }
    }
}
