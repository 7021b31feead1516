//! The full type of a key, for one that is being set or shown.

use std::fmt::{self, Display, Formatter};

use super::{MAX_ARRAY_DEPTH, Value, ValueType};

/// Unlike a [`ValueType`], this says what an array holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyType {
    /// `Array` stands for arrays whose types differ, or are not known.
    pub scalar: ValueType,
    /// How many arrays are around each scalar.
    pub nesting: usize,
}

impl KeyType {
    pub const NAMES: &str = "u8, i8, u16, i16, u32, i32, u64, i64, f32, f64, bool and string; an \
                             array is written as [u32]";

    pub fn single(scalar: ValueType) -> Self {
        Self { scalar, nesting: 0 }
    }

    pub fn of(value: Value<'_>) -> Self {
        let Value::Array(array) = value else { return Self::single(value.value_type()) };
        let mut inner_types =
            array.iter().map_while(|item| item.as_array().map(|_| Self::of(item)));
        match inner_types.next() {
            Some(first) if inner_types.all(|other| other == first) => first.in_array(),
            _ => Self::single(array.item_type()).in_array(),
        }
    }

    /// Whether it is an array of arrays that have no one type.
    pub fn is_mixed(self) -> bool {
        self.scalar == ValueType::Array
    }

    pub fn is_float(self) -> bool {
        matches!(self.scalar, ValueType::F32 | ValueType::F64)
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
        let scalar = ValueType::from_name(&name)?;
        let is_whole = scalar != ValueType::Array || nesting > 0;
        (is_whole && nesting <= MAX_ARRAY_DEPTH).then_some(Self { scalar, nesting })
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
