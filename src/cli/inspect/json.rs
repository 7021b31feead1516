//! `inspect --json`.

use gguf_toolkit::Error;
use gguf_toolkit::format::{Endian, Value};
use gguf_toolkit::ops::Inspection;
use serde_json::{Map, Value as Json, json};

use super::Selection;
use crate::cli::json::{envelope, files, path};

const ARRAY_ITEMS: usize = 16;

pub fn inspection(model: &Inspection, selection: &Selection<'_>, error: Option<&Error>) -> Json {
    let most_items = if selection.full { usize::MAX } else { ARRAY_ITEMS };
    let mut metadata = Map::new();
    for key in &selection.keys {
        let name = String::from_utf8_lossy(key.name());
        metadata.entry(name).or_insert_with(|| typed(key.value(), most_items));
    }
    let tensors = selection.tensors.iter().map(|tensor| {
        json!({
            "name": String::from_utf8_lossy(tensor.entry.name()),
            "type": tensor.entry.tensor_type().to_string(),
            "type_id": tensor.entry.tensor_type().0,
            "shape": tensor.entry.dims().collect::<Json>(),
            "bytes": tensor.bytes,
            "file": path(tensor.file),
            "offset": tensor.offset,
        })
    });
    let (summary, encoding) = (model.summary(), model.encoding());
    let mut fields = json!({
        "complete": model.is_complete(),
        "files": files(&summary),
        "expected_files": summary.expected_files,
        "version": encoding.version(),
        "byte_order": if encoding.endian() == Endian::Big { "big" } else { "little" },
        "tensor_count": summary.tensor_count,
        "parameter_count": model.parameter_count(),
    });
    // Moved in, as `json!` would copy them.
    fields["metadata"] = metadata.into();
    fields["tensors"] = tensors.collect();
    envelope(error, model.warnings(), fields)
}

fn typed(value: Value<'_>, most_items: usize) -> Json {
    let mut entry = json!({ "type": value.value_type().name() });
    if let Value::Array(array) = value {
        entry["item_type"] = array.item_type().name().into();
        entry["length"] = array.len().into();
    }
    entry["value"] = plain(value, most_items);
    entry
}

fn plain(value: Value<'_>, most_items: usize) -> Json {
    match value {
        Value::Array(array) => {
            array.iter().take(most_items).map(|item| plain(item, usize::MAX)).collect()
        }
        Value::String(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Bool(truth) => truth.into(),
        // By way of its shortest text, so that 1e-5 does not become 9.999999747378752e-6.
        Value::F32(x) => float(x.to_string().parse().unwrap_or(x.into())),
        Value::F64(x) => float(x),
        Value::U64(n) => n.into(),
        integer => integer.as_integer().and_then(|n| i64::try_from(n).ok()).into(),
    }
}

/// JSON has no numbers for these, and `null` would lose which it was.
fn float(x: f64) -> Json {
    match x {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if x.is_nan() => "NaN".into(),
        _ => x.into(),
    }
}
