//! Runs a plan. The order of the steps here is what keeps the inputs safe:
//!
//! ```text
//! pre-flight, lock -> write all but the magic -> sync -> read back -> parse the output
//!   -> write the magic, sync, rename, sync the folder -> recheck the inputs -> delete them
//! ```

mod checksum_file;
mod digests;
mod identity;
mod load;
mod pass;
mod preflight;
mod queue;
mod release;
mod reparse;
mod space;
mod staging;

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::plan::Plan;
use crate::progress::{Observer, stop_if_cancelled};
use crate::storage::{FileSystem, IoMode, Stat, folder_of};
use crate::{Code, Error, Finding};

pub(crate) use identity::check_unchanged;
pub(crate) use pass::Passed;
use pass::Target;
pub(crate) use preflight::{Clearance, Intent, Preflight};
pub use release::Deletion;
pub(crate) use release::reasons_to_keep_inputs;
pub use space::Space;
use staging::Staging;

/// How the engine divides its work. Each thread holds a window and a buffer of `chunk` bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub io: IoMode,
    pub threads: usize,
    /// A multiple of the page size.
    pub chunk: usize,
    /// How many chunks are written between one sync and the next.
    pub chunks_per_stretch: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        // Threads mostly wait for the disk, so their number does not follow the cores.
        Self { io: IoMode::Auto, threads: 3, chunk: 8 << 20, chunks_per_stretch: 32 }
    }
}

pub(crate) struct Transfer<'a> {
    pub fs: &'a dyn FileSystem,
    pub observer: &'a dyn Observer,
    pub plan: &'a Plan<'a>,
    pub tuning: Tuning,
    /// Whether to read the outputs back and parse them.
    pub verify: bool,
    /// Whether to compute each output's SHA-256.
    pub hash_outputs: bool,
}

/// Outputs that are whole and durable under their final names.
pub(crate) struct Delivery {
    pub passed: Passed,
    /// They were there already, and were compared instead of written.
    pub was_present: bool,
    /// Whether they were read back. Inputs are released on nothing less.
    pub verified: bool,
    /// Each output as it was when found to be right.
    stats: Vec<Stat>,
}

impl Transfer<'_> {
    /// Leaves every output whole under its final name, or fails with the inputs untouched.
    pub fn deliver(&self, clearance: &Clearance) -> Result<Delivery> {
        stop_if_cancelled(self.observer)?;
        if clearance.outputs_look_finished {
            match self.compare_with_existing() {
                Err(error) if error.code() == Code::OutputExists && clearance.may_replace => {}
                outcome => return outcome,
            }
            Error::unless_empty(clearance.obstacles_to_writing.clone())?;
        }
        let mut staging = Staging::new(self);
        self.write(&mut staging, clearance).map_err(|error| error.and(staging.discard()))
    }

    fn write(&self, staging: &mut Staging<'_>, clearance: &Clearance) -> Result<Delivery> {
        staging.prepare(&clearance.folders_to_create)?;
        let passed = self.pass(Target::Partial)?;
        if self.verify {
            self.plan.outputs.iter().try_for_each(|output| reparse::check(self.fs, output))?;
        }
        stop_if_cancelled(self.observer)?;
        let stats = staging.commit(clearance.may_replace)?;
        Ok(Delivery { passed, was_present: false, verified: self.verify, stats })
    }

    fn compare_with_existing(&self) -> Result<Delivery> {
        let paths = || self.plan.outputs.iter().map(|output| &*output.path);
        let stat = |path: &Path| self.fs.stat(path).or_cannot("read", path);
        let stats = paths().map(stat).collect::<Result<Vec<_>>>()?;
        if let Some((output, _)) =
            self.plan.outputs.iter().zip(&stats).find(|(o, s)| o.len != s.len)
        {
            return Err(preflight::output_exists(&output.path).into());
        }
        let passed = self.pass(Target::Existing)?;
        // Whoever made it may not have made its name durable, or the name that a link leads to.
        for path in paths() {
            self.sync_folder_of(path)?;
            self.sync_folder_of(&self.fs.canonical(path).or_cannot("read", path)?)?;
        }
        Ok(Delivery { passed, was_present: true, verified: true, stats })
    }

    /// Writes the one output to standard output. There is nothing to read back.
    pub fn stream(&self) -> Result<Passed> {
        let (writer, stat) =
            self.fs.stdout().or_cannot("write to", Path::new("standard output"))?;
        if let Some(input) = self.plan.inputs.iter().find(|i| i.stat.is_same_file(&stat)) {
            let predicate = "is an input, and standard output is redirected to it";
            let problem = Finding::about(&input.path, Code::OutputIsInput, predicate);
            return Err(problem.hint("redirect to another file").into());
        }
        self.pass(Target::Stream(writer))
    }

    /// One trip over the data, which counts only if no input changed meanwhile.
    fn pass(&self, target: Target) -> Result<Passed> {
        let outcome = pass::run(self, target);
        // A change explains a short read or a wrong checksum better than they do themselves.
        identity::check_inputs(self.fs, self.plan)?;
        outcome
    }

    fn sync_folder_of(&self, path: &Path) -> Result<()> {
        self.fs.sync_folder(folder_of(path)).or_cannot("sync the folder of", path)
    }
}
