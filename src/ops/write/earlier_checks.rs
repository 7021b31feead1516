//! A job finishes under the checks that it began with, whichever command resumes it.

use super::command::Command;
use super::reporter::Reporter;
use super::unfinished::Start;
use crate::display::Count;
use crate::error::{IoContext, Result};
use crate::job::journal::{Checks, Job, is_same_place};
use crate::model::Model;
use crate::model::checksums::Checksums;
use crate::storage::FileSystem;
use crate::{Code, Finding};

/// The job that writes to this command's destination, from files of the same names and lengths.
pub(super) fn earlier_job<'s>(
    command: &Command<'_>,
    start: &'s Start,
    model: &Model,
) -> Result<Option<&'s Job>> {
    if !model.is_sound() || command.options.abort {
        return Ok(None);
    }
    for job in start.cleared.iter().chain(start.nearby.jobs.iter().map(|found| &found.job)) {
        let then = job.inputs().iter().map(|file| (file.path.file_name(), file.len));
        let now = model.files.iter().map(|file| (file.path.file_name(), file.stat.len));
        if then.eq(now) && command.has_destination_of(job, &model.merged_name)? {
            return Ok(Some(job));
        }
    }
    Ok(None)
}

/// Adds the checksums and the checks of `job` to those of this command. It returns whether that
/// added any that would be forgotten along with the job.
pub(super) fn inherit_checks(
    fs: &dyn FileSystem,
    reporter: &mut Reporter<'_>,
    job: &Job,
    model: &Model,
    (checksums, checks): (&mut Checksums, &mut Checks),
) -> Result<bool> {
    let conflicts = conflicts(job, model, checksums);
    let (first, first_then) = (&model.files[0].path, &job.inputs()[0].path);
    if !conflicts.is_empty() && !is_same_place(fs, first, first_then).or_cannot("check", first)? {
        // These are other files with checksums of their own, so this is another job.
        return Ok(false);
    }
    reporter.note(conflicts);

    let before = (checksums.covered(), checks.require_checksums, checks.expect_tensors);
    for (known, record) in checksums.per_file.iter_mut().zip(&job.records) {
        *known = known.take().or(record.checksum.map(|checksum| checksum.recall(&job.journal)));
    }
    let joined = job.joined_checksum.map(|checksum| checksum.recall(&job.journal));
    checksums.joined = checksums.joined.take().or(joined);
    // A version 1 journal has only the number of checksums.
    if checksums.covered() < job.vouched_for {
        let count = Count::from(job.vouched_for).of("file");
        let predicate = format!("belongs to a job that began with checksums for {count}");
        let problem = Finding::about(&job.journal, Code::ChecksumMissing, predicate);
        reporter.note([
            problem.hint("give them again with --checksums FILE, or undo the job with --abort")
        ]);
    }
    let earlier = &job.request.checks;
    let earlier_list = earlier.checksum_list.as_ref().and_then(|list| fs.canonical(list).ok());
    checks.checksum_list = checks.checksum_list.take().or(earlier_list);
    checks.require_checksums |= earlier.require_checksums;
    checks.reads_cloned_bytes |= earlier.reads_cloned_bytes;
    checks.expect_tensors = checks.expect_tensors.or(earlier.expect_tensors);
    checks.skips_read_back &= earlier.skips_read_back;
    if checks.skips_scan && job.has_scan {
        checks.skips_scan = false;
        let predicate =
            "belongs to a job that began with the scan for damage, so --no-scan is ignored";
        let warning = Finding::about(&job.journal, Code::UnfinishedJob, predicate);
        reporter.note([warning
            .hint("to skip the scan, undo the job with --abort first")
            .into_warning()]);
    }
    Ok(before != (checksums.covered(), checks.require_checksums, checks.expect_tensors))
}

/// An error for each file that now has another checksum than the job began with.
fn conflicts(job: &Job, model: &Model, checksums: &Checksums) -> Vec<Finding> {
    let then = job.records.iter().map(|record| record.checksum).chain([job.joined_checksum]);
    let now = checksums.per_file.iter().chain([&checksums.joined]);
    let paths = model.files.iter().map(|file| &file.path).chain([&model.label]);
    let mut conflicts = Vec::new();
    for ((then, now), path) in then.zip(now).zip(paths) {
        let (Some(then), Some(now)) = (then, now) else { continue };
        // One file has two hashes if one of them is a Git object's.
        if then.sha256 != now.sha256 && then.may_be_git_id == now.may_be_git_id {
            let predicate =
                "now has a different checksum from the one that the unfinished job began with";
            let problem = Finding::about(path, Code::ChecksumMismatch, predicate)
                .detail(format!("then {}", then.recall(&job.journal).describe()))
                .detail(format!("now  {}", now.describe()))
                .hint("if the new checksum is the right one, undo the job with --abort and start again");
            conflicts.push(problem);
        }
    }
    conflicts
}
