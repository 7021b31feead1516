//! Tables with one line for each row. A terminal gets the columns that fit, and a pipe gets all.

use anstyle::Style;

use super::page::{Cell, NARROWEST_COLUMN, Page, column_widths};
use super::styles::LABEL;

const GAP: &str = "  ";

#[derive(Clone, Copy)]
pub struct Column<'t> {
    title: &'t str,
    is_number: bool,
    /// Zero for a column that is always shown. The others are tried from the lowest rank up.
    rank: u8,
    wraps: bool,
}

impl<'t> Column<'t> {
    pub fn text(title: &'t str) -> Self {
        Self { title, is_number: false, rank: 0, wraps: false }
    }

    /// Its cells are aligned to the right.
    pub fn number(title: &'t str) -> Self {
        Self { is_number: true, ..Self::text(title) }
    }

    /// For the last column, if its cells may be long: they go on in the next line.
    pub fn wrapping(title: &'t str) -> Self {
        Self { wraps: true, ..Self::text(title) }
    }

    /// It is left out if there is no room for it after the columns of a lower rank.
    pub fn optional(self, rank: u8) -> Self {
        Self { rank, ..self }
    }
}

/// `rows` is called twice, to measure and then to print, so that no row has to be kept.
pub fn show<'a, Rows: Iterator<Item = Vec<Cell<'a>>>>(
    page: &mut Page<'_>,
    columns: &[Column<'_>],
    rows: impl Fn() -> Rows,
) {
    let titles = || columns.iter().map(|column| Cell::text(column.title)).collect();
    let all_rows = || std::iter::once(titles()).chain(rows());
    let mut widths = column_widths(all_rows());
    for (width, _) in widths.iter_mut().zip(columns).filter(|(_, column)| column.wraps) {
        *width = NARROWEST_COLUMN.min(*width);
    }
    let is_shown = choose(columns, &widths, page.width().filter(|_| !page.is_verbose()));
    let (shown, mut widths) = (select(columns.to_vec(), &is_shown), select(widths, &is_shown));

    // If the table is still too wide, the first cells that make it so get lines of their own.
    let excess = total(&widths).saturating_sub(page.width().unwrap_or(usize::MAX));
    widths[0] = widths[0].saturating_sub(excess);
    let numbers: Vec<_> = (0..shown.len()).filter(|&index| shown[index].is_number).collect();
    let indent = match shown.last() {
        Some(last) if last.wraps => total(&widths) - widths[shown.len() - 1],
        _ => 4,
    };
    for (index, row) in all_rows().enumerate() {
        let style = if index == 0 { LABEL } else { Style::new() };
        let mut row = select(row, &is_shown);
        if row[0].width() > widths[0] {
            let first = std::mem::replace(&mut row[0], Cell::text(""));
            page.row(style, &[first], &[0], &[], GAP, 4);
        }
        page.row(style, &row, &widths, &numbers, GAP, indent);
    }

    let left_out = columns.iter().zip(&is_shown).filter(|(_, is_shown)| !**is_shown);
    let left_out: Vec<_> = left_out.map(|(column, _)| column.title).collect();
    if !left_out.is_empty() && !page.is_quiet() {
        page.line(&format!("(columns left out: {}; -v shows them)", left_out.join(", ")));
    }
}

/// Which of the columns fit in `room`.
fn choose(columns: &[Column<'_>], widths: &[usize], room: Option<usize>) -> Vec<bool> {
    let Some(room) = room else { return vec![true; columns.len()] };
    let mut is_shown: Vec<_> = columns.iter().map(|column| column.rank == 0).collect();
    let mut optional: Vec<_> = (0..columns.len()).filter(|&index| !is_shown[index]).collect();
    optional.sort_by_key(|&index| columns[index].rank);
    for index in optional {
        let used = total(&select(widths.to_vec(), &is_shown));
        is_shown[index] = used + GAP.len() + widths[index] <= room;
    }
    is_shown
}

fn select<T>(items: Vec<T>, is_shown: &[bool]) -> Vec<T> {
    items
        .into_iter()
        .zip(is_shown)
        .filter_map(|(item, is_shown)| is_shown.then_some(item))
        .collect()
}

fn total(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GAP.len() * widths.len().saturating_sub(1)
}
