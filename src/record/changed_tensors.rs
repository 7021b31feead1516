//! The part of an origin record that says that the user has dropped or taken tensors.
//!
//! A tensor is known here by its index in the model, which no merge, split or rename changes.

use std::collections::BTreeSet;

use super::codec::{Decoder, Encoder};
use crate::format::MAX_SHARDS;

/// This is four times the most tensors that a model can have.
const LONGEST_LIST: u64 = 1 << 22;
/// The norms of the largest models fit into this.
pub(crate) const LONGEST_MARK: u64 = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ChangedTensors {
    /// The digest of the types and shapes of all tensors.
    pub shapes: u128,
    /// The digests of the names, types and shapes that the model had before its changes.
    pub earlier_tables: BTreeSet<u128>,
    /// Each tensor that was taken has at least one. They are in the order of the tensors.
    pub marks: Vec<Mark>,
    /// The checksums that lists and download records had for the files before the surgery.
    pub outdated: BTreeSet<[u8; 32]>,
}

/// A few bytes of a tensor that was taken from a donor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub tensor: u64,
    /// This counts from the start of the tensor.
    pub start: u64,
    pub len: u64,
    /// Where the same bytes are in the model's files. This serves a model that has lost a header.
    pub shard: usize,
    pub offset: u64,
    pub digest: u128,
    /// The digest of the other bytes that the replaced tensor had there.
    pub former: Option<u128>,
}

impl ChangedTensors {
    pub(super) fn encode(&self, out: &mut Encoder) {
        out.digest(self.shapes);
        out.list(&Vec::from_iter(&self.earlier_tables), |out, table| out.digest(**table));
        out.list(&self.marks, Mark::encode);
        out.list(&Vec::from_iter(&self.outdated), |out, sha256| out.raw(*sha256));
    }

    pub(super) fn decode(from: &mut Decoder<'_>) -> Option<Self> {
        Some(Self {
            shapes: from.digest()?,
            earlier_tables: BTreeSet::from_iter(
                from.list_of_at_most(LONGEST_LIST, Decoder::digest)?,
            ),
            marks: from.list_of_at_most(LONGEST_LIST, Mark::decode)?,
            outdated: BTreeSet::from_iter(from.list_of_at_most(LONGEST_LIST, Decoder::raw)?),
        })
    }
}

impl Mark {
    pub fn encode(out: &mut Encoder, mark: &Self) {
        for number in [mark.tensor, mark.start, mark.len, mark.shard as u64, mark.offset] {
            out.number(number);
        }
        out.digest(mark.digest);
        out.list(mark.former.as_slice(), |out, digest| out.digest(*digest));
    }

    pub fn decode(from: &mut Decoder<'_>) -> Option<Self> {
        Some(Self {
            tensor: from.number()?,
            start: from.number()?,
            len: from.up_to(LONGEST_MARK)?,
            shard: from.up_to(MAX_SHARDS)? as usize,
            offset: from.number()?,
            digest: from.digest()?,
            former: from.list_of_at_most(1, Decoder::digest)?.pop(),
        })
    }
}
