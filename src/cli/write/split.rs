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
use crate::cli::{signals, wildcards};
use crate::ops::{self, SplitOptions};
use crate::{Code, Error, Finding};

const EXAMPLES: &str = "\
Examples:
  gguf split X.gguf --max-size 50G -o up/  No file over 50 GB, header included
  gguf split X.gguf --shards 4 --dry-run   What would four even shards hold?
  gguf split X.gguf --shards 4 --in-place  When there is no room for a copy
  gguf split X.gguf --shards 4 --reflink   No copy at all, on XFS and btrfs
  gguf split UD-Q4_K_XL/ --max-size 4GiB -o small/   Reshard a set in one pass";

/// Split a model into verified shards, or reshard a set
///
/// No shard gets its name until all are complete and have been read again from the disk.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct SplitArgs {
    /// A file, any one shard or raw part, their folder, or all of them
    ///
    /// Or an address: hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// A folder, or the start of the shards' names [default: the model's name]
    #[arg(short, long, value_name = "DIR|PREFIX")]
    output: Option<PathBuf>,
    /// The largest size of a file, including its header: 50G, 1.9GB, 4GiB
    #[arg(long, alias = "split-max-size", value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<NonZeroU64>,
    /// The largest number of tensors in a file [default: 128, if no other limit is given]
    #[arg(long, alias = "split-max-tensors", value_name = "N")]
    max_tensors: Option<NonZeroUsize>,
    /// Make exactly N files, as even as the order of the tensors allows
    #[arg(long, value_name = "N")]
    shards: Option<NonZeroU16>,
    /// Put only metadata in the first shard
    #[arg(long)]
    no_tensor_first_split: bool,
    /// Delete the input after the shards have been verified on the disk
    #[arg(long, visible_alias = "delete-splits")]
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

/// `G` and `GB` are decimal, as in llama.cpp; `GiB` is binary. No floats: `4.35G` is exact.
pub fn parse_size(text: &str) -> Result<NonZeroU64, &'static str> {
    const FORM: &str = "expected a size such as 50G, 1.9GB or 4GiB";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start();
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (letter, step) = unit
        .strip_suffix('i')
        .filter(|rest| !rest.is_empty())
        .map_or((unit, 1000u128), |rest| (rest, 1024));
    let power =
        ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == letter).ok_or(FORM)?;

    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || digits.contains('.') || power == 0 && !fraction.is_empty() {
        return Err(FORM);
    }
    let exact = || {
        let scaled = digits.parse::<u128>().ok()?.checked_mul(step.pow(power as u32))?;
        u64::try_from(scaled / 10u128.checked_pow(fraction.len().try_into().ok()?)?).ok()
    };
    NonZeroU64::new(exact().ok_or("that is too large, or has too many digits")?)
        .ok_or("it must be at least 1 byte")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_fractions_and_any_case() {
        for (text, bytes) in [
            ("1.9M", 1_900_000),
            ("4.35g", 4_350_000_000),
            ("50GB", 50_000_000_000),
            ("4 GiB", 4 << 30),
            (".5kib", 512),
            ("2T", 2_000_000_000_000),
            ("4096", 4096),
            ("7B", 7),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_size(text).map(u64::from), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn zero_junk_and_overflow_are_refused() {
        let huge = "9".repeat(60);
        for text in [
            "0",
            "0G",
            "0.0001k",
            "",
            "G",
            ".",
            "1.5",
            "-1G",
            "1e9",
            "1.2.3G",
            "1,5G",
            "1GG",
            "1iB",
            "NaN",
            "18446744073709551616",
            "99999P",
            &huge,
        ] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
