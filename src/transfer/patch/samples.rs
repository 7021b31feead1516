//! Reads a few blocks of a file's data, to know the file again and to see where its data lies.

use std::ops::Range;
use std::path::Path;

use crate::error::{IoContext, Result};
use crate::model::edits::Sample;
use crate::plan::digest;
use crate::storage::{FileSystem, IoMode, Source};

const SAMPLES: u64 = 16;
const LONGEST_SAMPLE: u64 = 64 << 10;

/// Takes samples from the first block of the data, from its last, and evenly between. No sample
/// crosses the end of a block, so a shift never divides one.
pub(crate) fn take_samples(
    fs: &dyn FileSystem,
    path: &Path,
    data: Range<u64>,
    block: u64,
) -> Result<Vec<Sample>> {
    if data.is_empty() {
        return Ok(Vec::new());
    }
    let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
    let (first, last) = (data.start / block, (data.end - 1) / block);
    let mut blocks: Vec<_> =
        (0..SAMPLES).map(|index| first + (last - first) * index / (SAMPLES - 1)).collect();
    blocks.dedup();
    let mut samples = Vec::new();
    for number in blocks {
        let start = data.start.max(number * block);
        let end = data.end.min((number + 1) * block).min(start + LONGEST_SAMPLE);
        let digest = digest_at(&*source, path, start, end - start)?;
        samples.push(Sample { range: start - data.start..end - data.start, digest });
    }
    Ok(samples)
}

/// `offset_of` says where in the file a byte of the data should be.
pub(super) fn samples_match(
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

fn digest_at(source: &dyn Source, path: &Path, offset: u64, len: u64) -> Result<u128> {
    let mut bytes = vec![0; len as usize];
    source.read_at(offset, &mut bytes).or_cannot("read", path)?;
    Ok(digest(&bytes))
}
