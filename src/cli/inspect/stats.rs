//! The screen of `--stats`.

use crate::display::Count;
use crate::ops::{PlacedTensor, TensorStats};

use super::selection::Selection;
use crate::cli::figures::{percent, short};
use crate::cli::numbered::{Series, fold_by_number, with_counts};
use crate::cli::page::{Cell, Page};

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LONGEST_BAR: u64 = 40;

pub fn show(page: &mut Page<'_>, selection: &Selection<'_>, folds: bool) {
    let stats_of = |tensor: &PlacedTensor<'_>| selection.model.stats(tensor.entry.name());
    let tensors: Vec<_> = selection.tensors().collect();
    let kind = |tensor: &PlacedTensor<'_>| {
        (stats_of(tensor).is_some(), (!folds).then(|| tensor.entry.name().to_vec()))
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
