//! The screens of `verify`, for one model and for several.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::checks;
use crate::cli::console::Console;
use crate::cli::folded::{Folded, Limits};
use crate::cli::page::Page;
use crate::cli::styles::{BAD, CAUTION, GOOD, LABEL};
use crate::cli::wording::Wording;
use crate::cli::{unchecked, wording};
use crate::display::{Count, Escaped};
use crate::ops::{Check, CheckKind, CheckStatus, Unchecked, UncheckedReason, Verdict};
use crate::{Code, Finding};

const MOST_FINDINGS: usize = 30;
/// The most findings of one kind about one file, unless `-v` was given.
const MOST_ALIKE: usize = 4;
/// The width of the column of labels.
const MARGIN: usize = 9;

/// The screen for a single model: its findings, what was checked, and the verdict on the last line.
pub fn show_one(console: &Console, verdict: &Verdict, unchecked: &[Unchecked]) {
    let mut page = Page::new(console);
    show_findings(&mut page, verdict, 0, MOST_FINDINGS, &mut HashSet::new());
    if console.verbose {
        verdict.checks.iter().for_each(|check| checks::show(&mut page, 0, check));
    } else if !console.quiet {
        show_checks_briefly(&mut page, verdict);
    }
    if !console.quiet {
        unchecked::show(&mut page, unchecked, "checked");
    }
    show_downloads(&mut page, std::slice::from_ref(verdict));

    // Scripts look for PASS, so the word changes only for a warning that the model will not work.
    let (style, word) = if verdict.failure().is_some() {
        (BAD, "FAIL")
    } else if verdict.llama_cpp_would_refuse() || verdict.sign_of_bad_output().is_some() {
        (CAUTION, "WARN")
    } else {
        (GOOD, "PASS")
    };
    let text = format!(" {}: {}", Escaped::path(verdict.label()), outcome(verdict));
    page.styled(style, word, &text, word.len() + 1);
}

fn outcome(verdict: &Verdict) -> String {
    let fails_by_warning = verdict.failure().is_some_and(|finding| !finding.is_error());
    verdict.summary()
        + if fails_by_warning { "; with --strict, a warning is a failure" } else { "" }
}

/// What the user has asked for, and what was not checked, unless the verdict's own line says it.
fn show_checks_briefly(page: &mut Page<'_>, verdict: &Verdict) {
    let left = verdict.checks.iter().filter(|check| !verdict.is_in_summary(check));
    let is_answer = |check: &&Check| {
        let is_wanted = checks::is_asked_for(check.kind) || check.kind == CheckKind::Edits;
        is_wanted && matches!(check.status, CheckStatus::Ok | CheckStatus::Warning)
    };
    let mut parts = Vec::new();
    if verdict.findings.is_empty() {
        parts.extend(verdict.contents());
        parts.extend(verdict.acceptance());
    }
    // An error explains why checks were left out.
    let has_error = verdict.findings.iter().any(Finding::is_error);
    let needs_reason = |check: &Check| {
        let is_about_bytes = matches!(check.kind, CheckKind::Data | CheckKind::Checksums);
        !has_error && (is_about_bytes || is_notable(verdict, check))
    };
    parts.extend(checks::describe_gaps(left.clone(), needs_reason));
    page.lines(parts.into_iter().reduce(|line, part| line + "; " + &part));
    left.filter(is_answer).for_each(|check| checks::show(page, 0, check));
}

/// The most findings under one model.
const MOST_FINDINGS_IN_LIST: usize = 10;
/// One very long path must not push every other line to the right.
const WIDEST_PATH: usize = 48;
/// Where the paths start.
const INDENT: usize = 6;

/// The screen for several models: a line for each, with its findings under it, and a final count.
pub struct ModelList<'c> {
    console: &'c Console,
    path_width: usize,
    /// How many verdicts a run gives if it is not interrupted.
    planned: usize,
    given_hints: HashSet<Wording>,
}

impl<'c> ModelList<'c> {
    /// `None` if there is only one path, which gets the full screen.
    pub fn unless_single<'p>(
        console: &'c Console,
        paths: impl Iterator<Item = &'p Path>,
    ) -> Option<Self> {
        let widths: Vec<_> = paths.map(|path| Escaped::path(path).to_string().width()).collect();
        let path_width = widths.iter().copied().filter(|&width| width <= WIDEST_PATH).max();
        let path_width = path_width.unwrap_or(0);
        let (planned, given_hints) = (widths.len(), HashSet::new());
        (planned > 1).then_some(Self { console, path_width, planned, given_hints })
    }

    pub fn show(&mut self, verdict: &Verdict) {
        let (style, word) = match Grade::of(verdict) {
            Grade::Passed => (GOOD, "PASS"),
            Grade::Warned => (CAUTION, "WARN"),
            Grade::Failed => (BAD, "FAIL"),
        };
        let mut outcome = outcome(verdict);
        if let Some(contents) = verdict.contents().filter(|_| verdict.findings.is_empty()) {
            outcome = contents;
            for (check, words) in [
                (CheckKind::Checksums, ", checksums match"),
                (CheckKind::Against, ", its tensors match the other model"),
                (CheckKind::Expected, ", as expected"),
                (CheckKind::Companions, ", its companions fit"),
                (CheckKind::Runtime, ", nothing known against it"),
            ] {
                if verdict.status_of(check) == Some(CheckStatus::Ok) {
                    outcome += words;
                }
            }
            if !verdict.edits.is_empty() {
                outcome += ", edited";
            }
            if !verdict.renames.is_empty() {
                outcome += ", tensors renamed";
            }
        }
        let path = Escaped::path(verdict.label()).to_string();
        let padding = " ".repeat(self.path_width.saturating_sub(path.width()));
        let mut page = Page::new(self.console);
        page.styled(style, word, &format!("  {path}{padding}  {outcome}"), INDENT);
        show_findings(&mut page, verdict, INDENT, MOST_FINDINGS_IN_LIST, &mut self.given_hints);
        let notable = verdict.checks.iter().filter(|check| is_notable(verdict, check));
        if self.console.verbose {
            verdict.checks.iter().for_each(|check| checks::show(&mut page, INDENT, check));
        } else if let Some(gaps) =
            checks::describe_gaps(notable, |_| true).filter(|_| !self.console.quiet)
        {
            page.styled(Style::new(), &" ".repeat(INDENT), &gaps, INDENT);
        }
    }

    pub fn finish(&self, verdicts: &[Verdict], unchecked: &[Unchecked]) {
        let mut page = Page::new(self.console);
        show_downloads(&mut page, verdicts);
        if !self.console.quiet {
            unchecked::show(&mut page, unchecked, "checked");
            let models: Vec<_> = verdicts.iter().filter(|verdict| verdict.is_model()).collect();
            page.lines(checks::count_gaps(&models, is_notable).filter(|_| !self.console.verbose));
            page.line(&self.final_count(verdicts, unchecked));
        }
    }

    fn final_count(&self, verdicts: &[Verdict], unchecked: &[Unchecked]) -> String {
        let models: Vec<_> = verdicts.iter().filter(|verdict| verdict.is_model()).collect();
        let count = |grade| Count::from(models.iter().filter(|v| Grade::of(v) == grade).count());
        let mut line = format!(
            "{}: {} passed, {} with warnings, {} failed",
            Count::from(models.len()).of("model"),
            count(Grade::Passed),
            count(Grade::Warned),
            count(Grade::Failed),
        );
        if let refused @ 1.. = models.iter().filter(|v| v.llama_cpp_would_refuse()).count() {
            line += &format!("; llama.cpp would refuse {}", Count::from(refused));
        }
        if let Some(runtime) = models.iter().find_map(|verdict| verdict.runtime) {
            line += &match models.iter().filter(|verdict| verdict.runtime_would_refuse()).count() {
                0 => format!("; judged for {runtime}"),
                refused => format!("; {runtime} would refuse {}", Count::from(refused)),
            };
        }
        let has_passed = |verdict: &&Verdict| !verdict.is_model() && verdict.failure().is_none();
        let passed_files = verdicts.iter().filter(has_passed).count();
        if passed_files > 0 {
            line += &format!("; {} passed", Count::from(passed_files).of("other file"));
        }
        if let others @ 1.. = verdicts.len() - models.len() - passed_files {
            line += &format!("; {} failed", Count::from(others).of("other path"));
        }
        if let unreached @ 1.. = self.planned - verdicts.len() {
            line += &format!("; stopped before {}", Count::from(unreached).of("more model"));
        }
        let has_model = |item: &&Unchecked| {
            matches!(item.reason, UncheckedReason::Subfolder | UncheckedReason::Hidden)
        };
        if let folders @ 1.. = unchecked.iter().filter(has_model).count() {
            line += &format!("; not checked: {} with models", Count::from(folders).of("folder"));
        }
        line
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grade {
    Passed,
    Warned,
    Failed,
}

impl Grade {
    fn of(verdict: &Verdict) -> Self {
        if verdict.failure().is_some() {
            Self::Failed
        } else if verdict.findings.is_empty() {
            Self::Passed
        } else {
            Self::Warned
        }
    }
}

/// Whether a gap in this check matters enough to be named beside its model. The others are counted.
fn is_notable(verdict: &Verdict, check: &Check) -> bool {
    // The loader of a language model is skipped if llama.cpp does not know its architecture.
    let is_notable_loader = check.kind == CheckKind::Loader && verdict.is_language_model();
    checks::is_asked_for(check.kind) || is_notable_loader
}

/// The only remedy for these is to download the file again. The list at the end of the screen says
/// that, so their own hints are left out.
const ONLY_NEEDS_DOWNLOAD: [Code; 6] = [
    Code::ShardMissing,
    Code::Truncated,
    Code::TrailingBytes,
    Code::DownloadRestarted,
    Code::BadHeader,
    Code::LimitExceeded,
];

/// Shows up to `most` folded findings, with their labels at `indent`. A hint that is among
/// `earlier_hints` is not given again.
fn show_findings(
    page: &mut Page<'_>,
    verdict: &Verdict,
    indent: usize,
    most: usize,
    earlier_hints: &mut HashSet<Wording>,
) {
    let (margin, is_brief) = (indent + MARGIN, !page.is_verbose());
    let label = |label: &str| format!("{:indent$}{label:<MARGIN$}", "");
    let to_download = files_of(verdict);
    let limits =
        Limits { entries: most, alike: is_brief.then_some(MOST_ALIKE), counts_cases: is_brief };
    let folded = Folded::new(&verdict.findings, limits);
    for entry in &folded.entries {
        let (style, word) = label_of(entry.first);
        page.styled(style, &label(word), &entry.message, margin);
        entry.details.iter().for_each(|detail| page.wording(LABEL, &label(""), detail, margin));
        let list_says_it = ONLY_NEEDS_DOWNLOAD.contains(&entry.first.code)
            && entry.first.file.as_deref().is_some_and(|file| to_download.contains(file));
        let Some(hint) = entry.hint.as_ref().filter(|_| !list_says_it) else { continue };
        if earlier_hints.insert(hint.clone()) || !is_brief {
            page.wording(Style::new(), &(label("") + "hint: "), hint, margin);
        }
    }
    if let Some(line) = &folded.left_out {
        page.styled(LABEL, &label("..."), line, margin);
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

const MOST_FILES: usize = 20;

/// The files that are known to be missing or damaged. One that only fails its checksum is not among
/// them: it may have been edited, and its own hint says what to do.
fn files_of(verdict: &Verdict) -> BTreeSet<&Path> {
    let edited: HashSet<_> = verdict.possibly_edited().into_iter().collect();
    verdict.download_again().into_iter().filter(|file| !edited.contains(file)).collect()
}

/// The commands that repair the models, and then the files to download again instead.
fn show_downloads(page: &mut Page<'_>, verdicts: &[Verdict]) {
    let commands: Vec<_> = verdicts.iter().filter_map(|v| v.repair_command.as_ref()).collect();
    if !commands.is_empty() {
        page.heading("hint:", " to fetch only the bytes that are missing or wrong:");
    }
    for command in commands.iter().take(MOST_FILES) {
        page.unwrapped(2, &wording::command(command));
    }
    if let more @ 1.. = commands.len().saturating_sub(MOST_FILES) {
        page.line(&format!(
            "  not shown: {}; --json lists all",
            Count::from(more).of("more command")
        ));
    }
    show_files(page, verdicts, if commands.is_empty() { "" } else { " or" });
}

fn show_files(page: &mut Page<'_>, verdicts: &[Verdict], start: &str) {
    let with_code = |code: Code| -> HashSet<_> {
        let findings = verdicts.iter().flat_map(|verdict| &verdict.findings);
        findings.filter(|f| f.code == code).filter_map(|f| f.file.as_deref()).collect()
    };
    // The hint of an unfinished download says to resume it. A new one would waste what it has.
    let unfinished = with_code(Code::DownloadUnfinished);
    // A file that is no model at all has a hint for its cause, such as a web page or Git LFS.
    let no_models = with_code(Code::NotGguf);
    let command_for =
        |file: &Path| verdicts.iter().find_map(|verdict| verdict.download_commands.get(file));
    let has_own_advice = |file: &Path| {
        unfinished.contains(file) || no_models.contains(file) && command_for(file).is_none()
    };
    let files: BTreeSet<_> =
        verdicts.iter().flat_map(files_of).filter(|file| !has_own_advice(file)).collect();
    let (these, damaged) = match files.len() {
        0 => return,
        1 => ("this file".into(), "the damaged file"),
        count => (format!("these {} files", Count::from(count)), "each damaged file"),
    };
    let mut text = format!("{start} download {these} again");
    let missing = with_code(Code::ShardMissing);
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
