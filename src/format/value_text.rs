//! Values as one line of text that is safe for a terminal, and the names of numbers that stand for
//! a choice.

use std::fmt::{self, Display, Formatter};

use super::Value;
use crate::display::{Count, Escaped, Quoted};

const STRING_BYTES: usize = 72;
const ITEM_BYTES: usize = 24;
pub(crate) const ARRAY_ITEMS: usize = 8;
const NESTED_ITEMS: usize = 3;

/// `{}` shortens long strings and arrays, and says how long they are; `{:#}` shows everything.
impl Display for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_value(f, self, false)
    }
}

fn write_value(f: &mut Formatter<'_>, value: &Value<'_>, is_item: bool) -> fmt::Result {
    let limit = |outer, inner| match (f.alternate(), is_item) {
        (true, _) => usize::MAX,
        (false, false) => outer,
        (false, true) => inner,
    };
    match value {
        Value::String(bytes) => {
            let end = limit(STRING_BYTES, ITEM_BYTES).min(bytes.len());
            let shown = &bytes[..start_of_character(bytes, end)];
            if is_item || bytes.is_empty() {
                write!(f, "{}", Quoted(shown))?;
            } else {
                write!(f, "{}", Escaped::new(shown))?;
            }
            if shown.len() < bytes.len() {
                write!(f, "... ({} bytes)", Count::from(bytes.len()))?;
            }
            Ok(())
        }
        Value::Array(array) => {
            let shown = limit(ARRAY_ITEMS, NESTED_ITEMS);
            f.write_str("[")?;
            for (index, item) in array.iter().take(shown).enumerate() {
                f.write_str(if index == 0 { "" } else { ", " })?;
                write_value(f, &item, true)?;
            }
            match array.len() > shown {
                true => write!(f, ", ...] ({} items)", Count::from(array.len())),
                false => f.write_str("]"),
            }
        }
        Value::F32(x) if x.is_nan() && x.to_bits() != f32::NAN.to_bits() => {
            write!(f, "NaN({:#x})", x.to_bits())
        }
        Value::F64(x) if x.is_nan() && x.to_bits() != f64::NAN.to_bits() => {
            write!(f, "NaN({:#x})", x.to_bits())
        }
        // Debug gives the shortest text that reads back the same, with an exponent if that helps.
        Value::F32(x) => write!(f, "{x:?}"),
        Value::F64(x) => write!(f, "{x:?}"),
        Value::Bool(truth) => write!(f, "{truth}"),
        integer => write!(f, "{}", integer.as_integer().unwrap_or_default()),
    }
}

pub(super) fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

/// Moves an offset back to the start of its UTF-8 character, if the text is valid there.
pub(super) fn start_of_character(text: &[u8], at: usize) -> usize {
    let is_start = |&at: &usize| !text.get(at).copied().is_some_and(is_continuation);
    (at.saturating_sub(3)..=at).rev().find(is_start).unwrap_or(at)
}

const POOLING_TYPES: [&str; 5] = ["none", "mean", "cls", "last", "rank"];
const GATING_FUNCTIONS: [&str; 5] =
    ["none", "softmax", "sigmoid", "softmax of the weights", "square root of softplus"];

/// What a key's number means to llama.cpp, such as `Q4_K_M` for a `general.file_type` of 15.
pub(crate) fn value_name(key: &[u8], value: Value<'_>) -> Option<&'static str> {
    let number = u32::try_from(value.as_u64()?).ok()?;
    if key == b"general.file_type" {
        file_type_name(number)
    } else if key.ends_with(b".pooling_type") {
        POOLING_TYPES.get(number as usize).copied()
    } else if key.ends_with(b".expert_gating_func") {
        GATING_FUNCTIONS.get(number as usize).copied()
    } else {
        None
    }
}

/// The values of `general.file_type`, a label for a file's mix of tensor types. They are by id,
/// which is not that of the tensor type of the same name.
#[rustfmt::skip]
const FILE_TYPES: [&str; 43] = [
    "F32", "F16", "Q4_0", "Q4_1", "Q4_1_SOME_F16", "Q4_2", "Q4_3", "Q8_0", "Q5_0", "Q5_1",
    "Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K", "IQ2_XXS",
    "IQ2_XS", "Q2_K_S", "IQ3_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ3_M", "IQ2_S", "IQ2_M",
    "IQ4_XS", "IQ1_M", "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0", "MXFP4_MOE",
    "NVFP4", "Q1_0", "Q2_0", "F8_E4M3",
];

/// The name of a value of `general.file_type`, such as `Q4_K_M` for 15.
pub(crate) fn file_type_name(id: u32) -> Option<&'static str> {
    FILE_TYPES.get(id as usize).copied()
}
