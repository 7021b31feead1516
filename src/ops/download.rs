//! What a run that writes does differently when its model is on a server.

use std::path::PathBuf;

use super::writing::Run;
use crate::display::Escaped;
use crate::error::Result;
use crate::job::{Job, Mode, Nearby, is_same_place, journal_path};
use crate::model::Model;
use crate::model::checksums::Checksums;
use crate::model::remote::{self, Pin};
use crate::storage::is_address;
use crate::transfer::Tuning;
use crate::{Code, Error, Finding};

impl Run<'_> {
    /// The arguments as paths. A download that is unfinished stays at the commit that it began at.
    pub fn mount(&mut self, arguments: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let refuse = |message, hint| Err(Finding::error(Code::Usage, message).hint(hint).into());
        let folder = self.wish.folder();
        if is_address(&folder.join("x"))
            || ["hf:", "https:", "http:"].map(PathBuf::from).contains(&folder)
        {
            return refuse("an output cannot be on a server", "give -o a local path");
        } else if !arguments.iter().any(|argument| is_address(argument)) {
            return Ok(arguments.into());
        } else if self.options.mode() != Mode::Keep {
            let message = "a model on a server cannot be deleted or moved";
            return refuse(message, "leave that flag out: its shards never touch the disk");
        }
        let is_here = |job: &&Job| {
            let journal = self.wish.place.map(|place| journal_path(&place(&job.merged_name).name));
            journal.is_some_and(|ours| {
                is_same_place(self.overlay, &ours, &job.journal).unwrap_or(false)
            })
        };
        let pin = |job: &Job| Pin {
            first_file: job.files.input[0].path.clone(),
            commit: job.request.commit.clone(),
        };
        let nearby = Nearby::search(self.overlay, &[], &folder)?;
        let jobs = nearby.jobs.iter().map(|found| &found.job);
        let is_meant = |job: &&Job| {
            arguments.iter().any(|argument| remote::can_mean(argument, &job.files.input[0].path))
        };
        let jobs: Vec<_> = jobs.filter(is_here).filter(is_meant).collect();
        if let ([job], true) = (&jobs[..], self.options.abort) {
            // Undoing needs no server, which may be the very thing that has gone wrong.
            return Ok(job.files.input.iter().map(|file| file.path.clone()).collect());
        }
        let pins: Vec<_> =
            jobs.into_iter().filter(|job| !job.request.commit.is_empty()).map(pin).collect();
        let stays = |pin: &Pin| {
            let predicate =
                format!("is being fetched at commit {}", Escaped::name(pin.commit.as_bytes()));
            let warning = Finding::about(&pin.first_file, Code::UnfinishedJob, predicate);
            warning.hint("after --abort, the next run takes the newest commit").into_warning()
        };
        let mounted = remote::mount_all(self.overlay, arguments, &pins);
        let mounted = mounted.map_err(|error| error.and(pins.iter().map(stays)))?;
        self.report.commit = mounted.commit;
        let tuning = self.engine.tuning.for_download();
        let threads = self.options.threads.map_or(tuning.threads, usize::from);
        self.engine.tuning = Tuning { threads, ..tuning };
        Ok(mounted.paths)
    }

    /// A file that is replaced on its server during the download would give a mix of two files.
    pub fn warn_of_unknown_versions(&mut self, model: &Model, checksums: &Checksums) {
        let files = model.files.iter().zip(&checksums.per_file);
        let mut unchecked = files.filter(|(_, own)| own.is_none() && checksums.joined.is_none());
        if let Some((file, _)) = unchecked.find(|(f, _)| self.overlay.may_change_unnoticed(&f.path))
        {
            let predicate = "could change during the download without being noticed";
            let warning = Finding::about(&file.path, Code::VersionUnknown, predicate)
                .detail("its server sends neither an ETag nor a Last-Modified header")
                .hint("give its SHA-256 with --checksums FILE");
            self.note([warning.into_warning()]);
        }
    }

    /// If files from a server fail their checksums, runs `verb` once more. Its journal has kept
    /// the others, so only those are fetched.
    pub fn with_a_second_fetch(&mut self, verb: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        let is_bad_fetch = |problem: &Finding| {
            problem.code == Code::ChecksumMismatch
                && problem.file.as_deref().is_some_and(is_address)
        };
        let is_all =
            |error: &Error| error.problems().iter().filter(|p| p.is_error()).all(is_bad_fetch);
        let error = match verb(self) {
            Err(error) if self.wish.place.is_some() && is_all(&error) => error,
            other => return other,
        };
        let again = |problem: Finding| problem.hint("it is fetched once more").into_warning();
        self.note(error.into_problems().into_iter().filter(is_bad_fetch).map(again));
        self.overlay.forget_headers();
        let outcome = verb(self);
        self.report.resumed = None;
        let hint =
            "it was fetched twice; try again later, or --abort and start at the newest commit";
        outcome.map_err(|error| error.map(|p| if is_bad_fetch(&p) { p.hint(hint) } else { p }))
    }
}
