//! Keys and tensors, one to a row.

use gguf_toolkit::display::{Count, Escaped};
use gguf_toolkit::format::Value;
use gguf_toolkit::ops::{Inspection, ModelKind};

use super::Selection;
use crate::cli::page::Page;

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

fn titled(titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    std::iter::once(titles.iter().map(|&title| title.into()).collect()).chain(rows).collect()
}

pub fn keys(page: &mut Page, selection: &Selection<'_>) {
    if selection.keys.is_empty() {
        return;
    }
    let rows = selection.keys.iter().map(|key| {
        vec![
            Escaped::new(key.name()).to_string(),
            type_of(key.value()),
            selection.text_of(key.value()),
        ]
    });
    page.table(&titled(&["key", "type", "value"], rows), &[], true);
}

pub fn tensors(page: &mut Page, model: &Inspection, selection: &Selection<'_>) {
    if selection.tensors.is_empty() {
        return;
    }
    if !page.text.is_empty() {
        page.line("");
    }
    let kind = model.summary().kind;
    let titles = ["name", "type", "shape (file order)", "PyTorch order", "bytes", kind.noun()];
    let columns = titles.len() - usize::from(kind == ModelKind::Single);
    let rows = selection.tensors.iter().map(|tensor| {
        let reversed: Vec<_> = tensor.entry.dims().rev().map(|dim| dim.to_string()).collect();
        let cells = [
            Escaped::new(tensor.entry.name()).to_string(),
            tensor.entry.tensor_type().to_string(),
            shape(tensor.entry.dims()),
            format!("({})", reversed.join(", ")),
            Count(tensor.bytes).to_string(),
            tensor.file_number.to_string(),
        ];
        cells.into_iter().take(columns).collect()
    });
    page.table(&titled(&titles[..columns], rows), &[4], false);
}
