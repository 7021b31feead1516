//! From a model to findings: all that can be said of it beyond whether it opens.

mod blocks;
pub(crate) mod compare;
mod completeness;
pub(crate) mod data;
mod difference;
pub(crate) mod expect;
pub(crate) mod manifest;
mod metadata;
mod missing_tensors;
mod near_keys;
mod shapes;
mod shortlist;
pub(crate) mod structure;

pub(crate) use completeness::completeness;
pub(crate) use near_keys::missing_key;
