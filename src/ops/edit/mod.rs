//! `edit`: other keys for a model, in its own file or in a copy.

mod checksum_lists;
mod copy;
mod form;
mod in_place;
mod job;
mod method;
mod options;
mod rewrite;
mod run;
mod unfinished;

pub use options::{EditOptions, EditReport};
pub use run::edit;
#[cfg(test)]
pub(super) use run::edit_on;
