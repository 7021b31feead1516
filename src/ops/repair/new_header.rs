//! An update that changes only the keys, in the file that the model has.

use crate::check::diff::is_about_model;
use crate::format::Header;
use crate::model::{Model, Shard, is_split_key};
use crate::ops::edit::check_form;
use crate::plan::header_with_keys;

/// The header that the local model's first file would have if it had been made from the source.
pub(super) struct NewHeader {
    pub header: Header,
    pub prefix: Vec<u8>,
    /// Whether the first file with this prefix is the source's first file, byte for byte.
    pub is_published: bool,
}

/// Whether both have the same tensors at the same places after their headers.
fn has_same_data(ours: &Shard, theirs: &Shard) -> bool {
    let data_len = |shard: &Shard| shard.len.saturating_sub(shard.data_start());
    data_len(ours) == data_len(theirs) && ours.header.has_table_of(&theirs.header)
}

impl NewHeader {
    /// Both models must have the same tensors. It is `None` if a new first header is not enough.
    pub fn of(local: &Model, source: &Model) -> Option<Self> {
        if local.shards.is_empty() || !local.is_sound() || check_form(local).is_err() {
            return None;
        }
        let (ours, theirs) = (&local.shards[0], &source.shards[0]);
        let form = |shard: &Shard| (shard.header.encoding(), shard.alignment);
        if form(ours) != form(theirs) {
            return None;
        }
        let pairs = || local.shards.iter().zip(&source.shards);
        let is_published = local.shards.len() == source.shards.len()
            && pairs().all(|(ours, theirs)| has_same_data(ours, theirs));
        let (mut prefix, len) = if is_published {
            if pairs().skip(1).any(|(a, b)| a.header.as_bytes() != b.header.as_bytes()) {
                return None;
            }
            (theirs.header.as_bytes().to_vec(), theirs.data_start().min(theirs.len))
        } else {
            let mut keys: Vec<_> = source.keys().into_iter().filter(is_about_model).collect();
            keys.extend(ours.header.keys().filter(|key| is_split_key(key.name())));
            let header = header_with_keys(&ours.header, &keys).finish();
            let len = (header.len() as u64).next_multiple_of(ours.alignment);
            (header, len)
        };
        prefix.resize(len as usize, 0);
        Some(Self { header: Header::parse(&prefix).ok()?, prefix, is_published })
    }
}
