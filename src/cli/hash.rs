//! `gguf hash`.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::console::{Console, Ending};
use super::json::object;
use super::progress::Progress;
use super::{json, signals, unchecked, verify, wildcards};
use crate::Error;
use crate::display::{Escaped, path_text};
use crate::ops::{self, Algorithm, Depth, HashOptions, ModelHashes, VerifyOptions};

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

pub fn run(arguments: HashArgs, console: &Console) -> Result<Ending, Error> {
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
        let (algorithm, models) = (options.algorithm.name(), json::list(&all, to_json));
        let not_checked = unchecked::to_json(hashing.unchecked());
        json::output(failure, object! { algorithm, models, not_checked })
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

fn to_json(hashes: &ModelHashes) -> impl Serialize {
    object! {
        path: path_text(&hashes.path),
        files: json::list(&hashes.files, |(path, digest)| {
            object! { path: path_text(path), hash: hex::encode(digest) }
        }),
        tensors: json::list(&hashes.tensors, |(name, digest)| {
            object! { name: String::from_utf8_lossy(name), hash: hex::encode(digest) }
        }),
        hash: hashes.model.as_ref().map(hex::encode),
        findings: json::findings(None, &hashes.findings),
    }
}
