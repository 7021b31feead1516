//! The journal of a merge or a split: its plan and its progress on the disk.

mod codec;
mod explain;
mod fields;
mod file;

mod job;

pub(crate) mod paths;
mod pointer;
mod record;

mod request;

pub(crate) use explain::explain;
#[cfg(any(test, fuzzing))]
pub(crate) use file::reseal;
pub(crate) use file::{Contents, Journal};

pub(crate) use job::{InputRecord, Job, Times};
pub(crate) use paths::{is_same_place, journal_path, partial_path};
pub(crate) use pointer::JournalPointer;
pub(crate) use record::{JobProgress, JobStage, NOT_READ, Record};

pub(crate) use request::{Checks, JobRequest, Layout, Mode, RecordedChecksum, Verb};
