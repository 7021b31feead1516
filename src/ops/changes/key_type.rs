//! The full type of a key: unlike a [`ValueType`], it says what an array holds.

use std::fmt::{self, Display, Formatter};

use crate::format::{Value, ValueType};

/// No reader takes arrays that are nested deeper.
const MOST_NESTING: usize = 8;

pub(super) const TYPE_NAMES: &str =
    "u8, i8, u16, i16, u32, i32, u64, i64, f32, f64, bool and string; an array is written as [u32]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyType {
    /// This is never an array.
    pub scalar: ValueType,
    /// How many arrays are around each scalar.
    pub nesting: usize,
}

impl KeyType {
    /// `None` for an array of arrays that is empty, or whose arrays differ in their types.
    pub fn of(value: Value<'_>) -> Option<Self> {
        let Value::Array(array) = value else {
            return Some(Self { scalar: value.value_type(), nesting: 0 });
        };
        if array.item_type() != ValueType::Array {
            return Some(Self { scalar: array.item_type(), nesting: 1 });
        }
        let first = Self::of(array.iter().next()?)?;
        array.iter().all(|item| Self::of(item) == Some(first)).then_some(first.in_array())
    }

    /// Takes our own names, and those that gguf-py and llama.cpp print.
    pub fn parse(name: &str) -> Option<Self> {
        let lower = name.to_ascii_lowercase();
        let (mut name, mut nesting) = (lower.trim(), 0);
        let around = [
            ("[", "]"),
            ("", "[]"),
            ("array<", ">"),
            ("array[", "]"),
            ("array(", ")"),
            ("arr[", "]"),
        ];
        while let Some(inner) =
            around.iter().find_map(|(start, end)| name.strip_prefix(start)?.strip_suffix(end))
        {
            (name, nesting) = (inner, nesting + 1);
        }
        let name = match name {
            "str" => "string".into(),
            "boolean" => "bool".into(),
            _ => name.replace("uint", "u").replace("int", "i").replace("float", "f"),
        };
        let scalar = (0..).map_while(ValueType::from_id).find(|kind| kind.name() == name)?;
        (scalar != ValueType::Array && nesting <= MOST_NESTING).then_some(Self { scalar, nesting })
    }

    pub fn in_array(self) -> Self {
        Self { nesting: self.nesting + 1, ..self }
    }

    /// `None` unless it is an array.
    pub fn item(self) -> Option<Self> {
        Some(Self { nesting: self.nesting.checked_sub(1)?, ..self })
    }

    pub fn value_type(self) -> ValueType {
        if self.nesting == 0 { self.scalar } else { ValueType::Array }
    }
}

impl Display for KeyType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", "[".repeat(self.nesting), self.scalar.name(), "]".repeat(self.nesting))
    }
}
