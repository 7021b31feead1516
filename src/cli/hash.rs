//! `gguf hash`.

use std::borrow::Cow;
use std::io::IsTerminal;
use std::path::PathBuf;

use crate::display::{Escaped, path_text};
use crate::ops::{self, Algorithm, Depth, HashOptions, ModelHashes, VerifyOptions};
use clap::{Args, ValueEnum};
use serde::{Serialize, Serializer};

use super::console::Console;
use super::json::Findings;
use super::progress::Progress;
use super::{Ending, json, signals, unchecked, verify, wildcards};

const EXAMPLES: &str = "\
Examples:
  gguf hash UD-Q4_K_XL/                       Hash each file, as sha256sum does
  gguf hash -r . > SHA256SUMS                 Record every model below this folder
  gguf hash UD-Q4_K_XL/ --tensors > manifest  Hash each tensor, as llama-gguf-hash does
  gguf hash X.gguf --check manifest           Check that a merge kept every tensor";

/// Print the SHA-256 of each file, or of each tensor
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct HashArgs {
    /// Files, shards, raw parts or folders; each model is hashed in turn
    ///
    /// Or an address: hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Also take the models in all subfolders, except hidden ones
    #[arg(short, long)]
    recursive: bool,
    /// Hash each tensor, and all of them together, as llama-gguf-hash does
    #[arg(long)]
    tensors: bool,
    /// The hash function
    #[arg(long, default_value = "sha256")]
    algorithm: Function,
    /// Check against a llama-gguf-hash manifest or a list of SHA-256 checksums
    #[arg(short, long, value_name = "FILE")]
    check: Option<PathBuf>,
    /// With -r, do not fail if a file in that list is missing
    #[arg(long, requires = "check")]
    ignore_missing: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Function {
    Sha256,
    Xxh64,
}

pub fn run(arguments: HashArgs, console: &Console) -> anyhow::Result<Ending> {
    if arguments.check.is_some() {
        let mut options = VerifyOptions::new(wildcards::expand(arguments.models));
        (options.depth, options.checksums) = (Depth::ChecksumsOnly, arguments.check);
        options.recursive = arguments.recursive;
        options.ignore_missing = arguments.ignore_missing;
        return verify::report(&options, console);
    }
    let mut options = HashOptions::new(wildcards::expand(arguments.models));
    options.recursive = arguments.recursive;
    options.tensors = arguments.tensors;
    options.algorithm = match arguments.algorithm {
        Function::Sha256 => Algorithm::Sha256,
        Function::Xxh64 => Algorithm::Xxh64,
    };
    signals::stop_cleanly_on_signals()?;
    let show = |hashes: &ModelHashes| {
        if !console.json {
            console.print_bytes(&for_stdout(hashes.to_lines()));
        }
        console.findings(&hashes.findings);
    };
    let progress = Progress::new(console, "hashing");
    let mut hashing = ops::hash(&options, &progress);
    let all: Vec<_> = hashing.by_ref().inspect(show).collect();
    if !console.quiet {
        for line in unchecked::lines(hashing.unchecked(), "hashed") {
            console.eprint(&format!("note: {line}\n"));
        }
    }
    let errors =
        all.iter().flat_map(|hashes| &hashes.findings).filter(|finding| finding.is_error());
    let failure = errors.rev().max_by_key(|finding| finding.code.exit_status());
    console.json(|| {
        let models = all.iter().map(to_json).collect();
        let not_checked = unchecked::to_json(hashing.unchecked());
        json::output(failure, HashJson { algorithm: options.algorithm.name(), models, not_checked })
    });
    Ok(Ending::from_code(failure.map(|finding| finding.code)))
}

/// `sha256sum -c` needs a file's name byte for byte, so only a terminal gets that escaped.
fn for_stdout(lines: Vec<u8>) -> Vec<u8> {
    if !std::io::stdout().is_terminal() {
        return lines;
    }
    let escaped = lines.split(|&byte| byte == b'\n').map(|line| Escaped::new(line).to_string());
    escaped.collect::<Vec<_>>().join("\n").into_bytes()
}

#[derive(Serialize)]
struct HashJson<'a> {
    algorithm: &'static str,
    models: Vec<ModelJson<'a>>,
    not_checked: Vec<unchecked::UncheckedJson<'a>>,
}

#[derive(Serialize)]
struct ModelJson<'a> {
    path: Cow<'a, str>,
    files: Vec<FileHashJson<'a>>,
    #[serde(serialize_with = "tensor_hashes")]
    tensors: &'a ModelHashes,
    hash: Option<String>,
    findings: Findings<'a>,
}

#[derive(Serialize)]
struct FileHashJson<'a> {
    path: Cow<'a, str>,
    hash: String,
}

#[derive(Serialize)]
struct TensorHashJson<'a> {
    name: Cow<'a, str>,
    hash: String,
}

fn to_json(hashes: &ModelHashes) -> ModelJson<'_> {
    let files = hashes
        .files
        .iter()
        .map(|(path, digest)| FileHashJson { path: path_text(path), hash: hex::encode(digest) });
    ModelJson {
        path: path_text(&hashes.path),
        files: files.collect(),
        tensors: hashes,
        hash: hashes.model.as_ref().map(hex::encode),
        findings: Findings::of(None, &hashes.findings),
    }
}

fn tensor_hashes<S: Serializer>(hashes: &ModelHashes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(hashes.tensors.iter().map(|(name, digest)| TensorHashJson {
        name: String::from_utf8_lossy(name),
        hash: hex::encode(digest),
    }))
}
