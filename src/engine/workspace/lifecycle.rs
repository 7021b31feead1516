//! A job while one run holds its journal: how it begins, and how it is cleared away. Its reserve,
//! `NAME.reserve`, is space that is held so that the job can be undone on a disk that has filled up.

use std::path::Path;

use super::files::{JobFiles, changed};
use super::partials::is_foreign;
use crate::engine::context::{Engine, Tuning};
use crate::error::{IoContext, Result};
use crate::job::journal::explain;
use crate::job::{
    Job, JobProgress, JobStage, Journal, own_file, remove_empty_folders, remove_pointers,
    write_pointers,
};
use crate::plan::{Side, digest};
use crate::record::{is_remnant_of, signature};
use crate::storage::{FileKind, FileSystem, IoMode, Lock, Stat, Volume, WriteWatch, identity};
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
        let journal = own_file(self.engine.fs, &self.job.journal);
        // Without its journal, the same command would drop more blocks. So this is the run's last
        // step, and no sync follows that could be interrupted. A journal that comes back does no harm.
        if self.job.replaces_inputs() && self.progress().has_released() {
            return journal.remove();
        }
        journal.remove_durably()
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

/// The reserve at this path, if there is one. Any other file is in the way.
pub(crate) fn check_reserve(fs: &dyn FileSystem, path: &Path) -> Result<Option<Stat>> {
    let Some(stat) = fs.entry(path)? else {
        return Ok(None);
    };
    if stat.kind == FileKind::File {
        let start = fs.start_of(path, signature::RESERVE.len() as u64 + 1)?;
        if start.starts_with(signature::RESERVE) || is_remnant_of(&start, signature::RESERVE) {
            return Ok(Some(stat));
        }
    }
    Err(Finding::in_the_way(path).into())
}

pub(crate) fn reserve_len(window: u64, tuning: Tuning) -> u64 {
    window + 2 * tuning.slack
}

pub(crate) fn hold_reserve(engine: Engine<'_>, job: &Job, window: u64) -> Result<()> {
    let (fs, path, len) = (engine.fs, &job.reserve_path(), reserve_len(window, engine.tuning));
    check_reserve(fs, path)?;
    release_reserve(fs, job)?;
    // The signature is synced alone, so that a longer file without it is never ours.
    let sink = own_file(fs, path).create_with(signature::RESERVE)?;
    sink.reserve(len).or_cannot("write", path)?;
    let claimed = fs.stat(path).or_cannot("check", path)?.len;
    // Where space cannot be claimed it is filled, with bytes that do not compress.
    for at in (claimed..len).step_by(1 << 20) {
        let block = at..len.min(at + (1 << 20));
        let noise = block.clone().step_by(16).map(|at| digest(&at.to_le_bytes()).to_le_bytes());
        let noise = noise.collect::<Vec<_>>();
        let noise = &noise.as_flattened()[..(block.end - at) as usize];
        sink.write_at(at, noise).or_cannot("write", path)?;
    }
    sink.sync().or_cannot("sync", path)?;
    engine.fs.sync_folder_of(path)
}

pub(crate) fn release_reserve(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    if !job.is_in_place() {
        return Ok(());
    }
    let path = &job.reserve_path();
    let stat = match check_reserve(fs, path) {
        Ok(Some(stat)) => stat,
        Ok(None) => return Ok(()),
        // The file at that name is not ours, so it stays.
        Err(error) if error.code() == Code::OutputExists => return Ok(()),
        Err(error) => return Err(error),
    };
    // XFS frees a deleted file in the background, and a truncated one at once.
    if stat.links == 1 {
        let sink = own_file(fs, path).open(IoMode::Buffered)?;
        match sink.set_len(0).and_then(|()| sink.sync()).or_cannot("remove", path) {
            // At its quota, ZFS refuses to shorten a file, but it still deletes one.
            Err(error) if error.code() == Code::NoSpace => {}
            other => other?,
        }
    }
    own_file(fs, path).remove()
}
