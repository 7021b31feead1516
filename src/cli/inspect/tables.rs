//! The screens that a flag asks for: keys and tensors one to a row, and statistics.

use super::fold::shape;
use super::selection::Selection;
use crate::cli::figures::percent;
use crate::cli::numbered::{Series, fold_by_number, with_counts};
use crate::cli::page::{Cell, Page};
use crate::display::{Count, Escaped, Size, short};
use crate::format::{Key, Value};
use crate::ops::{ModelKind, PlacedTensor, TensorStats};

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
    let kind = selection.model.kind;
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

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LONGEST_BAR: u64 = 40;

pub fn stats(page: &mut Page<'_>, selection: &Selection<'_>, folds: bool) {
    let stats_of = |tensor: &PlacedTensor<'_>| selection.inspection.stats(tensor.entry.name());
    let tensors: Vec<_> = selection.tensors().collect();
    let kind = |tensor: &PlacedTensor<'_>| {
        Some((stats_of(tensor).is_some(), (!folds).then(|| tensor.entry.name().to_vec())))
    };
    let rows = fold_by_number(&tensors, |tensor| tensor.entry.name(), kind);
    let cells = |row: &Series<'_, PlacedTensor<'_>>| {
        let types = with_counts(row.members.iter().map(|tensor| tensor.entry.tensor_type()));
        let each: Vec<_> = row.members.iter().filter_map(|tensor| stats_of(tensor)).collect();
        [row.name.clone(), types].into_iter().chain(figures(&each)).map(Cell::Text).collect()
    };
    let has_bars = rows.iter().any(|row| row.members.len() > 1);
    let titles = [
        "name",
        "type",
        "min",
        "max",
        "mean",
        "std",
        "zeros",
        "NaN/Inf",
        if has_bars { "by block" } else { "" },
    ];
    page.table(&titles, || rows.iter().map(cells), &[2, 3, 4, 5, 6, 7], true);
    if has_bars {
        page.line("Each bar is one block. Its height is the largest absolute value there, and ! means NaN or Inf.");
    }
    if let [only] = &tensors[..]
        && let Some(stats) = stats_of(only)
    {
        histogram(page, stats);
    }
}

fn figures(each: &[&TensorStats]) -> Vec<String> {
    if each.is_empty() {
        return ["-"; 6].into_iter().chain(["cannot be decoded"]).map(String::from).collect();
    }
    let mut all = TensorStats::default();
    each.iter().for_each(|stats| all.add(stats));
    let numbers = [all.min().map(f64::from), all.max().map(f64::from), all.mean(), all.std()];
    let mut cells: Vec<_> = numbers.iter().map(|number| number.map_or("-".into(), short)).collect();
    cells.extend([percent(all.zeros()), Count(all.not_finite()).to_string()]);
    if each.len() > 1 {
        cells.push(each.iter().map(|stats| bar(stats, largest(&all))).collect());
    }
    cells
}

fn largest(stats: &TensorStats) -> f32 {
    stats.min().unwrap_or(0.0).abs().max(stats.max().unwrap_or(0.0).abs())
}

fn bar(stats: &TensorStats, highest: f32) -> char {
    if stats.not_finite() > 0 {
        return '!';
    }
    // If every value is zero this is NaN, which becomes the lowest level.
    let level = (largest(stats) / highest * LEVELS.len() as f32) as usize;
    LEVELS[level.min(LEVELS.len() - 1)]
}

fn histogram(page: &mut Page<'_>, stats: &TensorStats) {
    let (Some(min), Some(max)) = (stats.min().map(f64::from), stats.max().map(f64::from)) else {
        return;
    };
    if min == max {
        return page.line(&format!("every finite value is {}", short(min)));
    }
    let counts = stats.histogram();
    let highest = counts.iter().copied().max().unwrap_or(0).max(1);
    // A narrow range needs more digits, or all its borders would look alike.
    let step = (max - min) / counts.len() as f64;
    let decimals = (1.0 - step.log10().floor()).max(0.0) as usize;
    let border = |index: usize| {
        let value = min + step * index as f64;
        if decimals <= 8 && value.abs() < 1e9 {
            format!("{value:.decimals$}")
        } else {
            short(value)
        }
    };
    let row = |(index, &count): (usize, &u64)| {
        let bar = "█".repeat((count * LONGEST_BAR).div_ceil(highest) as usize);
        [border(index), border(index + 1), Count(count).to_string(), bar]
            .into_iter()
            .map(Cell::Text)
            .collect()
    };
    page.line("");
    page.table(
        &["from", "to", "values", ""],
        || counts.iter().enumerate().map(row),
        &[0, 1, 2],
        true,
    );
}
