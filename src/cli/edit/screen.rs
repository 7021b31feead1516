//! The text report of `edit`.

use std::time::Duration;

use crate::Code;
use crate::display::{Escaped, Size};
use crate::ops::{EditMethod, EditOptions, EditReport, Outcome};

use crate::cli::console::CAUTION;
use crate::cli::key_changes;
use crate::cli::progress::duration;
use crate::cli::wording;
use crate::cli::write_screen::{Product, Screen};
use crate::remedy::{Flag, Invocation};

/// `failure` is the code that the run ended with, if it failed.
pub fn render(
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
        return Screen { options: &options.write, took, product }.render(&report.write, failure);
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
