//! The `split.*` keys, which give a shard its place in a set.

use crate::Code;
use crate::format::Header;

pub(crate) const MAX_SHARDS: u64 = 65_535;

pub(crate) const SPLIT_NO: &str = "split.no";
pub(crate) const SPLIT_COUNT: &str = "split.count";
pub(crate) const SPLIT_TENSORS: &str = "split.tensors.count";

pub(crate) fn is_split_key(name: &[u8]) -> bool {
    [SPLIT_NO, SPLIT_COUNT, SPLIT_TENSORS].iter().any(|key| key.as_bytes() == name)
}

/// Each may be absent, and of any integer type: llama.cpp is not the only writer.
#[derive(Clone, Copy, Debug)]
pub(super) struct SplitKeys {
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
