//! Takes up a job that may have cut or deleted its inputs, from its journal alone.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::in_place::{Purpose, Survey, movable};
use super::leftover::inputs_amiss;
use super::workspace::lock;
use super::{Delivery, Engine, Passed, Space, Workspace, cautions};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::job::{Contents, Job, JobFile, Journal, Side, Stage};
use crate::progress::Event;
use crate::storage::{LockKind, folder_of, leads_to};
use crate::{Code, Error, Finding};

/// What undoing a job did.
#[derive(Default)]
pub(crate) struct Undone {
    /// The inputs that were given their data back.
    pub restored: Vec<PathBuf>,
    pub warnings: Vec<Finding>,
}

impl<'a> Workspace<'a> {
    /// What can be checked without reading the data. Takes the lock on the inputs, and
    /// returns the space and any warnings.
    pub fn preflight(&mut self, undoes: bool, replace: bool) -> Result<(Space, Vec<Finding>)> {
        let fs = self.engine.fs;
        if undoes && self.is_committed() {
            return Err(self.job.explain(fs, self.progress()).into_conflict().into());
        }
        let is_moving = self.job.is_in_place() && self.progress().stage == Stage::Writing;
        let (mut problems, mut to_cut) = (Vec::new(), Vec::new());
        for (file, stat) in self.job.files.input.iter().zip(&self.seen.input) {
            if let Some(stat) = stat.filter(|_| is_moving && !undoes) {
                match movable::check_names(&file.path, &stat) {
                    Ok(()) => to_cut.push(&*file.path),
                    Err(error) => problems.extend(error.into_problems()),
                }
            }
        }
        let in_use = movable::check_none_in_use(fs, to_cut.into_iter());
        let (in_use, mut warnings): (Vec<_>, Vec<_>) =
            in_use.into_iter().partition(Finding::is_error);
        problems.extend(in_use);
        for side in [Side::Input, Side::Output].into_iter().filter(|_| self.job.is_in_place()) {
            // Undoing fills the inputs that are short, and cuts the outputs.
            let is_written = |&file: &usize| match side {
                Side::Input => undoes && self.len_of(side, file) < self.job.files.input[file].len,
                Side::Output => !self.is_committed(),
            };
            for file in self.files(side).filter(is_written) {
                let check = |stat| movable::check_names(&self.path(side, file), &stat).err();
                problems.extend(
                    self.seen[side][file]
                        .and_then(check)
                        .into_iter()
                        .flat_map(Error::into_problems),
                );
            }
        }
        self.input_lock = lock(fs, &self.job.files.input[0].path, LockKind::Exclusive)?;
        Error::unless_empty(problems)?;
        if !undoes {
            self.check_no_output_is_an_input()?;
            self.check_names(replace).map_err(|error| self.leave(error))?;
        }
        let volume = self.volume()?;
        let needed = if is_moving { self.job.piece_len + self.engine.tuning.slack } else { 0 };
        if !undoes {
            warnings.extend(cautions::about_destination(fs, &self.job, &volume));
        }
        Ok((Space { needed, returned: needed, ..Space::on(&volume) }, warnings))
    }

    /// The folders may have been moved together since the first run checked this.
    fn check_no_output_is_an_input(&self) -> Result<()> {
        let fs = self.engine.fs;
        let name = |file: &JobFile| file.path.file_name().map(|name| name.to_ascii_lowercase());
        let names: HashSet<_> = self.job.files.output.iter().map(name).collect();
        let folder = fs.stat(self.job.folder()).or_cannot("check", self.job.folder())?;
        let clashes = |input: &&JobFile| {
            names.contains(&name(input)) && leads_to(fs, folder_of(&input.path), &folder)
        };
        self.job.files.input.iter().find(clashes).map_or(Ok(()), |input| {
            let problem = Finding::about(&input.path, Code::OutputIsInput, "has an output's name");
            Err(problem.hint("move the inputs back to a folder of their own").into())
        })
    }

    /// For a dry run: fails if the files' lengths show that the real run would.
    pub fn check_lengths(&self, undoes: bool) -> Result<()> {
        if !self.has_every_digest() || undoes && !self.job.is_in_place() {
            return self.check_inputs_look_whole();
        }
        let purpose = if undoes { Purpose::Undo } else { Purpose::Finish };
        self.survey_by_length(purpose).check_nothing_is_lost(self)
    }

    fn has_every_digest(&self) -> bool {
        self.progress().digests.len() == self.pieces.len()
    }

    /// Completes the outputs. `None` if the job has been cleared away instead, with its inputs
    /// whole, and an ordinary run is to follow.
    pub fn finish(mut self, replace: bool) -> Result<Option<Delivery<'a>>> {
        let (progress, bytes) = (self.progress(), self.job.bytes(Side::Output));
        let has_begun = self.is_committed() || !progress.moved_from.is_empty();
        if !has_begun || progress.stage == Stage::Undoing {
            return self.undo_files().map(|_| None);
        }
        let done = self.job.bytes_done(progress);
        self.engine.observer.on_event(Event::Resumed { done, bytes });
        if !self.complete(replace).map_err(|error| self.leave(error))? {
            return Ok(None);
        }
        let passed =
            Passed { inputs_matched: self.job.vouched_for, kept_bytes: done, ..Passed::default() };
        Delivery::of_workspace(self, passed, true).map(Some)
    }

    /// Whether the outputs are now named, and the inputs are this job's to delete.
    fn complete(&mut self, replace: bool) -> Result<bool> {
        if self.is_committed() {
            self.put_back_inputs()?;
        }
        self.watch_outputs();
        // While a copy has all its inputs, an ordinary run can compare them with the outputs.
        let has_inputs = !self.job.is_in_place() && self.seen.input.iter().all(Option::is_some);
        let survey = self.survey(if has_inputs { Purpose::Name } else { Purpose::Finish })?;
        survey.check_nothing_is_lost(self)?;
        if survey.outputs_are_whole() {
            self.sync_folder()?;
        } else if survey.can_fill_outputs(self) {
            self.write_pointers()?;
            self.renew_reserve()?;
        } else if self.is_committed() {
            return self.discard().map(|()| false);
        } else {
            return self.move_back(survey).map(|_| false);
        }
        if self.job.is_in_place() && !(self.is_committed() && survey.outputs_are_whole()) {
            self.move_forward(&survey)?;
            self.recheck_outputs()?;
        }
        self.commit(replace, true)?;
        if has_inputs { self.close().map(|()| false) } else { Ok(true) }
    }

    /// Gives the inputs back their data, and removes all that the job made.
    pub fn undo(mut self) -> Result<Undone> {
        self.undo_files().inspect(|_| self.remove_new_folders())
    }

    fn undo_files(&mut self) -> Result<Undone> {
        assert!(!self.is_committed(), "there is no way back from a commit");
        let outcome = if self.job.is_in_place() && self.has_every_digest() {
            self.survey(Purpose::Undo).and_then(|survey: Survey| {
                survey.check_nothing_is_lost(self)?;
                self.move_back(survey)
            })
        } else {
            self.check_inputs_look_whole()?;
            self.discard().map(|()| Undone::default())
        };
        outcome.map_err(|error| self.leave(error))
    }

    fn check_inputs_look_whole(&self) -> Result<()> {
        let has_partial = self.seen.output.iter().any(Option::is_some);
        let amiss = inputs_amiss(self.engine.fs, &self.job)?.into_iter().filter(|_| has_partial);
        let partial = Escaped::path(&self.path(Side::Output, 0)).to_string();
        let problem = |path: &Path| {
            Finding::about(path, Code::DataLost, "is gone or has another length than it had")
                .detail(format!("{partial} may hold what it lacks, so nothing was removed"))
                .hint("download it again, or delete the .partial and the .journal yourself")
        };
        Error::unless_empty(amiss.map(problem).collect())
    }
}

impl Engine<'_> {
    /// Undoes what is at the journal's path of `job`, whose inputs are whole, and says whether
    /// that was a job. It may be the same copy from before its inputs were moved.
    pub fn undo_copy_of(self, job: &Job, is_dry_run: bool) -> Result<bool> {
        if Contents::read(self.fs, &job.journal)?.is_none_or(|c| matches!(c, Contents::Foreign)) {
            return Ok(false);
        }
        let (journal, old) = Journal::open(self.fs, &job.journal, LockKind::Exclusive)?;
        let was_job = old.is_some();
        let mut workspace = Workspace::new(self, old.unwrap_or_else(|| job.clone()), journal);
        if was_job {
            let old = &workspace.job;
            if old.is_in_place() || workspace.is_committed() || !old.has_input_names_of(job) {
                return Err(old.explain(self.fs, workspace.progress()).into_conflict().into());
            }
            workspace.look()?;
        }
        if !is_dry_run {
            workspace.discard()?;
            workspace.remove_new_folders();
        }
        Ok(was_job)
    }
}
