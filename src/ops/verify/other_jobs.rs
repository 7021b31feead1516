//! The unfinished jobs in the folders of a run that no verdict has mentioned. A user who saw only
//! `PASS` could take the `.partial` file of such a job for rubbish, and delete the only copy of some
//! data.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::discover::Folder;
use crate::ops::batch::jobs_in;
use crate::record::OwnFile;
use crate::storage::{FileSystem, folder_of};
use crate::{Code, Finding};

/// A warning for each job, by the [`job_name`] of its journal.
pub(super) struct OtherJobs(BTreeMap<PathBuf, Finding>);

impl OtherJobs {
    pub fn find(fs: &dyn FileSystem, folders: &[Folder]) -> Self {
        let has_own_files = |folder: &&Folder| {
            folder.files.iter().any(|name| OwnFile::named(name.as_ref()).is_some())
        };
        let mut explanations = Vec::new();
        for folder in folders.iter().filter(has_own_files) {
            let nearby = jobs_in(fs, &folder.path);
            explanations.extend(nearby.jobs.iter().map(|job| job.explain(fs)));
            explanations.extend(nearby.in_place_jobs.into_iter().map(|job| job.explanation));
            explanations.extend(nearby.bad_journals);
        }
        let with_name = |job: Finding| Some((job_name(fs, &job)?, job.into_warning()));
        Self(explanations.into_iter().filter_map(with_name).collect())
    }

    pub fn forget_those_among(&mut self, fs: &dyn FileSystem, findings: &[Finding]) {
        for name in findings.iter().filter_map(|finding| job_name(fs, finding)) {
            self.0.remove(&name);
        }
    }

    pub fn warnings(&self) -> Vec<Finding> {
        self.0.values().cloned().collect()
    }
}

/// The absolute path of the journal without its suffix, if the finding is about a job. An update
/// and the edit inside it have two journals, but they are one job to the user.
fn job_name(fs: &dyn FileSystem, finding: &Finding) -> Option<PathBuf> {
    let is_about_job = matches!(finding.code, Code::UnfinishedJob | Code::BadJournal);
    let journal = finding.file.as_deref().filter(|_| is_about_job)?;
    let folder = folder_of(journal);
    Some(fs.canonical(folder).unwrap_or_else(|_| folder.to_owned()).join(journal.file_stem()?))
}
