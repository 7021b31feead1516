//! The screen for a single model: its findings, every check, and the verdict on the last line.

use super::downloads;
use super::findings::{self, MARGIN};
use super::json::check_name;
use crate::cli::console::{BAD, CAUTION, Console, GOOD};
use crate::cli::page::Page;
use crate::cli::wording;
use crate::display::Escaped;
use crate::ops::{Check, CheckStatus, Unchecked, Verdict};

const MOST_FINDINGS: usize = 30;
/// The width of the column of the checks' names.
const NAME_WIDTH: usize = 11;

pub fn show(console: &Console, verdict: &Verdict, unchecked: &[Unchecked]) {
    let mut page = Page::new(console);
    findings::show(&mut page, verdict, 0, MOST_FINDINGS);
    if !console.quiet {
        verdict.checks.iter().for_each(|check| show_check(&mut page, check));
        findings::show_unchecked(&mut page, unchecked);
    }
    downloads::show(&mut page, std::slice::from_ref(verdict));

    // Scripts look for PASS, so other warnings do not change the word.
    let (style, word) = if verdict.failure().is_some() {
        (BAD, "FAIL")
    } else if verdict.llama_cpp_would_refuse() {
        (CAUTION, "WARN")
    } else {
        (GOOD, "PASS")
    };
    let text = format!(" {}: {}", Escaped::path(verdict.label()), verdict.summary());
    page.styled(style, word, &text, word.len() + 1);
}

fn show_check(page: &mut Page<'_>, Check { kind, status, detail, .. }: &Check) {
    let (style, label, start) = match status {
        CheckStatus::Ok => (GOOD, "ok", ""),
        CheckStatus::Warning => (CAUTION, "warned", ""),
        CheckStatus::Partial => (CAUTION, "partly", ""),
        CheckStatus::Failed => (BAD, "failed", ""),
        CheckStatus::Skipped => (CAUTION, "skipped", "not checked: "),
    };
    let text = format!("{:<NAME_WIDTH$}{start}{}", check_name(*kind), wording::text(detail));
    page.styled(style, &format!("{label:<MARGIN$}"), &text, MARGIN + NAME_WIDTH);
}
