//! `gguf merge`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;

use super::args::WriteArgs;
use super::screen::{Product, WriteScreen};
use crate::cli::console::{Console, Exit};
use crate::cli::progress::Progress;
use crate::cli::{signals, wildcards};
use crate::ops::{self, MergeOptions, MergeOutput};

const EXAMPLES: &str = "\
Examples:
  gguf merge UD-Q4_K_XL/ --dry-run        Is the set complete, and will it fit?
  gguf merge UD-Q4_K_XL/ --delete-splits  Merge, verify, and only then delete
  gguf merge UD-Q4_K_XL/ --in-place       When there is no room for a copy
  gguf merge hf://USER/REPO:Q4_K_M        Download straight into one file
  gguf merge UD-Q4_K_XL/ --abort          Undo a merge that was interrupted
  gguf merge X-00001-of-00010.gguf -o a/  Write a/X.gguf
  gguf merge X.gguf.part1of3              Join raw parts
  gguf merge joined.gguf -o X.gguf        Repair shards that cat has joined
  gguf merge X/ -o - | ssh host 'cat >X'  Stream to another machine";

/// Merge shards, or join raw parts, into one verified file
///
/// The set and the free space are checked first. The output gets its name only when it is complete
/// and has been read again from the disk, and when the inputs match any published SHA-256 that can
/// be found for them. Shards that a browser has renamed, or that were joined with cat, work too.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct MergeArgs {
    /// A shard, a raw part, their folder, or an address
    ///
    /// You may also give all the files, in any order. An address is
    /// hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// A file, a folder, or - for stdout
    ///
    /// The default is the set's name, in the current folder. A path that ends in / is created as a
    /// folder.
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Delete the shards once the output is verified
    ///
    /// --delete-input is another name for this.
    #[arg(long, alias = "delete-input")]
    delete_splits: bool,
    /// Refuse unless the model has exactly N tensors
    #[arg(long, value_name = "N")]
    expect_tensors: Option<u64>,
    /// Leave the split.* keys in, to get the same bytes as llama-gguf-split
    #[arg(long)]
    keep_split_keys: bool,
    #[command(flatten)]
    write: WriteArgs,
}

pub fn run(arguments: MergeArgs, console: &Console) -> anyhow::Result<Exit> {
    let mut model = wildcards::expand(arguments.model);
    let output = arguments.output.or_else(|| ops::take_positional_output(&mut model));
    let mut options = MergeOptions::new(model);
    options.output = match output {
        None => MergeOutput::CurrentFolder,
        Some(path) if path.as_os_str() == "-" => MergeOutput::Stdout,
        Some(path) => MergeOutput::Path(path),
    };
    options.expect_tensors = arguments.expect_tensors;
    options.keep_split_keys = arguments.keep_split_keys;
    options.write = arguments.write.into_options(arguments.delete_splits);

    if options.output != MergeOutput::Stdout {
        // A stream leaves nothing to clean up, and may be blocked on its pipe: it just dies.
        signals::stop_cleanly_on_signals()?;
    } else {
        console.check_can_stream("the model")?;
    }
    let started = Instant::now();
    let result = ops::merge(&options, &Progress::new(console, "merging"));
    let product = Product::OneFile { keeps_split_keys: options.keep_split_keys };
    let screen = WriteScreen { options: &options.write, took: started.elapsed(), product };
    Ok(screen.conclude(console, result))
}
