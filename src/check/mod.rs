//! From a model to findings: all that can be said of it beyond whether it opens.

mod blocks;
pub(crate) mod compare;
mod completeness;
pub(crate) mod data;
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
pub(crate) mod structure;

pub(crate) use completeness::layers_and_loader;
pub(crate) use loader::Partner;
pub(crate) use near_keys::missing_key;
pub(crate) use purpose::Purpose;
