//! Says where two values differ, when they are too long for a reader to compare.

use super::value_text::{is_continuation, start_of_character};
use super::{Array, KeyType, Value};
use crate::display::{Count, Quoted};

/// A string of up to this many bytes is shown whole.
const SHORT_STRING: usize = 60;
/// How many bytes of a long string are shown before the first difference, and from there on.
const CONTEXT_BEFORE: usize = 20;
const CONTEXT_AFTER: usize = 30;

/// The first place at which two values differ.
#[derive(Clone, Debug)]
pub(crate) struct Difference {
    /// Such as `index 263` or `line 4, column 17`.
    pub place: String,
    /// What the first value has there.
    pub ours: String,
    /// What the second value has there.
    pub theirs: String,
    /// How far the difference goes.
    pub remark: Option<String>,
}

impl Difference {
    /// `None` if the values are the same, or are not two strings or two arrays of one type.
    pub fn between(ours: Value<'_>, theirs: Value<'_>) -> Option<Self> {
        match (ours, theirs) {
            (Value::String(a), Value::String(b)) if a != b => Some(in_strings(a, b)),
            (Value::Array(_), Value::Array(_)) => locate(ours, theirs),
            _ => None,
        }
    }
}

impl Value<'_> {
    /// Whether the values have the same type and content. Unlike `==`, this compares floats by
    /// their bits: a NaN is the same as itself, and 0.0 is not the same as -0.0.
    pub fn is_same_as(&self, other: &Value<'_>) -> bool {
        is_same(*self, *other)
    }
}

/// A value for a message. Short strings are quoted, so that a space at one end can be seen.
pub(crate) fn quoted(value: Value<'_>) -> String {
    match value {
        Value::String(bytes) if bytes.len() <= SHORT_STRING => Quoted(bytes).to_string(),
        other => other.to_string(),
    }
}

/// `None` if the values are short or of different types, so that showing both is enough.
pub(crate) fn locate(ours: Value<'_>, theirs: Value<'_>) -> Option<Difference> {
    match (ours, theirs) {
        (Value::String(a), Value::String(b)) if a.len().max(b.len()) > SHORT_STRING => {
            Some(in_strings(a, b))
        }
        (Value::Array(a), Value::Array(b)) if a.item_type() == b.item_type() => in_arrays(a, b),
        _ => None,
    }
}

/// The difference between two items of arrays. An array that has ended has no item.
pub(crate) fn at_index(
    index: usize,
    ours: Option<Value<'_>>,
    theirs: Option<Value<'_>>,
) -> Difference {
    let place = format!("index {index}");
    if let Some(inner) = ours.zip(theirs).and_then(|(ours, theirs)| locate(ours, theirs)) {
        return Difference { place: format!("{place}, {}", inner.place), remark: None, ..inner };
    }
    let describe = |item: Option<Value<'_>>| match item {
        Some(array @ Value::Array(_)) => format!("{array} ({})", KeyType::of(array)),
        Some(other) => quoted(other),
        None => "no item".into(),
    };
    Difference { place, ours: describe(ours), theirs: describe(theirs), remark: None }
}

fn in_arrays(ours: Array<'_>, theirs: Array<'_>) -> Option<Difference> {
    let pairs = ours.iter().zip(theirs.iter()).enumerate();
    let mut different = pairs.filter(|(_, (a, b))| !is_same(*a, *b)).map(|(index, _)| index);
    let first = different.next();
    let (our_len, their_len) = (Count::from(ours.len()), Count::from(theirs.len()));
    let (index, remark) = if ours.len() == theirs.len() {
        let count = Count::from(1 + different.count());
        (first?, format!("they differ in {count} of {}", our_len.of("item")))
    } else {
        let index = first.unwrap_or(ours.len().min(theirs.len()));
        (index, format!("it has {}, and the other has {their_len}", our_len.of("item")))
    };
    let found = at_index(index, ours.iter().nth(index), theirs.iter().nth(index));
    Some(Difference { remark: Some(remark), ..found })
}

/// Floats are compared by their bits, as they are stored: a NaN is the same as itself.
pub(crate) fn is_same(a: Value<'_>, b: Value<'_>) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            (a.item_type(), a.len()) == (b.item_type(), b.len())
                && a.iter().zip(b.iter()).all(|(a, b)| is_same(a, b))
        }
        (Value::F32(a), Value::F32(b)) => a.to_bits() == b.to_bits(),
        (Value::F64(a), Value::F64(b)) => a.to_bits() == b.to_bits(),
        _ => a == b,
    }
}

fn in_strings(ours: &[u8], theirs: &[u8]) -> Difference {
    let equal_bytes = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
    let at = start_of_character(ours, equal_bytes);
    let line_start = memchr::memrchr(b'\n', &ours[..at]).map_or(0, |newline| newline + 1);
    let line = 1 + memchr::memchr_iter(b'\n', &ours[..at]).count();
    let column = 1 + ours[line_start..at].iter().filter(|&&byte| !is_continuation(byte)).count();
    let start = start_of_character(ours, at.saturating_sub(CONTEXT_BEFORE)).max(line_start);
    let excerpt = |text: &[u8]| {
        let end = start_of_character(text, text.len().min(at + CONTEXT_AFTER)).max(start);
        let before = if start > line_start { "..." } else { "" };
        let after = if end < text.len() { "..." } else { "" };
        format!("{before}{}{after}", Quoted(&text[start..end]))
    };
    let (our_len, their_len) = (Count::from(ours.len()).of("byte"), Count::from(theirs.len()));
    let remark = format!("it has {our_len}, and the other text has {their_len}");
    Difference {
        place: format!("line {line}, column {column}"),
        ours: excerpt(ours),
        theirs: excerpt(theirs),
        remark: (ours.len() != theirs.len()).then_some(remark),
    }
}
