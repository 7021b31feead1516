//! `extract`: one tensor as a NumPy file, or as its stored bytes.

use std::io::Write;
use std::path::{Path, PathBuf};

use byteorder::{ByteOrder, LE};

use super::choose;
use crate::check::data::Reader;
use crate::check::values::{Slices, cannot_decode, decode, is_decodable};
use crate::check::{ContentErrors, missing_tensor};
use crate::discover::is_named_as_model_data;
use crate::engine::Export;
use crate::error::Result;
use crate::format::TensorType;
use crate::model::TensorRef;
use crate::progress::Observer;
use crate::remedy::{Flag, Term, phrase};
use crate::source::{Overlay, adapt_to_stored_copy};
use crate::storage::LocalFileSystem;
use crate::{Code, Error, Finding};

/// Which tensor to extract, and where to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExtractOptions {
    /// A file, any one shard or raw part, their folder, all of them, or an address.
    pub model: Vec<PathBuf>,
    /// The tensor's whole name.
    pub tensor: Vec<u8>,
    /// The file to write. `None` is standard output. A name whose suffix is that of another format, such as
    /// `.csv`, is refused.
    pub output: Option<PathBuf>,
    /// Write the bytes as they are stored, and not a `.npy` file of F32 values.
    pub raw: bool,
    /// Replace an existing output, once the new one is complete.
    pub force: bool,
}

impl ExtractOptions {
    /// Writes this tensor as a `.npy` file to standard output.
    pub fn new(
        model: impl IntoIterator<Item = impl Into<PathBuf>>,
        tensor: impl Into<Vec<u8>>,
    ) -> Self {
        Self {
            model: model.into_iter().map(Into::into).collect(),
            tensor: tensor.into(),
            ..Self::default()
        }
    }
}

/// What [`extract`] has written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExtractReport {
    /// The type that the tensor has in the model.
    pub tensor_type: TensorType,
    /// Its shape in PyTorch order, which the `.npy` file has.
    pub shape: Vec<u64>,
    /// The length of the output.
    pub bytes: u64,
    /// Everything worth knowing that did not stop the run.
    pub warnings: Vec<Finding>,
}

/// Writes one tensor. Only that tensor is read, so the model's other shards may be missing.
///
/// ```
/// use gguf_toolkit::ops::{ExtractOptions, extract};
///
/// let folder = tempfile::tempdir()?;
/// let mut options = ExtractOptions::new(["fixtures/tiny"], "token_embd.weight");
/// options.output = Some(folder.path().join("embedding.npy"));
/// assert_eq!(extract(&options, &())?.shape.len(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn extract(options: &ExtractOptions, observer: &dyn Observer) -> Result<ExtractReport> {
    let fs = &Overlay::new(&LocalFileSystem, observer);
    check_suffix_names_no_other_format(options)?;
    fs.fetch_frugally();
    let (model, warnings) = choose::open_one(fs, &options.model)?;
    let model = &model.look_past_bad_merge();
    let Some(tensor) = model.tensor(&options.tensor) else {
        check_is_no_file_name(&options.tensor)?;
        let errors = model.findings.iter().filter(|finding| finding.is_error()).cloned();
        return Err(Error::from(missing_tensor(model, &options.tensor)).and(errors));
    };
    let jobs = model.findings.iter().filter(|f| f.code == Code::UnfinishedJob && !f.is_error());
    ContentErrors::of(model)
        .check_readable(model, tensor)
        .map_err(|error| error.and(jobs.cloned()))?;
    if !options.raw && !is_decodable(tensor) {
        return Err(cannot_decode(model, tensor)
            .hint(phrase![Flag::Raw, " gives its bytes as they are stored"])
            .into());
    }
    check_suffix_names_no_other_type(options, tensor.entry.tensor_type())?;
    let shape: Vec<_> = tensor.entry.dims().rev().collect();
    let least_len = if options.raw {
        tensor.slot.bytes()
    } else {
        tensor.entry.element_count().saturating_mul(4)
    };
    let export = Export { fs, model, path: options.output.as_deref(), force: options.force };
    let slices = Slices::new(Reader { fs, observer, model }, model.has_costly_reads());
    let bytes = export.write(least_len, |out, path| {
        let mut writer = TensorWriter {
            out,
            path,
            decodes: (!options.raw).then_some(tensor),
            values: Vec::new(),
        };
        if !options.raw {
            writer.write(&npy_header(&shape))?;
        }
        slices.stream(tensor, |slice| writer.write_slice(slice))
    });
    let bytes = bytes.map_err(|error| error.map(|problem| adapt_to_stored_copy(fs, problem)))?;
    Ok(ExtractReport { tensor_type: tensor.entry.tensor_type(), shape, bytes, warnings })
}

/// Formats that `extract` does not write. Any other suffix is allowed, because an output is often
/// named after its tensor, as in `blk.0.attn_q.weight`.
const OTHER_FORMATS: &str = "safetensors sft npz pt pth ckpt pkl pickle joblib onnx pb tflite keras \
    h5 hdf hdf5 nc zarr mat rds rdata fits mtx msgpack cbor ggml csv tsv txt text json jsonl ndjson \
    yaml yml toml xml html htm md xls xlsx ods parquet arrow feather avro orc db sqlite png jpg \
    jpeg gif bmp tif tiff webp svg exr pdf wav zip gz tgz bz2 xz zst lz4 7z rar tar";
/// A program that opens such a file expects values from the first byte on.
const RAW_FORMATS: [&str; 2] = ["bin", "raw"];

/// The output, and its suffix in lower case.
fn output_and_suffix(options: &ExtractOptions) -> Option<(&Path, String)> {
    let path = options.output.as_deref()?;
    Some((path, path.extension()?.to_str()?.to_ascii_lowercase()))
}

fn check_suffix_names_no_other_format(options: &ExtractOptions) -> Result<(), Finding> {
    let Some((path, suffix)) = output_and_suffix(options) else { return Ok(()) };
    let names_raw_bytes =
        RAW_FORMATS.contains(&&*suffix) || TensorType::from_name(&suffix).is_some();
    let other_way = if OTHER_FORMATS.split(' ').any(|other| other == suffix) {
        "gguf writes only NumPy files and raw bytes".into()
    } else if options.raw && suffix == "npy" {
        phrase!["for a NumPy file, leave out ", Flag::Raw]
    } else if !options.raw && names_raw_bytes {
        phrase!["for the bytes as they are stored, add ", Flag::Raw]
    } else {
        return Ok(());
    };
    let (content, right_suffix) =
        if options.raw { ("bytes with no header", "bin") } else { ("a NumPy file", "npy") };
    let predicate = format!("is named as a .{suffix} file, but would be {content}");
    let right_name = Term::Path(path.with_extension(right_suffix));
    let hint = phrase!["use ", Flag::Output.with(right_name), "; ", other_way];
    Err(Finding::about(path, Code::Usage, predicate).hint(hint))
}

/// `--raw -o x.f32` would be read as F32 values, whatever the type of the tensor is.
fn check_suffix_names_no_other_type(
    options: &ExtractOptions,
    stored: TensorType,
) -> Result<(), Finding> {
    let Some((path, suffix)) = output_and_suffix(options) else { return Ok(()) };
    let Some(named) = TensorType::from_name(&suffix).filter(|&named| named != stored) else {
        return Ok(());
    };
    let predicate =
        format!("is named as a file of {named} values, but the tensor is stored as {stored}");
    let right_name = Term::Path(path.with_extension("bin"));
    let hint = phrase!["use ", Flag::Output.with(right_name)];
    Err(Finding::about(path, Code::Usage, predicate).hint(hint))
}

/// After a glob, a user who forgets the tensor has given the last shard in its place.
fn check_is_no_file_name(tensor: &[u8]) -> Result<()> {
    let name = PathBuf::from(&*String::from_utf8_lossy(tensor));
    if !is_named_as_model_data(&name) {
        return Ok(());
    }
    let problem = Finding::about(&name, Code::Usage, "is the name of a file, and not of a tensor");
    Err(problem.hint("give the name of a tensor after the model").into())
}

/// The start of a `.npy` file of version 1. The npyz crate has a writer, but that cannot be sent to
/// the threads of a pass.
fn npy_header(shape: &[u64]) -> Vec<u8> {
    const START: &[u8] = b"\x93NUMPY\x01\x00";
    let dims: String = shape.iter().map(|dim| format!("{dim}, ")).collect();
    let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({dims})}}");
    // The text ends with a newline, and is padded so that the values start at a multiple of 64.
    let before_text = START.len() + 2;
    let len = (before_text + fields.len() + 1).next_multiple_of(64) - before_text;
    let text = format!("{fields:<0$}\n", len - 1);
    [START, &(len as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// A row is contiguous in GGUF, so the values are already in the order of NumPy and PyTorch.
struct TensorWriter<'w> {
    out: &'w mut (dyn Write + Send),
    path: &'w Path,
    /// `None` if the bytes are written as they are.
    decodes: Option<TensorRef<'w>>,
    values: Vec<f32>,
}

impl TensorWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).map_err(|error| Export::failure(self.path, &error))
    }

    fn write_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(tensor) = self.decodes else { return self.write(bytes) };
        decode(tensor, bytes, &mut self.values);
        let mut floats = vec![0; 4 * self.values.len()];
        LE::write_f32_into(&self.values, &mut floats);
        self.write(&floats)
    }
}
