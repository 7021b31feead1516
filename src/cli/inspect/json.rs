//! `inspect --json`. Keys, tensors and array items are converted one at a time, as they are written.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::Error;
use crate::check::memory::{CacheSize, MemoryNeeds};
use crate::cli::wording;
use crate::display::path_text;
use crate::format::Endian;
use crate::ops::{ModelSummary, TensorStats};
use serde::{Serialize, Serializer};

use super::facts;
use super::selection::{Selection, Totals};
use crate::cli::figures::rounded;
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
    kind: &'static str,
    file_type: Option<&'static str>,
    bits_per_weight: Option<f64>,
    total_bytes: u64,
    matched: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<ValueJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<MemoryJson>,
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
    /// The outer `None` leaves the field out, and the inner one makes it null.
    #[serde(skip_serializing_if = "Option::is_none")]
    stats: Option<Option<StatsJson>>,
}

#[derive(Serialize)]
struct StatsJson {
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    std: Option<f64>,
    zeros: f64,
    not_finite: u64,
}

#[derive(Serialize)]
struct MemoryJson {
    weights: u64,
    experts: u64,
    cache: Option<u64>,
    context: Option<u64>,
    recurrent: Option<u64>,
    per_token: Option<u64>,
    why_not_known: Option<String>,
}

fn stats_json(stats: &TensorStats) -> StatsJson {
    StatsJson {
        min: stats.min().map(f64::from),
        max: stats.max().map(f64::from),
        mean: stats.mean().map(rounded),
        std: stats.std().map(rounded),
        zeros: stats.zeros(),
        not_finite: stats.not_finite(),
    }
}

fn memory_json(needs: &MemoryNeeds) -> MemoryJson {
    let cache = needs.cache.as_ref().ok();
    MemoryJson {
        weights: needs.weights,
        experts: needs.experts,
        cache: cache.map(CacheSize::bytes),
        context: needs.context,
        recurrent: cache.map(|cache| cache.recurrent),
        per_token: cache.map(|cache| cache.per_token),
        why_not_known: needs.cache.as_ref().err().map(wording::text),
    }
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
        version: facts::encoding(model).version(),
        byte_order: if facts::encoding(model).endian() == Endian::Big { "big" } else { "little" },
        tensor_count: summary.tensor_count,
        parameter_count: facts::parameter_count(model),
        kind: facts::kind(model).map_or("model", |(name, _)| name),
        file_type: facts::file_type(model).and_then(|(_, name)| name),
        bits_per_weight: facts::bits_per_weight(model),
        total_bytes: facts::total_bytes(model),
        matched: selection.totals(),
        value: selection.value.map(|value| ValueJson { value, most_items: usize::MAX }),
        memory: selection.memory.map(memory_json),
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
        file: path_text(tensor.file),
        offset: tensor.offset,
        stats:
            selection.has_stats.then(|| selection.model.stats(tensor.entry.name()).map(stats_json)),
    }))
}
