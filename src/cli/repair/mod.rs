//! `gguf repair` and `gguf update`.

mod screen;

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::console::{Console, Exit};
use super::json::{self, object};
use super::progress::Progress;
use super::{differences, key_changes, signals, wildcards};
use crate::display::path_text;
use crate::ops::{self, EditMethod, Outcome, RepairOptions, RepairReport, UpdateOptions};
use crate::{Error, Failure};
use screen::{RepairScreen, RepairVerb};

const REPAIR_EXAMPLES: &str = "\
Examples:
  gguf repair shards/                            If gguf has downloaded it
  gguf repair X/ --from hf://USER/REPO:Q4_K_M    Fetch what is missing or wrong
  gguf repair X/ --from hf://USER/REPO:Q8_0 -n   Only say what would be fetched
  gguf repair X.gguf --from /mnt/backup/X.gguf   Take it from another copy";

const UPDATE_EXAMPLES: &str = "\
Examples:
  gguf update shards/ -n                           Is my copy out of date?
  gguf update X.gguf --from hf://USER/REPO:Q4_K_M  Get the new version";

#[derive(Args)]
struct SharedArgs {
    /// A file, a shard or a folder
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// A Hub address, a URL, or a local copy of the model
    ///
    /// You can leave it out if gguf has downloaded the model. A repair then uses the commit that
    /// was downloaded, and an update uses the newest one.
    #[arg(long, value_name = "SOURCE")]
    from: Option<PathBuf>,
    /// Say what would be fetched, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Cancel an interrupted run, and delete its files
    #[arg(long)]
    abort: bool,
    /// Undo the last run, if it has kept the old bytes
    #[arg(long, conflicts_with_all = ["from", "abort", "checksums"])]
    undo: bool,

    /// A list with the SHA-256 checksums of the source's files, if the source gives none
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
}

/// Fetch only the missing or damaged bytes of a model
///
/// The model may be shards, raw parts, or a file that you have merged or split. If the source has
/// checksums, nothing is overwritten until the result matches them. A file that matches a checksum that
/// you have for it is never changed. Overwritten bytes are kept, except runs of zeros, and --undo restores them.
/// Changes that you made with `gguf edit` are kept. A model that gguf has downloaded needs no
/// --from, and neither does one in Hugging Face's cache.
/// After an interruption, run the same command again.
#[derive(Args)]
#[command(after_help = REPAIR_EXAMPLES)]
pub struct RepairArgs {
    #[command(flatten)]
    shared: SharedArgs,
    /// Repair only the tensors, and keep keys that differ from the source's
    #[arg(long)]
    keep_keys: bool,

    /// Do not keep the bytes that are overwritten: for a disk that has no room for them
    #[arg(long, conflicts_with = "undo")]
    no_undo: bool,
}

/// Get the publisher's new version, and fetch only what changed
///
/// Only the headers and the files that differ are fetched. The old model stays whole until the new
/// files have been verified. If the source has no checksums, the old files are kept, and --undo
/// restores them. Changes that you made with `gguf edit` are kept. After an interruption, run the
/// same command again.
#[derive(Args)]
#[command(after_help = UPDATE_EXAMPLES)]
pub struct UpdateArgs {
    #[command(flatten)]
    shared: SharedArgs,
    /// Replace the model even if the source looks like another model or quantization
    ///
    /// This also replaces a model whose tensors you have dropped or taken, and that change is then
    /// lost.
    #[arg(short, long)]
    force: bool,

    /// If only keys have changed, pad the header and leave the data in place
    ///
    /// This is much faster, but the file is then not byte for byte the publisher's. Without this flag,
    /// gguf pads a published file only if there is no room to write it again.
    #[arg(long)]
    pad: bool,

    /// Replace one shard at a time, on a full disk
    ///
    /// This needs room for only one more shard.
    ///
    /// Each old file is deleted when its successor matches the publisher's checksum. From then on the
    /// old version is gone, and the model cannot be loaded until the update has finished.
    #[arg(long, conflicts_with = "undo")]
    in_place: bool,
}

pub fn repair(arguments: RepairArgs, console: &Console) -> anyhow::Result<Exit> {
    let RepairArgs { shared, keep_keys, no_undo } = arguments;
    let SharedArgs { model, from: source, dry_run, abort, undo, checksums } = shared;
    let model = wildcards::expand(model);
    let options =
        RepairOptions { model, source, dry_run, abort, undo, no_undo, keep_keys, checksums };
    signals::stop_cleanly_on_signals()?;
    let result = ops::repair(&options, &Progress::new(console, "writing"));
    Ok(show(console, result, RepairVerb::Repair, dry_run, undo))
}

pub fn update(arguments: UpdateArgs, console: &Console) -> anyhow::Result<Exit> {
    let UpdateArgs { shared, force, pad, in_place } = arguments;
    let SharedArgs { model, from: source, dry_run, abort, undo, checksums } = shared;
    let model = wildcards::expand(model);
    let options =
        UpdateOptions { model, source, dry_run, abort, undo, pad, in_place, force, checksums };
    signals::stop_cleanly_on_signals()?;
    let result = ops::update(&options, &Progress::new(console, "writing"));
    Ok(show(console, result, RepairVerb::Update, dry_run, undo))
}

fn show(
    console: &Console,
    result: Result<RepairReport, Failure<RepairReport>>,
    verb: RepairVerb,
    dry_run: bool,
    is_undo: bool,
) -> Exit {
    console.conclude(result, |report, error| {
        let screen = RepairScreen { report, verb, dry_run, is_undo };
        console.report(|| to_json(&screen, error), || screen.show(console));
    })
}

fn to_json<'a>(
    &RepairScreen { report, dry_run, is_undo, .. }: &RepairScreen<'a>,
    error: Option<&'a Error>,
) -> impl Serialize {
    let fields = object! {
        model: report.model.as_deref().map(path_text),
        source: report.source.as_deref().map(path_text),
        commit: &report.commit,
        dry_run,
        aborted: report.outcome == Outcome::Undone && !is_undo,
        undone: report.outcome == Outcome::Undone && is_undo,
        resumed: report.resumed,
        up_to_date: report.outcome == Outcome::AlreadyThere,
        changed: json::paths(&report.changed),
        deleted: json::paths(&report.deleted),
        kept: json::paths(&report.kept),
        kept_bytes: report.kept_bytes,
        fetched_bytes: report.fetched_bytes,
        needed_bytes: report.needed_bytes,
        doubtful_bytes: report.doubtful_bytes,
        source_bytes: report.source_bytes,
        source_files: report.source_files,
        matched_files: report.matched_files,
        compared_files: report.compared_files,
        files: json::list(&report.files, |file| object! {
            path: path_text(&file.path),
            new: file.is_new,
            wrong_header: file.has_wrong_header,
            missing_bytes: file.missing_bytes,
            extra_bytes: file.extra_bytes,
            damaged_bytes: file.damaged_bytes,
            in_doubt: file.is_in_doubt,
            not_gguf: file.is_not_gguf,
            reused_bytes: file.reused_bytes,
            unfinished_download: file.unfinished_download.as_deref().map(path_text),
            fetched_bytes: file.fetched_bytes,
        }),
        #[serde(flatten)]
        differences: differences::to_json(&report.differences),
        kept_edits: key_changes::to_json(&report.kept_edits),
        method: report.method.map(EditMethod::name),
        renewed_lists: json::paths(&report.renewed_lists),
        findings: json::findings(error, &report.warnings),
    };
    json::output(error.map(Error::principal), fields)
}
