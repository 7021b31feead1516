//! A plan and its progress on the disk, and how an unfinished job is found again.

mod codec;
mod explain;
mod fields;
mod file;
mod find;
mod found;
mod job;
mod path_set;
mod paths;
mod pointer;
mod record;
mod remnant;
mod request;

pub(crate) use explain::explain;
#[cfg(any(test, fuzzing))]
pub(crate) use file::reseal;
pub(crate) use file::{Contents, Journal};
pub(crate) use find::search;
pub(crate) use found::{Found, Nearby};
pub(crate) use job::{InputRecord, Job, Times};
pub(crate) use paths::{is_same_place, journal_path, partial_path};
pub(crate) use pointer::JournalPointer;
pub(crate) use record::{JobProgress, JobStage, NOT_READ, Record};
pub(crate) use remnant::{is_remnant_of, is_text};
pub(crate) use request::{Checks, JobRequest, Layout, Mode, RecordedChecksum, Verb};
