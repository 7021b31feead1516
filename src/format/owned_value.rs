//! A value that owns its bytes, for a key that is being set.

use super::{Value, ValueType};

/// A value that was made from text, and has no header to borrow from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OwnedValue {
    /// A number or a bool.
    Fixed(Value<'static>),
    String(Vec<u8>),
    /// The type of the items, and the items.
    Array(ValueType, Vec<OwnedValue>),
}

impl OwnedValue {
    pub(super) fn value_type(&self) -> ValueType {
        match self {
            Self::Fixed(value) => value.value_type(),
            Self::String(_) => ValueType::String,
            Self::Array(..) => ValueType::Array,
        }
    }
}
