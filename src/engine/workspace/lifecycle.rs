//! A job while one run holds its journal: how it begins, and how it is cleared away.

use super::files::{JobFiles, changed};
use super::partials::is_foreign;
use super::reserve::release_reserve;
use crate::engine::context::Engine;
use crate::error::Result;
use crate::job::journal::explain;
use crate::job::{
    Job, JobProgress, JobStage, Journal, own_file, remove_empty_folders, remove_pointers,
    write_pointers,
};
use crate::plan::Side;
use crate::storage::{Lock, Volume, WriteWatch, identity};
use crate::{Code, Error, Finding};

pub(crate) struct Workspace<'a> {
    pub engine: Engine<'a>,
    pub job: Job,
    pub journal: Journal,
    pub files: JobFiles<'a>,
    pub input_lock: Option<Lock>,
    /// This reports other programs that write to the outputs, where the system can.
    pub watch: Option<Box<dyn WriteWatch>>,
}

impl<'a> Workspace<'a> {
    pub fn new(engine: Engine<'a>, job: Job, journal: Journal) -> Self {
        let files = JobFiles::new(engine, &job);
        Self { engine, job, journal, files, input_lock: None, watch: None }
    }

    pub fn progress(&self) -> &JobProgress {
        &self.journal.progress
    }

    pub fn is_committed(&self) -> bool {
        self.progress().stage == JobStage::Committed
    }

    /// The file system that the outputs are on.
    pub fn volume(&self) -> Result<Volume> {
        self.engine.fs.volume_at(self.job.folder())
    }

    pub fn sync_folder(&self) -> Result<()> {
        self.engine.fs.sync_folder_of(&self.job.journal)
    }

    /// The journal is durable before any other file is made, so that none is ever unexplained.
    pub fn begin(&mut self) -> Result<()> {
        if self.journal.is_empty() {
            self.journal.begin(self.engine.fs, &mut self.job, self.files.metadata()?)?;
        }
        self.sync_folder()?;
        write_pointers(self.engine.fs, &self.job)
    }

    /// Deleting a journal takes its lock with it, and leaves nobody who knows where the data is.
    pub fn check_journal(&self) -> Result<()> {
        let (fs, path) = (self.engine.fs, &self.job.journal);
        match fs.entry(path)? {
            Some(now) if identity::is_same_file(fs, path, &self.journal.stat, &now)? => Ok(()),
            _ => Err(changed(Side::Output, path, "was removed or replaced")),
        }
    }

    /// Removes the `.partial` files. The caller has made sure that they hold no only copy.
    pub fn remove_partials(&self) -> Result<()> {
        for output in self.files.unnamed() {
            let (fs, path) = (self.engine.fs, self.files.path(Side::Output, output));
            let stat = match self.files.identify(Side::Output, output) {
                Err(error) if error.code() == Code::OutputChanged => continue,
                other => other?,
            };
            if !is_foreign(fs, &self.job, self.progress().stage, output, &stat)? {
                own_file(fs, &path).remove()?;
            }
        }
        Ok(())
    }

    /// Removes the reserve and the pointers, durably, so that neither outlives the journal.
    pub fn remove_helpers(&self) -> Result<()> {
        release_reserve(self.engine.fs, &self.job)?;
        remove_pointers(self.engine.fs, &self.job)?;
        self.sync_folder()
    }

    pub fn remove_journal(&self) -> Result<()> {
        match self.check_journal() {
            Err(error) if error.code() == Code::OutputChanged => return Ok(()),
            checked => checked?,
        }
        own_file(self.engine.fs, &self.job.journal).remove_durably()
    }

    /// Ends a job whose outputs have their names.
    pub fn close(&self) -> Result<()> {
        self.remove_helpers()?;
        self.remove_journal()
    }

    /// Ends a job whose inputs are whole.
    pub fn discard(&self) -> Result<()> {
        self.remove_partials()?;
        self.close()
    }

    pub fn remove_new_folders(&self) {
        remove_empty_folders(self.engine.fs, self.job.folder(), self.job.new_folders);
    }

    /// Adds to an error how to finish or undo the job, which stays as it is.
    pub fn leave(&self, error: Error) -> Error {
        let error = error.map(advise_for_unfinished_job);
        if self.check_journal().is_err() {
            return error;
        }
        error.and([explain(self.engine.fs, &self.job, self.progress()).into_warning()])
    }
}

/// The usual advice for these problems is another output, but the job is tied to its output now.
fn advise_for_unfinished_job(problem: Finding) -> Finding {
    let hint = match problem.code {
        Code::NoSpace => "free some space, then finish the job",
        Code::OutputExists => "move that file away, then finish the job",
        Code::ReadBackMismatch => "check the disk, its cable and the memory, then finish the job",
        Code::FileTooLarge => "raise the limit on the size of files, or undo the job",
        _ => return problem,
    };
    problem.hint(hint)
}
