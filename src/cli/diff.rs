//! `gguf diff`.

use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use serde::Serialize;

use super::console::{Console, Exit};
use super::json::{self, object};
use super::page::Page;
use super::progress::Progress;
use super::{differences, wildcards};
use crate::display::{Count, Escaped};
use crate::ops::{self, ChecksumVerdict, DiffOptions, DiffReport, NameFilter};
use crate::{Code, Error, Finding};

const EXAMPLES: &str = "\
Examples:
  gguf diff X.gguf hf://USER/REPO:Q4_K_M    What has the publisher changed?
  gguf diff F16.gguf Q4.gguf --data         How much did the quantization lose?
  gguf diff A.gguf B.gguf --tensors --data  Are the weights the same?
  gguf diff A.gguf B.gguf --match blk.7.    Only the tensors of one block

Exit status: 0 if they are the same, 1 if they differ or one is incomplete";

/// Show what differs between two models
///
/// Without --data, only the headers are read. It does not matter how each model is sharded, or in
/// which order it has its keys and tensors.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DiffArgs {
    /// A file, a shard, a folder or an address
    a: PathBuf,
    /// The second model
    b: PathBuf,
    /// Compare the values of the tensors too
    ///
    /// This says how far the values of B are from those of A.
    #[arg(long)]
    data: bool,
    /// Compare only the tensors, and ignore the keys
    #[arg(long, alias = "tensors-only")]
    tensors: bool,
    /// Only keys and tensors with this in the name
    ///
    /// A pattern with wildcards must cover the whole name. Letter case counts. This flag may be
    /// repeated.
    #[arg(long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
}

pub fn run(arguments: DiffArgs, console: &Console) -> anyhow::Result<Exit> {
    let [a, b] = [arguments.a, arguments.b].map(wildcards::expand_to_one);
    let filter = NameFilter::new(&arguments.patterns);
    let options =
        DiffOptions { a, b, data: arguments.data, tensors_only: arguments.tensors, filter };
    let report = ops::diff(&options, &Progress::new(console, "comparing"))?;
    // A slip in a pattern must not pass for two equal models.
    if !arguments.patterns.is_empty() && report.key_count + report.tensor_count == 0 {
        let what = if options.tensors_only { "tensor" } else { "key or tensor" };
        let mut message = format!("no {what} has a name that matches");
        if arguments.patterns.iter().any(|pattern| NameFilter::has_wildcards(pattern)) {
            message += "; a pattern with wildcards must cover the whole name";
        }
        bail!(Error::from(Finding::error(Code::Usage, message)));
    }
    let [a, b] = [0, 1].map(|side| Escaped::path(&report.models[side]));
    let failure = (!report.is_same())
        .then(|| Finding::error(Code::ModelsDiffer, format!("{a} and {b} differ")));
    console.warnings(&report.warnings);
    console.report(
        || json::output(failure.as_ref(), to_json(&report)),
        || show(&mut Page::new(console), &report, &options),
    );
    Ok(Exit::from_code(failure.map(|failure| failure.code)))
}

fn to_json(report: &DiffReport) -> impl Serialize {
    object! {
        models: json::paths(&report.models),
        byte_orders: report.encodings.map(json::byte_order),
        data_compared: report.data_compared,
        checksums: report.checksums.map(|verdict| match verdict {
            ChecksumVerdict::Same => "same",
            ChecksumVerdict::DataDiffers(_) => "different",
            ChecksumVerdict::Inconclusive(_) => "inconclusive",
        }),
        key_count: report.key_count,
        tensor_count: report.tensor_count,
        #[serde(flatten)]
        differences: differences::to_json(&report.differences),
        findings: json::findings(None, &report.warnings),
    }
}

fn show(page: &mut Page<'_>, report: &DiffReport, options: &DiffOptions) {
    let [a, b] = report.encodings;
    if a != b && (!options.tensors_only || a.endian() != b.endian()) {
        page.heading("format", &format!(": {a} -> {b}"));
    }
    differences::show(page, &report.differences, Some(report.tensor_count));
    let (keys, tensors) =
        (Count(report.key_count).of("key"), Count(report.tensor_count).of("tensor"));
    let scope = if options.filter.accepts_all() { "" } else { " that match" };
    let all = if options.tensors_only { tensors.clone() } else { format!("{keys} and {tensors}") };
    match (report.differences.is_empty(), report.data_compared) {
        (true, true) => page.line(&format!("No difference in the {all}{scope}, or in their data.")),
        (true, false) => page.line(&format!("No difference in the headers: {all}{scope}.")),
        (false, true) if report.differences.tensors.is_empty() => {
            page.line(&format!("The data of the {tensors}{scope} is the same."))
        }
        (false, _) => {}
    }
    let files = |count: usize| Count::from(count).of("file");
    match report.checksums {
        Some(ChecksumVerdict::Same) => page.line("The same checksums are recorded for both. The files were not checked against them."),
        Some(ChecksumVerdict::DataDiffers(count)) => {
            page.line(&format!("The data differs: the checksum is not the same in {} with the same header.", files(count)));
        }
        Some(ChecksumVerdict::Inconclusive(0)) => page.line("The checksums differ, but so do the headers, so they do not show whether the data does."),
        Some(ChecksumVerdict::Inconclusive(same)) => {
            page.line(&format!("The checksum is the same in {}. For the others, the checksums do not show whether the data differs.", files(same)));
        }
        None => {}
    }
    if options.tensors_only {
        page.line("The keys were not compared.");
    }
    if !report.data_compared {
        page.line("The weights were not compared; --data does that.");
    }
}
