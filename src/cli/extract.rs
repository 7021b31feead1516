//! `gguf extract`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::console::{Console, Exit};
use super::json::{self, object};
use super::progress::Progress;
use super::{signals, wildcards};
use crate::display::{Escaped, Size};
use crate::ops::{self, ExtractOptions};

const EXAMPLES: &str = "\
Examples:
  gguf extract X.gguf blk.0.attn_q.weight -o q.npy          For numpy.load
  gguf extract hf://USER/REPO output.weight -o o.npy        Fetch only that tensor
  gguf extract X.gguf blk.0.attn_q.weight --raw -o - | xxd  The bytes as they are stored";

/// Write one tensor as a NumPy file of F32 values
///
/// The shape is in PyTorch order, which is the reverse of the order in the GGUF file.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ExtractArgs {
    /// A file, any one shard or raw part, their folder, or an address
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// The whole name of the tensor, as `gguf inspect --tensors` lists it
    #[arg(required = true)]
    tensor: OsString,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Write the bytes as they are stored, with no header
    #[arg(long)]
    raw: bool,
    /// Replace an existing output, once the new one is complete
    #[arg(short, long)]
    force: bool,
}

pub fn run(arguments: ExtractArgs, console: &Console) -> anyhow::Result<Exit> {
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
        format!("{kind} as F32, with the shape {shape:?} in PyTorch order")
    };
    let line =
        format!("wrote {}, {}: {content}\n", Escaped::path(path), Size(report.bytes).decimal());
    console.report(|| json::output(None, fields), || console.print(&line));
    Ok(Exit::Status(0))
}
