//! The screens that a flag asks for: keys and tensors one to a row, and statistics.

use super::fold::shape;
use super::selection::Selection;
use crate::cli::figures::percent;
use crate::cli::numbered::{Series, fold_by_number, with_counts};
use crate::cli::page::{Cell, Page};
use crate::cli::table::{self, Column};
use crate::display::{Count, Escaped, Size, short};
use crate::format::{Key, Value};
use crate::ops::{ModelKind, PlacedTensor, TensorStats};

fn type_of(value: Value<'_>) -> String {
    match value {
        Value::Array(array) => format!("{}[{}]", array.item_type().name(), array.len()),
        other => other.value_type().name().into(),
    }
}

/// The start of a vocabulary would take several lines in a narrow column.
fn first_of_many_strings(value: Value<'_>) -> Option<Value<'_>> {
    const MANY: usize = 100;
    let array = value.as_array().filter(|array| array.len() >= MANY)?;
    array.iter().next().filter(|first| first.as_bytes().is_some())
}

pub fn keys<'a>(page: &mut Page<'_>, selection: &Selection<'a>) {
    let is_brief = page.is_terminal() && !page.is_verbose() && !selection.full;
    let row = |key: &Key<'a>| {
        let value = match first_of_many_strings(key.value()).filter(|_| is_brief) {
            Some(first) => Cell::Text(format!("[\"{first}\", ...]")),
            None => Cell::key_value(key, selection.full),
        };
        vec![Cell::text(Escaped::new(key.name())), Cell::Text(type_of(key.value())), value]
    };
    let columns =
        [Column::text("key"), Column::text("type").optional(1), Column::wrapping("value")];
    table::show(page, &columns, || selection.keys.iter().map(row));
}

pub fn tensors(page: &mut Page<'_>, selection: &Selection<'_>) {
    let kind = selection.model.kind;
    let mut columns = vec![
        Column::text("name"),
        Column::text("type"),
        Column::text("shape (file order)"),
        Column::text("PyTorch order").optional(3),
        Column::number("bytes").optional(1),
    ];
    if kind != ModelKind::Single {
        columns.push(Column::text(kind.noun()).optional(2));
    }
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
        cells.into_iter().take(columns.len()).collect()
    };
    table::show(page, &columns, || selection.tensors().map(row));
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
    let most_blocks = rows.iter().map(|row| row.members.len()).max().unwrap_or(1);
    let blocks_per_bar = most_blocks.div_ceil(most_bars(page));
    let cells = |row: &Series<'_, PlacedTensor<'_>>| {
        let types = with_counts(row.members.iter().map(|tensor| tensor.entry.tensor_type()));
        let each: Vec<_> = row.members.iter().filter_map(|tensor| stats_of(tensor)).collect();
        let figures = figures(&each, blocks_per_bar);
        [row.name.clone(), types].into_iter().chain(figures).map(Cell::Text).collect()
    };
    let has_bars = most_blocks > 1;
    let has_bad_values = tensors.iter().filter_map(stats_of).any(|stats| stats.not_finite() > 0);
    let not_finite = Column::number("NaN/Inf");
    let columns = [
        Column::text("name"),
        Column::text("type").optional(2),
        Column::number("min"),
        Column::number("max"),
        Column::number("mean").optional(3),
        Column::number("std").optional(1),
        Column::number("zeros").optional(4),
        if has_bad_values { not_finite } else { not_finite.optional(5) },
        Column::text(if has_bars { "by block" } else { "" }),
    ];
    table::show(page, &columns, || rows.iter().map(cells));
    if has_bars {
        let blocks = Count::from(blocks_per_bar).of("block");
        let marks = if has_bad_values { " A ! means NaN or Inf." } else { "" };
        page.line(&format!("Each bar shows the largest absolute value in {blocks}.{marks}"));
    }
    if let [only] = &tensors[..]
        && let Some(stats) = stats_of(only)
    {
        histogram(page, stats);
    }
}

/// The bars of a row must leave room for its name and its most useful figures.
fn most_bars(page: &Page<'_>) -> usize {
    match page.width() {
        Some(width) if !page.is_verbose() => (width / 2).saturating_sub(24).max(10),
        _ => usize::MAX,
    }
}

fn figures(each: &[&TensorStats], blocks_per_bar: usize) -> Vec<String> {
    if each.is_empty() {
        return ["-"; 6].into_iter().chain(["cannot be decoded"]).map(String::from).collect();
    }
    let mut all = TensorStats::default();
    each.iter().for_each(|stats| all.add(stats));
    let numbers = [all.min().map(f64::from), all.max().map(f64::from), all.mean(), all.std()];
    let mut cells: Vec<_> = numbers.iter().map(|number| number.map_or("-".into(), short)).collect();
    cells.extend([percent(all.zeros()), Count(all.not_finite()).to_string()]);
    if each.len() > 1 {
        cells.push(each.chunks(blocks_per_bar).map(|blocks| bar(blocks, largest(&all))).collect());
    }
    cells
}

fn largest(stats: &TensorStats) -> f32 {
    stats.min().unwrap_or(0.0).abs().max(stats.max().unwrap_or(0.0).abs())
}

fn bar(blocks: &[&TensorStats], highest: f32) -> char {
    if blocks.iter().any(|stats| stats.not_finite() > 0) {
        return '!';
    }
    let height = blocks.iter().map(|stats| largest(stats)).fold(0.0, f32::max);
    // If every value is zero this is NaN, which becomes the lowest level.
    let level = (height / highest * LEVELS.len() as f32) as usize;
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
    let [from, to, values] = ["from", "to", "values"].map(Column::number);
    let columns = [from, to, values, Column::wrapping("")];
    table::show(page, &columns, || counts.iter().enumerate().map(row));
}
