//! Finds the checksums that are known now, but were not when an unfinished job began.

use super::command::Command;
use super::reporter::Reporter;
use crate::engine::LateChecksums;
use crate::error::{IoContext, Result};
use crate::job::journal::{Job, RecordedChecksum};
use crate::model::checksums::{Checksums, GivenList, Published};
use crate::model::edits::EditRecord;
use crate::model::{DirCache, InputFile, Model};
use crate::plan::digest_of_header;
use crate::storage::{FileSystem, Stat, if_exists};
use crate::{Code, Error, Finding};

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
    if job.vouched_for < least {
        let predicate = "belongs to a job that began without those checksums";
        let problem = Finding::about(&job.journal, Code::ChecksumMissing, predicate);
        return Err(problem
            .hint("finish it without them, or undo it with --abort and start again")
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
        let now =
            if_exists(fs.stat(&input.path)).or_cannot("check", &input.path)?.unwrap_or(of_journal);
        let stat = Stat {
            len: input.len,
            modified: record.times.modified().unwrap_or(now.modified),
            ..now
        };
        files.push(InputFile { path: input.path.clone(), stat, is_link: false });
    }
    let first = &job.inputs()[0];
    let mut model =
        Model::of_files(job.plan.kind, first.path.clone(), job.merged_name.clone(), files);
    let is_current = |record: &EditRecord| {
        let prefix = record.bytes_of(&record.after);
        let header = prefix.get(..first.header_len as usize);
        Ok(record.file_len(&record.after) == first.len
            && header.map(digest_of_header) == Some(first.header_digest))
    };
    model.edits =
        EditRecord::beside(fs, &first.path, is_current, &mut model.findings)?.map(Box::new);
    Ok(model)
}
