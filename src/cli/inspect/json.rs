//! `inspect --json`. Keys, tensors and array items are converted one at a time, as they are written.

use std::borrow::Cow;
use std::collections::HashSet;

use gguf_toolkit::Error;
use gguf_toolkit::format::Endian;
use gguf_toolkit::ops::ModelSummary;
use serde::{Serialize, Serializer};

use super::selection::Selection;
use crate::cli::json::{self, FileJson, Findings};
use crate::cli::value_json::ValueJson;

/// How many items of an array are given without `--full`.
const ARRAY_ITEMS: usize = 16;

#[derive(Serialize)]
struct InspectionJson<'a> {
    complete: bool,
    files: Vec<FileJson<'a>>,
    expected_files: usize,
    version: u32,
    byte_order: &'static str,
    tensor_count: u64,
    parameter_count: u64,
    #[serde(serialize_with = "metadata")]
    metadata: &'a Selection<'a>,
    #[serde(serialize_with = "tensors")]
    tensors: &'a Selection<'a>,
    findings: Findings<'a>,
}

#[derive(Serialize)]
struct KeyJson<'a> {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    item_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    length: Option<usize>,
    value: ValueJson<'a>,
}

#[derive(Serialize)]
struct TensorJson<'a> {
    name: Cow<'a, str>,
    r#type: String,
    type_id: u32,
    shape: Vec<u64>,
    bytes: u64,
    file: Cow<'a, str>,
    offset: u64,
}

pub fn inspection<'a>(
    selection: &'a Selection<'a>,
    summary: &'a ModelSummary,
    error: Option<&'a Error>,
) -> impl Serialize {
    let model = selection.model;
    let fields = InspectionJson {
        complete: model.is_complete(),
        files: summary.files.iter().map(|(path, bytes)| FileJson::new(path, *bytes)).collect(),
        expected_files: summary.expected_files,
        version: model.encoding().version(),
        byte_order: if model.encoding().endian() == Endian::Big { "big" } else { "little" },
        tensor_count: summary.tensor_count,
        parameter_count: model.parameter_count(),
        metadata: selection,
        tensors: selection,
        findings: Findings::of(error, model.warnings()),
    };
    json::output(error.map(Error::principal), fields)
}

fn metadata<S: Serializer>(selection: &Selection<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    let most_items = if selection.full { usize::MAX } else { ARRAY_ITEMS };
    // A JSON object must not repeat a name. Names are compared as text, because different invalid
    // bytes all become U+FFFD.
    let mut seen = HashSet::with_capacity(selection.keys.len());
    let keys = selection.keys.iter().filter(|key| seen.insert(String::from_utf8_lossy(key.name())));
    serializer.collect_map(keys.map(|key| {
        let value = key.value();
        let entry = KeyJson {
            r#type: value.value_type().name(),
            item_type: value.as_array().map(|array| array.item_type().name()),
            length: value.as_array().map(|array| array.len()),
            value: ValueJson { value, most_items },
        };
        (String::from_utf8_lossy(key.name()), entry)
    }))
}

fn tensors<S: Serializer>(selection: &Selection<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(selection.tensors().map(|tensor| TensorJson {
        name: String::from_utf8_lossy(tensor.entry.name()),
        r#type: tensor.entry.tensor_type().to_string(),
        type_id: tensor.entry.tensor_type().0,
        shape: tensor.entry.dims().collect(),
        bytes: tensor.bytes,
        file: tensor.file.to_string_lossy(),
        offset: tensor.offset,
    }))
}
