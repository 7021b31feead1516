//! `gguf split`.

use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::bail;
use clap::Args;

use super::args::WriteArgs;
use super::screen::{Product, WriteScreen};
use crate::cli::console::{Console, Exit};
use crate::cli::progress::Progress;
use crate::cli::size::parse_size;
use crate::cli::{signals, wildcards};
use crate::ops::{self, SplitOptions};
use crate::{Code, Error, Finding};

const EXAMPLES: &str = "\
Examples:
  gguf split X.gguf --max-size 20G -o up/  No file over 20 GB, header included
  gguf split X.gguf --shards 4 --dry-run   What would four even shards hold?
  gguf split X.gguf --shards 4 --in-place  When there is no room for a copy
  gguf split set/ --max-size 4G -o small/  Divide a set into other shards
  gguf split X.gguf --shards 4 --reflink   No copy at all, on XFS and btrfs";

/// Split a model into verified shards, or split a set again
///
/// No shard gets its name until all are complete and have been read again from the disk.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct SplitArgs {
    /// A file, a shard, a folder or an address
    ///
    /// An address is hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// A folder, or the start of the shards' names
    ///
    /// The default is the model's name, in the current folder. A path that ends in / is created as
    /// a folder.
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// The largest size of a file, such as 20G
    ///
    /// The header is included. G and GB are 1000^3 bytes, GiB is 1024^3 bytes, and a bare number is
    /// bytes.
    #[arg(long, alias = "split-max-size", value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<NonZeroU64>,
    /// The largest number of tensors in a file [default: 128, if no other limit is given]
    #[arg(long, alias = "split-max-tensors", value_name = "N")]
    max_tensors: Option<NonZeroUsize>,
    /// Make exactly N files of about the same size
    ///
    /// Use this instead of --max-size and --max-tensors.
    #[arg(long, value_name = "N")]
    shards: Option<NonZeroU16>,
    /// Put only metadata in the first shard
    #[arg(long)]
    no_tensor_first_split: bool,
    /// Delete the input once the shards are verified
    ///
    /// --delete-splits is another name for this.
    #[arg(long, alias = "delete-splits")]
    delete_input: bool,
    #[command(flatten)]
    write: WriteArgs,
}

pub fn run(arguments: SplitArgs, console: &Console) -> anyhow::Result<Exit> {
    let mut model = wildcards::expand(arguments.model);
    let output = arguments.output.or_else(|| ops::take_positional_output(&mut model));
    if output.as_ref().is_some_and(|path| path.as_os_str() == "-") {
        let message = "shards cannot be written to standard output; give a folder or a prefix";
        bail!(Error::from(Finding::error(Code::Usage, message)));
    }
    let mut options = SplitOptions::new(model);
    options.output = output;
    options.max_size = arguments.max_size;
    options.max_tensors = arguments.max_tensors;
    options.shards = arguments.shards;
    options.no_tensor_first_split = arguments.no_tensor_first_split;
    options.write = arguments.write.into_options(arguments.delete_input);

    signals::stop_cleanly_on_signals()?;
    let started = Instant::now();
    let result = ops::split(&options, &Progress::new(console, "splitting"));
    let screen =
        WriteScreen { options: &options.write, took: started.elapsed(), product: Product::Shards };
    Ok(screen.conclude(console, result))
}
