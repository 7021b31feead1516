//! Notices that another program has written to a job's files, without changing their length.
//!
//! Our own writes keep changing an output's times, so those cannot show it. Where the system can
//! report other writers, the outputs are read again only if there was one. Elsewhere they are always
//! read again before inputs are released.

use super::{Workspace, identity};
use crate::error::{IoContext, Result};
use crate::job::{Mode, Side};
use crate::progress::{Phase, in_phase};
use crate::{Code, Finding};

impl Workspace<'_> {
    /// Must be called before any of the outputs' data is verified.
    pub(super) fn watch_outputs(&mut self) {
        let paths = self.files(Side::Output).map(|output| self.path(Side::Output, output));
        self.watch = self.engine.fs.watch(&paths.collect::<Vec<_>>());
    }

    pub(super) fn saw_another_writer(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.saw_another_writer())
    }

    /// For outputs that are complete. From here on, their times show a write.
    pub(super) fn recheck_outputs(&self) -> Result<()> {
        let is_unwatched = self.watch.is_none() && self.job.request.mode != Mode::Keep;
        if is_unwatched || self.saw_another_writer() { self.read_outputs_again() } else { Ok(()) }
    }

    pub(super) fn read_outputs_again(&self) -> Result<()> {
        let bytes = self.pieces.bytes(0..self.pieces.len());
        in_phase(self.engine.observer, Phase::Checking, bytes, || {
            self.files(Side::Output).try_for_each(|output| self.read_output_again(output))
        })
    }

    fn read_output_again(&self, output: usize) -> Result<()> {
        let side = Side::Output;
        let sink = self.open_synced(side, output)?;
        let pieces = self.pieces.in_file(side, output);
        let is_as_written = self.wrong_pieces(side, output, &*sink, pieces)?.is_empty()
            && self.has_head(side, output, &*sink, self.len_of(side, output))?
            && self.has_clean_gaps(side, output)?
            && (!self.is_named[output] || self.has_magic(side, output)?);
        if is_as_written {
            return Ok(());
        }
        let predicate = "was changed by another program after it had been verified";
        let problem = Finding::about(&self.path(side, output), Code::OutputChanged, predicate);
        Err(problem.hint("stop that program, then run the command again").into())
    }

    /// Checks the bytes of an input that no piece holds, which are lost when it is cut or deleted.
    pub(super) fn recheck_input(&self, input: usize) -> Result<()> {
        let side = Side::Input;
        self.check_unmodified(side, input)?;
        let sink = self.open_synced(side, input)?;
        let is_as_recorded = self.has_magic(side, input)?
            && self.has_head(side, input, &*sink, self.len_of(side, input))?
            && self.has_clean_gaps(side, input)?;
        if is_as_recorded {
            return Ok(());
        }
        let predicate = "no longer has the header and padding that it had when the job began";
        let problem = Finding::about(&self.path(side, input), Code::InputChanged, predicate);
        Err(problem.hint("find out what changed it, then run the command again").into())
    }

    /// Like `check`, and also fails if the file's times have changed since this run last changed it.
    pub(super) fn check_unmodified(&self, side: Side, file: usize) -> Result<()> {
        let (now, path) = (self.check(side, file)?, self.path(side, file));
        let Some(before) = self.seen[side][file] else { return Ok(()) };
        if !identity::is_modified(self.engine.fs, &path, &before, &now)? {
            return Ok(());
        }
        // FAT, FUSE and network drives may settle a file's times some time after our own change.
        let traits = self.engine.fs.volume(&path).or_cannot("check", &path)?.traits;
        if !traits.stable_inodes || traits.is_networked {
            return Ok(());
        }
        Err(super::workspace::changed(side, &path, "was modified"))
    }
}
