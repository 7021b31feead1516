//! What happens to one tensor: it gets another name, is dropped, or is taken from a donor.

use crate::format::TensorType;
use crate::record::{Decoder, Encoder};

/// A tensor with its name before and after a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorChange {
    pub(crate) kind: TensorChangeKind,
    /// At least one of the two is there.
    pub(crate) old: Option<Vec<u8>>,
    pub(crate) new: Option<Vec<u8>>,
    /// This is set if the data comes from the donor.
    pub(crate) donor_name: Option<Vec<u8>>,
    pub(crate) bytes: u64,
    /// The type of the model's own tensor, and that of the donor's.
    pub(crate) types: [Option<TensorType>; 2],
}

/// Why a tensor changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TensorChangeKind {
    /// The user gave it another name.
    Renamed,
    /// Its block has a lower number now, because an earlier block was dropped.
    Renumbered,
    /// It was dropped on its own.
    Dropped,
    /// Its whole block was dropped.
    DroppedWithBlock,
    /// It was added from the donor, or replaced by the donor's.
    Taken,
}

/// A journal stores the index into this list.
const KINDS: [TensorChangeKind; 5] = {
    use TensorChangeKind::{Dropped, DroppedWithBlock, Renamed, Renumbered, Taken};
    [Renamed, Renumbered, Dropped, DroppedWithBlock, Taken]
};

impl TensorChange {
    /// Why it changes.
    pub fn kind(&self) -> TensorChangeKind {
        self.kind
    }

    /// `None` if the tensor is added. A name need not be UTF-8.
    pub fn old_name(&self) -> Option<&[u8]> {
        self.old.as_deref()
    }

    /// `None` if the tensor is dropped.
    pub fn new_name(&self) -> Option<&[u8]> {
        self.new.as_deref()
    }

    /// The size of its data: as it is after the change, or as it was if it is dropped.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether more than its name changes.
    pub(crate) fn moves_data(&self) -> bool {
        self.new.is_none() || self.donor_name.is_some()
    }

    /// The name of the model's own tensor whose data is given up, if there is one.
    pub(crate) fn given_up(&self) -> Option<&[u8]> {
        self.old_name().filter(|_| self.moves_data())
    }

    pub(crate) fn encode_all(changes: &[Self]) -> Vec<u8> {
        let mut out = Encoder::default();
        out.list(changes, |out, change| {
            let kind = KINDS.iter().position(|&kind| kind == change.kind);
            out.number(kind.expect("every kind is listed") as u64);
            // A name may be empty, so a list tells one that is absent from that.
            for name in [&change.old, &change.new, &change.donor_name] {
                out.list(name.as_slice(), |out, name| out.bytes(name));
            }
            out.number(change.bytes);
            for kind in &change.types {
                out.list(kind.as_slice(), |out, kind| out.number(kind.0.into()));
            }
        });
        out.0
    }

    pub(crate) fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let name = |from: &mut Decoder<'_>| {
            Some(from.list_of_at_most(1, |from| from.bytes().map(Vec::from))?.pop())
        };
        let tensor_type = |from: &mut Decoder<'_>| {
            let id = |from: &mut Decoder<'_>| from.number()?.try_into().ok().map(TensorType);
            Some(from.list_of_at_most(1, id)?.pop())
        };
        Decoder(bytes).list(|from| {
            let kind = *KINDS.get(usize::try_from(from.number()?).ok()?)?;
            let (old, new, donor_name) = (name(from)?, name(from)?, name(from)?);
            let (bytes, types) = (from.up_to(1 << 47)?, [tensor_type(from)?, tensor_type(from)?]);
            let change = Self { kind, old, new, donor_name, bytes, types };
            (change.old.is_some() || change.new.is_some()).then_some(change)
        })
    }
}
