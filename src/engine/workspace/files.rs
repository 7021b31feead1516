//! The inputs and outputs of a job: where each is now, and whether it is still the same file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::discover::InputFile;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::job::{Access, Job, Metadata, claim, own_file, partial_path};
use crate::plan::{Pieces, Plan, Side, Sides};
use crate::storage::{IoMode, Permissions, Sink, Stat, identity, if_exists};
use crate::{Code, Error, Finding};

pub(crate) struct JobFiles<'a> {
    pub engine: Engine<'a>,
    pub plan: Arc<Plan>,
    pub pieces: Pieces,
    /// Each file as this run found or left it, or `None` if it is not there.
    seen: Sides<Vec<Option<Stat>>>,
    /// Which outputs have their final names.
    is_named: Vec<bool>,
    /// An input that may be written to is never reached through a link.
    may_write_inputs: bool,
    replaces_inputs: bool,
    /// The permissions that each input had when the job began. Those of a donor's files come last.
    first_permissions: Vec<Option<Permissions>>,
    /// What new files inherit from the inputs. It is read when the first one is made.
    metadata: Option<Metadata>,
}

impl<'a> JobFiles<'a> {
    /// The files of a new job, of which none has been seen yet.
    pub fn new(engine: Engine<'a>, job: &Job) -> Self {
        Self {
            engine,
            plan: job.plan.clone(),
            pieces: Pieces::of(&job.plan),
            seen: Sides::each(|side| vec![None; job.plan.files[side].len()]),
            is_named: vec![false; job.new_files().len()],
            replaces_inputs: job.replaces_inputs(),
            may_write_inputs: job.is_in_place(),
            metadata: None,
            first_permissions: job.records.iter().map(|record| record.permissions).collect(),
        }
    }

    /// Takes the inputs to be as they were when their model was opened.
    pub fn expect_inputs(&mut self, inputs: &[InputFile]) {
        self.seen.input = inputs.iter().map(|input| Some(input.stat)).collect();
    }

    /// Finds out what an earlier run has left. Only a committed job can have named an output.
    pub fn look(&mut self, is_committed: bool) -> Result<()> {
        self.may_write_inputs &= !is_committed;
        for input in self.all(Side::Input) {
            self.seen.input[input] = self.stat(Side::Input, input)?;
        }
        for output in self.all(Side::Output) {
            let partial = partial_path(&self.plan.files.output[output].path);
            let stat = self.engine.fs.entry(&partial)?;
            self.is_named[output] = is_committed && stat.is_none();
            self.seen.output[output] = self.stat(Side::Output, output)?;
        }
        Ok(())
    }

    /// Looks at outputs that have their final names without any job.
    pub fn look_at_named_outputs(&mut self) -> Result<()> {
        self.is_named.fill(true);
        for output in self.all(Side::Output) {
            let path = self.path(Side::Output, output);
            self.seen.output[output] = Some(self.engine.fs.stat(&path).or_cannot("read", &path)?);
        }
        Ok(())
    }

    /// A donor's files are not among the inputs here, since a job neither cuts nor restores them.
    pub fn all(&self, side: Side) -> Range<usize> {
        match side {
            Side::Input => 0..self.plan.consumed_inputs().len(),
            Side::Output => 0..self.plan.files.output.len(),
        }
    }

    pub fn has_every_input(&self) -> bool {
        self.all(Side::Input).all(|input| self.seen.input[input].is_some())
    }

    /// The pieces that come from a donor.
    pub fn donor_pieces(&self) -> impl Iterator<Item = usize> {
        self.pieces.all().filter(|&piece| self.plan.is_from_donor(&self.pieces[piece]))
    }

    /// Where the file is now.
    pub fn path(&self, side: Side, file: usize) -> PathBuf {
        let path = &self.plan.files[side][file].path;
        if side == Side::Input || self.is_named[file] { path.clone() } else { partial_path(path) }
    }

    pub fn seen(&self, side: Side) -> &[Option<Stat>] {
        &self.seen[side]
    }

    /// A file that is not there has no length.
    pub fn len_of(&self, side: Side, file: usize) -> u64 {
        self.seen[side][file].map_or(0, |stat| stat.len)
    }

    pub fn is_named(&self, output: usize) -> bool {
        self.is_named[output]
    }

    /// The outputs that are still `.partial` files.
    pub fn unnamed(&self) -> Vec<usize> {
        self.all(Side::Output).filter(|&output| !self.is_named[output]).collect()
    }

    /// To be called once this run has given the output its final name.
    pub fn note_renamed(&mut self, output: usize) -> Result<()> {
        self.is_named[output] = true;
        self.refresh(Side::Output, output)
    }

    /// To be called once this run has changed the file.
    pub fn refresh(&mut self, side: Side, file: usize) -> Result<()> {
        self.seen[side][file] = Some(self.identify(side, file)?);
        Ok(())
    }

    fn stat(&self, side: Side, file: usize) -> Result<Option<Stat>> {
        let (fs, path) = (self.engine.fs, self.path(side, file));
        let may_write =
            if side == Side::Input { self.may_write_inputs } else { !self.is_named[file] };
        if_exists(if may_write { fs.stat_link(&path) } else { fs.stat(&path) })
            .or_cannot("check", &path)
    }

    /// Fails unless the path still names the file that this run saw there.
    pub fn identify(&self, side: Side, file: usize) -> Result<Stat> {
        let path = self.path(side, file);
        if let (Some(before), Some(now)) = (self.seen[side][file], self.stat(side, file)?)
            && identity::is_same_file(self.engine.fs, &path, &before, &now)?
        {
            return Ok(now);
        }
        Err(changed(side, &path, "was removed or replaced"))
    }

    /// Fails unless the file is the same one, at the length that this run left it with.
    pub fn check(&self, side: Side, file: usize) -> Result<Stat> {
        let now = self.identify(side, file)?;
        if now.len != self.len_of(side, file) {
            return Err(changed(side, &self.path(side, file), "changed its length"));
        }
        Ok(now)
    }

    /// Like `check`, and also fails if the file's times have changed since this run last changed it.
    pub fn check_unmodified(&self, side: Side, file: usize) -> Result<()> {
        let (now, path) = (self.check(side, file)?, self.path(side, file));
        let Some(before) = self.seen[side][file] else { return Ok(()) };
        if !identity::is_modified(self.engine.fs, &path, &before, &now)? {
            return Ok(());
        }
        // FAT, FUSE and network drives may settle a file's times some time after our own change.
        let traits = self.engine.fs.volume_at(&path)?.traits;
        if !traits.stable_inodes || traits.is_networked {
            return Ok(());
        }
        Err(changed(side, &path, "was modified"))
    }

    /// Opens a file for writing, and only then checks it, so that the check is of what is open.
    pub fn open(&self, side: Side, file: usize, io: IoMode) -> Result<Box<dyn Sink>> {
        let (fs, path) = (self.engine.fs, self.path(side, file));
        let sink = match side {
            Side::Input => claim(fs, &path, Access::MoveOn).and_then(|input| input.open(io)),
            Side::Output => own_file(fs, &path).open(io),
        };
        self.check(side, file)?;
        sink
    }

    /// Opens a file to read it from the disk. After a kill, its bytes and its name may so far be
    /// only in the cache.
    pub fn open_synced(&self, side: Side, file: usize) -> Result<Box<dyn Sink>> {
        let path = &self.path(side, file);
        let sink = self.engine.fs.open_synced(path)?;
        self.engine.fs.sync_folder_of(path)?;
        Ok(sink)
    }

    pub fn create(&mut self, side: Side, file: usize) -> Result<Box<dyn Sink>> {
        let (fs, path) = (self.engine.fs, self.path(side, file));
        let metadata = self.metadata_for(side, file)?;
        let note = |sink: Box<dyn Sink>| {
            self.seen[side][file] = self.stat(side, file)?;
            Ok(sink)
        };
        match side {
            Side::Input => claim(fs, &path, Access::MoveOn)?.create(&metadata).and_then(note),
            // A file that this run has not seen would never be cleared away.
            Side::Output => own_file(fs, &path).create_and(&metadata, note),
        }
    }

    /// An output that takes the place of an input is given that input's mode, owner and attributes.
    pub fn metadata_for(&mut self, side: Side, file: usize) -> Result<Metadata> {
        let is_replacement = side == Side::Output && self.replaces_inputs;
        match self.plan.consumed_inputs().get(file).filter(|_| is_replacement) {
            Some(input) if self.seen.input[file].is_some() => {
                Metadata::of_replaced(self.engine.fs, &input.path)
            }
            _ => self.metadata().cloned(),
        }
    }

    /// What makes a file that holds the inputs' data no more readable than they are.
    pub fn metadata(&mut self) -> Result<&Metadata> {
        if self.metadata.is_none() {
            let donor = self.plan.consumed_inputs().len()..self.plan.files.input.len();
            let own = self.metadata_of(self.all(Side::Input))?;
            self.metadata = Some(own.limited_by(&self.metadata_of(donor)?));
        }
        Ok(self.metadata.as_ref().expect("it has just been read"))
    }

    /// The user may have made these inputs private since the job began, or public.
    fn metadata_of(&self, inputs: Range<usize>) -> Result<Metadata> {
        let now_and_then = inputs.flat_map(|input| {
            let now = self.seen.input[input].and_then(|stat| stat.permissions);
            let path = &*self.plan.files.input[input].path;
            [(path, now), (path, self.first_permissions[input])]
        });
        Metadata::of_sources(self.engine.fs, now_and_then)
    }
}

pub(super) fn changed(side: Side, path: &Path, how: &str) -> Error {
    let code = if side == Side::Input { Code::InputChanged } else { Code::OutputChanged };
    let problem = Finding::about(path, code, format!("{how} during the run"));
    problem.hint("find out which program did that, then run the command again").into()
}
