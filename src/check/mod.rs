//! From a model to findings: all that can be said of it beyond whether it opens.

mod blocks;
pub(crate) mod compare;
mod completeness;
pub(crate) mod data;
pub(crate) mod diff;
mod difference;
pub(crate) mod expect;
mod loader;
pub(crate) mod manifest;
mod metadata;
mod missing_tensors;
mod near_keys;
mod purpose;
mod shapes;
mod shortlist;
mod standard_types;
pub(crate) mod structure;

pub(crate) use completeness::layers_and_loader;
pub(crate) use loader::Partner;
pub(crate) use near_keys::{missing_key, near_keys};
pub(crate) use purpose::Purpose;
pub(crate) use standard_types::standard_types;
