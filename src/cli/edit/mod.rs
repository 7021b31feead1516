//! `gguf edit`.

mod json;
mod screen;

use std::path::PathBuf;
use std::time::Instant;

use crate::ops::{self, EditOptions};
use clap::Args;

use super::change_args::ChangeArgs;
use super::console::Console;
use super::progress::Progress;
use super::read_args::ReadArgs;
use super::{Ending, signals, wildcards};

const EXAMPLES: &str = "\
Examples:
  gguf edit X.gguf --chat-template fixed.jinja        Replace the chat template
  gguf edit X.gguf --token eos='<|im_end|>'           Choose the end token by its text
  gguf edit X.gguf --set llama.context_length=8192 -n Show the change, and write nothing
  gguf edit X.gguf --remove 'general.base_model.*'    Remove several keys
  gguf edit X.gguf --set general.name=Mine -o Y.gguf  Leave the original as it is
  gguf edit X.gguf --undo                             Restore the original bytes";

/// Change a chat template, a token or any other key, usually without copying the model
///
/// On ext4, XFS and btrfs, only the header is written. On other file systems, a header that no
/// longer fits makes gguf write the file again. In a set, only the first shard changes. The
/// original header is kept beside the file, in FILE.undo. After an interruption, run the same
/// command again.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct EditArgs {
    /// A file, any one shard, or their folder; with -o, an address too
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// Write an edited copy, and leave the model as it is; a set needs a folder
    #[arg(short, long, value_name = "FILE|DIR")]
    output: Option<PathBuf>,
    /// Show the old and new values, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Undo all edits: restore the exact bytes that the file had before the first one
    #[arg(long)]
    undo: bool,
    /// Undo only an edit that was interrupted, and keep the earlier ones
    #[arg(long)]
    abort: bool,
    /// Finish an interrupted run, with the changes to keys that it began with
    #[arg(long, hide_short_help = true)]
    resume: bool,

    /// Write the header without the key gguf_toolkit.padding, even if the file must be written again
    #[arg(long)]
    no_padding: bool,
    /// Put the new SHA-256 into the file's checksum lists, for `sha256sum -c`; this reads the file
    #[arg(long)]
    write_checksum: bool,
    /// With -o: replace an existing output, once the new one is complete
    #[arg(short, long)]
    force: bool,
    /// With -o: do not read the output again to verify it
    #[arg(long)]
    no_verify: bool,
    #[command(flatten)]
    changes: ChangeArgs,
    #[command(flatten, next_help_heading = "When the data has to be copied")]
    read: ReadArgs,
}

pub fn run(arguments: EditArgs, console: &Console) -> anyhow::Result<Ending> {
    let mut options = EditOptions::new(wildcards::expand(arguments.model));
    options.output = arguments.output;
    options.undo = arguments.undo;
    options.no_padding = arguments.no_padding;
    options.write = arguments.read.into_options();
    options.write.dry_run = arguments.dry_run;
    options.write.abort = arguments.abort;
    options.write.resume = arguments.resume;
    options.write.write_checksum = arguments.write_checksum;
    options.write.force = arguments.force;
    options.write.no_verify = arguments.no_verify;
    options.write.changes = arguments.changes.into_changes();

    signals::stop_cleanly_on_signals()?;
    let started = Instant::now();
    let result = ops::edit(&options, &Progress::new(console, "writing"));
    let (report, error) = match result {
        Ok(report) => (report, None),
        Err(failure) => (*failure.report, Some(failure.error)),
    };
    let code = error.as_ref().map(|error| error.code());
    console.json(|| json::report(&report, error.as_ref(), &options));
    if !console.json && !console.quiet {
        console.print(&screen::render(&report, code, &options, started.elapsed()));
    }
    if let Some(error) = error {
        console.findings(error.problems());
    }
    Ok(Ending::from_code(code))
}
