//! The flags that say how a writing verb reads and checks its inputs.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::ops::{IoMode, WriteOptions};
use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct ReadArgs {
    /// Do not look for runs of zeros and NaNs in the data
    ///
    /// The data is scanned as it is read. Without this flag, damage that `gguf verify` would call an
    /// error stops the run.
    #[arg(long)]
    no_scan: bool,
    /// Check the inputs against this list of SHA-256 checksums
    ///
    /// Without it, checksums are taken from Hugging Face's download records and cache, Ollama's
    /// blob names, and NAME.sha256 or SHA256SUMS beside the files.
    #[arg(long, value_name = "FILE")]
    checksums: Option<PathBuf>,
    /// Refuse unless every input has a published checksum
    #[arg(long)]
    require_checksums: bool,
    /// How to read and write
    #[arg(long, value_name = "MODE", default_value = "auto", hide_short_help = true)]
    io: Io,
    /// How many chunks to work on at once
    #[arg(long, value_name = "N", hide_short_help = true)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    threads: Option<u8>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Io {
    /// The fastest way that is safe on each file system
    Auto,
    /// Map the inputs a window at a time
    Mmap,
    /// Bypass the page cache
    Direct,
    /// Plain reads and writes
    Buffered,
}

impl ReadArgs {
    /// The other options have their defaults.
    pub fn into_options(self) -> WriteOptions {
        let io = match self.io {
            Io::Auto => IoMode::Auto,
            Io::Mmap => IoMode::Mmap,
            Io::Direct => IoMode::Direct,
            Io::Buffered => IoMode::Buffered,
        };
        WriteOptions {
            no_scan: self.no_scan,
            checksums: self.checksums,
            require_checksums: self.require_checksums,
            threads: self.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
            io,
            ..WriteOptions::default()
        }
    }
}
