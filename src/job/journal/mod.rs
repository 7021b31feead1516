//! The journal of a merge or a split: its plan and its progress on the disk.

mod codec;
mod explain;
mod file;

mod job;

pub(crate) mod paths;
mod pointer;
mod record;

pub(crate) use explain::explain;
#[cfg(any(test, fuzzing))]
pub(crate) use file::reseal;
pub(crate) use file::{Contents, Journal};
pub(crate) use job::{
    Checks, InputRecord, Job, JobRequest, Layout, Mode, StayingFile, Times, Verb,
};
pub(crate) use paths::{
    PathSet, SURGERY_SUFFIX, absolute, is_same_place, journal_path, partial_path, pointer_path,
    unless_out_of_reach,
};
pub(crate) use pointer::{JournalPointer, remove_pointers, write_pointers};
pub(crate) use record::{JobProgress, JobRecord, JobStage, NOT_READ};
