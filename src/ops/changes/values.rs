//! Turns text into a value of a given type. An error says why the text does not fit.

use serde_json::Value as Json;

use super::key_type::KeyType;
use crate::display::Escaped;
use crate::format::{OwnedValue, Value, ValueType};

pub(super) fn parse_value(text: &str, kind: KeyType) -> Result<OwnedValue, String> {
    let Some(item) = kind.item() else { return parse_scalar(text, kind.scalar) };
    let text = text.trim();
    if text.starts_with('[') || item.nesting > 0 {
        let json =
            serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
        return from_json(&json, kind);
    }
    if has_json_array_inside(text) {
        return Err("it has other text around a JSON array".into());
    }
    // A file may have one item on each line. Only numbers can then have commas too.
    let is_separator = |c: char| {
        c == '\n' || c == ',' && (item.scalar != ValueType::String || !text.contains('\n'))
    };
    let items = text.split(is_separator).filter(|_| !text.is_empty());
    let items = items.map(|text| parse_scalar(text.trim(), item.scalar));
    Ok(OwnedValue::Array(item.scalar, items.collect::<Result<_, _>>()?))
}

/// A JSON array with a comment or a Markdown fence around it would pass for a list of strings with
/// one item on each line.
fn has_json_array_inside(text: &str) -> bool {
    let Some((_, after_start)) = text.split_once("\n[") else { return false };
    let Some((items, _)) = after_start.rsplit_once(']') else { return false };
    serde_json::from_str::<Vec<String>>(&format!("[{items}]")).is_ok_and(|items| !items.is_empty())
}

/// Whether the text was probably meant as an array.
pub(super) fn is_list(text: &str) -> bool {
    text.trim_start().starts_with('[') || text.contains(',')
}

fn from_json(json: &Json, kind: KeyType) -> Result<OwnedValue, String> {
    let wants_string = kind.scalar == ValueType::String;
    match (json, kind.item()) {
        (Json::Array(items), Some(item)) => {
            let items = items.iter().map(|json| from_json(json, item));
            Ok(OwnedValue::Array(item.value_type(), items.collect::<Result<_, _>>()?))
        }
        (Json::String(text), None) if wants_string => parse_scalar(text, kind.scalar),
        (Json::Number(_) | Json::Bool(_), None) if !wants_string => {
            parse_scalar(&json.to_string(), kind.scalar)
        }
        _ => {
            Err(format!("{} is not of the type {kind}", Escaped::name(json.to_string().as_bytes())))
        }
    }
}

fn parse_scalar(text: &str, kind: ValueType) -> Result<OwnedValue, String> {
    if kind == ValueType::String {
        return Ok(OwnedValue::String(text.into()));
    }
    let text = text.trim();
    let value = match kind {
        ValueType::U8 => integer(text, u8::MIN, u8::MAX).map(Value::U8),
        ValueType::I8 => integer(text, i8::MIN, i8::MAX).map(Value::I8),
        ValueType::U16 => integer(text, u16::MIN, u16::MAX).map(Value::U16),
        ValueType::I16 => integer(text, i16::MIN, i16::MAX).map(Value::I16),
        ValueType::U32 => integer(text, u32::MIN, u32::MAX).map(Value::U32),
        ValueType::I32 => integer(text, i32::MIN, i32::MAX).map(Value::I32),
        ValueType::U64 => integer(text, u64::MIN, u64::MAX).map(Value::U64),
        ValueType::I64 => integer(text, i64::MIN, i64::MAX).map(Value::I64),
        ValueType::F32 => float(text).map(Value::F32),
        ValueType::F64 => float(text).map(Value::F64),
        _ => match &*text.to_ascii_lowercase() {
            "true" | "1" => Ok(Value::Bool(true)),
            "false" | "0" => Ok(Value::Bool(false)),
            _ => Err("is neither true nor false".into()),
        },
    };
    value
        .map(OwnedValue::Fixed)
        .map_err(|cause| format!("'{}' {cause}", Escaped::name(text.as_bytes())))
}

fn integer<T: std::str::FromStr + std::fmt::Display>(
    text: &str,
    least: T,
    most: T,
) -> Result<T, String> {
    text.parse().map_err(|_| format!("is not a whole number from {least} to {most}"))
}

/// Rust rounds a number that is out of range to infinity or to zero, which would not be what was
/// asked for.
fn float<T: std::str::FromStr + Copy + Into<f64>>(text: &str) -> Result<T, String> {
    let number: T = text.parse().map_err(|_| "is not a number")?;
    let digits = text.split(['e', 'E']).next().unwrap_or_default();
    let is_nonzero = digits.contains(|c| ('1'..='9').contains(&c));
    match number.into() {
        wide if is_nonzero && wide.is_infinite() => Err("is too large for that type".into()),
        wide if is_nonzero && wide == 0.0 => Err("is too small for that type".into()),
        _ => Ok(number),
    }
}
