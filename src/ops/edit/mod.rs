//! `edit`: other keys for a model, in its own file or in a copy; or for several models at once.

mod alike;
mod carry_out;
mod checks;
mod checksum_lists;
mod editor;
mod finalize;
mod for_update;
mod in_place;
mod models;
mod new_prefix;
mod new_record;
mod options;
mod rewrite;
mod room;
mod run;
mod shared;
mod surgery;
mod together;
mod undo_file;
mod unfinished;

pub(super) use checks::check_form;
pub(super) use for_update::{HeaderUpdate, Padding};
pub use options::{EditAllReport, EditOptions, EditReport, ModelEdit};
pub use run::{edit, edit_all};
#[cfg(test)]
pub(super) use run::{edit_all_on, edit_on};
pub(super) use undo_file::{check_undo_file, renew_samples};
