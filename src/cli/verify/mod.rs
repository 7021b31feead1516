//! `gguf verify`.

mod downloads;
mod findings;
mod json;
mod one_model;
mod several_models;

use std::path::PathBuf;

use clap::Args;
use several_models::ModelList;

use super::console::Console;
use super::progress::Progress;
use super::{Ending, signals, wildcards};
use crate::Finding;
use crate::ops::{self, Depth, Verdict, VerifyOptions};

const EXAMPLES: &str = "\
Examples:
  gguf verify UD-Q4_K_XL/                   Is the download complete?
  gguf verify --quick hf://USER/REPO:Q8_0   Would llama.cpp load it? Ask before you download
  gguf verify -r models/                    Check every model below this folder
  gguf verify models/*.gguf -q --quick      Read only the headers; print only failures
  gguf verify X.gguf --against UD-Q4_K_XL/  Did another tool merge it correctly?
  gguf verify X.gguf --expect general.file_type=Q4_K_M";

/// Check that models are complete and undamaged, and say what to do if not
///
/// It checks the files, the tensor table, the blocks and shapes that the metadata declares, the data
/// (NaN, Inf, runs of zeros), and any published SHA-256 that can be found. From the headers alone, it
/// also says whether llama.cpp would load the model.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct VerifyArgs {
    /// Files, shards, raw parts or folders; each model is verified in turn
    ///
    /// Or an address: hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Also take the models in all subfolders, except hidden ones
    #[arg(short, long)]
    recursive: bool,
    /// Check only the headers and the sizes, and do not read the data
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
    /// Require a key to have this value, as `gguf inspect` prints it; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    expect: Vec<(String, String)>,
    /// Check against this list of SHA-256 checksums, or llama-gguf-hash manifest
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
    /// With -r, do not fail if a file in that list is missing
    #[arg(long, requires = "checksums")]
    ignore_missing: bool,
    /// Fail unless there is a checksum for every file
    #[arg(long)]
    require_checksums: bool,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

pub fn run(arguments: VerifyArgs, console: &Console) -> anyhow::Result<Ending> {
    let mut options = VerifyOptions::new(wildcards::expand(arguments.models));
    options.depth = if arguments.quick { Depth::Quick } else { Depth::Full };
    options.recursive = arguments.recursive;
    options.strict = arguments.strict;
    options.against = arguments.against;
    options.expect_tensors = arguments.expect_tensors;
    options.expect = arguments.expect;
    options.checksums = arguments.checksums;
    options.ignore_missing = arguments.ignore_missing;
    options.require_checksums = arguments.require_checksums;
    report(&options, console)
}

/// Verifies, and prints each verdict as it comes.
pub fn report(options: &VerifyOptions, console: &Console) -> anyhow::Result<Ending> {
    signals::stop_cleanly_on_signals()?;
    let progress = Progress::new(console, "verifying");
    let mut verification = match ops::verify(options, &progress) {
        Ok(verification) => verification,
        Err(error) => return Ok(console.fail(&error)),
    };
    let unchecked = verification.unchecked().to_vec();
    let list = ModelList::unless_single(console, verification.labels());
    let show = |verdict: &Verdict| {
        if console.json || console.quiet && verdict.failure().is_none() {
            return;
        }
        match &list {
            Some(list) => list.show(verdict),
            None => one_model::show(console, verdict, &unchecked),
        }
    };
    let verdicts: Vec<_> = verification.by_ref().inspect(show).collect();
    if let Some(list) = list.filter(|_| !console.json) {
        list.finish(&verdicts, &unchecked);
    }
    // A warning fails a strict run as bad data, whatever its code would mean as an error.
    let status =
        |finding: &Finding| if finding.is_error() { finding.code.exit_status() } else { 1 };
    let failure =
        verdicts.iter().filter_map(Verdict::failure).rev().max_by_key(|finding| status(finding));
    console.json(|| super::json::output(failure, json::fields(&verdicts, &unchecked)));
    Ok(Ending::Status(failure.map_or(0, status)))
}
