//! A job finishes under the checks that it began with, and any that are known since.

use super::command::{Command, Reporter, Start};
use super::undo_files::is_about_input;
use crate::checksums::{Checksums, GivenList, Published};
use crate::discover::InputFile;
use crate::display::Count;
use crate::engine::LateChecksums;
use crate::error::{IoContext, Result};
use crate::job::{Checks, Job, is_same_place};
use crate::model::Model;
use crate::model::edits::{EditRecord, current_edits};
use crate::record::RecordedChecksum;
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::storage::{FileSystem, Stat};
use crate::{Code, Error, Finding};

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
        let stays = |index| job.request.staying.iter().any(|file| file.index == index);
        let now = model.files.iter().enumerate().filter(|&(index, _)| !stays(index));
        let now = now.map(|(_, file)| (file.path.file_name(), file.stat.len));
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
    let (first, first_then) = (&model.files[0].path, &job.old_model_paths()[0]);
    if !conflicts.is_empty() && !is_same_place(fs, first, first_then).or_cannot("check", first)? {
        // These are other files with checksums of their own, so this is another job.
        return Ok(false);
    }
    reporter.note(conflicts);

    let before = (checksums.covered(), checks.require_checksums, checks.expect_tensors);
    for (known, recorded) in checksums.per_file.iter_mut().zip(recorded_checksums(job)) {
        *known = known.take().or(recorded.map(|checksum| checksum.recall(&job.journal)));
    }
    let joined = job.joined_checksum.map(|checksum| checksum.recall(&job.journal));
    checksums.joined = checksums.joined.take().or(joined);
    // An old journal has only the number of checksums.
    if checksums.covered() < job.vouched_for {
        let count = Count::from(job.vouched_for).of("file");
        let predicate = format!("belongs to a job that began with checksums for {count}");
        let problem = Finding::about(&job.journal, Code::ChecksumMissing, predicate);
        reporter.note([problem.hint(phrase![
            "give them again with ",
            Flag::Checksums,
            " FILE, or undo the job with ",
            Flag::Abort
        ])]);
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
        let predicate = phrase![
            "belongs to a job that began with the scan for damage, so ",
            Flag::NoScan,
            " is ignored"
        ];
        let warning = Finding::about(&job.journal, Code::UnfinishedJob, predicate);
        reporter.note([warning
            .hint(phrase!["to skip the scan, undo the job with ", Flag::Abort, " first"])
            .into_warning()]);
    }
    Ok(before != (checksums.covered(), checks.require_checksums, checks.expect_tensors))
}

/// One for each file of the model that the job began with.
fn recorded_checksums(job: &Job) -> Vec<Option<RecordedChecksum>> {
    let of_inputs = job.records[..job.inputs().len()].iter().map(|record| record.checksum);
    job.with_staying(of_inputs, |_| None)
}

/// An error for each file that now has another checksum than the job began with.
fn conflicts(job: &Job, model: &Model, checksums: &Checksums) -> Vec<Finding> {
    let then = recorded_checksums(job).into_iter().chain([job.joined_checksum]);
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
                .hint(phrase![
                    "if the new checksum is the right one, undo the job with ",
                    Flag::Abort,
                    " and start again"
                ]);
            conflicts.push(problem);
        }
    }
    conflicts
}

pub(super) fn find_late_checksums(
    command: &Command<'_>,
    reporter: &mut Reporter<'_>,
    job: &Job,
) -> Result<Option<LateChecksums>> {
    let (fs, options) = (command.engine.fs, command.options);
    let least = if options.require_checksums {
        job.inputs().len()
    } else {
        usize::from(options.checksums.is_some())
    };
    // A job that began with that check may have passed it by an origin record.
    if job.vouched_for < least && !job.request.checks.require_checksums {
        let predicate = "belongs to a job that began without those checksums";
        let problem = Finding::about(&job.journal, Code::ChecksumMissing, predicate);
        return Err(problem
            .hint(phrase![
                "finish it without them, or undo it with ",
                Flag::Abort,
                " and start again"
            ])
            .into());
    }
    let mut list = None;
    if let Some(path) = &options.checksums {
        match GivenList::read(fs, path) {
            Ok(given) => list = Some(given),
            // The journal has the job's own checksums, so the list that they came from may be gone.
            Err(problem) if problem.code == Code::NoSuchPath => {
                let predicate = "was not read, because it is not there; the job keeps the checksums that it began with";
                reporter
                    .note([Finding::about(path, Code::ChecksumMissing, predicate).into_warning()]);
            }
            Err(problem) => return Err(problem.into()),
        }
    }
    let model = inputs_as_they_were(fs, job)?;
    let mut checksums = Checksums::find(&DirCache::new(fs), &model, list.as_ref());
    Error::unless_empty(checksums.findings.drain(..).filter(Finding::is_error).collect())?;
    let moves = job.with_staying(job.inputs().iter().map(|_| true), |_| false);
    let moving = Vec::from_iter((0..moves.len()).filter(|&index| moves[index]));
    checksums.keep_files(&moving);
    let model = model.into_shards(&moving);

    let is_recorded = |known: &Published, recorded: Option<RecordedChecksum>| {
        recorded.is_some_and(|recorded| recorded.sha256 == known.sha256)
    };
    for (known, record) in checksums.per_file.iter_mut().zip(&job.records) {
        known.take_if(|known| is_recorded(known, record.checksum));
    }
    checksums.joined.take_if(|known| is_recorded(known, job.joined_checksum));
    Ok((checksums.covered() > 0).then_some(LateChecksums { model, checksums }))
}

/// The inputs may have been cut or deleted, so they cannot be opened in the usual way.
fn inputs_as_they_were(fs: &dyn FileSystem, job: &Job) -> Result<Model> {
    let of_journal = fs.stat(&job.journal).or_cannot("check", &job.journal)?;
    let mut files = Vec::new();
    for (input, record) in job.inputs().iter().zip(&job.records) {
        let now = fs.target(&input.path)?.unwrap_or(of_journal);
        let stat = Stat {
            len: input.len,
            modified: record.times.modified().unwrap_or(now.modified),
            ..now
        };
        files.push(InputFile { path: input.path.clone(), stat, is_link: false });
    }
    let files = job.with_staying(files, |file| {
        let path = job.path_of_staying(file);
        InputFile { stat: fs.stat(&path).unwrap_or(of_journal), path, is_link: false }
    });
    let first = files[0].clone();
    let mut model =
        Model::of_files(job.plan.kind, first.path.clone(), job.merged_name.clone(), files);
    let inputs = job.with_staying((0..job.inputs().len()).map(Some), |_| None);
    let is_current = |index: usize, record: &EditRecord| {
        let input = inputs.get(index).copied().flatten();
        Ok(input.is_none_or(|input| is_about_input(record, job, input)) && index < inputs.len())
    };
    model.edits = current_edits(fs, &first.path, is_current, &mut model.findings)?;
    Ok(model)
}
