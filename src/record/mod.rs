//! The files that gguf keeps beside a model: their names, and the log that most of them are.
//! docs/contributing/formats.md gives each layout.

mod changed_tensors;
mod codec;
pub(crate) mod kept;
pub(crate) mod log;
mod names;
pub(crate) mod old;
mod origin;
pub(crate) mod repair_journal;

pub(crate) use changed_tensors::{ChangedTensors, LONGEST_MARK, Mark};
pub(crate) use codec::{Decoder, Encoder};
pub(crate) use kept::{Fingerprint, KeptContents, KeptRecord, OldRange};
pub(crate) use names::{OwnFile, is_remnant_of, is_text, signature};
pub(crate) use old::upgrade_job_plan;
pub(crate) use origin::{
    LONGEST_ORIGIN, LONGEST_SAMPLE, MOST_SAMPLES, OriginFault, OriginFile, OriginRecord,
    PrefixPart, Recipe, RecordedChecksum, RecordedShard, Run, TensorSample,
};
pub(crate) use repair_journal::{
    Choices, Download, JournalFormat, OldFile, RepairRecord, RepairRequest, Replacement, Stored,
};
