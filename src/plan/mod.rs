//! What to write, worked out without any I/O.
//!
//! A plan accounts for every byte of every input: it is copied, or it is a header that was read
//! already, or it is padding that should be zero. One engine runs every plan.

mod chunks;
mod cuts;
mod merge;
mod outputs;
mod split;

use std::ops::Range;
use std::path::PathBuf;

use crate::format::Tensor;
use crate::model::checksums::Checksums;
use crate::model::{InputFile, Model, Shard};

pub(crate) use chunks::{Chunk, Chunks};
pub(crate) use cuts::{Rule, Unmet};
pub(crate) use merge::merge;
pub(crate) use split::{cut, split};

pub(crate) struct Plan<'m> {
    pub model: &'m Model,
    /// The model's files. Steps refer to them by index.
    pub inputs: &'m [InputFile],
    /// What the inputs must hash to.
    pub checksums: &'m Checksums,
    pub outputs: Vec<Output<'m>>,
    /// Whether the steps go through the inputs from the first byte to the last.
    pub reads_in_order: bool,
}

pub(crate) struct Output<'m> {
    pub path: PathBuf,
    pub len: u64,
    /// The output starts with these bytes, and goes on with what `steps` give.
    pub header: Vec<u8>,
    pub steps: Vec<Step<'m>>,
    /// The model's own entries, each with its place in this output, to check the result against.
    pub tensors: Vec<(Tensor<'m>, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step<'a> {
    /// Bytes that only the output has.
    Literal(&'a [u8]),
    /// Padding that only the output has.
    Zeros(u64),
    Copy(Extent),
    /// Header bytes of an input, as they were read.
    Saved(Extent, &'a [u8]),
    /// Bytes that only an input has. Anything but zeros here would be lost with it.
    ExpectZeros(Extent),
}

/// A range of one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Extent {
    pub input: usize,
    pub offset: u64,
    pub len: u64,
}

impl Extent {
    pub fn end(&self) -> u64 {
        self.offset + self.len
    }
}

impl Step<'_> {
    pub fn output_len(&self) -> u64 {
        match self {
            Self::Literal(bytes) => bytes.len() as u64,
            Self::Zeros(len) | Self::Copy(Extent { len, .. }) => *len,
            Self::Saved(..) | Self::ExpectZeros(_) => 0,
        }
    }

    pub fn extent(&self) -> Option<Extent> {
        match self {
            Self::Literal(_) | Self::Zeros(_) => None,
            Self::Copy(extent) | Self::Saved(extent, _) | Self::ExpectZeros(extent) => {
                Some(*extent)
            }
        }
    }
}

impl<'m> Plan<'m> {
    fn new(model: &'m Model, checksums: &'m Checksums, outputs: Vec<Output<'m>>) -> Self {
        let steps = outputs.iter().flat_map(|output| &output.steps);
        let mut extents: Vec<_> = steps.filter_map(Step::extent).collect();
        let reads_in_order = extents.is_sorted();
        extents.sort();
        // Inputs are deleted on the strength of this, so it is checked in release builds too.
        assert!(tile(&extents, &model.files), "the plan skips or repeats input bytes");
        Self { model, inputs: &model.files, checksums, outputs, reads_in_order }
    }

    pub fn output_bytes(&self) -> u64 {
        self.outputs.iter().map(|output| output.len).sum()
    }
}

/// Whether sorted extents cover each file exactly once.
fn tile(extents: &[Extent], files: &[InputFile]) -> bool {
    let mut reached = vec![0; files.len()];
    extents.iter().all(|e| std::mem::replace(&mut reached[e.input], e.end()) == e.offset)
        && reached.into_iter().eq(files.iter().map(|file| file.stat.len))
}

/// Collects one output's steps, turning ranges of shards into ranges of files.
struct Steps<'m> {
    model: &'m Model,
    steps: Vec<Step<'m>>,
}

impl<'m> Steps<'m> {
    fn new(model: &'m Model) -> Self {
        Self { model, steps: Vec::new() }
    }

    fn zeros(&mut self, len: u64) {
        self.steps.extend((len > 0).then_some(Step::Zeros(len)));
    }

    fn copy(&mut self, shard: &Shard, range: Range<u64>) {
        for extent in self.extents(shard, range) {
            match self.steps.last_mut() {
                Some(Step::Copy(last))
                    if (last.input, last.end()) == (extent.input, extent.offset) =>
                {
                    last.len += extent.len;
                }
                _ => self.steps.push(Step::Copy(extent)),
            }
        }
    }

    fn expect_zeros(&mut self, shard: &Shard, range: Range<u64>) {
        self.steps.extend(self.extents(shard, range).into_iter().map(Step::ExpectZeros));
    }

    fn save_header(&mut self, shard: &'m Shard) {
        let mut rest = shard.header.as_bytes();
        for extent in self.extents(shard, 0..shard.header_len()) {
            let (bytes, later) = rest.split_at(extent.len as usize);
            self.steps.push(Step::Saved(extent, bytes));
            rest = later;
        }
    }

    fn extents(&self, shard: &Shard, mut range: Range<u64>) -> Vec<Extent> {
        let mut extents = Vec::new();
        range.end = range.end.min(shard.len);
        while !range.is_empty() {
            let (input, offset) = self.model.locate(shard, range.start);
            let len = (self.model.files[input].stat.len - offset).min(range.end - range.start);
            extents.push(Extent { input, offset, len });
            range.start += len;
        }
        extents
    }

    fn into_output(self, path: PathBuf, header: Vec<u8>) -> Output<'m> {
        let len = header.len() as u64 + self.steps.iter().map(Step::output_len).sum::<u64>();
        Output { path, len, header, steps: self.steps, tensors: Vec::new() }
    }
}
