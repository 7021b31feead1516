//! Runs a plan. The order of the steps here is what keeps the inputs safe:
//!
//! ```text
//! pre-flight, lock -> journal -> write all but the magic -> sync -> read back -> parse the output
//!   -> commit record -> write the magic, sync, rename, sync the folder
//!   -> for each input: rename it aside, check the outputs again, delete it -> delete the journal
//! ```

mod cautions;
mod checksum_file;
mod commit;
mod digests;
mod identity {
    pub(crate) use crate::storage::identity::*;
    pub(super) fn check_inputs(
        fs: &dyn crate::storage::FileSystem,
        plan: &crate::plan::Plan<'_>,
    ) -> crate::error::Result<()> {
        check_all(fs, plan.inputs.iter().map(|input| (&*input.path, &input.stat)))
    }
}
mod in_place;
mod ledger;
mod leftover;
mod load;
mod pass;
mod preflight;
mod queue;
mod recheck;
mod release;
mod reparse;
mod resume;
mod second_path;
mod space;
mod staging;
mod workspace;

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::job::{Job, Mode, Record, Side, Stage};
use crate::plan::Plan;
use crate::progress::{Observer, stop_if_cancelled};
use crate::storage::{FileSystem, IoMode, LockKind, folder_of};
use crate::{Code, Error, Finding};

pub(crate) use checksum_file::checksum_list;
use ledger::Ledger;
pub(crate) use pass::Passed;
use pass::Target;
pub(crate) use preflight::{Clearance, Intent, Preflight};
pub use release::Deletion;
pub(crate) use release::{Delivery, reasons_to_keep_inputs};
pub(crate) use resume::Undone;
pub(crate) use second_path::check_namesakes;
pub use space::Space;
pub(crate) use workspace::Workspace;

/// How the engine divides its work. Each thread holds a window and a buffer of `chunk` bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub io: IoMode,
    pub threads: usize,
    /// A power of two, and a multiple of the page size.
    pub chunk: usize,
    /// How many chunks are written between one sync and the next, and at most moved at once.
    pub chunks_per_stretch: usize,
    /// What a chunk may shrink to, for an in-place job that is short of space.
    pub shortest_piece: u64,
    /// Free space that an in-place job leaves to the file system's own bookkeeping.
    pub slack: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            io: IoMode::Auto,
            // Threads mostly wait for the disk, so their number does not follow the cores.
            threads: 3,
            chunk: 8 << 20,
            chunks_per_stretch: 32,
            shortest_piece: 1 << 20,
            slack: 1 << 20,
        }
    }
}

impl Tuning {
    /// A connection for each thread, and less to fetch again after an interruption.
    pub fn for_download(self) -> Self {
        Self { threads: 8, chunks_per_stretch: self.chunks_per_stretch.min(8), ..self }
    }
}

/// What every part of a run works with.
#[derive(Clone, Copy)]
pub(crate) struct Engine<'a> {
    pub fs: &'a dyn FileSystem,
    pub observer: &'a dyn Observer,
    pub tuning: Tuning,
}

impl Engine<'_> {
    fn sync_folder_of(&self, path: &Path) -> Result<()> {
        self.fs.sync_folder(folder_of(path)).or_cannot("sync the folder of", path)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a> {
    pub engine: Engine<'a>,
    pub plan: &'a Plan<'a>,
    /// Whether to read the outputs back and parse them.
    pub verify: bool,
    /// Whether to compute each output's SHA-256.
    pub hash_outputs: bool,
}

impl<'a> Transfer<'a> {
    /// Leaves every output whole under its final name. After a failure, either the inputs are
    /// untouched or a journal says how to go on.
    pub fn deliver(&self, mut job: Job, clearance: &mut Clearance) -> Result<Delivery<'a>> {
        stop_if_cancelled(self.engine.observer)?;
        job.new_folders = clearance.new_folders;
        if clearance.outputs_look_finished {
            match self.compare_with_existing(job.clone()) {
                Err(error) if error.code() == Code::OutputExists && clearance.may_replace => {}
                compared => return self.adopt(compared?, clearance),
            }
            Error::unless_empty(clearance.obstacles_to_writing.clone())?;
        }
        let (mut workspace, outcome);
        if job.is_in_place() {
            let (budget, io) = clearance.in_place.expect("the pre-flight has measured the disk");
            job.piece_len = budget.piece_len;
            let mut passed = self.check_before_moving(budget.piece_len, io)?;
            workspace = self.claim_to_write(job, false)?;
            workspace.input_lock = clearance.input_lock.take();
            let digests = std::mem::take(&mut passed.digests);
            outcome = workspace.move_all(self.plan, digests, budget.window).map(|()| passed);
        } else {
            workspace = self.claim_to_write(job, true)?;
            outcome = self.copy(&mut workspace);
        }
        let commit = |passed| {
            workspace.recheck_outputs()?;
            workspace.commit(clearance.may_replace, self.verify).map(|()| passed)
        };
        match outcome.and_then(commit) {
            Ok(passed) => Delivery::of_workspace(workspace, passed, self.verify),
            Err(error) => Err(self.give_up(workspace, error)),
        }
    }

    fn copy(&self, workspace: &mut Workspace<'_>) -> Result<Passed> {
        workspace.seen.input = self.plan.inputs.iter().map(|input| Some(input.stat)).collect();
        workspace.begin()?;
        let old_lens = workspace.prepare_copy()?;
        workspace.watch_outputs();
        let passed = self.pass(Target::Partial, Ledger::new(&mut workspace.journal, old_lens))?;
        for (index, output) in self.plan.outputs.iter().enumerate() {
            workspace.refresh(Side::Output, index)?;
            if workspace.len_of(Side::Output, index) != output.len {
                return Err(
                    Finding::read_back_mismatch(&workspace.path(Side::Output, index)).into()
                );
            } else if self.verify {
                reparse::check(self.engine.fs, output)?;
            }
        }
        stop_if_cancelled(self.engine.observer)?;
        identity::check_inputs(self.engine.fs, self.plan).map(|()| passed)
    }

    /// Reads all the inputs, since nothing may be cut before every checksum has matched.
    fn check_before_moving(&self, piece_len: u64, io: IoMode) -> Result<Passed> {
        let tuning = Tuning { chunk: piece_len as usize, io, ..self.engine.tuning };
        let reading = Self { engine: Engine { tuning, ..self.engine }, ..*self };
        let passed = reading.pass(Target::Nothing, Ledger::default())?;
        let refused = Error::unless_empty(reasons_to_keep_inputs(self.plan, &passed.omissions));
        refused.map_err(|error| error.and(passed.omissions.clone())).map(|()| passed)
    }

    fn compare_with_existing(&self, job: Job) -> Result<Delivery<'a>> {
        let engine = self.engine;
        // Another run that is to delete these outputs holds this lock exclusively.
        let _lock = workspace::lock(engine.fs, &self.plan.outputs[0].path, LockKind::Shared)?;
        let paths = || self.plan.outputs.iter().map(|output| &*output.path);
        let stat = |path: &Path| engine.fs.stat(path).or_cannot("read", path);
        let outputs = paths().map(stat).collect::<Result<Vec<_>>>()?;
        if let Some((output, _)) =
            self.plan.outputs.iter().zip(&outputs).find(|(o, s)| o.len != s.len)
        {
            return Err(preflight::output_exists(&output.path).into());
        }
        let passed = self.pass(Target::Existing, Ledger::default())?;
        // Whoever made it may not have made its name durable, or the name that a link leads to.
        for path in paths() {
            engine.sync_folder_of(path)?;
            engine.sync_folder_of(&engine.fs.canonical(path).or_cannot("read", path)?)?;
        }
        let inputs = self.plan.inputs.iter().map(|input| Some(input.stat)).collect();
        let (was_present, verified) = (true, true);
        Ok(Delivery {
            engine,
            job,
            passed,
            was_present,
            verified,
            outputs,
            inputs,
            workspace: None,
        })
    }

    /// Journals outputs that were there already, so that a rerun can finish deleting the inputs.
    fn adopt(&self, mut delivery: Delivery<'a>, clearance: &Clearance) -> Result<Delivery<'a>> {
        let releases = delivery.job.request.mode != Mode::Keep;
        if !(releases && delivery.passed.omissions.is_empty() || clearance.has_journal) {
            return Ok(delivery);
        }
        // Deleting is how the user gets space back, and is safe without a journal.
        let has_no_room = |e: &Error| matches!(e.code(), Code::NoSpace | Code::PermissionDenied);
        let mut workspace = match self.claim(delivery.job.clone(), false) {
            Err(error) if has_no_room(&error) && !clearance.has_journal => return Ok(delivery),
            claimed => claimed?,
        };
        if !releases {
            return workspace.close().map(|()| delivery);
        }
        let digests = Record::Digests(std::mem::take(&mut delivery.passed.digests));
        let recorded = (workspace.begin())
            .and_then(|()| workspace.journal.append(digests))
            .and_then(|()| workspace.journal.reach(Stage::Committed));
        match recorded {
            Ok(()) => delivery.workspace = Some(workspace),
            Err(error) if has_no_room(&error) => workspace.close()?,
            Err(error) => return workspace.close().and(Err(error)),
        }
        Ok(delivery)
    }

    /// Writes the one output to standard output. There is nothing to read back.
    pub fn stream(&self) -> Result<Passed> {
        let (writer, stat) =
            self.engine.fs.stdout().or_cannot("write to", Path::new("standard output"))?;
        if let Some(input) = self.plan.inputs.iter().find(|i| i.stat.is_same_file(&stat)) {
            let predicate = "is an input, and standard output is redirected to it";
            let problem = Finding::about(&input.path, Code::OutputIsInput, predicate);
            return Err(problem.hint("redirect to another file").into());
        }
        self.pass(Target::Stream(writer), Ledger::default())
    }

    /// One trip over the data, which counts only if no input changed meanwhile.
    fn pass(&self, target: Target, ledger: Ledger<'_>) -> Result<Passed> {
        let outcome = pass::run(self, target, ledger);
        // A change explains a short read or a wrong checksum better than they do themselves.
        identity::check_inputs(self.engine.fs, self.plan)?;
        outcome
    }
}
