//! Keys and tensors, one to a row.

use crate::display::{Count, Escaped, Size};
use crate::format::{Key, Value};
use crate::ops::{ModelKind, PlacedTensor};

use super::selection::Selection;
use crate::cli::page::{Cell, Page};

/// `[192, 512, 64]`
pub fn shape(dims: impl Iterator<Item = u64>) -> String {
    format!("{:?}", dims.collect::<Vec<_>>())
}

fn type_of(value: Value<'_>) -> String {
    match value {
        Value::Array(array) => format!("{}[{}]", array.item_type().name(), array.len()),
        other => other.value_type().name().into(),
    }
}

pub fn keys<'a>(page: &mut Page<'_>, selection: &Selection<'a>) {
    let row = |key: &Key<'a>| {
        vec![
            Cell::text(Escaped::new(key.name())),
            Cell::Text(type_of(key.value())),
            Cell::key_value(key, selection.full),
        ]
    };
    page.table(&["key", "type", "value"], || selection.keys.iter().map(row), &[], true);
}

pub fn tensors(page: &mut Page<'_>, selection: &Selection<'_>) {
    let kind = selection.model.summary().kind;
    let titles = ["name", "type", "shape (file order)", "PyTorch order", "bytes", kind.noun()];
    let columns = titles.len() - usize::from(kind == ModelKind::Single);
    let row = |tensor: PlacedTensor<'_>| {
        let reversed: Vec<_> = tensor.entry.dims().rev().map(|dim| dim.to_string()).collect();
        let cells = [
            Cell::text(Escaped::new(tensor.entry.name())),
            Cell::text(tensor.entry.tensor_type()),
            Cell::Text(shape(tensor.entry.dims())),
            Cell::Text(format!("({})", reversed.join(", "))),
            Cell::text(Count(tensor.bytes)),
            Cell::text(tensor.file_number),
        ];
        cells.into_iter().take(columns).collect()
    };
    page.table(&titles[..columns], || selection.tensors().map(row), &[4], false);
}

pub fn total(page: &mut Page<'_>, selection: &Selection<'_>) {
    let totals = selection.totals();
    let (tensors, parameters) =
        (Count(totals.tensors).of("tensor"), Count(totals.parameters).of("parameter"));
    page.line(&format!("total: {tensors}, {parameters}, {}", Size(totals.bytes)));
}
