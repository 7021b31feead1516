//! What a header says of its file: its place in a set, by the `split.*` keys, and where its data ends.

use super::{Header, pad};
use crate::Code;

pub(crate) const MAX_SHARDS: u64 = 65_535;

pub(crate) const SPLIT_NO: &str = "split.no";
pub(crate) const SPLIT_COUNT: &str = "split.count";
pub(crate) const SPLIT_TENSORS: &str = "split.tensors.count";

pub(crate) fn is_split_key(name: &[u8]) -> bool {
    [SPLIT_NO, SPLIT_COUNT, SPLIT_TENSORS].iter().any(|key| key.as_bytes() == name)
}

/// Each may be absent, and of any integer type: llama.cpp is not the only writer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SplitKeys {
    /// From 1, unlike the stored value.
    pub number: Option<u64>,
    pub count: Option<u64>,
    pub tensors: Option<u64>,
}

impl SplitKeys {
    /// The error is a code, and what to say of the file.
    pub fn of(header: &Header) -> Result<Self, (Code, String)> {
        let keys = Self {
            number: natural(header, SPLIT_NO)?.map(|no| no.saturating_add(1)),
            count: natural(header, SPLIT_COUNT)?,
            tensors: natural(header, SPLIT_TENSORS)?,
        };
        match keys.count.max(keys.number) {
            Some(shards) if shards > MAX_SHARDS => {
                let predicate = format!("is one of {shards} shards or more; the limit is 65,535");
                Err((Code::LimitExceeded, predicate))
            }
            _ => Ok(keys),
        }
    }

    /// Whether the file is one of several. llama.cpp's merged files keep the keys, with count 0.
    pub fn mark_a_shard(header: &Header) -> bool {
        Self::of(header).map_or(true, |keys| keys.count.max(keys.number) > Some(1))
    }

    /// Whether a first shard holds every tensor of its set, as a merged file that kept its keys does.
    pub fn are_stale(header: &Header) -> bool {
        let held = header.tensors().len() as u64;
        Self::of(header)
            .is_ok_and(|keys| keys.number == Some(1) && held > 0 && keys.tensors == Some(held))
    }
}

fn natural(header: &Header, name: &str) -> Result<Option<u64>, (Code, String)> {
    let mut found = None;
    for key in header.keys().filter(|key| key.name() == name.as_bytes()) {
        let problem = match key.value().as_integer().map(|n| (n, u64::try_from(n))) {
            Some((_, Ok(n))) if *found.get_or_insert(n) == n => continue,
            Some((_, Ok(_))) => "twice, with different values".into(),
            Some((n, Err(_))) => format!("= {n}"),
            None => format!("as a {}, not an integer", key.value().value_type().name()),
        };
        return Err((Code::BadSplitKey, format!("has {name} {problem}")));
    }
    Ok(found)
}

/// Where the data of a GGUF file ends, by its header.
#[derive(Clone, Copy)]
pub(crate) struct DataEnd {
    /// Without the final padding. A tensor of unknown size counts as one byte.
    pub least_len: u64,
    /// With the final padding.
    pub full_len: u64,
    /// Whether the size of the last tensor is known.
    pub is_certain: bool,
}

impl DataEnd {
    pub fn of(header: &Header, alignment: u64) -> Self {
        let header_len = header.as_bytes().len() as u64;
        let data_start = pad(header_len, alignment);
        let with_data = header.tensors().filter(|tensor| tensor.element_count() > 0);
        let Some(last) = with_data.max_by_key(|tensor| tensor.offset()) else {
            return Self { least_len: header_len, full_len: data_start, is_certain: true };
        };
        let start = data_start.saturating_add(last.offset());
        let size = last.byte_size();
        Self {
            least_len: start.saturating_add(size.unwrap_or(1)),
            full_len: start.saturating_add(pad(size.unwrap_or(1), alignment)),
            is_certain: size.is_some(),
        }
    }
}
