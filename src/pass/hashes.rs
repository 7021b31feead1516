//! The stages that hash: a file, each tensor, all tensors as one, and files against their checksums.

use super::chunk::Chunk;
use super::stage::{Alarm, Stage};
use crate::checksums::{Checker, Checksums};
use crate::error::Result;
use crate::hashing::{Algorithm, Hasher};
use crate::model::Model;
use crate::model::edits::VersionHasher;

pub(crate) struct FileDigest(pub Hasher);

impl Stage<'_> for FileDigest {
    fn feed(&mut self, _: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        self.0.update(bytes);
        Ok(())
    }
}

impl Stage<'_> for VersionHasher {
    fn feed(&mut self, _: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        self.update(bytes);
        Ok(())
    }
}

pub(crate) struct TensorDigests<'m> {
    hasher: Hasher,
    /// The name and digest of each tensor that has ended. Empty tensors are left out.
    pub finished: Vec<(&'m [u8], Vec<u8>)>,
}

impl TensorDigests<'_> {
    pub fn new(algorithm: Algorithm) -> Self {
        Self { hasher: Hasher::new(algorithm), finished: Vec::new() }
    }
}

impl<'m> Stage<'m> for TensorDigests<'m> {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()> {
        for part in chunk.tensor_parts(bytes) {
            self.hasher.update(part.bytes);
            if part.ends_tensor {
                self.finished.push((part.tensor.entry.name(), self.hasher.finish()));
            }
        }
        Ok(())
    }
}

/// Hashes the bytes of all tensors end to end, without headers and padding.
pub(crate) struct ModelDigest(pub Hasher);

impl Stage<'_> for ModelDigest {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        chunk.tensor_parts(bytes).for_each(|part| self.0.update(part.bytes));
        Ok(())
    }
}

/// Holds whole files against their checksums, and raises the alarm at the first that fails.
pub(crate) struct ChecksumCheck<'m> {
    pub checker: Checker<'m>,
    alarm: &'m Alarm,
}

impl<'m> ChecksumCheck<'m> {
    pub fn new(model: &'m Model, checksums: &'m Checksums, alarm: &'m Alarm) -> Self {
        Self { checker: Checker::new(model, checksums), alarm }
    }
}

impl Stage<'_> for ChecksumCheck<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        if chunk.offset == 0 {
            self.checker.start_at(chunk.file);
        }
        self.checker.update(bytes);
        if !self.checker.mismatches.is_empty() {
            self.alarm.raise();
        }
        Ok(())
    }
}
