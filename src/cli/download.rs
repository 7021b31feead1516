//! `gguf download`.

use std::path::{Path, PathBuf};

use anyhow::bail;
use clap::Args;
use serde::Serialize;

use super::console::{Console, Exit};
use super::figures::and_more;
use super::json::{self, object};
use super::page::Page;
use super::progress::Progress;
use super::{signals, wording};
use crate::display::{Count, Escaped, Size, path_text};
use crate::ops::{self, DownloadOptions, DownloadReport, DownloadedFile, Outcome};
use crate::remedy::ShellCommand;
use crate::{Code, Error, Finding};

const MOST_FILES: usize = 50;

const EXAMPLES: &str = "\
Examples:
  gguf download hf://USER/REPO:Q4_K_M            Into the current folder
  gguf download hf://USER/REPO:Q4_K_M -o models  Into another folder
  gguf download hf://USER/REPO:Q4_K_M -n         How large is it? Will it fit?";

/// Download a model, and check every byte of it
///
/// The files are the publisher's, under their paths in the repository. A file gets its name only when
/// it matches its SHA-256. Nothing is fetched that this machine has already: in the folder, in an
/// unfinished download of another program, in Hugging Face's cache or in Ollama's store. A file with
/// other bytes is never overwritten. After an interruption, run the same command again.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DownloadArgs {
    /// hf://USER/REPO:QUANT, hf://USER/REPO/PATH, a URL or ollama://NAME
    #[arg(value_name = "SOURCE")]
    source: PathBuf,
    /// The folder to download into [default: .]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Only say what would be fetched, and whether it fits
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Cancel an interrupted download, and delete its files
    #[arg(long)]
    abort: bool,
    /// Leave out the projector for images or sound
    #[arg(long, alias = "no-mmproj")]
    no_projector: bool,
    /// A list with the SHA-256 checksums of the source's files, if the source gives none
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
}

pub fn run(arguments: DownloadArgs, console: &Console) -> anyhow::Result<Exit> {
    let DownloadArgs { source, output: folder, dry_run, abort, no_projector, checksums } =
        arguments;
    if let Some(folder) = folder.as_deref().filter(|folder| is_meant_as_file(folder)) {
        let problem =
            Finding::about(folder, Code::Usage, "is named like a file, but -o takes a folder");
        let hint = "to choose the name of the file, use `gguf merge` with the same arguments; if you \
                    mean a folder, end its name with /";
        bail!(Error::from(problem.hint(hint)));
    }
    let options = DownloadOptions { source, folder, dry_run, abort, no_projector, checksums };
    signals::stop_cleanly_on_signals()?;
    let result = ops::download(&options, &Progress::new(console, "copying"));
    Ok(console.conclude(result, |report, error| {
        console
            .report(|| to_json(report, dry_run, error), || show(&mut Page::new(console), report));
    }))
}

fn is_meant_as_file(path: &Path) -> bool {
    path_text(path).to_lowercase().ends_with(".gguf") && !path.is_dir()
}

fn to_json<'a>(
    report: &'a DownloadReport,
    dry_run: bool,
    error: Option<&'a Error>,
) -> impl Serialize {
    let fields = object! {
        source: path_text(&report.source),
        commit: &report.commit,
        dry_run,
        aborted: report.outcome == Outcome::Undone,
        resumed: report.resumed,
        up_to_date: report.outcome == Outcome::AlreadyThere,
        changed: json::paths(&report.changed),
        fetched_bytes: report.fetched_bytes,
        needed_bytes: report.files.iter().map(|file| file.needed_bytes).sum::<u64>(),
        source_bytes: report.files.iter().map(|file| file.bytes).sum::<u64>(),
        files: json::list(&report.files, |file| object! {
            path: path_text(&file.path),
            bytes: file.bytes,
            sha256: file.sha256.map(hex::encode),
            companion: file.is_companion,
            was_complete: file.was_complete,
            needed_bytes: file.needed_bytes,
            stored_copy: file.stored_copy.as_deref().map(path_text),
            unfinished_download: file.unfinished_download.as_deref().map(path_text),
        }),
        findings: json::findings(error, &report.warnings),
    };
    json::output(error.map(Error::principal), fields)
}

fn show(page: &mut Page<'_>, report: &DownloadReport) {
    match report.outcome {
        Outcome::Undone => {
            page.line("the download was cancelled, and its unfinished files were deleted")
        }
        Outcome::WouldUndo => {
            page.line("dry run: the files of the unfinished download would be deleted")
        }
        Outcome::NothingToUndo => page.line(
            "nothing to abort: there is no unfinished download of that model here. If you used -o, give it again",
        ),
        Outcome::WouldWrite => show_plan(page, report),
        Outcome::Written | Outcome::AlreadyThere => show_result(page, report),
        _ => {}
    }
}

fn show_plan(page: &mut Page<'_>, report: &DownloadReport) {
    for file in report.files.iter().take(MOST_FILES) {
        let state = if file.was_complete {
            "is here already".into()
        } else if file.stored_copy.is_some() {
            format!("{} to copy from a cache on this machine", Size(file.bytes))
        } else {
            format!("{} to fetch", Size(file.needed_bytes))
        };
        page.line(&format!("{}: {state}", Escaped::path(&file.path)));
    }
    if let Some(more) = and_more(report.files.len(), MOST_FILES, "file") {
        page.line(&format!("{more}; --json lists them all"));
    }
    let sum = |of: fn(&DownloadedFile) -> u64| Size(report.files.iter().map(of).sum());
    let (needed, whole) = (sum(|file| file.needed_bytes), sum(|file| file.bytes));
    page.line(&format!(
        "dry run: the download would fetch {needed} of {whole}, and there is room."
    ));
}

fn show_result(page: &mut Page<'_>, report: &DownloadReport) {
    let (companions, files): (Vec<_>, Vec<_>) =
        report.files.iter().partition(|file| file.is_companion);
    let (first, whole) = (&*files[0].path, Size(files.iter().map(|file| file.bytes).sum()));
    let state = if report.outcome == Outcome::AlreadyThere {
        "was complete already"
    } else {
        "is complete"
    };
    let what = match (files.len(), first.parent().filter(|folder| *folder != Path::new(""))) {
        (1, _) => format!("{} {state}: {whole}", Escaped::path(first)),
        (count, folder) => {
            let place = folder
                .map_or("the model".into(), |it| format!("the model in {}", Escaped::path(it)));
            format!("{place} {state}: {}, {whole}", Count::from(count).of("file"))
        }
    };
    page.line(&format!("{what}. {}", evidence(&report.files)));
    for file in &companions {
        page.line(&format!("{} belongs to it: {}", Escaped::path(&file.path), Size(file.bytes)));
    }
    let copied: u64 =
        report.files.iter().filter(|f| f.stored_copy.is_some()).map(|f| f.bytes).sum();
    if copied > 0 {
        page.line(&format!(
            "{} was copied from the cache of Hugging Face or Ollama, so it is now on this machine twice",
            Size(copied)
        ));
    }
    let leftovers = report.files.iter().filter_map(|file| file.unfinished_download.clone());
    let leftovers = Vec::from_iter(leftovers.filter(|path| path.exists()));
    if !leftovers.is_empty() {
        page.line(
            "gguf has copied another program's unfinished download, which is no longer needed",
        );
        let command = wording::command(&ShellCommand::Delete(leftovers));
        page.command("to free that space: ", &command);
    }
}

fn evidence(files: &[DownloadedFile]) -> &'static str {
    let unchecked = files.iter().filter(|file| file.sha256.is_none()).count();
    match (unchecked, files.len()) {
        (0, 1) => "It matches the published SHA-256.",
        (0, _) => "All files match the published SHA-256.",
        (unchecked, all) if unchecked < all => {
            "Only some of the files have a SHA-256, and those match it."
        }
        _ => "There is no SHA-256, so gguf only scanned the data for gaps and NaNs.",
    }
}
