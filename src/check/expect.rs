//! What the caller says that the model should be.

use std::path::Path;

use super::missing_key;
use crate::display::{Count, Escaped};
use crate::format::Value;
use crate::model::Model;
use crate::{Code, Finding};

fn unmet(model: &Path, predicate: String) -> Finding {
    Finding::about(model, Code::ExpectationFailed, predicate)
        .hint("check that this is the model that you meant")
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

pub(crate) fn key(model: &Model, name: &str, expected: &str) -> Option<Finding> {
    let Some(value) = model.get(name) else { return Some(missing_key(model, name.as_bytes())) };
    let (name, wanted) = (Escaped::name(name.as_bytes()), Escaped::name(expected.as_bytes()));
    (!is_written_as(value, expected))
        .then(|| unmet(&model.label, format!("has {name} = {value}, not {wanted}")))
}

/// `text` is read as the value's own type, so that `1e-5` matches the nearest f32.
fn is_written_as(value: Value<'_>, text: &str) -> bool {
    match value {
        Value::String(bytes) => bytes == text.as_bytes(),
        Value::Bool(truth) => {
            text.eq_ignore_ascii_case(&truth.to_string()) || text == u8::from(truth).to_string()
        }
        Value::F32(x) => text.parse().is_ok_and(|y: f32| x == y || x.is_nan() && y.is_nan()),
        Value::F64(x) => text.parse().is_ok_and(|y: f64| x == y || x.is_nan() && y.is_nan()),
        Value::Array(array) => {
            let bare =
                text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
            let items: Vec<_> =
                bare.split_terminator(',').map(|item| item.trim().trim_matches('"')).collect();
            items.len() == array.len()
                && array.iter().zip(items).all(|(item, text)| is_written_as(item, text))
        }
        integer => text.parse().ok() == integer.as_integer(),
    }
}
