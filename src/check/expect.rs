//! What the caller says that the model should be.

use std::fmt::{self, Write};
use std::path::Path;

use super::structure::why_headers_are_lacking;
use super::{Check, CheckKind, key_called, missing_key};
use crate::display::{Count, Escaped, listed};
use crate::format::difference::{self, Difference};
use crate::format::{Array, Lines, Value, ValueType, value_name};
use crate::model::Model;
use crate::{Code, Finding};

fn unmet(model: &Path, predicate: String) -> Finding {
    Finding::about(model, Code::ExpectationFailed, predicate)
        .hint("check that this is the model that you meant")
}

/// Makes the check `expected`, if anything is.
pub(crate) fn check(
    model: &Model,
    keys: &[(String, String)],
    tensors: Option<u64>,
) -> Option<Check> {
    let count = keys.len() + usize::from(tensors.is_some());
    if count == 0 {
        return None;
    }
    if !model.has_every_header() && model.declared_tensors.is_none() {
        return Some(Check::skipped(CheckKind::Expected, why_headers_are_lacking(model)));
    }
    let of_keys = keys.iter().filter_map(|(name, value)| key(model, name, value));
    let of_count = tensors.and_then(|count| tensor_count(model, count));
    let names = keys.iter().map(|(name, _)| Escaped::name(name.as_bytes()).to_string());
    let subjects: Vec<_> = names.chain(tensors.map(|_| "the number of tensors".into())).collect();
    let passed = format!(
        "{} {} as expected",
        listed(&subjects, "and"),
        if count == 1 { "is" } else { "are" }
    );
    Some(Check::made(CheckKind::Expected, of_count.into_iter().chain(of_keys).collect(), passed))
}

/// A set that lacks shards is judged by the count that the rest declare.
pub(crate) fn tensor_count(model: &Model, expected: u64) -> Option<Finding> {
    let count =
        if model.has_every_header() { model.tensor_count() } else { model.declared_tensors? };
    count_of(&model.label, count, expected)
}

pub(crate) fn count_of(model: &Path, count: u64, expected: u64) -> Option<Finding> {
    let predicate =
        format!("has {}, not the {} expected", Count(count).of("tensor"), Count(expected));
    (count != expected).then(|| unmet(model, predicate))
}

fn key(model: &Model, name: &str, expected: &str) -> Option<Finding> {
    let Some(key) = key_called(model, name.as_bytes()) else {
        return Some(missing_key(model, name.as_bytes()));
    };
    let (name, value) = (&*String::from_utf8_lossy(key.name()), key.value());
    let (own_name, trimmed) =
        (value_name(name.as_bytes(), value), expected.trim_end_matches(['\r', '\n']));
    // `inspect` prints the number and its name together.
    let has_this_name = own_name.is_some_and(|own| {
        own.eq_ignore_ascii_case(trimmed) || trimmed == format!("{value} ({own})")
    });
    // A shell's `$(...)` drops the newlines at the end of what `inspect --get` prints.
    let lacks_only_newlines = (value.as_bytes())
        .and_then(|bytes| bytes.strip_prefix(expected.as_bytes()))
        .is_some_and(|rest| rest.iter().all(|&byte| byte == b'\n'));
    // A file ends in a newline, which can be part of a string and of nothing else.
    let expected = if value.as_bytes().is_some() { expected } else { trimmed };
    if has_this_name || lacks_only_newlines || is_written_as(value, expected) {
        return None;
    }
    let shown_name = Escaped::name(name.as_bytes());
    let Some(Difference { place, ours, theirs, remark }) = locate(value, expected) else {
        let ours = own_name.map_or(value.to_string(), |own| format!("{value} ({own})"));
        let wanted = Value::String(expected.as_bytes());
        return Some(unmet(&model.label, format!("has {shown_name} = {ours}, not {wanted}")));
    };
    let predicate = format!("differs in {shown_name} at {place}: it has {ours}, not {theirs}");
    Some(Finding { details: remark.into_iter().collect(), ..unmet(&model.label, predicate) })
}

/// `text` is read as the value's own type, so that `1e-5` matches the nearest f32. Every form in
/// which `inspect` prints the value matches too.
fn is_written_as(value: Value<'_>, text: &str) -> bool {
    if prints_as(format_args!("{value}"), text) || prints_as(format_args!("{value:#}"), text) {
        return true;
    }
    match value {
        Value::String(bytes) => String::from_utf8_lossy(bytes) == text,
        Value::Bool(truth) => {
            text.eq_ignore_ascii_case(&truth.to_string()) || text == u8::from(truth).to_string()
        }
        Value::F32(x) => text.parse().is_ok_and(|y: f32| x == y || x.is_nan() && y.is_nan()),
        Value::F64(x) => text.parse().is_ok_and(|y: f64| x == y || x.is_nan() && y.is_nan()),
        Value::Array(_) if prints_as(format_args!("{}", Lines(value)), &format!("{text}\n")) => {
            true
        }
        Value::Array(array) => readings_as_list(text)
            .iter()
            .any(|items| items.len() == array.len() && first_unmet(array, items).is_none()),
        integer => text.parse().ok() == integer.as_integer(),
    }
}

/// Compares while printing, because a vocabulary in full is too large to be kept as text.
fn prints_as(printed: fmt::Arguments<'_>, text: &str) -> bool {
    struct Remaining<'a>(&'a str);
    impl Write for Remaining<'_> {
        fn write_str(&mut self, next: &str) -> fmt::Result {
            self.0 = self.0.strip_prefix(next).ok_or(fmt::Error)?;
            Ok(())
        }
    }
    let mut remaining = Remaining(text);
    remaining.write_fmt(printed).is_ok() && remaining.0.is_empty()
}

/// The items of an array that is written as JSON, with commas, or with one item on each line.
fn readings_as_list(text: &str) -> Vec<Vec<String>> {
    let mut readings = Vec::new();
    if let Ok(items) = serde_json::from_str::<Vec<serde_json::Value>>(text) {
        let to_text = |item: &serde_json::Value| item.as_str().map_or(item.to_string(), Into::into);
        readings.push(items.iter().map(to_text).collect());
    }
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let by_commas = bare.split_terminator(',').map(|item| item.trim().trim_matches('"').into());
    readings.push(by_commas.collect());
    let unquoted = |line: &str| serde_json::from_str(line).unwrap_or_else(|_| line.to_owned());
    readings.push(text.lines().map(unquoted).collect());
    readings
}

fn first_unmet<'a>(array: Array<'a>, items: &[String]) -> Option<(usize, Value<'a>)> {
    let mut pairs = array.iter().zip(items).enumerate();
    pairs.find(|(_, (item, text))| !is_written_as(*item, text)).map(|(at, (item, _))| (at, item))
}

/// Where an array or a long string first differs from what was expected.
fn locate(value: Value<'_>, expected: &str) -> Option<Difference> {
    let Value::Array(array) = value else {
        return difference::locate(value, Value::String(expected.as_bytes()));
    };
    // The reading that agrees with the array for longest is the one that the user meant.
    let agreeing = |items: &[String]| {
        first_unmet(array, items).map_or(items.len().min(array.len()), |(index, _)| index)
    };
    let readings = readings_as_list(expected);
    let items = readings.iter().rev().max_by_key(|items| (agreeing(items), items.len() > 1))?;
    let index = agreeing(items);
    let ours = array.iter().nth(index);
    let theirs = items.get(index).map(|text| Value::String(text.as_bytes()));
    let mut found = difference::at_index(index, ours, theirs);
    if array.item_type() != ValueType::String {
        found.theirs = theirs.map_or(found.theirs, |text| text.to_string());
    }
    if array.len() != items.len() {
        let (has, wanted) = (Count::from(array.len()).of("item"), Count::from(items.len()));
        found.remark = Some(format!("it has {has}, not {wanted}"));
    }
    Some(found)
}
