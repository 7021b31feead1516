//! The old and the new values of changed keys, as text and as JSON.

use serde::Serialize;

use super::figures::and_more;
use super::json::{self, ValueJson, object};
use crate::display::{Count, Escaped, Quoted};
use crate::format::{ARRAY_ITEMS, Array, Difference, Value, value_name};
use crate::ops::KeyChange;

/// A pattern can remove thousands of keys. The JSON has them all.
pub const MOST_LINES: usize = 50;
/// A text that is longer than this is shown only by its length.
pub const LONGEST_TEXT: usize = 60;

/// One line for each change: `general.name  old -> new`.
pub fn lines(changes: &[KeyChange]) -> Vec<String> {
    let name = |change: &KeyChange| Escaped::new(change.name()).to_string();
    let (mut rows, mut rest) = (Vec::new(), changes.iter().peekable());
    while let Some(change) = rest.next() {
        rows.push(match rest.next_if(|next| change.is_renamed_by(next)) {
            Some(renamed) => (name(change), format!("renamed to {}", name(renamed))),
            None => (name(change), describe(change)),
        });
    }
    let shown = &rows[..rows.len().min(MOST_LINES)];
    let width = shown.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let mut lines: Vec<_> =
        shown.iter().map(|(name, text)| format!("{name:width$}  {text}")).collect();
    lines.extend(
        and_more(rows.len(), MOST_LINES, "key").map(|more| more + "; --json lists them all"),
    );
    lines
}

fn describe(change: &KeyChange) -> String {
    let (old, new) = (change.old_value(), change.new_value());
    let is_retyped = old.zip(new).is_some_and(|(old, new)| type_name(old) != type_name(new));
    let arrays = old.and_then(|old| old.as_array()).zip(new.and_then(|new| new.as_array()));
    if let Some((old, new)) = arrays.filter(|_| !is_retyped)
        && old.len().min(new.len()) > ARRAY_ITEMS
        && let Some(text) = change_of_long_array(old, new)
    {
        return text;
    }
    let show = |value: Value<'_>, token: Option<&[u8]>, with_type: bool| {
        let mut text = value_name(change.name(), value)
            .map_or(short_text(value), |name| format!("{value} ({name})"));
        if let Some(token) = token {
            text += &format!(" {}", short_text(Value::String(token)));
        }
        if with_type {
            text += &format!(" ({})", type_name(value));
        }
        text
    };
    let before = old.map_or("(not set)".into(), |old| show(old, change.old_token(), is_retyped));
    let after = new.map_or("(removed)".into(), |new| show(new, change.new_token(), is_retyped));
    let look_alike = old.zip(new).filter(|_| before == after);
    format!("{before} -> {after}{}", look_alike.map(inner_change).unwrap_or_default())
}

fn short_text(value: Value<'_>) -> String {
    let Value::String(text) = value else { return value.to_string() };
    // Without quotes, a text could be taken for an escape, or for a remark such as `(removed)`.
    let could_mislead = text.contains(&b'\\')
        || text.starts_with(b"(")
        || text.ends_with(b" bytes")
        || text.windows(2).any(|pair| pair == b"->" || pair == b"  ");
    if text.len() > LONGEST_TEXT {
        Count::from(text.len()).of("byte")
    } else if could_mislead || Quoted::is_needed_for(text) {
        Quoted(text).to_string()
    } else {
        value.to_string()
    }
}

/// Only the start of a long array can be shown, so this says where it changes.
fn change_of_long_array(old: Array<'_>, new: Array<'_>) -> Option<String> {
    let (old_len, new_len) = (Count::from(old.len()), Count::from(new.len()));
    let pairs = old.iter().zip(new.iter()).enumerate();
    let mut changed = pairs.filter(|(_, (old, new))| !old.is_same_as(new));
    let first = changed
        .next()
        .map(|(index, (old, new))| format!("item {index}: {}", item_change(Some(old), Some(new))));
    if old.len() != new.len() {
        let place =
            first.map_or("only the end changes".into(), |it| format!("the first change is {it}"));
        return Some(format!("{old_len} items -> {new_len} items; {place}"));
    }
    Some(match changed.count() {
        0 => first?,
        more => {
            format!("{} of {new_len} items change; the first is {}", Count::from(1 + more), first?)
        }
    })
}

/// For two values whose shortened forms look the same.
fn inner_change((old, new): (Value<'_>, Value<'_>)) -> String {
    Difference::between(old, new).map_or(String::new(), |found| {
        format!("; the first change is at {}: {} -> {}", found.place, found.ours, found.theirs)
    })
}

/// `old -> new` for two different items of arrays. An array that has ended has no item.
pub fn item_change(old: Option<Value<'_>>, new: Option<Value<'_>>) -> String {
    let is_retyped = old.zip(new).is_some_and(|(old, new)| type_name(old) != type_name(new));
    let show = |item: Option<Value<'_>>| match item {
        Some(Value::String(text)) if text.len() <= LONGEST_TEXT => Quoted(text).to_string(),
        Some(item) if is_retyped => format!("{item} ({})", type_name(item)),
        Some(item) => short_text(item),
        None => "(none)".into(),
    };
    let (before, after) = (show(old), show(new));
    let look_alike = old.zip(new).filter(|_| before == after);
    format!("{before} -> {after}{}", look_alike.map(inner_change).unwrap_or_default())
}

/// As `--set` takes it.
pub fn type_name(value: Value<'_>) -> String {
    match value.as_array() {
        Some(array) => {
            let item = array.iter().next().map_or(array.item_type().name().into(), type_name);
            format!("[{item}]")
        }
        None => value.value_type().name().into(),
    }
}

pub fn to_json(changes: &[KeyChange]) -> impl Serialize {
    json::list(changes, |change| {
        object! {
            key: String::from_utf8_lossy(change.name()),
            old: change.old_value().map(ValueJson::in_full),
            new: change.new_value().map(ValueJson::in_full),
            old_type: change.old_value().map(type_name),
            new_type: change.new_value().map(type_name),
        }
    })
}
