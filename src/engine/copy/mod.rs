//! Writes the outputs from inputs that stay whole: into files, as clones, or to standard output.

mod cloning;
mod compare;
mod copier;
mod in_order;
mod write;

pub use cloning::Cloning;
pub(crate) use cloning::clone_block;
pub(crate) use compare::compare_with_existing;
pub(crate) use in_order::stream;
pub(crate) use write::{copy, copy_from_donor};
