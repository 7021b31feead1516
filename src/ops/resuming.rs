//! Before a model is opened: is this command about a job that has not finished?

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::writing::{Destination, Run};
use super::{ModelSummary, Outcome, WriteReport};
use crate::check::expect;
use crate::error::{IoContext, Result};
use crate::job::{Found, Job, Layout, Mode, Nearby, Stage, Verb, is_same_place, journal_path};
use crate::storage::folder_of;
use crate::transfer::Workspace;
use crate::{Code, Error, Finding};

/// What a command asks for, as far as that can be told without its model.
pub(super) struct Wish<'a> {
    pub verb: Verb,
    pub layout: Layout,
    /// Where a model with this name would go. `None` for a stream.
    pub place: Option<&'a dyn Fn(&OsStr) -> Destination>,
    /// Whether the user said where.
    pub names_output: bool,
    pub expect_tensors: Option<u64>,
}

impl Wish<'_> {
    /// Where the outputs go.
    pub fn folder(&self) -> PathBuf {
        let example = self.place.map(|place| place("model.gguf".as_ref()).name);
        example.as_deref().map_or(Path::new("."), folder_of).into()
    }
}

impl Run<'_> {
    /// Finishes or undoes the job that these arguments are the inputs of. Returns the model that
    /// is still to be run in the ordinary way, if there is one.
    pub fn take_up_job(&mut self, arguments: &[PathBuf]) -> Result<Option<Vec<PathBuf>>> {
        let (undoes, force) = (self.options.abort, self.options.force);
        self.nearby = Nearby::search(self.engine.fs, arguments, &self.wish.folder())?;
        let Some(job) = self.choose_job()? else {
            // A shell's `*` takes in the files of an interrupted copy too.
            let is_ours =
                |path| self.nearby.jobs.iter().any(|job| job.has_made(self.engine.fs, path));
            let model: Vec<_> = arguments.iter().filter(|path| !is_ours(path)).cloned().collect();
            return Ok(Some(if model.is_empty() { arguments.into() } else { model }));
        };

        let summary = ModelSummary::of_job(&job);
        let unmet = |expected| expect::count_of(&summary.path, summary.tensor_count, expected);
        Error::unless_empty(self.wish.expect_tensors.and_then(unmet).into_iter().collect())?;
        let inputs: Vec<_> = summary.files.iter().map(|file| file.0.clone()).collect();
        self.report.model = Some(summary);
        self.report.checksums.known = job.vouched_for;
        let mut workspace = Workspace::reopen(self.engine, job.clone())?;
        let (space, warnings) = workspace.preflight(undoes, force)?;
        self.report.space = Some(space);
        self.note(warnings);
        let others = self
            .nearby
            .jobs
            .iter()
            .filter(|found| found.has_these_inputs && found.job.id != job.id);
        self.note(
            others.map(|found| found.explain(self.engine.fs).into_warning()).collect::<Vec<_>>(),
        );
        let starts_over = undoes || workspace.progress().stage == Stage::Undoing;
        let done = Some(job.bytes_done(workspace.progress())).filter(|&n| n > 0 && !starts_over);
        if done.is_some() {
            self.check_was_vouched_for(&job)?;
        }
        if self.options.dry_run {
            workspace.check_lengths(undoes)?;
            self.report.resumed = done;
            match undoes {
                true => self.report.outcome = Outcome::WouldUndo,
                false => self.list_outputs(&job, Outcome::WouldWrite),
            }
        } else if undoes {
            let undone = workspace.undo()?;
            (self.report.outcome, self.report.restored) = (Outcome::Undone, undone.restored);
            self.note(undone.warnings);
        } else if let Some(delivery) = workspace.finish(force)? {
            self.report.resumed = done;
            // Only a run that was to delete has checked that deleting loses nothing.
            let releases = job.request.mode != Mode::Keep && self.options.mode() != Mode::Keep;
            self.conclude(delivery, releases, Vec::new())?;
        } else {
            // The arguments may by now take in the outputs too, or files that are gone.
            (self.nearby, self.restarted) = (Nearby::default(), Some(job));
            let (commit, warnings) =
                (self.report.commit.take(), std::mem::take(&mut self.report.warnings));
            self.report = WriteReport { commit, warnings, ..Default::default() };
            return Ok(Some(inputs));
        }
        Ok(None)
    }

    /// A copy that has released nothing is taken up later, once its plan has been made again.
    fn choose_job(&self) -> Result<Option<Job>> {
        let (mut asked_for, mut conflict) = (Vec::new(), None);
        for found in self.nearby.jobs.iter().filter(|found| found.has_these_inputs) {
            if !found.may_have_released() && !self.options.abort {
                continue;
            } else if let Err(damage) = &found.progress {
                return Err(damage.clone().into());
            } else if self.is_asked_for(&found.job, !self.wish.names_output)? {
                asked_for.push(found);
            } else if found.may_have_released() {
                conflict = Some(self.conflict(found));
            }
        }
        let first_input = |found: &Found| found.job.files.input[0].path.clone();
        let are_of_one_model =
            asked_for.iter().all(|found| first_input(found) == first_input(asked_for[0]));
        if asked_for.len() > 1 && are_of_one_model {
            // The command that had no -o is the one whose output is in the usual place.
            for found in &asked_for {
                if self.is_asked_for(&found.job, false)? {
                    return Ok(Some(found.job.clone()));
                }
            }
        }
        match asked_for[..] {
            [] => conflict.map_or(Ok(None), Err),
            [found] => Ok(Some(found.job.clone())),
            _ => {
                let message = "the arguments fit more than one unfinished job, so none was touched";
                let problem = Finding::error(Code::AmbiguousModel, message)
                    .hint("run one of the commands below");
                let jobs =
                    asked_for.iter().map(|found| found.explain(self.engine.fs).into_warning());
                Err(Error::from(problem).and(jobs))
            }
        }
    }

    /// With `may_undo_anywhere`, `--abort` need not repeat where the output was to go.
    fn is_asked_for(&self, job: &Job, may_undo_anywhere: bool) -> Result<bool> {
        let Some(place) = self.wish.place else { return Ok(false) };
        let journal = journal_path(&place(&job.merged_name).name);
        let is_there =
            is_same_place(self.engine.fs, &journal, &job.journal).or_cannot("check", &journal)?;
        let is_alike = match self.options.abort {
            true => is_there || may_undo_anywhere,
            false => {
                let moves_alike = !job.is_in_place() || self.options.in_place;
                is_there && moves_alike && job.request.layout == self.wish.layout
            }
        };
        Ok(is_alike && job.request.verb == self.wish.verb)
    }

    fn conflict(&self, found: &Found) -> Error {
        let problem = found.explain(self.engine.fs).into_conflict();
        problem.hint("this command asks for something else; run one of those first").into()
    }

    /// Fails if a job that has released its inputs counts on one of these files.
    pub fn check_no_job_needs(&self, paths: &[PathBuf]) -> Result<()> {
        let needs = |found: &&Found| {
            found.may_have_released() && paths.iter().any(|p| found.involves(self.engine.fs, p))
        };
        self.nearby.jobs.iter().find(needs).map_or(Ok(()), |found| Err(self.conflict(found)))
    }

    /// The inputs can no longer be hashed, so a demand for checksums must have been met before.
    fn check_was_vouched_for(&mut self, job: &Job) -> Result<()> {
        let least = match self.options.require_checksums {
            true => job.files.input.len(),
            false => usize::from(self.options.checksums.is_some()),
        };
        if job.vouched_for >= least {
            let predicate = "was not read: the inputs were checked when the job began";
            let unread = |list: &Path| Finding::about(list, Code::ChecksumMissing, predicate);
            let (fs, recorded) = (self.engine.fs, job.request.checks.checksum_list.as_deref());
            let real = |list: &Path| fs.canonical(list).ok();
            let is_new =
                |list: &&Path| real(list).is_none() || real(list) != recorded.and_then(real);
            let new_list = self.options.checksums.as_deref().filter(is_new);
            self.note(new_list.map(unread).map(Finding::into_warning));
            return Ok(());
        }
        let predicate = "is of a job that began without those checksums";
        let problem = Finding::about(&job.journal, Code::ChecksumMissing, predicate);
        Err(problem.hint("finish it without them, or undo it with --abort and start again").into())
    }

    /// `--abort` on a sound model that no journal names as its inputs.
    pub fn undo_copy_of(&mut self, job: &Job) -> Result<()> {
        self.report.outcome = match self.engine.undo_copy_of(job, self.options.dry_run)? {
            false => Outcome::NothingToUndo,
            true if self.options.dry_run => Outcome::WouldUndo,
            true => Outcome::Undone,
        };
        Ok(())
    }
}
