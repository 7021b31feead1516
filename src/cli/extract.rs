//! `gguf extract`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::Code;
use crate::display::{Escaped, Size};
use crate::ops::{self, ExtractOptions};
use clap::Args;
use serde::Serialize;

use super::console::Console;
use super::json::{self, FileJson, Findings};
use super::progress::Progress;
use super::{Ending, signals, wildcards};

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

#[derive(Serialize)]
struct ExtractJson<'a> {
    output: FileJson<'a>,
    r#type: String,
    pytorch_shape: &'a [u64],
    raw: bool,
    findings: Findings<'a>,
}

pub fn run(arguments: ExtractArgs, console: &Console) -> anyhow::Result<Ending> {
    let mut options = ExtractOptions::new(
        wildcards::expand(arguments.model),
        arguments.tensor.as_encoded_bytes(),
    );
    options.output = Some(arguments.output).filter(|path| path.as_os_str() != "-");
    options.raw = arguments.raw;
    options.force = arguments.force;
    if options.output.is_some() {
        signals::stop_cleanly_on_signals()?;
    } else if let Some(problem) = console.reason_not_to_stream("the tensor") {
        return Ok(console.refuse(&problem));
    }
    let report = match ops::extract(&options, &Progress::new(console, "extracting")) {
        Ok(report) => report,
        Err(error) if error.code() == Code::PipeClosed => {
            return Ok(Ending::from_code(Some(error.code())));
        }
        Err(error) => return Ok(console.fail(&error)),
    };
    if !console.quiet {
        console.findings(&report.warnings);
    }
    let Some(path) = &options.output else { return Ok(Ending::Status(0)) };
    console.json(|| {
        let fields = ExtractJson {
            output: FileJson::new(path, report.bytes),
            r#type: report.tensor_type.to_string(),
            pytorch_shape: &report.shape,
            raw: options.raw,
            findings: Findings::of(None, &report.warnings),
        };
        json::output(None, fields)
    });
    if !console.json && !console.quiet {
        let (kind, shape) = (report.tensor_type, &report.shape);
        let content = if options.raw {
            format!("the stored {kind} bytes, with no NumPy header")
        } else {
            format!("{kind} as F32, with the shape {shape:?} in PyTorch order")
        };
        console.print(&format!(
            "wrote {}, {}: {content}\n",
            Escaped::path(path),
            Size(report.bytes).decimal()
        ));
    }
    Ok(Ending::Status(0))
}
