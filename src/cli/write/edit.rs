//! `gguf edit`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;

use super::args::{ChangeArgs, ReadArgs};
use super::json;
use super::screen::{Product, WriteScreen};
use crate::cli::console::{CAUTION, Console, Exit};
use crate::cli::figures::duration;
use crate::cli::json::{object, paths};
use crate::cli::progress::Progress;
use crate::cli::{key_changes, signals, wildcards, wording};
use crate::display::{Escaped, Size, path_text};
use crate::ops::{self, EditMethod, EditOptions, EditReport, Outcome, WriteOptions};
use crate::remedy::{Flag, Invocation};
use crate::{Code, Error};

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

pub fn run(arguments: EditArgs, console: &Console) -> anyhow::Result<Exit> {
    let mut options = EditOptions::new(wildcards::expand(arguments.model));
    options.output = arguments.output;
    options.undo = arguments.undo;
    options.no_padding = arguments.no_padding;
    options.write = WriteOptions {
        dry_run: arguments.dry_run,
        abort: arguments.abort,
        resume: arguments.resume,
        write_checksum: arguments.write_checksum,
        force: arguments.force,
        no_verify: arguments.no_verify,
        changes: arguments.changes.into_changes(),
        ..arguments.read.into_options()
    };

    signals::stop_cleanly_on_signals()?;
    let started = Instant::now();
    let result = ops::edit(&options, &Progress::new(console, "writing"));
    Ok(console.conclude(result, |report, error| {
        let own = object! {
            changed: paths(&report.changed),
            written_bytes: report.written_bytes,
            method: report.method.map(EditMethod::name),
            undo_file: report.undo_file.as_deref().map(path_text),
            renewed_lists: paths(&report.renewed_lists),
            outdated_lists: paths(&report.outdated_lists),
        };
        let write = WriteOptions { in_place: options.output.is_none(), ..options.write.clone() };
        let screen =
            || console.print(&render(report, error.map(Error::code), &options, started.elapsed()));
        console.report(|| json::report(&report.write, error, &write, own), screen);
    }))
}

/// `failure` is the code that the run ended with, if it failed.
fn render(
    report: &EditReport,
    failure: Option<Code>,
    options: &EditOptions,
    took: Duration,
) -> String {
    if options.output.is_some() {
        let product = match report.write.outputs.len() {
            0 | 1 => Product::OneFile { keeps_split_keys: true },
            _ => Product::Shards,
        };
        return WriteScreen { options: &options.write, took, product }
            .render(&report.write, failure);
    }
    let mut lines = key_changes::lines(&report.write.changes);
    if report.write.outcome == Outcome::Unfinished {
        // A user may want to see the values while a server still has the model open.
        if !options.write.dry_run {
            lines.clear();
        }
        return lines.into_iter().map(|line| line + "\n").collect();
    }
    lines.extend(result(report, options, took));
    for list in &report.renewed_lists {
        lines.push(format!("{} now has the SHA-256 of this file", Escaped::path(list)));
    }
    for list in &report.outdated_lists {
        lines.push(format!(
            "{CAUTION}note:{CAUTION:#} the model still passes `gguf verify`, but `sha256sum -c` will now fail with {}",
            Escaped::path(list)
        ));
    }
    let command = |label: &str, flag: Flag| {
        let run = Invocation::new("edit", [report.file.as_deref()?]).flag(flag);
        Some(format!("{label} {}", wording::invocation(&run)))
    };
    if !report.outdated_lists.is_empty() {
        lines.extend(command("to renew the checksum:", Flag::WriteChecksum));
    }
    if report.undo_file.is_some() {
        lines.extend(command("to undo:", Flag::Undo));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn result(report: &EditReport, options: &EditOptions, took: Duration) -> Option<String> {
    let file = Escaped::path(report.file.as_ref()?);
    let only_renews = options.write.changes.is_empty() && !options.no_padding;
    Some(match report.write.outcome {
        Outcome::Written => what_was_written(report, file, took),
        Outcome::Undone if options.write.abort => {
            format!("the unfinished edit of {file} was undone")
        }
        Outcome::Undone if report.method.is_none() => {
            format!("{file} has its original header again")
        }
        Outcome::Undone => {
            format!(
                "{}\n{file} has its original header again",
                what_was_written(report, file, took)
            )
        }
        Outcome::NothingToUndo if options.write.abort => {
            format!("{file} has no unfinished edit to undo")
        }
        Outcome::NothingToUndo if report.unused_undo_file.is_some() => format!(
            "nothing to undo: {file} has its original header already, as after a new download. You can delete {file}.undo"
        ),
        Outcome::AlreadyThere if options.write.resume => {
            format!("{file} has no unfinished edit to finish")
        }
        Outcome::NothingToUndo => {
            format!(
                "nothing to undo: {file}.undo does not exist. If you moved or renamed the model, do the same with that file"
            )
        }
        Outcome::AlreadyThere if only_renews && !options.write.dry_run => return None,
        Outcome::AlreadyThere if only_renews => {
            format!("dry run: nothing was changed, and {file} was not read")
        }
        Outcome::AlreadyThere if options.write.changes.is_empty() => {
            format!("nothing to change: {file} has no padding key")
        }
        Outcome::AlreadyThere => format!("nothing to change: {file} has these values already"),
        _ => match report.method {
            Some(method) if method.moves_data() => {
                format!("dry run: {file} was not changed; all of it would be written again")
            }
            Some(_) => format!("dry run: {file} was not changed; no tensor data would be moved"),
            None => format!("dry run: {file} was not changed"),
        },
    })
}

fn what_was_written(report: &EditReport, file: Escaped<'_>, took: Duration) -> String {
    let data = match report.method {
        Some(EditMethod::Copy) => "the tensor data was copied, and the copy was verified",
        Some(EditMethod::Move) => "the tensor data was moved, and verified in its new place",
        _ => "no tensor data was moved",
    };
    format!(
        "wrote {} of {file} in {}; {data}",
        Size(report.written_bytes).decimal(),
        duration(took)
    )
}
