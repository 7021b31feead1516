//! One line of text, wrapped to a terminal's width. A long one is printed while it is still being
//! written, because a value in full can be many times as large as the header that it is from.

use std::fmt::{self, Display, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthChar;

use super::console::{BUFFER_BYTES, BufferedText};

/// Text in backticks that is longer than this is not taken for a command.
const LONGEST_COMMAND: usize = 200;

pub struct Paragraph<'a, 'c> {
    out: &'a mut BufferedText<'c>,
    /// `None` in a pipe, where nothing is wrapped.
    width: Option<usize>,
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

impl<'a, 'c> Paragraph<'a, 'c> {
    pub fn new(out: &'a mut BufferedText<'c>, width: Option<usize>, indent: usize) -> Self {
        Self {
            out,
            width,
            indent,
            margin: 0,
            style: Style::new(),
            styled_bytes: 0,
            pending: String::new(),
            most_pending: BUFFER_BYTES,
        }
    }

    /// Gives a style to the first `bytes` of the text.
    pub fn styled(self, style: Style, bytes: usize) -> Self {
        Self { style, styled_bytes: bytes, ..self }
    }

    pub fn add(&mut self, text: impl Display) {
        // This cannot fail: the console keeps a failure to write, and reports it later.
        let _ = write!(self, "{text}");
    }

    /// Prints the rest of the text, without the spaces at its end.
    pub fn finish(mut self) {
        self.print(true);
        self.out.push("\n");
    }

    /// Prints the pending text, except for what more text could still change.
    fn print(&mut self, is_finished: bool) {
        let text = self.pending.trim_end();
        let mut rest = text;
        while !rest.is_empty() {
            let (line, later) = match self.width {
                Some(width) => break_line(rest, width - self.margin),
                None => (rest, ""),
            };
            // The place of a break depends on the text after it, which may hold a backtick.
            if !is_finished && self.width.is_some() && later.len() < 2 * LONGEST_COMMAND {
                break;
            }
            let (styled, plain) = line.split_at(self.styled_bytes.min(line.len()));
            let style = if styled.trim().is_empty() { Style::new() } else { self.style };
            self.out.push(&format!("{:1$}{style}{styled}{style:#}{plain}", "", self.margin));
            if !later.is_empty() {
                self.out.push("\n");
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

impl Write for Paragraph<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.pending += text;
        if self.pending.len() > self.most_pending {
            self.print(false);
        }
        Ok(())
    }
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
    let is_inside = text[..at].matches('`').count() % 2 == 1;
    match (text[..at].rfind('`'), text[at..].find('`')) {
        // A chat template may have backticks too, far apart.
        (Some(start), Some(rest)) if is_inside && at + rest - start <= LONGEST_COMMAND => {
            if text[..start].trim().is_empty() { at + rest + 1 } else { start }
        }
        _ => at,
    }
}
