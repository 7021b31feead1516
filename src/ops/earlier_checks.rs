//! A job finishes under the checks that it began with, whichever command resumes it.

use std::path::Path;

use super::writing::Run;
use crate::display::Count;
use crate::error::{IoContext, Result};
use crate::job::{Checks, Job, RecordedChecksum, is_same_place, journal_path};
use crate::model::Model;
use crate::model::checksums::{Checksums, Published};
use crate::storage::FileKind;
use crate::{Code, Finding};

impl Run<'_> {
    /// The checks that this command asks for, and those of the unfinished job that it takes the
    /// place of. That job's checksums are added to `checksums`.
    pub fn gather_checks(&mut self, model: &Model, checksums: &mut Checksums) -> Result<Checks> {
        let fs = self.engine.fs;
        let list = self.options.checksums.as_deref().and_then(|list| fs.canonical(list).ok());
        let own = Checks {
            checksum_list: list
                .filter(|list| fs.stat(list).is_ok_and(|s| s.kind == FileKind::File)),
            require_checksums: self.options.require_checksums,
            expect_tensors: self.wish.expect_tensors,
            skips_read_back: self.options.no_verify,
        };
        let Some(job) = self.earlier_job(model)? else { return Ok(own) };
        let conflicts = conflicts(&job, model, checksums);
        let (first, first_then) = (&model.files[0].path, &job.files.input[0].path);
        if !conflicts.is_empty()
            && !is_same_place(fs, first, first_then).or_cannot("check", first)?
        {
            // These are other files with checksums of their own, so this is another job.
            return Ok(own);
        }
        self.note(conflicts);

        let remembered =
            |checksum: Option<RecordedChecksum>| checksum.map(|c| remember(c, &job.journal));
        for (known, file) in checksums.per_file.iter_mut().zip(&job.files.input) {
            *known = known.take().or(remembered(file.checksum));
        }
        checksums.joined = checksums.joined.take().or(remembered(job.joined_checksum));
        // A version 1 journal has only the number of checksums.
        if checksums.covered() < job.vouched_for {
            let count = Count::from(job.vouched_for).of("file");
            let predicate = format!("is of a job that began with checksums for {count}");
            let problem = Finding::about(&job.journal, Code::ChecksumMissing, predicate);
            self.note([
                problem.hint("give them again with --checksums FILE, or undo the job with --abort")
            ]);
        }
        let earlier = job.request.checks;
        let earlier_list = earlier.checksum_list.and_then(|list| fs.canonical(&list).ok());
        Ok(Checks {
            checksum_list: own.checksum_list.or(earlier_list),
            require_checksums: own.require_checksums || earlier.require_checksums,
            expect_tensors: own.expect_tensors.or(earlier.expect_tensors),
            skips_read_back: own.skips_read_back && earlier.skips_read_back,
        })
    }

    /// The job that writes to this run's destination, from files of the same names and lengths.
    fn earlier_job(&self, model: &Model) -> Result<Option<Job>> {
        let Some(place) = self.wish.place.filter(|_| model.is_sound() && !self.options.abort)
        else {
            return Ok(None);
        };
        let journal = journal_path(&place(&model.merged_name).name);
        for job in self.restarted.iter().chain(self.nearby.jobs.iter().map(|found| &found.job)) {
            let then = job.files.input.iter().map(|file| (file.path.file_name(), file.len));
            let now = model.files.iter().map(|file| (file.path.file_name(), file.stat.len));
            if then.eq(now)
                && is_same_place(self.engine.fs, &journal, &job.journal)
                    .or_cannot("check", &journal)?
            {
                return Ok(Some(job.clone()));
            }
        }
        Ok(None)
    }
}

fn remember(
    RecordedChecksum { sha256, may_be_git_id }: RecordedChecksum,
    journal: &Path,
) -> Published {
    Published { may_be_git_id, is_from_journal: true, ..Published::new(sha256, journal) }
}

/// An error for each file that now has another checksum than the job began with.
fn conflicts(job: &Job, model: &Model, checksums: &Checksums) -> Vec<Finding> {
    let then = job.files.input.iter().map(|file| file.checksum).chain([job.joined_checksum]);
    let now = checksums.per_file.iter().chain([&checksums.joined]);
    let paths = model.files.iter().map(|file| &file.path).chain([&model.label]);
    let mut conflicts = Vec::new();
    for ((then, now), path) in then.zip(now).zip(paths) {
        let (Some(then), Some(now)) = (then, now) else { continue };
        // One file has two hashes if one of them is a Git object's.
        if then.sha256 != now.sha256 && then.may_be_git_id == now.may_be_git_id {
            let predicate = "now has another checksum than the unfinished job began with";
            let problem = Finding::about(path, Code::ChecksumMismatch, predicate)
                .detail(format!("then {}", remember(then, &job.journal).describe()))
                .detail(format!("now  {}", now.describe()))
                .hint("if the new checksum is the right one, undo the job with --abort and start again");
            conflicts.push(problem);
        }
    }
    conflicts
}
