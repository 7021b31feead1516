//! The stages that hash: a file, each tensor, all tensors as one, and files against their checksums.

use std::collections::HashMap;

use super::chunk::Chunk;
use super::stage::{Alarm, Stage};
use crate::checksums::{Checker, Checksums};
use crate::error::Result;
use crate::hashing::{Algorithm, Hasher};
use crate::model::edits::VersionHasher;
use crate::model::{Model, TensorRef};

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

/// The digests of the tensors that have been read. Empty tensors have none.
#[derive(Default)]
pub(crate) struct DigestTable {
    /// A shard is known by its first file and its place in that. Its digests are in table order.
    by_shard: HashMap<(usize, u64), Vec<Option<[u8; 32]>>>,
    /// How many of those 32 bytes a digest has.
    len: usize,
}

impl DigestTable {
    pub fn get(&self, TensorRef { shard, slot, .. }: TensorRef<'_>) -> Option<&[u8]> {
        let digests = self.by_shard.get(&(shard.files.start, shard.start))?;
        Some(&digests[slot.tensor].as_ref()?[..self.len])
    }

    fn insert(&mut self, TensorRef { shard, slot, .. }: TensorRef<'_>, digest: &[u8]) {
        let entry = self.by_shard.entry((shard.files.start, shard.start));
        let digests = entry.or_insert_with(|| vec![None; shard.header.tensors().len()]);
        self.len = digest.len();
        digests[slot.tensor].insert([0; 32])[..self.len].copy_from_slice(digest);
    }

    /// `other` must be of other shards.
    pub fn extend(&mut self, other: Self) {
        self.len = self.len.max(other.len);
        self.by_shard.extend(other.by_shard);
    }
}

pub(crate) struct TensorDigests {
    hasher: Hasher,
    pub finished: DigestTable,
}

impl TensorDigests {
    pub fn new(algorithm: Algorithm) -> Self {
        Self { hasher: Hasher::new(algorithm), finished: DigestTable::default() }
    }
}

impl<'m> Stage<'m> for TensorDigests {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()> {
        for part in chunk.tensor_parts(bytes) {
            self.hasher.update(part.bytes);
            if part.ends_tensor {
                self.finished.insert(part.tensor, &self.hasher.finish());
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
