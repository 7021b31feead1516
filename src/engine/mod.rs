//! How bytes move, and how each way recovers from a crash.
//!
//! `copy` and `in_place` are the two ways of a `transfer`, and work on one `workspace`. `patch` gives a
//! file another header. `fetch` makes local files equal to published ones.

mod checksum_lists;
mod context;
mod copy;
mod export;
pub(crate) mod fetch;
mod in_place;
mod origin;
mod patch;
mod transfer;
mod workspace;

pub(crate) use checksum_lists::{
    check_lists_renewable, checksum_list, hash_outputs, renew_lists, renew_text,
    write_checksum_list,
};
pub(crate) use context::{Engine, Tuning};
pub use copy::Cloning;
pub(crate) use copy::{clone_block, stream};
pub(crate) use export::Export;
pub(crate) use fetch::{
    FetchJob, Fetcher, FileEvidence, FileRepair, Keeper, LayoutFinder, LocalLayout, Policy, Proof,
    PublishedFile, RepairJournal, Restoration, Undo, UpdatedFile, behind_links,
    check_records_renewable, checksum_after_undo, has_header_after, renew_undo_file,
    restore_checksums, surviving_files, use_local_checksums,
};
pub(crate) use origin::{
    BeforeSurgery, JobOrigin, OriginSource, history_before_surgery, is_of_failing_disk,
    note_new_checksums, record_origin, record_origin_of_repair, record_origin_of_update,
    record_surgery, remove_stale_origin, restore_origin_before_update, warn_of_origin,
};
pub(crate) use patch::{EditJournal, FileLayout, Magic, Patch};
pub use transfer::{Deletion, Space};
pub(crate) use transfer::{
    Destination, FinishedJob, Goal, Intent, LateChecksums, Recovered, Recovery, Transfer,
    check_namesakes, preflight, undo_copy_of,
};
pub(crate) use workspace::{Inputs, TransferSummary, reasons_to_keep_inputs};
