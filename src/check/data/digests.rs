//! The stages that hash: files, tensors, and all tensors as one.

use std::path::Path;

use super::chunks::Chunk;
use super::{Outcome, Stage};
use crate::Finding;
use crate::error::Result;
use crate::hashing::{Algorithm, Hasher};
use crate::model::Model;
use crate::model::checksums::{Checksums, FileCheck, Published};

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

/// Checks whole shards against the checksums of their files, and of what raw parts join to.
pub(super) struct PublishedCheck<'m> {
    model: &'m Model,
    checksums: &'m Checksums,
    /// The file that the next byte is in, and how much of it has been seen.
    place: (usize, u64),
    file: Option<FileCheck>,
    joined: Option<FileCheck>,
    matched: Vec<usize>,
    mismatches: Vec<Finding>,
}

impl<'m> PublishedCheck<'m> {
    pub fn new(model: &'m Model, checksums: &'m Checksums) -> Self {
        let joined =
            checksums.joined.as_ref().map(|whole| FileCheck::new(whole, model.shards[0].len));
        Self {
            model,
            checksums,
            place: (0, 0),
            file: None,
            joined,
            matched: vec![],
            mismatches: vec![],
        }
    }

    fn conclude(&mut self, check: FileCheck, published: &Published, path: &Path) -> bool {
        check
            .finish(published)
            .map_err(|actual| self.mismatches.push(published.mismatch(path, &actual)))
            .is_ok()
    }
}

impl<'m> Stage<'m> for PublishedCheck<'m> {
    fn feed(&mut self, chunk: &Chunk<'_, 'm>, mut bytes: &[u8]) -> Result<()> {
        self.joined.iter_mut().for_each(|check| check.update(bytes));
        if chunk.range.start == 0 {
            self.place = (chunk.region.files.start, 0);
        }
        while !bytes.is_empty() {
            let (index, seen) = self.place;
            let (file, published) =
                (&self.model.files[index], self.checksums.per_file[index].as_ref());
            let here;
            (here, bytes) = bytes.split_at((file.stat.len - seen).min(bytes.len() as u64) as usize);
            let ends_file = seen + here.len() as u64 == file.stat.len;
            self.place = if ends_file { (index + 1, 0) } else { (index, seen + here.len() as u64) };
            let Some(published) = published else { continue };
            let mut check =
                self.file.take().unwrap_or_else(|| FileCheck::new(published, file.stat.len));
            check.update(here);
            if !ends_file {
                self.file = Some(check);
            } else if self.conclude(check, published, &file.path) {
                self.matched.push(index);
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, outcome: &mut Outcome<'m>) {
        if let (Some(check), Some(published)) = (self.joined.take(), &self.checksums.joined)
            && self.conclude(check, published, &self.model.label)
            && self.mismatches.is_empty()
        {
            self.matched = (0..self.model.files.len()).collect();
        }
        outcome.matched_files.extend(self.matched);
        outcome.checksum_mismatches.extend(self.mismatches);
    }
}
