//! What every verb that writes must do, written once: find the unfinished jobs, claim a file before
//! changing it, and give a new file the metadata of the old ones.

mod claim;
mod find;
mod found;
mod in_place_jobs;
pub(crate) mod journal;
mod new_file;
mod path_set;

pub(crate) use claim::{Access, Claimant, check_is_not_protected, is_in_store, lock};
pub(crate) use find::find;
pub(crate) use found::{Found, Nearby};
pub(crate) use in_place_jobs::{explain_repair, explain_undo, may_have_new_header};
pub(crate) use new_file::{Metadata, first_free_name, replace_small_file};
