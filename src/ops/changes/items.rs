//! `--set 'KEY[INDEX]=VALUE'`: changes single items of an array.

use super::given::Given;
use crate::display::{Count, Escaped};
use crate::format::{KeyType, OwnedValue, Value, ValueType};
use crate::remedy::phrase;
use crate::{Code, Finding};

/// Splits `KEY[2][-1]` into the longest name for which `is_key` holds and the indices. If there is
/// no such name, the name is all that comes before the indices.
pub(super) fn split_indices(
    argument: &str,
    is_key: impl Fn(&str) -> bool,
) -> Result<(&str, Vec<isize>), Finding> {
    let (mut name, mut indices) = (argument, Vec::new());
    while !is_key(name)
        && let Some((before, index)) = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('['))
    {
        let Ok(index) = index.trim().parse() else {
            let shown = Escaped::name(argument.as_bytes());
            let message = format!("the index in '{shown}' is not a whole number");
            return Err(Finding::error(Code::Usage, message).hint(INDEX_HINT));
        };
        indices.push(index);
        name = before;
    }
    indices.reverse();
    Ok((name, indices))
}

const INDEX_HINT: &str = "the first item has the index 0, and the last has -1. To add an item, set \
                          the whole array";

/// An array of which items are being set.
pub(super) struct EditedArray {
    pub name: String,
    pub value: OwnedValue,
    /// The places of the items that have been set.
    changed: Vec<Vec<usize>>,
}

impl EditedArray {
    pub fn new(name: &str, value: Value<'_>) -> Self {
        Self { name: name.into(), value: OwnedValue::copy_of(value), changed: Vec::new() }
    }

    /// `original` is the value that this was made from, and `named_type` the type that the user gave.
    pub fn set(
        &mut self,
        original: Value<'_>,
        indices: &[isize],
        named_type: Option<KeyType>,
        given: &Given<'_>,
    ) -> Result<(), Finding> {
        let mut shown = Escaped::name(self.name.as_bytes()).to_string();
        let (mut old, mut place) = (original, Vec::new());
        for &index in indices {
            let (position, item) = item_at(old, index, &shown)?;
            place.push(position);
            old = item;
            shown += &format!("[{index}]");
        }
        let kind = named_type.unwrap_or(KeyType::of(old));
        if kind.value_type() != old.value_type() {
            let message = format!("{shown} has the type {}, and not {kind}", KeyType::of(old));
            return Err(Finding::error(Code::Usage, message)
                .hint("all items of an array have one type; to change that, set the whole array"));
        }
        if kind.value_type() != ValueType::String {
            given.check_is_text()?;
        }
        let new = given.parse(kind, Some(old)).map_err(|cause| {
            let predicate =
                phrase!["does not fit ", &shown, ", which has the type ", kind, ": ", cause];
            given.refusal(predicate).hint("correct the value")
        })?;

        let overlaps = |other: &Vec<usize>| other.starts_with(&place) || place.starts_with(other);
        let is_free = !self.changed.iter().any(overlaps);
        match self.value.item_mut(&place) {
            Some(item) if is_free || *item == new => *item = new,
            _ => return Err(two_values(&shown)),
        }
        self.changed.push(place);
        Ok(())
    }
}

fn item_at<'v>(value: Value<'v>, index: isize, shown: &str) -> Result<(usize, Value<'v>), Finding> {
    let no_item = |reason: String| {
        Finding::error(Code::Usage, format!("{shown} has no item {index}: {reason}"))
    };
    let Some(array) = value.as_array() else {
        let reason = format!("it is a {}, and not an array", value.value_type().name());
        return Err(no_item(reason).hint("leave the index out"));
    };
    array.item_at(index).ok_or_else(|| {
        no_item(format!("it has {}", Count::from(array.len()).of("item"))).hint(INDEX_HINT)
    })
}

pub(super) fn two_values(shown: impl std::fmt::Display) -> Finding {
    Finding::error(Code::Usage, format!("{shown} is given two different values"))
        .hint("give only one of them")
}
