//! What differs between two models, as text and as JSON. `diff` and `update` share this.

mod json;
mod keys;
mod tensors;

use crate::ops::Differences;

use super::page::Page;
pub use json::{DifferencesJson, to_json};

/// `tensor_count` is how many tensors were compared, if that is worth saying.
pub fn show(page: &mut Page<'_>, differences: &Differences, tensor_count: Option<u64>) {
    if !differences.keys.is_empty() {
        page.heading("keys", "");
        keys::show(page, &differences.keys);
    }
    if !differences.tensors.is_empty() {
        tensors::show(page, &differences.tensors, tensor_count);
    }
}
