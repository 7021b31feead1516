//! Lays text out for a terminal's width. In a pipe nothing is wrapped, cut or set side by side, so
//! that each line stands alone for `grep`.

use std::fmt::{self, Display, Write as _};
use std::io::{Cursor, IsTerminal, Write};

use anstyle::Style;
use terminal_size::{Height, Width, terminal_size_of};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::styles::{CAUTION, LABEL};
use super::wording::Wording;
use crate::format::{Key, Value, value_name};

/// Long output is collected up to this many bytes, and then written.
pub const BUFFER_BYTES: usize = 64 << 10;

const NARROWEST: usize = 30;
pub const NARROWEST_COLUMN: usize = 20;
/// One very long name must not push every other row off the screen.
const WIDEST_COLUMN: usize = 100;

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Where the text of a page goes, and how much of it the user wants.
pub trait Printer {
    fn print_on(&self, stream: Stream, text: &str);
    fn is_verbose(&self) -> bool;
    fn is_quiet(&self) -> bool;
}

/// Text for stdout or stderr. It is printed as it grows, and the last of it when the page is dropped.
pub struct Page<'c> {
    printer: &'c dyn Printer,
    stream: Stream,
    /// `None` in a pipe, where nothing is wrapped.
    width: Option<usize>,
    /// What has not been printed yet.
    text: String,
}

/// One entry in a row of a table or a grid.
pub enum Cell<'a> {
    Text(String),
    /// A value in full that is wider than any column. It becomes text only as it is printed.
    LongValue(Value<'a>),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Display) -> Self {
        Self::Text(text.to_string())
    }

    /// Long strings and arrays are shortened unless `full` is set. A number that stands for a choice
    /// is shown with its name.
    pub fn key_value(key: &Key<'a>, full: bool) -> Self {
        let (value, mut room) = (key.value(), Cursor::new([0; 10 * WIDEST_COLUMN]));
        match value_name(key.name(), value) {
            Some(name) => Self::Text(format!("{value} ({name})")),
            None if !full => Self::text(value),
            None if write!(room, "{value:#}").is_ok() => Self::Text(format!("{value:#}")),
            None => Self::LongValue(value),
        }
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Text(text) => text.width().min(WIDEST_COLUMN),
            Self::LongValue(_) => WIDEST_COLUMN,
        }
    }
}

impl<'c> Page<'c> {
    pub fn new(printer: &'c dyn Printer) -> Self {
        let stdout = std::io::stdout();
        let width = stdout.is_terminal().then(|| columns(terminal_size_of(&stdout)));
        Self { printer, stream: Stream::Stdout, width, text: String::new() }
    }

    pub fn on_stderr(printer: &'c dyn Printer) -> Self {
        let stderr = std::io::stderr();
        let width = stderr.is_terminal().then(|| columns(terminal_size_of(&stderr)));
        Self { printer, stream: Stream::Stderr, width, text: String::new() }
    }

    fn push(&mut self, text: &str) {
        self.text += text;
        if self.text.len() >= BUFFER_BYTES {
            self.printer.print_on(self.stream, &self.text);
            self.text.clear();
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.width.is_some()
    }

    pub fn width(&self) -> Option<usize> {
        self.width
    }

    pub fn is_verbose(&self) -> bool {
        self.printer.is_verbose()
    }

    pub fn is_quiet(&self) -> bool {
        self.printer.is_quiet()
    }

    fn fits(&self, width: usize) -> bool {
        self.width.is_none_or(|limit| width <= limit)
    }

    /// Starts a line whose first `styled_bytes` have this style.
    fn paragraph(&mut self, indent: usize, style: Style, styled_bytes: usize) -> Paragraph<'_, 'c> {
        let deepest = self.width.unwrap_or(NARROWEST) - NARROWEST_COLUMN;
        Paragraph {
            page: self,
            indent: indent.min(deepest),
            margin: 0,
            style,
            styled_bytes,
            pending: String::new(),
            most_pending: BUFFER_BYTES,
        }
    }

    /// `label` in `style`, then `text`. Lines that are wrapped go on at `indent`.
    pub fn styled(&mut self, style: Style, label: &str, text: &str, indent: usize) {
        let mut line = self.paragraph(indent, style, label.len());
        line.add(label);
        line.add(text);
        line.finish();
    }

    /// One line however long it is, for text that the user will copy.
    pub fn unwrapped(&mut self, indent: usize, text: &str) {
        self.push(&format!("{:indent$}{text}\n", ""));
    }

    /// `words` and then a command, which is never wrapped, because the user will copy it.
    pub fn command(&mut self, words: &str, command: &str) {
        self.words_and_command(Style::new(), "", words, command, 2);
    }

    /// A detail or a hint of a finding, after a `label` that may begin with spaces.
    pub fn wording(&mut self, style: Style, label: &str, wording: &Wording, indent: usize) {
        match wording.words_and_command() {
            (words, "") => self.styled(style, label, words, indent),
            (words, command) => self.words_and_command(style, label, words, command, indent),
        }
    }

    fn words_and_command(
        &mut self,
        style: Style,
        label: &str,
        words: &str,
        command: &str,
        indent: usize,
    ) {
        if words.is_empty() || self.fits(label.width() + words.width() + command.width()) {
            let style = if label.trim().is_empty() { Style::new() } else { style };
            return self.push(&format!("{style}{label}{style:#}{words}{command}\n"));
        }
        self.styled(style, label, words, indent);
        self.unwrapped(indent, command);
    }

    pub fn note(&mut self, text: &str) {
        self.styled(CAUTION, "note:", &format!(" {text}"), "note: ".len());
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| self.line(&line));
    }

    pub fn heading(&mut self, title: &str, remark: &str) {
        self.styled(LABEL, title, remark, 2);
    }

    pub fn line(&mut self, text: &str) {
        self.styled(Style::new(), "", text, 2);
    }

    /// Indented rows, in as many columns side by side as fit. Several grids line up by sharing
    /// `widths`, unless columns of their own would save lines.
    pub fn grid<'a, T>(
        &mut self,
        rows: &[T],
        cells: impl Fn(&T) -> Vec<Cell<'a>>,
        widths: &[usize],
    ) {
        const GUTTER: &str = "   ";
        // A pipe tries no layout, and so gets the single column that is the fallback below.
        let most_across = if self.is_terminal() { 4 } else { 0 };
        let layouts = (1..=most_across).rev().flat_map(|across| {
            let down = rows.len().div_ceil(across).max(1);
            let shared = rows.chunks(down).map(|_| widths.to_vec()).collect::<Vec<_>>();
            let own = rows.chunks(down).map(|column| column_widths(column.iter().map(&cells)));
            [(down, shared), (down, own.collect())]
        });
        let fits = |(_, columns): &(usize, Vec<Vec<usize>>)| {
            let totals =
                columns.iter().map(|widths| widths.iter().sum::<usize>() + widths.len() - 1);
            self.fits(totals.map(|total| total + GUTTER.len()).sum::<usize>().saturating_sub(1))
        };
        let (down, columns) = { layouts }.find(fits).unwrap_or((rows.len(), vec![widths.to_vec()]));
        for first in 0..down.min(rows.len()) {
            let mut line = self.paragraph(widths[0] + 3, Style::new(), 0);
            line.add("  ");
            for (row, widths) in rows[first..].iter().step_by(down).zip(&columns) {
                add_cells(&mut line, &cells(row), widths, &[], " ");
                line.add(GUTTER);
            }
            line.finish();
        }
    }

    /// One row of cells, each padded to the width of its column. It goes on at `indent` if it is wrapped.
    pub fn row(
        &mut self,
        style: Style,
        cells: &[Cell<'_>],
        widths: &[usize],
        to_the_right: &[usize],
        gap: &str,
        indent: usize,
    ) {
        let mut line = self.paragraph(indent, style, usize::MAX);
        add_cells(&mut line, cells, widths, to_the_right, gap);
        line.finish();
    }
}

impl Drop for Page<'_> {
    fn drop(&mut self) {
        // The console keeps a failure to write, and reports it when it is closed.
        self.printer.print_on(self.stream, &self.text);
    }
}

fn columns(size: Option<(Width, Height)>) -> usize {
    size.map_or(80, |(Width(columns), _)| columns.into()).max(NARROWEST)
}

pub fn column_widths<'a>(rows: impl Iterator<Item = Vec<Cell<'a>>>) -> Vec<usize> {
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.len()), 0);
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
    }
    widths
}

/// Adds the cells to the line, each padded to the width of its column.
fn add_cells(
    line: &mut Paragraph<'_, '_>,
    cells: &[Cell<'_>],
    widths: &[usize],
    to_the_right: &[usize],
    gap: &str,
) {
    for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
        if column > 0 {
            line.add(gap);
        }
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        match cell {
            Cell::Text(text) if to_the_right.contains(&column) => line.add(padding + text),
            Cell::Text(text) => line.add(format_args!("{text}{padding}")),
            Cell::LongValue(value) => line.add(format_args!("{value:#}")),
        }
    }
}

/// Text in backticks that is longer than this is not taken for a command.
const LONGEST_COMMAND: usize = 200;

/// One line of text, wrapped to a terminal's width. A long one is printed while it is still being
/// written, because a value in full can be many times as large as the header that it is from.
struct Paragraph<'a, 'c> {
    page: &'a mut Page<'c>,
    /// The margin of every line but the first. It is less than the width.
    indent: usize,
    /// The margin of the line that is printed next.
    margin: usize,
    style: Style,
    /// How many more bytes are to be printed in `style`.
    styled_bytes: usize,
    /// Text that has been added and not yet printed.
    pending: String,
    /// The length that `pending` may reach before some of it is printed.
    most_pending: usize,
}

impl Paragraph<'_, '_> {
    fn add(&mut self, text: impl Display) {
        // This cannot fail: the console keeps a failure to write, and reports it later.
        let _ = write!(self, "{text}");
    }

    /// Prints the rest of the text, without the spaces at its end.
    fn finish(mut self) {
        self.print(true);
        self.page.push("\n");
    }

    /// Prints the pending text, except for what more text could still change.
    fn print(&mut self, is_finished: bool) {
        let text = self.pending.trim_end();
        let mut rest = text;
        while !rest.is_empty() {
            let (line, later) = match self.page.width {
                Some(width) => break_line(rest, width - self.margin),
                None => (rest, ""),
            };
            // The place of a break depends on the text after it, which may hold a backtick.
            if !is_finished && self.page.is_terminal() && later.len() < 2 * LONGEST_COMMAND {
                break;
            }
            let (styled, plain) = line.split_at(self.styled_bytes.min(line.len()));
            let style = if styled.trim().is_empty() { Style::new() } else { self.style };
            self.page.push(&format!("{:1$}{style}{styled}{style:#}{plain}", "", self.margin));
            if !later.is_empty() {
                self.page.push("\n");
                self.margin = self.indent;
            }
            self.styled_bytes = self.styled_bytes.saturating_sub(rest.len() - later.len());
            rest = later;
        }
        let printed = text.len() - rest.len();
        self.pending.drain(..printed);
        // A long run of spaces stays pending, and must not be searched again after every character.
        self.most_pending = BUFFER_BYTES + 2 * self.pending.len();
    }
}

impl fmt::Write for Paragraph<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.pending += text;
        if self.pending.len() > self.most_pending {
            self.print(false);
        }
        Ok(())
    }
}

/// The most that fits in `room`, and the rest. It breaks at a space, and in a list after a comma. A
/// word is cut only if it is longer than a whole line and is no path, which the user may want to copy.
fn break_line(text: &str, room: usize) -> (&str, &str) {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > room
    });
    let Some((end, next)) = overflow else { return (text, "") };
    let late_enough = |at: &usize| *at > end * 2 / 3;
    let is_list = text[..end].matches(", ").count() >= 3;
    let at_comma = text[..end].rfind(", ").map(|at| at + 1).filter(|at| is_list && late_enough(at));
    let at_space = if next == ' ' { Some(end) } else { text[..end].rfind(' ') };
    let word_start = at_space.map_or(0, |at| at + 1);
    let word_end = || {
        let mut rest = text[word_start..].bytes().chain([b' ']).take(LONGEST_COMMAND);
        let end = word_start + rest.position(|byte| byte == b' ')?;
        text[word_start..end].contains(['/', '\\']).then_some(end)
    };
    let at_space = at_space.filter(|&at| !text[..at].trim().is_empty());
    let at = at_comma.or(at_space).or_else(word_end).unwrap_or(end);
    let at = outside_backticks(text, outside_shape(text, at));
    (text[..at].trim_end(), text[at..].trim_start())
}

/// Moves a break to before a shape such as `[576, 192]`, unless that starts the line.
fn outside_shape(text: &str, at: usize) -> usize {
    const LONGEST_SHAPE: usize = 30;
    let start = text[..at].rfind(" [").filter(|&start| !text[start..at].contains(']'));
    let is_short = |&start: &usize| text[start..].bytes().take(LONGEST_SHAPE).any(|it| it == b']');
    start.filter(is_short).filter(|&start| !text[..start].trim().is_empty()).unwrap_or(at)
}

/// Moves a break out of a command in backticks: to before the command, or if that starts the line,
/// to after it.
fn outside_backticks(text: &str, at: usize) -> usize {
    let is_inside = text[..at].matches('`').count() % 2 == 1;
    match (text[..at].rfind('`'), text[at..].find('`')) {
        // A chat template may have backticks too, far apart.
        (Some(start), Some(rest)) if is_inside && at + rest - start <= LONGEST_COMMAND => {
            if text[..start].trim().is_empty() { at + rest + 1 } else { start }
        }
        _ => at,
    }
}
