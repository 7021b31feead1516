//! The flags that every writing verb has, and how such a verb ends.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use gguf_toolkit::ops::{IoMode, Outcome, WriteOptions, WriteReport};
use gguf_toolkit::{Code, Failure};

use super::console::Console;
use super::write_screen::Screen;
use super::{Ending, write_json};

#[derive(Args)]
pub struct WriteArgs {
    /// Move the data instead of copying it: needs about 0.6 GB free on most disks
    ///
    /// Each input is shortened as its data is verified in the output, and is deleted at the end.
    /// After an interruption, the same command continues. Until the output is complete, --abort
    /// restores the inputs. On exFAT, FAT32 and FUSE, it needs room for the largest file.
    #[arg(long)]
    in_place: bool,
    /// Undo an unfinished run: restore the inputs, and remove what it wrote
    #[arg(long)]
    abort: bool,
    /// Check the set and the disk from headers alone; write and delete nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Replace an existing output, once the new one is complete
    #[arg(short, long)]
    force: bool,
    /// Do not read the output again to verify it; published checksums are still checked
    #[arg(long)]
    no_verify: bool,
    /// Do not look for gaps and NaNs in the data
    ///
    /// The data is scanned as it is read. Without this flag, damage that `gguf verify` would call an
    /// error stops a run that deletes or moves its inputs, and is a warning in any other run.
    #[arg(long)]
    no_scan: bool,
    /// Write the output's SHA-256 to OUT.sha256, for `sha256sum -c`
    #[arg(long)]
    write_checksum: bool,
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

impl WriteArgs {
    pub fn into_options(self, delete_inputs: bool) -> WriteOptions {
        let mut options = WriteOptions::default();
        options.dry_run = self.dry_run;
        options.force = self.force;
        options.delete_inputs = delete_inputs;
        options.in_place = self.in_place;
        options.abort = self.abort;
        options.no_verify = self.no_verify;
        options.no_scan = self.no_scan;
        options.write_checksum = self.write_checksum;
        options.checksums = self.checksums;
        options.require_checksums = self.require_checksums;
        options.threads = self.threads.and_then(|threads| NonZeroUsize::new(threads.into()));
        options.io = match self.io {
            Io::Auto => IoMode::Auto,
            Io::Mmap => IoMode::Mmap,
            Io::Direct => IoMode::Direct,
            Io::Buffered => IoMode::Buffered,
        };
        options
    }
}

pub fn conclude(
    console: &Console,
    screen: &Screen<'_>,
    result: Result<WriteReport, Failure<WriteReport>>,
) -> Ending {
    let (report, error) = match result {
        Ok(report) => (report, None),
        Err(failure) => (*failure.report, Some(failure.error)),
    };
    let code = error.as_ref().map(|error| error.code());
    console.json(|| write_json::report(&report, error.as_ref(), screen.options));
    if !console.json && !console.quiet {
        let text = screen.render(&report, code);
        if report.outcome == Outcome::Streamed {
            console.eprint(&text)
        } else {
            console.print(&text)
        }
    }
    if let Some(error) = error.filter(|error| error.code() != Code::PipeClosed) {
        console.findings(error.problems());
    }
    Ending::from_code(code)
}
