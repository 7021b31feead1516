//! Reads a few blocks of a file's data, to know the file again and to see where its data lies.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::Path;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use super::prefix::Prefix;
use super::record::{ChangeFlags, EditMethod, EditRecord, Sample};
use crate::error::{IoContext, Result};
use crate::format::Header;
use crate::storage::{FileSystem, IoMode, Source};

const SAMPLES: u64 = 16;
const MOST_TENSORS: usize = 1024;
const TENSOR_SAMPLE: u64 = 256;
const LONGEST_SAMPLE: u64 = 64 << 10;

/// Takes samples of the data that follows this prefix: from its first block, from its last, and evenly
/// between. A fine-tune may differ in only one tensor, so there is a short sample of each too. No
/// sample crosses the end of a block, so a shift never divides one.
pub(crate) fn take_samples(
    fs: &dyn FileSystem,
    path: &Path,
    prefix: &Arc<Vec<u8>>,
    data_len: u64,
    block: u64,
) -> Result<Vec<Sample>> {
    let data = prefix.len() as u64..prefix.len() as u64 + data_len;
    if data.is_empty() {
        return Ok(Vec::new());
    }
    let (first, last) = (data.start / block, (data.end - 1) / block);
    let mut blocks: Vec<_> =
        (0..SAMPLES).map(|index| first + (last - first) * index / (SAMPLES - 1)).collect();
    blocks.dedup();
    let of_blocks =
        blocks.into_iter().map(|number| (data.start.max(number * block), LONGEST_SAMPLE));
    let of_tensors =
        middles_of_tensors(prefix, data_len).into_iter().map(|at| (data.start + at, TENSOR_SAMPLE));

    let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
    let mut samples = Vec::new();
    for (start, len) in of_blocks.chain(of_tensors) {
        let end = data.end.min((start / block + 1) * block).min(start + len);
        let digest = digest_at(&*source, path, start, end - start)?;
        samples.push(Sample { range: start - data.start..end - data.start, digest });
    }
    Ok(samples)
}

/// The offsets count from the start of the data. Of very many tensors, only the largest are taken.
fn middles_of_tensors(prefix: &Arc<Vec<u8>>, data_len: u64) -> Vec<u64> {
    let Ok(header) = Header::parse_shared(prefix.clone()) else { return Vec::new() };
    let mut largest = BinaryHeap::new();
    for tensor in header.tensors() {
        largest.extend(tensor.byte_size().map(|len| (Reverse(len), tensor.offset())));
        if largest.len() > MOST_TENSORS {
            largest.pop();
        }
    }
    let middles = largest.into_iter().map(|(Reverse(len), offset)| offset.saturating_add(len / 2));
    let mut middles: Vec<_> = middles.filter(|&middle| middle < data_len).collect();
    middles.sort_unstable();
    middles
}

/// `offset_of` says where in the file a byte of the data should be.
pub(crate) fn samples_match(
    fs: &dyn FileSystem,
    path: &Path,
    samples: &[Sample],
    offset_of: impl Fn(u64) -> u64,
) -> Result<bool> {
    let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
    for Sample { range, digest } in samples {
        let (offset, len) = (offset_of(range.start), range.end - range.start);
        if offset + len > source.len() || digest_at(&*source, path, offset, len)? != *digest {
            return Ok(false);
        }
    }
    Ok(true)
}

impl EditRecord {
    /// Whether the data from `data_start` on is the data that this record is about. Two fine-tunes can
    /// have the same header. A gap of zeros, then or now, is damage, and says nothing against the record.
    pub fn has_data_of(&self, fs: &dyn FileSystem, path: &Path, data_start: u64) -> Result<bool> {
        let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        if source.len() != data_start + self.data_len {
            return Ok(false);
        }
        for Sample { range, digest } in &self.samples {
            let len = range.end - range.start;
            let found = digest_at(&*source, path, data_start + range.start, len)?;
            let of_gap = XxHash3_128::oneshot(&vec![0; len as usize]);
            if found != *digest && found != of_gap && *digest != of_gap {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The record for a finished file with this prefix, which would have had `original` without edits.
    pub fn of_new_file(
        fs: &dyn FileSystem,
        path: &Path,
        prefix: &Arc<Vec<u8>>,
        original: Arc<Vec<u8>>,
    ) -> Result<Self> {
        let block = fs.volume_at(path)?.block.max(1);
        let data_len =
            fs.stat(path).or_cannot("check", path)?.len.saturating_sub(prefix.len() as u64);
        Ok(Self {
            data_len,
            before: Prefix::original(&original),
            after: Prefix::of(prefix, &original),
            original,
            method: EditMethod::Copy,
            flags: ChangeFlags::default(),
            block,
            samples: take_samples(fs, path, prefix, data_len, block)?,
            stored_ranges: Vec::new(),
            checksums: Vec::new(),
        })
    }
}

fn digest_at(source: &dyn Source, path: &Path, offset: u64, len: u64) -> Result<u128> {
    let mut bytes = vec![0; len as usize];
    source.read_at(offset, &mut bytes).or_cannot("read", path)?;
    Ok(XxHash3_128::oneshot(&bytes))
}
