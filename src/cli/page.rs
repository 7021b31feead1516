//! Lays text out for a terminal's width. In a pipe nothing is wrapped, cut or set side by side, so
//! that each line stands alone for `grep`.

use std::io::IsTerminal;

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::console::LABEL;

const NARROWEST: usize = 30;
const NARROWEST_COLUMN: usize = 20;

pub struct Page {
    width: Option<usize>,
    pub text: String,
}

impl Page {
    pub fn for_stdout() -> Self {
        let stdout = std::io::stdout();
        let columns =
            || terminal_size::terminal_size_of(&stdout).map_or(80, |size| size.0.0.into());
        Self { width: stdout.is_terminal().then(|| columns().max(NARROWEST)), text: String::new() }
    }

    pub fn is_terminal(&self) -> bool {
        self.width.is_some()
    }

    fn fits(&self, width: usize) -> bool {
        self.width.is_none_or(|limit| width <= limit)
    }

    /// `label` in `style`, then `text`. Lines that are wrapped go on at `indent`.
    pub fn styled(&mut self, style: Style, label: &str, text: &str, indent: usize) {
        let whole = format!("{label}{text}");
        let (mut rest, mut label_left, mut margin) = (whole.trim_end(), label.len(), 0);
        loop {
            let room = self.width.map_or(usize::MAX, |width| width - margin);
            let (line, later) = break_line(rest, room);
            let (styled, plain) = line.split_at(label_left.min(line.len()));
            let style = if styled.trim().is_empty() { Style::new() } else { style };
            self.text += &format!("{:margin$}{style}{styled}{style:#}{plain}\n", "");
            if later.is_empty() {
                return;
            }
            label_left = label_left.saturating_sub(rest.len() - later.len());
            (rest, margin) =
                (later, indent.min(self.width.unwrap_or(NARROWEST) - NARROWEST_COLUMN));
        }
    }

    /// One line however long it is, for text that the user will copy.
    pub fn unwrapped(&mut self, indent: usize, text: &str) {
        self.text += &format!("{:indent$}{text}\n", "");
    }

    pub fn heading(&mut self, title: &str, remark: &str) {
        self.styled(LABEL, title, remark, 2);
    }

    pub fn line(&mut self, text: &str) {
        self.styled(Style::new(), "", text, 2);
    }

    /// Indented rows, in as many columns side by side as fit. Several grids line up by sharing
    /// `widths`, unless columns of their own would save lines.
    pub fn grid(&mut self, rows: &[Vec<String>], widths: &[usize]) {
        const GUTTER: &str = "   ";
        let most_across = if self.is_terminal() { 4 } else { 1 };
        let layouts = (1..=most_across).rev().flat_map(|across| {
            let down = rows.len().div_ceil(across).max(1);
            let shared = rows.chunks(down).map(|_| widths.to_vec()).collect::<Vec<_>>();
            [(down, shared), (down, rows.chunks(down).map(column_widths).collect())]
        });
        let fits = |(_, columns): &(usize, Vec<Vec<usize>>)| {
            let cells =
                columns.iter().map(|widths| widths.iter().sum::<usize>() + widths.len() - 1);
            self.fits(cells.map(|cell| cell + GUTTER.len()).sum::<usize>().saturating_sub(1))
        };
        let (down, columns) = { layouts }.find(fits).unwrap_or((rows.len(), vec![widths.to_vec()]));
        for first in 0..down.min(rows.len()) {
            let cells = rows[first..].iter().step_by(down).zip(&columns);
            let cells: Vec<_> = cells.map(|(row, widths)| align(row, widths, &[], " ")).collect();
            self.styled(Style::new(), "", &format!("  {}", cells.join(GUTTER)), widths[0] + 3);
        }
    }

    /// A table under a row of titles. The last column wraps if it is `flowing`. Where the rest is
    /// too wide even so, each row's first cell gets a line to itself.
    pub fn table(&mut self, rows: &[Vec<String>], to_the_right: &[usize], flowing: bool) {
        const GAP: &str = "  ";
        let mut widths = column_widths(rows);
        if let Some(last) = widths.last_mut().filter(|_| flowing) {
            *last = NARROWEST_COLUMN.min(*last);
        }
        let stacked = !self.fits(widths.iter().map(|w| w + GAP.len()).sum::<usize>() - GAP.len());
        if stacked {
            widths[0] = 0;
        }
        let last_starts = widths.iter().rev().skip(1).map(|w| w + GAP.len()).sum();
        for (index, row) in rows.iter().enumerate() {
            let mut row = row.clone();
            let first = stacked.then(|| std::mem::take(&mut row[0]));
            for line in first.into_iter().chain([align(&row, &widths, to_the_right, GAP)]) {
                let (label, text) = if index == 0 { (&line[..], "") } else { ("", &line[..]) };
                self.styled(LABEL, label, text, if flowing { last_starts } else { 4 });
            }
        }
    }
}

pub fn column_widths<'a>(rows: impl IntoIterator<Item = &'a Vec<String>>) -> Vec<usize> {
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.len()), 0);
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
    }
    // One freak name must not push every other row off the screen.
    widths.into_iter().map(|width: usize| width.min(100)).collect()
}

fn align(row: &[String], widths: &[usize], to_the_right: &[usize], gap: &str) -> String {
    let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        if to_the_right.contains(&column) { padding + cell } else { format!("{cell}{padding}") }
    });
    cells.collect::<Vec<_>>().join(gap)
}

/// The most that fits in `room`, and the rest. It breaks after a comma or at a space if it can.
fn break_line(text: &str, room: usize) -> (&str, &str) {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > room
    });
    let Some((end, _)) = overflow else { return (text, "") };
    let late_enough = |at: &usize| *at > end * 2 / 3;
    let at_comma = text[..end].rfind(", ").map(|at| at + 1).filter(late_enough);
    let at = at_comma.or_else(|| text[..end].rfind(' ').filter(late_enough)).unwrap_or(end);
    let at = outside_backticks(text, at);
    (text[..at].trim_end(), text[at..].trim_start())
}

/// Moves a break out of a command in backticks: to before the command, or if that starts the line,
/// to after it.
fn outside_backticks(text: &str, at: usize) -> usize {
    const LONGEST_COMMAND: usize = 200;
    let is_inside = text[..at].matches('`').count() % 2 == 1;
    match (text[..at].rfind('`'), text[at..].find('`')) {
        // A chat template may have backticks too, far apart.
        (Some(start), Some(rest)) if is_inside && at + rest - start <= LONGEST_COMMAND => {
            if text[..start].trim().is_empty() { at + rest + 1 } else { start }
        }
        _ => at,
    }
}
