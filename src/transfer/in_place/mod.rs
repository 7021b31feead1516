//! Moves the data instead of copying it. Every piece is, at every moment, whole and durable in an
//! input or in an output, and the journal has its digest:
//!
//! ```text
//! hash the inputs -> journal -> output headers, reserve -> for each input, from its tail:
//!   copy a window -> sync -> read back -> journal, sync -> truncate the input, sync
//! ```

mod budget;
mod drain;
mod examine;
pub(super) mod movable;
mod reserve;
mod survey;
mod undo;

use std::collections::BTreeSet;

use super::ledger::Digests;
use super::{Workspace, identity, reparse, workspace};
use crate::Finding;
use crate::error::{IoContext, Result};
use crate::job::{MOVING_MARK, Record, Side};
use crate::plan::Plan;
use crate::progress::{Phase, in_phase, stop_if_cancelled};
use crate::storage::{IoMode, LockKind, first_nonzero, write_verified};

pub(super) use budget::Budget;
pub(super) use reserve::check_reserve;
pub(super) use survey::{Purpose, Survey};

impl Workspace<'_> {
    /// Runs a new job up to its commit. `digests` are of every piece of the checked inputs.
    pub(super) fn move_all(
        &mut self,
        plan: &Plan<'_>,
        digests: Digests,
        window: u64,
    ) -> Result<()> {
        assert_eq!(digests.len(), self.pieces.len(), "a piece would be moved unchecked");
        self.seen.input = plan.inputs.iter().map(|input| Some(input.stat)).collect();
        self.begin()?;
        self.journal.append(Record::Digests(digests))?;
        for (index, output) in plan.outputs.iter().enumerate() {
            let (sink, path) = (self.create(Side::Output, index)?, self.path(Side::Output, index));
            let head = [&MOVING_MARK, &output.header[MOVING_MARK.len()..]].concat();
            write_verified(&*sink, &path, 0, &head)?;
            self.refresh(Side::Output, index)?;
            reparse::check(self.engine.fs, output)?;
        }
        self.watch_outputs();
        self.hold_reserve(window)?;
        identity::check_inputs(self.engine.fs, plan)?;
        self.move_forward(&Survey::of_new_job(self))
    }

    /// Fills the outputs, and leaves each input at most its header.
    pub(super) fn move_forward(&mut self, survey: &Survey) -> Result<()> {
        let Survey { holds, .. } = survey;
        let bytes = self.pieces.bytes((0..self.pieces.len()).filter(|&p| !holds.output[p]));
        in_phase(self.engine.observer, Phase::Writing, bytes, || {
            for input in self.files(Side::Input) {
                if self.seen.input[input].is_some() {
                    self.check_still_unused(input)?;
                    self.recheck_input(input)?;
                }
                self.drain(Side::Input, input, &holds.output, &BTreeSet::new())?;
            }
            Result::Ok(())
        })?;
        for output in self.files(Side::Output) {
            if !self.is_named[output] {
                self.seal(Side::Output, output)?;
            }
        }
        stop_if_cancelled(self.engine.observer)
    }

    /// Hours may have passed since the pre-flight.
    fn check_still_unused(&mut self, input: usize) -> Result<()> {
        let (fs, path) = (self.engine.fs, &self.path(Side::Input, input));
        // Our own lock keeps the first input open. The journal's lock still holds meanwhile.
        let had_lock = self.input_lock.take_if(|_| input == 0).is_some();
        movable::check_not_in_use(fs, path)?;
        if had_lock {
            self.input_lock = workspace::lock(fs, path, LockKind::Exclusive)?;
        }
        Ok(())
    }

    /// Gives a file whose pieces are all there its length and its zeros, and checks its header.
    fn seal(&mut self, side: Side, index: usize) -> Result<()> {
        let (path, file) = (&self.path(side, index), &self.job.files[side][index]);
        let sink = self.open(side, index, IoMode::Buffered)?;
        if self.len_of(side, index) != file.len {
            sink.set_len(file.len).or_cannot("write", path)?;
        }
        sink.sync().or_cannot("sync", path)?;
        if !self.has_head(side, index, &*sink, file.len)? {
            return Err(Finding::read_back_mismatch(path).into());
        }
        let source = self.engine.fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        for mut gap in self.pieces.gaps(side, index, file) {
            while let Some(at) = first_nonzero(&*source, gap.clone()).or_cannot("read", path)? {
                gap.start = gap.end.min(at + (1 << 20));
                write_verified(&*sink, path, at, &vec![0; (gap.start - at) as usize])?;
            }
        }
        drop((sink, source));
        self.refresh(side, index)
    }
}
