//! How llama.cpp prints and combines the values of a template.

use minijinja::value::ValueKind;
use minijinja::{Error, Output, State, Value};

use super::failure::refuse;

pub(super) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub(super) fn is_null(value: &Value) -> bool {
    value.is_undefined() || value.is_none()
}

/// The type of a value, for a message.
pub(super) fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::Undefined => "an undefined value",
        ValueKind::None => "none",
        ValueKind::Bool => "a truth value",
        ValueKind::Number => "a number",
        ValueKind::String => "a string",
        ValueKind::Seq | ValueKind::Iterable => "a list",
        _ => "an object",
    }
}

/// The text of a value, as Python's `str` gives it.
pub(super) fn text_of(state: &mut State<'_, '_>, value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::None => Ok("None".into()),
        ValueKind::Bool if value.is_true() => Ok("True".into()),
        ValueKind::Bool => Ok("False".into()),
        _ => state.apply_filter("string", std::slice::from_ref(value)),
    }
}

/// llama.cpp prints the items of a list one after another, and prints nothing for none or an object.
pub(super) fn print(
    output: &mut Output<'_>,
    state: &mut State<'_, '_>,
    value: &Value,
) -> Result<(), Error> {
    if is_list(value) {
        return value.try_iter()?.try_for_each(|item| print(output, state, &item));
    }
    if matches!(value.kind(), ValueKind::String | ValueKind::Number | ValueKind::Bool) {
        write!(output, "{}", text_of(state, value)?)?;
    }
    Ok(())
}

/// The name of the filter [`loop_over`]. No template can write it.
pub(super) const LOOP_OVER: &str = "(loop)";

/// Jinja loops over none and over the letters of a string, and llama.cpp fails there.
pub(super) fn loop_over(value: &Value) -> Result<Value, Error> {
    if is_list(value) || matches!(value.kind(), ValueKind::Map | ValueKind::Undefined) {
        return Ok(value.clone());
    }
    refuse(format!("a loop cannot go over {}", type_name(value)))
}

/// llama.cpp's `format` knows only empty braces.
pub(super) fn format(
    state: &mut State<'_, '_>,
    text: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let parts: Vec<_> = text.split("{}").collect();
    if parts.iter().any(|part| part.contains('{')) || parts.len() > arguments.len() + 1 {
        return refuse("llama.cpp's 'format' takes only {}, with one argument for each".into());
    }
    let mut result = parts[0].to_owned();
    for (argument, part) in arguments.iter().zip(&parts[1..]) {
        result += text_of(state, argument)?.as_str().unwrap_or_default();
        result += part;
    }
    Ok(result.into())
}

pub(super) const OPERATORS: [&str; 9] = ["+", "~", "-", "//", "in", "<", "<=", ">", ">="];

/// Applies one of [`OPERATORS`].
pub(super) fn operate(
    state: &mut State<'_, '_>,
    left: &Value,
    operator: &str,
    right: &Value,
) -> Result<Value, Error> {
    let is_string = |value: &Value| value.kind() == ValueKind::String;
    let are_numbers = left.is_number() && right.is_number();
    let are_ordered = are_numbers || is_string(left) && is_string(right);
    let result = match operator {
        "+" | "~" if is_string(left) || is_string(right) => Some(concatenate(state, left, right)?),
        "+" if is_list(left) && is_list(right) => {
            Some(left.try_iter()?.chain(right.try_iter()?).collect())
        }
        "+" | "-" | "//" if are_numbers => Some(calculate(left, operator, right)?),
        "in" if right.is_undefined() => Some(false.into()),
        "in" if can_be_in(left, right) => {
            Some(state.perform_test("in", &[left.clone(), right.clone()])?.into())
        }
        "<" if are_ordered => Some((left < right).into()),
        "<=" if are_ordered => Some((left <= right).into()),
        ">" if are_ordered => Some((left > right).into()),
        ">=" if are_ordered => Some((left >= right).into()),
        _ => None,
    };
    result.map_or_else(
        || refuse(format!("'{operator}' cannot take {} and {}", type_name(left), type_name(right))),
        Ok,
    )
}

fn can_be_in(item: &Value, collection: &Value) -> bool {
    match collection.kind() {
        ValueKind::String => item.kind() == ValueKind::String,
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => !item.is_undefined(),
        _ => false,
    }
}

fn concatenate(state: &mut State<'_, '_>, left: &Value, right: &Value) -> Result<Value, Error> {
    let mut text = String::new();
    for part in [left, right].into_iter().filter(|part| !is_null(part)) {
        text += text_of(state, part)?.as_str().unwrap_or_default();
    }
    Ok(text.into())
}

/// llama.cpp too calculates with 64-bit floats, and turns the result into an integer afterwards.
fn calculate(left: &Value, operator: &str, right: &Value) -> Result<Value, Error> {
    let are_integers = left.is_integer() && right.is_integer();
    let (a, b) = (f64::try_from(left.clone())?, f64::try_from(right.clone())?);
    let result = match operator {
        "+" => a + b,
        "-" => a - b,
        _ if are_integers && b == 0.0 => return refuse("a number is divided by zero".into()),
        _ => (a / b).floor(),
    };
    Ok(if are_integers { (result as i64).into() } else { result.into() })
}
