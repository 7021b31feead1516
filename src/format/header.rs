//! A parsed header: its raw bytes, and an index of where each entry starts.

use std::ops::Range;
use std::sync::Arc;

use super::{Encoding, TensorType, Value, ValueType, pad};

/// The keys and the tensor table of one GGUF file.
///
/// It keeps the bytes that it was read from, so entries can be written out again unchanged.
#[derive(Clone)]
pub struct Header {
    /// A plan shares these bytes, because a copy would double the memory. In a header that was read
    /// from a file, nothing follows the tensor table.
    pub(crate) raw: Arc<Vec<u8>>,
    pub(super) encoding: Encoding,
    pub(super) alignment: u64,
    /// Where each key starts, and then where the last one ends.
    pub(super) keys: Vec<u32>,
    /// The same for the tensors.
    pub(super) tensors: Vec<u32>,
}

impl Header {
    /// The version and byte order.
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The header as stored, from the magic to the end of the tensor table.
    pub fn as_bytes(&self) -> &[u8] {
        &self.raw[..self.tensors[self.tensors.len() - 1] as usize]
    }

    /// This file's `general.alignment`, or 32 if it has none.
    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// Where tensor offsets count from, in bytes from the start of the file.
    pub fn data_start(&self) -> u64 {
        pad(self.as_bytes().len() as u64, self.alignment)
    }

    /// Every key in file order, repeats included.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Key<'_>> + Clone {
        self.key_ranges().map(|range| Key { encoding: self.encoding, raw: &self.raw[range] })
    }

    /// The value of the first key with this name.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.keys().find(|key| key.name() == name.as_ref()).map(|key| key.value())
    }

    /// The tensor table, in file order.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = Tensor<'_>> + Clone {
        (0..self.tensors.len() - 1).map(|index| self.tensor(index))
    }

    pub(crate) fn tensor(&self, index: usize) -> Tensor<'_> {
        let range = self.tensors[index] as usize..self.tensors[index + 1] as usize;
        Tensor { encoding: self.encoding, raw: &self.raw[range] }
    }

    /// Whether both have the same tensors, in the same order and at the same offsets.
    pub(crate) fn has_table_of(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (Tensor<'_>, Tensor<'_>)| {
            ours.describes_same(&theirs) && ours.offset() == theirs.offset()
        };
        self.tensors.len() == other.tensors.len()
            && self.tensors().zip(other.tensors()).all(is_same)
    }

    /// Where each key lies in [`as_bytes`](Self::as_bytes).
    pub(crate) fn key_ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
        self.keys.windows(2).map(|bounds| bounds[0] as usize..bounds[1] as usize)
    }
}

impl std::fmt::Debug for Header {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Header")
            .field("encoding", &self.encoding)
            .field("keys", &self.keys().len())
            .field("tensors", &self.tensors().len())
            .finish_non_exhaustive()
    }
}

/// One metadata entry. Two are equal when they are stored as the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub(super) encoding: Encoding,
    pub(super) raw: &'a [u8],
}

impl<'a> Key<'a> {
    /// The name as stored, which need not be UTF-8.
    pub fn name(&self) -> &'a [u8] {
        self.encoding.take_string(&mut { self.raw })
    }

    /// The value.
    pub fn value(&self) -> Value<'a> {
        let mut rest = self.raw;
        self.encoding.take_string(&mut rest);
        let kind = ValueType::take(self.encoding, &mut rest);
        Value::peek(self.encoding, kind, rest)
    }
}

/// One entry of the tensor table.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    pub(super) encoding: Encoding,
    pub(super) raw: &'a [u8],
}

/// An entry ends with a u32 type and a u64 offset, in every version.
const TYPE_AND_OFFSET: usize = 12;

impl<'a> Tensor<'a> {
    /// The name as stored, which need not be UTF-8.
    pub fn name(&self) -> &'a [u8] {
        self.encoding.take_string(&mut { self.raw })
    }

    /// The shape in file order: the row length first, the reverse of PyTorch.
    pub fn dims(
        &self,
    ) -> impl ExactSizeIterator<Item = u64> + DoubleEndedIterator + Clone + use<'a> {
        let encoding = self.encoding;
        let first = encoding.count_width() + self.name().len() + 4;
        self.raw[first..self.raw.len() - TYPE_AND_OFFSET]
            .chunks_exact(encoding.count_width())
            .map(move |dim| encoding.decode(dim))
    }

    /// How the elements are stored.
    pub fn tensor_type(&self) -> TensorType {
        let id = self.encoding.take(&mut &self.raw[self.raw.len() - TYPE_AND_OFFSET..], 4);
        TensorType(id as u32)
    }

    /// Where the data lies, in bytes from [`Header::data_start`].
    pub fn offset(&self) -> u64 {
        self.encoding.decode(&self.raw[self.raw.len() - 8..])
    }

    /// The product of the dims.
    pub fn element_count(&self) -> u64 {
        // The reader refuses a product that overflows, unless a later dim is 0.
        self.dims().fold(1, u64::saturating_mul)
    }

    /// Bytes of data, without padding.
    ///
    /// `None` if the type's size is not known, or a row is not a whole number of its blocks.
    pub fn byte_size(&self) -> Option<u64> {
        let elements = self.element_count();
        if elements == 0 {
            return Some(0);
        }
        let row_length = self.dims().next().unwrap_or(1);
        let row_bytes = self.tensor_type().row_bytes(row_length)?;
        Some(row_bytes.saturating_mul(elements / row_length))
    }

    /// The length of this entry in the table.
    pub(crate) fn stored_len(&self) -> u64 {
        self.raw.len() as u64
    }

    /// Whether the name, shape and type are the same, wherever the data lies.
    pub(crate) fn describes_same(&self, other: &Tensor<'_>) -> bool {
        self.name() == other.name()
            && self.tensor_type() == other.tensor_type()
            && self.dims().eq(other.dims())
    }
}
