//! A published SHA-256, and how a file is held against it.

use std::path::{Path, PathBuf};

use sha2::Digest;

use super::Sha256;
use crate::display::Escaped;
use crate::{Code, Finding};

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
}

impl Published {
    pub fn new(sha256: Sha256, origin: &Path) -> Self {
        let origin = origin.to_owned();
        Self { sha256, origin, len: None, may_be_git_id: false, predates_file: false }
    }

    /// The finding for a file that hashed to `actual`.
    pub fn mismatch(&self, file: &Path, actual: &Sha256) -> Finding {
        let problem = Finding::about(file, Code::ChecksumMismatch, "does not match its SHA-256")
            .detail(format!("expected {}", self.describe()))
            .detail(format!("found    {}", hex::encode(actual)));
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

/// Hashes one file against its published checksum.
pub(crate) struct FileCheck {
    content: sha2::Sha256,
    git_object: Option<sha2::Sha256>,
}

impl FileCheck {
    pub fn new(published: &Published, len: u64) -> Self {
        let prefixed = || sha2::Sha256::new_with_prefix(format!("blob {len}\0"));
        Self { content: sha2::Sha256::new(), git_object: published.may_be_git_id.then(prefixed) }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.content.update(bytes);
        self.git_object.iter_mut().for_each(|hasher| hasher.update(bytes));
    }

    /// The error is the hash that the content does have.
    pub fn finish(self, published: &Published) -> Result<(), Sha256> {
        let actual: Sha256 = self.content.finalize().into();
        let as_git_object = self.git_object.map(|hasher| Sha256::from(hasher.finalize()));
        let matches = actual == published.sha256 || as_git_object == Some(published.sha256);
        if matches { Ok(()) } else { Err(actual) }
    }
}
