//! The unfinished jobs in the folders of a run that no model's verdict would mention. A user who saw
//! only `PASS` could take the `.partial` file of such a job for rubbish, and delete the only copy of
//! some data.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use crate::ops::batch::jobs_in;
use crate::ops::targets::Targets;
use crate::record::OwnFile;
use crate::storage::{FileSystem, folder_of};
use crate::{Code, Finding};

/// One error for each job, which says how to finish it and how to undo it.
pub(super) fn lone_jobs(fs: &dyn FileSystem, targets: &Targets) -> Vec<Finding> {
    let failed: HashSet<_> = targets.failures.iter().filter_map(|f| f.file.as_deref()).collect();
    let of_models = targets.models.iter().flat_map(|model| &model.paths).map(|path| &**path);
    // A tree may have thousands of models and of jobs, so no job asks about every file.
    let mut by_name = HashMap::<&OsStr, Vec<&Path>>::new();
    let mut by_folder = HashMap::<&Path, Vec<&Path>>::new();
    for path in of_models.chain(failed.iter().copied()) {
        by_name.entry(path.file_name().unwrap_or_default()).or_default().push(path);
        by_folder.entry(folder_of(path)).or_default().push(path);
    }

    let mut lone = Vec::new();
    for folder in &targets.folders {
        let has_own_files = folder.files.iter().any(|name| OwnFile::named(name.as_ref()).is_some());
        // The verdict on a folder without any model explains its jobs already.
        if !has_own_files || failed.contains(&*folder.path) {
            continue;
        }
        let nearby = jobs_in(fs, &folder.path);
        for job in &nearby.jobs {
            let mut namesakes = job.file_names().filter_map(|name| by_name.get(name)).flatten();
            if !namesakes.any(|path| job.involves(fs, path)) {
                lone.push(job.explain(fs));
            }
        }
        let neighbours = by_folder.get(&*folder.path).map_or(&[][..], Vec::as_slice);
        for job in &nearby.in_place_jobs {
            if !neighbours.iter().any(|path| job.involves(fs, path)) {
                lone.push(job.explanation.clone());
            }
        }
        lone.extend(nearby.bad_journals);
    }
    // A job is found from the folder of its inputs too. A journal that this user may not read is
    // another user's business.
    let mut seen = HashSet::new();
    lone.retain(|job| job.code != Code::PermissionDenied && seen.insert(job.file.clone()));
    lone
}
