//! One function for each verb: options in, a report out. Nothing here prints.

mod batch;
mod changes;
mod choose;
mod diff;
mod download;
mod edit;
mod extract;
mod hash;
mod inspect;
mod list;
mod merge;
pub(crate) mod open;
mod other_files;
mod repair;
mod report;
mod split;
mod targets;
#[cfg(test)]
mod tests;
mod verify;
mod write;
mod write_options;

pub use crate::check::diff::{Differences, TensorDifference, TensorForm};
pub use crate::check::runtime::Runtime;
pub use crate::check::values::{Distance, TensorStats};
pub use crate::check::{Check, CheckKind, CheckStatus};
pub use crate::engine::{Cloning, Deletion, Space};
pub use crate::hashing::Algorithm;
pub use crate::model::edits::{EditMethod, KeyChange, TensorChange, TensorChangeKind};
pub use crate::model::{Leftover, ModelKind};
pub use crate::source::machine::Location;
pub use crate::storage::IoMode;
pub use batch::{Unchecked, UncheckedReason};
pub use changes::Change;
pub(crate) use changes::text_for_a_shell;
pub(crate) use choose::take_positional_output;
pub use diff::{ChecksumVerdict, DiffOptions, DiffReport, diff};
pub use download::{DownloadOptions, DownloadReport, DownloadedFile, download};
pub use edit::{EditAllReport, EditOptions, EditReport, ModelEdit, edit, edit_all};
pub use extract::{ExtractOptions, ExtractReport, extract};
pub use hash::{HashOptions, Hashing, ModelHashes, TensorHashes, hash};
pub use inspect::{InspectOptions, Inspection, NameFilter, PlacedTensor, inspect};
pub use list::{
    Duplicate, ListOptions, ListReport, ListedKind, ListedModel, LocalCopy, UnfinishedFile, list,
};
pub use merge::{MergeOptions, MergeOutput, merge};
pub use repair::{FileRepair, RepairOptions, RepairReport, UpdateOptions, repair, update};
pub use report::{ChecksumSummary, ModelSummary, Outcome, OutputFile, ReadBack, WriteReport};
pub use split::{SplitOptions, split};
pub use verify::{Depth, Verdict, Verification, VerifyOptions, verify};
pub use write_options::WriteOptions;
