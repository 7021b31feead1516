//! The options of every verb that writes, and which of them go together.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::IoMode;
use super::changes::Change;
use crate::error::Result;
use crate::job::Mode;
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
    /// Changes to the keys of the output.
    pub changes: Vec<Change>,
    /// Delete or move the inputs even if the changes make llama.cpp refuse the output.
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

    pub(super) fn check_resume(&self) -> Result<()> {
        if !self.resume || self.changes.is_empty() && !self.abort {
            return Ok(());
        }
        let problem =
            Finding::error(Code::Usage, "--resume cannot be used with changes or --abort");
        Err(problem.hint("--resume takes the changes from the unfinished job").into())
    }

    pub(super) fn check_usage(&self, to_stdout: bool) -> Result<()> {
        self.check_resume()?;
        let releases = self.mode() != Mode::Keep;
        let ways = [self.delete_inputs, self.in_place, self.abort];
        let (message, hint) = if ways.into_iter().filter(|&is_chosen| is_chosen).count() > 1 {
            ("deleting the inputs, --in-place and --abort cannot be combined", "give one of them")
        } else if releases && self.no_verify {
            (
                "inputs cannot be deleted with --no-verify",
                "leave out --no-verify: inputs are deleted only after the output is verified",
            )
        } else if releases && to_stdout {
            ("inputs cannot be deleted with -o -", "a stream cannot be verified; write to a file")
        } else if self.reflink && self.in_place {
            (
                "--reflink cannot be used with --in-place",
                "a clone needs almost no space; to remove the inputs, use --delete-splits or --delete-input",
            )
        } else if self.reflink && to_stdout {
            (
                "--reflink cannot be used with -o -",
                "a stream cannot share disk blocks; write to a file",
            )
        } else if self.abort && to_stdout {
            ("--abort cannot be used with -o -", "a stream leaves nothing to undo")
        } else if self.write_checksum && to_stdout {
            ("--write-checksum cannot be used with -o -", "pipe the stream through sha256sum")
        } else {
            return Ok(());
        };
        Err(Finding::error(Code::Usage, message).hint(hint).into())
    }
}
