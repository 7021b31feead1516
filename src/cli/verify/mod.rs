//! `gguf verify`.

mod checks;
mod screen;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::console::{Console, Exit};
use super::json::{self, object};
use super::progress::Progress;
use super::{key_changes, signals, tensor_changes, unchecked, wildcards, wording};
use crate::Finding;
use crate::display::path_text;
use crate::ops::{self, Depth, Runtime, Verdict, VerifyOptions};
use screen::ModelList;

const EXAMPLES: &str = "\
Examples:
  gguf verify UD-Q4_K_XL/                   Is it complete, and will it load?
  gguf verify hf://USER/REPO --for ollama   Ask before you download
  gguf verify -r models/                    Check every model below a folder
  gguf verify X.gguf --against UD-Q4_K_XL/  Was it merged correctly?
  gguf verify X.gguf --with mmproj.gguf     Does this projector fit?
  gguf verify *.gguf -q --quick             Read headers; print only failures
  gguf verify X.gguf --expect general.file_type=Q4_K_M";

/// Check that models are complete and undamaged, and will load
///
/// It checks the files, the tensor table, the blocks and shapes that the metadata declares, the data
/// (NaN, Inf, runs of zeros), and any published SHA-256 that can be found. From the headers alone, it
/// also says whether llama.cpp would load the model, and whether a chat with it would work.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct VerifyArgs {
    /// Files, shards, folders or addresses
    ///
    /// An address is hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Also check the models in subfolders
    ///
    /// Hidden folders are left out. If a folder has models only in its subfolders, those are
    /// checked without this flag.
    #[arg(short, long)]
    recursive: bool,
    /// Check only the headers and the sizes
    ///
    /// The data is not read, so this does not work with --against or with checksums.
    #[arg(long)]
    quick: bool,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Fail unless keys and tensors equal those of MODEL
    ///
    /// It does not matter how each model is split.
    #[arg(long, value_name = "MODEL")]
    against: Option<PathBuf>,
    /// Check a projector, adapter or draft model
    ///
    /// The companion must fit the model. This flag may be repeated.
    #[arg(long = "with", value_name = "COMPANION")]
    companions: Vec<PathBuf>,
    /// Would it run in llama.cpp, ollama, vllm, ...?
    ///
    /// RUNTIME is llama.cpp, ollama, transformers, vllm or sglang. The model fails if the runtime
    /// would refuse it, or would crash in a chat.
    /// Of a model on a server, only the headers are then read.
    #[arg(long = "for", value_name = "RUNTIME", ignore_case = true, hide_possible_values = true)]
    runtime: Option<RuntimeName>,
    /// Require exactly N tensors
    #[arg(long, value_name = "N")]
    expect_tensors: Option<u64>,
    /// Require a key to have this value; KEY=@FILE reads it from a file
    ///
    /// Write the value as `gguf inspect` prints it. An array may be 1,2,3 or JSON. Write @@ for a
    /// text that starts with @. This flag may be repeated.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    expect: Vec<(String, String)>,
    /// A list of SHA-256 checksums; - reads stdin
    ///
    /// It may also be a manifest of llama-gguf-hash. For the files that it names, it replaces the
    /// checksums that gguf finds by itself.
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
    /// With -r, do not fail if a file in that list is missing
    #[arg(long, requires = "checksums")]
    ignore_missing: bool,
    /// Fail unless there is a checksum for every file
    #[arg(long)]
    require_checksums: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum RuntimeName {
    #[value(name = "llama.cpp", aliases = ["llamacpp", "llama-cpp", "llama_cpp", "llama-server"])]
    LlamaCpp,
    Ollama,
    Transformers,
    Vllm,
    Sglang,
}

impl From<RuntimeName> for Runtime {
    fn from(name: RuntimeName) -> Self {
        match name {
            RuntimeName::LlamaCpp => Self::LlamaCpp,
            RuntimeName::Ollama => Self::Ollama,
            RuntimeName::Transformers => Self::Transformers,
            RuntimeName::Vllm => Self::Vllm,
            RuntimeName::Sglang => Self::Sglang,
        }
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

pub fn run(arguments: VerifyArgs, console: &Console) -> anyhow::Result<Exit> {
    let (mut expect, mut expect_from_files) = (Vec::new(), Vec::new());
    for (key, value) in arguments.expect {
        match value.strip_prefix('@') {
            Some(path) if !path.starts_with('@') => expect_from_files.push((key, path.into())),
            escaped => expect.push((key, escaped.unwrap_or(&value).to_owned())),
        }
    }
    let options = VerifyOptions {
        models: wildcards::expand(arguments.models),
        depth: if arguments.quick { Depth::Quick } else { Depth::Full },
        recursive: arguments.recursive,
        strict: arguments.strict,
        against: arguments.against,
        companions: arguments.companions,
        runtime: arguments.runtime.map(Runtime::from),
        expect_tensors: arguments.expect_tensors,
        expect,
        expect_from_files,
        checksums: arguments.checksums,
        ignore_missing: arguments.ignore_missing,
        require_checksums: arguments.require_checksums,
    };
    report(&options, console)
}

/// Verifies, and prints each verdict as it comes.
pub fn report(options: &VerifyOptions, console: &Console) -> anyhow::Result<Exit> {
    signals::stop_cleanly_on_signals()?;
    let progress = Progress::new(console, "verifying");
    let mut verification = ops::verify(options, &progress)?;
    let unchecked = verification.unchecked().to_vec();
    let mut list = ModelList::unless_single(console, verification.labels());
    let show = |verdict: &Verdict| {
        if console.json || console.quiet && verdict.failure().is_none() {
            return;
        }
        match &mut list {
            Some(list) => list.show(verdict),
            None => screen::show_one(console, verdict, &unchecked),
        }
    };
    let verdicts: Vec<_> = verification.by_ref().inspect(show).collect();
    if let Some(list) = list.filter(|_| !console.json) {
        list.finish(&verdicts, &unchecked);
    }
    let jobs = verification.other_jobs();
    let failing_job = jobs.first().filter(|_| options.strict);
    if !console.quiet || failing_job.is_some() {
        console.findings(&jobs);
    }
    // A warning fails a strict run as bad data, whatever its code would mean as an error.
    let status =
        |finding: &Finding| if finding.is_error() { finding.code.exit_status() } else { 1 };
    let failures = verdicts.iter().filter_map(Verdict::failure).chain(failing_job);
    let failure = failures.rev().max_by_key(|finding| status(finding));
    let (models, not_checked) = (json::list(&verdicts, to_json), unchecked::to_json(&unchecked));
    let other_jobs = json::findings(None, &jobs);
    console.json(|| json::output(failure, object! { models, not_checked, other_jobs }));
    Ok(Exit::Status(failure.map_or(0, status)))
}

fn to_json(verdict: &Verdict) -> impl Serialize {
    object! {
        path: path_text(&verdict.path),
        name: &verdict.name,
        ok: verdict.failure().is_none(),
        runtime: verdict.runtime.map(|runtime| object! {
            name: runtime.name(),
            version: runtime.version(),
            refuses: verdict.runtime_would_refuse(),
        }),
        checks: json::list(&verdict.checks, |check| object! {
            name: checks::json_name(check.kind),
            status: check.status,
            detail: wording::text(&check.detail),
        }),
        findings: json::findings(None, &verdict.findings),
        download_again: Vec::from_iter(verdict.download_again().into_iter().map(path_text)),
        possibly_edited: Vec::from_iter(verdict.possibly_edited().into_iter().map(path_text)),
        repair_command: verdict.repair_command.as_ref().map(wording::command),
        edits: key_changes::to_json(&verdict.edits),
        renamed_tensors: tensor_changes::to_json(&verdict.renames),
        summary: verdict.summary(),
    }
}
