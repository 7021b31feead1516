//! The stages that hash: files, tensors, and all tensors as one.

use super::chunks::Chunk;
use super::{Outcome, Stage};
use crate::error::Result;
use crate::hashing::{Algorithm, Hasher};
use crate::model::checksums::Checker;

pub(super) struct FileDigest(usize, Hasher);

impl FileDigest {
    pub fn new(file: usize, algorithm: Algorithm) -> Self {
        Self(file, Hasher::new(algorithm))
    }
}

impl<'m> Stage<'m> for FileDigest {
    fn feed(&mut self, _: &Chunk<'_, 'm>, bytes: &[u8]) -> Result<()> {
        self.1.update(bytes);
        Ok(())
    }

    fn finish(mut self: Box<Self>, outcome: &mut Outcome<'m>) {
        outcome.file_digests.insert(self.0, self.1.finish());
    }
}

pub(super) struct TensorDigests<'m>(Hasher, Vec<(&'m [u8], Vec<u8>)>);

impl TensorDigests<'_> {
    pub fn new(algorithm: Algorithm) -> Self {
        Self(Hasher::new(algorithm), Vec::new())
    }
}

impl<'m> Stage<'m> for TensorDigests<'m> {
    fn feed(&mut self, chunk: &Chunk<'_, 'm>, bytes: &[u8]) -> Result<()> {
        for piece in chunk.pieces(bytes) {
            self.0.update(piece.bytes);
            if piece.ends_tensor {
                self.1.push((piece.tensor.entry.name(), self.0.finish()));
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: &mut Outcome<'m>) {
        outcome.tensor_digests.extend(self.1);
    }
}

pub(super) struct ModelDigest(Hasher);

impl ModelDigest {
    pub fn new(algorithm: Algorithm) -> Self {
        Self(Hasher::new(algorithm))
    }
}

impl<'m> Stage<'m> for ModelDigest {
    fn feed(&mut self, chunk: &Chunk<'_, 'm>, bytes: &[u8]) -> Result<()> {
        chunk.pieces(bytes).for_each(|piece| self.0.update(piece.bytes));
        Ok(())
    }

    fn finish(mut self: Box<Self>, outcome: &mut Outcome<'m>) {
        outcome.model_digest = Some(self.0.finish());
    }
}

impl<'m> Stage<'m> for Checker<'m> {
    fn feed(&mut self, chunk: &Chunk<'_, 'm>, bytes: &[u8]) -> Result<()> {
        if chunk.range.start == 0 {
            self.start_at(chunk.region.files.start);
        }
        self.update(bytes);
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: &mut Outcome<'m>) {
        outcome.matched_files.extend(self.matched);
        outcome.checksum_mismatches.extend(self.mismatches);
    }
}
