//! Changed keys, with the lines of a text and the items of an array that differ.

use std::collections::HashSet;
use std::time::Duration;

use crate::display::{Count, Escaped, Quoted};
use crate::format::{Array, Value};
use crate::ops::KeyChange;
use anstyle::{AnsiColor, Style};
use similar::{ChangeTag, TextDiff};

use crate::cli::key_changes::{self, LONGEST_TEXT};
use crate::cli::page::Page;

const MOST_LINES: usize = 200;
const MOST_ITEMS: usize = 20;
/// Many templates are one long line. Such a line is cut after each Jinja tag.
const LONGEST_LINE: usize = 300;

pub fn show(page: &mut Page<'_>, changes: &[KeyChange]) {
    let mut changes_left = changes.iter();
    for line in key_changes::lines(changes) {
        page.styled(Style::new(), "  ", &line, 6);
        match changes_left.next().and_then(|change| change.old_value().zip(change.new_value())) {
            Some((Value::String(a), Value::String(b))) if a.len().max(b.len()) > LONGEST_TEXT => {
                show_lines(page, a, b);
            }
            Some((Value::Array(a), Value::Array(b))) if a.item_type() == b.item_type() => {
                show_items(page, a, b);
            }
            _ => {}
        }
    }
}

fn lines_of(text: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::new();
    for mut line in text.split_inclusive(|&byte| byte == b'\n') {
        if line.len() > LONGEST_LINE {
            while let Some(end) = memchr::memmem::find(line, b"%}").filter(|at| at + 3 < line.len())
            {
                lines.extend(line.split_off(..end + 2));
            }
        }
        lines.push(line);
    }
    lines
}

fn show_lines(page: &mut Page<'_>, a: &[u8], b: &[u8]) {
    let (a, b) = (lines_of(a), lines_of(b));
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&a, &b);
    let unfinished: HashSet<_> =
        a.iter().chain(&b).copied().filter(|line| !line.ends_with(b"\n")).collect();
    let mut lines = Vec::new();
    for group in diff.grouped_ops(1) {
        let earlier = &a[..group[0].old_range().start];
        let number = 1 + earlier.iter().filter(|line| line.ends_with(b"\n")).count();
        lines.push((AnsiColor::Cyan.on_default(), format!("@@ line {number}")));
        for change in group.iter().flat_map(|op| diff.iter_changes(op)) {
            let (style, sign) = match change.tag() {
                ChangeTag::Delete => (AnsiColor::Red.on_default(), '-'),
                ChangeTag::Insert => (AnsiColor::Green.on_default(), '+'),
                ChangeTag::Equal => (Style::new(), ' '),
            };
            let text = line_text(change.value(), &unfinished);
            lines.push((style, format!("{sign} {text}")));
        }
    }
    for (style, line) in lines.iter().take(MOST_LINES) {
        page.unwrapped(4, &format!("{style}{line}{style:#}"));
    }
    if a.last().map(|line| line.ends_with(b"\n")) != b.last().map(|line| line.ends_with(b"\n")) {
        page.unwrapped(4, "only one of the two ends with a newline");
    }
    if let more @ 1.. = lines.len().saturating_sub(MOST_LINES) {
        page.unwrapped(
            4,
            &format!("and {}; --json has both texts", Count::from(more).of("more line")),
        );
    }
}

/// A line is in quotes if it could look like another one. `unfinished` has the lines without a
/// newline at their end.
fn line_text(line: &[u8], unfinished: &HashSet<&[u8]>) -> String {
    let text = line.strip_suffix(b"\n").unwrap_or(line);
    if text.len() < line.len() && unfinished.contains(text) {
        return Quoted(line).to_string();
    }
    let indent = text.iter().take_while(|&&byte| byte == b' ').count();
    if !text.is_empty() && Quoted::is_needed_for(&text[indent..]) {
        return Quoted(text).to_string();
    }
    Escaped::new(text).to_string()
}

/// In the tokenizer's arrays, the index is the id of the token.
fn show_items(page: &mut Page<'_>, a: Array<'_>, b: Array<'_>) {
    let (mut ours, mut theirs, mut count) = (a.iter(), b.iter(), 0);
    for index in 0..a.len().max(b.len()) {
        let (old, new) = (ours.next(), theirs.next());
        if old.zip(new).is_some_and(|(old, new)| old.is_same_as(&new)) {
            continue;
        }
        count += 1;
        if count <= MOST_ITEMS {
            page.unwrapped(4, &format!("[{index}] {}", key_changes::item_change(old, new)));
        }
    }
    if let more @ 1.. = count.saturating_sub(MOST_ITEMS) {
        page.unwrapped(
            4,
            &format!("and {}; --json has both arrays", Count::from(more).of("more item")),
        );
    }
}
