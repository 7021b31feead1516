//! Runs a plan. The order of the steps is what keeps the inputs safe:
//!
//! ```text
//! pre-flight, lock -> journal -> read, check and write all but the magic -> sync -> read back
//!   -> commit record -> write the magic, sync, rename, sync the folder
//!   -> for each input: rename it aside, check the outputs again, delete it -> delete the journal
//! ```

mod checksum_file;
mod claim;
mod cloning;
mod commit;
mod compare;
mod contents;
mod context;
mod copy;
mod deliver;
mod delivery;
mod export;
pub(crate) mod fetch;
mod files;
mod in_place;
mod input_pass;
mod leftover;
mod list_renewal;
mod movable;
mod orphans;
mod patch;
mod pointers;
mod preflight;
mod recheck;
mod recover;
mod release;
mod reserve;
mod stages;
mod stream;
mod survey;
mod verified;
mod workspace;

pub(crate) use checksum_file::{checksum_list, hash_outputs, replace_list, write_checksum_list};
pub(crate) use claim::undo_copy_of;
pub use cloning::Cloning;
pub(crate) use context::{Engine, Tuning};
pub(crate) use deliver::Transfer;
pub(crate) use delivery::{Delivery, Summary};
pub(crate) use export::Export;
pub(crate) use input_pass::{Inputs, reasons_to_keep_inputs};
pub(crate) use list_renewal::{check_lists_renewable, renew_lists};
pub(crate) use patch::{EditJournal, check_editable};
pub use preflight::Space;
pub(crate) use preflight::{IntendedOutput, Intent, PreflightReport, check_namesakes, preflight};
pub(crate) use recover::{Goal, LateChecksums, Recovered, Recovery};
pub use release::Deletion;
pub(crate) use stream::stream;
