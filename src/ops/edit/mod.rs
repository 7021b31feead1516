//! `edit`: other keys for a model, in its own file or in a copy.

mod checks;
mod checksum_lists;
mod editor;
mod for_update;
mod in_place;
mod new_prefix;
mod options;
mod rewrite;
mod run;

pub(super) use checks::{check_form, check_undo_file, renew_samples};
pub(super) use for_update::{HeaderUpdate, Padding};
pub use options::{EditOptions, EditReport};
pub use run::edit;
#[cfg(test)]
pub(super) use run::edit_on;
