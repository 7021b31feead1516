//! What differs between two models, as text and as JSON. `diff` and `update` share this.

use std::collections::HashSet;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::figures::{and_more, percent, rounded};
use super::json::{self, ValueJson, object};
use super::key_changes::{self, LONGEST_TEXT};
use super::numbered::{Series, find_number, fold_by_number, with_counts};
use super::page::{Cell, Page};
use super::table::{self, Column};
use crate::display::{Count, Escaped, Quoted, short};
use crate::format::{Array, Value};
use crate::ops::{Differences, Distance, KeyChange, TensorDifference, TensorForm};

const MOST_LINES: usize = 200;
const MOST_ITEMS: usize = 20;
/// Many templates are one long line. Such a line is cut after each Jinja tag.
const LONGEST_LINE: usize = 300;
const MOST_ROWS: usize = 100;

/// `tensor_count` is how many tensors were compared, if that is worth saying.
pub fn show(page: &mut Page<'_>, differences: &Differences, tensor_count: Option<u64>) {
    if !differences.keys.is_empty() {
        page.heading("keys", "");
        show_keys(page, &differences.keys);
    }
    if !differences.tensors.is_empty() {
        show_tensors(page, &differences.tensors, tensor_count);
    }
}

/// Changed keys, with the lines of a text and the items of an array that differ.
fn show_keys(page: &mut Page<'_>, changes: &[KeyChange]) {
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
    if let Some(more) = and_more(lines.len(), MOST_LINES, "line") {
        page.unwrapped(4, &format!("{more}; --json has both texts"));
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
    if let Some(more) = and_more(count, MOST_ITEMS, "item") {
        page.unwrapped(4, &format!("{more}; --json has both arrays"));
    }
}

/// The same change in many blocks is one row.
fn show_tensors(page: &mut Page<'_>, tensors: &[TensorDifference], tensor_count: Option<u64>) {
    let count = Count::from(tensors.len());
    let verb = if tensors.len() == 1 { "differs" } else { "differ" };
    match tensor_count {
        Some(all) => page.heading("tensors", &format!(": {count} of {} {verb}", Count(all))),
        None => page.heading("tensors", &format!(": {count} {verb}")),
    }
    let dims = |form: &Option<TensorForm>| form.as_ref().map(|form| form.dims.clone());
    let kind = |t: &TensorDifference| Some((dims(&t.a), dims(&t.b), t.distance.is_some()));
    let rows = fold_by_number(tensors, |tensor| &tensor.name, kind);
    let has_figures = tensors.iter().any(|tensor| tensor.distance.is_some());
    let cells = |row: &Series<'_, TensorDifference>| {
        let mut cells = vec![format!("  {}", row.name), describe(&row.members)];
        cells.extend(figures(&row.members));
        cells.into_iter().map(Cell::Text).collect()
    };
    let has_bad_values = tensors.iter().any(|it| it.distance.is_some_and(|d| d.not_finite() > 0));
    let mut columns = vec![Column::text("  name"), Column::wrapping("change")];
    if has_figures {
        columns[1] = Column::text("change").optional(1);
        columns.extend([
            Column::number("mean").optional(3),
            Column::number("worst"),
            Column::number("RMSE").optional(5),
            Column::number("largest").optional(6),
            Column::number("cosine").optional(4),
            if has_bad_values {
                Column::wrapping("worst in")
            } else {
                Column::text("worst in").optional(2)
            },
        ]);
        // Without figures, the change is all that a row says.
        if tensors.iter().any(|tensor| tensor.distance.is_none()) {
            columns[1] = Column::text("change");
        }
        let legend = "\"worst\" is the relative error of the tensor that differs most in its row";
        page.styled(Style::new(), "  ", legend, 2);
    }
    table::show(page, &columns, || rows.iter().take(MOST_ROWS).map(cells));
    if let Some(more) = and_more(rows.len(), MOST_ROWS, "row") {
        page.line(&format!("  {more}; --json lists every tensor"));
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

/// The fields `keys` and `tensors`.
pub fn to_json(Differences { keys, tensors }: &Differences) -> impl Serialize {
    object! { keys: json::list(keys, key_json), tensors: json::list(tensors, tensor_json) }
}

fn key_json(change: &KeyChange) -> impl Serialize {
    object! {
        key: String::from_utf8_lossy(change.name()),
        a: change.old_value().map(ValueJson::in_full),
        b: change.new_value().map(ValueJson::in_full),
        a_type: change.old_value().map(key_changes::type_name),
        b_type: change.new_value().map(key_changes::type_name),
    }
}

fn tensor_json(tensor: &TensorDifference) -> impl Serialize {
    let figure =
        |of: fn(&Distance) -> Option<f64>| tensor.distance.as_ref().and_then(of).map(rounded);
    object! {
        name: String::from_utf8_lossy(&tensor.name),
        a: tensor.a.as_ref().map(form_json),
        b: tensor.b.as_ref().map(form_json),
        rmse: figure(Distance::rmse),
        relative_error: figure(Distance::relative_error),
        max_error: figure(Distance::max_error),
        cosine: figure(Distance::cosine),
        not_finite: tensor.distance.as_ref().map(Distance::not_finite),
    }
}

fn form_json(TensorForm { tensor_type, dims, bytes }: &TensorForm) -> impl Serialize {
    object! { r#type: tensor_type.to_string(), type_id: tensor_type.0, shape: dims, bytes }
}
