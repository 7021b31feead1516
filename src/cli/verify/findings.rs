//! What both screens of `verify` show: the findings, and what was left out.

use anstyle::Style;

use super::downloads;
use crate::cli::console::{BAD, CAUTION, LABEL};
use crate::cli::folded::Folded;
use crate::cli::page::Page;
use crate::cli::unchecked;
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
    let to_download = downloads::files_of(verdict);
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
