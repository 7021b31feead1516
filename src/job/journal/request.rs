//! What the user asked for, as far as a later run needs it to finish the job in the same way.

use std::path::{Path, PathBuf};

use crate::model::checksums::Published;
use crate::model::edits::{ChangeFlags, KeyChange};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JobRequest {
    pub verb: Verb,
    pub mode: Mode,
    pub layout: Layout,
    /// The changes to the keys as they were when the job began, whatever becomes of their sources.
    pub changes: Vec<KeyChange>,
    pub change_flags: ChangeFlags,
    /// The header that the first output would have if the user had changed no key, now or earlier. It is
    /// stored as its differences from the real one, and is empty if there are none.
    pub unedited_header: Vec<u8>,
    pub checks: Checks,
    pub force: bool,
    pub write_checksum: bool,
    /// The Hub's commit that the inputs are fetched at, or empty.
    pub commit: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Merge,
    Split,
    /// An edit with `-o`, which makes a copy.
    Edit,
    /// The part of an edit in place that writes a new file, where the old one cannot be patched.
    Rewrite,
}

impl Verb {
    /// The word that the user types.
    pub fn name(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::Split => "split",
            Self::Edit | Self::Rewrite => "edit",
        }
    }
}

/// What becomes of the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Keep,
    Delete,
    InPlace,
}

/// The options that shape the outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub keep_split_keys: bool,
    pub max_size: Option<u64>,
    pub max_tensors: Option<u64>,
    pub shards: Option<u64>,
    pub no_tensor_first_split: bool,
    pub reflink: bool,
}

/// What must hold before the outputs get their names. The checksums themselves are with the files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Checks {
    /// The list that the user gave, unless it was a pipe. It is kept only to be shown.
    pub checksum_list: Option<PathBuf>,
    pub require_checksums: bool,
    pub expect_tensors: Option<u64>,
    pub skips_read_back: bool,
    pub skips_scan: bool,
    /// The user gave checksums to a job that may clone, so it has to read what it clones.
    pub reads_cloned_bytes: bool,
}

/// A SHA-256 that a file had to match when the job began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordedChecksum {
    pub sha256: [u8; 32],
    pub may_be_git_id: bool,
    pub is_from_publisher: bool,
}

impl RecordedChecksum {
    pub fn of(&Published { sha256, may_be_git_id, is_from_publisher, .. }: &Published) -> Self {
        Self { sha256, may_be_git_id, is_from_publisher }
    }

    /// The checksum for a later run, which has it from this journal.
    pub fn recall(self, journal: &Path) -> Published {
        let Self { sha256, may_be_git_id, is_from_publisher } = self;
        let published = Published::new(sha256, journal);
        Published { may_be_git_id, is_from_publisher, is_from_journal: true, ..published }
    }
}
