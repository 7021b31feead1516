//! A job's files while one run holds its journal: which they are, and how they are cleared away.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::leftover::is_foreign;
use super::{Engine, identity};
use crate::error::{IoContext, Result};
use crate::job::{
    Job, Journal, JournalPointer, Pieces, Progress, Side, Sides, Stage, partial_path,
};
use crate::storage::{
    FileSystem, IoMode, Lock, LockKind, Open, Permissions, Sink, Stat, Volume, WriteWatch,
};
use crate::storage::{create_verified, folder_of, if_exists};
use crate::{Code, Error, Finding};

pub(crate) struct Workspace<'a> {
    pub(super) engine: Engine<'a>,
    pub job: Job,
    pub(super) pieces: Pieces,
    pub(super) journal: Journal,
    /// Each file as this run found or left it. `None` if it is not there.
    pub(super) seen: Sides<Vec<Option<Stat>>>,
    /// Which outputs have their final names.
    pub(super) is_named: Vec<bool>,
    pub(super) input_lock: Option<Lock>,
    output_permissions: Option<Permissions>,
    /// Reports other programs that write to the outputs, where the system can.
    pub(super) watch: Option<Box<dyn WriteWatch>>,
    /// Whether space has been freed that is worth waiting for.
    pub(super) expects_space: bool,
}

impl<'a> Workspace<'a> {
    pub(super) fn new(engine: Engine<'a>, job: Job, journal: Journal) -> Self {
        Self {
            engine,
            pieces: Pieces::of(&job),
            journal,
            seen: Sides::each(|side| vec![None; job.files[side].len()]),
            is_named: vec![false; job.files.output.len()],
            input_lock: None,
            output_permissions: job.output_permissions(),
            watch: None,
            expects_space: false,
            job,
        }
    }

    /// Locks the journal of a job that was found, and looks at which of its files there are.
    pub fn reopen(engine: Engine<'a>, found: Job) -> Result<Self> {
        let (journal, job) = Journal::open(engine.fs, &found.journal, LockKind::Exclusive)?;
        if job.is_none_or(|job| job.id != found.id) {
            return Err(Finding::locked(&found.journal).into());
        }
        let mut workspace = Self::new(engine, found, journal);
        workspace.look()?;
        Ok(workspace)
    }

    pub(super) fn look(&mut self) -> Result<()> {
        for input in self.files(Side::Input) {
            self.seen.input[input] = self.stat(Side::Input, input)?;
            // A version 1 journal does not have the permissions.
            let recorded = &mut self.job.files.input[input].permissions;
            *recorded = recorded.or(self.seen.input[input].and_then(|stat| stat.permissions));
        }
        self.output_permissions = self.job.output_permissions();
        for output in self.files(Side::Output) {
            let partial = partial_path(&self.job.files.output[output].path);
            let stat =
                if_exists(self.engine.fs.stat_link(&partial)).or_cannot("check", &partial)?;
            self.is_named[output] = self.is_committed() && stat.is_none();
            self.seen.output[output] = self.stat(Side::Output, output)?;
        }
        Ok(())
    }

    pub fn progress(&self) -> &Progress {
        &self.journal.progress
    }

    pub(super) fn is_committed(&self) -> bool {
        self.progress().stage == Stage::Committed
    }

    pub(super) fn files(&self, side: Side) -> std::ops::Range<usize> {
        0..self.job.files[side].len()
    }

    /// Where the file is now.
    pub(super) fn path(&self, side: Side, file: usize) -> PathBuf {
        let path = &self.job.files[side][file].path;
        if side == Side::Input || self.is_named[file] { path.clone() } else { partial_path(path) }
    }

    /// A link is followed only to a file that will not be written.
    fn stat(&self, side: Side, file: usize) -> Result<Option<Stat>> {
        let (fs, path) = (self.engine.fs, self.path(side, file));
        let follows = match side {
            Side::Input => !self.job.is_in_place() || self.is_committed(),
            Side::Output => self.is_named[file],
        };
        if_exists(if follows { fs.stat(&path) } else { fs.stat_link(&path) })
            .or_cannot("check", &path)
    }

    pub(super) fn len_of(&self, side: Side, file: usize) -> u64 {
        self.seen[side][file].map_or(0, |stat| stat.len)
    }

    /// Fails unless the path still names the file that this run saw there.
    fn identify(&self, side: Side, file: usize) -> Result<Stat> {
        let path = self.path(side, file);
        match (self.seen[side][file], self.stat(side, file)?) {
            (Some(before), Some(now))
                if identity::is_same_file(self.engine.fs, &path, &before, &now)? =>
            {
                Ok(now)
            }
            _ => Err(changed(side, &path, "was removed or replaced")),
        }
    }

    /// Fails unless the file is the same one, at the length that this run left it with.
    pub(super) fn check(&self, side: Side, file: usize) -> Result<Stat> {
        match self.identify(side, file)? {
            now if now.len == self.len_of(side, file) => Ok(now),
            _ => Err(changed(side, &self.path(side, file), "changed its length")),
        }
    }

    /// To be called once this run has changed the file.
    pub(super) fn refresh(&mut self, side: Side, file: usize) -> Result<()> {
        self.seen[side][file] = Some(self.identify(side, file)?);
        Ok(())
    }

    /// Deleting a journal takes its lock with it, and leaves nobody who knows where the data is.
    pub(super) fn check_journal(&self) -> Result<()> {
        let (fs, path) = (self.engine.fs, &self.job.journal);
        match if_exists(fs.stat_link(path)).or_cannot("check", path)? {
            Some(now) if identity::is_same_file(fs, path, &self.journal.stat, &now)? => Ok(()),
            _ => Err(changed(Side::Output, path, "was removed or replaced")),
        }
    }

    /// Opens a file for writing, and only then checks it, so that the check is of what is open.
    pub(super) fn open(&self, side: Side, file: usize, io: IoMode) -> Result<Box<dyn Sink>> {
        let path = self.path(side, file);
        let sink = self.engine.fs.open_sink(&path, Open::Update, io);
        self.check(side, file)?;
        sink.or_cannot("open", &path)
    }

    pub(super) fn create(&mut self, side: Side, file: usize) -> Result<Box<dyn Sink>> {
        let (fs, path) = (self.engine.fs, self.path(side, file));
        let how =
            if self.output_permissions.is_some() { Open::CreatePrivate } else { Open::Create };
        let sink = fs.open_sink(&path, how, IoMode::Buffered).or_cannot("create", &path)?;
        // A file that this run has not seen would never be cleared away.
        self.seen[side][file] = self.stat(side, file).inspect_err(|_| drop(fs.remove(&path)))?;
        self.restrict(&*sink, &path).map(|()| sink)
    }

    /// Makes a file that holds the inputs' data no more readable than they are.
    pub(super) fn restrict(&self, sink: &dyn Sink, path: &Path) -> Result<()> {
        match self.output_permissions {
            Some(wanted) => sink.set_permissions(wanted).or_cannot("set the permissions of", path),
            None => Ok(()),
        }
    }

    pub(super) fn volume(&self) -> Result<Volume> {
        self.engine.fs.volume(self.job.folder()).or_cannot("measure", self.job.folder())
    }

    pub(super) fn sync_folder(&self) -> Result<()> {
        self.engine.sync_folder_of(&self.job.journal)
    }

    /// Leaves a pointer to the journal beside the inputs.
    pub(super) fn write_pointers(&self) -> Result<()> {
        let fs = self.engine.fs;
        for path in self.job.pointers() {
            if if_exists(fs.stat(folder_of(&path))).or_cannot("check", &path)?.is_none()
                || JournalPointer::read(fs, &path)?.is_some_and(|old| old.job_id == self.job.id)
            {
                continue;
            }
            if JournalPointer::is_foreign(fs, &path, &self.job)? {
                return Err(Finding::in_the_way(&path).into());
            }
            let text = JournalPointer::text(fs, &path, &self.job).or_cannot("write", &path)?;
            if_exists(fs.remove(&path)).or_cannot("replace", &path)?;
            let planted =
                create_verified(fs, &path, &text).and_then(|_| self.engine.sync_folder_of(&path));
            match planted {
                // A copy may be how the user gets off a full disk.
                Err(error) if error.code() == Code::NoSpace && !self.job.is_in_place() => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Removes the `.partial` files. The caller has made sure that they hold no only copy.
    pub(super) fn remove_partials(&mut self) -> Result<()> {
        for output in self.files(Side::Output).filter(|&output| !self.is_named[output]) {
            let (fs, path) = (self.engine.fs, self.path(Side::Output, output));
            let stat = match self.identify(Side::Output, output) {
                Err(error) if error.code() == Code::OutputChanged => continue,
                other => other?,
            };
            if !is_foreign(fs, &self.job, output, &stat)? {
                fs.remove(&path).or_cannot("remove", &path)?;
            }
            self.seen.output[output] = None;
        }
        Ok(())
    }

    /// Removes what only the journal explains, durably, so that none of it outlives the journal.
    pub(super) fn remove_helpers(&self) -> Result<()> {
        self.release_reserve()?;
        let fs = self.engine.fs;
        for path in self.job.pointers().iter().chain(&self.job.former_pointer) {
            let is_ours = match JournalPointer::read(fs, path)? {
                Some(pointer) => !pointer.is_anothers(fs, &self.job)?,
                None => !JournalPointer::is_foreign(fs, path, &self.job)?,
            };
            if is_ours && if_exists(fs.remove(path)).or_cannot("remove", path)?.is_some() {
                self.engine.sync_folder_of(path)?;
            }
        }
        self.sync_folder()
    }

    /// Ends the job.
    pub(super) fn close(&self) -> Result<()> {
        self.remove_helpers()?;
        self.remove_journal()
    }

    pub(super) fn remove_journal(&self) -> Result<()> {
        let path = &self.job.journal;
        match self.check_journal() {
            Err(error) if error.code() == Code::OutputChanged => Ok(()),
            checked => {
                checked?;
                self.engine.fs.remove(path).or_cannot("remove", path)?;
                self.sync_folder()
            }
        }
    }

    /// Ends a job whose inputs are whole.
    pub(super) fn discard(&mut self) -> Result<()> {
        self.remove_partials()?;
        self.close()
    }

    pub(super) fn remove_new_folders(&self) {
        let folders = self.job.folder().ancestors().take(self.job.new_folders);
        for folder in folders.take_while(|folder| folder.file_name().is_some()) {
            // One that has come to hold something else stays.
            if self.engine.fs.remove_folder(folder).is_err() {
                return;
            }
        }
    }

    /// Adds to an error how to finish or undo the job, which stays as it is.
    pub(super) fn leave(&self, error: Error) -> Error {
        let error = error.map(|problem| match &problem.hint {
            _ if problem.code == Code::NoSpace => problem.hint("free some space, then carry on"),
            // The job is tied to its output now.
            Some(hint) if hint.contains("with -o") => problem.hint("put that right, then carry on"),
            _ => problem,
        });
        let has_journal = self.check_journal().is_ok();
        let how = self.job.explain(self.engine.fs, self.progress()).into_warning();
        error.and(has_journal.then_some(how))
    }
}

pub(super) fn changed(side: Side, path: &Path, how: &str) -> Error {
    let code = if side == Side::Input { Code::InputChanged } else { Code::OutputChanged };
    let problem = Finding::about(path, code, format!("{how} during the run"));
    problem.hint("find out what did that, then run the command again").into()
}

/// Fails with `locked` if another run has the file.
pub(super) fn lock(fs: &dyn FileSystem, path: &Path, kind: LockKind) -> Result<Option<Lock>> {
    match if_exists(fs.lock(path, kind)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Finding::locked(path).into()),
        // Reading it reports that.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        other => other.or_cannot("lock", path),
    }
}
