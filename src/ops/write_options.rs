//! The options of every verb that writes, and which of them go together.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::IoMode;
use super::changes::Change;
use crate::error::Result;
use crate::job::Mode;
use crate::remedy::{Flag, Phrase, phrase};
use crate::{Code, Finding};

/// The options of every verb that writes. The default is a verified copy that deletes nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Run the pre-flight only: read headers, and write or delete nothing.
    pub dry_run: bool,
    /// Replace outputs that exist. They survive until the new ones are complete.
    pub force: bool,
    /// Delete the inputs once the outputs are synced and verified.
    pub delete_inputs: bool,
    /// Move the data instead of copying it, cutting each input short as it goes.
    pub in_place: bool,
    /// Undo the unfinished job of these inputs instead.
    pub abort: bool,
    /// Finish the unfinished job of these inputs, with the changes to keys that it began with.
    pub resume: bool,
    /// Skip the read-back. Published checksums are still checked, and the outputs still synced.
    pub no_verify: bool,
    /// Skip the scan for gaps and NaNs, which otherwise refuses damaged inputs.
    pub no_scan: bool,
    /// Write the outputs' SHA-256 to a list beside them.
    pub write_checksum: bool,
    /// A list of the inputs' checksums. It outranks those that are found unasked.
    pub checksums: Option<PathBuf>,
    /// Refuse unless every input has a published checksum.
    pub require_checksums: bool,
    /// Changes to the keys and tensors of the output.
    pub changes: Vec<Change>,
    /// Make the changes even if llama.cpp will refuse the output, or will give wrong results with it.
    pub allow_unloadable: bool,
    /// Share disk blocks with the inputs instead of copying them. Refuse where that is impossible.
    pub reflink: bool,
    /// How to read and write.
    pub io: IoMode,
    /// How many threads to use, instead of the default.
    pub threads: Option<NonZeroUsize>,
}

impl WriteOptions {
    pub(super) fn mode(&self) -> Mode {
        match (self.in_place, self.delete_inputs) {
            (true, _) => Mode::InPlace,
            (_, true) => Mode::Delete,
            _ => Mode::Keep,
        }
    }

    pub(super) fn changes_move_data(&self) -> bool {
        self.changes.iter().any(Change::moves_data)
    }

    pub(super) fn check_resume(&self) -> Result<()> {
        if !self.resume || self.changes.is_empty() && !self.abort {
            return Ok(());
        }
        let hint = phrase![Flag::Resume, " takes the changes from the unfinished job"];
        conflict(Flag::Resume, phrase!["changes or ", Flag::Abort], hint)
    }

    pub(super) fn check_usage(&self, to_stdout: bool) -> Result<()> {
        use Flag::{Abort, DeleteInput, DeleteSplits, InPlace, NoVerify, Reflink, WriteChecksum};
        self.check_resume()?;
        let releases = self.mode() != Mode::Keep;
        let ways = [self.delete_inputs, self.in_place, self.abort];
        if ways.into_iter().filter(|&is_chosen| is_chosen).count() > 1 {
            let ways = phrase!["deleting the inputs, ", InPlace, " and ", Abort];
            misuse(phrase![ways, " cannot be combined"], "give one of them")
        } else if releases && self.no_verify {
            let why = ": inputs are deleted only after the output is verified";
            misuse(
                phrase!["inputs cannot be deleted with ", NoVerify],
                phrase!["leave out ", NoVerify, why],
            )
        } else if releases && to_stdout {
            let hint = "a stream cannot be verified; write to a file";
            misuse(phrase!["inputs cannot be deleted with ", Flag::Stdout], hint)
        } else if self.reflink && self.in_place {
            let hint = "a clone needs almost no space; to remove the inputs, use ";
            conflict(Reflink, InPlace, phrase![hint, DeleteSplits, " or ", DeleteInput])
        } else if self.reflink && to_stdout {
            conflict(Reflink, Flag::Stdout, "a stream cannot share disk blocks; write to a file")
        } else if self.abort && to_stdout {
            conflict(Abort, Flag::Stdout, "a stream leaves nothing to undo")
        } else if self.write_checksum && to_stdout {
            conflict(WriteChecksum, Flag::Stdout, "pipe the stream through sha256sum")
        } else {
            Ok(())
        }
    }
}

pub(super) fn misuse<T>(message: impl Into<Phrase>, hint: impl Into<Phrase>) -> Result<T> {
    Err(Finding::error(Code::Usage, message).hint(hint).into())
}

pub(super) fn conflict<T>(
    flag: Flag,
    other: impl Into<Phrase>,
    hint: impl Into<Phrase>,
) -> Result<T> {
    misuse(phrase![flag, " cannot be used with ", other.into()], hint)
}
