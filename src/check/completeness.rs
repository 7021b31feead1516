//! Whether a model has the tensors that its own metadata calls for.

use super::metadata::{Completeness, Metadata};
use super::{blocks, missing_tensors, shapes};
use crate::model::Model;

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
