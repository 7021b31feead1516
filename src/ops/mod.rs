//! One function for each verb: options in, a report out. Nothing here prints.

mod causes;
mod changes;
mod choose;
mod edit;
mod hash;
mod inspect;
mod journal_names;
mod merge;
mod nearby_jobs;
pub(crate) mod open;
mod partners;
mod repair;
mod report;
mod split;
mod targets;
#[cfg(test)]
mod tests;
mod unchecked;
mod verdict;
mod verdict_summary;
mod verify;
mod verify_data;
mod verify_options;
mod write;
mod write_options;

pub use crate::check::diff::{Differences, TensorDifference, TensorForm};
pub use crate::hashing::Algorithm;
pub use crate::model::edits::{EditMethod, KeyChange};
pub use crate::model::{Leftover, ModelKind};
pub use crate::storage::IoMode;
pub use crate::transfer::{Cloning, Deletion, Space};
pub use changes::Change;
pub use choose::take_positional_output;
pub use edit::{EditOptions, EditReport, edit};
pub use hash::{HashOptions, Hashes, Hashing, hash};
pub use inspect::{InspectOptions, Inspection, NameFilter, PlacedTensor, inspect};
pub use merge::{MergeOptions, MergeOutput, merge};
pub use repair::{FileRepair, RepairOptions, RepairReport, UpdateOptions, repair, update};
pub use report::{ChecksumSummary, ModelSummary, Outcome, OutputFile, ReadBack, WriteReport};
pub use split::{SplitOptions, split};
pub use unchecked::{Unchecked, UncheckedReason};
pub use verdict::{Check, CheckStatus, Verdict};
pub use verify::{Verification, verify};
pub use verify_options::{Depth, VerifyOptions};
pub use write_options::WriteOptions;
