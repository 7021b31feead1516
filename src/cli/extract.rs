//! `gguf extract`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::bail;
use clap::Args;

use super::console::{Console, Exit};
use super::json::{self, object};
use super::page::Page;
use super::progress::Progress;
use super::{signals, wildcards};
use crate::display::{Escaped, Size};
use crate::ops::{self, ExtractOptions};
use crate::remedy::{Flag, Invocation};
use crate::{Code, Error, Finding};

const EXAMPLES: &str = "\
Examples:
  gguf extract X.gguf blk.0.attn_q.weight -o q.npy    For numpy.load
  gguf extract hf://USER/REPO output.weight -o o.npy  Fetch only that tensor
  gguf extract X.gguf output.weight --raw -o - | xxd  The stored bytes";

/// Write one tensor as a NumPy file of F32 values
///
/// The shape is in PyTorch order, which is the reverse of the order in the GGUF file.
#[derive(Args)]
#[command(after_help = EXAMPLES, allow_missing_positional = true)]
#[command(override_usage = "gguf extract [OPTIONS] <MODEL>... <TENSOR> --output <FILE>")]
pub struct ExtractArgs {
    /// A file, a shard, a folder or an address
    #[arg(value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// A name that `gguf inspect --tensors` lists
    #[arg(required = true)]
    tensor: OsString,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Write the bytes as they are stored, with no header
    #[arg(long)]
    raw: bool,
    /// Replace an existing output
    ///
    /// The old file stays until the new one is complete.
    #[arg(short, long)]
    force: bool,
}

pub fn run(arguments: ExtractArgs, console: &Console) -> anyhow::Result<Exit> {
    // clap gives a single argument to TENSOR, but the user has given the model.
    if arguments.model.is_empty() {
        let list = Invocation::new("inspect", [Path::new(&arguments.tensor)]).flag(Flag::Tensors);
        let problem =
            Finding::error(Code::Usage, "the name of a tensor is missing after the model");
        bail!(Error::from(problem.command("to list the tensors:", list)));
    }
    let options = ExtractOptions {
        model: wildcards::expand(arguments.model),
        tensor: arguments.tensor.into_encoded_bytes(),
        output: Some(arguments.output).filter(|path| path.as_os_str() != "-"),
        raw: arguments.raw,
        force: arguments.force,
    };
    match options.output {
        Some(_) => signals::stop_cleanly_on_signals()?,
        None => console.check_can_stream("the tensor")?,
    }
    let report = ops::extract(&options, &Progress::new(console, "extracting"))?;
    console.warnings(&report.warnings);
    let Some(path) = &options.output else { return Ok(Exit::Status(0)) };
    let (kind, shape) = (report.tensor_type, &report.shape);
    let fields = object! {
        output: json::file(path, report.bytes),
        r#type: kind.to_string(),
        pytorch_shape: shape,
        raw: options.raw,
        findings: json::findings(None, &report.warnings),
    };
    let content = if options.raw {
        format!("the stored {kind} bytes, with no NumPy header")
    } else {
        format!("F32 values (stored as {kind}), with the PyTorch shape {shape:?}")
    };
    let line = format!("wrote {}, {}: {content}", Escaped::path(path), Size(report.bytes));
    console.report(|| json::output(None, fields), || Page::new(console).line(&line));
    Ok(Exit::Status(0))
}
