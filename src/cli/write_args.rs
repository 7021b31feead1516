//! The flags that `merge` and `split` share, and how such a verb ends.

use crate::ops::{Outcome, WriteOptions, WriteReport};
use crate::{Code, Failure};
use clap::Args;

use super::change_args::ChangeArgs;
use super::console::Console;
use super::read_args::ReadArgs;
use super::write_screen::Screen;
use super::{Ending, write_json};

#[derive(Args)]
pub struct WriteArgs {
    /// Move the data instead of copying it: needs about 0.6 GB free on most disks
    ///
    /// Each input is shortened as its data is verified in the output, and is deleted at the end.
    /// After an interruption, the same command continues. Until the output is complete, --abort
    /// restores the inputs. On exFAT, FAT32 and FUSE, it needs room for the largest file.
    #[arg(long)]
    in_place: bool,
    /// Undo an unfinished run: restore the inputs, and remove what it wrote
    #[arg(long)]
    abort: bool,
    /// Finish an interrupted run, with the changes to keys that it began with
    #[arg(long, hide_short_help = true)]
    resume: bool,

    /// Check the set and the disk from headers alone; write and delete nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Replace an existing output, once the new one is complete
    #[arg(short, long)]
    force: bool,
    /// Do not read the output again to verify it; published checksums are still checked
    #[arg(long)]
    no_verify: bool,
    /// Write the output's SHA-256 to OUT.sha256, for `sha256sum -c`
    #[arg(long)]
    write_checksum: bool,
    /// Share disk blocks with the inputs instead of copying them: for XFS and btrfs
    ///
    /// This takes almost no time and no space. Shards get a padding key so that their blocks can
    /// be shared, and such shards can be merged in the same way. Shared data is not read, unless
    /// the inputs are deleted or a flag asks for checksums. What cannot be shared is copied.
    #[arg(long)]
    reflink: bool,
    /// Delete or move the inputs even if a change makes llama.cpp refuse the output
    #[arg(long, hide_short_help = true)]
    allow_unloadable: bool,

    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    changes: ChangeArgs,
}

impl WriteArgs {
    pub fn into_options(self, delete_inputs: bool) -> WriteOptions {
        let mut options = self.read.into_options();
        options.dry_run = self.dry_run;
        options.force = self.force;
        options.delete_inputs = delete_inputs;
        options.in_place = self.in_place;
        options.abort = self.abort;
        options.resume = self.resume;
        options.allow_unloadable = self.allow_unloadable;
        options.no_verify = self.no_verify;
        options.write_checksum = self.write_checksum;
        options.reflink = self.reflink;
        options.changes = self.changes.into_changes();
        options
    }
}

pub fn conclude(
    console: &Console,
    screen: &Screen<'_>,
    result: Result<WriteReport, Failure<WriteReport>>,
) -> Ending {
    let (report, error) = match result {
        Ok(report) => (report, None),
        Err(failure) => (*failure.report, Some(failure.error)),
    };
    let code = error.as_ref().map(|error| error.code());
    console.json(|| write_json::report(&report, error.as_ref(), screen.options, ()));
    if !console.json && !console.quiet {
        let text = screen.render(&report, code);
        if report.outcome == Outcome::Streamed {
            console.eprint(&text)
        } else {
            console.print(&text)
        }
    }
    if let Some(error) = error.filter(|error| error.code() != Code::PipeClosed) {
        console.findings(error.problems());
    }
    Ending::from_code(code)
}
