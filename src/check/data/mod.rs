//! One parallel pass over a model's data. Each thing that can be asked of it is a [`Stage`].

mod chunks;
mod digests;
mod finite;
mod pass;
mod rebuild;
mod twins;
mod zeros;

use std::collections::HashMap;

use super::compare::Comparison;
use crate::Finding;
use crate::error::Result;
use crate::hashing::Algorithm;
use crate::model::checksums::{Checker, Checksums};
use crate::model::{Model, Shard, TensorRef};
use crate::progress::Observer;
use crate::storage::FileSystem;
use chunks::{Chunk, Region};
use pass::Stream;

pub(crate) use finite::can_scan;

/// Sees the chunks of one stream in order. Stages run side by side.
trait Stage<'m>: Send {
    fn feed(&mut self, chunk: &Chunk<'_, 'm>, bytes: &[u8]) -> Result<()>;
    /// Called only if every chunk was fed.
    fn finish(self: Box<Self>, outcome: &mut Outcome<'m>);
}

#[derive(Default)]
pub(crate) struct Outcome<'m> {
    /// From the scans: NaN, Inf and runs of zeros.
    pub damage: Vec<Finding>,
    pub checksum_mismatches: Vec<Finding>,
    /// Indexes of the files that a published checksum has vouched for.
    pub matched_files: Vec<usize>,
    pub differences: Vec<Finding>,
    /// Files that could not be read to the end. Nothing else is said of them.
    pub unread: Vec<Finding>,
    /// By index of file.
    pub file_digests: HashMap<usize, Vec<u8>>,
    /// By name. Empty tensors have none.
    pub tensor_digests: HashMap<&'m [u8], Vec<u8>>,
    pub model_digest: Option<Vec<u8>>,
}

/// What to do in the pass.
#[derive(Default)]
pub(crate) struct Wanted<'m> {
    pub scans: bool,
    pub checksums: Option<&'m Checksums>,
    pub comparison: Option<&'m Comparison<'m>>,
    pub tensor_digests: Option<Algorithm>,
    /// Of all tensors' bytes, end to end in table order.
    pub model_digest: Option<Algorithm>,
}

#[derive(Clone, Copy)]
pub(crate) struct Reader<'m> {
    pub fs: &'m dyn FileSystem,
    pub observer: &'m dyn Observer,
    pub model: &'m Model,
}

impl<'m> Reader<'m> {
    /// `shards` must each be whole and without overlaps. Fails only if it is cancelled.
    pub fn examine(self, shards: &[&'m Shard], wanted: &Wanted<'m>) -> Result<Outcome<'m>> {
        let stream = |shards: &[&'m Shard]| {
            let regions = shards.iter().map(|shard| Region::whole(shard)).collect();
            Stream::new(regions, self.stages(wanted))
        };
        let Some(algorithm) = wanted.model_digest else {
            return pass::run(self, shards.chunks(1).map(stream).collect());
        };
        let model_stage = Box::new(digests::ModelDigest::new(algorithm));
        if shards.iter().all(|shard| shard.slots.is_sorted_by_key(|slot| slot.tensor)) {
            return pass::run(self, vec![stream(shards).with(model_stage)]);
        }
        // Only where data is not in table order does that digest need a pass of its own.
        let in_table_order = Stream::new(
            self.model.placed_tensors().map(Region::of_tensor).collect(),
            vec![model_stage],
        );
        pass::run(self, shards.chunks(1).map(stream).chain([in_table_order]).collect())
    }

    /// Hashes every file, whatever it holds.
    pub fn hash_files(self, algorithm: Algorithm) -> Result<Outcome<'m>> {
        let stream = |file: usize| {
            let stage = Box::new(digests::FileDigest::new(file, algorithm));
            Stream::new(vec![Region::of_file(self.model, file)], vec![stage])
        };
        pass::run(self, (0..self.model.files.len()).map(stream).collect())
    }

    fn stages(self, wanted: &Wanted<'m>) -> Vec<Box<dyn Stage<'m> + 'm>> {
        let mut stages: Vec<Box<dyn Stage<'m> + 'm>> = Vec::new();
        if wanted.scans {
            stages.push(Box::new(finite::FiniteScan::new(self.model)));
            stages.push(Box::new(zeros::ZeroScan::new(self.model)));
        }
        if let Some(checksums) = wanted.checksums {
            stages.push(Box::new(Checker::new(self.model, checksums)));
        }
        if let Some(comparison) = wanted.comparison {
            stages.push(Box::new(twins::TwinCheck::new(self, comparison)));
        }
        if let Some(algorithm) = wanted.tensor_digests {
            stages.push(Box::new(digests::TensorDigests::new(algorithm)));
        }
        stages
    }
}
