//! Makes local files match a source. It takes a plan, and a [`Policy`] for the local bytes that
//! disagree with the source. The order of the steps is:
//!
//! ```text
//! fetch into the journal or into a new file -> lay that over the local bytes, and check the SHA-256
//!   -> keep the bytes that will be overwritten, sync -> hide the magic, sync
//!   -> write, sync, read back -> write the magic, sync -> rename new files
//! ```
//!
//! The journal only keeps what has been fetched, and never says how far the writing got. A run that
//! resumes takes all the same steps, and sees a half-written file as one more kind of damage.

mod apply;
mod compare;
mod diagnose;
mod examine;
mod fetcher;
mod files;
mod fill;
mod filler;
mod header_damage;
mod job;
mod journal;
mod keeper;
mod layout;
mod new_names;
mod one_by_one;
mod other_files;
mod other_weights;
mod overlap;
mod own_checksums;
mod preflight;
mod records;
mod settle;
mod swap;
mod undo;
mod unsynced;
mod work_file;
mod writes;

pub use diagnose::FileRepair;
pub(crate) use diagnose::{Policy, Restoration};
pub(crate) use fetcher::{Fetcher, FileEvidence, PublishedFile};
pub(crate) use files::behind_links;
pub(crate) use job::FetchJob;
pub(crate) use journal::RepairJournal;
pub(crate) use keeper::Keeper;
pub(crate) use layout::{LayoutFinder, LocalLayout};
pub(crate) use own_checksums::{has_header_after, use_local_checksums};
pub(crate) use records::{
    UpdatedFile, check_records_renewable, checksum_after_undo, renew_undo_file, restore_checksums,
};
pub(crate) use settle::Proof;
pub(crate) use undo::Undo;
pub(crate) use work_file::surviving_files;
