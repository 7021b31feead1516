//! From a model to findings: all that can be said of it beyond whether it opens.

mod blocks;
pub(crate) mod compare;
pub(crate) mod data;
pub(crate) mod expect;
pub(crate) mod manifest;
mod metadata;
mod missing_tensors;
mod near_keys;
mod shapes;
pub(crate) mod structure;

use crate::Finding;
use crate::model::Model;
use metadata::Metadata;

pub(crate) use near_keys::missing_key;

/// How a model's tensors measure up to its own metadata.
#[derive(Default)]
pub(crate) struct Completeness {
    pub findings: Vec<Finding>,
    /// What there was to check, in words that are true if nothing was found.
    pub checked: Vec<String>,
}

/// Every header of `model` must be readable.
pub(crate) fn completeness(model: &Model) -> Completeness {
    let (metadata, mut result) = (Metadata::of(model), Completeness::default());
    // Adapters and importance matrices name a model's tensors, but only some and in other shapes.
    if matches!(metadata.text("general.type"), "adapter" | "imatrix") {
        missing_tensors::check_pairs(&metadata, &mut result);
    } else {
        blocks::check(&metadata, &mut result);
        shapes::check(&metadata, &mut result);
    }
    result
}
