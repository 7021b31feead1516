//! `gguf verify`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anstyle::Style;
use clap::Args;
use gguf_toolkit::display::{Count, Escaped};
use gguf_toolkit::ops::{self, Check, CheckStatus, Depth, Verdict, VerifyOptions};
use gguf_toolkit::{Code, Finding};
use serde::Serialize;

use super::console::{BAD, CAUTION, Console, GOOD, LABEL};
use super::json::Findings;
use super::page::Page;
use super::progress::Progress;
use super::{Ending, json, signals};

const EXAMPLES: &str = "\
Examples:
  gguf verify UD-Q4_K_XL/                  Is the download whole?
  gguf verify models/*.gguf -q --quick     Headers and sizes; silent on a pass
  gguf verify X.gguf --against UD-Q4_K_XL/ Did another tool merge it right?
  gguf verify X.gguf --expect llama.block_count=32";

/// Check that models are whole, and say which files to download again
///
/// Checks the files, the tensor table, the blocks and shapes that the metadata declares, the data
/// (NaN, Inf, runs of zeros), and any published SHA-256 that can be found.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct VerifyArgs {
    /// Files, shards, raw parts or folders; each model is verified in turn
    ///
    /// Or an address: hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, or a URL.
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Read headers and sizes only
    #[arg(long)]
    quick: bool,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Require the same keys and tensors as this model, however it is split
    #[arg(long, value_name = "MODEL")]
    against: Option<PathBuf>,
    /// Require exactly N tensors
    #[arg(long, value_name = "N")]
    expect_tensors: Option<u64>,
    /// Require a key to have this value; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    expect: Vec<(String, String)>,
    /// Check against this list of SHA-256 checksums, or llama-gguf-hash manifest
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
    /// Fail unless every file has a published checksum
    #[arg(long)]
    require_checksums: bool,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

pub fn run(arguments: VerifyArgs, console: &Console) -> anyhow::Result<Ending> {
    let mut options = VerifyOptions::new(arguments.models);
    options.depth = if arguments.quick { Depth::Quick } else { Depth::Full };
    options.strict = arguments.strict;
    options.against = arguments.against;
    options.expect_tensors = arguments.expect_tensors;
    options.expect = arguments.expect;
    options.checksums = arguments.checksums;
    options.require_checksums = arguments.require_checksums;
    report(&options, console)
}

/// Verifies, and prints each verdict as it comes.
pub fn report(options: &VerifyOptions, console: &Console) -> anyhow::Result<Ending> {
    signals::stop_cleanly_on_signals()?;
    let progress = Progress::new(console, "verifying");
    let verdicts = match ops::verify(options, &progress) {
        Ok(verdicts) => verdicts,
        Err(error) => return Ok(console.fail(&error)),
    };
    let mut shown = 0;
    let show = |verdict: &Verdict| {
        if !console.json && (!console.quiet || verdict.failure().is_some()) {
            if shown > 0 {
                console.print("\n");
            }
            print_verdict(verdict, console);
            shown += 1;
        }
    };
    let verdicts: Vec<_> = verdicts.inspect(show).collect();
    // A warning fails a strict run as bad data, whatever its code would mean as an error.
    let status =
        |finding: &Finding| if finding.is_error() { finding.code.exit_status() } else { 1 };
    let failure =
        verdicts.iter().filter_map(Verdict::failure).rev().max_by_key(|finding| status(finding));
    console.json(|| {
        json::output(failure, VerifyJson { models: verdicts.iter().map(to_json).collect() })
    });
    Ok(Ending::Status(failure.map_or(0, status)))
}

#[derive(Serialize)]
struct VerifyJson<'a> {
    models: Vec<VerdictJson<'a>>,
}

#[derive(Serialize)]
struct VerdictJson<'a> {
    path: Cow<'a, str>,
    ok: bool,
    checks: Vec<CheckJson<'a>>,
    findings: Findings<'a>,
    download_again: Vec<Cow<'a, str>>,
}

#[derive(Serialize)]
struct CheckJson<'a> {
    name: &'static str,
    status: &'static str,
    detail: &'a str,
}

fn to_json(verdict: &Verdict) -> VerdictJson<'_> {
    let checks = verdict.checks.iter().map(|check| CheckJson {
        name: check.name,
        status: check.status.name(),
        detail: &check.detail,
    });
    VerdictJson {
        path: verdict.path.to_string_lossy(),
        ok: verdict.failure().is_none(),
        checks: checks.collect(),
        findings: Findings::of(None, &verdict.findings),
        download_again: verdict.download_again().into_iter().map(Path::to_string_lossy).collect(),
    }
}

const MARGIN: usize = 9;

/// The only remedy for these is to download the file again. The list at the end of the screen says
/// that, so their own hints are left out.
const ONLY_NEEDS_DOWNLOAD: [Code; 5] = [
    Code::Truncated,
    Code::TrailingBytes,
    Code::DownloadRestarted,
    Code::BadHeader,
    Code::LimitExceeded,
];

fn print_verdict(verdict: &Verdict, console: &Console) {
    let mut page = Page::new(console);
    let add = |page: &mut Page<'_>, style: Style, label: &str, text: &str, indent: usize| {
        page.styled(style, &format!("{label:<MARGIN$}"), text, MARGIN + indent);
    };
    let download_again = verdict.download_again();
    for (index, finding) in verdict.findings.iter().enumerate() {
        let (style, label) = match finding.code {
            _ if !finding.is_error() => (CAUTION, "warning"),
            Code::ShardMissing => (BAD, "MISSING"),
            Code::Truncated => (BAD, "SHORT"),
            _ => (BAD, "ERROR"),
        };
        add(&mut page, style, label, &finding.message, 0);
        for (position, detail) in finding.details.iter().enumerate() {
            if finding.detail_is_command(position) {
                page.unwrapped(MARGIN, detail);
            } else {
                add(&mut page, LABEL, "", detail, 0);
            }
        }
        let next_has_same_hint =
            verdict.findings.get(index + 1).is_some_and(|next| next.hint == finding.hint);
        let list_says_it = ONLY_NEEDS_DOWNLOAD.contains(&finding.code)
            && finding.file.as_deref().is_some_and(|file| download_again.contains(&file));
        if let Some(hint) = &finding.hint
            && !next_has_same_hint
            && !list_says_it
        {
            add(&mut page, LABEL, "", &format!("hint: {hint}"), 0);
        }
    }
    for Check { name, status, detail, .. } in verdict.checks.iter().filter(|_| !console.quiet) {
        let (style, label) = match status {
            CheckStatus::Ok => (GOOD, "ok"),
            CheckStatus::Warning => (CAUTION, "warned"),
            CheckStatus::Partial => (CAUTION, "partly"),
            CheckStatus::Failed => (BAD, "failed"),
            _ => (CAUTION, "skipped"),
        };
        add(&mut page, style, label, &format!("{name:<10} {detail}"), 11);
    }

    let (style, word) = if verdict.failure().is_none() { (GOOD, "PASS") } else { (BAD, "FAIL") };
    page.styled(
        style,
        word,
        &format!(" {}: {}", Escaped::path(&verdict.path), conclusion(verdict)),
        5,
    );
    if !download_again.is_empty() {
        let files = if download_again.len() == 1 {
            "this file".into()
        } else {
            format!("these {} files", download_again.len())
        };
        page.heading(
            "hint:",
            &format!(" download {files} again; delete a damaged one first, or it may be skipped"),
        );
        download_again.iter().for_each(|file| page.unwrapped(2, &Escaped::path(file).to_string()));
    }
}

/// What was found, and what was and was not checked.
fn conclusion(verdict: &Verdict) -> String {
    let errors = verdict.findings.iter().filter(|finding| finding.is_error()).count();
    let counts = [(errors, "error"), (verdict.findings.len() - errors, "warning")];
    let counts = counts
        .into_iter()
        .filter(|count| count.0 > 0)
        .map(|(count, noun)| Count::from(count).of(noun));
    let names = |statuses: &[CheckStatus]| -> Vec<String> {
        let checks = verdict.checks.iter().filter(|check| statuses.contains(&check.status));
        let name = |check: &Check| match check.name {
            "against" => "the comparison".into(),
            "expected" => "expectations".into(),
            other => other.into(),
        };
        checks.map(name).collect()
    };
    let parts = [
        ("", counts.collect()),
        ("checked ", names(&[CheckStatus::Ok, CheckStatus::Warning, CheckStatus::Failed])),
        ("partly checked ", names(&[CheckStatus::Partial])),
        ("not checked: ", names(&[CheckStatus::Skipped])),
    ];
    let phrase = |(start, words): (&str, Vec<String>)| match words.split_last()? {
        (only, []) => Some(format!("{start}{only}")),
        (last, others) => Some(format!("{start}{} and {last}", others.join(", "))),
    };
    parts.into_iter().filter_map(phrase).collect::<Vec<_>>().join("; ")
}
