//! The names of numbers that stand for a choice.

use super::Value;
use super::file_type::file_type_name;

const POOLING_TYPES: [&str; 5] = ["none", "mean", "cls", "last", "rank"];
const GATING_FUNCTIONS: [&str; 5] =
    ["none", "softmax", "sigmoid", "softmax of the weights", "square root of softplus"];

/// What a key's number means to llama.cpp, such as `Q4_K_M` for a `general.file_type` of 15.
pub fn value_name(key: &[u8], value: Value<'_>) -> Option<&'static str> {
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
