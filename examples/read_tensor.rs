//! Prints a tensor's shape and its first bytes, or lists a model's tensors.
//!
//!     cargo run --example read_tensor fixtures/tiny output_norm.weight

use std::error::Error;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use gguf_toolkit::display::Escaped;
use gguf_toolkit::{Model, ModelTensor};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let model = Model::open(arguments.next().ok_or("usage: read_tensor MODEL [TENSOR]")?)?;
    for finding in model.findings() {
        eprintln!("{}: {finding}", finding.severity.name());
    }
    let Some(name) = arguments.next() else {
        for tensor in model.tensors() {
            describe(&tensor)?;
        }
        return Ok(());
    };

    let tensor = model.tensor(name.as_encoded_bytes())?;
    describe(&tensor)?;
    let mut start = Vec::new();
    tensor.reader()?.take(16).read_to_end(&mut start)?;
    writeln!(io::stdout(), "first bytes: {start:02x?}")?;
    Ok(())
}

fn describe(tensor: &ModelTensor<'_>) -> io::Result<()> {
    // A name comes from the file, so it may hold characters that a terminal would act on.
    let name = Escaped::new(tensor.name());
    let (kind, dims, size) = (tensor.tensor_type(), tensor.dims(), tensor.size());
    writeln!(io::stdout(), "{name}: {kind} {dims:?}, {size} bytes")
}
