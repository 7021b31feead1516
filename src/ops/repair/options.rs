//! What `repair` and `update` are asked to do, and what they have done.

use std::path::PathBuf;

use crate::Finding;
use crate::check::diff::Differences;
use crate::engine::FileRepair;
use crate::model::edits::{EditMethod, KeyChange};
use crate::ops::report::Outcome;

/// What to repair, and from where.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RepairOptions {
    /// A file, any one shard or raw part, their folder, or all of them in any order.
    pub model: Vec<PathBuf>,
    /// A Hub address, a URL or another local copy. A model with an origin record, or in the Hub's
    /// cache, needs none.
    pub source: Option<PathBuf>,
    /// Only find out what would be fetched.
    pub dry_run: bool,
    /// Delete what an interrupted repair has fetched.
    pub abort: bool,
    /// Bring back the bytes that the last repair has overwritten.
    pub undo: bool,
    /// Give up the bytes that are overwritten, and do not keep them for an undo.
    pub no_undo: bool,
    /// Repair only the tensors of a model whose keys another program has changed.
    pub keep_keys: bool,
    /// A list with the SHA-256 checksums of the source's files.
    pub checksums: Option<PathBuf>,
}

impl RepairOptions {
    /// A repair of this model, with no source yet.
    pub fn new(model: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { model: model.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// What to update, and from where.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UpdateOptions {
    /// A file, any one shard or raw part, their folder, or all of them in any order.
    pub model: Vec<PathBuf>,
    /// The new version: a Hub address, a URL or a local model. A model with an origin record needs none.
    pub source: Option<PathBuf>,
    /// Only find out what has changed.
    pub dry_run: bool,
    /// Delete what an interrupted update has fetched, and keep the old model.
    pub abort: bool,
    /// Go back to the version that the last update has kept.
    pub undo: bool,
    /// Pad a new header so that the data can stay in place, even if there is room for the publisher's
    /// exact file.
    pub pad: bool,
    /// Delete each old file as soon as its successor matches the publisher's checksum, so that a set
    /// needs room for only one more file. The model cannot be loaded until the update has finished.
    pub in_place: bool,
    /// Replace the model even if the source seems to be another model or quantization.
    pub force: bool,
    /// A list with the SHA-256 checksums of the source's files.
    pub checksums: Option<PathBuf>,
}

impl UpdateOptions {
    /// An update of this model, with no source yet.
    pub fn new(model: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { model: model.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// The report of a repair or an update. After a failure it holds as much as was known by then.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RepairReport {
    /// The folder or first file of the local model.
    pub model: Option<PathBuf>,
    /// The folder or first file of the source.
    pub source: Option<PathBuf>,
    /// The origin record that named the source, if none was given.
    pub source_record: Option<PathBuf>,
    /// The commit of a source on the Hub.
    pub commit: Option<String>,
    /// `AlreadyThere` means that the model matched the source.
    pub outcome: Outcome,
    /// Whether this run took up an interrupted one.
    pub resumed: bool,
    /// The local files that were wrong, missing or out of date.
    pub files: Vec<FileRepair>,
    /// The model files that were changed or made.
    pub changed: Vec<PathBuf>,
    /// The old files that an update has deleted, because the new version has other names.
    pub deleted: Vec<PathBuf>,
    /// The files that hold what this run has replaced. Deleting them frees `kept_bytes`.
    pub kept: Vec<PathBuf>,
    /// The length of those files together.
    pub kept_bytes: u64,
    /// The file that the undo file is named after, if this run has made one.
    pub(crate) undo_file_of: Option<PathBuf>,
    /// How the local headers differed from the source's. The local model is `a`.
    pub differences: Differences,
    /// The keys that the user has edited. They keep the user's values.
    pub kept_edits: Vec<KeyChange>,
    /// How an update got a new header into the old file, if that was all that it had to do.
    pub method: Option<EditMethod>,
    /// Whether only the padding key keeps the file from being byte for byte one of the publisher's.
    pub is_padded: bool,
    /// How much was read from the source, with its headers.
    pub fetched_bytes: u64,
    /// How much data is known to be needed. A dry run does not fetch it.
    pub needed_bytes: u64,
    /// How much more may have to be fetched, because only a comparison can show what is wrong.
    pub doubtful_bytes: u64,
    /// The size of the source.
    pub source_bytes: u64,
    /// How many published files the source has.
    pub source_files: usize,
    /// How many of those the local model is known to match by their SHA-256.
    pub matched_files: usize,
    /// How many have no checksum, and were compared with the local model byte for byte.
    pub compared_files: usize,
    /// Whether any of those checksums is the local model's own, because the source has none.
    pub used_own_checksums: bool,
    /// Whether a dry run of an update went by the records of the download, and read no data.
    pub is_from_records: bool,
    /// The checksum lists and download records that an update has renewed.
    pub renewed_lists: Vec<PathBuf>,
    /// Everything worth knowing that did not stop the run.
    pub warnings: Vec<Finding>,
}
