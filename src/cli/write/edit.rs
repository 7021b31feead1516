//! `gguf edit`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;

use super::args::{ChangeArgs, ReadArgs};
use super::screen::{Product, WriteScreen};
use super::{edit_all, json, outdated_lists, surgery};
use crate::cli::console::{Console, Exit};
use crate::cli::figures::duration;
use crate::cli::json::{findings, list, object, output, paths};
use crate::cli::page::Page;
use crate::cli::progress::Progress;
use crate::cli::{key_changes, signals, tensor_changes, unchecked, wildcards, wording};
use crate::display::{Count, Escaped, Size, path_text};
use crate::ops::{
    self, Change, EditAllReport, EditMethod, EditOptions, EditReport, Outcome, TensorChange,
    WriteOptions,
};
use crate::remedy::{Flag, Invocation};
use crate::{Code, Error};

const EXAMPLES: &str = "\
Examples:
  gguf edit X.gguf --chat-template fixed.jinja    Replace the chat template
  gguf edit X.gguf --set general.name=Mine -n     Only show the change
  gguf edit X.gguf --drop-blocks 24-27 -o Y.gguf  Remove four blocks
  gguf edit X.gguf --undo                         Restore the original bytes
  gguf edit X.gguf --token eos='<|im_end|>'       Choose the end token by text
  gguf edit X.gguf --remove 'general.dataset.*'   Remove several keys
  gguf edit X.gguf --rename 'gptoss.*=gpt-oss.*'  Rename keys or tensors
  gguf edit X.gguf --take mtp --from Z/ -o Y.gguf Add the MTP head of Z
  gguf edit -r . --chat-template fixed.jinja      Every model below this folder
  gguf edit -r . --finalize                       Get ready to upload";

/// Change keys such as the chat template; drop or add tensors
///
/// On ext4, XFS and btrfs, only the header is written. On other file systems, a header that no
/// longer fits makes gguf write the file again. The original headers are kept beside the model's
/// first file, in FILE.undo. Several models are all checked before any is changed. After an
/// interruption, run the same command again.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct EditArgs {
    /// Files, shards or folders
    ///
    /// With -o, give one model, which may be an address.
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// Also take the models in all subfolders, except hidden ones
    #[arg(short, long)]
    recursive: bool,
    /// Write an edited copy, and keep the model
    ///
    /// A set of shards needs a folder.
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Drop or take tensors in the model's own files, for a disk with no room for a copy
    ///
    /// This needs about 0.6 GB free on most disks, and room for the tensors that are taken. Only the
    /// shards that change are written. Until the edit is complete, --abort restores the model. After
    /// that, it cannot be undone.
    #[arg(long)]
    in_place: bool,
    /// Only show what would change
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Restore the bytes from before the first edit
    #[arg(long)]
    undo: bool,
    /// Make the edits final: check the data, renew the checksum lists, and remove FILE.undo
    ///
    /// Use this before you upload the folder. It works alone, or together with changes. Afterwards,
    /// the edits cannot be undone.
    #[arg(long, alias = "finalise")]
    finalize: bool,
    /// Undo only an edit that was interrupted, and keep the earlier ones
    #[arg(long)]
    abort: bool,
    /// Finish an interrupted run, with the changes that it began with
    #[arg(long)]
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
    options.recursive = arguments.recursive;
    options.undo = arguments.undo;
    options.finalize = arguments.finalize;
    options.no_padding = arguments.no_padding;
    options.write = WriteOptions {
        dry_run: arguments.dry_run,
        abort: arguments.abort,
        resume: arguments.resume,
        write_checksum: arguments.write_checksum,
        force: arguments.force,
        no_verify: arguments.no_verify,
        in_place: arguments.in_place,
        allow_unloadable: arguments.changes.allow_unloadable,
        changes: arguments.changes.into_changes(),
        ..arguments.read.into_options()
    };

    signals::stop_cleanly_on_signals()?;
    let started = Instant::now();
    let result = ops::edit_all(&options, &Progress::new(console, "writing"));
    let mut last_line = None;
    let ending = console.conclude(result, |all, error| {
        let took = started.elapsed();
        if all.is_one_model {
            show_one(console, all, error, &options, took);
        } else {
            let screen =
                || edit_all::show(&mut Page::new(console), all, error.is_some(), &options, took);
            console.report(|| to_json_of_all(all, error, &options), screen);
            last_line = error.map(|_| edit_all::state_after_failure(all));
        }
        if !console.quiet {
            unchecked::show(&mut Page::on_stderr(console), &all.unchecked, "edited");
        }
    });
    if let Some(line) = last_line.filter(|_| !console.quiet) {
        console.eprint(&format!("{line}\n"));
    }
    Ok(ending)
}

fn show_one(
    console: &Console,
    all: &EditAllReport,
    error: Option<&Error>,
    options: &EditOptions,
    took: Duration,
) {
    let nothing = EditReport::default();
    let report = all.models.first().map_or(&nothing, |model| &model.report);
    let object = || {
        let other_own_files = paths(&all.other_own_files);
        to_json(report, error, options, object! { other_own_files })
    };
    console.report(object, || {
        let mut page = Page::new(console);
        show(&mut page, report, error.map(Error::code), options, took);
        if options.finalize && !(error.is_some() && options.write.dry_run) {
            edit_all::show_finalizing(&mut page, all, error.is_some(), options);
        }
    });
}

fn to_json<'a>(
    report: &'a EditReport,
    error: Option<&'a Error>,
    options: &EditOptions,
    more: impl Serialize,
) -> impl Serialize {
    let own = object! {
        changed: paths(&report.changed),
        written_bytes: report.written_bytes,
        method: report.method.map(EditMethod::name),
        undo_file: report.undo_file.as_deref().map(path_text),
        renewed_lists: paths(&report.renewed_lists),
        outdated_lists: paths(&report.outdated_lists),
        removed_files: paths(&report.removed_files),
        withdrawn_records: paths(&report.withdrawn_records),
        #[serde(flatten)]
        more,
    };
    let write = WriteOptions { in_place: options.output.is_none(), ..options.write.clone() };
    json::report(&report.write, error, &write, own)
}

fn to_json_of_all<'a>(
    all: &'a EditAllReport,
    error: Option<&'a Error>,
    options: &'a EditOptions,
) -> impl Serialize {
    let of_all = |field: fn(&EditReport) -> &Vec<PathBuf>| {
        let mut seen = HashSet::new();
        let paths = all.models.iter().flat_map(|model| field(&model.report));
        Vec::from_iter(paths.filter(|path| seen.insert(*path)).map(|path| path_text(path)))
    };
    let fields = object! {
        changed: of_all(|report| &report.changed),
        written_bytes: all.models.iter().map(|model| model.report.written_bytes).sum::<u64>(),
        renewed_lists: of_all(|report| &report.renewed_lists),
        outdated_lists: of_all(|report| &report.outdated_lists),
        removed_files: of_all(|report| &report.removed_files),
        other_own_files: paths(&all.other_own_files),
        dry_run: options.write.dry_run,
        models: list(&all.models, move |model| {
            let (path, passed_over) = (path_text(&model.path), model.report.is_passed_over);
            to_json(&model.report, model.error.as_ref(), options, object! { path, passed_over })
        }),
        not_checked: unchecked::to_json(&all.unchecked),
        findings: findings(error, &all.warnings),
    };
    output(error.map(Error::principal), fields)
}

/// `failure` is the code that the run ended with, if it failed.
fn show(
    page: &mut Page<'_>,
    report: &EditReport,
    failure: Option<Code>,
    options: &EditOptions,
    took: Duration,
) {
    let is_surgery = report.write.tensors.iter().any(TensorChange::moves_data);
    if is_surgery && failure.is_some() && !options.write.dry_run {
        return;
    } else if is_surgery && let Some(result) = surgery::result(&report.write, took) {
        return surgery::show(page, report, options, &result);
    }
    if options.output.is_some() || is_surgery {
        let product = match report.write.outputs.len() {
            0 | 1 => Product::OneFile { keeps_split_keys: true },
            _ => Product::Shards,
        };
        return WriteScreen { options: &options.write, took, product }.show(
            page,
            &report.write,
            failure,
        );
    }
    // A user may want to see the values while a server still has the model open.
    let is_unfinished = report.write.outcome == Outcome::Unfinished;
    if !is_unfinished || options.write.dry_run {
        page.lines(tensor_changes::lines(&report.write.tensors, options.write.dry_run));
        page.lines(key_changes::lines(&report.write.changes));
    }
    if is_unfinished {
        return;
    }
    if report.write.outcome == Outcome::Undone && !options.write.abort && report.method.is_some() {
        page.line(&what_was_written(report, took));
    }
    page.lines(result(report, options, took));
    if options.finalize && failure.is_none() {
        return;
    }
    for list in report.renewed_lists.iter().filter(|_| !options.finalize) {
        let is_set = report.write.model.as_ref().is_some_and(|model| model.files.len() > 1);
        let what =
            if is_set { "the SHA-256 of the edited shards" } else { "the SHA-256 of this file" };
        page.line(&format!("{} now has {what}", Escaped::path(list)));
    }
    outdated_lists::show(page, report);
    if let Some(file) = report.file.as_deref().filter(|_| report.undo_file.is_some()) {
        let undo = Invocation::new("edit", [file]).flag(Flag::Undo);
        page.command("to undo: ", &wording::invocation(&undo));
    }
}

fn result(report: &EditReport, options: &EditOptions, took: Duration) -> Option<String> {
    let first = report.file.as_ref()?;
    let file = Escaped::path(first);
    let is_about_set = report.write.model.as_ref().is_some_and(|model| model.files.len() > 1)
        && (!report.write.tensors.is_empty() || report.changed.iter().any(|path| path != first));
    let original = if is_about_set {
        "the set has its original headers again".into()
    } else {
        format!("{file} has its original header again")
    };
    let is_rename = |change: &Change| matches!(change, Change::Rename { .. });
    let only_renews = options.write.changes.is_empty() && !options.no_padding;
    Some(match report.write.outcome {
        Outcome::Written => what_was_written(report, took),
        Outcome::Undone if options.write.abort => {
            format!("the unfinished edit of {file} was undone")
        }
        Outcome::Undone => original,
        Outcome::NothingToUndo if options.write.abort => {
            format!("{file} has no unfinished edit to undo; --undo takes back a finished one")
        }
        Outcome::NothingToUndo if report.unused_undo_file.is_some() => format!(
            "nothing to undo: {file} has its original header already, as after a new download. You can delete {file}.undo"
        ),
        Outcome::AlreadyThere if options.write.resume => {
            format!("{file} has no unfinished edit to finish")
        }
        Outcome::NothingToUndo => {
            format!(
                "nothing to undo: there is no {file}.undo. If you renamed the model after an edit, rename its .undo file too"
            )
        }
        Outcome::AlreadyThere if only_renews && (options.finalize || !options.write.dry_run) => {
            return None;
        }
        Outcome::AlreadyThere if only_renews => {
            format!("dry run: nothing was changed, and {file} was not read")
        }
        Outcome::AlreadyThere if options.write.changes.is_empty() => {
            format!("nothing to change: {file} has no padding key")
        }
        Outcome::AlreadyThere if options.write.changes == [Change::FixTemplate] => {
            format!("nothing to change: {file} has no fault that --fix-template corrects")
        }
        Outcome::AlreadyThere if options.write.changes.iter().any(is_rename) => {
            format!("nothing to change: {file} has the new names already")
        }
        Outcome::AlreadyThere => format!("nothing to change: {file} has these values already"),
        _ if is_about_set => match report.method {
            Some(method) if method.moves_data() => {
                "dry run: the set was not changed; whole shards would be written again".into()
            }
            Some(_) => "dry run: the set was not changed; no tensor data would be moved".into(),
            None => "dry run: the set was not changed".into(),
        },
        _ => match report.method {
            Some(method) if method.moves_data() => {
                format!("dry run: {file} was not changed; all of it would be written again")
            }
            Some(_) => format!("dry run: {file} was not changed; no tensor data would be moved"),
            None => format!("dry run: {file} was not changed"),
        },
    })
}

fn what_was_written(report: &EditReport, took: Duration) -> String {
    let file = match &report.changed[..] {
        [only] => Escaped::path(only).to_string(),
        several => Count::from(several.len()).of("shard").to_string(),
    };
    let data = match report.method {
        Some(EditMethod::Copy) => "the tensor data was copied, and the copy was verified",
        Some(EditMethod::Move) => "the tensor data was moved, and verified in its new place",
        _ => "no tensor data was moved",
    };
    format!("wrote {} of {file} in {}; {data}", Size(report.written_bytes), duration(took))
}
