//! The list of the files to download again, and the commands that repair them instead.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use crate::Code;
use crate::cli::page::Page;
use crate::display::{Count, Escaped};
use crate::ops::Verdict;

const MOST_FILES: usize = 20;

/// The files that are known to be missing or damaged. One that only fails its checksum is not among
/// them: it may have been edited, and its own hint says what to do.
pub fn files_of(verdict: &Verdict) -> BTreeSet<&Path> {
    let edited: HashSet<_> = verdict.possibly_edited().into_iter().collect();
    verdict.download_again().into_iter().filter(|file| !edited.contains(file)).collect()
}

pub fn show(page: &mut Page<'_>, verdicts: &[Verdict]) {
    show_files(page, verdicts);
    let commands: Vec<_> = verdicts.iter().filter_map(|v| v.repair_command.as_deref()).collect();
    if !commands.is_empty() {
        page.heading("hint:", " to fetch only the bytes that are missing or wrong:");
    }
    for command in commands.iter().take(MOST_FILES) {
        page.unwrapped(2, command);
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
        |file: &Path| verdicts.iter().find_map(|verdict| verdict.download_command(file));
    if files.iter().any(|file| !missing.contains(file) && command_for(file).is_none()) {
        text += &format!("; delete {damaged} first, or the downloader will not replace it");
    }
    page.heading("hint:", &text);
    for file in files.iter().take(MOST_FILES) {
        let line = command_for(file).map_or_else(|| Escaped::path(file).to_string(), Into::into);
        page.unwrapped(2, &line);
    }
    if files.len() > MOST_FILES {
        let more = Count::from(files.len() - MOST_FILES).of("more file");
        page.line(&format!("  not shown: {more}; --json lists all"));
    }
}
