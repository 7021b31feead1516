//! A published SHA-256, and what to say of a file that does not match it.

use std::path::{Path, PathBuf};

use crate::display::Escaped;
use crate::{Code, Finding};

pub(crate) type Sha256 = [u8; 32];

pub(in crate::model) fn parse_sha256(text: &[u8]) -> Option<Sha256> {
    hex::FromHex::from_hex(text).ok()
}

/// A checksum, and where it was found.
#[derive(Clone, Debug)]
pub(crate) struct Published {
    pub sha256: Sha256,
    pub origin: PathBuf,
    /// The file's length, if that was recorded too.
    pub len: Option<u64>,
    /// In a SHA-256 Git repository, a small file's etag hashes a Git prefix and then the content.
    pub may_be_git_id: bool,
    /// The file was written after the record: by a plain copy, or by someone who changed it.
    pub predates_file: bool,
    /// An unfinished job began with this checksum, and nothing else gives it now.
    pub is_from_journal: bool,
    /// The Hub or Ollama recorded this checksum, so it cannot have been made from a bad download.
    pub is_from_publisher: bool,
}

impl Published {
    pub fn new(sha256: Sha256, origin: &Path) -> Self {
        let origin = origin.to_owned();
        Self {
            sha256,
            origin,
            len: None,
            may_be_git_id: false,
            predates_file: false,
            is_from_journal: false,
            is_from_publisher: false,
        }
    }

    /// Marks this checksum as the publisher's if one of `others` is, and has the same value.
    pub(super) fn confirmed_by(mut self, others: &[Published]) -> Self {
        let agrees = |other: &Published| other.is_from_publisher && other.sha256 == self.sha256;
        self.is_from_publisher |= others.iter().any(agrees);
        self
    }

    /// The finding for a file that hashed to `actual`.
    pub fn mismatch(&self, file: &Path, actual: &Sha256) -> Finding {
        let problem = Finding::about(file, Code::ChecksumMismatch, "does not match its SHA-256")
            .detail(format!("expected {}", self.describe()))
            .detail(format!("found    {}", hex::encode(actual)));
        if self.is_from_journal {
            return problem
                .detail("an interrupted job with this output began with that checksum")
                .hint("delete it and download it again, unless that job was of another model");
        }
        if !self.predates_file {
            return problem.hint("delete it and download it again");
        }
        problem.detail("the file is newer than that record").hint(
            "delete it and download it again; if you changed it on purpose, \
             give its new checksum with --checksums",
        )
    }

    pub fn describe(&self) -> String {
        format!("{} (from {})", hex::encode(self.sha256), Escaped::path(&self.origin))
    }
}
