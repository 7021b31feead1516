//! `gguf list`.

mod json;
mod notes;
mod screen;

use std::path::PathBuf;

use clap::Args;

use super::console::{Console, Exit};
use super::figures::parse_context;
use super::progress::Progress;
use crate::ops::{self, ListOptions};

const EXAMPLES: &str = "\
Examples:
  gguf list hf://USER/REPO --ctx 32k   Which quantization fits?
  gguf list ~/models                   The models in a folder and below it
  gguf list                            What other programs have downloaded";

/// List models with their sizes and the memory that they need
///
/// Only headers are read, and nothing is changed. Without PLACE, it lists the Hugging Face cache,
/// Ollama's store, and the folders of llama.cpp and LM Studio, with what is unfinished or held twice.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ListArgs {
    /// A folder, a file, or an address
    ///
    /// An address is hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://[NAME[:TAG]].
    #[arg(value_name = "PLACE")]
    place: Option<PathBuf>,
    /// The context length in tokens, such as 32k
    ///
    /// 32k is 32,768. The default is each model's context length.
    #[arg(long, value_name = "N", value_parser = parse_context)]
    ctx: Option<u64>,
}

pub fn run(arguments: ListArgs, console: &Console) -> anyhow::Result<Exit> {
    let options = ListOptions { place: arguments.place, context: arguments.ctx };
    let report = ops::list(&options, &Progress::new(console, "reading"))?;
    console.warnings(&report.warnings);
    console.json(|| json::listing(&report));
    if !console.json {
        screen::show(console, &options, &report);
    }
    Ok(console.end(None))
}
