//! The prefix of a file is all that comes before its data: the header and its zero padding. It is
//! the only part that an edit changes, so each version of an edited file is a prefix and the same
//! data.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::format::Header;
use crate::hashing::Sha256Hasher;
use crate::record::{Decoder, Encoder};

/// A prefix, stored as its differences from the original one. A header can have tens of megabytes,
/// and an edit has to work on a disk that has room for little more than one copy of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Prefix(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Original(Range<usize>),
    New(Vec<u8>),
}

impl Prefix {
    pub fn original(original: &[u8]) -> Self {
        Self(vec![Part::Original(0..original.len())])
    }

    pub fn of(bytes: &Arc<Vec<u8>>, original: &Arc<Vec<u8>>) -> Self {
        if bytes == original {
            return Self::original(original);
        }
        let known: HashMap<_, _> =
            entries(original).into_iter().map(|range| (&original[range.clone()], range)).collect();
        let mut parts = Vec::new();
        for entry in entries(bytes).into_iter().map(|range| &bytes[range]) {
            match (known.get(entry), parts.last_mut()) {
                (Some(range), Some(Part::Original(last))) if last.end == range.start => {
                    last.end = range.end;
                }
                (Some(range), _) => parts.push(Part::Original(range.clone())),
                (None, _) => parts.push(Part::New(entry.to_vec())),
            }
        }
        Self(parts)
    }

    pub fn len(&self) -> u64 {
        let len = |part: &Part| match part {
            Part::Original(range) => range.len(),
            Part::New(bytes) => bytes.len(),
        };
        self.0.iter().map(|part| len(part) as u64).sum()
    }

    pub fn slices<'a>(&'a self, original: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().map(|part| match part {
            Part::Original(range) => &original[range.clone()],
            Part::New(bytes) => bytes,
        })
    }

    pub fn to_vec(&self, original: &[u8]) -> Vec<u8> {
        self.slices(original).collect::<Vec<_>>().concat()
    }

    pub fn is_start_of(&self, mut bytes: &[u8], original: &[u8]) -> bool {
        self.slices(original).all(|slice| bytes.split_off(..slice.len()) == Some(slice))
    }

    pub fn encode(&self, out: &mut Encoder) {
        out.list(&self.0, |out, part| match part {
            Part::Original(range) => {
                [0, range.start, range.end].into_iter().for_each(|n| out.number(n as u64));
            }
            Part::New(bytes) => {
                out.number(1);
                out.bytes(bytes);
            }
        });
    }

    pub fn decode(from: &mut Decoder<'_>, original: &[u8]) -> Option<Self> {
        let parts = from.list(|from| match from.number()? {
            0 => {
                let range = from.number()? as usize..from.number()? as usize;
                original.get(range.clone()).map(|_| Part::Original(range))
            }
            1 => Some(Part::New(from.bytes()?.to_vec())),
            _ => None,
        })?;
        // No range of the original is used twice, so a small file cannot ask for much memory.
        let reused =
            parts.iter().map(|part| if let Part::Original(r) = part { r.len() } else { 0 });
        (reused.sum::<usize>() <= 2 * original.len()).then_some(Self(parts))
    }
}

/// Cuts a prefix at the start and the end of each key, and at the end of its header.
fn entries(prefix: &Arc<Vec<u8>>) -> Vec<Range<usize>> {
    let mut cuts = vec![0];
    if let Ok(header) = Header::parse_shared(prefix.clone()) {
        cuts.extend(header.key_ranges().flat_map(|key| [key.start, key.end]));
        cuts.push(header.as_bytes().len());
    }
    cuts.push(prefix.len());
    cuts.dedup();
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// Takes the SHA-256 that a file would have with another prefix, as its own bytes go by.
pub(crate) struct VersionHasher {
    hasher: Sha256Hasher,
    to_skip: u64,
}

impl VersionHasher {
    /// The hash begins with `start`, which takes the place of the file's first `to_skip` bytes.
    pub fn new<'a>(start: impl IntoIterator<Item = &'a [u8]>, to_skip: u64) -> Self {
        let mut hasher = Sha256Hasher::default();
        start.into_iter().for_each(|bytes| hasher.update(bytes));
        Self { hasher, to_skip }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        let skipped = self.to_skip.min(bytes.len() as u64);
        self.to_skip -= skipped;
        self.hasher.update(&bytes[skipped as usize..]);
    }

    pub fn finish(mut self) -> [u8; 32] {
        self.hasher.finish()
    }
}
