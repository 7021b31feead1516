//! What every verb that writes must do, written once: find the unfinished jobs, claim a file before
//! changing it, check for space, commit new files, and release old ones.

mod claim;
mod commit;
mod find;
mod found;
mod in_place_jobs;
pub(crate) mod journal;
mod journal_names;
mod metadata;
mod space;
mod writable;

pub(crate) use claim::{Claimant, check_not_in_use, claim, lock};
pub(crate) use commit::{
    CommitStep, Evidence, NewName, Verified, commit, output_exists, release, release_tail,
};
pub(crate) use find::find;
pub(crate) use found::{Found, Nearby};
pub(crate) use in_place_jobs::{explain_repair, explain_undo, may_have_new_header};
pub(crate) use journal::{
    Checks, Contents, InputRecord, Job, JobProgress, JobRecord, JobRequest, JobStage, Journal,
    JournalPointer, Layout, Mode, NOT_READ, SURGERY_SUFFIX, StayingFile, Times, Verb,
    is_same_place, journal_path, partial_path, remove_pointers, write_pointers,
};
pub(crate) use journal_names::file_with_journal;
pub(crate) use metadata::Metadata;
pub(crate) use space::{
    SpaceNeeds, excess_of_length, lack_of_space, nearest_folder, wait_for_space,
};
pub(crate) use writable::{
    Access, Writable, check_partial_of, create_folders, first_free_name, own_file,
    remove_empty_folders, set_aside_undo_file,
};
