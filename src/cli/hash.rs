//! `gguf hash`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::console::{Console, Exit};
use super::json::object;
use super::page::Page;
use super::progress::Progress;
use super::{json, signals, unchecked, verify, wildcards};
use crate::checksums::{format_line, format_manifest_line};
use crate::display::{Escaped, path_text};
use crate::ops::{self, Algorithm, Depth, HashOptions, ModelHashes, VerifyOptions};
use crate::storage::with_forward_slashes;

const EXAMPLES: &str = "\
Examples:
  gguf hash UD-Q4_K_XL/                       Hash each file, as sha256sum does
  gguf hash -r . > SHA256SUMS                 Record every model below a folder
  gguf hash UD-Q4_K_XL/ --tensors > manifest  Hash each tensor
  gguf hash X.gguf --check manifest           Did a merge keep every tensor?
  gguf hash -r . --all-files > SHA256SUMS     The README and other files too";

/// Print the SHA-256 of each file, or of each tensor
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct HashArgs {
    /// Files, shards, folders or addresses
    ///
    /// An address is hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Also hash the models in subfolders
    ///
    /// Hidden folders are left out.
    #[arg(short, long)]
    recursive: bool,
    /// Also hash the files that are not models
    ///
    /// This leaves out hidden folders, gguf's own files such as FILE.undo, and the list that is
    /// being written.
    #[arg(short, long, alias = "all", conflicts_with_all = ["tensors", "check"])]
    all_files: bool,
    /// Hash each tensor, as llama-gguf-hash does
    #[arg(long)]
    tensors: bool,
    /// The hash function
    #[arg(long, default_value = "sha256")]
    algorithm: Function,
    /// Check against this list; - reads stdin
    ///
    /// The list has SHA-256 checksums, or is a manifest of llama-gguf-hash. With -r, every line of
    /// it is checked. No other check of the data is made.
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

pub fn run(arguments: HashArgs, console: &Console) -> anyhow::Result<Exit> {
    let HashArgs { recursive, all_files, tensors, ignore_missing, check: checksums, .. } =
        arguments;
    let models = wildcards::expand(arguments.models);
    if checksums.is_some() {
        let (depth, rest) = (Depth::ChecksumsOnly, VerifyOptions::new(models));
        let options = VerifyOptions { depth, checksums, recursive, ignore_missing, ..rest };
        return verify::report(&options, console);
    }
    let algorithm = match arguments.algorithm {
        Function::Sha256 => Algorithm::Sha256,
        Function::Xxh64 => Algorithm::Xxh64,
    };
    let options = HashOptions { models, recursive, tensors, all_files, algorithm };
    signals::stop_cleanly_on_signals()?;
    let show = |hashes: &ModelHashes| {
        if !console.json {
            console.stream(|out| write_lines(out, hashes, options.algorithm));
        }
        console.findings(&hashes.findings);
    };
    let progress = Progress::new(console, "hashing");
    let mut hashing = ops::hash(&options, &progress);
    let all: Vec<_> = hashing.by_ref().inspect(show).collect();
    if !console.quiet {
        unchecked::show(&mut Page::on_stderr(console), hashing.unchecked(), "hashed");
    }
    let errors =
        all.iter().flat_map(|hashes| &hashes.findings).filter(|finding| finding.is_error());
    let failure = errors.rev().max_by_key(|finding| finding.code.exit_status());
    console.json(|| {
        let (models, others) = all.split_at(all.partition_point(|hashes| !hashes.is_other_file));
        let (models, other_files) = (json::list(models, to_json), json::list(others, to_json));
        let algorithm = options.algorithm.name();
        let not_checked = unchecked::to_json(hashing.unchecked());
        json::output(failure, object! { algorithm, models, not_checked, other_files })
    });
    Ok(Exit::from_code(failure.map(|finding| finding.code)))
}

/// Lines as `sha256sum` prints them for files, and as llama-gguf-hash does for tensors.
///
/// A tensor's line starts with a backslash if its names had control characters to be escaped.
fn write_lines(out: &mut impl Write, hashes: &ModelHashes, algorithm: Algorithm) -> io::Result<()> {
    let line = |digest: &[u8], label: &[&[u8]]| {
        format_manifest_line(algorithm, digest, &label.join(&b':'))
    };
    let path = &with_forward_slashes(&hashes.path)[..];
    let files = hashes.files.iter().map(|(file, digest)| format_line(digest, file.as_os_str()));
    let tensors = hashes.tensors.iter().map(|(name, digest)| line(digest, &[path, name]));
    let whole = hashes.model.iter().map(|digest| line(digest, &[path]));
    let is_terminal = io::stdout().is_terminal();
    for line in files.chain(tensors).chain(whole) {
        // `sha256sum -c` needs a file's name byte for byte, so only a terminal gets that escaped.
        match line.strip_suffix(b"\n") {
            Some(text) if is_terminal => writeln!(out, "{}", Escaped::new(text))?,
            _ => out.write_all(&line)?,
        }
    }
    Ok(())
}

fn to_json(hashes: &ModelHashes) -> impl Serialize {
    object! {
        path: path_text(&hashes.path),
        files: json::list(&hashes.files, |(path, digest)| {
            object! { path: path_text(path), hash: hex::encode(digest) }
        }),
        tensors: json::LazyList(|| hashes.tensors.iter().map(|(name, digest)| {
            object! { name: String::from_utf8_lossy(name), hash: hex::encode(digest) }
        })),
        hash: hashes.model.as_ref().map(hex::encode),
        findings: json::findings(None, &hashes.findings),
    }
}
