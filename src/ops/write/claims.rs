//! The claims of a merge, a split or a copy on the files that it will replace or delete.

use super::command::Command;
use super::undo_files::check_name_of_undo_file;
use crate::error::Result;
use crate::job::journal::{Job, Verb, partial_path};
use crate::job::{Access, Claimant};
use crate::{Code, Error, Finding};

/// Returns every reason to refuse. Another unfinished job is the error, since it explains the rest.
pub(super) fn claim_files(command: &Command<'_>, job: &Job) -> Result<Vec<Finding>> {
    // The edit that this job is a step of has made the claims.
    if job.request.verb == Verb::Rewrite {
        return Ok(Vec::new());
    }
    let fs = command.engine.fs;
    let released = job.inputs().iter().filter(|_| job.releases_inputs());
    let paths: Vec<_> =
        released.clone().chain(job.outputs()).map(|file| file.path.clone()).collect();
    let claimant = Claimant::near(fs, &paths, std::slice::from_ref(&job.journal))?;

    let mut claims = vec![check_name_of_undo_file(fs, job)];
    for input in released {
        claims.push(claimant.claim(&input.path, Access::Delete).map(drop));
    }
    for output in job.outputs() {
        claims.push(claimant.claim_output(&output.path, job.request.force).map(drop));
        claims.push(claimant.check_no_job_needs(&partial_path(&output.path)));
    }
    if job.request.write_checksum && job.request.force {
        claims.push(claimant.claim(&job.checksum_list_path(), Access::Delete).map(drop));
    }
    let problems: Vec<_> =
        claims.into_iter().filter_map(Result::err).flat_map(Error::into_problems).collect();
    match problems
        .iter()
        .find(|problem| matches!(problem.code, Code::JobConflict | Code::BadJournal))
    {
        Some(conflict) => Err(conflict.clone().into()),
        None => Ok(problems),
    }
}
