//! Tensors that differ. The same change in many blocks is one row.

use crate::display::{Count, Escaped};
use crate::ops::{TensorDifference, TensorForm};

use crate::cli::figures::{percent, short};
use crate::cli::numbered::{Series, find_number, fold_by_number, with_counts};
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
    let kind = |t: &TensorDifference| (dims(&t.a), dims(&t.b), t.distance.is_some());
    let rows = fold_by_number(tensors, |tensor| &tensor.name, kind);
    let has_figures = tensors.iter().any(|tensor| tensor.distance.is_some());
    let cells = |row: &Series<'_, TensorDifference>| {
        let mut cells = vec![format!("  {}", row.name), describe(&row.members)];
        cells.extend(figures(&row.members));
        cells.into_iter().map(Cell::Text).collect()
    };
    let titles = ["  name", "change", "mean", "worst", "RMSE", "largest", "cosine", "worst in"];
    if has_figures {
        page.line(
            "  mean and worst are relative errors; RMSE, largest error and cosine are of the worst tensor",
        );
    }
    let (titles, to_the_right) =
        if has_figures { (&titles[..], 2..7) } else { (&titles[..2], 0..0) };
    let shown = || rows.iter().take(MOST_ROWS).map(cells);
    page.table(titles, shown, &Vec::from_iter(to_the_right), !has_figures);
    if let more @ 1.. = rows.len().saturating_sub(MOST_ROWS) {
        page.line(&format!(
            "  and {}; --json lists every tensor",
            Count::from(more).of("more row")
        ));
    }
}

fn figures(tensors: &[&TensorDifference]) -> Vec<String> {
    let worst = tensors.iter().rev().max_by(|one, other| one.badness().total_cmp(&other.badness()));
    let Some((worst, distance)) = worst.and_then(|worst| Some((worst, worst.distance?))) else {
        return Vec::new();
    };
    let errors: Vec<_> =
        tensors.iter().filter_map(|tensor| tensor.distance?.relative_error()).collect();
    let mean = (!errors.is_empty()).then(|| errors.iter().sum::<f64>() / errors.len() as f64);
    let or_dash = |figure: Option<String>| figure.unwrap_or("-".into());
    let number_end =
        find_number(&worst.name, 0).filter(|_| tensors.len() > 1).map_or(0, |digits| digits.end);
    let mut place = Escaped::new(&worst.name[..number_end as usize]).to_string();
    if distance.not_finite() > 0 {
        place += &format!(" (NaN or Inf differs in {})", Count(distance.not_finite()).of("value"));
    }
    vec![
        or_dash(mean.map(percent)),
        or_dash(distance.relative_error().map(percent)),
        or_dash(distance.rmse().map(short)),
        or_dash(distance.max_error().map(short)),
        or_dash(distance.cosine().map(|cosine| format!("{cosine:.5}"))),
        place.trim_start().into(),
    ]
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
        (Some(_), Some(_)) if tensors.iter().any(is_retyped) => format!("{old} -> {new}"),
        (Some(_), Some(_)) if tensors[0].distance.is_some() => format!("values differ ({old})"),
        (Some(_), Some(_)) => format!("bytes differ ({old}, which cannot be decoded)"),
        (Some(a), None) => format!("removed: {old} {:?}", a.dims),
        (None, b) => format!("added: {new} {:?}", b.as_ref().map_or(&[][..], |b| &b.dims)),
    }
}

fn is_retyped(tensor: &&TensorDifference) -> bool {
    tensor.a.as_ref().map(|a| a.tensor_type) != tensor.b.as_ref().map(|b| b.tensor_type)
}
