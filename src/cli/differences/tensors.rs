//! Tensors that differ. The same change in many blocks is one row.

use gguf_toolkit::display::Count;
use gguf_toolkit::ops::{TensorDifference, TensorForm};

use crate::cli::numbered::{Series, fold_by_number, with_counts};
use crate::cli::page::{Cell, Page};

const MOST_ROWS: usize = 100;

pub fn show(page: &mut Page<'_>, tensors: &[TensorDifference], tensor_count: Option<u64>) {
    let count = Count::from(tensors.len());
    let verb = if tensors.len() == 1 { "differs" } else { "differ" };
    match tensor_count {
        Some(all) => page.heading("tensors", &format!(": {count} of {} {verb}", Count(all))),
        None => page.heading("tensors", &format!(": {count} {verb}")),
    }
    let dims = |form: &Option<TensorForm>| form.as_ref().map(|form| form.dims.clone());
    let rows = fold_by_number(tensors, |tensor| &tensor.name, |t| (dims(&t.a), dims(&t.b)));
    let cells = |row: &Series<'_, TensorDifference>| {
        vec![Cell::Text(format!("  {}", row.name)), Cell::Text(describe(&row.members))]
    };
    page.table(&["  name", "change"], || rows.iter().take(MOST_ROWS).map(cells), &[], true);
    if let more @ 1.. = rows.len().saturating_sub(MOST_ROWS) {
        page.line(&format!(
            "  and {}; --json lists every tensor",
            Count::from(more).of("more row")
        ));
    }
}

/// All the tensors have the same shapes.
fn describe(tensors: &[&TensorDifference]) -> String {
    let types = |side: fn(&TensorDifference) -> &Option<TensorForm>| {
        with_counts(tensors.iter().filter_map(|tensor| Some(side(tensor).as_ref()?.tensor_type)))
    };
    let (old, new) = (types(|tensor| &tensor.a), types(|tensor| &tensor.b));
    match (&tensors[0].a, &tensors[0].b) {
        (Some(a), Some(b)) if a.dims != b.dims => {
            format!("{old} {:?} -> {new} {:?}", a.dims, b.dims)
        }
        (Some(_), Some(_)) => format!("{old} -> {new}"),
        (Some(a), None) => format!("removed: {old} {:?}", a.dims),
        (None, b) => format!("added: {new} {:?}", b.as_ref().map_or(&[][..], |b| &b.dims)),
    }
}
