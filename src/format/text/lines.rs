//! Writes a value with one item on each line, so that `list.rs` reads exactly that value.

use std::fmt::{self, Display, Formatter};

use super::list::is_fence;
use crate::display::Quoted;
use crate::format::{Array, KeyType, Value};

/// Displays a value in full, with one item of an array on each line. `--set` reads such an array
/// back exactly. A string is in quotes if it could be misread without them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines<'a>(pub Value<'a>);

impl Display for Lines<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let array = match self.0 {
            Value::Array(array) if array.is_empty() => return writeln!(f, "[]"),
            Value::Array(array) => array,
            single => return write_line(f, single, true),
        };
        // Arrays inside an array may differ in their types, and an empty one does not show its type.
        let names_types = KeyType::of(self.0).is_mixed() || !starts_with_a_scalar(array);
        for (index, item) in array.iter().enumerate() {
            if names_types {
                writeln!(f, "{}", WithTypes(item))?;
            } else {
                write_line(f, item, index == 0)?;
            }
        }
        Ok(())
    }
}

fn starts_with_a_scalar(array: Array<'_>) -> bool {
    array.iter().next().is_some_and(|first| first.as_array().is_none_or(starts_with_a_scalar))
}

fn write_line(f: &mut Formatter<'_>, item: Value<'_>, is_first: bool) -> fmt::Result {
    match (item, item.as_str()) {
        (_, Some(text)) if is_safe_without_quotes(text, is_first) => writeln!(f, "{text}"),
        (Value::String(bytes), _) => writeln!(f, "{}", Quoted(bytes)),
        _ => writeln!(f, "{item:#}"),
    }
}

fn is_safe_without_quotes(text: &str, is_first: bool) -> bool {
    let may_start_an_array =
        text.split('[').skip(1).any(|after| !after.starts_with(char::is_alphanumeric));
    // The reader chooses among the forms of a list by its first line.
    let suggests_another_form = text.contains(',')
        || text.starts_with(['[', '{', '\'', '“', '‘', '„'])
        || text.starts_with("- ")
        || text.starts_with("* ");
    if may_start_an_array || is_fence(text) || (is_first && suggests_another_form) {
        return false;
    }
    !Quoted::is_needed_for(text.as_bytes())
}

/// Displays an array as `u8[1, 2]`.
struct WithTypes<'a>(Value<'a>);

impl Display for WithTypes<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Array(array) => {
                write!(f, "{}[", array.item_type().name())?;
                for (index, item) in array.iter().enumerate() {
                    write!(f, "{}{}", if index == 0 { "" } else { ", " }, Self(item))?;
                }
                f.write_str("]")
            }
            Value::String(bytes) => Quoted(bytes).fmt(f),
            other => write!(f, "{other}"),
        }
    }
}

/// Whether a program that reads a file with these bytes would take the first of them for the name
/// of an encoding. `--set` does that, so `--get` puts a mark of its own before such a string.
pub(crate) fn starts_with_byte_order_mark(bytes: &[u8]) -> bool {
    matches!(bytes, [0xEF, 0xBB, 0xBF, ..] | [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::ValueType;

    #[test]
    fn an_item_is_in_quotes_only_if_it_needs_them() {
        let items = [Value::String(b"a"), Value::String(b"\n")];
        let array = Value::Array(Array::new(ValueType::String, &items));
        assert_eq!(Lines(array).to_string(), "a\n\"\\n\"\n");
    }
}
