//! `inspect --json`. Keys, tensors and array items are converted one at a time, as they are written.

use std::collections::HashSet;

use serde::Serialize;

use super::selection::{self, Selection};
use crate::Error;
use crate::check::memory::{CacheSize, MemoryNeeds};
use crate::cli::figures::rounded;
use crate::cli::json::{self, LazyList, LazyMap, ValueJson, object};
use crate::cli::wording;
use crate::display::path_text;
use crate::format::Value;
use crate::ops::{PlacedTensor, TensorStats};

/// How many items of an array are given without `--full`.
const ARRAY_ITEMS: usize = 16;

pub fn inspection<'a>(selection: &'a Selection<'a>, error: Option<&'a Error>) -> impl Serialize {
    let Selection { inspection, model, .. } = selection;
    let fields = object! {
        complete: inspection.is_complete(),
        files: json::list(&model.files, |file| json::file(&file.path, file.stat.len)),
        expected_files: model.expected_files,
        version: selection::encoding(model).version(),
        byte_order: json::byte_order(selection::encoding(model)),
        tensor_count: model.tensor_count(),
        parameter_count: selection::parameter_count(model),
        kind: selection::kind(inspection).map_or("model", |(name, _)| name),
        file_type: selection::file_type(model).and_then(|(_, name)| name),
        bits_per_weight: selection::bits_per_weight(model),
        total_bytes: selection::total_bytes(model),
        matched: selection.totals(),
        #[serde(flatten)]
        value: selection.value.map(|value| object! { value: ValueJson::in_full(value) }),
        #[serde(flatten)]
        memory: selection.memory.map(|needs| object! { memory: memory(needs) }),
        #[serde(flatten)]
        chat: selection.chat.map(|preview| object! { chat: super::chat::to_json(preview) }),
        metadata: metadata(selection),
        tensors: LazyList(|| selection.tensors().map(|placed| tensor(selection, placed))),
        findings: json::findings(error, inspection.warnings()),
    };
    json::output(error.map(Error::principal), fields)
}

fn memory(needs: &MemoryNeeds) -> impl Serialize {
    let (cache, settings) = (needs.cache.size.as_ref().ok(), needs.cache.settings);
    object! {
        weights: needs.weights,
        experts: needs.experts,
        cache: cache.map(CacheSize::bytes),
        context: settings.context,
        recurrent: cache.map(|cache| cache.recurrent),
        per_token: cache.map(|cache| cache.per_token),
        why_not_known: needs.cache.size.as_ref().err().map(wording::text),
        parallel: settings.slots,
        projector: needs.projector.as_ref().map(|(path, bytes)| json::file(path, *bytes)),
    }
}

fn metadata(selection: &Selection<'_>) -> impl Serialize {
    let most_items = if selection.full { usize::MAX } else { ARRAY_ITEMS };
    LazyMap(move || {
        // A JSON object must not repeat a name. Names are compared as text, because different invalid
        // bytes all become U+FFFD.
        let mut seen = HashSet::with_capacity(selection.keys.len());
        let entries = selection
            .keys
            .iter()
            .map(move |key| (String::from_utf8_lossy(key.name()), entry(key.value(), most_items)));
        entries.filter(move |(name, _)| seen.insert(name.clone()))
    })
}

fn entry(value: Value<'_>, most_items: usize) -> impl Serialize {
    object! {
        r#type: value.value_type().name(),
        #[serde(flatten)]
        array: value.as_array().map(|array| {
            object! { item_type: array.item_type().name(), length: array.len() }
        }),
        value: ValueJson { value, most_items },
    }
}

fn tensor(selection: &Selection<'_>, placed: PlacedTensor<'_>) -> impl Serialize {
    let PlacedTensor { entry, bytes, file, offset, .. } = placed;
    let with_stats = || object! { stats: selection.inspection.stats(entry.name()).map(stats) };
    object! {
        name: String::from_utf8_lossy(entry.name()),
        r#type: entry.tensor_type().to_string(),
        type_id: entry.tensor_type().0,
        shape: Vec::from_iter(entry.dims()),
        bytes,
        file: path_text(file),
        offset,
        #[serde(flatten)]
        stats: selection.has_stats.then(with_stats),
    }
}

fn stats(stats: &TensorStats) -> impl Serialize {
    object! {
        min: stats.min().map(f64::from),
        max: stats.max().map(f64::from),
        mean: stats.mean().map(rounded),
        std: stats.std().map(rounded),
        zeros: stats.zeros(),
        not_finite: stats.not_finite(),
    }
}
