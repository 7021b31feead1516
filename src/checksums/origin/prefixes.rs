//! The prefixes of published files. Their long keys, such as a vocabulary, are not stored, because
//! the local model has them too.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use crate::format::Header;
use crate::record::PrefixPart;

const SHORTEST_LONG_KEY: usize = 1024;

/// Some bytes of a header, which may be too long to copy.
#[derive(Clone)]
struct Slice(Arc<Vec<u8>>, Range<usize>);

impl Slice {
    fn bytes(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }

    fn digest(&self) -> u128 {
        XxHash3_128::oneshot(self.bytes())
    }
}

/// The long keys of a local model, by their digests.
pub(crate) struct LongKeys(HashMap<u128, Slice>);

impl LongKeys {
    /// Those that any of these headers has.
    pub fn in_any<'h>(headers: impl IntoIterator<Item = &'h Header>) -> Self {
        let mut keys = HashMap::new();
        for header in headers {
            let slices = long_keys(header).map(|range| Slice(header.raw.clone(), range));
            keys.extend(slices.map(|key| (key.digest(), key)));
        }
        Self(keys)
    }

    /// Those that the model has both with its edits and without them.
    pub fn in_both(header: &Header, unedited: Option<&Header>) -> Self {
        let mut keys = Self::in_any([header]);
        if let Some(unedited) = unedited {
            let others = Self::in_any([unedited]);
            keys.0.retain(|digest, _| others.0.contains_key(digest));
        }
        keys
    }
}

fn long_keys(header: &Header) -> impl Iterator<Item = Range<usize>> {
    header.key_ranges().filter(|range| range.len() >= SHORTEST_LONG_KEY)
}

/// The start of a published file. Each long key in it is a slice of its own.
#[derive(Clone)]
pub(crate) struct PublishedPrefix(Vec<Slice>);

impl PublishedPrefix {
    pub fn of(bytes: &Arc<Vec<u8>>) -> Self {
        let mut cuts = vec![0];
        // A raw part may have only some of a header, or none.
        if let Ok(header) = Header::parse_shared(bytes.clone()) {
            cuts.extend(long_keys(&header).flat_map(|key| [key.start, key.end]));
        }
        cuts.push(bytes.len());
        cuts.dedup();
        Self(cuts.windows(2).map(|pair| Slice(bytes.clone(), pair[0]..pair[1])).collect())
    }

    /// `None` if the local model lacks one of the keys.
    pub fn restore(parts: Vec<PrefixPart>, keys: &LongKeys) -> Option<Self> {
        let slice = |part| match part {
            PrefixPart::Bytes(bytes) => {
                let whole = 0..bytes.len();
                Some(Slice(bytes.into(), whole))
            }
            PrefixPart::Key { len, digest } => {
                keys.0.get(&digest).filter(|key| key.1.len() as u64 == len).cloned()
            }
        };
        parts.into_iter().map(slice).collect::<Option<_>>().map(Self)
    }

    pub fn store(&self, keys: &LongKeys) -> Vec<PrefixPart> {
        let part = |slice: &Slice| match slice.digest() {
            digest if keys.0.contains_key(&digest) => {
                PrefixPart::Key { len: slice.1.len() as u64, digest }
            }
            _ => PrefixPart::Bytes(slice.bytes().to_vec()),
        };
        self.0.iter().map(part).collect()
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Slice::bytes)
    }
}
