//! What both screens of `verify` show: the findings, what was left out, and what to download again.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anstyle::Style;

use crate::cli::console::{BAD, CAUTION, LABEL};
use crate::cli::folded::Folded;
use crate::cli::page::Page;
use crate::cli::{unchecked, wording};
use crate::display::{Count, Escaped};
use crate::ops::{Unchecked, Verdict};
use crate::{Code, Finding};

/// The width of the column of labels.
pub const MARGIN: usize = 9;

/// The only remedy for these is to download the file again. The list at the end of the screen says
/// that, so their own hints are left out.
const ONLY_NEEDS_DOWNLOAD: [Code; 5] = [
    Code::Truncated,
    Code::TrailingBytes,
    Code::DownloadRestarted,
    Code::BadHeader,
    Code::LimitExceeded,
];

/// Shows up to `most` folded findings, with their labels at `indent`.
pub fn show(page: &mut Page<'_>, verdict: &Verdict, indent: usize, most: usize) {
    let margin = indent + MARGIN;
    let add = |page: &mut Page<'_>, style: Style, label: &str, text: &str| {
        page.styled(style, &format!("{:indent$}{label:<MARGIN$}", ""), text, margin);
    };
    let to_download = files_of(verdict);
    let folded = Folded::new(&verdict.findings, most);
    for entry in &folded.entries {
        let (style, label) = label_of(entry.first);
        add(page, style, label, &entry.message);
        let list_says_it = ONLY_NEEDS_DOWNLOAD.contains(&entry.first.code)
            && entry.first.file.as_deref().is_some_and(|file| to_download.contains(file));
        let hint = entry.hint.iter().filter(|_| !list_says_it).map(|hint| ("hint: ", hint));
        for (start, line) in entry.details.iter().map(|detail| ("", detail)).chain(hint) {
            let text = format!("{start}{}", line.text);
            if line.ends_in_command {
                page.unwrapped(margin, &text);
            } else {
                add(page, LABEL, "", &text);
            }
        }
    }
    if let Some(line) = &folded.left_out {
        add(page, LABEL, "...", line);
    }
}

fn label_of(finding: &Finding) -> (Style, &'static str) {
    match finding.code {
        _ if !finding.is_error() => (CAUTION, "warning"),
        Code::ShardMissing => (BAD, "MISSING"),
        Code::Truncated => (BAD, "SHORT"),
        _ => (BAD, "ERROR"),
    }
}

pub fn show_unchecked(page: &mut Page<'_>, unchecked: &[Unchecked]) {
    for line in unchecked::lines(unchecked, "checked") {
        page.styled(CAUTION, "note:", &format!(" {line}"), 6);
    }
}

const MOST_FILES: usize = 20;

/// The files that are known to be missing or damaged. One that only fails its checksum is not among
/// them: it may have been edited, and its own hint says what to do.
fn files_of(verdict: &Verdict) -> BTreeSet<&Path> {
    let edited: HashSet<_> = verdict.possibly_edited().into_iter().collect();
    verdict.download_again().into_iter().filter(|file| !edited.contains(file)).collect()
}

/// The files to download again, and the commands that repair them instead.
pub fn show_downloads(page: &mut Page<'_>, verdicts: &[Verdict]) {
    show_files(page, verdicts);
    let commands: Vec<_> = verdicts.iter().filter_map(|v| v.repair_command.as_ref()).collect();
    if !commands.is_empty() {
        page.heading("hint:", " to fetch only the bytes that are missing or wrong:");
    }
    for command in commands.iter().take(MOST_FILES) {
        page.unwrapped(2, &wording::command(command));
    }
}

fn show_files(page: &mut Page<'_>, verdicts: &[Verdict]) {
    let with_code = |code: Code| -> HashSet<_> {
        let findings = verdicts.iter().flat_map(|verdict| &verdict.findings);
        findings.filter(|f| f.code == code).filter_map(|f| f.file.as_deref()).collect()
    };
    // The hint of an unfinished download says to resume it. A new one would waste what it has.
    let unfinished = with_code(Code::DownloadUnfinished);
    let files: BTreeSet<_> =
        verdicts.iter().flat_map(files_of).filter(|file| !unfinished.contains(file)).collect();
    let (these, damaged) = match files.len() {
        0 => return,
        1 => ("this file".into(), "the damaged file"),
        count => (format!("these {} files", Count::from(count)), "each damaged file"),
    };
    let mut text = format!(" download {these} again");
    let missing = with_code(Code::ShardMissing);
    let command_for =
        |file: &Path| verdicts.iter().find_map(|verdict| verdict.download_commands.get(file));
    if files.iter().any(|file| !missing.contains(file) && command_for(file).is_none()) {
        text += &format!("; delete {damaged} first, or the downloader will not replace it");
    }
    page.heading("hint:", &text);
    for file in files.iter().take(MOST_FILES) {
        let line =
            command_for(file).map_or_else(|| Escaped::path(file).to_string(), wording::command);
        page.unwrapped(2, &line);
    }
    if files.len() > MOST_FILES {
        let more = Count::from(files.len() - MOST_FILES).of("more file");
        page.line(&format!("  not shown: {more}; --json lists all"));
    }
}
