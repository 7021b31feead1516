//! The files that gguf keeps beside a model: their names, and the log that most of them are.
//! docs/contributing/formats.md gives each layout.

mod codec;
pub(crate) mod kept;
pub(crate) mod log;
mod names;
mod old_job;
pub(crate) mod old_repair;
mod remnant;
pub(crate) mod repair_journal;

pub(crate) use codec::{Decoder, Encoder};
pub(crate) use kept::{Fingerprint, Kept, KeptRecord, OldRange};
pub(crate) use names::{OwnFile, signature};
pub(crate) use old_job::upgrade_job_plan;
pub(crate) use remnant::{is_remnant_of, is_text};
pub(crate) use repair_journal::{
    Choices, JournalFormat, OldFile, RepairRecord, RepairRequest, Replacement, Stored,
};
